//! The task of one producer. Its entries are checked, stored as they came, and answered in order.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use bytes::Bytes;
use geminga_auth::Need::{Consume, Produce};
use geminga_protocol::{
    AccessMode, CheckedEntry, EntryError, MessageId, Properties, SubscriptionName, Timestamp, TopicName,
    proto::{
        ErrorCode, OpenProducer, ProducerOpened, Publish, PublishFailure, PublishReceipt, envelope::Command,
        open_producer::Access,
    },
};
use geminga_routing::{Deduplication, Producer, ProducerOptions, Receipt, RoutingError};
use geminga_rpc::{DetachReason, OwnerError, ProducerSpec, PublishError};

use super::{
    client::{Client, name, success},
    endpoints::{DRAIN_TIME_MAX, Input, Mailbox, Orphan, closed},
    refusal::Refusal,
    schemas,
};
use crate::{
    access::Lapse,
    arrival::Arrival,
    policies::{Demands, ENCRYPTION_REQUIRED},
};

const INPUTS_PER_TURN: usize = 512;

pub(super) struct Sent {
    pub(super) publish: Publish,
    pub(super) entry: Bytes,
    pub(super) arrival: Option<Box<Arrival>>,
}

/// The client sends it again, once it has opened the producer again.
impl Orphan for Sent {}

/// The first and the highest sequence id of an entry.
type Sequence = (u64, u64);

enum Ending {
    /// By the client, with this request.
    Closed(u64),
    Disconnected,
    Failed(Refusal),
}

impl From<RoutingError> for Ending {
    fn from(error: RoutingError) -> Self {
        Self::Failed(refusal_of(error))
    }
}

fn refusal_of(error: RoutingError) -> Refusal {
    match error {
        RoutingError::Owner(OwnerError::Busy(reason)) => Refusal::new(ErrorCode::ProducerBusy, reason),
        error => error.into(),
    }
}

pub(super) async fn serve(client: Arc<Client>, open: Box<OpenProducer>, mut mailbox: Mailbox<Sent>) {
    let (id, request_id) = (open.producer_id, open.request_id);
    let given_up = || Refusal::new(ErrorCode::ServiceNotReady, "the producer was closed");
    let opened = mailbox.unwanted.run_until_cancelled(Box::pin(Session::open(&client, *open))).await;
    let mut session = match opened.unwrap_or_else(|| Err(given_up())) {
        Ok(session) => session,
        Err(refusal) => return mailbox.end(&client, [refusal.clone().answer(request_id)], refusal).await,
    };
    client.has_produced.store(true, Relaxed);
    let Err(ending) = client.turns_for(&session.topic).run(session.run(request_id, &mut mailbox)).await;
    // What was read is stored even if the client did not wait to hear so.
    let mut is_drained = matches!(ending, Ending::Failed(_)) || session.drain_for_a_while().await;
    while !is_drained
        && matches!(ending, Ending::Closed(_))
        && session.producer.is_slowed()
        && !client.gateway.stopping.is_cancelled()
    {
        is_drained = session.drain_for_a_while().await;
    }
    if !is_drained {
        tracing::warn!(topic = %session.topic, "a producer closed with sends that were still unanswered");
    }
    match session.is_making_way && matches!(ending, Ending::Failed(_)) {
        // As when a connection is lost, the owner then keeps the topic for an exclusive producer to come back to.
        true => drop(session.producer),
        false => session.producer.close().await,
    }
    let last_word = match (ending, session.waiting_request) {
        (Ending::Closed(request_id), _) => Some(success(request_id)),
        (Ending::Disconnected, _) => None,
        (Ending::Failed(refusal), Some(request_id)) => Some(refusal.answer(request_id)),
        (Ending::Failed(_), None) => Some(Command::CloseProducer(closed(id))),
    };
    mailbox.end(&client, last_word, given_up()).await;
}

struct Session<'a> {
    client: &'a Client,
    id: u64,
    topic: TopicName,
    name: String,
    encrypts: bool,
    schema_version: Vec<u8>,
    /// A large frame that finds no room at the producer keeps the memory in which it arrived.
    producer: Producer<(Sequence, Option<Box<Arrival>>)>,
    demands: Demands,
    lapse: Lapse,
    /// It takes no more sends, and closes once it has answered the others. The client then sends those again.
    is_making_way: bool,
    /// The request that is answered again once the producer has the topic for itself.
    waiting_request: Option<u64>,
}

