//! An instance's producers, one for each topic that it has lately published to.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use futures_util::future::try_join_all;
use geminga_client::{ClientError, Endpoint, Outgoing, Producer};
use geminga_protocol::{FRAME_SLACK_BYTES, Properties, Timestamp, TopicName};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::error::{InstanceError, Result};

const PRODUCERS_KEPT: usize = 64;
/// Nothing answers an idle producer's pings, so the gateway closes it after some minutes.
const IDLE_TIME_MAX: Duration = Duration::from_mins(1);

/// The gateway's limit on keys and properties, and what each counts for beside its text.
const METADATA_BYTES_MAX: usize = 64 << 10;
const PROPERTY_OVERHEAD_BYTES: usize = 12;
/// By how much they may take a message past the largest payload.
const SLACK_BYTES: usize = FRAME_SLACK_BYTES / 2;

/// It is stored as part of an intent.
#[derive(Serialize, Deserialize)]
pub(crate) struct Publication {
    pub(crate) topic: TopicName,
    pub(crate) payload: Bytes,
    pub(crate) key: Option<String>,
    pub(crate) ordering_key: Option<String>,
    pub(crate) properties: Properties,
    pub(crate) event_time: Option<String>,
    pub(crate) deliver_at: Option<Timestamp>,
}

impl Publication {
    pub(crate) fn new(topic: &TopicName, payload: Bytes) -> Self {
        let (key, ordering_key, properties, event_time, deliver_at) = Default::default();
        Self { topic: topic.clone(), payload, key, ordering_key, properties, event_time, deliver_at }
    }

    fn metadata_bytes(&self) -> usize {
        let properties = self.properties.iter().map(|(name, value)| name.len() + value.len() + PROPERTY_OVERHEAD_BYTES);
        properties.chain(self.key.iter().chain(&self.ordering_key).map(String::len)).sum()
    }

    /// Leaves out its largest properties until it is within the limit on them, and answers with how many.
    pub(crate) fn shed_properties(&mut self, room: usize) -> usize {
        let mut by_size =
            Vec::from_iter(self.properties.iter().map(|(name, it)| (name.len() + it.len(), name.clone())));
        by_size.sort_unstable();
        let (mut excess, before) = ((self.metadata_bytes() + room).saturating_sub(METADATA_BYTES_MAX), by_size.len());
        while excess > 0
            && let Some((bytes, name)) = by_size.pop()
        {
            self.properties.remove(&name);
            excess = excess.saturating_sub(bytes + PROPERTY_OVERHEAD_BYTES);
        }
        before - by_size.len()
    }
}

pub(crate) struct Outlet {
    endpoint: Endpoint,
    /// The name under which repeats are left out, if they are.
    name: Option<String>,
    producers: BTreeMap<TopicName, (Producer, Instant)>,
}

fn at(topic: &TopicName, reason: impl ToString) -> InstanceError {
    InstanceError::Topic { topic: topic.to_string(), reason: reason.to_string() }
}

impl Outlet {
    pub(crate) fn new(endpoint: &Endpoint, name: Option<String>) -> Self {
        Self { endpoint: endpoint.clone(), name, producers: BTreeMap::new() }
    }

    async fn producer(&mut self, topic: &TopicName) -> std::result::Result<&mut Producer, ClientError> {
        let now = Instant::now();
        let producer = match self.producers.remove(topic) {
            Some((producer, used)) if now < used + IDLE_TIME_MAX => producer,
            idle => {
                close_all(idle.map(|(producer, _)| producer)).await;
                // A later message would otherwise overtake one that is refused, and hide its repeat.
                let query =
                    self.name.iter().flat_map(|name| [("producerName", name.as_str()), ("deduplicate", "true")]);
                self.endpoint.producer(topic, &Vec::from_iter(query.chain([("closeOnRefusal", "true")]))).await?
            }
        };
        Ok(&mut self.producers.entry(topic.clone()).or_insert((producer, now)).0)
    }

    /// Answers with why the broker would not take it, so that nothing is committed which could never be published.
    pub(crate) async fn objection(&mut self, publication: &Publication) -> Result<Option<String>> {
        let (Publication { topic, payload, .. }, metadata) = (publication, publication.metadata_bytes());
        if metadata > METADATA_BYTES_MAX {
            return Ok(Some(format!(
                "an output for {topic} has more than {METADATA_BYTES_MAX} bytes of keys and properties"
            )));
        }
        let bytes = payload.len() + metadata.saturating_sub(SLACK_BYTES);
        let known = self.producers.get(topic).map(|(producer, _)| producer.message_bytes_max());
        let most = match known {
            Some(most) => Ok(most),
            None => self.producer(topic).await.map(|producer| producer.message_bytes_max()),
        };
        match most {
            Ok(most) => Ok((bytes > most).then(|| format!("an output for {topic} has more than {most} bytes"))),
            Err(ClientError::Refused { status: 400 | 403 | 404 | 412, reason }) => {
                Ok(Some(at(topic, reason).to_string()))
            }
            Err(error) => Err(at(topic, error)),
        }
    }

    /// Returns once all are stored. They are numbered from `first`, so the same call again stores nothing twice.
    pub(crate) async fn publish(&mut self, publications: &[Publication], first: u64) -> Result<()> {
        let (mut by_topic, is_numbered) = (BTreeMap::<_, Vec<_>>::new(), self.name.is_some());
        for (it, number) in publications.iter().zip(first..) {
            by_topic.entry(&it.topic).or_default().push(Outgoing {
                payload: &it.payload,
                key: it.key.as_deref(),
                ordering_key: it.ordering_key.as_deref(),
                properties: Some(&it.properties).filter(|properties| !properties.is_empty()),
                event_time: it.event_time.as_deref(),
                deliver_at: it.deliver_at,
                sequence_id: is_numbered.then_some(number),
            });
        }
        for (topic, messages) in by_topic {
            let producer = self.producer(topic).await.map_err(|error| at(topic, error))?;
            messages.into_iter().for_each(|message| producer.push(message));
        }
        let receipts = self.producers.iter_mut().map(async |(topic, (producer, _))| {
            while producer.unanswered() > 0 {
                producer.next().await.map_err(|error| at(topic, error))?.outcome.map_err(|reason| at(topic, reason))?;
            }
            Result::Ok(())
        });
        try_join_all(Vec::from_iter(receipts)).await?;
        let mut uses = Vec::from_iter(self.producers.values().map(|(_, used)| *used));
        uses.sort_unstable();
        if let Some(last_dropped) = uses.iter().rev().nth(PRODUCERS_KEPT) {
            let dropped = self.producers.extract_if(.., |_, (_, used)| *used <= *last_dropped);
            close_all(Vec::from_iter(dropped.map(|(_, (producer, _))| producer))).await;
        }
        Ok(())
    }

    /// Frees its name for another.
    pub(crate) async fn close(self) {
        close_all(Vec::from_iter(self.producers.into_values().map(|(producer, _)| producer))).await;
    }
}

/// All that they sent is answered, so a failure loses nothing.
async fn close_all(producers: impl IntoIterator<Item = Producer>) {
    futures_util::future::join_all(producers.into_iter().map(Producer::close)).await;
}
