//! `geminga consume`

use std::io::{self, Write};

use anyhow::{Context, bail, ensure};
use clap::{Args, ValueEnum, builder::PossibleValuesParser};
use geminga_client::{Consumer, Event, Message};
use geminga_protocol::{MessageId, SubscriptionName, SubscriptionType, TopicName};

use super::BrokerFlags;
use crate::process::{StopSignals, note};

const LAST_WRITE_TIME_MAX: std::time::Duration = std::time::Duration::from_secs(2);
const BATCH_BYTES: usize = 64 << 10;
const BATCH_MESSAGES: usize = 256;

#[derive(Args)]
pub(super) struct Flags {
    /// persistent://tenant/namespace/topic, or a name in public/default
    topic: TopicName,
    /// Consume from this subscription, and acknowledge what was printed. Without one, read and change nothing
    #[arg(short, long)]
    subscription: Option<SubscriptionName>,
    /// How the subscription shares messages between its consumers [default: Exclusive]
    #[arg(long, value_name = "TYPE", requires = "subscription",
          value_parser = PossibleValuesParser::new(SubscriptionType::ALL.map(SubscriptionType::name)))]
    subscription_type: Option<String>,
    /// What statistics call this consumer. A broadcast keeps its place under it
    #[arg(long, value_name = "NAME", requires = "subscription")]
    consumer_name: Option<String>,
    /// Where a reader or a new subscription starts
    #[arg(long, value_enum, ignore_case = true, default_value_t = Start::Earliest)]
    from: Start,
    /// Stop after this many messages [default: go on until interrupted]
    #[arg(short = 'n', long)]
    count: Option<u64>,
    /// Print each message as a line of JSON, as the WebSocket API sends it, with the payload in base64
    #[arg(long, conflicts_with = "raw")]
    json: bool,
    /// Print payloads with no line feed after them
    #[arg(long)]
    raw: bool,
    #[command(flatten)]
    broker: BrokerFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Start {
    Earliest,
    Latest,
}

pub(super) async fn run(flags: Flags) -> anyhow::Result<()> {
    let endpoint = flags.broker.endpoint()?;
    let (for_reader, for_consumer) = match flags.from {
        Start::Earliest => ("earliest", "Earliest"),
        Start::Latest => ("latest", "Latest"),
    };
    let consumer = match &flags.subscription {
        None => endpoint.reader(&flags.topic, &[("messageId", for_reader)]).await?,
        Some(name) => {
            let kind = flags.subscription_type.as_deref().unwrap_or(SubscriptionType::Exclusive.name());
            let mut query = vec![("subscriptionInitialPosition", for_consumer), ("subscriptionType", kind)];
            query.extend(flags.consumer_name.as_deref().map(|name| ("consumerName", name)));
            endpoint.consumer(&flags.topic, name, &query).await?
        }
    };
    let left = flags.count.unwrap_or(u64::MAX);
    let (output, unacknowledged) = Default::default();
    let mut printing = Printing { flags, consumer, left, output, unacknowledged, unconfirmed: 0, unreadable: 0 };
    printing.print_all().await?;
    let Printing { consumer, unreadable, .. } = printing;
    // Everything is confirmed, whatever becomes of the close.
    consumer.close().await.ok();
    ensure!(unreadable == 0, "the broker could not deliver {unreadable} of the messages");
    Ok(())
}

struct Printing {
    flags: Flags,
    consumer: Consumer,
    left: u64,
    output: Vec<u8>,
    /// The messages in `output`.
    unacknowledged: Vec<MessageId>,
    unconfirmed: u64,
    unreadable: u64,
}

impl Printing {
    async fn print_all(&mut self) -> anyhow::Result<()> {
        let mut signals = StopSignals::new()?;
        while self.left > 0 || self.unconfirmed > 0 {
            let mut next = tokio::select! {
                event = self.consumer.next() => Ok(Some(event?)),
                () = signals.next() => {
                    ensure!(std::mem::take(&mut self.left) > 0, "stopped before the last acks were confirmed");
                    continue;
                }
            };
            while let Ok(Some(event)) = next {
                self.take(event)?;
                let has_room = self.output.len() < BATCH_BYTES && self.unacknowledged.len() < BATCH_MESSAGES;
                next = if has_room && self.left > 0 { self.consumer.try_next() } else { Ok(None) };
            }
            let mut is_stopped = false;
            let blocked = async {
                signals.next().await;
                is_stopped = true;
                tokio::time::sleep(LAST_WRITE_TIME_MAX).await;
            };
            tokio::select! {
                biased;
                flushed = self.flush() => flushed?,
                () = blocked => bail!("stopped while the output was blocked"),
            }
            if is_stopped {
                self.left = 0;
            }
            next?;
        }
        Ok(())
    }

    fn take(&mut self, event: Event) -> anyhow::Result<()> {
        let id = match event {
            Event::Answer { result: Err(reason), .. } => bail!("an acknowledgement failed: {reason}"),
            Event::Answer { .. } => {
                self.unconfirmed = self.unconfirmed.saturating_sub(1);
                return Ok(());
            }
            _ if self.left == 0 => return Ok(()),
            Event::Undeliverable { id, reason } => {
                note(format_args!("warning: skipping message {id}: {reason}"));
                self.unreadable += 1;
                id
            }
            Event::Message(Message { id, payload, frame, .. }) => {
                self.output.extend(if self.flags.json { frame.as_bytes() } else { &payload });
                self.output.extend((!self.flags.raw).then_some(b'\n'));
                id
            }
        };
        self.unacknowledged.push(id);
        self.left -= 1;
        Ok(())
    }

    /// A message is acknowledged only once it has been written.
    async fn flush(&mut self) -> anyhow::Result<()> {
        if self.unacknowledged.is_empty() {
            return Ok(());
        }
        let output = std::mem::take(&mut self.output);
        let write = move || io::stdout().write_all(&output).and_then(|()| io::stdout().flush());
        match tokio::task::spawn_blocking(write).await? {
            // The reader has seen enough, as `head` has.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                self.left = 0;
                self.unacknowledged.clear();
            }
            written => written.context("cannot write the output")?,
        }
        let receipt = self.flags.subscription.as_ref().map(|_| 0);
        for id in self.unacknowledged.drain(..) {
            self.consumer.acknowledge(id, receipt);
            self.unconfirmed += u64::from(receipt.is_some());
        }
        Ok(())
    }
}
