//! Reads entries for subscriptions. One read serves all that want the same.

use std::{
    collections::BTreeMap,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture},
    stream::FuturesUnordered,
};
use geminga_protocol::SubscriptionName;
use tokio_util::task::AbortOnDropHandle;

use super::{Topic, compacted_reads::Excerpt};
use crate::{
    Offset,
    buffer::{BUFFER_BYTES_MAX, Buffer, Page, capacity_of},
    reader::{READ_BYTES_MAX, ReadError},
    subscription::Wanted,
};

pub(super) const RETRY_DELAY: Duration = Duration::from_secs(1);
/// A read that starts this little earlier is waited for, since it may well cover the entry.
const NEAR_ENTRIES: u64 = 256;
/// Larger than other reads, so that the disk is seldom idle between two.
const AHEAD_BYTES_MAX: usize = 2 * READ_BYTES_MAX - (64 << 10);

/// Of a read that is tried again if it fails.
pub(super) struct Outcome<T>(pub(super) Result<T, String>);

impl<T> Outcome<T> {
    /// A failure comes only after a pause.
    pub(super) async fn of(outcome: Result<T, ReadError>) -> Self {
        if let Err(error) = &outcome {
            tracing::warn!(%error, "a read failed, and will be tried again");
            tokio::time::sleep(RETRY_DELAY).await;
        }
        Self(outcome.map_err(|error| error.to_string()))
    }
}

type Pages = Vec<Arc<Page>>;

pub(super) enum Finished {
    Log(Offset, Outcome<Pages>),
    Compacted(SubscriptionName, Outcome<Excerpt>),
}

#[derive(Default)]
pub(super) struct Reads {
    running: FuturesUnordered<BoxFuture<'static, Finished>>,
    /// What follows the last read, which runs while that is dispatched.
    ahead: Option<(Offset, AbortOnDropHandle<Result<Pages, ReadError>>)>,
    /// Where the last read ended.
    last_end: Offset,
    /// Why the last read that failed did, until one at its place succeeds or nobody waits.
    pub(super) obstacle: Option<(Option<Offset>, String)>,
    /// Who waits for each, by where it starts.
    awaited: BTreeMap<Offset, Vec<SubscriptionName>>,
    /// What was read last, for subscriptions that are a little behind.
    shelf: Option<Buffer>,
    has_read_lately: bool,
    pub(super) bytes: u64,
}

impl Reads {
    pub(super) fn tidy(&mut self) {
        let is_busy = std::mem::take(&mut self.has_read_lately);
        self.shelf.take_if(|_| !is_busy);
        self.ahead.take_if(|_| !is_busy);
        self.obstacle.take_if(|_| self.running.is_empty());
    }

    pub(super) fn push(&mut self, read: BoxFuture<'static, Finished>) {
        self.running.push(read);
    }

    fn note<T>(&mut self, place: Option<Offset>, Outcome(outcome): Outcome<T>) -> Option<T> {
        self.obstacle.take_if(|(failed, _)| *failed == place);
        outcome.map_err(|cause| self.obstacle = Some((place, cause))).ok()
    }
}

impl Topic {
    /// What buffers that all hold the same pages could take together.
    fn shared_capacity(&self, capacity: usize) -> usize {
        capacity.saturating_mul(self.consumers.len().min(self.subscriptions.len())).clamp(capacity, BUFFER_BYTES_MAX)
    }

