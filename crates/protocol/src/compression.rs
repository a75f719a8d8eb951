//! Pulsar's four payload codecs.

use std::io::{Read, Write};

use crate::proto::CompressionType;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{} failed: {cause}", codec.as_str_name())]
pub struct CompressionError {
    codec: CompressionType,
    cause: String,
}

type AnyError = Box<dyn std::error::Error>;

pub fn compress(codec: CompressionType, plain: &[u8]) -> Result<Vec<u8>, CompressionError> {
    let run = || -> Result<Vec<u8>, AnyError> {
        Ok(match codec {
            CompressionType::None => plain.to_vec(),
            CompressionType::Lz4 => lz4_flex::block::compress(plain),
            CompressionType::Zlib => {
                let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
                encoder.write_all(plain)?;
                encoder.finish()?
            }
            CompressionType::Zstd => zstd::bulk::compress(plain, 0)?,
            CompressionType::Snappy => snap::raw::Encoder::new().compress_vec(plain)?,
        })
    };
    run().map_err(|cause| CompressionError { codec, cause: cause.to_string() })
}

/// No LZ4 or Snappy block expands by more.
const BLOCK_RATIO_MAX: usize = 256;
/// Four bytes of Zstandard can stand for a block of 128 KiB.
const ZSTD_RATIO_MAX: usize = 32 << 10;
/// Starts Snappy's framed format, which the Rust client writes where the others write a bare block.
const SNAPPY_STREAM: &[u8] = b"\xff\x06\0\0sNaPpY";

/// Takes memory only for what the input can really expand to, and never for more than `size`.
pub(crate) fn decompress(codec: CompressionType, packed: &[u8], size: usize) -> Result<Vec<u8>, CompressionError> {
    let possible = size.min(packed.len().saturating_mul(BLOCK_RATIO_MAX));
    // Java's zlib stream has no final block, so the stated size is read, and the end is not waited for.
    let read_stream = |stream: &mut dyn Read| -> Result<Vec<u8>, AnyError> {
        let mut plain = Vec::with_capacity(possible);
        stream.take(size as u64).read_to_end(&mut plain)?;
        Ok(plain)
    };
    let read_block = |expand: &dyn Fn(&mut [u8]) -> Result<usize, AnyError>| -> Result<Vec<u8>, AnyError> {
        let mut plain = vec![0; possible];
        let written = expand(&mut plain)?;
        plain.truncate(written);
        Ok(plain)
    };
    let run = || -> Result<Vec<u8>, AnyError> {
        let plain = match codec {
            CompressionType::None => return Ok(packed.to_vec()),
            CompressionType::Lz4 => read_block(&|plain| Ok(lz4_flex::block::decompress_into(packed, plain)?))?,
            CompressionType::Zlib => read_stream(&mut flate2::bufread::ZlibDecoder::new(packed))?,
            CompressionType::Zstd => {
                // With room reserved and not filled, this needs no window of the size that the frame asks for.
                let mut plain = Vec::with_capacity(size.min(packed.len().saturating_mul(ZSTD_RATIO_MAX)));
                zstd::bulk::Decompressor::new()?.decompress_to_buffer(packed, &mut plain)?;
                plain
            }
            CompressionType::Snappy if packed.starts_with(SNAPPY_STREAM) => {
                read_stream(&mut snap::read::FrameDecoder::new(packed))?
            }
            CompressionType::Snappy => read_block(&|plain| Ok(snap::raw::Decoder::new().decompress(packed, plain)?))?,
        };
        if plain.len() != size {
            return Err(format!("it holds {} bytes, not the stated {size}", plain.len()).into());
        }
        Ok(plain)
    };
    run().map_err(|cause| CompressionError { codec, cause: cause.to_string() })
}
