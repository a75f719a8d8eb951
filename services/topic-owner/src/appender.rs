//! Cuts producers' runs into blocks, writes them to the open ledger, and rolls over to the next.
//!
//! Invariant: nothing is written to a ledger until the length of the one before it is settled, since offsets count
//! on from there. It is settled when all its blocks are confirmed or, after a failure, when its seal is committed.

use std::{
    collections::{BTreeSet, VecDeque},
    task::{Context, Poll, ready},
    time::Duration,
};

use geminga_ledger::{LedgerWriter, WriteFailure, WriteProgress};
use geminga_metadata::TopicEdit;
use geminga_protocol::{Block, EntryRun, Latencies, LedgerId, Placement, Position, SessionId, Timestamp};
use geminga_rpc::PublishError;
use geminga_sharing::{Place, Room};
use tokio::time::Instant;

use crate::{
    AttachmentId, Offset,
    counters::{Counters, Known, Run},
    ledger_list::LedgerList,
    sequences::Name,
};

const BLOCK_BYTES_MAX: usize = 512 << 10;
const BLOCKS_IN_FLIGHT_MAX: usize = 8;
/// A ledger is deleted whole, so even a quiet topic must leave its ledger some time.
const LEDGER_AGE_MAX: Duration = Duration::from_hours(4);
const ROLLOVER_RETRY_DELAY: Duration = Duration::from_secs(1);

pub(crate) struct Send {
    pub(crate) producer: AttachmentId,
    pub(crate) session: SessionId,
    /// Of its first message.
    pub(crate) number: u64,
    pub(crate) run: EntryRun,
    pub(crate) name: Name,
    pub(crate) deduplicates: bool,
}

/// What some messages of a send will be told once all that was written before them is confirmed.
pub(crate) struct Answer {
    pub(crate) producer: AttachmentId,
    pub(crate) count: u32,
    pub(crate) first: Result<Position, PublishError>,
    /// Both are zero unless the entries are stored now.
    pub(crate) messages: u64,
    pub(crate) bytes: usize,
}

/// A producer, and how many of its messages.
pub(crate) type Unanswered = Vec<(AttachmentId, u32)>;

#[derive(Clone, Copy, Default)]
pub(crate) struct Contents {
    pub(crate) has_counters: bool,
    pub(crate) may_have_delays: bool,
}

pub(crate) enum AppendOutcome {
    Confirmed { block: Block, answers: Vec<Answer>, contents: Contents, time: Duration },
    Proposed(LedgerId, Placement),
    Failed(WriteFailure),
}

struct Open {
    writer: LedgerWriter,
    since: Instant,
    first_offset: Offset,
    confirmed_entries: u64,
    is_spent: bool,
}

pub(crate) struct Appender {
    ledger_bytes: u64,
    open: Option<Open>,
    next: Option<LedgerWriter>,
    /// A ledger that failed, until its seal is committed.
    unsettled: Option<LedgerId>,
    retry_rollover_at: Option<Instant>,
    /// Bounded by the memory that gateways allow for unanswered sends.
    queued: VecDeque<Send>,
    in_flight: VecDeque<(Vec<Answer>, Contents, Room, Option<Instant>)>,
    pub(crate) write_times: Latencies,
    pub(crate) window: Place,
    /// A block holds all the counters at least this often.
    pub(crate) snapshot_interval: Option<Duration>,
    last_snapshot: Timestamp,
    pub(crate) counters: Counters,
    pub(crate) last_time: Timestamp,
    /// Only entries that were stored before get an id.
    pub(crate) is_terminated: bool,
    /// For every entry that was not stored before.
    refusal: Option<PublishError>,
    refuses_delays: bool,
}

impl Appender {
    pub(crate) fn new(ledger_bytes: u64, counters: Counters, last_time: Timestamp, window: Place) -> Self {
        let (open, next, unsettled, retry_rollover_at, queued, in_flight, is_terminated) = Default::default();
        Self {
            ledger_bytes,
            open,
            next,
            unsettled,
            retry_rollover_at,
            queued,
            in_flight,
            write_times: Latencies::default(),
            window,
            snapshot_interval: None,
            last_snapshot: last_time,
            counters,
            last_time,
            is_terminated,
            refusal: None,
            refuses_delays: false,
        }
    }

    pub(crate) fn queue(&mut self, send: Send) {
        self.queued.extend(Some(send).filter(|send| send.run.count() > 0));
    }

    /// Drops what is not yet written for a producer that is gone, since nobody accounts for its memory any more.
    pub(crate) fn forget(&mut self, producer: AttachmentId) {
        self.queued.retain(|send| send.producer != producer);
    }

    /// A refusal is lifted only once all are answered, so that a producer that must stop at one has stopped.
    pub(crate) fn set_refusals(&mut self, refusal: Option<PublishError>, refuses_delays: bool) {
        let mut answers = self.in_flight.iter().flat_map(|(answers, ..)| answers);
        let is_unanswered =
            (self.refusal.is_some() || self.refuses_delays) && answers.any(|answer| answer.first.is_err());
        self.refusal = refusal.or(self.refusal.take().filter(|_| is_unanswered));
        self.refuses_delays = refuses_delays || self.refuses_delays && is_unanswered;
    }

