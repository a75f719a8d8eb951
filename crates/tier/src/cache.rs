//! Keeps what was fetched lately, and what is being fetched, within a number of bytes.

use std::{hash::Hash, sync::Arc};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::store::{Result, failure};

/// What an item costs beside its bytes.
const OVERHEAD_BYTES: usize = 1024;

type Fetch<V> = Shared<BoxFuture<'static, Result<Arc<V>>>>;

pub(crate) struct Cache<K, V> {
    capacity: usize,
    items: Mutex<Items<K, V>>,
    /// The bytes that may be on their way, which eviction cannot free.
    in_flight: Arc<Semaphore>,
}

struct Items<K, V> {
    by_use: LruCache<K, (Fetch<V>, usize)>,
    bytes: usize,
}

impl<K: Hash + Eq, V: Send + Sync + 'static> Cache<K, V> {
    pub(crate) fn new(capacity: usize) -> Self {
        let items = Items { by_use: LruCache::unbounded(), bytes: 0 };
        Self { capacity, items: items.into(), in_flight: Semaphore::new(capacity / 2).into() }
    }

    fn share_of(&self, bytes: usize) -> u32 {
        bytes.min(self.capacity / 2).try_into().unwrap_or(u32::MAX)
    }

    /// One that has failed counts as absent.
    fn find(&self, key: &K) -> Option<Fetch<V>> {
        let fetch = self.items.lock().by_use.get(key).map(|(fetch, _)| fetch.clone());
        fetch.filter(|fetch| !matches!(fetch.clone().now_or_never(), Some(Err(_))))
    }

    /// The fetch goes on if its caller gives up.
    fn start(
        &self,
        key: K,
        bytes: usize,
        room: Option<OwnedSemaphorePermit>,
        fetch: BoxFuture<'static, Result<V>>,
    ) -> Fetch<V> {
        let task = tokio::spawn(fetch.inspect(|_| drop(room)));
        let fetch = async { task.await.map_err(|error| failure("read", "an object", error))?.map(Arc::new) };
        let (fetch, bytes, mut items) = (fetch.boxed().shared(), bytes + OVERHEAD_BYTES, self.items.lock());
        let replaced = items.by_use.put(key, (fetch.clone(), bytes)).map_or(0, |(_, bytes)| bytes);
        items.bytes = items.bytes + bytes - replaced;
        while items.bytes > self.capacity
            && items.by_use.len() > 1
            && let Some((_, (_, bytes))) = items.by_use.pop_lru()
        {
            items.bytes -= bytes;
        }
        fetch
    }

    pub(crate) async fn get(
        &self,
        key: K,
        bytes: usize,
        fetch: impl FnOnce() -> BoxFuture<'static, Result<V>>,
    ) -> Fetch<V> {
        if let Some(known) = self.find(&key) {
            return known;
        }
        let room = self.in_flight.clone().acquire_many_owned(self.share_of(bytes)).await.ok();
        self.find(&key).unwrap_or_else(|| self.start(key, bytes, room, fetch()))
    }

    /// Does nothing if that would keep another fetch waiting.
    pub(crate) fn prefetch(&self, key: K, bytes: usize, fetch: impl FnOnce() -> BoxFuture<'static, Result<V>>) {
        if self.items.lock().by_use.get(&key).is_none()
            && let Ok(room) = self.in_flight.clone().try_acquire_many_owned(self.share_of(bytes))
        {
            drop(self.start(key, bytes, Some(room), fetch()));
        }
    }

    pub(crate) fn remove(&self, key: &K) {
        let mut items = self.items.lock();
        items.bytes -= items.by_use.pop(key).map_or(0, |(_, bytes)| bytes);
    }
}
