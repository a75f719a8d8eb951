//! Long-poll consumption. Messages are lent for a time, and the gateway keeps nothing between requests.

use std::{collections::BTreeMap, time::Duration};

use axum::{
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use geminga_auth::Need::Consume;
use geminga_protocol::{MessageId, SubscriptionName, SubscriptionType, stats::Client};
use geminga_routing::{Consumer, ConsumerOptions, MessageConsumer, Pacing};
use geminga_rpc::{ConsumerSpec, Settlement, StartPosition, TopicReply, TopicRequest};
use geminga_sharing::Loan;
use serde::Deserialize;
use tokio::time::Instant;
use utoipa::ToSchema;

use super::{Call, ENCODINGS, TOPIC, part_with, random_name};
use crate::{
    access::{Lapse, Named},
    api::Api,
    error::{ApiError, ApiResult},
    extract::{Body, quoted},
    json::{CryptoAction, PayloadEncoding, Presenter},
    rest::unexpected_reply,
    subscribing::{describe_rules, rules_in},
};

const PARAMETERS: [&str; 11] = [
    "maxMessages",
    "waitMs",
    "visibilityTimeoutMs",
    "from",
    "payloadEncoding",
    "filter",
    "maxRedeliverCount",
    "deadLetterTopic",
    "redeliveryBackoffMillis",
    "redeliveryBackoffMultiplier",
    "redeliveryBackoffMaxMillis",
];
const MESSAGES_MAX: usize = 1000;
/// No further message is added to an answer of this size, or of the second if the tenant is short of memory.
const ANSWER_BYTES: usize = 4 << 20;
const ANSWER_BYTES_MIN: usize = 16 << 10;
const WAIT: Duration = Duration::from_secs(20);
const WAIT_MAX: Duration = Duration::from_mins(1);
/// A backlog takes a moment to read, so even a client that will not wait is given this long.
const WAIT_MIN: Duration = Duration::from_millis(250);
/// How long an answer that is not full waits for other partitions, after its last message.
const LINGER: Duration = Duration::from_millis(10);
const VISIBILITY: Duration = Duration::from_secs(30);
const ABSENCE_MAX: Duration = Duration::from_hours(12);
const CONCURRENT_REQUESTS: usize = 16;

/// Only describes the answer, which is written as for a WebSocket.
#[derive(ToSchema)]
#[expect(dead_code)]
struct Received {
    messages: Vec<ReceivedMessage>,
}

/// It has more fields where the message has, and `errorMsg` in place of most if it cannot be shown as asked.
#[derive(ToSchema)]
#[schema(rename_all = "camelCase")]
#[expect(dead_code)]
struct ReceivedMessage {
    message_id: String,
    /// As `payloadEncoding` says.
    payload: Option<serde_json::Value>,
    key: Option<String>,
    properties: Option<std::collections::BTreeMap<String, String>>,
    publish_time: Option<String>,
    topic: String,
    redelivery_count: u32,
    error_msg: Option<String>,
}

struct Answer {
    text: String,
    _part: Loan,
}

impl AsRef<[u8]> for Answer {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Ids {
    #[serde(default)]
    message_ids: Vec<String>,
    /// For just one.
    message_id: Option<String>,
}

pub(super) fn add_routes(api: &mut Api) {
    let path = |action| format!("{TOPIC}/subscriptions/{{subscription}}/{action}");
    describe_rules(api.post(path("receive"), Consume, "Receive messages", receive))
        .carries_messages()
        .details("As a Shared consumer. What is not acknowledged within the visibility timeout comes again.")
        .query::<u32>("maxMessages", "1 by default, and at most 1000.")
        .query::<u32>("waitMs", "How long to wait for the first; 20000 by default, and at most 60000.")
        .query::<u32>("visibilityTimeoutMs", "30000 by default, and at most 12 hours.")
        .query::<String>("from", "Where a new subscription starts: earliest (the default) or latest.")
        .query::<String>("payloadEncoding", ENCODINGS)
        .gives::<Received>();
    api.post(path("ack"), Consume, "Acknowledge messages", acknowledge)
        .carries_messages()
        .details("The answer comes once that is durable. 404 names the ids that are no message's; the others count.")
        .takes::<Ids>();
    api.post(path("nack"), Consume, "Give messages back", reject)
        .carries_messages()
        .details("It counts as a failure of each.")
        .query::<u32>("delayMs", "How long they rest. By default the subscription's back-off decides.")
        .takes::<Ids>();
}

async fn receive(call: Call, Named(subscription): Named<SubscriptionName>) -> ApiResult<Response> {
    let Call { gateway, caller, address, topic, query } = call;
    query.refuse_all_but(&PARAMETERS)?;
    if !topic.is_persistent() {
        let reason = "a non-persistent topic keeps nothing between two requests; read its events, or use a WebSocket";
        return Err(ApiError::new(StatusCode::METHOD_NOT_ALLOWED, reason));
    }
    let most = query.number("maxMessages", 1..=MESSAGES_MAX as i64)?.unwrap_or(1) as usize;
    let wait = query.millis("waitMs", WAIT_MAX)?.unwrap_or(WAIT).max(WAIT_MIN);
    let visibility = query.number("visibilityTimeoutMs", 1..=ABSENCE_MAX.as_millis() as i64)?;
    let visibility = visibility.map_or(VISIBILITY, |millis| Duration::from_millis(millis.cast_unsigned()));
    let mut presenter = Presenter::new(PayloadEncoding::of(&query)?, CryptoAction::Consume);
    let mut spec = ConsumerSpec {
        start: query.choice("from", &[("earliest", StartPosition::Earliest), ("latest", StartPosition::Latest)])?,
        properties: rules_in(&query),
        ..ConsumerSpec::new(subscription, SubscriptionType::Shared, random_name("http"), Client::at(address))
    };
    gateway.prepare(&caller, &topic, &mut spec, false).await?;
    let entries = Consumer::<()>::open(&gateway.router, &topic, ConsumerOptions::new(spec, Pacing::Permits)).await?;
    let (mut consumer, mut lapse) = (MessageConsumer::new(entries, None), Lapse::of(&gateway, &caller));
    consumer.entries.grant(most as u32);
    let part = gateway.tenants.of(Some(topic.tenant())).sockets.lend(1);
    let answer_bytes = part.stake().bytes_for_each().clamp(ANSWER_BYTES_MIN, ANSWER_BYTES);
    let (mut ids, mut text, mut deadline) = (Vec::new(), String::from("{\"messages\":["), Instant::now() + wait);
    loop {
        while text.len() < answer_bytes
            && let Some(message) = consumer.next_message()
        {
            text.push_str(if ids.is_empty() { "" } else { "," });
            presenter.present(&message, &mut text);
            ids.push(message.id);
            deadline = deadline.min(Instant::now() + LINGER);
        }
        if ids.len() == most || text.len() >= answer_bytes {
            break;
        }
        consumer.entries.flush().await;
        tokio::select! {
            biased;
            _ = &mut lapse => break,
            () = gateway.stopping.cancelled() => break,
            waited = consumer.wait() => waited?,
            () = tokio::time::sleep_until(deadline) => break,
        }
    }
    consumer.lend(&ids, visibility).await;
    // It counts against the tenant until the client has taken it.
    let answer = Bytes::from_owner(Answer { text: text + "]}", _part: part });
    Ok(([(CONTENT_TYPE, "application/json")], answer).into_response())
}

async fn acknowledge(call: Call, Named(name): Named<SubscriptionName>, Body(ids): Body<Ids>) -> ApiResult<StatusCode> {
    settle(&call, name, ids, Settlement::Acknowledge).await
}

async fn reject(call: Call, Named(name): Named<SubscriptionName>, Body(ids): Body<Ids>) -> ApiResult<StatusCode> {
    call.query.refuse_all_but(&["delayMs"])?;
    settle(&call, name, ids, Settlement::Reject(call.query.millis("delayMs", ABSENCE_MAX)?)).await
}

async fn settle(call: &Call, name: SubscriptionName, ids: Ids, settlement: Settlement) -> ApiResult<StatusCode> {
    let (router, texts) = (&call.gateway.router, Vec::from_iter(ids.message_ids.into_iter().chain(ids.message_id)));
    if texts.len() > MESSAGES_MAX {
        return Err(ApiError::bad_request(format!("a request names at most {MESSAGES_MAX} messages")));
    }
    let (partitions, mut by_part) = (router.count_partitions(&call.topic, false).await?, BTreeMap::<_, Vec<_>>::new());
    for text in &texts {
        let id: MessageId =
            text.parse().map_err(|error| ApiError::bad_request(format!("{}: {error}", quoted(text))))?;
        by_part.entry(part_with(&call.topic, partitions, id)).or_default().push(id);
    }
    let mut unknown = by_part.remove(&None).unwrap_or_default();
    let ask = |(part, ids): (_, Vec<MessageId>)| {
        let request = TopicRequest::Settle { name: name.clone(), ids: ids.clone(), settlement };
        async move {
            match router.request(&part, request).await? {
                TopicReply::Unknown(indexes) => {
                    Ok(Vec::from_iter(indexes.iter().filter_map(|it| ids.get(*it).copied())))
                }
                _ => Err(unexpected_reply()),
            }
        }
    };
    let requests = Vec::from_iter(by_part.into_iter().filter_map(|(part, ids)| Some(ask((part?, ids)))));
    for reply in stream::iter(requests).buffered(CONCURRENT_REQUESTS).collect::<Vec<_>>().await {
        unknown.extend(reply?);
    }
    if unknown.is_empty() {
        return Ok(StatusCode::NO_CONTENT);
    }
    let names = Vec::from_iter(unknown.iter().map(ToString::to_string)).join(", ");
    Err(ApiError::new(StatusCode::NOT_FOUND, format!("{} holds no such message: {names}", call.topic)))
}
