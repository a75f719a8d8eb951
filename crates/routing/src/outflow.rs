//! What a producer keeps for one lane: its runs that have no answer, and what they wait for.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures_util::FutureExt;
use geminga_protocol::{AccessMode, EntryRun, EntryRunBuilder, SessionId};
use geminga_rpc::{EventSink, ProducerCommand, ProducerEvent, ProducerSpec};
use geminga_sharing::{Amount, Room};
use tokio::time::Instant;

use crate::{
    account::{Gate, Turn},
    lanes::{Attach, Role},
};

/// A topic that is slow to answer keeps its tenant's others out of the window for no longer than this.
const ROOM_TIME_MAX: Duration = Duration::from_millis(100);

pub(crate) struct Batch<T> {
    /// Empty once it has been answered as timed out.
    pub(crate) tags: Vec<T>,
    /// Of its first message.
    pub(crate) number: u64,
    pub(crate) run: EntryRun,
    pub(crate) since: Instant,
    /// The tenant's quota has let it pass.
    pub(crate) has_passed: bool,
    /// In the tenant's window, while it is on its way.
    pub(crate) room: Room,
    /// An earlier owner may have stored it.
    pub(crate) is_resent: bool,
}

impl<T> Batch<T> {
    pub(crate) fn split_off_front(&mut self, count: u32) -> Self {
        let later_tags = self.tags.split_off(self.tags.len().min(count as usize));
        let (tags, run) = (std::mem::replace(&mut self.tags, later_tags), self.run.split_off_front(count.into()));
        let front = Self { tags, run, room: Room::default(), ..*self };
        self.number += u64::from(count);
        front
    }

    fn amount(&self) -> Amount {
        Amount { messages: self.run.messages(), bytes: self.run.size() as u64 }
    }
}

pub(crate) struct Outflow<T> {
    pub(crate) spec: ProducerSpec,
    /// A producer that wants the topic for itself sends nothing on an attachment until it is told that it may.
    pub(crate) may_send: bool,
    pub(crate) is_queued: bool,
    pub(crate) deduplicates: bool,
    pub(crate) is_paused: bool,
    pub(crate) is_held: bool,
    pub(crate) builder: EntryRunBuilder,
    pub(crate) tags: Vec<T>,
    pub(crate) next_number: u64,
    /// In order, those that were sent on the present attachment before those that were not.
    pub(crate) batches: VecDeque<Batch<T>>,
    pub(crate) sent: usize,
    /// Why the lane is not attached, if that is known.
    pub(crate) obstacle: Option<String>,
    is_slowed_by_owner: bool,
    /// For the first batch that is not sent.
    turn: Option<Turn>,
    last_slowed: Option<Instant>,
}

/// Splits a batch after the entry with which it reaches an amount.
fn cut_to<T>(batches: &mut VecDeque<Batch<T>>, index: usize, Amount { messages, bytes }: Amount) {
    let count = batches[index].run.entries_to_reach(messages, bytes) as u32;
    if count < batches[index].run.count() {
        let front = batches[index].split_off_front(count);
        batches.insert(index, front);
    }
}

impl<T> Outflow<T> {
    pub(crate) fn new(spec: ProducerSpec) -> Self {
        let (may_send, is_queued, deduplicates, is_paused, is_held, builder, tags) = Default::default();
        let (next_number, batches, sent, obstacle, is_slowed_by_owner, turn, last_slowed) = Default::default();
        Self {
            spec,
            may_send,
            is_queued,
            deduplicates,
            is_paused,
            is_held,
            builder,
            tags,
            next_number,
            batches,
            sent,
            obstacle,
            is_slowed_by_owner,
            turn,
            last_slowed,
        }
    }

    pub(crate) fn is_slowed(&self) -> bool {
        self.is_slowed_by_owner || self.turn.is_some()
    }

    pub(crate) fn note_slowed(&mut self, is_slowed: bool) {
        (self.is_slowed_by_owner, self.last_slowed) = (is_slowed, Some(Instant::now()));
    }

    pub(crate) fn note_detached(&mut self) {
        self.last_slowed = self.clock_start(Instant::now());
        (self.is_slowed_by_owner, self.turn) = (false, None);
        self.batches.iter_mut().for_each(|batch| batch.room = Room::default());
    }

    /// Fits the first batch that is not sent into the room.
    pub(crate) fn take_room(&mut self, room: Room) {
        if room.bytes() < self.batches[self.sent].run.size() {
            cut_to(&mut self.batches, self.sent, Amount { bytes: room.bytes() as u64, ..Amount::UNLIMITED });
        }
        self.batches[self.sent].room = room;
    }

    /// Gives up the room of what has long had no answer. Answers with when to do so again.
    pub(crate) fn give_up_old_rooms(&mut self) -> Option<Instant> {
        let (mut next, sent) = (None, self.batches.range_mut(..self.sent));
        for (end, room) in sent.rev().map_while(|it| Some((it.room.taken_at()? + ROOM_TIME_MAX, &mut it.room))) {
            match end > Instant::now() {
                true => next = Some(end),
                false => room.note_answer(),
            }
        }
        next
    }

    /// Waiting for a rate counts against no time-out.
    pub(crate) fn clock_start(&self, now: Instant) -> Option<Instant> {
        if self.is_slowed() { Some(now) } else { self.last_slowed }
    }

    /// Takes the first batch that is not sent, or a part of it, through the gate. Answers with when to try again.
    pub(crate) fn pass(&mut self, gate: &Arc<Gate>) -> Option<Instant> {
        let (batches, sent, has_waited) = (&mut self.batches, self.sent, self.turn.is_some());
        let until = gate.wait(&mut self.turn, |worth| {
            cut_to(batches, sent, worth);
            batches[sent].amount()
        });
        if until.is_none() {
            batches[sent].has_passed = true;
            gate.count(batches[sent].amount());
            self.last_slowed = has_waited.then(Instant::now).or(self.last_slowed);
        }
        until
    }
}

impl<T> Role for Outflow<T> {
    type Command = ProducerCommand;
    type Event = ProducerEvent;

    fn attach(&mut self, session: SessionId, events: EventSink<ProducerEvent>) -> Attach<ProducerCommand> {
        let spec = self.spec.clone();
        self.may_send = spec.access == AccessMode::Shared;
        Box::new(move |owner, topic| async move { owner.attach_producer(&topic, session, spec, events).await }.boxed())
    }
}
