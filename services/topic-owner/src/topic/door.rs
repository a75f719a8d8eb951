//! Decides who may publish: producers' access modes, and the topic's termination.
//!
//! Invariant: nobody hears of a new epoch or of the termination until the catalogue has it.

use std::{collections::VecDeque, time::Duration};

use geminga_metadata::TopicEdit;
use geminga_protocol::{AccessMode, QuotaAction};
use geminga_rpc::{DetachReason, OwnerError, ProducerEvent, TopicReply, is_replicator_name};
use tokio::time::Instant;

use super::Topic;
use crate::{
    AttachmentId, Offset,
    admission::Admission,
    inbox::{ProducerArrival, Reply, answer},
};

const HOLDER_RETURN_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Door {
    pub(super) admission: Admission,
    /// As the catalogue has it.
    saved: Admission,
    /// The producer that has the topic for itself, and whether it has been told.
    exclusive: Option<(AttachmentId, bool)>,
    waiting: VecDeque<AttachmentId>,
    /// Until then the topic is kept for a holder whose attachment was lost, and others are postponed.
    pub(super) holder_due_by: Option<Instant>,
    postponed: Vec<ProducerArrival>,
    terminations: Vec<Reply<TopicReply>>,
    /// The end of a terminated topic, once nothing more can be confirmed.
    pub(super) final_end: Option<Offset>,
}

impl Door {
    pub(super) fn new(admission: Admission, now: Instant) -> Self {
        let holder_due_by = admission.holder.map(|_| now + HOLDER_RETURN_TIME);
        Self { admission, saved: admission, holder_due_by, ..Self::default() }
    }

    pub(super) fn note_committed(&mut self, edit: &TopicEdit) {
        if let TopicEdit::Admission(bytes) = edit {
            self.saved = Admission::read(bytes).unwrap_or(self.saved);
        }
    }

    pub(super) fn is_open_to(&self, id: AttachmentId) -> bool {
        self.exclusive.map_or_else(|| !self.waiting.contains(&id), |exclusive| exclusive == (id, true))
    }

    pub(super) fn turn_away_postponed(&mut self) {
        self.postponed.drain(..).for_each(|arrival| answer(arrival.reply, Err(OwnerError::Moved)));
    }
}

impl Topic {
    pub(super) fn amend(&mut self, admission: Admission) {
        if std::mem::replace(&mut self.door.admission, admission) != admission {
            self.committer.queue([TopicEdit::Admission(admission.to_bytes())]);
        }
    }

    pub(super) fn attach_producer(&mut self, arrival: ProducerArrival) {
        self.note_activity(true);
        if let Some(refusal) = self.refusal_by_quota(arrival.spec.is_returning) {
            return answer(arrival.reply, Err(refusal));
        }
        let (Admission { epoch, holder, .. }, spec) = (self.door.admission, &arrival.spec);
        let is_holder = spec.access != AccessMode::Shared
            && spec.epoch.map_or(holder == Some(arrival.session.0), |own| Some(own) == epoch);
        if !is_holder && self.door.holder_due_by.is_some() {
            return self.door.postponed.push(arrival);
        }
        let must_wait = match self.make_way(&arrival, is_holder) {
            Ok(must_wait) => must_wait,
            Err(refusal) => return answer(arrival.reply, Err(refusal)),
        };
        let (id, access, own_epoch) = (arrival.id, spec.access, if is_holder { epoch } else { spec.epoch });
        if !self.add_producer(arrival) {
            return;
        }
        if must_wait {
            self.door.waiting.push_back(id);
            self.producers.tell(id, ProducerEvent::Queued);
        } else if access != AccessMode::Shared {
            self.choose(id, own_epoch);
        }
    }