    pub(super) fn start_read(&mut self, name: SubscriptionName, Wanted { offset, capacity, is_alone }: Wanted) {
        self.reads.has_read_lately = true;
        if self.start_compacted_read(&name, offset, capacity) {
            return;
        }
        if let Some(page) = self.reads.shelf.as_ref().and_then(|shelf| shelf.find(offset)).cloned() {
            return self.finish_read(name, &[page]);
        }
        // No read goes on into the next ledger, and the last may be in a tier that is away.
        let ledger_start = self.list.ledgers_from(offset).first().map_or(offset, |it| it.offsets().start.min(offset));
        let near = offset.saturating_sub(if is_alone { 0 } else { NEAR_ENTRIES }).max(ledger_start)..=offset;
        if let Some((_, waiting)) = self.reads.awaited.range_mut(near).next_back() {
            return waiting.push(name);
        }
        let Some(read) = self.read_pages(offset, capacity, if is_alone { 0 } else { READ_BYTES_MAX }) else {
            unreachable!("offset {offset} of {} was deleted unacknowledged", self.name);
        };
        let ahead = self.reads.ahead.take_if(|(start, _)| *start == offset);
        let read = async move {
            let known = OptionFuture::from(ahead.map(|(_, task)| task)).await;
            let outcome = if let Some(Ok(Ok(pages))) = known { Ok(pages) } else { read.await };
            Finished::Log(offset, Outcome::of(outcome).await)
        };
        self.reads.awaited.insert(offset, vec![name]);
        self.reads.push(read.boxed());
    }

    fn read_pages(
        &self,
        offset: Offset,
        capacity: usize,
        bytes_max: usize,
    ) -> Option<impl Future<Output = Result<Pages, ReadError>> + use<>> {
        let (extent, services) = (self.list.extent_from(offset)?, self.services.clone());
        Some(async move { services.reader.pages_within(&extent, capacity, bytes_max).await })
    }

    /// Only behind a large read that has followed on from the last, and while memory is plentiful.
    fn read_ahead(&mut self, offset: Offset, pages: &[Arc<Page>]) {
        let end = pages.last().map_or(offset, |page| page.offsets.end);
        let is_large = pages.iter().map(|page| page.bytes).sum::<usize>() >= READ_BYTES_MAX / 2;
        let follows_on = std::mem::replace(&mut self.reads.last_end, end) == offset;
        if follows_on && is_large && capacity_of(&self.vitals.share.buffers) == BUFFER_BYTES_MAX {
            let read = self.read_pages(end, BUFFER_BYTES_MAX, AHEAD_BYTES_MAX);
            self.reads.ahead = read.map(|read| (end, AbortOnDropHandle::new(tokio::spawn(read))));
        }
    }

    fn finish_read(&mut self, name: SubscriptionName, pages: &[Arc<Page>]) {
        self.expire_within(&name, pages);
        if let Some(subscription) = self.subscriptions.get_mut(&name) {
            subscription.finish_read(&name, pages);
            self.stirred.insert(name);
        }
    }

    /// Answers whether any had finished.
    pub(super) fn take_in_reads(&mut self, context: &mut Context<'_>) -> bool {
        let mut took_any = false;
        while let Poll::Ready(Some(finished)) = self.reads.running.poll_next_unpin(context) {
            match finished {
                Finished::Log(offset, outcome) => {
                    let pages = self.reads.note(Some(offset), outcome).unwrap_or_default();
                    self.share_pages(offset, &pages);
                }
                Finished::Compacted(name, outcome) => {
                    let pages = self.reads.note(None, outcome).map(|excerpt| self.pages_of(&name, excerpt));
                    self.finish_read(name, &pages.unwrap_or_default());
                }
            }
            took_any = true;
        }
        took_any
    }

    fn share_pages(&mut self, offset: Offset, pages: &[Arc<Page>]) {
        self.read_ahead(offset, pages);
        self.reads.bytes += pages.iter().map(|page| page.bytes as u64).sum::<u64>();
        if self.consumers.len().min(self.subscriptions.len()) > 1 {
            let mut shelf = self.reads.shelf.take().unwrap_or_else(|| Buffer::new(&self.vitals.share.buffers));
            shelf.keep(pages);
            while shelf.pop_excess(self.shared_capacity(shelf.capacity())).is_some() {}
            self.reads.shelf = Some(shelf);
        }
        for name in self.reads.awaited.remove(&offset).unwrap_or_default() {
            self.finish_read(name, pages);
        }
    }
}
