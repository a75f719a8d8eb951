//! Where a broker is, and the handshake with it.

use std::{sync::Arc, time::Duration};

use geminga_protocol::{SubscriptionName, TopicName};
use percent_encoding::{NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use tokio::net::TcpStream;
use tokio_rustls::rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio_tungstenite::{
    Connector, MaybeTlsStream, WebSocketStream, connect_async_tls_with_config,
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
    /// In place of the system's authorities.
    tls: Option<Arc<ClientConfig>>,
}

pub type Stream = WebSocketStream<MaybeTlsStream<TcpStream>>;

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
            tls: None,
            authorization: authorization.transpose().map_err(|_| ClientError::Token)?,
        })
    }

    /// Trusts only the authorities in this PEM.
    pub fn trusting(self, pem: &str) -> Result<Self, ClientError> {
        fn unfit(cause: impl ToString) -> ClientError {
            ClientError::Certificates(cause.to_string())
        }
        let mut roots = RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(pem.as_bytes()) {
            roots.add(certificate.map_err(unfit)?).map_err(unfit)?;
        }
        if roots.is_empty() {
            return Err(unfit("there is none in PEM"));
        }
        let builder =
            ClientConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions();
        let config = builder.map_err(unfit)?.with_root_certificates(roots).with_no_client_auth();
        Ok(Self { tls: Some(config.into()), ..self })
    }

    pub fn admin(&self) -> Result<Admin, ClientError> {
        Admin::new(self.socket_url.replacen("ws", "http", 1), self.authorization.clone(), self.tls.as_deref())
    }

    pub async fn producer(&self, topic: &TopicName, query: &[(&str, &str)]) -> Result<Producer, ClientError> {
        let (stream, response) = self.handshake(&target("producer", topic, None, query)).await?;
        let limit = response.headers().get("geminga-max-message-size").and_then(|it| it.to_str().ok()?.parse().ok());
        Ok(Producer::new(Socket::new(stream), limit.unwrap_or(USUAL_MESSAGE_BYTES_MAX)))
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
        self.stream(target).await.map(Socket::new)
    }

    /// The same, for a caller that has its own frames.
    pub async fn stream(&self, target: &str) -> Result<Stream, ClientError> {
        Ok(self.handshake(target).await?.0)
    }

    async fn handshake(&self, target: &str) -> Result<(Stream, Response), ClientError> {
        let mut request = format!("{}{target}", self.socket_url).into_client_request().map_err(|_| ClientError::Url)?;
        request.headers_mut().extend(self.authorization.clone().map(|value| (AUTHORIZATION, value)));
        let config = WebSocketConfig::default()
            .read_buffer_size(READ_BYTES)
            .max_frame_size(Some(FRAME_BYTES_MAX))
            .max_message_size(Some(FRAME_BYTES_MAX));
        let unreachable = |cause: String| ClientError::Unreachable { url: self.url.clone(), cause };
        let connect =
            connect_async_tls_with_config(request, Some(config), true, self.tls.clone().map(Connector::Rustls));
        match tokio::time::timeout(HANDSHAKE_TIMEOUT, connect).await {
            Ok(Ok(opened)) => Ok(opened),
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
