//! Looks at the messages inside an entry, to keep some of them or to publish them elsewhere.

use bytes::Bytes;
use prost::encoding::decode_varint;

use crate::{
    Batch, EXPANDED_BYTES_MAX, Entry, EntryError, EntryRunBuilder, Shape,
    batch::split_message,
    compress,
    proto::{CompressionType, MessageMetadata},
};

/// The numbers of the fields that hold properties and the key.
const IN_ENTRY: (u64, u64) = (4, 6);
const IN_BATCH: (u64, u64) = (1, 2);

/// A message's key and properties, read in place, since a filter may see millions a second.
pub struct Labels<'a> {
    rest: &'a [u8],
    fields: (u64, u64),
}

pub enum Label<'a> {
    Key(&'a [u8]),
    Property(&'a [u8], &'a [u8]),
}

/// The number of the next field, and its bytes unless it is a varint.
fn next_field<'a>(rest: &mut &'a [u8]) -> Option<(u64, &'a [u8])> {
    let key = if rest.is_empty() { return None } else { decode_varint(rest).ok()? };
    let length = match key & 7 {
        0 => decode_varint(rest).map(|_| 0).ok()?,
        1 => 8,
        2 => decode_varint(rest).ok()?.try_into().ok()?,
        5 => 4,
        _ => return None,
    };
    Some((key >> 3, rest.split_off(..length)?))
}

impl<'a> Iterator for Labels<'a> {
    type Item = Label<'a>;

    fn next(&mut self) -> Option<Label<'a>> {
        loop {
            let (number, mut bytes) = next_field(&mut self.rest)?;
            if number == self.fields.1 {
                return Some(Label::Key(bytes));
            }
            if number == self.fields.0 {
                let (mut name, mut value): (&[u8], &[u8]) = (&[], &[]);
                while let Some(field) = next_field(&mut bytes) {
                    match field {
                        (1, text) => name = text,
                        (2, text) => value = text,
                        _ => {}
                    }
                }
                return Some(Label::Property(name, value));
            }
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Sifted {
    All,
    Nothing,
    /// A smaller batch. Clients cannot be trusted to leave out, or to acknowledge, a part of one.
    Some(Entry),
}

/// A message, or a chunk of one, that can be published on its own.
pub struct Unpacked {
    /// In its batch.
    pub index: Option<u32>,
    pub metadata: MessageMetadata,
    pub payload: Bytes,
}

/// Compresses a payload as the metadata says.
fn pack(metadata: &mut MessageMetadata, plain: Bytes) -> Result<Bytes, EntryError> {
    metadata.uncompressed_size = Some(plain.len() as u32);
    Ok(match metadata.compression() {
        CompressionType::None => plain,
        codec => compress(codec, &plain)?.into(),
    })
}

impl Entry {
    /// What cannot be read, such as an encrypted batch, is kept.
    pub fn sift(&self, shape: Shape, keeps: impl Fn(Labels<'_>) -> bool) -> Sifted {
        match (shape, self.split()) {
            (Shape::Batch(size), _) => self.sift_batch(size, keeps).unwrap_or(Sifted::All),
            (_, Some((rest, _))) if !keeps(Labels { rest, fields: IN_ENTRY }) => Sifted::Nothing,
            _ => Sifted::All,
        }
    }

    fn sift_batch(&self, size: u32, keeps: impl Fn(Labels<'_>) -> bool) -> Option<Sifted> {
        let mut metadata = MessageMetadata::default();
        let payload = self.open(&mut metadata, EXPANDED_BYTES_MAX).ok()?;
        let (mut rest, mut kept) = (metadata.encryption_keys.is_empty().then_some(&payload[..])?, Vec::new());
        for _ in 0..size {
            let (own, _, later) = split_message(rest)?;
            kept.extend(keeps(Labels { rest: own, fields: IN_BATCH }).then(|| &rest[..rest.len() - later.len()]));
            rest = later;
        }
        if kept.is_empty() || kept.len() == size as usize {
            return Some(if kept.is_empty() { Sifted::Nothing } else { Sifted::All });
        }
        Self::batch_of(metadata, kept.len(), kept.concat()).map(Sifted::Some)
    }

    pub(crate) fn batch_of(mut metadata: MessageMetadata, size: usize, plain: Vec<u8>) -> Option<Self> {
        metadata.batch_size = Some(size as i32);
        let (payload, mut builder) = (pack(&mut metadata, plain.into()).ok()?, EntryRunBuilder::default());
        builder.push(&metadata, &payload);
        builder.take()?.entries().next()
    }

    /// The chosen messages of a batch. Any other entry, and a batch that cannot be read, is given whole.
    pub fn unpack(&self, is_chosen: impl Fn(u32) -> bool) -> Result<Vec<Unpacked>, EntryError> {
        let mut metadata = MessageMetadata::default();
        let payload = self.read(&mut metadata)?;
        let is_batch = metadata.batch_size.is_some() && metadata.encryption_keys.is_empty();
        let messages = is_batch.then(|| self.unpack_batch(is_chosen).ok()).flatten();
        Ok(messages.unwrap_or_else(|| vec![Unpacked { index: None, metadata, payload }]))
    }

    fn unpack_batch(&self, is_chosen: impl Fn(u32) -> bool) -> Result<Vec<Unpacked>, EntryError> {
        let (mut metadata, mut messages) = (MessageMetadata::default(), Vec::new());
        let payload = self.open(&mut metadata, EXPANDED_BYTES_MAX)?;
        let mut batch = Batch::new(&metadata, payload)?;
        (metadata.batch_size, metadata.highest_sequence_id) = (None, None);
        while let Some((index, plain)) = batch.next_message(&mut metadata) {
            if is_chosen(index) {
                let payload = pack(&mut metadata, plain?)?;
                messages.push(Unpacked { index: Some(index), metadata: metadata.clone(), payload });
            }
        }
        Ok(messages)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Holds "a" with no key, "bc" with the key k, and "d" with the property p=v.
    fn batch(codec: CompressionType) -> Entry {
        let plain = b"\0\0\0\x02\x18\x01a\0\0\0\x05\x12\x01k\x18\x02bc\0\0\0\x0a\x0a\x06\x0a\x01p\x12\x01v\x18\x01d";
        let mut metadata =
            MessageMetadata { batch_size: Some(3), compression: Some(codec.into()), ..Default::default() };
        let (payload, mut builder) =
            (pack(&mut metadata, Bytes::from_static(plain)).unwrap(), EntryRunBuilder::default());
        builder.push(&metadata, &payload);
        builder.take().unwrap().entries().next().unwrap()
    }

    #[test]
    fn a_sifted_batch_holds_just_what_was_kept() {
        for codec in [CompressionType::None, CompressionType::Zstd] {
            let entry = batch(codec);
            assert_eq!(entry.sift(entry.shape(), |_| true), Sifted::All);
            assert_eq!(entry.sift(entry.shape(), |_| false), Sifted::Nothing);
            let is_wanted = |label: Label<'_>| matches!(label, Label::Key(b"k") | Label::Property(b"p", b"v"));
            let Sifted::Some(smaller) = entry.sift(entry.shape(), |labels| labels.into_iter().any(is_wanted)) else {
                panic!()
            };
            let plain = |it: Unpacked| crate::expand(&it.metadata, it.payload, 9).unwrap();
            assert_eq!(Vec::from_iter(smaller.unpack(|_| true).unwrap().into_iter().map(plain)), ["bc", "d"]);
        }
    }
}