impl<'a> Session<'a> {
    async fn open(client: &'a Client, open: OpenProducer) -> Result<Self, Refusal> {
        let (gateway, caller) = (&client.gateway, client.caller.fork());
        let topic = client.topic_for(&caller, &open.topic, Produce, None).await?;
        let access = match open.access() {
            Access::Shared => AccessMode::Shared,
            Access::Exclusive => AccessMode::Exclusive,
            Access::WaitForExclusive => AccessMode::WaitForExclusive,
            Access::ExclusiveWithFencing => AccessMode::ExclusiveWithFencing,
        };
        let (encrypts, name) = (open.encrypts(), name(open.name, "producer")?);
        let spec = ProducerSpec {
            access,
            epoch: open.topic_epoch,
            ..ProducerSpec::shared(name.clone(), client.described(open.properties)?)
        };
        if !encrypts && gateway.requires_encryption(&topic) {
            return Err(Refusal::new(ErrorCode::Metadata, ENCRYPTION_REQUIRED));
        }
        if gateway.map().view().pause_of(&topic).writes {
            return Err(Refusal::new(ErrorCode::ProducerBlocked, PublishError::Paused));
        }
        client.require_plain(&topic, true).await?;
        let schema_version = schemas::admit_producer(gateway, &topic, open.schema).await?;
        if let Some(subscription) = open.initial_subscription.filter(|name| !name.is_empty()) {
            subscribe_first(client, &topic, subscription.parse()?).await?;
        }
        let producer = Producer::open(
            &gateway.router,
            &topic,
            ProducerOptions { deduplication: Deduplication::ByPolicy, ..ProducerOptions::new(spec) },
        )
        .await
        .map_err(refusal_of)?;
        Ok(Self {
            client,
            id: open.producer_id,
            demands: gateway.demands_of(&topic),
            lapse: Lapse::of_rights(gateway, &caller),
            is_making_way: false,
            topic,
            name,
            encrypts,
            schema_version,
            producer,
            waiting_request: None,
        })
    }

    fn announce(&mut self, request_id: u64) {
        self.waiting_request = self.producer.is_queued().then_some(request_id);
        self.client.outbox.answer(Command::ProducerOpened(ProducerOpened {
            request_id,
            name: self.name.clone(),
            last_sequence_id: Some(self.producer.last_sequence_id().map_or(-1, u64::cast_signed)),
            schema_version: Some(self.schema_version.clone()),
            topic_epoch: self.producer.epoch(),
            ready: Some(self.waiting_request.is_none()),
        }));
    }

    async fn run(&mut self, request_id: u64, mailbox: &mut Mailbox<Sent>) -> Result<std::convert::Infallible, Ending> {
        self.announce(request_id);
        let mut inputs = Vec::new();
        loop {
            if self.is_making_way && self.producer.is_idle() {
                return Err(Ending::Failed(Refusal::new(ErrorCode::ServiceNotReady, "the producer waits for a rate")));
            }
            let room = self.producer.room();
            let (has_room, most) =
                (room > 0 || self.is_making_way, if room > Arrival::FREE_BYTES { INPUTS_PER_TURN } else { 1 });
            tokio::select! {
                biased;
                reason = &mut self.lapse => return Err(Ending::Failed(Refusal::new(ErrorCode::Authorization, reason))),
                result = self.producer.wait() => self.write_receipts(result)?,
                count = mailbox.inputs.recv_many(&mut inputs, most), if has_room => {
                    if count == 0 {
                        return Err(Ending::Disconnected);
                    }
                    self.take(&mut inputs).await?;
                }
                // Its sends fill the connection, which acks and other producers share.
                () = self.client.congested.notified(), if !has_room => self.is_making_way = self.producer.is_slowed(),
                () = &mut mailbox.abandoned, if !has_room => return Err(Ending::Disconnected),
            }
            self.producer.flush().await;
            if let Some(request_id) = self.waiting_request.filter(|_| !self.producer.is_queued()) {
                self.announce(request_id);
            }
        }
    }

    async fn take<C>(&mut self, inputs: &mut Vec<(Input<Sent>, C)>) -> Result<(), Ending> {
        self.demands.follow(&self.client.gateway, &self.topic);
        let (demands, now) = (self.demands, Timestamp::now());
        if demands.needs_encryption && !self.encrypts {
            self.drain_for_a_while().await;
            if !matches!(inputs.last(), Some((Input::Close(_), _))) {
                return Err(Ending::Failed(Refusal::new(ErrorCode::Metadata, ENCRYPTION_REQUIRED)));
            }
        }
        for (input, _charge) in inputs.drain(..) {
            let sent = match input {
                Input::Own(_) if self.is_making_way => continue,
                Input::Own(sent) => sent,
                Input::Open(request_id) => {
                    self.announce(request_id);
                    continue;
                }
                Input::Close(request_id) => return Err(Ending::Closed(request_id)),
            };
            let Sent { publish, entry, arrival } = sent;
            let sequence = (publish.sequence_id, publish.highest_sequence_id());
            let tag = (sequence, arrival.filter(|_| self.producer.room() < entry.len()));
            match check(&publish, &entry, &demands, now) {
                Ok(entry) if demands.keeps_delays || entry.outline.deliver_at.is_none() => {
                    self.producer.push_entry(0, &entry, tag)
                }
                Ok(entry) => {
                    let undelayed = entry.undelayed();
                    let entry =
                        CheckedEntry::check(&undelayed).map_err(|error| Ending::Failed(Refusal::not_allowed(error)))?;
                    self.producer.push_entry(0, &entry, tag);
                }
                // Clients match every answer with their oldest send.
                Err(refusal) if self.drain_for_a_while().await => self.refuse(sequence, refusal),
                Err(refusal) => return Err(Ending::Failed(refusal)),
            }
        }
        Ok(())
    }

