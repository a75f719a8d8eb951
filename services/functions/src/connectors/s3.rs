//! Writes objects of JSON Lines. An object is never replaced, so whoever writes a key first has settled it.

use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_s3::{
    Client,
    config::{Credentials, Region, RequestChecksumCalculation, ResponseChecksumValidation, http::HttpResponse},
    error::{ProvideErrorMetadata, SdkError},
};
use base64::Engine;
use geminga_components::S3Sink;
use geminga_protocol::{BASE64, Timestamp};
use geminga_sandbox::Input;
use serde::de::IgnoredAny;
use serde_json::json;

use super::within;
use crate::{
    effects::{Effects, Proof},
    error::{InstanceError, Result, with_causes},
    processing::{Processor, Progress},
    queue::{Appetite, Held},
};

/// Within what a consumer may hold unacknowledged by default.
const MESSAGES_MAX: usize = 40_000;
const NOT_FOUND: u16 = 404;
const PRECONDITION_FAILED: u16 = 412;

pub(super) struct Objects<'a> {
    spec: &'a S3Sink,
    client: Client,
    instance: u32,
    timeout: Duration,
}

fn line_of(Input { id, topic, payload, key, properties, publish_time, .. }: &Input) -> String {
    let value = match str::from_utf8(payload) {
        // JSON is kept as it was written, with all its digits. A line break in it can only be white space.
        Ok(text) if serde_json::from_str::<IgnoredAny>(text).is_ok() => {
            format!("\"value\":{}", text.replace(['\n', '\r'], " "))
        }
        Ok(text) => format!("\"text\":{}", json!(text)),
        Err(_) => format!("\"base64\":\"{}\"", BASE64.encode(payload)),
    };
    let head =
        json!({"messageId": id, "topic": topic, "key": key, "properties": properties, "publishTime": publish_time});
    let head = head.to_string();
    format!("{},{value}}}\n", &head[..head.len() - 1])
}

/// `None` if the store has answered with the status that is `expected`.
fn unless<T, E: std::error::Error + ProvideErrorMetadata + 'static>(
    expected: u16,
    outcome: std::result::Result<T, SdkError<E, HttpResponse>>,
) -> Result<Option<T>> {
    outcome.map(Some).or_else(|error| match error.raw_response().map(|it| it.status().as_u16()) {
        Some(status) if status == expected => Ok(None),
        Some(status) => {
            Err(InstanceError::Connector(format!("S3 answered {status} {}", error.code().unwrap_or_default())))
        }
        None => Err(InstanceError::Connector(format!("S3: {}", with_causes(&error)))),
    })
}

impl<'a> Objects<'a> {
    /// It takes nothing from the worker's environment, whose credentials are the operator's.
    pub(super) fn new(spec: &'a S3Sink, instance: u32, timeout: Duration) -> Self {
        let config = aws_sdk_s3::Config::builder()
            .region(Region::new(spec.region.clone()))
            .credentials_provider(Credentials::new(&spec.access_key_id, &spec.secret_access_key, None, None, "sink"))
            .endpoint_url(spec.endpoint.trim_end_matches('/'))
            .force_path_style(true)
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
            .response_checksum_validation(ResponseChecksumValidation::WhenRequired);
        Self { spec, client: Client::from_conf(config.build()), instance, timeout }
    }

    fn place(&self) -> String {
        format!("s3://{}/{}", self.spec.destination, self.spec.bucket)
    }

    /// Answers whether the key was free.
    async fn create(&self, key: &str, body: Vec<u8>) -> Result<bool> {
        let put = self.client.put_object().bucket(&self.spec.bucket).key(key).if_none_match("*");
        let put = put.content_type("application/x-ndjson").body(body.into());
        Ok(unless(PRECONDITION_FAILED, within(self.timeout, put.send()).await?)?.is_some())
    }

    /// `None` if there is no such object.
    async fn has_lines(&self, key: &str) -> Result<Option<bool>> {
        let head = self.client.head_object().bucket(&self.spec.bucket).key(key);
        Ok(unless(NOT_FOUND, within(self.timeout, head.send()).await?)?.map(|it| it.content_length > Some(0)))
    }
}

#[async_trait]
impl Processor for Objects<'_> {
    fn appetite(&self) -> Appetite {
        Appetite { messages: MESSAGES_MAX, bytes: self.spec.object_bytes as usize, linger: self.spec.object_age }
    }

    async fn process(&mut self, batch: &[Held], effects: &mut Effects<'_>) -> Result<Progress> {
        let (mut body, mut done) = (Vec::new(), 0);
        while done < batch.len() && (body.len() as u64) < self.spec.object_bytes {
            body.extend_from_slice(line_of(&batch[done].input).as_bytes());
            done += 1;
        }
        let time = Timestamp::now().to_string().replace('T', "/").replace([':', 'Z'], "");
        let key = format!("{}{time}-{}-{:08x}.jsonl", self.spec.prefix, self.instance, rand::random::<u32>());
        effects.announce(&batch[..done], Proof { place: self.place(), write: key.clone() }).await?;
        // The SDK's own second attempt may have met its first.
        if !self.create(&key, body).await? && self.has_lines(&key).await? != Some(true) {
            return Err(InstanceError::Connector("another worker has taken over the instance".into()));
        }
        effects.finish(&batch[..done]).await.map(|()| Progress { done, failure: None })
    }

    /// An empty object takes the key of one that is missing, so that an upload which is still under way must fail.
    async fn has_written(&mut self, Proof { place, write: key }: &Proof) -> Result<bool> {
        if *place != self.place() {
            return Ok(false);
        }
        match self.has_lines(key).await? {
            Some(has_lines) => Ok(has_lines),
            None => Ok(!self.create(key, Vec::new()).await? && self.has_lines(key).await? == Some(true)),
        }
    }
}