    /// Those with sends that are not written, once all that is written has been answered.
    pub(crate) fn waiting_producers(&self) -> BTreeSet<AttachmentId> {
        self.queued.iter().take_while(|_| self.in_flight.is_empty()).map(|send| send.producer).collect()
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.queued.is_empty() && self.in_flight.is_empty()
    }

    /// Whether nothing more will be confirmed unless a ledger is opened.
    pub(crate) fn is_at_rest(&self) -> bool {
        self.is_idle() || self.open.is_none() && self.next.is_none()
    }

    pub(crate) fn unconfirmed_entries(&self) -> u64 {
        let written = self.in_flight.iter().flat_map(|(answers, ..)| answers).map(|answer| answer.count);
        self.queued.iter().map(|send| send.run.count()).chain(written).map(u64::from).sum()
    }

    /// With when it was opened.
    pub(crate) fn writer(&self) -> Option<(&LedgerWriter, Instant)> {
        self.open.as_ref().map(|open| (&open.writer, open.since))
    }

    pub(crate) fn roll_over(&mut self) {
        self.open.iter_mut().for_each(|open| open.is_spent = true);
    }

    /// A topic with producers keeps a ledger open, so that they can publish while the catalogue is away.
    pub(crate) fn wants_ledger(&self, has_producers: bool, now: Instant) -> bool {
        let may_try = self.retry_rollover_at.is_none_or(|time| now >= time);
        self.next.is_none()
            && self.open.as_ref().map_or(!self.queued.is_empty() || has_producers && may_try, |open| {
                let bytes = open.writer.written().bytes;
                may_try
                    && (open.is_spent || bytes >= self.ledger_bytes || bytes > 0 && now >= open.since + LEDGER_AGE_MAX)
            })
    }

    pub(crate) fn take_ledger(&mut self, writer: LedgerWriter) {
        self.next = Some(writer);
    }

    /// There will be no new ledger for now. Answers with what so cannot be written.
    pub(crate) fn go_without_ledger(&mut self, now: Instant) -> Unanswered {
        self.retry_rollover_at = Some(now + ROLLOVER_RETRY_DELAY);
        if self.open.is_some() { Vec::new() } else { self.abandon().1 }
    }

    pub(crate) fn note_committed(&mut self, edit: &TopicEdit) {
        match (edit, &mut self.open) {
            (TopicEdit::Seal(id, _), _) => _ = self.unsettled.take_if(|unsettled| unsettled == id),
            (TopicEdit::Place(id, _), Some(open)) => open.writer.handle_placed(*id),
            _ => {}
        }
    }

    /// Ends the list's open ledger after its confirmed entries. Nothing may be in flight.
    pub(crate) fn seal(&self, list: &mut LedgerList) -> impl Iterator<Item = TopicEdit> + use<> {
        list.seal().map(|seal| [seal, TopicEdit::Counters(self.counters.table())]).into_iter().flatten()
    }

    /// Moves on to the next ledger if it can. Answers with the edits that seal the last.
    pub(crate) fn switch_ledger(&mut self, list: &mut LedgerList, now: Instant) -> Vec<TopicEdit> {
        let Some(writer) = self.next.take_if(|_| self.in_flight.is_empty() && self.unsettled.is_none()) else {
            return Vec::new();
        };
        let edits = self.seal(list).collect();
        list.add_open(writer.id(), writer.placement().clone());
        self.counters.start_ledger();
        self.open = Some(Open { writer, since: now, first_offset: list.end(), confirmed_entries: 0, is_spent: false });
        edits
    }

    /// Writes what is queued, as far as it can. Answers with what needs no write and waits for none.
    pub(crate) fn write_queued(&mut self, time: Timestamp) -> Vec<Answer> {
        while self.open.is_some()
            && self.next.is_none()
            && self.in_flight.len() < BLOCKS_IN_FLIGHT_MAX
            && !self.queued.is_empty()
        {
            self.last_time = self.last_time.max(time);
            let sums = self.queued.iter().scan(0, |sum, send| {
                *sum += send.run.size();
                Some(*sum)
            });
            let first = self.queued[0].run.size();
            let bytes = || sums.take_while(|sum| *sum <= BLOCK_BYTES_MAX).last().unwrap_or(first);
            let Some(room) = self.window.take(bytes) else { break };
            match (self.write_block(room), self.in_flight.back_mut()) {
                (answers, Some((earlier, ..))) => earlier.extend(answers),
                (answers, None) => return answers,
            }
        }
        Vec::new()
    }

