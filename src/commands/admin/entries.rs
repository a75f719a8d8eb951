//! Reads the answers in which Pulsar's routes give an entry: its payload as the body, and its metadata in headers.

use anyhow::Context;
use base64::Engine;
use bytes::Bytes;
use geminga_client::{Admin, ClientError, Method};
use geminga_protocol::{BASE64, Batch, Properties, proto::MessageMetadata};
use serde_json::{Value, json};

use crate::WrongUse;

/// Each message of the entry.
pub(super) async fn show(admin: &Admin, path: &str) -> anyhow::Result<Value> {
    Ok(messages(admin, path).await?.into())
}

/// The path ends with how many messages are wanted, where the route has a position in the backlog.
pub(super) async fn peek(admin: &Admin, path: &str) -> anyhow::Result<Value> {
    let (subscription, count) = path.rsplit_once("/position/").unwrap_or_default();
    let (count, mut found) =
        (count.parse::<usize>().context(WrongUse("--count must be 0 or more".into()))?, Vec::new());
    // The route would create a subscription that is missing.
    admin.get::<Value>(&format!("{subscription}/properties")).await?;
    for position in 1..=count {
        match messages(admin, &format!("{subscription}/position/{position}")).await {
            Err(error) if matches!(error.downcast_ref(), Some(ClientError::Refused { status: 404, .. })) => break,
            messages => found.extend(messages?),
        }
        if found.len() >= count {
            break;
        }
    }
    Ok(found.into_iter().take(count).collect())
}

async fn messages(admin: &Admin, path: &str) -> anyhow::Result<Vec<Value>> {
    let answer = admin.fetch(Method::GET, path, None).await?;
    let header = |name| answer.header(&format!("x-pulsar-{name}"));
    let mut metadata = MessageMetadata {
        batch_size: header("num-batch-message").map(str::parse).transpose()?,
        ..MessageMetadata::default()
    };
    let id = header("message-id").unwrap_or_default();
    let describe = |id: String, key: Option<&str>, properties: Properties, payload: Bytes| {
        let mut message =
            json!({"id": id, "publishTime": header("publish-time"), "key": key, "properties": properties});
        match str::from_utf8(&payload) {
            Ok(text) => message["payload"] = text.into(),
            Err(_) => message["payloadBase64"] = BASE64.encode(payload).into(),
        }
        message
    };
    let is_opaque = header("is-encrypted") == Some("true") || header("chunk-id").is_some();
    if is_opaque || metadata.batch_size.is_none() {
        let properties = serde_json::from_str(header("property").unwrap_or("{}"))?;
        return Ok(vec![describe(id.into(), header("partition-key"), properties, answer.body.clone())]);
    }
    let (mut batch, mut messages) = (Batch::new(&metadata, answer.body.clone())?, Vec::new());
    while let Some((index, payload)) = batch.next_message(&mut metadata) {
        let properties = metadata.properties.iter().map(|pair| (pair.key.clone(), pair.value.clone())).collect();
        messages.push(describe(format!("{id}:-1:{index}"), metadata.partition_key.as_deref(), properties, payload?));
    }
    Ok(messages)
}
