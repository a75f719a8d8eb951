//! The topics that an owner has loaded, and which of them makes way when they are too many.

use std::{
    collections::BTreeMap,
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
    time::Duration,
};

use geminga_protocol::TopicName;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::{inbox::Message, topic::Vitals};

/// The one that makes way is the longest idle of so many.
const CANDIDATES: usize = 16;
/// It may have found a use meanwhile, or the catalogue may be away.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Registry {
    pub(crate) topics: BTreeMap<TopicName, Handle>,
    pub(crate) is_stopping: bool,
    last_candidate: Option<TopicName>,
}

#[derive(Clone)]
pub(crate) struct Handle {
    pub(crate) inbox: mpsc::Sender<Message>,
    pub(crate) vitals: Arc<Vitals>,
    /// Of the topic's bundle, at the load.
    pub(crate) bundle_epoch: Option<i64>,
    pub(crate) ended: CancellationToken,
}

impl Registry {
    /// Asks an idle topic to unload, if it finds one. A load that waits for that cannot outrun the unloads.
    pub(crate) fn make_room(&mut self) -> Option<impl Future<Output = ()> + use<>> {
        let start = self.last_candidate.take().map_or(Unbounded, Excluded);
        let candidates = self.topics.range((start, Unbounded)).chain(&self.topics).take(CANDIDATES);
        self.last_candidate = candidates.clone().last().map(|(name, _)| name.clone());
        let idle = candidates.filter_map(|(_, handle)| Some(((*handle.vitals.idle_since.lock())?, handle)));
        let (_, chosen) = idle.min_by_key(|(since, _)| *since)?;
        chosen.vitals.idle_since.lock().take();
        chosen.inbox.try_send(Message::MakeWay).ok()?;
        let ended = chosen.ended.clone();
        Some(async move { _ = tokio::time::timeout(PATIENCE, ended.cancelled()).await })
    }
}

/// Takes a topic off the registry when its task ends, even by a panic.
pub(crate) struct Registration {
    pub(crate) registry: Arc<Mutex<Registry>>,
    pub(crate) topic: TopicName,
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(handle) = self.registry.lock().topics.remove(&self.topic) {
            handle.ended.cancel();
        }
    }
}
