//! Compares a function that passes messages on with a plain consumer and producer that do the same.

use std::{collections::VecDeque, time::Duration};

use anyhow::{anyhow, bail, ensure};
use clap::Args;
use geminga_client::{Admin, Event, Method, Outgoing};
use geminga_protocol::stats::TopicStats;
use serde_json::json;
use tokio::time::Instant;

use super::{
    LoadFlags, ScratchFlags,
    load::{self, Extent, spread},
    servers::{Server, wait_until},
};
use crate::{process::note, values};

/// The plain client, and then the function with each guarantee.
const WAYS: [Option<&str>; 3] = [None, Some("ATLEAST_ONCE"), Some("EFFECTIVELY_ONCE")];
const SILENCE_MAX: Duration = Duration::from_secs(30);

#[derive(Args)]
pub(super) struct Flags {
    /// The backlog that each round passes on
    #[arg(long, value_name = "SIZE", default_value = "512MiB", value_parser = values::size_in(1..=u64::MAX))]
    total: u64,
    #[arg(long, value_name = "COUNT", default_value = "3", value_parser = clap::value_parser!(u32).range(1..=100))]
    rounds: u32,
    #[command(flatten)]
    load: LoadFlags,
    #[command(flatten)]
    scratch: ScratchFlags,
}

pub(super) async fn run(flags: Flags) -> anyhow::Result<String> {
    let mut rates = WAYS.map(|_| Vec::new());
    for round in 1..=flags.rounds {
        note(format_args!("round {round} of {}", flags.rounds));
        for (way, rates) in WAYS.into_iter().zip(&mut rates) {
            rates.push(measure(&flags, way).await?);
        }
    }
    let row = |(way, own): (Option<&str>, &Vec<f64>)| {
        let kept = spread(own.iter().zip(&rates[0]).map(|(own, plain)| 100.0 * own / plain).collect(), 0);
        let share = way.map(|_| format!(", which is {kept} %")).unwrap_or_default();
        format!("{:<18}{} messages/s{share}", way.unwrap_or("plain client"), spread(own.clone(), 0))
    };
    Ok(Vec::from_iter(WAYS.into_iter().zip(&rates).map(row)).join("\n"))
}

/// Answers with the messages in a second, from the start of the client or the upload until the last is acknowledged.
async fn measure(flags: &Flags, guarantee: Option<&str>) -> anyhow::Result<f64> {
    let broker = Server::broker(&flags.scratch, &[]).await?;
    let (mut load, extent) = (flags.load.load(), Extent::of(flags.total.div_ceil(flags.load.size)));
    load.publish(broker.producer("in").await?, extent).await?;
    let began = Instant::now();
    match guarantee {
        Some(guarantee) => pass_by_function(&broker.endpoint.admin()?, guarantee).await?,
        None => pass_by_client(&broker, extent.messages).await?,
    }
    let rate = extent.messages as f64 / began.elapsed().as_secs_f64();
    load::consume(broker.consumer("out", "check", &[]).await?, extent, |number, payload| {
        ensure!(payload == load.payload(number), "message {number} did not arrive as it was sent");
        Ok(())
    })
    .await?;
    broker.stop().await.map(|()| rate)
}

async fn pass_by_function(admin: &Admin, guarantee: &str) -> anyhow::Result<()> {
    let config = json!({
        "inputs": ["in"], "output": "out", "subName": "pass", "subscriptionPosition": "Earliest",
        "inputType": "bytes", "retainOrdering": true, "processingGuarantees": guarantee,
    });
    let parts = [("functionConfig", config.to_string()), ("data", "export default (input) => input".into())];
    admin.upload(Method::POST, "/admin/v3/functions/public/default/pass", &parts).await?;
    let (path, left) = (Admin::topic_path(&"in".parse()?, "stats"), std::cell::Cell::new(0));
    let is_drained = async || {
        left.set(admin.get::<TopicStats>(&path).await?.subscriptions.get("pass").map_or(1, |it| it.msg_backlog));
        Ok(left.get() == 0)
    };
    wait_until(is_drained, || left.get()).await
}

/// Acknowledges each message once its copy is stored, and waits for nothing else.
async fn pass_by_client(broker: &Server, count: u64) -> anyhow::Result<()> {
    let (mut consumer, mut producer) = (broker.consumer("in", "pass", &[]).await?, broker.producer("out").await?);
    let mut unanswered = VecDeque::new();
    while producer.sent() < count || !unanswered.is_empty() {
        tokio::select! {
            event = consumer.next() => {
                let mut next = Some(event?);
                while let Some(event) = next {
                    let Event::Message(message) = event else { bail!("the broker sent no message but {event:?}") };
                    producer.push(Outgoing { payload: &message.payload, ..Outgoing::default() });
                    unanswered.push_back(message.id);
                    next = consumer.try_next()?;
                }
            }
            receipt = producer.next(), if !unanswered.is_empty() => {
                let mut next = Some(receipt?);
                while let Some(receipt) = next {
                    receipt.outcome.map_err(|reason| anyhow!("a publish failed: {reason}"))?;
                    unanswered.pop_front().into_iter().for_each(|id| consumer.acknowledge(id, None));
                    next = if unanswered.is_empty() { None } else { producer.try_next()? };
                }
            }
            () = tokio::time::sleep(SILENCE_MAX) => bail!("the broker has stalled"),
        }
    }
    Ok(consumer.close().await?)
}
