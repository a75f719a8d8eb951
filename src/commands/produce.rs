//! `geminga produce`

use std::{
    collections::VecDeque,
    ffi::OsString,
    fs::File,
    io::{self, IsTerminal, Read},
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use geminga_client::{ClientError, Outgoing, Producer, Receipt};
use geminga_protocol::{Properties, TopicName};

use super::{
    BrokerFlags,
    lines::{self, Format, Lines},
};
use crate::{process::note, values};

const UNANSWERED_MESSAGES_MAX: u64 = 4096;
const UNANSWERED_BYTES_MAX: usize = 8 << 20;

#[derive(Args)]
pub(super) struct Flags {
    /// persistent://tenant/namespace/topic, or a name in public/default
    topic: TopicName,
    /// A message to send; repeatable
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true, conflicts_with = "file")]
    message: Vec<OsString>,
    /// Send each line of this file [default: standard input]
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// Send the input whole, byte for byte, as one message
    #[arg(long)]
    raw: bool,
    /// Cut lines at line feeds and change nothing else: keep carriage returns and any byte-order mark
    #[arg(long, conflicts_with_all = ["raw", "message"])]
    exact: bool,
    /// The input is JSON Lines: check each line, and leave out blank ones
    #[arg(long, conflicts_with_all = ["raw", "exact", "message"])]
    jsonl: bool,
    /// The input is JSON Lines, and this field of each is its key; dots lead into objects
    #[arg(long, value_name = "FIELD", conflicts_with_all = ["raw", "exact", "message", "key"])]
    key_field: Option<String>,
    /// The key of every message
    #[arg(short, long)]
    key: Option<String>,
    /// A property of every message; repeatable
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = values::property)]
    property: Vec<(String, String)>,
    #[command(flatten)]
    broker: BrokerFlags,
}

pub(super) async fn run(flags: Flags) -> anyhow::Result<()> {
    // Opened first, so that a wrong path creates no topic.
    let input: Box<dyn Read + Send> = match flags.file.filter(|path| path.as_os_str() != "-") {
        Some(path) => Box::new(open(&path).with_context(|| format!("cannot read {}", path.display()))?),
        None => {
            if flags.message.is_empty() && io::stdin().is_terminal() {
                note("Each line that you type is a message. End with Ctrl-D.");
            }
            Box::new(io::stdin())
        }
    };
    let producer = flags.broker.endpoint()?.producer(&flags.topic, &[]).await?;
    let limit = producer.message_bytes_max();
    let properties = Properties::from_iter(flags.property);
    let template = Outgoing { key: flags.key.as_deref(), properties: Some(&properties), ..Outgoing::default() };
    let mut sending = Sending { producer, template, sizes: Default::default(), bytes: 0, stored: 0, failure: None };
    let payloads = if flags.message.is_empty() {
        let format = match flags.key_field {
            key_field if flags.jsonl || key_field.is_some() => Format::JsonLines { key_field },
            _ if flags.exact => Format::Exact,
            _ => Format::Text,
        };
        Some(if flags.raw { lines::whole(input, limit) } else { lines::lines(input, format, limit) })
    } else {
        let is_small = |message: &OsString| message.len() <= limit;
        ensure!(
            flags.message.iter().all(is_small),
            "a message is too large: the broker's --max-message-size is {limit}"
        );
        flags.message.into_iter().for_each(|message| sending.push(&message.into_vec(), None));
        None
    };

    let lost = sending.send_all(payloads).await.err();
    let Sending { producer, stored, failure, .. } = sending;
    if let Some(error) = failure.or(lost.map(Into::into)) {
        note(format_args!("The broker confirmed {stored} of the {} messages that were sent.", producer.sent()));
        return Err(error);
    }
    note(format_args!("Stored {stored} message{} in {}", if stored == 1 { "" } else { "s" }, flags.topic));
    // Everything is confirmed, whatever becomes of the close.
    producer.close().await.ok();
    Ok(())
}

fn open(path: &Path) -> io::Result<File> {
    if path.is_dir() { Err(io::ErrorKind::IsADirectory.into()) } else { File::open(path) }
}

struct Sending<'a> {
    producer: Producer,
    template: Outgoing<'a>,
    /// Of the unanswered messages.
    sizes: VecDeque<usize>,
    bytes: usize,
    stored: u64,
    /// After the first, nothing more is sent.
    failure: Option<anyhow::Error>,
}

impl Sending<'_> {
    async fn send_all(&mut self, mut input: Option<Lines>) -> Result<(), ClientError> {
        while input.is_some() || self.producer.unanswered() > 0 {
            let has_room = self.producer.unanswered() < UNANSWERED_MESSAGES_MAX && self.bytes < UNANSWERED_BYTES_MAX;
            tokio::select! {
                receipt = self.producer.next() => {
                    let mut next = Some(receipt?);
                    while let Some(receipt) = next {
                        self.count(receipt);
                        next = if self.producer.unanswered() > 0 { self.producer.try_next()? } else { None };
                    }
                }
                Some(read) = async { Some(input.as_mut()?.recv().await) }, if has_room => match read {
                    Some(Ok(lines)) => lines.iter().for_each(|line| self.push(&line.payload, line.key.as_deref())),
                    Some(Err(error)) => self.failure = Some(error.into()),
                    None => input = None,
                },
            }
            input.take_if(|_| self.failure.is_some());
        }
        Ok(())
    }

    fn push(&mut self, payload: &[u8], key: Option<&str>) {
        self.producer.push(Outgoing { payload, key: key.or(self.template.key), ..self.template });
        self.sizes.push_back(payload.len());
        self.bytes += payload.len();
    }

    fn count(&mut self, Receipt { number, outcome }: Receipt) {
        self.bytes -= self.sizes.pop_front().unwrap_or(0);
        match outcome {
            Ok(_) => self.stored += 1,
            Err(reason) => _ = self.failure.get_or_insert_with(|| anyhow!("message {} failed: {reason}", number + 1)),
        }
    }
}