    fn write_block(&mut self, journal_room: Room) -> Vec<Answer> {
        let Some(Open { writer, first_offset, .. }) = &mut self.open else { return Vec::new() };
        let (start, room) =
            (Position { ledger: writer.id(), entry: writer.written().entries }, writer.entries_left_in_stripe());
        let (mut pieces, mut runs, mut answers, mut entries, mut bytes) = (Vec::new(), Vec::new(), Vec::new(), 0, 0);
        let (mut may_have_delays, bytes_max) = (false, journal_room.bytes().min(BLOCK_BYTES_MAX));
        while let Some(Send { producer, session, number, run, name, deduplicates }) = self.queued.front_mut() {
            let known = self.counters.look_up(*session, *number);
            // A duplicate leaves a gap among the session's numbers, so it looks overtaken when it is sent again.
            let duplicates = match known {
                Known::New if *deduplicates => self.counters.sequences.count_duplicates(name, run),
                Known::Overtaken { count } if *deduplicates => {
                    self.counters.sequences.count_duplicates(name, run).min(count)
                }
                _ => 0,
            };
            let answer = match known {
                _ if duplicates > 0 => (run.split_off_front(duplicates).count(), Ok(Position::NOWHERE), 0, 0),
                Known::Stored { first, count } => (run.split_off_front(count).count(), Ok(first), 0, 0),
                Known::Overtaken { count } => {
                    let error = PublishError::NotStored("an earlier attempt failed".into());
                    (run.split_off_front(count).count(), Err(error), 0, 0)
                }
                Known::New if self.is_terminated => {
                    (run.split_off_front(u64::MAX).count(), Err(PublishError::Terminated), 0, 0)
                }
                Known::New if let Some(refusal) = &self.refusal => {
                    (run.split_off_front(u64::MAX).count(), Err(refusal.clone()), 0, 0)
                }
                Known::New if self.refuses_delays && run.may_hold_delays() => {
                    let error =
                        PublishError::NotStored("the index of delayed messages cannot be saved just now".into());
                    (run.split_off_front(u64::MAX).count(), Err(error), 0, 0)
                }
                Known::New if entries == room || entries > 0 && bytes + run.size() > bytes_max => break,
                Known::New => {
                    let (mut count, first) = (room - entries, start.advanced(entries));
                    match deduplicates {
                        true => count = self.counters.sequences.admit(name, run, count, first, self.last_time),
                        false => self.counters.sequences.clear(name),
                    }
                    let piece = run.split_off_front(count);
                    may_have_delays |= piece.may_hold_delays();
                    self.counters
                        .add(*runs.push_mut(Run::new(*session, *number, piece.count(), first)), self.last_time);
                    (entries, bytes) = (entries + u64::from(piece.count()), bytes + piece.size());
                    (piece.count(), Ok(first), piece.messages(), pieces.push_mut(piece).size())
                }
            };
            let (count, first, messages, bytes) = answer;
            answers.push(Answer { producer: *producer, count, first, messages, bytes });
            *number += u64::from(count);
            self.queued.pop_front_if(|send| send.run.count() == 0);
        }
        if entries > 0 {
            if may_have_delays {
                self.counters.note_delayed(*first_offset + start.entry..*first_offset + start.entry + entries);
            }
            let is_due = self.snapshot_interval.is_some_and(|it| self.last_time.since(self.last_snapshot) >= it);
            let (notes, has_counters) = self.counters.notes(start.entry, runs, bytes, is_due);
            if has_counters {
                self.last_snapshot = self.last_time;
            }
            writer.append(&pieces, &notes, self.last_time);
            let contents = Contents { has_counters, may_have_delays };
            self.in_flight.push_back((Vec::new(), contents, journal_room, Some(Instant::now())));
        }
        answers
    }

    /// After a failure, call [`Self::abandon`] and seal the ledger.
    pub(crate) fn poll_outcome(&mut self, context: &mut Context<'_>) -> Poll<AppendOutcome> {
        let Some(open) = &mut self.open else { return Poll::Pending };
        Poll::Ready(match ready!(open.writer.poll_progress(context)) {
            WriteProgress::Confirmed(block) => {
                self.counters.sequences.confirm_block();
                open.confirmed_entries = block.header().end_entry();
                let (answers, contents, mut room, began) = self.in_flight.pop_front().unwrap_or_default();
                room.note_answer();
                let time = began.map(|began| began.elapsed()).unwrap_or_default();
                self.write_times.add(time);
                AppendOutcome::Confirmed { block, answers, contents, time }
            }
            WriteProgress::Proposed(placement) => AppendOutcome::Proposed(open.writer.id(), placement),
            WriteProgress::Failed(failure) => {
                self.unsettled = Some(open.writer.id());
                AppendOutcome::Failed(failure)
            }
        })
    }

    /// Gives up the open ledger. Answers with what was written and not confirmed, and with what was not written.
    pub(crate) fn abandon(&mut self) -> (Unanswered, Unanswered) {
        if let Some(open) = self.open.take() {
            self.counters.forget_from(Position { ledger: open.writer.id(), entry: open.confirmed_entries });
        }
        let written = self.in_flight.drain(..).flat_map(|(answers, ..)| answers).map(|it| (it.producer, it.count));
        (written.collect(), self.queued.drain(..).map(|send| (send.producer, send.run.count())).collect())
    }

    /// The ledger that was opened for a rollover and is still empty.
    pub(crate) fn spare_ledger(&self) -> Option<LedgerId> {
        self.next.as_ref().map(LedgerWriter::id)
    }
}