    /// Removes the producers that this one displaces, and answers whether it must wait for the rest.
    fn make_way(&mut self, arrival: &ProducerArrival, is_holder: bool) -> Result<bool, OwnerError> {
        let ProducerArrival { session, spec, .. } = arrival;
        if self.door.admission.is_terminated && !spec.is_returning {
            return Err(OwnerError::Terminated(self.name.clone()));
        }
        if spec.access != AccessMode::Shared && spec.epoch.is_some() && spec.epoch < self.door.admission.epoch {
            return Err(OwnerError::Fenced(format!("another producer has since taken {} for itself", self.name)));
        }
        if let Some((earlier, _)) = self.producers.named(&spec.name).filter(|(_, its)| its == session) {
            self.remove_producer(earlier, false);
        }
        // Its cluster has connected again, and the last connection may be dead without knowing it.
        if let Some((earlier, _)) = self.producers.named(&spec.name).filter(|_| is_replicator_name(&spec.name)) {
            self.evict(earlier);
        }
        // The epoch alone does not prove that it is the same client: a topic made anew counts from zero again.
        if let Some((earlier, _)) = self.producers.named(&spec.name)
            && self.door.exclusive.is_some_and(|(holder, _)| is_holder && holder == earlier)
        {
            self.evict(earlier);
        }
        let has_active = self.producers.len() > self.door.waiting.len();
        let is_taken = has_active || !is_holder && !self.door.waiting.is_empty();
        let is_reserved = self.door.exclusive.is_some() || !spec.is_returning && !self.door.waiting.is_empty();
        let name = &self.name;
        match spec.access {
            AccessMode::ExclusiveWithFencing if is_taken => {
                self.producers.ids().into_iter().for_each(|id| self.evict(id))
            }
            AccessMode::Exclusive if is_taken => {
                return Err(OwnerError::Fenced(format!("{name} has another producer")));
            }
            AccessMode::Shared if is_reserved => {
                return Err(OwnerError::Busy(format!("{name} has an exclusive producer")));
            }
            _ if self.producers.named(&spec.name).is_some() => {
                return Err(OwnerError::Busy(format!(
                    "a producer named {:?} is already connected to {name}",
                    spec.name
                )));
            }
            _ => {}
        }
        if !spec.is_returning {
            self.check_new_producer()?;
        }
        Ok(spec.access == AccessMode::WaitForExclusive && is_taken)
    }

    fn evict(&mut self, id: AttachmentId) {
        self.producers.close(id, DetachReason::Fenced);
        self.remove_producer(id, true);
    }

    fn choose(&mut self, id: AttachmentId, own_epoch: Option<u64>) {
        let epoch = own_epoch.or(Some(self.door.admission.epoch.map_or(0, |last| last.saturating_add(1))));
        let holder = self.producers.session_of(id).map(|session| session.0);
        (self.door.exclusive, self.door.holder_due_by) = (Some((id, false)), None);
        self.amend(Admission { epoch, holder, ..self.door.admission });
        // One that only returns may send at once.
        self.grant_if_saved();
    }

    fn grant_if_saved(&mut self) {
        if let Some((id, is_told @ false)) = &mut self.door.exclusive
            && let Some(epoch) = self.door.saved.epoch.filter(|saved| Some(*saved) == self.door.admission.epoch)
        {
            *is_told = true;
            self.producers.tell(*id, ProducerEvent::Granted { epoch });
        }
    }

    fn remove_producer(&mut self, id: AttachmentId, ends_session: bool) {
        self.door.exclusive.take_if(|(holder, _)| *holder == id);
        self.door.waiting.retain(|waiter| *waiter != id);
        self.forget_producer(id, ends_session);
    }

    pub(super) fn detach_producer(&mut self, id: AttachmentId, ends_session: bool) {
        if !ends_session && self.door.exclusive.is_some_and(|(holder, _)| holder == id) {
            self.door.holder_due_by = Some(self.now + HOLDER_RETURN_TIME);
        }
        self.door.postponed.retain(|arrival| arrival.id != id);
        self.remove_producer(id, ends_session);
    }

    pub(super) fn terminate(&mut self, reply: Reply<TopicReply>) {
        self.appender.is_terminated = true;
        self.amend(Admission { is_terminated: true, ..self.door.admission });
        self.door.terminations.retain(|reply| !reply.is_closed());
        self.door.terminations.push(reply);
    }

    pub(super) fn tend_door(&mut self) {
        if self.door.saved.is_terminated && self.appender.is_idle() {
            if self.door.final_end.replace(self.list.end()).is_none() {
                self.stirred.extend(self.subscriptions.keys().cloned());
            }
            self.door.terminations.drain(..).for_each(|reply| answer(reply, Ok(TopicReply::Done)));
        }
        self.grant_if_saved();
        if let (Some(due_by), Some((QuotaAction::Hold, _))) = (&mut self.door.holder_due_by, &self.quota.breach) {
            // It is only held, and needs time to come back once it is not.
            *due_by = self.now + 2 * HOLDER_RETURN_TIME;
        }
        self.door.holder_due_by.take_if(|time| self.now >= *time);
        if self.door.holder_due_by.is_some() || self.closing.is_some() {
            return;
        }
        if self.producers.len() == self.door.waiting.len()
            && let Some(next) = self.door.waiting.pop_front()
        {
            self.choose(next, None);
        }
        if self.door.exclusive.is_none() {
            self.amend(Admission { holder: None, ..self.door.admission });
        }
        std::mem::take(&mut self.door.postponed).into_iter().for_each(|arrival| self.attach_producer(arrival));
    }
}
