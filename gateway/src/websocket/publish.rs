//! Turns a producer's frame into a message.

use std::{borrow::Cow, collections::BTreeMap};

use base64::Engine;
use geminga_protocol::{
    BASE64, Timestamp, compress,
    proto::{CompressionType, KeyValue, MessageMetadata},
};
use geminga_routing::Producer;
use prost::Message;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    frames::{self, Context, Scalar},
    parameters::ProducerParameters,
};
use crate::{
    json::{Code, PayloadEncoding, Refusal},
    policies::replicate_to,
    policies::{Demands, ENCRYPTION_REQUIRED},
};

/// For the keys and the properties together.
const METADATA_BYTES_MAX: usize = 64 << 10;
/// What each property counts for beside its text.
const PROPERTY_OVERHEAD_BYTES: usize = 8;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PublishFrame<'a, P> {
    #[serde(default)]
    payload: P,
    #[serde(borrow)]
    context: Option<Scalar<'a>>,
    key: Option<Scalar<'a>>,
    ordering_key: Option<Scalar<'a>>,
    properties: Option<BTreeMap<Scalar<'a>, Scalar<'a>>>,
    event_time: Option<Scalar<'a>>,
    sequence_id: Option<i64>,
    partition: Option<u32>,
    replication_clusters: Option<Vec<String>>,
    disable_replication: Option<bool>,
    deliver_at: Option<i64>,
    deliver_after_ms: Option<i64>,
    /// These three describe a payload that the client has encrypted.
    encryption_param: Option<Scalar<'a>>,
    compression_type: Option<Scalar<'a>>,
    uncompressed_message_size: Option<u32>,
}

/// A payload as a frame holds it. The default is that of a frame with none.
trait Payload: Default {
    fn text(&self) -> Option<&str>;
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl Payload for Option<Text<'_>> {
    fn text(&self) -> Option<&str> {
        self.as_ref().map(|Text(text)| text.as_ref())
    }
}

/// Any JSON value, and so `null` too.
#[derive(Default, Deserialize)]
#[serde(from = "&'a RawValue")]
struct Json<'a>(#[serde(borrow)] Option<&'a RawValue>);

impl<'a> From<&'a RawValue> for Json<'a> {
    fn from(value: &'a RawValue) -> Self {
        Self(Some(value))
    }
}

impl Payload for Json<'_> {
    fn text(&self) -> Option<&str> {
        self.0.map(RawValue::get)
    }
}

pub(super) struct Publisher {
    pub(super) demands: Demands,
    encoding: PayloadEncoding,
    compression: CompressionType,
    next_sequence_id: u64,
    /// These two are kept to be used again.
    metadata: MessageMetadata,
    decoded: Vec<u8>,
}

impl Publisher {
    pub(super) fn new(
        demands: Demands,
        parameters: &ProducerParameters,
        last_stored: Option<u64>,
        encoding: PayloadEncoding,
    ) -> Self {
        let ProducerParameters { options, compression, first_sequence_id, encryption_keys } = parameters;
        // Ciphertext does not compress.
        let compression = if encryption_keys.is_empty() { *compression } else { CompressionType::None };
        let mut metadata = MessageMetadata { producer_name: options.spec.name.clone(), ..MessageMetadata::default() };
        metadata.compression = (compression != CompressionType::None).then_some(compression.into());
        metadata.encryption_keys.clone_from(encryption_keys);
        let next_sequence_id = first_sequence_id.or(last_stored.map(|id| id + 1)).unwrap_or(0);
        Self { demands, encoding, compression, next_sequence_id, metadata, decoded: Vec::new() }
    }

    /// Sets what holds for the frames that follow.
    pub(super) fn begin(&mut self, now: Timestamp) {
        self.metadata.publish_time = now.0;
    }

    /// The next frame may be long in coming.
    pub(super) fn end(&mut self) {
        (self.decoded, self.metadata.properties) = Default::default();
    }

    /// `raw` is the payload of a binary frame.
    pub(super) fn publish(
        &mut self,
        frame: &str,
        raw: Option<&[u8]>,
        producer: &mut Producer<Option<Context>>,
    ) -> Result<(), (Refusal, Option<Context>)> {
        let result = match self.encoding {
            PayloadEncoding::Json => self.push::<Json<'_>>(frames::parse(frame)?, raw, producer),
            _ => self.push::<Option<Text<'_>>>(frames::parse(frame)?, raw, producer),
        };
        self.decoded.clear();
        result
    }

