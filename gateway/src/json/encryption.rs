//! End-to-end encryption as JSON. The broker only carries the keys, and never holds one that opens them.

use std::collections::BTreeMap;

use base64::Engine;
use geminga_protocol::{
    BASE64, Properties,
    proto::{KeyValue, MessageMetadata, SealedKey},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::error::{ApiError, ApiResult};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Key {
    key_value: String,
    metadata: Option<Properties>,
}

/// Reads a producer's parameter `encryptionKeys`.
pub(crate) fn keys(parameter: &str) -> ApiResult<Vec<SealedKey>> {
    let read = || {
        // A `+` that was not percent-encoded arrives as a space.
        let keys: BTreeMap<String, Key> =
            serde_json::from_slice(&BASE64.decode(parameter.replace(' ', "+")).ok()?).ok()?;
        let sealed = |(name, Key { key_value, metadata })| {
            let properties = metadata.into_iter().flatten().map(|(key, value)| KeyValue { key, value }).collect();
            Some(SealedKey { name, value: BASE64.decode(key_value).ok()?, properties })
        };
        keys.into_iter().map(sealed).collect::<Option<Vec<_>>>().filter(|keys| !keys.is_empty())
    };
    let reason = r#"encryptionKeys must be base64 of {"NAME": {"keyValue": BASE64}}; the broker does not encrypt"#;
    read().ok_or_else(|| ApiError::bad_request(reason))
}

/// What a consumer needs to decrypt a payload.
pub(super) fn context(metadata: &MessageMetadata) -> serde_json::Value {
    let key = |sealed: &SealedKey| {
        let metadata = Some(sealed.properties.iter().map(|pair| (pair.key.clone(), pair.value.clone())).collect());
        (sealed.name.clone(), Key { key_value: BASE64.encode(&sealed.value), metadata })
    };
    json!({
        "keys": BTreeMap::from_iter(metadata.encryption_keys.iter().map(key)),
        "param": BASE64.encode(metadata.encryption_nonce()),
        "compressionType": metadata.compression().as_str_name(),
        "uncompressedMessageSize": metadata.uncompressed_size(),
        "batchSize": metadata.batch_size,
        "encrypted": true,
    })
}
