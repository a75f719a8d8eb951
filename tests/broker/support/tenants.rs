//! A broker that asks for tokens, with two tenants.

use aws_lc_rs::{
    encoding::AsDer,
    rsa::{KeyPair as RsaKeyPair, KeySize},
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair},
};
use base64::Engine;
use geminga_auth::create_token;
use geminga_client::ClientError;
use geminga_protocol::{BASE64, Timestamp};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{Broker, Client, Frames};

pub(crate) const SECRET: &[u8] = b"thirty-two bytes or more, \r\n\xff of any kind\n";

pub(crate) async fn start_with_key(flag: &str, key: &[u8], flags: &[&str]) -> Broker {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, key).unwrap();
    let mut broker = Broker::start(&[&[flag, file.path().to_str().unwrap()], flags].concat()).await;
    broker.key_file = Some(file);
    broker
}

pub(crate) fn as_role(broker: &Broker, role: &str) -> Client {
    broker.with_token(&create_token(SECRET, role, Timestamp::now(), None).unwrap())
}

/// The tenants `shop` and `rival`, each with an admin and a namespace `eu` with a topic `orders`.
pub(crate) async fn two_tenants(flags: &[&str]) -> Broker {
    let broker = start_with_key("--token-secret-key", SECRET, flags).await;
    for tenant in ["shop", "rival"] {
        let info = json!({"adminRoles": [format!("{tenant}-admin")], "allowedClusters": ["standalone"]});
        as_role(&broker, "admin").admin("PUT", &format!("tenants/{tenant}"), info).await;
        let admin = as_role(&broker, &format!("{tenant}-admin"));
        admin.admin("PUT", &format!("namespaces/{tenant}/eu"), Value::Null).await;
        admin.admin("PUT", &format!("persistent/{tenant}/eu/orders/subscription/billing"), Value::Null).await;
    }
    broker
}

pub(crate) async fn status(client: &Client, method: &str, path: &str) -> u16 {
    if !path.starts_with("/ws/") {
        return client.request(method, path, Value::Null).await.0;
    }
    match client.endpoint.socket(path).await {
        Ok(socket) => socket.close().await.map(|()| 101).unwrap(),
        Err(ClientError::Refused { status, .. }) => status,
        Err(error) => panic!("{path}: {error}"),
    }
}

pub(crate) fn pem(tag: &str, der: &[u8]) -> Vec<u8> {
    format!("-----BEGIN {tag}-----\r\n{}\r\n-----END {tag}-----\r\n", BASE64.encode(der)).into_bytes()
}

pub(crate) fn key_pair(algorithm: Algorithm) -> (EncodingKey, Vec<u8>) {
    if algorithm == Algorithm::RS256 {
        let pair = RsaKeyPair::generate(KeySize::Rsa2048).unwrap();
        let private = EncodingKey::from_rsa_pem(&pem("PRIVATE KEY", pair.as_der().unwrap().as_ref()));
        (private.unwrap(), pair.public_key().as_der().unwrap().as_ref().to_vec())
    } else {
        let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
        let private = EncodingKey::from_ec_pem(&pem("PRIVATE KEY", pair.to_pkcs8v1().unwrap().as_ref()));
        (private.unwrap(), pair.public_key().as_der().unwrap().as_ref().to_vec())
    }
}

pub(crate) fn token_with(claims: &Value) -> String {
    jsonwebtoken::encode(&Header::default(), claims, &EncodingKey::from_secret(SECRET).unwrap()).unwrap()
}

/// Answers with the token and its id.
pub(crate) async fn narrowed(issuer: &Client, request: Value) -> (String, Value) {
    let (status, answer) = issuer.request("POST", "/api/v1/tokens", request).await;
    assert_eq!(status, 200, "{answer}");
    (answer["token"].as_str().unwrap().into(), answer["jti"].clone())
}

/// `target` is the role, and what follows `shop/eu`.
pub(crate) async fn shop_socket(client: &Client, target: &str) -> Frames {
    let joint = if target.contains('?') { '&' } else { '?' };
    let path = format!("/ws/v2/{}{joint}payloadEncoding=text", target.replacen('/', "/persistent/shop/eu/", 1));
    Frames(client.endpoint.socket(&path).await.unwrap())
}
