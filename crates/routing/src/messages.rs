//! A consumer of messages, for clients that know nothing of batches, chunks or compression.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use geminga_protocol::{
    Batch, BatchAcks, BatchPlace, EXPANDED_BYTES_MAX, EntryError, MessageId, Position, Shape, TopicName, expand,
    proto::MessageMetadata,
};
use geminga_rpc::{Delivery, History, StartPosition};
use tokio::time::Instant;

use crate::{
    Consumer, RoutingError,
    assembly::{Assemblies, PATIENCE, Progress},
    held::Place,
};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("the message is damaged in storage")]
    Damaged,
    #[error(transparent)]
    Entry(#[from] EntryError),
    #[error("some of the message's chunks did not come within {} s", PATIENCE.as_secs())]
    ChunksMissing,
    #[error(
        "the chunks of this message, and of those that it is interleaved with, take over {EXPANDED_BYTES_MAX} bytes"
    )]
    ChunksTooLarge,
}

/// An encrypted entry is one message, whatever is in it, and its payload is as it was stored.
#[derive(Debug)]
pub struct Message<'a> {
    pub topic: &'a TopicName,
    pub id: MessageId,
    pub redeliveries: u32,
    pub history: History,
    /// Messages between the reader's start and this one may have been deleted.
    pub follows_gap: bool,
    pub content: Result<(&'a MessageMetadata, Bytes), Unreadable>,
}

/// A message whose metadata is the consumer's.
struct Found {
    place: Place,
    batch: Option<BatchPlace>,
    payload: Result<Bytes, Unreadable>,
}

struct OpenBatch {
    place: Place,
    messages: Batch,
    acked: Option<Box<BatchAcks>>,
}

pub struct MessageConsumer<T> {
    /// For all but taking messages, acknowledging them and waiting.
    pub entries: Consumer<T>,
    /// These three are of the last entry that was taken.
    metadata: MessageMetadata,
    redeliveries: u32,
    history: History,
    batch: Option<OpenBatch>,
    assemblies: Assemblies,
    has_room_since: Option<Instant>,
    start_within: BTreeMap<Position, u32>,
}

impl<T> MessageConsumer<T> {
    /// A reader that starts within a batch is not given the messages before that index.
    pub fn new(entries: Consumer<T>, start_within: impl IntoIterator<Item = (Position, u32)>) -> Self {
        let start_within = start_within.into_iter().collect();
        let (metadata, redeliveries, history, batch, assemblies, has_room_since) = Default::default();
        Self { entries, metadata, redeliveries, history, batch, assemblies, has_room_since, start_within }
    }

    pub fn is_at_end(&self) -> bool {
        self.batch.is_none() && self.entries.is_at_end()
    }

