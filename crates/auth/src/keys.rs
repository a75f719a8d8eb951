//! Reads the keys that tokens are signed with.

use jsonwebtoken::{
    Algorithm, DecodingKey,
    jwk::{AlgorithmParameters, EllipticCurve, Jwk, PublicKeyUse},
};
use serde::Deserialize;
use spki::{ObjectIdentifier, SubjectPublicKeyInfoRef};

const SECRET_BYTES_MIN: usize = 32;
/// The encoded size of the smallest key with a modulus of 2048 bits.
const RSA_KEY_BYTES_MIN: usize = 268;
const RSA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.1");
const CURVE_P256: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.3.1.7");
const CURVE_P384: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.132.0.34");
const RSA_ALGORITHMS: &[Algorithm] =
    &[Algorithm::RS256, Algorithm::RS384, Algorithm::RS512, Algorithm::PS256, Algorithm::PS384, Algorithm::PS512];

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("the secret key has {0} bytes and needs at least {SECRET_BYTES_MIN}; make one with `geminga token keygen`")]
    ShortSecret(usize),
    #[error("that is a public key, which is no secret; pass it with --token-public-key")]
    PublicAsSecret,
    #[error("expected an X.509 public key as DER, or as PEM that begins with BEGIN PUBLIC KEY, but {0}")]
    NotPublic(String),
    #[error("the public key must be RSA of at least 2048 bits, or ECDSA on P-256 or P-384")]
    Unsupported,
    #[error("expected a JSON object with a list of keys: {0}")]
    NotASet(#[from] serde_json::Error),
    #[error(transparent)]
    Library(#[from] jsonwebtoken::errors::Error),
}

/// A key, and the algorithms that it may verify.
pub(crate) type Key = (DecodingKey, &'static [Algorithm]);

pub fn generate_secret_key() -> [u8; SECRET_BYTES_MIN] {
    rand::random()
}

/// The bytes are the key, as they are: trimming or decoding them would change it.
pub(crate) fn secret_key(bytes: &[u8]) -> Result<Key, KeyError> {
    if bytes.len() < SECRET_BYTES_MIN {
        return Err(KeyError::ShortSecret(bytes.len()));
    }
    // Anyone who had the public key could otherwise sign tokens.
    if public_key(bytes).is_ok() {
        return Err(KeyError::PublicAsSecret);
    }
    Ok((DecodingKey::from_secret(bytes)?, &[Algorithm::HS256, Algorithm::HS384, Algorithm::HS512]))
}

pub(crate) fn public_key(bytes: &[u8]) -> Result<Key, KeyError> {
    let Ok(pem) = pem::parse(bytes) else { return der_public_key(bytes) };
    match pem.tag() {
        "PUBLIC KEY" => der_public_key(pem.contents()),
        "RSA PUBLIC KEY" => rsa_key(pem.contents()),
        other => Err(KeyError::NotPublic(format!("found a {other}"))),
    }
}

fn der_public_key(der: &[u8]) -> Result<Key, KeyError> {
    let info = SubjectPublicKeyInfoRef::try_from(der).map_err(|error| KeyError::NotPublic(error.to_string()))?;
    let key = info.subject_public_key.raw_bytes();
    match (info.algorithm.oid, info.algorithm.parameters_oid()) {
        (RSA, _) => rsa_key(key),
        (_, Ok(CURVE_P256)) => Ok((DecodingKey::from_ec_der(key), &[Algorithm::ES256])),
        (_, Ok(CURVE_P384)) => Ok((DecodingKey::from_ec_der(key), &[Algorithm::ES384])),
        _ => Err(KeyError::Unsupported),
    }
}

fn rsa_key(pkcs1: &[u8]) -> Result<Key, KeyError> {
    if pkcs1.len() < RSA_KEY_BYTES_MIN {
        return Err(KeyError::Unsupported);
    }
    Ok((DecodingKey::from_rsa_der(pkcs1), RSA_ALGORITHMS))
}

/// The public keys of a JWKS that are for signatures, with their ids. Others, and kinds that are unknown, are left out.
pub(crate) fn key_set(json: &[u8]) -> Result<Vec<(Option<String>, Key)>, KeyError> {
    #[derive(Deserialize)]
    struct Set {
        keys: Vec<serde_json::Value>,
    }

    let read = |value| {
        let jwk: Jwk = serde_json::from_value(value).ok()?;
        let algorithms: &[Algorithm] = match &jwk.algorithm {
            _ if jwk.common.public_key_use.as_ref().is_some_and(|it| *it != PublicKeyUse::Signature) => return None,
            AlgorithmParameters::RSA(_) => RSA_ALGORITHMS,
            AlgorithmParameters::EllipticCurve(key) if key.curve == EllipticCurve::P256 => &[Algorithm::ES256],
            AlgorithmParameters::EllipticCurve(key) if key.curve == EllipticCurve::P384 => &[Algorithm::ES384],
            AlgorithmParameters::OctetKeyPair(key) if key.curve == EllipticCurve::Ed25519 => &[Algorithm::EdDSA],
            _ => return None,
        };
        let algorithms = match jwk.common.key_algorithm {
            Some(named) => algorithms.chunks(1).find(|it| named.to_string().parse().ok() == Some(it[0]))?,
            None => algorithms,
        };
        Some((jwk.common.key_id.clone(), (DecodingKey::from_jwk(&jwk).ok()?, algorithms)))
    };
    Ok(serde_json::from_slice::<Set>(json)?.keys.into_iter().filter_map(read).collect())
}