    fn push<P: Payload>(
        &mut self,
        mut frame: PublishFrame<'_, P>,
        raw: Option<&[u8]>,
        producer: &mut Producer<Option<Context>>,
    ) -> Result<(), (Refusal, Option<Context>)> {
        let context = frames::checked_context(frame.context.take()).map_err(|refusal| (refusal, None))?;
        let (payload, partition) = (std::mem::take(&mut frame.payload), frame.partition);
        let prepared = self.describe(frame).and_then(|()| {
            let (payload, is_base64) = match (payload.text(), raw) {
                (Some(text), None) => (text.as_bytes(), self.encoding == PayloadEncoding::Base64),
                (None, Some(raw)) => (raw, false),
                (None, None) => return Err(Code::BadField.because("the frame has no payload")),
                (Some(_), Some(_)) => return Err(Code::BadField.because("a binary frame's header takes no payload")),
            };
            let lane = producer.route(self.metadata.partition_key.as_deref(), partition, self.metadata.sequence_id);
            let (lane, as_sent) =
                (lane.map_err(|error| Code::BadField.because(error))?, self.pack(payload, is_base64)?);
            let fits =
                self.demands.check_entry_size(self.metadata.encoded_len() + as_sent.unwrap_or(&self.decoded).len());
            fits.map(|()| (lane, as_sent)).map_err(|reason| Code::Broker.because(reason))
        });
        match prepared {
            Ok((lane, as_sent)) => {
                producer.push(lane, &self.metadata, as_sent.unwrap_or(&self.decoded), context);
                self.next_sequence_id = self.metadata.sequence_id + 1;
                Ok(())
            }
            Err(refusal) => Err((refusal, context)),
        }
    }

    /// Answers with the bytes to store if they are the frame's own, and otherwise leaves them in `decoded`.
    fn pack<'a>(&mut self, payload: &'a [u8], is_base64: bool) -> Result<Option<&'a [u8]>, Refusal> {
        let as_sent = (!is_base64).then_some(payload);
        if is_base64 {
            let decoded = BASE64.decode_vec(payload, &mut self.decoded);
            decoded.map_err(|error| Code::BadField.because(format!("the payload is not base64: {error}")))?;
        }
        let plain = as_sent.unwrap_or(&self.decoded);
        self.demands.check_payload_size(plain.len()).map_err(|reason| Code::Broker.because(reason))?;
        self.metadata.uncompressed_size.get_or_insert(plain.len() as u32);
        if self.compression == CompressionType::None {
            return Ok(as_sent);
        }
        self.decoded = compress(self.compression, plain).map_err(|error| Code::Broker.because(error))?;
        Ok(None)
    }

    fn describe_encryption<P>(&mut self, frame: &PublishFrame<'_, P>) -> Result<(), Refusal> {
        let metadata = &mut self.metadata;
        metadata.uncompressed_size = None;
        match (metadata.encryption_keys.is_empty(), &frame.encryption_param) {
            (true, _) if self.demands.needs_encryption => Err(Code::Broker.because(ENCRYPTION_REQUIRED)),
            (true, Some(_)) => Err(Code::BadField.because("encryptionParam needs a producer with encryptionKeys")),
            (true, None) => Ok(()),
            (false, nonce) => {
                let nonce = BASE64.decode(nonce.as_ref().map_or("", |Scalar(text)| text));
                metadata.encryption_nonce =
                    Some(nonce.map_err(|error| Code::BadField.because(format!("encryptionParam: {error}")))?);
                let codec =
                    CompressionType::from_str_name(frame.compression_type.as_ref().map_or("NONE", |Scalar(name)| name));
                metadata
                    .set_compression(codec.ok_or_else(|| Code::BadField.because("compressionType names no codec"))?);
                metadata.uncompressed_size = frame.uncompressed_message_size;
                Ok(())
            }
        }
    }

    fn describe<P>(&mut self, frame: PublishFrame<'_, P>) -> Result<(), Refusal> {
        let due =
            self.demands.due_time(frame.deliver_at, frame.deliver_after_ms, Timestamp(self.metadata.publish_time));
        self.metadata.deliver_at = due.map_err(|reason| Code::Broker.because(reason))?;
        self.describe_encryption(&frame)?;
        let (properties, clusters) =
            (frame.properties.unwrap_or_default(), replicate_to(frame.replication_clusters, frame.disable_replication));
        let bytes = properties.iter().map(|(key, value)| key.0.len() + value.0.len() + PROPERTY_OVERHEAD_BYTES);
        let bytes = bytes.chain(clusters.iter().map(|cluster| cluster.len() + PROPERTY_OVERHEAD_BYTES));
        if bytes.chain(frame.key.iter().chain(&frame.ordering_key).map(|key| key.0.len())).sum::<usize>()
            > METADATA_BYTES_MAX
        {
            return Err(
                Code::Broker.because(format!("the keys and properties take more than {METADATA_BYTES_MAX} bytes"))
            );
        }
        let event_time = frame.event_time.map(|Scalar(text)| text.parse::<Timestamp>()).transpose();
        let event_time = event_time.map_err(|error| Code::BadField.because(format!("eventTime: {error}")))?;
        let metadata = &mut self.metadata;
        metadata.event_time = event_time.map(|time| time.0);
        // Pulsar's own class for this frame has -1 for none.
        metadata.sequence_id = frame.sequence_id.and_then(|id| id.try_into().ok()).unwrap_or(self.next_sequence_id);
        metadata.partition_key = frame.key.map(|Scalar(key)| key.into_owned());
        metadata.ordering_key = frame.ordering_key.map(|Scalar(key)| key.into_owned().into_bytes());
        let pair =
            |(Scalar(key), Scalar(value)): (Scalar<'_>, Scalar<'_>)| KeyValue { key: key.into(), value: value.into() };
        metadata.properties = properties.into_iter().map(pair).collect();
        metadata.replicate_to = clusters;
        Ok(())
    }
}
