//! Cuts a file or standard input into payloads, on a thread of its own, since a terminal may keep it waiting.

use std::io::{self, BufRead, BufReader, Read};

use tokio::sync::mpsc;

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
    #[error("the input is UTF-16, whose lines cannot be cut at a byte; save it as UTF-8, or send it whole with --raw")]
    Utf16,
}

/// An error is the last item.
pub(super) type Payloads = mpsc::Receiver<Result<Vec<Vec<u8>>, InputError>>;

/// Gives each line without its line feed. Every other byte stays, a carriage return too, so that printing the
/// payloads as lines makes the same file.
pub(super) fn lines(input: impl Read + Send + 'static, limit: usize) -> Payloads {
    let (sender, payloads) = mpsc::channel(QUEUED_BATCHES);
    std::thread::spawn(move || {
        let (mut input, mut batch) = (BufReader::with_capacity(READ_BYTES, input), Vec::new());
        for number in 1.. {
            match read_line(&mut input, number, limit) {
                Ok(Some(line)) => batch.push(line),
                end => {
                    sender.blocking_send(Ok(batch))?;
                    return end.err().map_or(Ok(()), |error| sender.blocking_send(Err(error)));
                }
            }
            // The next line may be long in coming, and these do not wait for it.
            if batch.len() == BATCH_LINES_MAX || !input.buffer().contains(&b'\n') {
                sender.blocking_send(Ok(std::mem::take(&mut batch)))?;
            }
        }
        Ok(())
    });
    payloads
}

fn read_line(input: &mut impl BufRead, number: u64, limit: usize) -> Result<Option<Vec<u8>>, InputError> {
    let mut line = Vec::new();
    if input.take(limit as u64 + 1).read_until(b'\n', &mut line)? == 0 {
        return Ok(None);
    }
    line.pop_if(|last| *last == b'\n');
    match line[..] {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] if number == 1 => Err(InputError::Utf16),
        _ if line.len() > limit => Err(InputError::LongLine { line: number, limit }),
        _ => Ok(Some(line)),
    }
}

/// Gives all of the input as one payload.
pub(super) fn whole(input: impl Read + Send + 'static, limit: usize) -> Payloads {
    let (sender, payloads) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        sender.blocking_send(match input.take(limit as u64 + 1).read_to_end(&mut bytes) {
            Ok(size) if size > limit => Err(InputError::TooLarge(limit)),
            read => read.map(|_| vec![bytes]).map_err(Into::into),
        })
    });
    payloads
}
