//! Where a broker is, and the handshake with it.

use std::time::Duration;

use geminga_protocol::{SubscriptionName, TopicName};
use percent_encoding::{NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use tokio_tungstenite::{
    connect_async_with_config,
    tungstenite::{
        Error,
        client::IntoClientRequest,
        handshake::client::Response,
        http::{HeaderValue, StatusCode, Uri, header::AUTHORIZATION},
        protocol::WebSocketConfig,
    },
};

use crate::{Admin, ClientError, Consumer, Producer, Socket};

/// Longer than the broker takes to give up on loading a topic, so that its reason arrives.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(45);
const READ_BYTES: usize = 64 << 10;
const FRAME_BYTES_MAX: usize = 512 << 20;
/// For a broker that does not state its limit.
const USUAL_MESSAGE_BYTES_MAX: usize = 5 << 20;

/// Has no `Debug`, because it may hold a token.
#[derive(Clone)]
pub struct Endpoint {
    url: String,
    socket_url: String,
    authorization: Option<HeaderValue>,
}

/// For a path or a query.
pub fn encoded(text: &str) -> PercentEncode<'_> {
    utf8_percent_encode(text, NON_ALPHANUMERIC)
}

fn target(role: &str, topic: &TopicName, subscription: Option<&SubscriptionName>, query: &[(&str, &str)]) -> String {
    let subscription = subscription.map(|name| format!("/{}", encoded(name.as_str()))).unwrap_or_default();
    let query: Vec<String> = query.iter().map(|(name, value)| format!("{name}={}", encoded(value))).collect();
    let (domain, namespace, local) = (topic.domain().name(), topic.namespace(), encoded(topic.local()));
    format!("/ws/v2/{role}/{domain}/{namespace}/{local}{subscription}?{}", query.join("&"))
}

impl Endpoint {
    pub fn new(url: &str, token: Option<&str>) -> Result<Self, ClientError> {
        let uri: Uri = url.parse().map_err(|_| ClientError::Url)?;
        let scheme = match uri.scheme_str() {
            Some("http" | "ws") => "ws",
            Some("https" | "wss") => "wss",
            _ => return Err(ClientError::Url),
        };
        let authority = uri.authority().filter(|it| !it.as_str().contains('@') && uri.query().is_none());
        let socket_url =
            format!("{scheme}://{}{}", authority.ok_or(ClientError::Url)?, uri.path().trim_end_matches('/'));
        let authorization = token.map(|token| HeaderValue::try_from(format!("Bearer {}", token.trim())));
        Ok(Self {
            url: url.into(),
            socket_url,
            authorization: authorization.transpose().map_err(|_| ClientError::Token)?,
        })
    }

    pub fn admin(&self) -> Result<Admin, ClientError> {
        Admin::new(self.socket_url.replacen("ws", "http", 1), self.authorization.clone())
    }

    pub async fn producer(&self, topic: &TopicName, query: &[(&str, &str)]) -> Result<Producer, ClientError> {
        let (socket, response) = self.handshake(&target("producer", topic, None, query)).await?;
        let limit = response.headers().get("geminga-max-message-size").and_then(|it| it.to_str().ok()?.parse().ok());
        Ok(Producer::new(socket, limit.unwrap_or(USUAL_MESSAGE_BYTES_MAX)))
    }

    pub async fn consumer(
        &self,
        topic: &TopicName,
        subscription: &SubscriptionName,
        query: &[(&str, &str)],
    ) -> Result<Consumer, ClientError> {
        self.socket(&target("consumer", topic, Some(subscription), query)).await.map(Consumer::new)
    }

    pub async fn reader(&self, topic: &TopicName, query: &[(&str, &str)]) -> Result<Consumer, ClientError> {
        self.socket(&target("reader", topic, None, query)).await.map(Consumer::new)
    }

    /// Opens any socket. `target` is its path and query, already encoded.
    pub async fn socket(&self, target: &str) -> Result<Socket, ClientError> {
        Ok(self.handshake(target).await?.0)
    }

    async fn handshake(&self, target: &str) -> Result<(Socket, Response), ClientError> {
        let mut request = format!("{}{target}", self.socket_url).into_client_request().map_err(|_| ClientError::Url)?;
        request.headers_mut().extend(self.authorization.clone().map(|value| (AUTHORIZATION, value)));
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BYTES)
            .max_frame_size(Some(FRAME_BYTES_MAX))
            .max_message_size(Some(FRAME_BYTES_MAX));
        let unreachable = |cause: String| ClientError::Unreachable { url: self.url.clone(), cause };
        match tokio::time::timeout(HANDSHAKE_TIMEOUT, connect_async_with_config(request, Some(config), true)).await {
            Ok(Ok((stream, response))) => Ok((Socket::new(stream), response)),
            Ok(Err(Error::Http(response))) => {
                Err(refusal(response.status(), response.body().as_deref().unwrap_or_default()))
            }
            Ok(Err(Error::Io(error))) => Err(unreachable(error.to_string())),
            Ok(Err(error)) => Err(unreachable(error.to_string())),
            Err(_) => Err(unreachable("it did not answer in time".into())),
        }
    }
}

pub(crate) fn refusal(status: StatusCode, body: &[u8]) -> ClientError {
    let body = serde_json::from_slice::<serde_json::Value>(body).unwrap_or_default();
    let reason = body["reason"].as_str().or(status.canonical_reason());
    ClientError::Refused { status: status.as_u16(), reason: reason.unwrap_or_default().into() }
}
