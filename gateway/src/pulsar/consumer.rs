//! The task of one consumer or reader. It is sent entries as they were stored.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use geminga_protocol::{
    BatchAcks, Entry, KeyRanges, MessageId, Timestamp,
    proto::{
        Ack, AckResponse, ActiveConsumerChange, Deliver, EndOfTopic, ErrorCode, Redeliver, Seek, Subscribe,
        Unsubscribe, envelope::Command,
    },
};
use geminga_routing::{AckAnswer, Consumer, ConsumerOptions, Pacing, RoutingError};
use geminga_rpc::{AckError, OwnerError, StartPosition, TopicRequest};
use tokio::time::Instant;

use super::{
    client::{Client, success},
    endpoints::{Charge, DRAIN_TIME_MAX, Input, Mailbox, Orphan, closed},
    questions::{Asker, no_consumer, stats_refused},
    refusal::Refusal,
    subscribe::{self, Wish, start_at},
};
use crate::access::Lapse;

/// How many inputs are taken before their acks are passed on.
const INPUTS_PER_TURN: usize = 512;
/// How long a consumer waits for its namesake to prove dead. Go's client, told that one is there, never asks again.
const CONTEST_TIME: Duration = super::connection::PROBE_TIME.saturating_add(Duration::from_secs(2));

pub(super) enum ConsumerInput {
    Flow(u32),
    Ack(Ack),
    Redeliver(Redeliver),
    Seek(Seek),
    Unsubscribe(Unsubscribe),
    /// It and the next hold the request's id.
    LastMessageId(u64),
    Stats(u64),
}

fn ack_response(consumer_id: u64, request_id: u64, refusal: Option<Refusal>) -> Command {
    let (code, reason) = Refusal::fields(refusal);
    Command::AckResponse(AckResponse { consumer_id, request_id, code, reason })
}

impl Orphan for ConsumerInput {
    fn answer(self, client: &Client) {
        client.outbox.answer(match self {
            Self::Flow(_) | Self::Redeliver(_) | Self::Ack(Ack { request_id: None, .. }) => return,
            Self::Ack(ack) => ack_response(ack.consumer_id, ack.request_id(), Some(no_consumer())),
            Self::Stats(request_id) => stats_refused(request_id, no_consumer()),
            Self::Seek(Seek { request_id, .. })
            | Self::Unsubscribe(Unsubscribe { request_id, .. })
            | Self::LastMessageId(request_id) => no_consumer().answer(request_id),
        });
    }
}

/// Tags each id of an ack that is to be answered.
struct Receipt {
    request_id: u64,
    is_last: bool,
}

/// What the client is told once the consumer is detached.
type LastWord = Vec<Command>;

pub(super) async fn serve(client: Arc<Client>, asked: Box<Subscribe>, mut mailbox: Mailbox<ConsumerInput>) {
    let (request_id, given_up) =
        (asked.request_id, Refusal::new(ErrorCode::ServiceNotReady, "the consumer was closed"));
    let opened = mailbox.unwanted.run_until_cancelled(Box::pin(Session::open(&client, *asked))).await;
    let mut session = match opened.unwrap_or_else(|| Err(given_up.clone())) {
        Ok(session) => session,
        Err(refusal) => return mailbox.end(&client, [refusal.clone().answer(request_id)], refusal).await,
    };
    client.outbox.answer(success(request_id));
    let turns = client.turns_for(&session.asker.topic);
    let serving = async {
        loop {
            if let Err(last_word) = session.take_turn(&mut mailbox).await {
                break last_word;
            }
        }
    };
    let last_word = turns.run(serving).await;
    // Only a lost connection leaves nothing to say.
    session.consumer.note_departure(last_word.is_empty() && !client.is_dismissed.load(Relaxed)).await;
    session.consumer.close().await;
    while let Some(answer) = session.questions.next().await {
        client.outbox.answer(answer);
    }
    mailbox.end(&client, last_word, given_up).await;
}

struct Session<'a> {
    client: &'a Client,
    id: u64,
    asker: Arc<Asker>,
    consumer: Consumer<Receipt>,
    lapse: Lapse,
    is_single_active: bool,
    only_keys: Option<KeyRanges>,
    /// Java's client drops deliveries of an earlier one. It rises when the client asks for everything again.
    epoch: Option<u64>,
    /// Why the ack that is being answered has failed.
    ack_refusal: Option<Refusal>,
    /// What the client was last told.
    is_active: Option<bool>,
    is_at_end: bool,
    /// Bounded by their charges.
    questions: FuturesUnordered<BoxFuture<'static, Command>>,
}

