//! Pulsar's WebSocket API. One socket is one producer, consumer or reader, and is served by one task.

mod consumer;
mod credentials;
mod frames;
mod greeting;
mod outbox;
mod parameters;
mod producer;
mod publish;
mod socket;
mod topic_set;
mod upgrade;
mod wire;

use axum::http::StatusCode;
use geminga_auth::Need::{AnyRole, Consume, Produce};

pub(crate) use self::{greeting::refuse_in_a_frame, upgrade::Handshake};
use crate::{
    api::{Api, Route},
    subscribing::{FILTER_HELP, describe_rules},
};

const TOPIC: &str = "persistent/{tenant}/{namespace}/{topic}";
const COMPACTED: &str = "Of what was compacted, read only each key's latest message.";
const CRYPTO_ACTIONS: &str = "For encrypted messages: CONSUME (the default) sends them as they are, \
                              FAIL sends an error, and DISCARD acknowledges them.";

pub(crate) fn add_routes(api: &mut Api) {
    let socket = |route: &mut Route| {
        route
            .carries_messages()
            .status(StatusCode::SWITCHING_PROTOCOLS)
            .query::<String>("token", "For clients that can set neither a header nor a subprotocol.")
            .query::<bool>("greeting", "Begin with a frame that says whether the socket is open, or why it is refused.")
            .query::<String>("payloadEncoding", "base64 (the default), text or json.")
            .query::<String>(
                "framing",
                "single (the default); array to let the server group its frames; binary for raw payloads.",
            );
    };
    api.group("websocket");
    socket(
        api.get(format!("/ws/v2/producer/{TOPIC}"), Produce, "Open a producer", producer::open)
            .details("Send `{payload, key, properties, context}`. Each is answered once it is synced to disk.")
            .query::<String>("producerName", "One producer of a name may be connected at a time.")
            .query::<bool>("deduplicate", "Leave out messages whose sequenceId is not above the last that is stored.")
            .query::<bool>("closeOnRefusal", "Store nothing after a message that is refused, and close.")
            .query::<i64>("initialSequenceId", "The sequence id before the first.")
            .query::<u32>("sendTimeoutMillis", "30000 by default; 0 waits without limit.")
            .query::<String>("messageRoutingMode", "SinglePartition (the default) or RoundRobinPartition.")
            .query::<String>("hashingScheme", "JavaStringHash (the default) or Murmur3_32Hash.")
            .query::<String>("compressionType", "NONE (the default), LZ4, ZLIB, ZSTD or SNAPPY.")
            .query::<String>("encryptionKeys", "For payloads that the client encrypts: base64 of its keys as JSON."),
    );
    let path = format!("/ws/v2/consumer/{TOPIC}/{{subscription}}");
    socket(consuming(
        api.get(path, Consume, "Open a consumer", consumer::open_consumer)
            .details("Acknowledge each message by sending `{messageId}`."),
    ));
    socket(consuming(
        api.get("/ws/v3/consumer/{subscription}", AnyRole, "Open a consumer of several topics", consumer::open_set)
            .details("Each topic needs the consume permission.")
            .query::<String>("topics", "Their names, with commas between.")
            .query::<String>("topicsPattern", "Or persistent://tenant/namespace/ and a regular expression."),
    ));
    socket(
        api.get(format!("/ws/v2/reader/{TOPIC}"), Consume, "Open a reader", consumer::open_reader)
            .details("Send any JSON object for each message, to be sent more.")
            .query::<String>("messageId", "latest (the default), earliest, or the id to start after.")
            .query::<bool>("inclusive", "Start at that id.")
            .query::<String>("startTime", "ISO 8601, or milliseconds since 1970.")
            .query::<String>("cryptoFailureAction", CRYPTO_ACTIONS)
            .query::<String>("filter", FILTER_HELP)
            .query::<bool>("bookmarks", "Give each message a `bookmark`.")
            .query::<String>("bookmark", "Go on after the message that had it, in every partition.")
            .query::<bool>("pullMode", "Send only what `permit` frames ask for.")
            .query::<bool>("readCompacted", COMPACTED)
            .query::<String>("readerName", "Shown in statistics.")
            .query::<u32>("receiverQueueSize", "How many messages may be unanswered; at most and by default 1000."),
    );
}

fn consuming(route: &mut Route) -> &mut Route {
    describe_rules(route)
        .query::<String>("subscriptionType", "Exclusive (the default), Failover, Shared, Key_Shared or Broadcast.")
        .query::<String>("subscriptionInitialPosition", "Latest (the default) or Earliest.")
        .query::<String>("subscriptionMode", "Durable (the default) or NonDurable.")
        .query::<String>(
            "consumerName",
            "It decides a Key_Shared consumer's keys, and keeps a Broadcast consumer's place.",
        )
        .query::<bool>("readCompacted", COMPACTED)
        .query::<String>("keyRanges", "The key hashes that a Key_Shared consumer keeps for itself, as in 0-32767.")
        .query::<bool>("replicateSubscriptionState", "The topic's other clusters learn what it acknowledges.")
        .query::<u32>("priorityLevel", "Lower is served first.")
        .query::<u32>("receiverQueueSize", "How many messages may be unacknowledged; at most and by default 1000.")
        .query::<bool>("pullMode", "Send only what `permit` frames ask for.")
        .query::<u32>("ackTimeoutMillis", "Redeliver after this long; at least 1000, and off by default.")
        .query::<u32>("negativeAckRedeliveryDelay", "In milliseconds; 60000 by default, or 0 with a back-off.")
        .query::<String>("cryptoFailureAction", CRYPTO_ACTIONS)
        .query::<u32>("broadcastExpirySeconds", "How long a Broadcast consumer may stay away; 7 days by default.")
}
