//! Drives a [`Quorum`] with real appends, and replaces nodes that fail it.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use geminga_protocol::{EntryRun, LedgerId, LedgerSize, NodeId, Placement, Timestamp};
use geminga_rpc::{AppendKind, StorageError};
use tokio::time::{Instant, Sleep};

use crate::{
    Health, LedgerClient,
    quorum::{Quorum, WriteProgress},
};

/// How often a writer with blocks in flight looks for a node to replace, and sends again what failed.
const TICK: Duration = Duration::from_millis(100);
/// Bounds the size of a placement. Past it, the ledger should be left for a new one.
const FRAGMENTS_MAX: usize = 16;

type Answer = (u64, NodeId, Result<(), StorageError>);

/// The only writer of an open ledger. Appends advance only while it is polled.
pub struct LedgerWriter {
    client: LedgerClient,
    id: LedgerId,
    kind: AppendKind,
    quorum: Quorum,
    answers: FuturesUnordered<BoxFuture<'static, Answer>>,
    tick: Pin<Box<Sleep>>,
}

impl LedgerWriter {
    pub(crate) fn new(client: LedgerClient, id: LedgerId, placement: Placement, kind: AppendKind) -> Self {
        let (quorum, tick) = (Quorum::new(id, placement), Box::pin(tokio::time::sleep(TICK)));
        Self { client, id, kind, quorum, answers: FuturesUnordered::new(), tick }
    }

    pub fn id(&self) -> LedgerId {
        self.id
    }

    pub fn placement(&self) -> &Placement {
        self.quorum.placement()
    }

    pub fn written(&self) -> LedgerSize {
        self.quorum.written()
    }

    /// The caller bounds this.
    pub fn unconfirmed_blocks(&self) -> usize {
        self.quorum.unconfirmed_blocks()
    }

    /// Whether it lacks copies. They are made only once it is sealed.
    pub fn needs_repair(&self) -> bool {
        self.quorum.has_gaps() || self.placement().fragments.len() > 1
    }

    /// The most entries that the next block may hold.
    pub fn entries_left_in_stripe(&self) -> u64 {
        self.quorum.entries_left_in_stripe()
    }

    /// Writes the runs as one block.
    pub fn append(&mut self, runs: &[EntryRun], notes: &[u8], time: Timestamp) {
        let now = Instant::now();
        self.quorum.cut(runs, notes, time, now);
        self.send(now);
    }

    /// The catalogue has the placement that was proposed for a ledger, which may be another.
    pub fn handle_placed(&mut self, ledger: LedgerId) {
        if ledger == self.id() {
            self.quorum.handle_placed();
            self.send(Instant::now());
        }
    }

    fn send(&mut self, now: Instant) {
        for (id, block) in self.quorum.take_sends(now) {
            let first_entry = block.header().start.first_entry;
            let append = self.client.node(id).map(|node| node.append(block, self.kind));
            self.answers.push(async move { (first_entry, id, async { append?.await }.await) }.boxed());
        }
    }

    fn propose(&mut self) -> Option<Placement> {
        let placement = self.placement();
        let mut ailing = self.quorum.laggards().filter(|node| match self.client.health(*node) {
            Health::Up => false,
            Health::Refusing => self.kind == AppendKind::Messages,
            Health::Slow | Health::Down => true,
        });
        let old = ailing.next().filter(|_| placement.fragments.len() < FRAGMENTS_MAX)?;
        let new = self.client.spare(&placement.affinity, placement.ensemble(), old, self.kind)?;
        drop(ailing);
        tracing::info!(ledger = %self.id, %old, %new, "changing the ensemble");
        Some(self.quorum.propose(old, new))
    }

    /// Stays pending while nothing is unconfirmed, and after a failure.
    pub fn poll_progress(&mut self, context: &mut Context<'_>) -> Poll<WriteProgress> {
        if self.answers.is_empty() && self.unconfirmed_blocks() == 0 {
            return Poll::Pending;
        }
        let now = Instant::now();
        loop {
            let mut has_failure = false;
            while let Poll::Ready(Some((first_entry, node, answer))) = self.answers.poll_next_unpin(context) {
                has_failure |= answer.is_err();
                self.quorum.handle_answer(first_entry, node, answer, now);
            }
            let has_ticked = self.unconfirmed_blocks() > 0 && self.tick.poll_unpin(context).is_ready();
            if has_ticked {
                self.tick.as_mut().reset(now + TICK);
                self.send(now);
            }
            if let Some(placement) = (has_failure || has_ticked).then(|| self.propose()).flatten() {
                return Poll::Ready(WriteProgress::Proposed(placement));
            }
            match self.quorum.poll_progress(now) {
                Some(progress) => return Poll::Ready(progress),
                None if has_ticked => {}
                None => return Poll::Pending,
            }
        }
    }
}

impl Drop for LedgerWriter {
    /// The last copies of confirmed blocks may still be on their way, and dropping them would leave gaps.
    fn drop(&mut self) {
        if let (false, Ok(runtime)) = (self.answers.is_empty(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(std::mem::take(&mut self.answers).count());
        }
    }
}