    /// Answers whether every send got its receipt.
    async fn drain_for_a_while(&mut self) -> bool {
        let drain = async {
            loop {
                self.producer.flush().await;
                if self.producer.is_idle() {
                    return Ok::<_, Ending>(());
                }
                let result = self.producer.wait().await;
                self.write_receipts(result)?;
            }
        };
        matches!(tokio::time::timeout(DRAIN_TIME_MAX, drain).await, Ok(Ok(())))
    }

    /// A send that fails ends the producer. The client opens it again, and sends all that is unanswered in order.
    fn write_receipts(&mut self, waited: Result<(), RoutingError>) -> Result<(), Ending> {
        while let Some(Receipt { tags, outcome }) = self.producer.next_receipt() {
            let first = match outcome {
                Ok(first) => first,
                Err(error) => {
                    if !matches!(waited, Err(RoutingError::Ended(DetachReason::SendFailed))) {
                        waited?;
                    }
                    let refusal = Refusal::new(ErrorCode::Persistence, &error);
                    // Of these, clients hear when they come back.
                    let is_told_later = matches!(
                        error,
                        PublishError::Terminated
                            | PublishError::Paused
                            | PublishError::OverQuota(_)
                            | PublishError::Limit(_)
                    );
                    if let Some((sequence, _)) = tags.first().filter(|_| !is_told_later) {
                        self.refuse(*sequence, refusal.clone());
                    }
                    return Err(Ending::Failed(refusal));
                }
            };
            for (index, ((sequence_id, highest_sequence_id), _)) in (0..).zip(tags) {
                let message_id = MessageId::new(first.position.advanced(index), None).to_data();
                let receipt = PublishReceipt { producer_id: self.id, sequence_id, message_id, highest_sequence_id };
                self.client.outbox.answer(Command::PublishReceipt(receipt));
            }
        }
        // Its sends would fill the connection, which the acks that end the wait may share.
        if self.producer.is_held() {
            return Err(Ending::Failed(Refusal::new(ErrorCode::ProducerBlocked, "the backlog is over its quota")));
        }
        Ok(waited?)
    }

    fn refuse(&self, (first, highest): Sequence, Refusal { code, reason }: Refusal) {
        let sequence_id = first.cast_signed().max(highest.cast_signed()).cast_unsigned();
        let failure = PublishFailure { producer_id: self.id, sequence_id, code: code.into(), reason };
        self.client.outbox.answer(Command::PublishFailure(failure));
    }
}

fn check<'a>(
    publish: &Publish,
    entry: &'a [u8],
    demands: &Demands,
    now: Timestamp,
) -> Result<CheckedEntry<'a>, Refusal> {
    demands.check_entry_size(entry.len()).map_err(Refusal::not_allowed)?;
    let entry = CheckedEntry::check(entry).map_err(|error| match error {
        EntryError::Checksum => Refusal::new(ErrorCode::Checksum, error),
        error => Refusal::not_allowed(error),
    })?;
    demands.check_policy_size(entry.payload_bytes()).map_err(Refusal::not_allowed)?;
    demands.due_time(entry.outline.deliver_at, None, now).map_err(Refusal::not_allowed)?;
    match entry.outline {
        outline if outline.transaction.or(publish.transaction).is_some() => Err(Refusal::unbuilt("transactions")),
        outline if outline.marker.is_some() => Err(Refusal::not_allowed("only a broker writes markers")),
        outline if outline.source_offset.is_some() => {
            Err(Refusal::not_allowed("only a broker says where an entry is from"))
        }
        outline if demands.needs_encryption && outline.encryption_keys.is_none() => {
            Err(Refusal::new(ErrorCode::Metadata, ENCRYPTION_REQUIRED))
        }
        _ => Ok(entry),
    }
}

/// Dead-letter producers ask for a subscription, so that what they publish is kept.
async fn subscribe_first(client: &Client, topic: &TopicName, name: SubscriptionName) -> Result<(), Refusal> {
    client.topic_for(&client.caller.fork(), topic.as_str(), Consume, Some(&name)).await?;
    if !client.gateway.map().view().policies_of(topic).creates_subscriptions() {
        let exists = client.gateway.router.subscriptions(std::slice::from_ref(topic)).await?.contains_key(&name);
        return if exists { Ok(()) } else { Err(RoutingError::from(OwnerError::NotCreated(name)).into()) };
    }
    Ok(client.gateway.router.subscribe_each(std::slice::from_ref(topic), name, Properties::new()).await?)
}
