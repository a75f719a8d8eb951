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

/// Allocates `size` bytes and no more, whatever the input claims. The caller bounds `size`.
pub(crate) fn decompress(codec: CompressionType, packed: &[u8], size: usize) -> Result<Vec<u8>, CompressionError> {
    let run = || -> Result<Vec<u8>, AnyError> {
        let mut plain = vec![0; size];
        let written = match codec {
            CompressionType::None => return Ok(packed.to_vec()),
            CompressionType::Lz4 => lz4_flex::block::decompress_into(packed, &mut plain)?,
            // Java's stream has no final block, so read the stated size and do not wait for the end.
            CompressionType::Zlib => flate2::bufread::ZlibDecoder::new(packed).read_exact(&mut plain).map(|()| size)?,
            CompressionType::Zstd => zstd::bulk::decompress_to_buffer(packed, &mut plain)?,
            CompressionType::Snappy => snap::raw::Decoder::new().decompress(packed, &mut plain)?,
        };
        if written != size {
            return Err(format!("it holds {written} bytes, not the stated {size}").into());
        }
        Ok(plain)
    };
    run().map_err(|cause| CompressionError { codec, cause: cause.to_string() })
}
