//! Claims a topic, fences and seals what its last owner left open, and restores its state and counters.

use std::sync::Arc;

use geminga_ledger::{LedgerError, Recovered, Stretch};
use geminga_metadata::{CatalogueError, ClaimedTopic, LedgerKind, LedgerRecord, Seal, TopicEdit};
use geminga_protocol::{Block, LedgerId, LedgerSize, Persistence, Placement, Timestamp, TopicName};
use geminga_rpc::{OwnerError, TopicRequest};
use geminga_sharing::Place;
use tokio::{sync::mpsc, time::Instant};

use super::{
    READERS_RETURN_TIME, Services, Topic, Vitals, closing::delete, compacting::Compactor, door::Door,
    gathering::Gathering, unavailable,
};
use crate::{
    admission::{Admission, AdmissionError},
    appender::Appender,
    committer::Committer,
    compaction::{View, ViewError},
    counters::{Counters, CountersError},
    delays::Delays,
    inbox::{Call, Message, answer},
    ledger_list::LedgerList,
    reader::ReadError,
    share::Share,
    state::{self, Saver, StateError},
    subscription::Subscriptions,
};

const READ_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
enum LoadError {
    #[error(transparent)]
    Catalogue(#[from] CatalogueError),
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    #[error(transparent)]
    State(#[from] StateError),
    #[error(transparent)]
    Counters(#[from] CountersError),
    #[error(transparent)]
    Admission(#[from] AdmissionError),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    View(#[from] ViewError),
    #[error("the cluster is halted: {0}")]
    Halted(String),
}

struct Recovery<'a> {
    services: &'a Services,
    created: Timestamp,
    list: LedgerList,
    committer: Committer,
    counters: Counters,
    admission: Admission,
    subscriptions: Subscriptions,
    delays: Delays,
    state_ledgers: Vec<LedgerId>,
    view: Option<View>,
}

/// If the topic cannot be loaded, tells those who asked for it why.
pub(super) async fn load(
    name: TopicName,
    services: Arc<Services>,
    inbox: mpsc::Receiver<Message>,
    vitals: Arc<Vitals>,
) -> Option<Topic> {
    let Recovery {
        created, list, committer, counters, admission, mut subscriptions, delays, state_ledgers, view, ..
    } = match recover(&name, &services, &vitals.share).await {
        Ok(recovery) => recovery,
        Err(error) => {
            refuse_all(&name, &services, inbox, error).await;
            return None;
        }
    };
    let (mut saver, now) = (Saver::new(state_ledgers), Instant::now());
    for (subscription_name, subscription) in &mut subscriptions {
        if subscription.cursor.clamp(list.end()) {
            tracing::error!(topic = %name, subscription = %subscription_name, "acks lay past the topic's end");
            saver.note_replaced(subscription_name, now);
        }
        let horizon = view.as_ref().map_or(0, |view| view.outline.horizon);
        subscription.compacted_until = subscription.compacted_until.map(|until| until.min(horizon));
        list.gaps_from(subscription.compacted_until.unwrap_or(0)).for_each(|gap| subscription.acknowledge(gap));
        subscription.review_attempts();
    }
    let expecting = subscriptions.iter().filter(|(_, subscription)| !subscription.roster.is_empty());
    let gatherings = expecting.map(|(name, it)| (name.clone(), Gathering::new(it.roster.clone(), now))).collect();
    let last_time = list.ledgers().iter().map(|ledger| ledger.size.last_time).max().unwrap_or_default();
    let (producers, consumers, reads, runs, errands, published, delivered, dropped, acks) = Default::default();
    let (offloader, agings, quota, reviews, chores) = Default::default();
    let (stirred, policies) = (subscriptions.keys().cloned().collect(), vitals.policies.lock().clone());
    let mut appender =
        Appender::new(services.config.ledger_bytes, counters, last_time, Place::new(vitals.share.window.clone()));
    appender.is_terminated = admission.is_terminated;
    let readers_due_by = if committer.claim().is_first() { now } else { now + READERS_RETURN_TIME };
    Some(Topic {
        appender,
        created,
        door: Door::new(admission, now),
        end_at_load: list.end(),
        is_persistent: name.is_persistent(),
        name,
        services,
        inbox,
        list,
        committer,
        saver,
        producers,
        subscriptions,
        consumers,
        gatherings,
        acks,
        stirred,
        reads,
        delays,
        runs,
        compactor: Compactor::new(view),
        offloader,
        agings,
        quota,
        paces: None,
        replication: None,
        is_replication_stale: false,
        subscribers: Default::default(),
        reviews,
        chores,
        next_alarm: None,
        errands,
        fence_check: None,
        published,
        delivered,
        dropped,
        vitals,
        policies,
        now,
        time: Timestamp::now(),
        last_used: None,
        next_tidy: now,
        unplaced_since: None,
        readers_due_by,
        closing: None,
        lost: None,
    })
}

async fn recover<'a>(name: &TopicName, services: &'a Services, share: &Share) -> Result<Recovery<'a>, LoadError> {
    if let Some(reason) = &services.map.view().halted {
        return Err(LoadError::Halted(reason.clone()));
    }
    let _tenant_s_turn = share.loads.acquire().await;
    let (_turn, catalogue) = (services.loads.acquire().await, services.map.catalogue());
    let ClaimedTopic { claim, created, end_offset, snapshot, counters, admission, compacted, ledgers } =
        catalogue.claim_topic(name, services.id).await?;
    let mut recovery = Recovery {
        services,
        created,
        list: LedgerList::ending_at(end_offset),
        committer: Committer::new(catalogue.clone(), claim, ledgers.last().map_or(LedgerId(0), |ledger| ledger.id)),
        counters: Counters::default(),
        admission: Admission::read(&admission)?,
        subscriptions: Subscriptions::new(),
        delays: Delays::default(),
        state_ledgers: Vec::new(),
        view: None,
    };
    recovery.counters.replay(&counters, Timestamp::now())?;
    if !snapshot.is_empty() {
        state::restore(&mut recovery.subscriptions, &mut recovery.delays, &snapshot)?;
    }
    let (runs, ledgers): (Vec<_>, Vec<_>) = ledgers.into_iter().partition(|ledger| ledger.kind == LedgerKind::Delays);
    let (views, ledgers): (Vec<_>, Vec<_>) = ledgers.into_iter().partition(|it| it.kind == LedgerKind::Compacted);
    recovery.find_view(&compacted, views)?;
    // State first, so that no ack in it lies past the messages that the last owner could still confirm.
    let (states, messages): (Vec<_>, Vec<_>) = ledgers.into_iter().partition(|ledger| ledger.kind == LedgerKind::State);
    for ledger in states.into_iter().chain(messages) {
        recovery.add(ledger).await?;
    }
    recovery.complete_delays(runs).await?;
    if !name.is_persistent() {
        // Its messages have ids like any others, in a ledger that is nowhere.
        let nowhere = Placement::new(Persistence::SINGLE, 1, Vec::new());
        recovery.list.add_open(catalogue.new_ledger_id(LedgerId(0)).await?, nowhere);
    }
    // Another recovery could end a ledger elsewhere, so nothing is served until this one stands.
    recovery.committer.commit_now().await?;
    Ok(recovery)
}

impl Recovery<'_> {
    async fn add(&mut self, mut ledger: LedgerRecord) -> Result<(), LoadError> {
        let (seal, last) = match ledger.seal {
            Some(seal) => (seal, None),
            None => self.seal(&mut ledger).await?,
        };
        let was_open = ledger.seal.replace(seal).is_none();
        if ledger.kind == LedgerKind::State {
            self.state_ledgers.push(ledger.id);
            return Ok(
                state::replay(&self.services.ledgers, &ledger, last, &mut self.subscriptions, &mut self.delays).await?
            );
        }
        if was_open && seal.size.entries > 0 {
            self.replay_counters(&ledger, seal.size.entries, last).await?;
            self.committer.queue([TopicEdit::Counters(self.counters.table())]);
        }
        self.committer.queue(ledger.object.take_if(|object| object.layout.is_none()).map(TopicEdit::DeleteObject));
        self.list.add_sealed(ledger, seal);
        Ok(())
    }

