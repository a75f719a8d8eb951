//! Fetches the keys of an identity provider, and follows their rotation.

use std::{convert::Infallible, time::Duration};

use geminga_auth::KeyError;
use reqwest::{Client, Url, redirect::Policy};
use tokio::{sync::Mutex, time::Instant};

use crate::Context;

const FETCH_INTERVAL: Duration = Duration::from_mins(1);
/// Anyone can present a token with an unknown key, so the provider is asked no more often than this.
const FETCH_GAP_MIN: Duration = Duration::from_secs(1);
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const SET_BYTES_MAX: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ProviderError {
    #[error("it must be an https:// URL, or http:// on loopback")]
    Url,
    #[error("{0}")]
    Fetch(String),
    #[error("the answer is larger than {SET_BYTES_MAX} bytes")]
    TooLarge,
    #[error(transparent)]
    Keys(#[from] KeyError),
}

impl From<reqwest::Error> for ProviderError {
    /// The URL may hold a password.
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        Self::Fetch(Vec::from_iter(causes.map(ToString::to_string)).join(": "))
    }
}

pub struct KeyProvider {
    url: Url,
    client: Client,
    last: Mutex<Fetches>,
}

#[derive(Default)]
struct Fetches {
    /// Of the last, which its caller may have given up.
    began: Option<Instant>,
    /// Of the last that was finished.
    ended: Option<Instant>,
    has_failed: bool,
}

impl KeyProvider {
    pub fn new(url: &str) -> Result<Self, ProviderError> {
        let url = Url::parse(url).map_err(|_| ProviderError::Url)?;
        let is_local =
            url.host_str().and_then(|host| host.parse().ok()).is_some_and(|it| super::site::is_loopback(&it));
        let client = match url.scheme() {
            "http" | "https" if is_local => Client::builder().no_proxy().redirect(Policy::none()),
            "https" => Client::builder().https_only(true),
            _ => return Err(ProviderError::Url),
        };
        Ok(Self { url, client: client.timeout(FETCH_TIMEOUT).build()?, last: Mutex::default() })
    }

    async fn fetch(&self, gateway: &Context) -> Result<(), ProviderError> {
        let (mut response, mut json) =
            (self.client.get(self.url.clone()).send().await?.error_for_status()?, Vec::new());
        while let Some(piece) = response.chunk().await? {
            json.extend_from_slice(&piece);
            if json.len() > SET_BYTES_MAX {
                return Err(ProviderError::TooLarge);
            }
        }
        for verifier in gateway.config.verifier.iter() {
            if verifier.provide_keys(&json)? {
                gateway.revocations.news.send_replace(());
            }
        }
        Ok(())
    }

    /// Fetches the keys anew. Callers that come together share one fetch, and if it fails the last keys stay.
    pub(super) async fn look_again(&self, gateway: &Context) -> Result<(), &'static str> {
        let asked = Instant::now();
        let mut last = self.last.lock().await;
        if last.ended < Some(asked) {
            tokio::time::sleep_until(last.began.map_or(asked, |began| began + FETCH_GAP_MIN)).await;
            last.began = Some(Instant::now());
            let fetched = self.fetch(gateway).await;
            if let (Err(error), false) = (&fetched, last.has_failed) {
                tracing::error!(%error, "the keys at --jwks-url cannot be fetched; those that are known stay in use");
            }
            (last.ended, last.has_failed) = (Some(Instant::now()), fetched.is_err());
        }
        if last.has_failed { Err("the identity provider's keys cannot be fetched just now") } else { Ok(()) }
    }

    pub(crate) async fn follow(&self, gateway: &Context) -> Infallible {
        loop {
            let is_sound = self.look_again(gateway).await.is_ok();
            tokio::time::sleep(if is_sound { FETCH_INTERVAL } else { FETCH_TIMEOUT }).await;
        }
    }
}
