//! Tokens that the broker issues itself, for a part of what a role may do.
//!
//! Such a token stands for its issuer's role, so it never has a right that the role lacks or has since lost.

use std::{collections::BTreeSet, time::Duration};

use geminga_protocol::{Action, NamespaceName, SubscriptionName, Timestamp, TopicName};
use jsonwebtoken::Header;
use serde::{Deserialize, Serialize};

use crate::{
    Identity, KeyError, TokenError,
    token::{OwnKey, new_id},
};

/// Also the version of the claims.
const KEY_ID: &str = "geminga-narrowed-1";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Narrowing {
    pub topics: BTreeSet<TopicName>,
    /// The start of full names, up to their namespace at least.
    pub prefix: Option<String>,
    pub actions: BTreeSet<Action>,
    pub subscription: Option<SubscriptionName>,
    pub consumer_name: Option<String>,
    pub filter: Option<String>,
}

impl Narrowing {
    pub fn covers(&self, topic: &TopicName) -> bool {
        let whole = topic.whole();
        self.topics.contains(topic)
            || self.topics.contains(&whole)
            || self.prefix.as_ref().is_some_and(|prefix| whole.as_str().starts_with(prefix))
    }

    /// Whether topics that are yet to be made there may be covered.
    pub fn reaches_into(&self, namespace: &NamespaceName) -> bool {
        let path = self.prefix.as_ref().and_then(|prefix| prefix.split_once("://"));
        path.and_then(|(_, path)| path.rsplit_once('/')).is_some_and(|(own, _)| own == namespace.as_str())
    }

    /// `None` is a reader. A broadcast's consumers have subscriptions named `subscription/consumerName`.
    pub fn covers_subscription(&self, name: Option<&SubscriptionName>) -> bool {
        let Some(name) = name.map(SubscriptionName::as_str) else { return self.subscription.is_none() };
        let member = match &self.subscription {
            Some(own) if own.as_str() == name => return true,
            Some(own) => name.strip_prefix(own.as_str()).and_then(|rest| rest.strip_prefix('/')),
            None if !name.contains('/') => return true,
            None => name.split_once('/').map(|(_, member)| member),
        };
        member.is_some_and(|member| self.consumer_name.as_ref().is_none_or(|own| own == member))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Claims {
    sub: String,
    jti: String,
    iat: u64,
    exp: u64,
    narrowed: Narrowing,
    issuer_ids: Vec<String>,
    issuer_time: Option<u64>,
    issuer_key: Option<String>,
}

pub struct Narrower(OwnKey);

impl Narrower {
    /// Processes that have the same seed and secrets accept each other's tokens.
    pub fn new(seed: &str, secrets: &[u8]) -> Result<Self, KeyError> {
        OwnKey::derive(seed, secrets).map(Self)
    }

    /// It ends no later than the issuer's token.
    pub fn issue(
        &self,
        issuer: &Identity,
        narrowed: Narrowing,
        now: Timestamp,
        lifetime: Duration,
    ) -> Result<String, KeyError> {
        let end = now.after(lifetime).0.div_ceil(1000);
        let claims = Claims {
            sub: issuer.role.clone(),
            jti: new_id(),
            iat: now.0 / 1000,
            exp: issuer.expires.map_or(end, |expires| end.min(expires.0 / 1000)),
            narrowed,
            issuer_ids: issuer.ids.clone(),
            issuer_time: issuer.issued.map(|time| time.0),
            issuer_key: issuer.key_id.clone(),
        };
        Ok(jsonwebtoken::encode(&Header { kid: Some(KEY_ID.into()), ..Header::default() }, &claims, &self.0.signing)?)
    }

    /// `None` for a token that does not claim to be narrowed.
    pub fn verify(&self, token: &str, now: Timestamp) -> Option<Result<Identity, TokenError>> {
        jsonwebtoken::decode_header(token).ok().filter(|header| header.kid.as_deref() == Some(KEY_ID))?;
        Some(self.0.checker.claims(token).and_then(|claims: Claims| {
            let expires = Some(Timestamp(claims.exp.saturating_mul(1000))).filter(|expires| *expires > now);
            Ok(Identity {
                role: claims.sub,
                expires: Some(expires.ok_or(TokenError::Expired)?),
                issued: claims.issuer_time.map(Timestamp),
                ids: [claims.jti].into_iter().chain(claims.issuer_ids).collect(),
                key_id: claims.issuer_key,
                narrowing: Some(claims.narrowed.into()),
            })
        }))
    }
}
