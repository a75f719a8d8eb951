//! Speaks to a broker in its own JSON, with nothing in between that could hide a fault.

use geminga_client::{ClientError, Endpoint, Socket};
use geminga_protocol::{MessageId, Position};
use serde_json::{Value, json};

use super::{eventually, soon};

#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) url: String,
    pub(crate) endpoint: Endpoint,
    pub(crate) token: Option<String>,
    http: reqwest::Client,
}

impl Client {
    pub(crate) fn new(url: &str, token: Option<&str>) -> Self {
        let (endpoint, http) =
            (Endpoint::new(url, token).unwrap(), reqwest::Client::builder().no_proxy().tls_certs_only([]).build());
        Self { url: url.into(), endpoint, token: token.map(Into::into), http: http.unwrap() }
    }

    pub(crate) fn with_token(&self, token: &str) -> Self {
        Self::new(&self.url, Some(token))
    }

    pub(crate) fn prepare(&self, method: &str, path: &str) -> reqwest::RequestBuilder {
        let request = self.http.request(method.parse().unwrap(), format!("{}{path}", self.url));
        self.token.iter().fold(request, reqwest::RequestBuilder::bearer_auth)
    }

    /// A request under `/api/v1/` that must succeed.
    pub(crate) async fn api(&self, method: &str, path: &str, body: Value) -> Value {
        let (status, answer) = self.request(method, &format!("/api/v1/{path}"), body).await;
        assert!((200..300).contains(&status), "{method} {path}: {status} {answer}");
        answer
    }

    /// A body that is not JSON comes as a string.
    pub(crate) async fn request(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        let request = self.prepare(method, path);
        let response = soon(path, if body.is_null() { request } else { request.json(&body) }.send()).await.unwrap();
        let is_endless = response.headers().get("content-type").is_some_and(|it| it == "text/event-stream");
        let status = response.status().as_u16();
        let text = if is_endless { String::new() } else { response.text().await.unwrap() };
        (status, serde_json::from_str(&text).unwrap_or(text.into()))
    }

    /// A request under `/admin/v2/` that must succeed.
    pub(crate) async fn admin(&self, method: &str, path: &str, body: Value) -> Value {
        let (status, answer) = self.request(method, &format!("/admin/v2/{path}"), body).await;
        assert!((200..300).contains(&status), "{method} {path}: {status} {answer}");
        answer
    }

    /// The same, under the topics of `public/default`.
    pub(crate) async fn topic(&self, method: &str, path: &str, body: Value) -> Value {
        self.admin(method, &format!("persistent/public/default/{path}"), body).await
    }

    /// One of Geminga's own routes, under the topics of `public/default`.
    pub(crate) async fn plain(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        self.request(method, &format!("/api/v1/topics/persistent/public/default/{path}"), body).await
    }

    /// Sets a policy of `public/default`.
    pub(crate) async fn policy(&self, method: &str, name: &str, body: Value) {
        self.admin(method, &format!("namespaces/public/default/{name}"), body).await;
    }

    pub(crate) async fn subscribe(&self, topic: &str, subscription: &str) {
        self.topic("PUT", &format!("{topic}/subscription/{subscription}"), Value::Null).await;
    }

    pub(crate) async fn stats(&self, topic: &str) -> Value {
        self.topic("GET", &format!("{topic}/stats"), Value::Null).await
    }

    pub(crate) async fn internal_stats(&self, topic: &str) -> Value {
        self.topic("GET", &format!("{topic}/internalStats"), Value::Null).await
    }

    /// How many the topic holds.
    pub(crate) async fn entries(&self, topic: &str) -> u64 {
        self.internal_stats(topic).await["numberOfEntries"].as_u64().unwrap()
    }

    /// Of a `compaction` or an `offload`.
    pub(crate) async fn until_status(&self, topic: &str, job: &str, wanted: &str) -> Value {
        let mut status = Value::Null;
        eventually(&format!("the {job} of {topic} to show {wanted}"), async || {
            status = self.topic("GET", &format!("{topic}/{job}"), Value::Null).await;
            status["status"] == wanted
        })
        .await;
        status
    }

    pub(crate) async fn run_job(&self, topic: &str, job: &str) -> Value {
        self.topic("PUT", &format!("{topic}/{job}"), Value::Null).await;
        self.until_status(topic, job, "SUCCESS").await
    }

    /// Each in a block of its own.
    pub(crate) async fn publish_singly(&self, topic: &str, payloads: &[String]) -> Vec<MessageId> {
        let (mut producer, mut ids) = (self.producer(topic).await, Vec::new());
        for payload in payloads {
            ids.extend(producer.publish([json!({"payload": payload})]).await);
        }
        producer.close().await;
        ids
    }

    pub(crate) async fn until_backlog_is(&self, topic: &str, subscription: &str, count: u64) {
        eventually("the backlog to settle", async || self.backlog(topic, subscription).await == count).await;
    }

    pub(crate) async fn subscription_stats(&self, topic: &str, subscription: &str) -> Value {
        let is_partitioned = self.topic("GET", &format!("{topic}/partitions"), Value::Null).await["partitions"] != 0;
        let route = if is_partitioned { "partitioned-stats" } else { "stats" };
        self.topic("GET", &format!("{topic}/{route}"), Value::Null).await["subscriptions"][subscription].take()
    }