    /// Any other ledger of this kind is that of a compaction which did not finish.
    fn find_view(&mut self, record: &[u8], ledgers: Vec<LedgerRecord>) -> Result<(), ViewError> {
        let mut named = View::read(record)?;
        for ledger in ledgers {
            match named.take_if(|(id, _)| *id == ledger.id) {
                Some((id, outline)) => {
                    self.list.compacted = outline.numbering.clone();
                    self.view = Some(View::new(id, ledger.placement, outline));
                }
                None => self.committer.queue([TopicEdit::Delete(ledger.id)]),
            }
        }
        named.map_or(Ok(()), |(id, _)| Err(ViewError::Malformed(format!("the catalogue lacks its ledger {id}"))))
    }

    /// Finds the runs' ledgers, and indexes what the last owner confirmed after its last save.
    async fn complete_delays(&mut self, ledgers: Vec<LedgerRecord>) -> Result<(), LoadError> {
        for ledger in ledgers {
            match self.delays.runs.iter_mut().find(|run| run.ledger == ledger.id) {
                Some(run) => run.placement = Some(Arc::new(ledger.placement)),
                None => self.committer.queue([TopicEdit::Delete(ledger.id)]),
            }
        }
        self.delays.covered = self.delays.covered.min(self.list.end());
        let (unindexed, now) = (&mut self.counters.unindexed, Timestamp::now());
        *unindexed = unindexed.start.max(self.delays.covered)..unindexed.end.min(self.list.end());
        self.services.reader.delayed(&self.list.extents(unindexed.clone()), |item| self.delays.add(item, now)).await?;
        self.delays.prune(self.list.gaps());
        Ok(())
    }

