//! Copies a subscription's doomed entries to its dead-letter topic.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use geminga_protocol::{
    BatchAcks, BatchPlace, Entry, MessageId, Policies, Sifted, SubscriptionName, TopicName, Unpacked,
    proto::{KeyValue, MessageMetadata},
    stats::Client,
};
use geminga_routing::{Producer, ProducerOptions, Receipt, RoutingError};
use geminga_rpc::ProducerSpec;
use geminga_rules::{Selector, letters};

use crate::{Offset, buffer::Page, ledger_list::Extent, reader::ReadError, topic::Services};

const SEND_TIMEOUT: Duration = Duration::from_secs(30);
const READ_CAPACITY: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub(crate) enum CourierError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Routing(#[from] RoutingError),
    #[error("the owner is not ready to publish")]
    NoRouter,
    #[error("the dead-letter topic takes only encrypted messages")]
    NotEncrypted,
}

pub(crate) struct Doomed {
    pub(crate) extent: Extent,
    pub(crate) acked: Option<BatchAcks>,
    /// In order. Empty for all that are unacknowledged.
    pub(crate) culprits: Vec<u32>,
    pub(crate) failures: u32,
}

pub(crate) struct Courier {
    pub(crate) services: Arc<Services>,
    pub(crate) topic: TopicName,
    pub(crate) subscription: SubscriptionName,
    pub(crate) filter: Option<Arc<Selector>>,
    pub(crate) destination: TopicName,
    /// The subscription there that keeps them.
    pub(crate) keeper: SubscriptionName,
}

/// An entry, or a part of it, that may now be acknowledged.
pub(crate) struct Stored {
    pub(crate) part: Option<BatchAcks>,
    pub(crate) letters: u64,
}

pub(crate) struct Delivered {
    pub(crate) entries: BTreeMap<Offset, Stored>,
    /// Why those are not all.
    pub(crate) obstacle: Option<CourierError>,
}

/// Waits for every receipt, and takes out the entries that have a letter which is not stored.
async fn settle(producer: &mut Producer<Offset>, entries: &mut BTreeMap<Offset, Stored>) -> Result<(), RoutingError> {
    let mut outcome = Ok(());
    loop {
        producer.flush().await;
        if producer.is_idle() {
            return outcome;
        }
        outcome = producer.wait().await.and(outcome);
        while let Some(Receipt { tags, outcome: stored }) = producer.next_receipt() {
            if let Err(error) = stored {
                tags.iter().for_each(|offset| _ = entries.remove(offset));
                outcome = Err(error.into());
            }
        }
    }
}

impl Courier {
    pub(crate) async fn deliver(&self, doomed: Vec<Doomed>) -> Delivered {
        let mut entries = BTreeMap::new();
        let deliver = async {
            let router = self.services.router.lock().upgrade().ok_or(CourierError::NoRouter)?;
            router.keep_for(&self.destination, &self.keeper).await?;
            let name = format!("dead-letters-{:016x}", router.new_session().0);
            let spec = ProducerSpec::shared(name, Client::at(self.services.id));
            let options = ProducerOptions { send_timeout: Some(SEND_TIMEOUT), ..ProducerOptions::new(spec) };
            let mut producer = Producer::open(&router, &self.destination, options).await?;
            let sent = self.send(&mut producer, doomed, &mut entries).await;
            let settled = settle(&mut producer, &mut entries).await;
            producer.close().await;
            sent.and(settled.map_err(Into::into))
        };
        let obstacle = deliver.await.err();
        Delivered { entries, obstacle }
    }

    async fn send(
        &self,
        producer: &mut Producer<Offset>,
        doomed: Vec<Doomed>,
        entries: &mut BTreeMap<Offset, Stored>,
    ) -> Result<(), CourierError> {
        let needs_encryption =
            self.services.map.view().policy_of(&self.destination, &Policies::ENCRYPTION_REQUIRED) == Some(true);
        let mut pages = Vec::<Arc<Page>>::new();
        for one in doomed {
            let offset = one.extent.first_offset + one.extent.entries.start;
            if !pages.iter().any(|page| page.offsets.contains(&offset)) {
                pages = self.services.reader.pages(&one.extent, READ_CAPACITY).await?;
            }
            let Some(page) = pages.iter().find(|page| page.offsets.contains(&offset)) else { continue };
            let (letters, part) = self.write(&one, page.get(offset).1);
            if needs_encryption && letters.iter().any(|letter| letter.metadata.encryption_keys.is_empty()) {
                return Err(CourierError::NotEncrypted);
            }
            for Unpacked { metadata, payload, .. } in &letters {
                // A message's chunks must end up in one partition.
                let key = metadata.partition_key.as_deref().unwrap_or(self.topic.as_str());
                let lane = producer.route(Some(key), None, 0).map_err(RoutingError::from)?;
                producer.push(lane, metadata, payload, offset);
            }
            entries.insert(offset, Stored { part, letters: letters.len() as u64 });
            if !producer.has_room() {
                settle(producer, entries).await?;
            }
        }
        Ok(())
    }

    /// Answers with the dead letters, and with the part of the entry that they are, unless they are all of it.
    fn write(
        &self,
        Doomed { extent, acked, culprits, failures }: &Doomed,
        entry: Option<&Entry>,
    ) -> (Vec<Unpacked>, Option<BatchAcks>) {
        // Indexes are those of the batch that consumers were sent.
        let seen = entry.map(|entry| {
            match self.filter.as_ref().map(|it| entry.sift(entry.shape(), |labels| it.selects(labels))) {
                Some(Sifted::Some(smaller)) => smaller,
                _ => entry.clone(),
            }
        });
        let is_chosen = |index| {
            acked.as_ref().is_none_or(|acked| !acked.contains(index))
                && (culprits.is_empty() || culprits.binary_search(&index).is_ok())
        };
        let size = seen.as_ref().map_or(1, |entry| entry.shape().messages());
        let mut letters =
            seen.as_ref().and_then(|entry| entry.unpack(is_chosen).ok()).unwrap_or_else(|| vec![unreadable(seen)]);
        for Unpacked { index, metadata, .. } in &mut letters {
            let (batch, partition) =
                (index.map(|index| BatchPlace { index, size }), self.topic.as_partition().map(|it| it.1));
            let id = MessageId { position: extent.start(), partition, batch };
            letters::stamp(
                metadata,
                &letters::Origin { topic: &self.topic, subscription: &self.subscription, id, deliveries: *failures },
            );
        }
        let is_part = !culprits.is_empty() && letters.iter().all(|letter| letter.index.is_some());
        (letters, is_part.then(|| BatchAcks::of(culprits.iter().copied(), size)))
    }
}

/// Stands for an entry that is damaged or malformed, with whatever is left of it.
fn unreadable(entry: Option<Entry>) -> Unpacked {
    let properties = vec![KeyValue { key: "geminga.unreadable".into(), value: "true".into() }];
    let payload = entry.map_or(Bytes::new(), |entry| entry.bytes().clone());
    Unpacked { index: None, metadata: MessageMetadata { properties, ..MessageMetadata::default() }, payload }
}
