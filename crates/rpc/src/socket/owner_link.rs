//! A topic owner in another process.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use geminga_protocol::{SessionId, TopicName};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::{
    connection::{Connection, Receiver, Sink},
    frames::{Answer, COMMAND_CREDIT, Call, Side, Up},
    link::Link,
};
use crate::{
    Attached, CommandSink, ConsumerCommand, ConsumerEvent, ConsumerSpec, EventSink, Holdings, OwnerError, OwnerService,
    Probe, ProducerCommand, ProducerEvent, ProducerSpec, TopicReply, TopicRequest, Undelivered,
};

/// Three pings' worth.
const SILENCE_MAX: Duration = Duration::from_millis(1300);

struct RemoteAttachment {
    connection: Arc<Connection>,
    id: u64,
    credit: Arc<Semaphore>,
    ended: CancellationToken,
}

#[async_trait]
impl<C: Side> CommandSink<C> for RemoteAttachment {
    async fn send(&self, command: C) -> Result<(), Undelivered> {
        let credit = self.credit.acquire().await.map_err(|_| Undelivered)?;
        let sending =
            self.ended.run_until_cancelled(self.connection.outgoing.send(Up::Command(self.id, command.wrap())));
        sending.await.ok_or(Undelivered)?.map_err(|_| Undelivered)?;
        credit.forget();
        Ok(())
    }

    async fn detach(self: Box<Self>) {
        if self.connection.outgoing.send(Up::Detach { id: self.id, ends_session: true }).await.is_ok() {
            self.ended.cancelled().await;
        }
    }
}

impl Drop for RemoteAttachment {
    fn drop(&mut self) {
        self.connection.abandon(self.id);
    }
}

impl Link {
    async fn attach<C: Side>(&self, topic: &TopicName, call: Call, sink: Sink) -> Result<Attached<C>, OwnerError> {
        let connection = self.connection().await.map_err(|_| OwnerError::Moved)?;
        let (id, credit, ended) =
            (connection.new_id(), Arc::new(Semaphore::new(COMMAND_CREDIT)), CancellationToken::new());
        let receiver = Receiver { topic: topic.clone(), sink, credit: credit.clone(), ended: ended.clone() };
        // It exists before the call, so that a caller that gives up is detached again.
        let attachment = Box::new(RemoteAttachment { connection, id, credit, ended });
        match attachment.connection.call(id, call, Some(receiver)).await {
            Some(Answer::Attached(greeting)) => Ok(Attached { commands: attachment, greeting }),
            other => Err(self.error(other, true)),
        }
    }

    async fn ask(&self, call: Call, is_repeatable: bool) -> Result<TopicReply, OwnerError> {
        let connection = self.connection().await.map_err(|_| OwnerError::Moved)?;
        match connection.call(connection.new_id(), call, None).await {
            Some(Answer::Reply(reply)) => Ok(reply),
            other => Err(self.error(other, is_repeatable)),
        }
    }

    fn error(&self, answer: Option<Answer>, is_repeatable: bool) -> OwnerError {
        match answer {
            Some(Answer::OwnerError(error)) => error,
            Some(_) => OwnerError::Unavailable(format!("{} answered another question", self.address)),
            None if is_repeatable => OwnerError::Moved,
            None => OwnerError::Unavailable("the topic's owner went away, and may or may not have done it".into()),
        }
    }
}

#[async_trait]
impl OwnerService for Link {
    async fn attach_producer(
        &self,
        topic: &TopicName,
        session: SessionId,
        spec: ProducerSpec,
        events: EventSink<ProducerEvent>,
    ) -> Result<Attached<ProducerCommand>, OwnerError> {
        self.attach(topic, Call::AttachProducer(topic.clone(), session, spec), Sink::Producer(events)).await
    }

    async fn attach_consumer(
        &self,
        topic: &TopicName,
        session: SessionId,
        spec: ConsumerSpec,
        holdings: Option<Holdings>,
        events: EventSink<ConsumerEvent>,
    ) -> Result<Attached<ConsumerCommand>, OwnerError> {
        let call = Call::AttachConsumer(topic.clone(), session, spec.into(), holdings);
        self.attach(topic, call, Sink::Consumer(events)).await
    }

    async fn request(&self, topic: &TopicName, request: TopicRequest) -> Result<TopicReply, OwnerError> {
        let is_repeatable = request.is_repeatable();
        self.ask(Call::Request(topic.clone(), request), is_repeatable).await
    }

    async fn release(&self) -> Result<(), OwnerError> {
        self.ask(Call::Release, true).await.map(drop)
    }

    async fn open_bytes(&self) -> Result<std::collections::BTreeMap<geminga_protocol::TenantName, u64>, OwnerError> {
        match self.ask(Call::OpenBytes, true).await? {
            TopicReply::OpenBytes(bytes) => Ok(bytes),
            _ => Err(OwnerError::Unavailable("the owner answered another question".into())),
        }
    }

    async fn probe(&self) -> Probe {
        match self.connection().await {
            Ok(connection) if connection.silence() < SILENCE_MAX => Probe::Alive,
            Err(failure) if failure.is_gone => Probe::Gone,
            _ => Probe::Silent,
        }
    }

    fn abandon(&self, is_affected: &dyn Fn(&TopicName) -> bool) {
        if let Some(connection) = self.open_connection() {
            connection.attachments_to(is_affected).into_iter().for_each(|id| connection.abandon(id));
        }
    }

    fn disconnect(&self) {
        self.closed.cancel();
    }
}
