//! Cuts a file or standard input into messages, on a thread of its own, since a terminal may keep it waiting.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read},
};

use serde_json::value::RawValue;
use tokio::sync::mpsc;

use crate::text_files;

const READ_BYTES: usize = 64 << 10;
const BATCH_LINES_MAX: usize = 256;
const QUEUED_BATCHES: usize = 2;

#[derive(Debug, thiserror::Error)]
pub(super) enum InputError {
    #[error("cannot read the input: {0}")]
    Read(#[from] io::Error),
    #[error("line {line} is too large: the broker's --max-message-size is {limit} bytes")]
    LongLine { line: u64, limit: usize },
    #[error("the input is too large for one message: the broker's --max-message-size is {0} bytes")]
    TooLarge(usize),
    #[error("line {0} {1}")]
    Unfit(u64, String),
}

pub(super) enum Format {
    /// Lines of text, however they end and are encoded.
    Text,
    /// Each byte but a line feed stays, so that printing the payloads as lines makes the same file.
    Exact,
    JsonLines {
        key_field: Option<String>,
    },
}

pub(super) struct Line {
    pub(super) payload: Vec<u8>,
    pub(super) key: Option<String>,
}

/// An error is the last item.
pub(super) type Lines = mpsc::Receiver<Result<Vec<Line>, InputError>>;

pub(super) fn lines(input: impl Read + Send + 'static, format: Format, limit: usize) -> Lines {
    let (sender, lines) = mpsc::channel(QUEUED_BATCHES);
    std::thread::spawn(move || {
        let mut batch = Vec::new();
        let outcome = read_lines(input, &format, limit, &mut batch, |batch| sender.blocking_send(Ok(batch)).is_ok());
        sender.blocking_send(Ok(batch))?;
        outcome.map_or_else(|error| sender.blocking_send(Err(error)), Ok)
    });
    lines
}

/// Stops if `send` fails.
fn read_lines(
    input: impl Read + 'static,
    format: &Format,
    limit: usize,
    batch: &mut Vec<Line>,
    send: impl Fn(Vec<Line>) -> bool,
) -> Result<(), InputError> {
    let is_exact = matches!(format, Format::Exact);
    let mut input =
        BufReader::with_capacity(READ_BYTES, if is_exact { Box::new(input) } else { text_files::decoded(input)? });
    for number in 1.. {
        let mut payload = Vec::new();
        if input.by_ref().take(limit as u64 + "\r\n".len() as u64).read_until(b'\n', &mut payload)? == 0 {
            break;
        }
        if payload.pop_if(|last| *last == b'\n').is_some() && !is_exact {
            payload.pop_if(|last| *last == b'\r');
        }
        if payload.len() > limit {
            return Err(InputError::LongLine { line: number, limit });
        }
        batch.extend(format.read(payload, number).map_err(|cause| InputError::Unfit(number, cause))?);
        // The next line may be long in coming, and these do not wait for it.
        if (batch.len() == BATCH_LINES_MAX || !input.buffer().contains(&b'\n')) && !send(std::mem::take(batch)) {
            break;
        }
    }
    Ok(())
}

impl Format {
    fn read(&self, payload: Vec<u8>, number: u64) -> Result<Option<Line>, String> {
        let key = match self {
            Self::JsonLines { .. } if payload.trim_ascii().is_empty() => return Ok(None),
            Self::JsonLines { key_field } => {
                let text = text_files::text_of(&payload).ok_or("is neither UTF-8 nor UTF-16 with a byte-order mark")?;
                let value = serde_json::from_str(text).map_err(|error| {
                    let cause = error.to_string().replace(" line 1 column ", " column ");
                    format!("is not JSON: {cause}. Each line must be one whole value")
                })?;
                key_field.as_deref().map(|field| key_in(value, field)).transpose()?
            }
            _ if number == 1 && is_utf_16(&payload) => {
                return Err(
                    "is UTF-16, which needs a byte-order mark and no --exact; or send it whole with --raw".into()
                );
            }
            _ => None,
        };
        Ok(Some(Line { payload, key }))
    }
}

/// With no mark, it shows in a zero beside each letter.
fn is_utf_16(line: &[u8]) -> bool {
    let pairs = line.as_chunks().0;
    let has_zeros = |side: usize| pairs.iter().all(|pair: &[u8; 2]| pair[side] == 0 && pair[1 - side] != 0);
    matches!(line, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) || pairs.len() > 1 && (has_zeros(0) || has_zeros(1))
}

fn key_in(value: &RawValue, field: &str) -> Result<String, String> {
    let found = find(value, field).ok_or_else(|| format!("has no field {field:?} for its key"))?.get();
    match found.as_bytes().first() {
        Some(b'"') => serde_json::from_str(found).map_err(|error| format!("has a key that is no text: {error}")),
        Some(b'{' | b'[' | b'n') => Err(format!("needs a string, a number or a boolean in {field:?}, for its key")),
        // As it is written, since a long number would lose digits.
        _ => Ok(found.into()),
    }
}

/// Dots lead into objects, unless a field has the whole name.
fn find<'a>(value: &'a RawValue, path: &str) -> Option<&'a RawValue> {
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(value.get()).ok()?;
    fields.get(path).copied().or_else(|| path.split_once('.').and_then(|(first, rest)| find(fields.get(first)?, rest)))
}

/// Gives all of the input as one message.
pub(super) fn whole(input: impl Read + Send + 'static, limit: usize) -> Lines {
    let (sender, lines) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut payload = Vec::new();
        sender.blocking_send(match input.take(limit as u64 + 1).read_to_end(&mut payload) {
            Ok(size) if size > limit => Err(InputError::TooLarge(limit)),
            read => read.map(|_| vec![Line { payload, key: None }]).map_err(Into::into),
        })
    });
    lines
}