    async fn seal(&mut self, ledger: &mut LedgerRecord) -> Result<(Seal, Option<Block>), LoadError> {
        let trimmed = LedgerSize { entries: ledger.trim.entries, bytes: ledger.trim.bytes, ..LedgerSize::default() };
        let Recovered { size, placement, last_block } =
            self.services.ledgers.recover(ledger.id, &ledger.placement, trimmed).await?;
        if placement != ledger.placement {
            self.committer.queue([TopicEdit::Place(ledger.id, placement.clone())]);
            ledger.placement = placement;
        }
        let seal = Seal { first_offset: self.list.end(), size };
        self.committer.queue([match ledger.kind {
            LedgerKind::Messages => TopicEdit::Seal(ledger.id, seal),
            _ => TopicEdit::SealState(ledger.id, size),
        }]);
        Ok((seal, last_block))
    }

    /// A block that is damaged everywhere is skipped. Its messages are lost, so a resend may store them again.
    async fn replay_counters(&mut self, ledger: &LedgerRecord, end: u64, last: Option<Block>) -> Result<(), LoadError> {
        let checkpoint = last.as_ref().map(Counters::checkpoint_before).transpose()?;
        let mut next = checkpoint.unwrap_or(0).max(ledger.trim.entries);
        let until = last.as_ref().map_or(end, |block| block.header().start.first_entry);
        let mut replay = |block: &Block| self.counters.replay(block.notes(), block.header().start.time);
        while next < until {
            next = match self.services.ledgers.read(ledger.id, &ledger.placement, next..until, READ_BYTES).await? {
                Stretch::Blocks(blocks) => {
                    blocks.iter().try_for_each(&mut replay)?;
                    blocks.last().map_or(until, |block| block.header().end_entry())
                }
                Stretch::Damaged(entries) => entries.end,
            };
        }
        Ok(last.iter().try_for_each(replay)?)
    }
}

async fn refuse_all(name: &TopicName, services: &Services, mut inbox: mpsc::Receiver<Message>, error: LoadError) {
    let may_be_damaged = !matches!(error, LoadError::Catalogue(_) | LoadError::Halted(_));
    let mut refusal = match error {
        LoadError::Catalogue(CatalogueError::NotFound(_)) => OwnerError::TopicNotFound(name.clone()),
        LoadError::Catalogue(CatalogueError::ClaimLost) => OwnerError::Moved,
        error => {
            tracing::error!(topic = %name, %error, "the topic could not be loaded");
            unavailable(format_args!("topic {name} could not be loaded: {error}"))
        }
    };
    inbox.close();
    while let Some(message) = inbox.recv().await {
        let Message::Call(call) = message else { continue };
        match *call {
            // The way out for a topic that is damaged beyond loading.
            Call::Request(TopicRequest::Delete { force: true }, reply) if may_be_damaged => {
                answer(reply, delete(name, services, None).await);
                refusal = OwnerError::Moved;
            }
            call => call.refuse(refusal.clone()),
        }
    }
}
