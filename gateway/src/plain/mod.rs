//! Publishing and consuming with plain HTTP requests, so that curl is a complete client.

mod events;
mod publish;
mod receive;
mod replay;

use axum::{Extension, extract::FromRequestParts, http::request::Parts};
use geminga_protocol::{MessageId, TopicName};

pub(crate) use self::publish::publish_marked;
use crate::{
    Gateway,
    access::{Caller, Named},
    api::Api,
    error::{ApiError, ApiResult},
    extract::Query,
};

pub(crate) const TOPIC: &str = "/api/v1/topics/persistent/{tenant}/{namespace}/{topic}";
const ENCODINGS: &str = "base64 (the default), text or json.";

pub(crate) fn add_routes(api: &mut Api) {
    api.group("plain HTTP");
    publish::add_routes(api);
    events::add_routes(api);
    receive::add_routes(api);
    replay::add_routes(api);
}

/// What every route here is given.
struct Call {
    gateway: Gateway,
    caller: Caller,
    address: String,
    topic: TopicName,
    query: Query,
}

impl FromRequestParts<Gateway> for Call {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, gateway: &Gateway) -> ApiResult<Self> {
        let Extension::<Caller>(caller) =
            Extension::from_request_parts(parts, gateway).await.map_err(ApiError::internal)?;
        let Named(topic) = Named::from_request_parts(parts, gateway).await?;
        Ok(Self {
            gateway: gateway.clone(),
            address: caller.address.to_string(),
            caller,
            topic,
            query: Query::of(&parts.uri),
        })
    }
}

/// The plain topic or the partition that could have given out an id, in a topic of this many partitions.
fn part_with(topic: &TopicName, partitions: u32, id: MessageId) -> Option<TopicName> {
    match partitions {
        0 => Some(topic.clone()),
        _ => id.partition.filter(|index| *index < partitions).map(|index| topic.partition(index)),
    }
}

fn random_name(kind: &str) -> String {
    format!("{kind}-{:016x}", rand::random::<u64>())
}
