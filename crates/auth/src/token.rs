//! JSON Web Tokens, as Pulsar reads them: the subject is the role, and only it is required.

use std::{sync::Arc, time::Duration};

use aws_lc_rs::hmac;
use geminga_protocol::{NameError, Timestamp, check_label};
use jsonwebtoken::{DecodingKey, EncodingKey, Header, Validation, errors::ErrorKind};
use parking_lot::RwLock;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use crate::{
    Narrowing,
    keys::{self, Key, KeyError},
};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Identity {
    pub role: String,
    pub expires: Option<Timestamp>,
    /// For a narrowed token, when its issuer's was.
    pub issued: Option<Timestamp>,
    /// Its `jti` and, for a narrowed token, its issuer's.
    pub ids: Vec<String>,
    /// Of the key in the provider's set that vouches for it.
    pub key_id: Option<String>,
    pub narrowing: Option<Arc<Narrowing>>,
}

/// No variant holds any part of the token.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    #[error("the token is not a well-formed, signed JWT")]
    Malformed,
    #[error("the token was not signed with this broker's key")]
    Signature,
    #[error("the token has expired")]
    Expired,
    #[error("the token is not valid yet")]
    Premature,
    #[error("the token's {0} claim must name a role: {1}")]
    Role(String, NameError),
    #[error("the token is not from the issuer that this broker trusts")]
    Issuer,
    #[error("the token is not for this broker's audience")]
    Audience,
}

/// What a token must say, beside being signed.
#[derive(Debug, Clone, Default)]
pub struct Expectations {
    pub issuer: Option<String>,
    pub audience: Option<String>,
    /// In place of `sub`. With dots, it may lead into objects.
    pub role_claim: Option<String>,
}

#[derive(Deserialize)]
struct Claims {
    exp: Option<f64>,
    nbf: Option<f64>,
    iat: Option<f64>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

/// Verifies the signature alone.
pub(crate) struct Checker(DecodingKey, Validation);

impl Checker {
    pub(crate) fn new((key, algorithms): Key) -> Self {
        let mut validation = Validation::new(algorithms[0]);
        validation.algorithms = algorithms.to_vec();
        validation.required_spec_claims.clear();
        // Times are checked by the caller, to the millisecond and with no leeway.
        (validation.validate_exp, validation.validate_nbf, validation.validate_aud) = (false, false, false);
        Self(key, validation)
    }

    pub(crate) fn claims<T: DeserializeOwned>(&self, token: &str) -> Result<T, TokenError> {
        jsonwebtoken::decode(token, &self.0, &self.1).map(|it| it.claims).map_err(|error| match error.kind() {
            ErrorKind::InvalidSignature | ErrorKind::InvalidAlgorithm => TokenError::Signature,
            _ => TokenError::Malformed,
        })
    }
}

/// For a kind of token that the broker issues itself.
pub(crate) struct OwnKey {
    pub(crate) signing: EncodingKey,
    pub(crate) checker: Checker,
}

impl OwnKey {
    pub(crate) fn derive(seed: &str, secrets: &[u8]) -> Result<Self, KeyError> {
        let key = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, seed.as_bytes()), secrets);
        Ok(Self {
            signing: EncodingKey::from_secret(key.as_ref())?,
            checker: Checker::new(keys::secret_key(key.as_ref())?),
        })
    }
}

#[derive(Default)]
pub struct TokenVerifier {
    pub expectations: Expectations,
    /// Then tokens of the secret key are the operator's own, and need meet no expectation.
    pub has_provider: bool,
    secret: Option<Checker>,
    public: Option<Checker>,
    provided: RwLock<Vec<(Option<String>, Checker)>>,
}

impl TokenVerifier {
    /// Takes raw HMAC key bytes.
    pub fn add_secret_key(&mut self, bytes: &[u8]) -> Result<(), KeyError> {
        keys::secret_key(bytes).map(|key| self.secret = Some(Checker::new(key)))
    }

    /// Takes an RSA or ECDSA key, as PEM or DER.
    pub fn add_public_key(&mut self, bytes: &[u8]) -> Result<(), KeyError> {
        keys::public_key(bytes).map(|key| self.public = Some(Checker::new(key)))
    }

    /// Takes a JWKS in place of the last. Answers whether any key has gone.
    pub fn provide_keys(&self, json: &[u8]) -> Result<bool, KeyError> {
        let keys = keys::key_set(json)?.into_iter().map(|(id, key)| (id, Checker::new(key))).collect();
        let earlier = std::mem::replace(&mut *self.provided.write(), keys);
        Ok(earlier.iter().any(|(id, _)| id.as_ref().is_some_and(|id| !self.has_key(id))))
    }

    pub fn has_key(&self, id: &str) -> bool {
        self.provided.read().iter().any(|(own, _)| own.as_deref() == Some(id))
    }

