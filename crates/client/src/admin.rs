//! Calls the HTTP routes.

use std::{error::Error, time::Duration};

use bytes::Bytes;
use geminga_protocol::TopicName;
use reqwest::{
    Method, RequestBuilder,
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue},
    redirect::Policy,
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio_rustls::rustls::ClientConfig;

use crate::{
    ClientError,
    endpoint::{encoded, refusal},
    error::unreadable,
};

/// Longer than the broker takes to give up, so that its reason arrives.
const TIMEOUT: Duration = Duration::from_mins(1);

pub struct Admin {
    http: reqwest::Client,
    url: String,
}

impl Admin {
    pub(crate) fn new(
        url: String,
        authorization: Option<HeaderValue>,
        tls: Option<&ClientConfig>,
    ) -> Result<Self, ClientError> {
        let headers = HeaderMap::from_iter(authorization.map(|value| (AUTHORIZATION, value)));
        let builder = reqwest::Client::builder().no_proxy().redirect(Policy::none()).timeout(TIMEOUT);
        let builder = match tls {
            Some(config) => builder.tls_backend_preconfigured(config.clone()),
            None if url.starts_with("https") => builder,
            // Plain HTTP must work on a machine that has no certificates.
            None => builder.tls_certs_only([]),
        };
        let http = builder.default_headers(headers).build().map_err(|error| unreachable(&url, &error))?;
        Ok(Self { http, url })
    }

    pub fn topic_path(topic: &TopicName, route: &str) -> String {
        format!("/admin/v2/{}/{}/{}/{route}", topic.domain().name(), topic.namespace(), encoded(topic.local()))
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ClientError> {
        self.call(Method::GET, path, None).await
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<T, ClientError> {
        self.fetch(method, path, body).await?.json()
    }

    pub async fn fetch(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Answer, ClientError> {
        let request = self.http.request(method, format!("{}{path}", self.url));
        self.send(if let Some(body) = body { request.json(body) } else { request }).await
    }

    pub async fn post_bytes(&self, path: &str, body: Vec<u8>) -> Result<Answer, ClientError> {
        self.send(self.http.post(format!("{}{path}", self.url)).body(body)).await
    }

    /// Each part is a name and a text.
    pub async fn upload(&self, method: Method, path: &str, parts: &[(&str, String)]) -> Result<Answer, ClientError> {
        let (boundary, mut body) = (format!("{:032x}", rand::random::<u128>()), String::new());
        for (name, text) in parts {
            body += &format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{text}\r\n");
        }
        let request = self.http.request(method, format!("{}{path}", self.url));
        let request = request.header(CONTENT_TYPE, format!("multipart/form-data; boundary={boundary}"));
        self.send(request.body(format!("{body}--{boundary}--\r\n"))).await
    }

    async fn send(&self, request: RequestBuilder) -> Result<Answer, ClientError> {
        let exchange = async {
            let response = request.send().await?;
            reqwest::Result::Ok((
                response.status(),
                Answer { headers: response.headers().clone(), body: response.bytes().await? },
            ))
        };
        match exchange.await.map_err(|error| unreachable(&self.url, &error))? {
            (status, answer) if !status.is_success() => Err(refusal(status, &answer.body)),
            (_, answer) => Ok(answer),
        }
    }
}

pub struct Answer {
    headers: HeaderMap,
    pub body: Bytes,
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn is_text(&self) -> bool {
        self.header("content-type").is_some_and(|kind| kind.starts_with("text/"))
    }

    /// No body reads as `null`.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, ClientError> {
        serde_json::from_slice(if self.body.is_empty() { b"null" } else { &self.body }).map_err(unreadable)
    }
}

fn unreachable(url: &str, error: &(dyn Error + 'static)) -> ClientError {
    let cause = std::iter::successors(Some(error), |it| (*it).source()).last().unwrap_or(error).to_string();
    ClientError::Unreachable { url: url.into(), cause }
}