impl<'a> Session<'a> {
    async fn open(client: &'a Client, asked: Subscribe) -> Result<Self, Refusal> {
        let (id, epoch, router) = (asked.consumer_id, asked.epoch, client.gateway.router.clone());
        let caller = client.caller.fork();
        let Wish { topic, spec, only_keys } = subscribe::read(client, &caller, asked).await?;
        let (subscription, name, is_single_active) =
            (spec.subscription.clone(), spec.name.clone(), spec.kind.is_single_active());
        let (options, patient_until) = (ConsumerOptions::new(spec, Pacing::Permits), Instant::now() + CONTEST_TIME);
        let consumer = loop {
            match Consumer::open(&router, &topic, options.clone()).await {
                Err(RoutingError::Owner(OwnerError::Contested(_))) if Instant::now() < patient_until => {}
                opened => break opened?,
            }
        };
        let (asker, (ack_refusal, is_active, is_at_end, questions)) =
            (Arc::new(Asker { router, topic, subscription, name }), Default::default());
        Ok(Self {
            client,
            id,
            asker,
            consumer,
            lapse: Lapse::of_rights(&client.gateway, &caller),
            is_single_active,
            only_keys,
            epoch,
            ack_refusal,
            is_active,
            is_at_end,
            questions,
        })
    }

    async fn take_turn(&mut self, mailbox: &mut Mailbox<ConsumerInput>) -> Result<(), LastWord> {
        self.write_news();
        let is_blocked = self.deliver();
        self.consumer.flush().await;
        let (has_room, outbox) = (self.consumer.has_room(), &self.client.outbox);
        tokio::select! {
            first = mailbox.inputs.recv(), if has_room => {
                let Some(first) = first else { return Err(self.drained(Vec::new()).await) };
                self.take(first).await?;
                for _ in 1..INPUTS_PER_TURN {
                    let Ok(next) = mailbox.inputs.try_recv() else { break };
                    self.take(next).await?;
                }
            }
            // The client subscribes again, and hears then what stands in the way, if anything still does.
            result = self.consumer.wait() => {
                result.map_err(|_| vec![Command::CloseConsumer(closed(self.id))])?;
                // A client that reads its own messages expects their receipts first, and tokio runs the task that
                // was woken last.
                if self.client.has_produced.load(Relaxed) {
                    tokio::task::yield_now().await;
                }
            }
            _ = &mut self.lapse => return Err(vec![Command::CloseConsumer(closed(self.id))]),
            Some(answer) = self.questions.next() => outbox.answer(answer),
            () = outbox.until_turn_to_deliver(self.client.buffer_bytes()), if is_blocked => {}
            () = &mut mailbox.abandoned, if !has_room => return Err(Vec::new()),
        }
        Ok(())
    }

    /// Answers whether it stopped for want of room.
    fn deliver(&mut self) -> bool {
        let buffer_bytes = self.client.buffer_bytes();
        while self.client.outbox.takes_deliveries(buffer_bytes) {
            let Some((id, delivery)) = self.consumer.next_entry() else { return false };
            if self
                .only_keys
                .as_ref()
                .zip(delivery.entry.as_ref())
                .is_some_and(|(keys, entry)| !keys.contains(entry.key_slot()))
            {
                self.consumer.skip(id, &delivery);
                continue;
            }
            let command = Command::Deliver(Deliver {
                consumer_id: self.id,
                message_id: id.to_data(),
                redeliveries: Some(delivery.redeliveries).filter(|count| *count > 0),
                unacknowledged: delivery.acked.map(|acked| acked.to_words()).unwrap_or_default(),
                epoch: self.epoch.filter(|_| self.is_single_active),
            });
            self.client.outbox.push(command, delivery.entry.unwrap_or_else(Entry::damaged).bytes());
        }
        self.consumer.has_entries()
    }

    /// As in Pulsar, an ack that names no message, or is cumulative where it cannot be, succeeds and does nothing.
    fn write_news(&mut self) {
        let (outbox, consumer_id) = (&self.client.outbox, self.id);
        while let Some(AckAnswer { tag, result }) = self.consumer.next_answer() {
            let Some(Receipt { request_id, is_last }) = tag else { continue };
            if let Some(refusal) = result.err().filter(|refusal| matches!(refusal.cause, AckError::NotSaved(_))) {
                self.ack_refusal = Some(Refusal::new(ErrorCode::Persistence, refusal.cause));
            }
            if is_last {
                outbox.answer(ack_response(consumer_id, request_id, self.ack_refusal.take()));
            }
        }
        if self.consumer.take_contest() {
            self.client.doubted.notify_one();
        }
        if let Some(is_active) = self.consumer.is_active().filter(|now| self.is_active.replace(*now) != Some(*now)) {
            outbox.answer(Command::ActiveConsumerChange(ActiveConsumerChange { consumer_id, is_active }));
        }
        if !std::mem::replace(&mut self.is_at_end, self.consumer.is_at_end()) && self.is_at_end {
            outbox.answer(Command::EndOfTopic(EndOfTopic { consumer_id }));
        }
    }

