//! Measures how much of its rate replication keeps over a long distance, and how soon acks get across.

use std::{convert::Infallible, net::Ipv4Addr, time::Duration};

use anyhow::{Context, ensure};
use clap::Args;
use geminga_client::{Admin, Method, Outgoing};
use geminga_protocol::{TopicName, stats::TopicStats};
use serde_json::{Value, json};
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::{
    LoadFlags, ScratchFlags,
    load::{self, Extent, spread},
    servers::{Server, wait_until},
};
use crate::{process::note, values};

const PIECE_BYTES: usize = 256 << 10;
/// So the proxy holds up to 256 MiB, as a link with room for the rate would.
const PIECES_MAX: usize = 1024;
const ACKS: usize = 10;

#[derive(Args)]
pub(super) struct Flags {
    /// The backlog that each round replicates
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = values::size_in(1..=u64::MAX))]
    total: u64,
    /// What the proxy adds in each direction
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = values::duration)]
    delay: Duration,
    #[arg(long, value_name = "COUNT", default_value = "3", value_parser = clap::value_parser!(u32).range(1..=100))]
    rounds: u32,
    #[command(flatten)]
    load: LoadFlags,
    #[command(flatten)]
    scratch: ScratchFlags,
}

pub(super) async fn run(flags: Flags) -> anyhow::Result<String> {
    let (mut near, mut far, mut lags) = (Vec::new(), Vec::new(), Vec::new());
    for round in 1..=flags.rounds {
        note(format_args!("round {round} of {}", flags.rounds));
        near.push(measure(&flags, Duration::ZERO).await?.0);
        let (rate, own_lags) = measure(&flags, flags.delay).await?;
        far.push(rate);
        lags.extend(own_lags);
    }
    let kept = spread(far.iter().zip(&near).map(|(far, near)| 100.0 * far / near).collect(), 0);
    let (near, far, delay) = (spread(near, 0), spread(far, 0), flags.delay);
    let lags = spread(lags, 0);
    Ok(format!(
        "undelayed  {near} messages/s\n\
         delayed    {far} messages/s, by {delay:?} each way\n\
         kept       {kept} %\n\
         ack lag    {lags} ms, with that delay"
    ))
}

/// Answers with the messages that are replicated in a second, from when the link is opened until the last is confirmed,
/// and with the lags of acks.
async fn measure(flags: &Flags, delay: Duration) -> anyhow::Result<(f64, Vec<f64>)> {
    let east = Server::broker(&flags.scratch, &["--cluster=east"]).await?;
    let west = Server::broker(&flags.scratch, &["--cluster=west"]).await?;
    let (topic, admin): (TopicName, _) = ("replicated".parse()?, east.endpoint.admin()?);
    let (mut load, extent) = (flags.load.load(), Extent::of(flags.total.div_ceil(flags.load.size)));
    load.publish(east.endpoint.producer(&topic, &[]).await?, extent).await?;

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let replicate = async {
        let (there, tenant) = (west.endpoint.admin()?, json!({"allowedClusters": ["east", "west"]}));
        let elsewhere = json!({"serviceUrl": east.child.address});
        for (admin, method, path, body) in [
            (&there, Method::PUT, "clusters/east", elsewhere),
            (&there, Method::POST, "tenants/public", tenant.clone()),
            (&admin, Method::PUT, "clusters/west", json!({"serviceUrl": format!("http://{}", listener.local_addr()?)})),
            (&admin, Method::POST, "tenants/public", tenant),
            (&admin, Method::POST, "namespaces/public/default/replication", json!(["east", "west"])),
        ] {
            admin.call::<Value>(method, &format!("/admin/v2/{path}"), Some(&body)).await?;
        }
        wait_until(async || Ok(there.get::<TopicStats>(&Admin::topic_path(&topic, "stats")).await.is_ok()), || 0)
            .await?;
        let (began, left) = (Instant::now(), std::cell::Cell::new(0));
        let is_drained = async || {
            let stats: TopicStats = admin.get(&Admin::topic_path(&topic, "stats")).await?;
            left.set(stats.replication.get("west").context("the topic is not replicated")?.replication_backlog);
            Ok(left.get() == 0)
        };
        wait_until(is_drained, || left.get()).await?;
        anyhow::Ok((extent.messages as f64 / began.elapsed().as_secs_f64(), time_acks(&east, &there).await?))
    };
    let figures = tokio::select! {
        figures = replicate => figures?,
        Err(error) = proxy(&listener, west.child.address.trim_start_matches("http://"), delay) => return Err(error.into()),
    };
    load::consume(west.consumer(topic.as_str(), "check", &[]).await?, extent, |number, payload| {
        ensure!(payload == load.payload(number), "message {number} did not arrive as it was sent");
        Ok(())
    })
    .await?;
    east.stop().await?;
    west.stop().await?;
    Ok(figures)
}