    pub fn verify(&self, token: &str, now: Timestamp) -> Result<Identity, TokenError> {
        let named = jsonwebtoken::decode_header(token).map_err(|_| TokenError::Malformed)?.kid;
        let (provided, plain) = (self.provided.read(), Expectations::default());
        let of_secret = if self.has_provider { &plain } else { &self.expectations };
        let own = self.secret.iter().map(|it| (&None, it, of_secret));
        let own = own.chain(self.public.iter().map(|it| (&None, it, &self.expectations)));
        let fitting = provided.iter().filter(|(id, _)| named.is_none() || id.is_none() || *id == named);
        for (key_id, checker, expectations) in own.chain(fitting.map(|(id, it)| (id, it, &self.expectations))) {
            match checker.claims(token) {
                Err(TokenError::Signature) => {}
                claims => return Ok(Identity { key_id: key_id.clone(), ..expectations.check(claims?, now)? }),
            }
        }
        Err(TokenError::Signature)
    }
}

impl Expectations {
    fn check(&self, Claims { exp, nbf, iat, others }: Claims, now: Timestamp) -> Result<Identity, TokenError> {
        let [expires, start, issued] = [exp, nbf, iat].map(|it| it.map(|seconds| Timestamp((seconds * 1000.0) as u64)));
        let claims = Value::Object(others);
        let is_for = |own: &String| {
            claims["aud"] == *own || claims["aud"].as_array().is_some_and(|all| all.iter().any(|it| it == own))
        };
        match () {
            () if expires.is_some_and(|expires| expires <= now) => return Err(TokenError::Expired),
            () if start.is_some_and(|start| now < start) => return Err(TokenError::Premature),
            () if self.issuer.as_ref().is_some_and(|issuer| claims["iss"] != *issuer) => {
                return Err(TokenError::Issuer);
            }
            () if !self.audience.as_ref().is_none_or(is_for) => return Err(TokenError::Audience),
            () => {}
        }
        let name = self.role_claim.as_deref().unwrap_or("sub");
        let claim = claims.get(name).unwrap_or_else(|| name.split('.').fold(&claims, |within, part| &within[part]));
        let role = claim.as_str().or(claim[0].as_str()).unwrap_or_default();
        check_label("role", role).map_err(|error| TokenError::Role(name.into(), error))?;
        let ids = Vec::from_iter(claims.get("jti").map(|id| id.as_str().map_or_else(|| id.to_string(), str::to_owned)));
        Ok(Identity { role: role.to_owned(), expires, issued, ids, ..Identity::default() })
    }
}

pub(crate) fn new_id() -> String {
    format!("{:032x}", rand::random::<u128>())
}

/// Signs with HS256. The token lasts at least its lifetime, and less than a second more.
pub fn create_token(secret: &[u8], role: &str, now: Timestamp, lifetime: Option<Duration>) -> Result<String, KeyError> {
    keys::secret_key(secret)?;
    let mut claims = json!({ "sub": role, "iat": now.0 / 1000, "jti": new_id() });
    if let Some(lifetime) = lifetime {
        claims["exp"] = now.after(lifetime).0.div_ceil(1000).into();
    }
    Ok(jsonwebtoken::encode(&Header::default(), &claims, &EncodingKey::from_secret(secret)?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &[u8] = b"\xef\xbb\xbf a key of any bytes, even these\r\n";
    const NOW: Timestamp = Timestamp(1_000_000);

    fn verify(claims: &Value, secret: &[u8]) -> Result<String, TokenError> {
        let token = jsonwebtoken::encode(&Header::default(), claims, &EncodingKey::from_secret(secret).unwrap());
        let mut verifier = TokenVerifier::default();
        verifier.add_secret_key(SECRET).unwrap();
        verifier.verify(&token.unwrap(), NOW).map(|identity| identity.role)
    }

    #[test]
    fn only_the_subject_is_required() {
        for claims in [json!({"sub": "a"}), json!({"sub": "a", "aud": "other", "exp": 1000.5, "nbf": 1000})] {
            assert_eq!(verify(&claims, SECRET), Ok("a".into()), "{claims}");
        }
        assert!(matches!(verify(&json!({"exp": 2000}), SECRET), Err(TokenError::Role(..))));
    }

    #[test]
    fn times_and_signatures_have_no_leeway() {
        assert_eq!(verify(&json!({"sub": "a", "exp": 1000}), SECRET), Err(TokenError::Expired));
        assert_eq!(verify(&json!({"sub": "a", "exp": -1}), SECRET), Err(TokenError::Expired));
        assert_eq!(verify(&json!({"sub": "a", "exp": "soon"}), SECRET), Err(TokenError::Malformed));
        assert_eq!(verify(&json!({"sub": "a", "nbf": 1001}), SECRET), Err(TokenError::Premature));
        assert_eq!(verify(&json!({"sub": "a"}), SECRET.trim_ascii_end()), Err(TokenError::Signature));
    }

    #[test]
    fn an_unsigned_token_is_refused() {
        let mut verifier = TokenVerifier::default();
        verifier.add_secret_key(SECRET).unwrap();
        // {"alg":"none"} and {"sub":"admin"}
        assert_eq!(verifier.verify("eyJhbGciOiJub25lIn0.eyJzdWIiOiJhZG1pbiJ9.", NOW), Err(TokenError::Malformed));
    }
}
