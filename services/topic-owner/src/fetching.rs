//! Finds and reads single entries for requests, beside the topic's task, which only says where they are.

use geminga_protocol::{Position, Shape, SubscriptionName, Timestamp, TopicName};
use geminga_rpc::{Locator, OwnerError, StartPosition, TopicReply};

use crate::{
    inbox::{Call, Last},
    owner::TopicOwner,
    topic::{read_segment, unavailable},
};

impl TopicOwner {
    async fn position_at(&self, topic: &TopicName, time: Timestamp) -> Result<Position, OwnerError> {
        let reader = &self.services.reader;
        let mut located = self.call(topic, |reply| Call::LocateTime(time, reply)).await?;
        let mut position = loop {
            let extent = match located {
                Ok(extent) => extent,
                Err(end) => break end,
            };
            let position = reader.seek(&extent, time).await.map_err(unavailable)?;
            if position.entry < extent.entries.end {
                break position;
            }
            located = match self.call(topic, |reply| Call::Locate(Locator::From(position), reply)).await {
                Err(OwnerError::NoSuchMessage) => Err(position),
                later => Ok(later?),
            };
        };
        while let Some(earlier) = self.call(topic, |reply| Call::LocateBefore(position, reply)).await? {
            let entry = reader.seek_back(&earlier, time).await.map_err(unavailable)?;
            if entry < earlier.entries.end {
                position = Position { ledger: earlier.ledger, entry };
            }
            if entry > earlier.entries.start {
                break;
            }
        }
        Ok(position)
    }

    pub(crate) async fn replace_time(&self, topic: &TopicName, start: &mut StartPosition) -> Result<(), OwnerError> {
        if let StartPosition::Time(time) = *start {
            *start = StartPosition::At(self.position_at(topic, time).await?);
        }
        Ok(())
    }

    pub(crate) async fn fetch(&self, topic: &TopicName, mut locator: Locator) -> Result<TopicReply, OwnerError> {
        if let Locator::Time(time) = locator {
            locator = Locator::From(self.position_at(topic, time).await?);
        }
        let extent = self.call(topic, |reply| Call::Locate(locator.clone(), reply)).await?;
        let entry = self.services.reader.first_entry(&extent).await.map_err(unavailable)?;
        Ok(TopicReply::Entry(extent.start(), entry.ok_or(OwnerError::Damaged(extent.start()))?))
    }

    pub(crate) async fn cancel(&self, topic: &TopicName, position: Position) -> Result<TopicReply, OwnerError> {
        let due = match self.fetch(topic, Locator::At(position)).await? {
            TopicReply::Entry(_, entry) if !matches!(entry.shape(), Shape::Chunk { .. }) => entry.due(),
            _ => return Err(OwnerError::NotAllowed("a message that was sent in chunks cannot be cancelled".into())),
        };
        self.call(topic, |reply| Call::Cancel(position, due, reply)).await
    }

    pub(crate) async fn last(
        &self,
        topic: &TopicName,
        name: Option<SubscriptionName>,
    ) -> Result<TopicReply, OwnerError> {
        let Last { in_log, in_view, mark } = self.call(topic, |reply| Call::LocateLast(name.clone(), reply)).await?;
        let reader = &self.services.reader;
        let (position, entry) = match (in_log, in_view) {
            (Some(extent), _) => (extent.start(), reader.first_entry(&extent).await.map_err(unavailable)?),
            (None, Some((segments, position, keeps_blanks))) => {
                let last = read_segment(reader, &segments).await.map_err(unavailable)?.and_then(|mut it| it.pop());
                (position, last.map(|(_, it)| if keeps_blanks { it } else { it.clone().without_blanks(it.shape()) }))
            }
            (None, None) => return Ok(TopicReply::Last { entry: None, mark }),
        };
        Ok(TopicReply::Last { entry: Some((position, entry.map(|it| it.shape()).unwrap_or_default())), mark })
    }
}
