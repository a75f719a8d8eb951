//! Posts each message to a URL, signed as the Standard Webhooks specification has it.

use std::time::Duration;

use async_trait::async_trait;
use aws_lc_rs::{digest, hmac};
use base64::Engine;
use geminga_client::encoded;
use geminga_components::WebhookSink;
use geminga_protocol::{BASE64, Timestamp};
use geminga_sandbox::Input;
use reqwest::{
    header::{AUTHORIZATION, CONTENT_TYPE, USER_AGENT},
    redirect::Policy,
};
use serde_json::json;

use crate::{
    effects::{Effects, Proof},
    error::{InstanceError, Result, with_causes},
    processing::{Processor, Progress},
    queue::{Appetite, Held},
};

/// So much of an answer is read, so that its connection can be used again.
const ANSWER_BYTES_MAX: usize = 64 << 10;

pub(super) struct Webhook<'a> {
    spec: &'a WebhookSink,
    http: reqwest::Client,
    key: hmac::Key,
    /// Other clusters have the same message ids.
    catalogue: u64,
}

impl<'a> Webhook<'a> {
    pub(super) fn new(spec: &'a WebhookSink, catalogue: u64, timeout: Duration) -> Result<Self> {
        // A redirect or a proxy would lead to a destination that nobody has allowed.
        let builder = reqwest::Client::builder().no_proxy().redirect(Policy::none()).timeout(timeout);
        let builder = if spec.url.starts_with("https") { builder } else { builder.tls_certs_only([]) };
        let http = builder.build().map_err(|error| InstanceError::Connector(with_causes(&error)))?;
        Ok(Self { spec, http, key: hmac::Key::new(hmac::HMAC_SHA256, &spec.signing_key), catalogue })
    }

    async fn post(&self, Input { id, topic, payload, key, properties, .. }: &Input) -> reqwest::Result<Option<String>> {
        let hash = digest::digest(&digest::SHA256, format!("{} {id}", self.catalogue).as_bytes());
        let id = format!("msg_{}", String::from_iter(hash.as_ref()[..16].iter().map(|byte| format!("{byte:02x}"))));
        let seconds = Timestamp::now().0 / 1000;
        let signature = hmac::sign(&self.key, &[format!("{id}.{seconds}.").as_bytes(), payload].concat());
        let mut request = self
            .http
            .post(&self.spec.url)
            .header(USER_AGENT, "geminga")
            .header(CONTENT_TYPE, &self.spec.content_type)
            .header("webhook-id", id)
            .header("webhook-timestamp", seconds)
            .header("webhook-signature", format!("v1,{}", BASE64.encode(signature)));
        let properties = (!properties.is_empty()).then(|| json!(properties).to_string());
        for (name, text) in [("topic", Some(topic)), ("key", key.as_ref()), ("properties", properties.as_ref())] {
            request = text
                .into_iter()
                .fold(request, |it, text| it.header(format!("geminga-{name}"), encoded(text).to_string()));
        }
        let request = self.spec.authorization.iter().fold(request, |it, value| it.header(AUTHORIZATION, value));
        let (mut answer, mut bytes) = (request.body(payload.clone()).send().await?, 0);
        // The status has settled it, whatever becomes of the body.
        while bytes < ANSWER_BYTES_MAX
            && let Ok(Some(piece)) = answer.chunk().await
        {
            bytes += piece.len();
        }
        Ok((!answer.status().is_success()).then(|| format!("the webhook answered {}", answer.status())))
    }
}

#[async_trait]
impl Processor for Webhook<'_> {
    fn appetite(&self) -> Appetite {
        Appetite { messages: 1, bytes: 1 << 20, linger: Duration::ZERO }
    }

    async fn process(&mut self, batch: &[Held], _: &mut Effects<'_>) -> Result<Progress> {
        let failure = self.post(&batch[0].input).await.unwrap_or_else(|error| Some(with_causes(&error.without_url())));
        Ok(Progress { done: failure.is_none().into(), failure })
    }

    /// A webhook announces no write, so this was another connector's.
    async fn has_written(&mut self, _: &Proof) -> Result<bool> {
        Ok(false)
    }
}