    /// An ack that was read counts even if the client closed right behind it.
    async fn drained<T>(&mut self, then: T) -> T {
        if !self.consumer.drain(DRAIN_TIME_MAX).await {
            tracing::warn!(topic = %self.asker.topic, "a consumer has acks that are still unanswered");
        }
        self.write_news();
        then
    }

    async fn take(&mut self, (input, charge): (Input<ConsumerInput>, Charge)) -> Result<(), LastWord> {
        match input {
            Input::Open(request_id) => self.client.outbox.answer(success(request_id)),
            Input::Close(request_id) => return Err(self.drained(vec![success(request_id)]).await),
            Input::Own(ConsumerInput::Flow(permits)) => self.consumer.grant(permits),
            Input::Own(ConsumerInput::Ack(ack)) => self.acknowledge(&ack),
            Input::Own(ConsumerInput::Redeliver(Redeliver { message_ids, epoch, .. })) => {
                self.epoch = self.epoch.max(epoch);
                self.consumer.redeliver(&Vec::from_iter(message_ids.iter().map(MessageId::from)));
            }
            Input::Own(ConsumerInput::Seek(seek)) => match Box::pin(self.seek(&seek)).await {
                // Clients empty their queues when they are closed, and must have done so when the seek returns.
                Ok(()) => return Err(vec![Command::CloseConsumer(closed(self.id)), success(seek.request_id)]),
                Err(refusal) => self.client.outbox.answer(refusal.answer(seek.request_id)),
            },
            Input::Own(ConsumerInput::Unsubscribe(asked)) => {
                let unsubscribe = Box::pin(self.consumer.unsubscribe(asked.force()));
                match self.drained(unsubscribe).await.await {
                    Ok(()) => return Err(vec![success(asked.request_id)]),
                    Err(error) => self.client.outbox.answer(Refusal::from(error).answer(asked.request_id)),
                }
            }
            Input::Own(ConsumerInput::LastMessageId(request_id)) => {
                self.ask(charge, |asker| async move { asker.last_message_id(request_id).await });
            }
            Input::Own(ConsumerInput::Stats(request_id)) => {
                self.ask(charge, |asker| async move { asker.stats(request_id).await })
            }
        }
        Ok(())
    }

    fn ask<F: Future<Output = Command> + Send + 'static>(
        &self,
        charge: Charge,
        question: impl FnOnce(Arc<Asker>) -> F,
    ) {
        self.questions.push(question(self.asker.clone()).inspect(|_| drop(charge)).boxed());
    }

    fn acknowledge(&mut self, ack: &Ack) {
        let refusal = ack.transaction.map(|_| Refusal::unbuilt("transactions"));
        if refusal.is_some() || ack.message_ids.is_empty() {
            return ack
                .request_id
                .into_iter()
                .for_each(|id| self.client.outbox.answer(ack_response(self.id, id, refusal.clone())));
        }
        if let Some(fault) = ack.fault {
            tracing::warn!(topic = %self.asker.topic, fault, "a client has discarded a message that it could not read");
        }
        for (index, data) in ack.message_ids.iter().enumerate() {
            let tag =
                ack.request_id.map(|request_id| Receipt { request_id, is_last: index + 1 == ack.message_ids.len() });
            let mut id = MessageId::from(data);
            let mut part = (!data.unacknowledged.is_empty()).then(|| BatchAcks::from_words(&data.unacknowledged));
            // Entry -1 is the place before a ledger's first.
            if ack.is_cumulative && id.position.entry == u64::MAX {
                (id.position.entry, part) = (0, Some(BatchAcks::before(0)));
            }
            if ack.fault.is_some() {
                self.consumer.refund_batch(id);
            }
            self.consumer.acknowledge(id, part, ack.is_cumulative, tag);
        }
    }

    async fn seek(&mut self, seek: &Seek) -> Result<(), Refusal> {
        let (start, words) = match (&seek.message_id, seek.time) {
            (Some(id), _) => (start_at(id), id.unacknowledged.as_slice()),
            (None, Some(time)) => (StartPosition::Time(Timestamp(time.cast_signed().max(0).cast_unsigned())), &[][..]),
            (None, None) => return Err(Refusal::not_allowed("a seek needs a message id or a time")),
        };
        let (name, acked) =
            (self.asker.subscription.clone(), (!words.is_empty()).then(|| BatchAcks::from_words(words)));
        let request = self.drained(TopicRequest::Reset { name, start, acked }).await;
        Ok(self.asker.router.request(&self.asker.topic, request).await.map(drop)?)
    }
}