/// Acknowledges from the last message back, so that the contiguous position does not move, and gives the milliseconds
/// until the other cluster has each ack.
async fn time_acks(east: &Server, there: &Admin) -> anyhow::Result<Vec<f64>> {
    let (topic, here): (TopicName, _) = ("acknowledged".parse()?, east.endpoint.admin()?);
    here.call::<Value>(Method::PUT, &Admin::topic_path(&topic, "subscription/work?replicated=true"), None).await?;
    let (mut producer, mut ids, mut lags) = (east.endpoint.producer(&topic, &[]).await?, Vec::new(), Vec::new());
    for _ in 0..=ACKS {
        producer.push(Outgoing::default());
        ids.push(producer.next().await?.outcome.map_err(anyhow::Error::msg)?.to_string());
    }
    let until_backlog = async |count: usize| {
        let backlog = async || {
            there.get::<TopicStats>(&Admin::topic_path(&topic, "stats")).await.ok()?.subscriptions.remove("work")
        };
        wait_until(async || Ok(backlog().await.is_some_and(|it| it.msg_backlog == count as u64)), || 0).await
    };
    until_backlog(ids.len()).await?;
    for (left, id) in ids.iter().enumerate().skip(1).rev() {
        let (path, began) =
            ("/api/v1/topics/persistent/public/default/acknowledged/subscriptions/work/ack", Instant::now());
        here.call::<Value>(Method::POST, path, Some(&json!({"messageId": id}))).await?;
        until_backlog(left).await?;
        lags.push(began.elapsed().as_secs_f64() * 1000.0);
    }
    Ok(lags)
}

async fn proxy(listener: &TcpListener, target: &str, delay: Duration) -> io::Result<Infallible> {
    let mut copies = JoinSet::new();
    loop {
        let (near, far) = (listener.accept().await?.0, TcpStream::connect(target).await?);
        near.set_nodelay(true).and(far.set_nodelay(true))?;
        let ((from_near, to_near), (from_far, to_far)) = (near.into_split(), far.into_split());
        copies.spawn(copy_late(from_near, to_far, delay));
        copies.spawn(copy_late(from_far, to_near, delay));
    }
}

/// Ends when either side does.
async fn copy_late(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, delay: Duration) {
    let (sender, mut pieces) = mpsc::channel(PIECES_MAX);
    let read = async move {
        loop {
            let mut piece = Vec::with_capacity(PIECE_BYTES);
            from.read_buf(&mut piece).await.ok().filter(|size| *size > 0)?;
            sender.send((Instant::now() + delay, piece)).await.ok()?;
        }
    };
    let write = async move {
        loop {
            let (due, piece): (_, Vec<u8>) = pieces.recv().await?;
            if due > Instant::now() {
                sleep_until(due).await;
            }
            to.write_all(&piece).await.ok()?;
        }
    };
    let _: (Option<()>, Option<()>) = tokio::join!(read, write);
}
