//! As little of a client of the binary protocol as it takes to read a topic through.

use anyhow::{bail, ensure};
use bytes::BytesMut;
use geminga_protocol::{
    CheckedEntry, Frame,
    proto::{self, envelope::Command},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

const READ_BYTES: usize = 1 << 20;

async fn send(stream: &mut TcpStream, command: Command) -> anyhow::Result<()> {
    let mut frame = Vec::new();
    Frame::write(&mut frame, command, &[]);
    Ok(stream.write_all(&frame).await?)
}

/// Checks each entry's checksum, and answers with the size of all.
pub(super) async fn read(address: &str, topic: &str, entries: u32) -> anyhow::Result<u64> {
    let (mut stream, mut buffer, mut left, mut bytes) =
        (TcpStream::connect(address).await?, BytesMut::new(), entries, 0);
    stream.set_nodelay(true)?;
    send(&mut stream, Command::Connect(proto::Connect::default().into())).await?;
    while left > 0 {
        let Some(Frame { command, entry, .. }) = Frame::take(&mut buffer, usize::MAX)? else {
            buffer.reserve(READ_BYTES);
            ensure!(stream.read_buf(&mut buffer).await? > 0, "the broker closed the connection");
            continue;
        };
        let answer = match command {
            Command::Deliver(_) => {
                CheckedEntry::check(&entry)?;
                (left, bytes) = (left - 1, bytes + entry.len() as u64);
                continue;
            }
            Command::Connected(_) => {
                let (subscription, durable, from_earliest) =
                    (format!("{:x}", rand::random::<u64>()), Some(false), Some(true));
                let asked = proto::Subscribe {
                    topic: topic.into(),
                    subscription,
                    durable,
                    from_earliest,
                    ..Default::default()
                };
                Command::Subscribe(asked.into())
            }
            Command::Success(_) => Command::Flow(proto::Flow { consumer_id: 0, permits: entries }),
            Command::Ping(nothing) => Command::Pong(nothing),
            other => bail!("the broker sent {other:?}"),
        };
        send(&mut stream, answer).await?;
    }
    Ok(bytes)
}
