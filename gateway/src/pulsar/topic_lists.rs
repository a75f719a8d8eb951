//! Lists a namespace's topics for pattern subscriptions, and tells watchers when the list changes.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use geminga_metadata::CatalogueError;
use geminga_protocol::{
    NamespaceName, TopicName, crc32c,
    proto::{ListTopics, TopicList, WatchStarted, WatchTopics, WatchUpdate, envelope::Command, list_topics::Domain},
};
use parking_lot::Mutex;
use regex::{Regex, RegexBuilder};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{client::Client, endpoints::Charge, outbox::Outbox, refusal::Refusal};
use crate::Gateway;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const PATTERN_BYTES_MAX: usize = 1024;
const COMPILED_BYTES_MAX: usize = 256 << 10;
const WATCHERS_MAX: usize = 1000;

/// As clients compute it, to compare with their own.
fn hash_of(topics: &BTreeSet<String>) -> String {
    format!("{:08x}", crc32c(Vec::from_iter(topics.iter().map(String::as_str)).join(",").as_bytes()).swap_bytes())
}

/// As in Pulsar, a namespace that does not exist has none.
async fn topics_of(gateway: &Gateway, namespace: &NamespaceName) -> Result<Vec<TopicName>, CatalogueError> {
    match gateway.catalogue.topics(namespace, false).await {
        Err(CatalogueError::NotFound(_)) => Ok(Vec::new()),
        topics => topics,
    }
}

/// Clients apply their pattern themselves, by their own language's rules.
pub(super) async fn list(client: Arc<Client>, asked: ListTopics) -> Command {
    let topics =
        async { Ok::<_, Refusal>(topics_of(&client.gateway, &client.namespace(&asked.namespace).await?).await?) };
    let topics: BTreeSet<String> = match topics.await {
        Ok(topics) => {
            topics.iter().filter(|_| asked.domain() != Domain::NonPersistent).map(ToString::to_string).collect()
        }
        Err(refusal) => return refusal.answer(asked.request_id),
    };
    let hash = Some(hash_of(&topics));
    let is_changed = hash != asked.hash;
    let topics = topics.into_iter().filter(|_| is_changed).collect();
    Command::TopicList(TopicList {
        request_id: asked.request_id,
        topics,
        filtered: Some(false),
        hash,
        changed: Some(is_changed),
    })
}

/// The namespaces that are watched. Each is polled once, for all its watchers.
#[derive(Default)]
pub(crate) struct TopicLists(Mutex<HashMap<NamespaceName, watch::Sender<Arc<[TopicName]>>>>);

fn follow(gateway: &Gateway, namespace: NamespaceName) -> watch::Receiver<Arc<[TopicName]>> {
    let mut lists = gateway.topic_lists.0.lock();
    let list = lists.entry(namespace.clone()).or_insert_with(|| {
        let list = watch::Sender::default();
        tokio::spawn(poll(gateway.clone(), namespace, list.clone()));
        list
    });
    list.subscribe()
}

async fn poll(gateway: Gateway, namespace: NamespaceName, list: watch::Sender<Arc<[TopicName]>>) {
    // A watcher that has just come may have read a list that this task never sees.
    let mut is_new = true;
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        {
            let mut lists = gateway.topic_lists.0.lock();
            if list.receiver_count() == 0 {
                lists.remove(&namespace);
                return;
            }
        }
        match topics_of(&gateway, &namespace).await {
            Ok(topics) if std::mem::take(&mut is_new) || **list.borrow() != topics => {
                _ = list.send_replace(topics.into())
            }
            Ok(_) => {}
            Err(error) => tracing::debug!(%namespace, %error, "watchers will hear of new topics later"),
        }
    }
}

fn without_scheme(name: &str) -> &str {
    name.split_once("://").map_or(name, |(_, rest)| rest)
}

fn compile(pattern: &str) -> Result<Regex, Refusal> {
    if pattern.len() > PATTERN_BYTES_MAX {
        return Err(Refusal::not_allowed(format_args!("a pattern has at most {PATTERN_BYTES_MAX} bytes")));
    }
    let mut builder = RegexBuilder::new(&format!("^(?:{})$", without_scheme(pattern)));
    builder.size_limit(COMPILED_BYTES_MAX).dfa_size_limit(COMPILED_BYTES_MAX).build().map_err(Refusal::not_allowed)
}

/// A partition matches by its partitioned topic's name.
fn matching(pattern: &Regex, topics: &[TopicName]) -> BTreeSet<String> {
    let is_match = |topic: &TopicName| pattern.is_match(without_scheme(topic.as_str()));
    let matches = topics
        .iter()
        .filter(|topic| topic.as_partition().map_or_else(|| is_match(topic), |(whole, _)| is_match(&whole)));
    matches.map(ToString::to_string).collect()
}

/// One connection's, by their ids.
#[derive(Default)]
pub(super) struct Watchers(HashMap<u64, DropGuard>);

impl Watchers {
    pub(super) fn start(
        &mut self,
        client: Arc<Client>,
        asked: WatchTopics,
        charge: Charge,
    ) -> impl Future<Output = ()> + use<> {
        self.stop(asked.watcher_id);
        let (stopped, has_room) = (CancellationToken::new(), self.0.len() < WATCHERS_MAX);
        self.0.extend(has_room.then(|| (asked.watcher_id, stopped.clone().drop_guard())));
        async move {
            let outcome = match has_room {
                true => stopped.run_until_cancelled(watch(&client, &asked, charge)).await,
                false => {
                    Some(Err(Refusal::not_allowed(format_args!("a connection has at most {WATCHERS_MAX} watchers"))))
                }
            };
            if let Some(Err(refusal)) = outcome {
                client.outbox.answer(refusal.answer(asked.request_id));
            }
        }
    }

    pub(super) fn stop(&mut self, id: u64) {
        self.0.remove(&id);
    }
}

async fn watch(client: &Client, asked: &WatchTopics, charge: Charge) -> Result<(), Refusal> {
    let (namespace, pattern) = (client.namespace(&asked.namespace).await?, compile(&asked.pattern)?);
    let (mut lists, &WatchTopics { request_id, watcher_id, .. }) = (follow(&client.gateway, namespace.clone()), asked);
    let mut known = matching(&pattern, &topics_of(&client.gateway, &namespace).await?);
    let hash = hash_of(&known);
    let topics = known.iter().filter(|_| asked.hash.as_ref() != Some(&hash)).cloned().collect();
    client.outbox.answer(Command::WatchStarted(WatchStarted { request_id, watcher_id, topics, hash }));
    drop(charge);
    while lists.changed().await.is_ok() {
        client.outbox.until(Outbox::takes_answers).await;
        let topics = lists.borrow_and_update().clone();
        let now = matching(&pattern, &topics);
        if now != known {
            let (added, removed) =
                (now.difference(&known).cloned().collect(), known.difference(&now).cloned().collect());
            client.outbox.answer(Command::WatchUpdate(WatchUpdate { watcher_id, added, removed, hash: hash_of(&now) }));
            known = now;
        }
    }
    Ok(())
}
