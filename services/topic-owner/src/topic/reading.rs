//! Reads entries for subscriptions. One read serves all that want the same.

use std::{
    collections::BTreeMap,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use geminga_protocol::SubscriptionName;

use super::Topic;
use crate::{
    Offset,
    buffer::{BUFFER_BYTES_MAX, Buffer, Page},
    reader::READ_BYTES_MAX,
    subscription::Wanted,
};

pub(super) const RETRY_DELAY: Duration = Duration::from_secs(1);
/// A read that starts this little earlier is waited for, since it may well cover the entry.
const NEAR_ENTRIES: u64 = 256;

#[derive(Default)]
pub(super) struct Reads {
    running: FuturesUnordered<BoxFuture<'static, (Offset, Vec<Arc<Page>>)>>,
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
    }
}

impl Topic {
    /// What buffers that all hold the same pages could take together.
    fn shared_capacity(&self, capacity: usize) -> usize {
        capacity.saturating_mul(self.consumers.len().min(self.subscriptions.len())).clamp(capacity, BUFFER_BYTES_MAX)
    }

    pub(super) fn start_read(&mut self, name: SubscriptionName, Wanted { offset, capacity, is_alone }: Wanted) {
        self.reads.has_read_lately = true;
        if let Some(page) = self.reads.shelf.as_ref().and_then(|shelf| shelf.find(offset)).cloned() {
            return self.finish_read(name, &[page]);
        }
        let near = offset.saturating_sub(if is_alone { 0 } else { NEAR_ENTRIES })..=offset;
        if let Some((_, waiting)) = self.reads.awaited.range_mut(near).next_back() {
            return waiting.push(name);
        }
        let Some(extent) = self.list.extent_from(offset) else {
            unreachable!("offset {offset} of {} was deleted unacknowledged", self.name);
        };
        let (services, bytes_max) = (self.services.clone(), if is_alone { 0 } else { READ_BYTES_MAX });
        let read = async move {
            match services.reader.pages_within(&extent, capacity, bytes_max).await {
                Ok(pages) => (offset, pages),
                Err(error) => {
                    tracing::warn!(ledger = %extent.ledger, %error, "a read failed, and will be tried again");
                    tokio::time::sleep(RETRY_DELAY).await;
                    (offset, Vec::new())
                }
            }
        };
        self.reads.awaited.insert(offset, vec![name]);
        self.reads.running.push(read.boxed());
    }

    fn finish_read(&mut self, name: SubscriptionName, pages: &[Arc<Page>]) {
        if let Some(subscription) = self.subscriptions.get_mut(&name) {
            subscription.finish_read(&name, pages);
            self.stirred.insert(name);
        }
    }

    /// Answers whether any had finished.
    pub(super) fn take_in_reads(&mut self, context: &mut Context<'_>) -> bool {
        let mut took_any = false;
        while let Poll::Ready(Some((offset, pages))) = self.reads.running.poll_next_unpin(context) {
            self.reads.bytes += pages.iter().map(|page| page.bytes as u64).sum::<u64>();
            if self.consumers.len().min(self.subscriptions.len()) > 1 {
                let mut shelf = self.reads.shelf.take().unwrap_or_else(|| Buffer::new(&self.services.buffers));
                shelf.keep(&pages);
                while shelf.pop_excess(self.shared_capacity(shelf.capacity())).is_some() {}
                self.reads.shelf = Some(shelf);
            }
            for name in self.reads.awaited.remove(&offset).unwrap_or_default() {
                self.finish_read(name, &pages);
            }
            took_any = true;
        }
        took_any
    }
}
