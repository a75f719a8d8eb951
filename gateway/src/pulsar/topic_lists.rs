//! Lists a namespace's topics for pattern subscriptions, and tells watchers when the list changes.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use futures_util::FutureExt;
use geminga_protocol::{
    TopicName, crc32c,
    proto::{ListTopics, TopicList, WatchStarted, WatchTopics, WatchUpdate, envelope::Command, list_topics::Domain},
};
use regex::Regex;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{client::Client, endpoints::Charge, refusal::Refusal};
use crate::{
    access::Lapse,
    topic_lists::{follow, topics_of},
};

const WATCHERS_MAX: usize = 1000;

/// As clients compute it, to compare with their own.
fn hash_of(topics: &BTreeSet<String>) -> String {
    format!("{:08x}", crc32c(Vec::from_iter(topics.iter().map(String::as_str)).join(",").as_bytes()).swap_bytes())
}

/// Clients apply their pattern themselves, by their own language's rules.
pub(super) async fn list(client: Arc<Client>, asked: ListTopics) -> Command {
    let topics = async {
        Ok::<_, Refusal>(
            topics_of(&client.gateway, &client.namespace(&client.caller.fork(), &asked.namespace).await?).await?,
        )
    };
    let is_wanted = |topic: &&TopicName| {
        asked.domain() == Domain::All || topic.is_persistent() == (asked.domain() == Domain::Persistent)
    };
    let topics: BTreeSet<String> = match topics.await {
        Ok(topics) => topics.iter().filter(is_wanted).map(ToString::to_string).collect(),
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

fn without_scheme(name: &str) -> &str {
    name.split_once("://").map_or(name, |(_, rest)| rest)
}

/// A partition matches by its partitioned topic's name. As in Pulsar, only persistent topics are watched.
fn matching(pattern: &Regex, topics: &[TopicName]) -> BTreeSet<String> {
    let is_match =
        |topic: &&TopicName| topic.is_persistent() && pattern.is_match(without_scheme(topic.whole().as_str()));
    topics.iter().filter(is_match).map(ToString::to_string).collect()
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
    let caller = client.caller.fork();
    let namespace = client.namespace(&caller, &asked.namespace).await?;
    let mut lapse = Lapse::of_rights(&client.gateway, &caller);
    let pattern = geminga_protocol::compile_pattern(without_scheme(&asked.pattern)).map_err(Refusal::not_allowed)?;
    let (mut lists, &WatchTopics { request_id, watcher_id, .. }) = (follow(&client.gateway, namespace.clone()), asked);
    let mut known = matching(&pattern, &topics_of(&client.gateway, &namespace).await?);
    let hash = hash_of(&known);
    let topics = known.iter().filter(|_| asked.hash.as_ref() != Some(&hash)).cloned().collect();
    client.outbox.answer(Command::WatchStarted(WatchStarted { request_id, watcher_id, topics, hash }));
    drop(charge);
    while lists.changed().await.is_ok() {
        client.outbox.until(|it| it.takes_answers(client.buffer_bytes())).await;
        if (&mut lapse).now_or_never().is_some() {
            break;
        }
        let Some(topics) = lists.borrow_and_update().clone() else { continue };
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
