//! JSON Web Tokens, as Pulsar reads them: the subject is the role, and only it is required.

use std::time::Duration;

use geminga_protocol::{NameError, Timestamp, check_label};
use jsonwebtoken::{DecodingKey, EncodingKey, Header, Validation, errors::ErrorKind};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::keys::{self, Key, KeyError};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Identity {
    pub role: String,
    pub expires: Option<Timestamp>,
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
    #[error("the token's subject must name a role: {0}")]
    Role(#[from] NameError),
}

#[derive(Deserialize)]
struct Claims {
    #[serde(default)]
    sub: Value,
    exp: Option<f64>,
    nbf: Option<f64>,
}

#[derive(Default)]
pub struct TokenVerifier {
    keys: Vec<(DecodingKey, Validation)>,
}

impl TokenVerifier {
    /// Takes raw HMAC key bytes.
    pub fn add_secret_key(&mut self, bytes: &[u8]) -> Result<(), KeyError> {
        keys::secret_key(bytes).map(|key| self.add(key))
    }

    /// Takes an RSA or ECDSA key, as PEM or DER.
    pub fn add_public_key(&mut self, bytes: &[u8]) -> Result<(), KeyError> {
        keys::public_key(bytes).map(|key| self.add(key))
    }

    fn add(&mut self, (key, algorithms): Key) {
        let mut validation = Validation::new(algorithms[0]);
        validation.algorithms = algorithms.to_vec();
        validation.required_spec_claims.clear();
        // Times are checked in `verify`, to the millisecond and with no leeway.
        (validation.validate_exp, validation.validate_nbf, validation.validate_aud) = (false, false, false);
        self.keys.push((key, validation));
    }

    pub fn verify(&self, token: &str, now: Timestamp) -> Result<Identity, TokenError> {
        let algorithm = jsonwebtoken::decode_header(token).map_err(|_| TokenError::Malformed)?.alg;
        let key = self.keys.iter().find(|(_, validation)| validation.algorithms.contains(&algorithm));
        let (key, validation) = key.ok_or(TokenError::Signature)?;
        let decoded = jsonwebtoken::decode::<Claims>(token, key, validation).map_err(|error| match error.kind() {
            ErrorKind::InvalidSignature => TokenError::Signature,
            _ => TokenError::Malformed,
        })?;
        let Claims { sub, exp, nbf } = decoded.claims;
        let time = |seconds: f64| Timestamp((seconds * 1000.0) as u64);
        let expires = exp.map(time);
        if expires.is_some_and(|expires| expires <= now) {
            return Err(TokenError::Expired);
        }
        if nbf.map(time).is_some_and(|start| now < start) {
            return Err(TokenError::Premature);
        }
        let role = sub.as_str().or(sub[0].as_str()).unwrap_or_default();
        check_label("role", role)?;
        Ok(Identity { role: role.to_owned(), expires })
    }
}

/// Signs with HS256. The token lasts at least its lifetime, and less than a second more.
pub fn create_token(secret: &[u8], role: &str, now: Timestamp, lifetime: Option<Duration>) -> Result<String, KeyError> {
    keys::secret_key(secret)?;
    let mut claims = json!({ "sub": role, "iat": now.0 / 1000, "jti": format!("{:032x}", rand::random::<u128>()) });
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
        assert!(matches!(verify(&json!({"exp": 2000}), SECRET), Err(TokenError::Role(_))));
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
