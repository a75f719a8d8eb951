//! Reads text as editors and shells save it: with a byte-order mark or without, as UTF-8 or as UTF-16.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use encoding_rs_io::DecodeReaderBytesBuilder;

const FILE_BYTES_MAX: u64 = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum TextError {
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error("it is larger than {} MiB", FILE_BYTES_MAX >> 20)]
    TooLarge,
    #[error("line {0} is neither UTF-8 nor UTF-16 with a byte-order mark; save the file as UTF-8")]
    Encoding(usize),
}

/// Input with no byte-order mark passes untouched.
pub(crate) fn decoded<'a>(input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut input = BufReader::new(input);
    // The decoder waits for three bytes, which someone who types a short line would notice.
    Ok(match input.fill_buf()? {
        [0xef | 0xfe | 0xff, ..] => {
            Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input))
        }
        _ => Box::new(input),
    })
}

pub(crate) fn read(path: &Path) -> Result<String, TextError> {
    let mut bytes = Vec::new();
    if decoded(File::open(path)?)?.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes)? as u64 > FILE_BYTES_MAX {
        return Err(TextError::TooLarge);
    }
    let lines = bytes.split_inclusive(|byte| *byte == b'\n').zip(1..);
    lines.map(|(line, number)| text_of(line).ok_or(TextError::Encoding(number))).collect()
}

/// UTF-16 with no mark would pass for UTF-8, but for its zeros.
pub(crate) fn text_of(line: &[u8]) -> Option<&str> {
    str::from_utf8(line).ok().filter(|text| !text.contains('\0'))
}
