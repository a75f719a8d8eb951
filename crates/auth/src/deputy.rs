//! The tokens with which a functions worker acts for a component's owner.
//!
//! One has no end of its own. A gateway takes it only to publish and consume, and only while its worker is a member of
//! the cluster. Revoking the token with which the owner deployed revokes it too.

use geminga_protocol::{MemberId, Timestamp};
use jsonwebtoken::Header;
use serde::{Deserialize, Serialize};

use crate::{Identity, KeyError, token::OwnKey};

/// Also the version of the claims.
const KEY_ID: &str = "geminga-deputy-1";

#[derive(Serialize, Deserialize)]
struct Claims {
    sub: String,
    worker: MemberId,
    issued: Option<Timestamp>,
    ids: Vec<String>,
}

pub struct Deputies(OwnKey);

impl Deputies {
    /// `secret` is one that workers and gateways share, and that the catalogue does not hold.
    pub fn new(secret: &[u8]) -> Result<Self, KeyError> {
        OwnKey::derive(KEY_ID, secret).map(Self)
    }

    pub fn issue(&self, worker: MemberId, owner: Identity) -> Result<String, KeyError> {
        let claims = Claims { sub: owner.role, worker, issued: owner.issued, ids: owner.ids };
        Ok(jsonwebtoken::encode(&Header { kid: Some(KEY_ID.into()), ..Header::default() }, &claims, &self.0.signing)?)
    }

    /// `None` for any other token.
    pub fn verify(&self, token: &str) -> Option<(MemberId, Identity)> {
        jsonwebtoken::decode_header(token).ok().filter(|header| header.kid.as_deref() == Some(KEY_ID))?;
        let Claims { sub, worker, issued, ids } = self.0.checker.claims(token).ok()?;
        Some((worker, Identity { role: sub, issued, ids, ..Identity::default() }))
    }
}
