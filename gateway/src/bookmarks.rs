//! How far a reader has got in every partition, as a text that its client gives back to go on from there.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use geminga_protocol::{Position, Timestamp, TopicName, crc32c};
use geminga_routing::{Bookmark, Consumer, ConsumerOptions, Message, MessageConsumer, Router};
use prost::Message as _;

use crate::error::{ApiError, ApiResult};

const VERSION: &str = "1.";

#[derive(prost::Message)]
struct Encoded {
    /// A checksum of its name.
    #[prost(fixed32, tag = "1")]
    topic: u32,
    /// The fields of each partition's bookmark.
    #[prost(uint64, repeated, tag = "2")]
    numbers: Vec<u64>,
}

pub(crate) struct Bookmarks {
    topic: TopicName,
    lanes: Vec<Bookmark>,
}

impl Bookmarks {
    /// `name` is what the client knows the text as.
    pub(crate) fn read(topic: &TopicName, name: &str, text: &[u8]) -> ApiResult<Vec<Bookmark>> {
        let bytes = text.strip_prefix(VERSION.as_bytes()).and_then(|text| URL_SAFE_NO_PAD.decode(text).ok());
        let id = bytes.and_then(|bytes| Encoded::decode(bytes.as_slice()).ok());
        match id.as_ref().filter(|id| id.topic == crc32c(topic.as_str().as_bytes())).map(|id| id.numbers.as_chunks()) {
            Some((bookmarks @ [_, ..], [])) => {
                let read = |&[ledger, entry, within, due]: &[u64; 4]| {
                    Bookmark::new(Position::new(ledger, entry), within as u32, Timestamp(due))
                };
                Ok(bookmarks.iter().map(read).collect())
            }
            _ => Err(ApiError::bad_request(format!("the {name} is not one that was given for {topic}"))),
        }
    }

    /// `start_within` is the index at which it starts, if that is in a batch. A non-persistent topic has no bookmarks.
    pub(crate) async fn open_reader<T: Send + 'static>(
        router: &Router,
        topic: &TopicName,
        options: ConsumerOptions,
        start_within: Option<(Position, u32)>,
    ) -> ApiResult<(MessageConsumer<T>, Option<Self>)> {
        let (given, entries) = (options.bookmarks.clone(), Consumer::open(router, topic, options).await?);
        let mut lanes = entries.bookmarks();
        lanes.iter_mut().zip(&given).for_each(|(own, given)| *own = *given);
        if let Some((position, index)) = start_within {
            lanes.iter_mut().filter(|lane| lane.next == position).for_each(|lane| lane.within = index);
        }
        let within = given.iter().filter(|it| it.within > 0).map(|it| (it.next, it.within)).chain(start_within);
        let bookmarks = topic.is_persistent().then(|| Self { topic: topic.clone(), lanes });
        Ok((MessageConsumer::new(entries, within), bookmarks))
    }

    pub(crate) fn pass(&mut self, message: &Message<'_>) {
        let lane = message.id.partition.filter(|_| *message.topic != self.topic).unwrap_or(0) as usize;
        if lane >= self.lanes.len() {
            self.lanes.resize(lane + 1, Bookmark::new(Position::new(0, 0), 0, Timestamp(0)));
        }
        let part = message.id.batch.filter(|it| it.index + 1 < it.size).map(|it| it.index + 1);
        self.lanes[lane].pass(message.id.position, &message.history, part);
    }

    /// Appends a text that needs no escaping.
    pub(crate) fn write_to(&self, text: &mut String) {
        let numbers =
            self.lanes.iter().flat_map(|it| [it.next.ledger.0, it.next.entry, it.within.into(), it.due_until.0]);
        let id = Encoded { topic: crc32c(self.topic.as_str().as_bytes()), numbers: numbers.collect() };
        text.push_str(VERSION);
        URL_SAFE_NO_PAD.encode_string(id.encode_to_vec(), text);
    }
}