    pub fn next_message(&mut self) -> Option<Message<'_>> {
        let Found { place, batch, payload } = loop {
            if self.entries.room() == 0 {
                self.has_room_since = None;
                return None;
            }
            let found = if self.batch.is_some() {
                self.next_of_batch()
            } else if let Some(place) = self.assemblies.give_up(self.has_room_since) {
                self.finish_chunks(place, Err(Unreadable::ChunksMissing)).filter(|_| !self.entries.is_reader())
            } else if let Some((place, delivery)) = self.entries.take_entry() {
                self.open(place, delivery)
            } else {
                self.has_room_since =
                    self.has_room_since.or_else(|| Some(Instant::now())).filter(|_| !self.entries.is_slowed());
                return None;
            };
            if let Some(found) = found {
                break found;
            }
        };
        self.entries.spend_permits(1);
        let follows_gap = self.entries.take_gap(place.0);
        let ((topic, id), content) = (self.entries.id_at(place), payload.map(|payload| (&self.metadata, payload)));
        Some(Message {
            topic,
            id: MessageId { batch, ..id },
            redeliveries: self.redeliveries,
            history: self.history,
            follows_gap,
            content,
        })
    }

    fn is_held(&self, place: Place) -> bool {
        self.entries.is_reader() || self.entries.held.contains(place)
    }

    fn open(&mut self, place: Place, delivery: Delivery) -> Option<Found> {
        self.history = delivery.history;
        self.redeliveries = delivery.redeliveries.saturating_add(self.history.is_doubted.into());
        let entry = delivery.entry.as_ref().ok_or(Unreadable::Damaged);
        let opened = entry.and_then(|entry| Ok(entry.open(&mut self.metadata, EXPANDED_BYTES_MAX)?));
        let shape = if self.metadata.encryption_keys.is_empty() { delivery.shape } else { Shape::Single };
        let payload = match (opened, shape) {
            (Ok(payload), Shape::Batch(_)) => match Batch::new(&self.metadata, payload) {
                Ok(messages) => {
                    self.entries.hold_composite(place, &delivery);
                    let start = self.start_within.remove(&place.1);
                    let acked = start.map(|index| BatchAcks::before(index).into()).or(delivery.acked);
                    self.batch = Some(OpenBatch { place, messages, acked });
                    return None;
                }
                Err(error) => Err(error.into()),
            },
            (Ok(piece), Shape::Chunk { of, .. }) => {
                self.entries.hold_composite(place, &delivery);
                match self.assemblies.add(place, of, &self.metadata, &piece) {
                    Progress::Unfinished => {}
                    Progress::Surplus => self.entries.acknowledge_at(place, None, false, None),
                    Progress::Finished(place, joined) => {
                        let payload = joined.and_then(|joined| Ok(expand(&self.metadata, joined, EXPANDED_BYTES_MAX)?));
                        return self.finish_chunks(place, payload);
                    }
                }
                return None;
            }
            (payload, _) => payload,
        };
        self.entries.hold(place);
        Some(Found { place, batch: None, payload })
    }

    /// The rest of a batch that has been taken back is dropped, and comes again.
    fn next_of_batch(&mut self) -> Option<Found> {
        let mut open = self.batch.take().filter(|open| self.is_held(open.place))?;
        let (index, payload) = open.messages.next_message(&mut self.metadata)?;
        let (place, size) = (open.place, open.messages.size());
        let is_acked = open.acked.as_ref().is_some_and(|acked| acked.contains(index));
        self.batch = Some(open).filter(|open| !open.messages.is_spent());
        (!is_acked).then(|| {
            self.entries.held.add_messages(place, 1);
            Found { place, batch: Some(BatchPlace { index, size }), payload: payload.map_err(Into::into) }
        })
    }

    fn finish_chunks(&mut self, place: Place, payload: Result<Bytes, Unreadable>) -> Option<Found> {
        self.assemblies.others(place).for_each(|other| self.entries.held.add_messages(other, 0));
        self.entries.held.add_messages(place, 1);
        self.assemblies.prune(|place| self.entries.held.contains(place));
        self.is_held(place).then_some(Found { place, batch: None, payload })
    }

    /// Where a message is and, if that is in a batch, its index and the batch's size.
    fn locate(&self, id: MessageId) -> Option<(Place, Option<BatchPlace>)> {
        let place = self.entries.place_of(id)?;
        let Some(BatchPlace { index, size }) = id.batch else { return Some((place, None)) };
        let size = self.entries.held.size_of(place).unwrap_or(size);
        (index < size).then_some((place, Some(BatchPlace { index, size })))
    }

    /// A tagged ack is answered once it is durable.
    pub fn acknowledge(&mut self, id: MessageId, is_cumulative: bool, tag: Option<T>) {
        let Some((place, batch)) = self.locate(id) else { return self.entries.refuse(id, tag) };
        let part = batch.map(|BatchPlace { index, size }| match is_cumulative {
            true => BatchAcks::before(index + 1).within(size),
            false => BatchAcks::one(index, size),
        });
        if is_cumulative && !self.entries.takes_cumulative() {
            return self.entries.acknowledge_at(place, part, true, tag);
        }
        // A cumulative ack would also cover the first chunks of later messages.
        let spared = if is_cumulative { self.assemblies.reaching_past(place) } else { Default::default() };
        if !spared.is_empty() {
            let earlier = self.entries.held.all_before(place.0, place.1).into_iter();
            earlier
                .filter(|it| !spared.contains(&it.1))
                .for_each(|it| self.entries.acknowledge_at(it, None, false, None));
        }
        self.assemblies.others(place).for_each(|other| self.entries.acknowledge_at(other, None, false, None));
        self.assemblies.forget(place);
        self.entries.acknowledge_at(place, part, is_cumulative && spared.is_empty(), tag);
    }

    /// Acknowledges a message that the client was not sent after all, and gives its permit back.
    pub fn discard(&mut self, id: MessageId) {
        self.entries.grant(1);
        if !self.entries.is_reader() {
            self.acknowledge(id, false, None);
        }
    }

    /// Has the message sent again after the delay, with whatever is unacknowledged of its batch by then.
    pub fn reject(&mut self, id: MessageId, tag: Option<T>) {
        let Some((place, batch)) = self.locate(id) else { return self.entries.refuse(id, tag) };
        self.assemblies.others(place).for_each(|other| _ = self.entries.held.reject(other, None));
        self.entries.reject_at(place, batch, tag);
    }

    /// Leaves the messages with a client that has no attachment, for a time, and closes.
    pub async fn lend(mut self, ids: &[MessageId], time: Duration) {
        let places = ids.iter().filter_map(|id| self.entries.place_of(*id));
        let entries =
            BTreeMap::from_iter(places.map(|place| (place, self.assemblies.others(place).map(|it| it.1).collect())));
        self.entries.lend(entries.into_iter().collect(), time).await;
        self.entries.close().await;
    }

    /// Goes on at a place in every partition.
    pub async fn seek(&mut self, start: StartPosition) -> Result<(), RoutingError> {
        self.entries.seek(start, None, None).await?;
        (self.batch, self.assemblies, self.start_within) = Default::default();
        Ok(())
    }

    /// Goes on at a message, in its partition.
    pub async fn seek_to(&mut self, id: MessageId) -> Result<(), RoutingError> {
        let place = self.entries.place_of(id);
        let first =
            place.and_then(|place| self.assemblies.others(place).next()).map_or(id.position, |(_, first)| first);
        self.entries.seek(StartPosition::At(first), Some(id), id.batch.map(|it| BatchAcks::before(it.index))).await?;
        if let Some((lane, _)) = place {
            self.batch.take_if(|open| open.place.0 == lane);
            self.assemblies.forget_lane(lane);
        }
        self.start_within.extend(id.batch.map(|it| (id.position, it.index)));
        Ok(())
    }

    /// As [`Consumer::wait`].
    pub async fn wait(&mut self) -> Result<(), RoutingError> {
        // A caller that is not taking messages must not be woken again and again.
        let deadline = self.has_room_since.and_then(|since| self.assemblies.deadline(since));
        match deadline.filter(|deadline| *deadline > Instant::now()) {
            Some(deadline) => tokio::time::timeout_at(deadline, self.entries.wait()).await.unwrap_or(Ok(())),
            None => self.entries.wait().await,
        }
    }
}