    pub(crate) async fn backlog(&self, topic: &str, subscription: &str) -> u64 {
        self.subscription_stats(topic, subscription).await["msgBacklog"].as_u64().unwrap()
    }

    /// `target` follows `public/default/`. Payloads are text unless its query says otherwise.
    pub(crate) async fn try_open(&self, role: &str, target: &str) -> Result<Frames, ClientError> {
        let joint = if target.contains('?') { '&' } else { '?' };
        let target = format!("/ws/v2/{role}/persistent/public/default/{target}{joint}payloadEncoding=text");
        self.endpoint.socket(&target).await.map(Frames)
    }

    /// Why a socket cannot be opened.
    pub(crate) async fn refusal(&self, role: &str, target: &str) -> (u16, String) {
        match self.try_open(role, target).await.map(drop) {
            Err(ClientError::Refused { status, reason }) => (status, reason),
            other => panic!("{target} was not refused: {other:?}"),
        }
    }

    pub(crate) async fn producer(&self, target: &str) -> Frames {
        self.try_open("producer", target).await.unwrap()
    }

    /// A new subscription starts at the earliest message, unless the query says otherwise.
    pub(crate) async fn consumer(&self, target: &str) -> Frames {
        let joint = if target.contains('?') { '&' } else { '?' };
        self.try_open("consumer", &format!("{target}{joint}subscriptionInitialPosition=Earliest")).await.unwrap()
    }

    pub(crate) async fn reader(&self, target: &str) -> Frames {
        self.try_open("reader", target).await.unwrap()
    }

    pub(crate) async fn publish(&self, topic: &str, payloads: &[impl AsRef<str>]) -> Vec<MessageId> {
        let mut producer = self.producer(topic).await;
        let ids = producer.publish(payloads.iter().map(|payload| json!({"payload": payload.as_ref()}))).await;
        producer.close().await;
        ids
    }
}

pub(crate) struct Frames(pub(crate) Socket);

impl Frames {
    pub(crate) fn send(&mut self, frame: &Value) {
        self.0.push(frame.to_string());
    }

    pub(crate) async fn try_next(&mut self) -> Result<Value, ClientError> {
        Ok(serde_json::from_str(&soon("a frame", self.0.next()).await?).unwrap())
    }

    pub(crate) async fn next(&mut self) -> Value {
        self.try_next().await.unwrap()
    }

    pub(crate) async fn take(&mut self, count: usize) -> Vec<Value> {
        let mut frames = Vec::new();
        while frames.len() < count {
            frames.push(self.next().await);
        }
        frames
    }

    pub(crate) async fn payloads(&mut self, count: usize) -> Vec<String> {
        self.take(count).await.iter().map(Self::payload).collect()
    }

    pub(crate) fn payload(message: &Value) -> String {
        message["payload"].as_str().unwrap_or_else(|| panic!("{message} is no message")).into()
    }

    /// Answers with the ids in the order sent.
    pub(crate) async fn publish(&mut self, frames: impl IntoIterator<Item = Value>) -> Vec<MessageId> {
        let mut count = 0;
        for mut frame in frames {
            frame["context"] = format!("{count:09}").into();
            self.send(&frame);
            count += 1;
        }
        let mut receipts = self.take(count).await;
        receipts.sort_by_key(|receipt| receipt["context"].to_string());
        let id =
            |receipt: &Value| receipt["messageId"].as_str().unwrap_or_else(|| panic!("{receipt}")).parse().unwrap();
        receipts.iter().map(id).collect()
    }

    pub(crate) fn acknowledge(&mut self, message: &Value) {
        self.send(&json!({"messageId": message["messageId"]}));
    }

    pub(crate) fn reject(&mut self, message: &Value) {
        self.send(&json!({"type": "negativeAcknowledge", "messageId": message["messageId"]}));
    }

    /// Receives and acknowledges.
    pub(crate) async fn consume(&mut self, count: usize) -> Vec<Value> {
        let mut messages = Vec::new();
        while messages.len() < count {
            messages.push(self.next().await);
            self.acknowledge(&messages[messages.len() - 1]);
        }
        messages
    }

    /// Waits until a consumer's commands have taken effect, and answers with the frames that came meanwhile.
    ///
    /// An ack of no message goes to the owner and back. The second trip follows whatever the first set off.
    pub(crate) async fn settle(&mut self) -> Vec<Value> {
        let (mut frames, id) = (Vec::new(), MessageId::new(Position::new(0, 0), Some(0)).to_string());
        for _ in 0..2 {
            self.send(&json!({"messageId": id, "context": "settle"}));
            loop {
                match self.next().await {
                    frame if frame["context"] == "settle" => break,
                    frame => frames.push(frame),
                }
            }
        }
        frames
    }

    pub(crate) async fn settled(&mut self) -> Vec<String> {
        self.settle().await.iter().map(Self::payload).collect()
    }

    /// Receives and acknowledges, and answers with the payloads.
    pub(crate) async fn drain(&mut self, count: usize) -> Vec<String> {
        self.consume(count).await.iter().map(Self::payload).collect()
    }

    /// Reads on until the broker closes it for lack of a right, and answers with the reason.
    pub(crate) async fn dismissal(&mut self) -> String {
        loop {
            match self.try_next().await {
                Ok(_) => {}
                Err(ClientError::Closed { code: 1008, reason }) => return reason,
                Err(error) => panic!("{error}"),
            }
        }
    }

    pub(crate) async fn close(self) {
        self.0.close().await.unwrap();
    }
}
