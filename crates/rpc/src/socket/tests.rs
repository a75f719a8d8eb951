//! The transport, between a real client and a real server on loopback.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::FutureExt;
use geminga_protocol::{EntryRun, MemberId, Position, SessionId, TopicName};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use super::{Credentials, Dialer, Service, Tcp, frames::COMMAND_CREDIT, link::Link, serve};
use crate::*;

const SECRET: [u8; 32] = [1; 32];

/// Answers every send at once, except on the topic `stuck`, where it takes none.
struct Echo;

struct EchoLink {
    is_stuck: bool,
    events: Mutex<EventSink<ProducerEvent>>,
}

#[async_trait]
impl CommandSink<ProducerCommand> for EchoLink {
    async fn send(&self, ProducerCommand::Send { first, .. }: ProducerCommand) -> Result<(), Undelivered> {
        if self.is_stuck {
            std::future::pending::<()>().await;
        }
        self.events.lock().send(ProducerEvent::Stored { first: Position::new(1, first), count: 1 });
        Ok(())
    }

    async fn detach(self: Box<Self>) {}
}

#[async_trait]
impl OwnerService for Echo {
    async fn attach_producer(
        &self,
        topic: &TopicName,
        _: SessionId,
        _: ProducerSpec,
        events: EventSink<ProducerEvent>,
    ) -> Result<Attached<ProducerCommand>, OwnerError> {
        let commands = Box::new(EchoLink { is_stuck: topic.local() == "stuck", events: events.into() });
        Ok(Attached {
            commands,
            greeting: Greeting {
                compacted_until: None,
                topic_id: 1,
                epoch: 1,
                start: Position::new(0, 0),
                has_gap: false,
                due_until: Default::default(),
                last_sequence_id: None,
                last_position: None,
            },
        })
    }

    async fn attach_consumer(
        &self,
        _: &TopicName,
        _: SessionId,
        _: ConsumerSpec,
        _: Option<Holdings>,
        _: EventSink<ConsumerEvent>,
    ) -> Result<Attached<ConsumerCommand>, OwnerError> {
        Err(OwnerError::Moved)
    }

    async fn request(&self, _: &TopicName, _: TopicRequest) -> Result<TopicReply, OwnerError> {
        Ok(TopicReply::Stats(Box::default()))
    }

    async fn open_bytes(&self) -> Result<std::collections::BTreeMap<geminga_protocol::TenantName, u64>, OwnerError> {
        Ok(Default::default())
    }

    async fn release(&self) -> Result<(), OwnerError> {
        Ok(())
    }
}

async fn server(uses_tls: bool) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, credentials) = (listener.local_addr().unwrap(), Credentials::new(&SECRET, 7, uses_tls).unwrap());
    tokio::spawn(serve(listener, Service::Owner(MemberId(3), Arc::new(Echo)), credentials.into()));
    address.to_string()
}

fn link(address: &str, secret: &[u8], catalogue: u64, uses_tls: bool, peer: u64) -> Link {
    let credentials = Credentials::new(secret, catalogue, uses_tls).unwrap().into();
    Link::new(Dialer { network: Arc::new(Tcp), credentials }, peer, address)
}

#[tokio::test]
async fn only_the_same_secret_catalogue_and_process_make_a_connection() {
    for tls in [false, true] {
        let address = server(tls).await;
        let reply = link(&address, &SECRET, 7, tls, 3).request(&"t".parse().unwrap(), TopicRequest::Stats).await;
        assert!(matches!(reply, Ok(TopicReply::Stats(_))));
        for (link, cause) in [
            (link(&address, &[2; 32], 7, tls, 3), "different cluster secrets"),
            (link(&address, &SECRET, 8, tls, 3), "another catalogue"),
            (link(&address, &SECRET, 7, !tls, 3), "--cluster-tls"),
            (link(&address, &SECRET, 7, tls, 4), "taken over the address"),
        ] {
            let failure = link.connection().await.err().unwrap();
            assert!(failure.cause.contains(cause), "{}", failure.cause);
            assert_eq!(failure.is_gone, cause.contains("taken over"));
        }
    }
}

#[tokio::test]
async fn a_proof_that_was_meant_for_another_process_opens_nothing() {
    let credentials = Credentials::new(&SECRET, 7, false).unwrap();
    let (client, server) = tokio::io::duplex(1024);
    let (_, accepted) = tokio::join!(credentials.connect(Box::new(client), 4), credentials.accept(Box::new(server), 3));
    assert!(accepted.is_err());
}

#[tokio::test]
async fn a_later_version_is_refused_by_name() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let link = link(&listener.local_addr().unwrap().to_string(), &SECRET, 7, false, 3);
    let attempt = link.connection();
    let (mut stream, _) = listener.accept().await.unwrap();
    stream.write_all(b"GMGA\x02\x03\x00").await.unwrap();
    assert!(attempt.await.err().unwrap().cause.contains("versions 2 to 3"));

    let mut stream = TcpStream::connect(server(false).await).await.unwrap();
    stream.write_all(b"GMGA\x02\x03\x00").await.unwrap();
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).await.unwrap();
    assert_eq!(answer, b"GMGA\x01\x01\x00");
}

#[tokio::test]
async fn an_attachment_that_its_owner_does_not_serve_runs_out_of_credit_and_holds_up_no_other() {
    let (link, mut events) = (link(&server(false).await, &SECRET, 7, false, 3), Events::with_capacity(8));
    let attach = async |topic: &str| {
        let sink = events.sink(AttachmentTag { lane: 0, generation: 0 }).unwrap();
        let spec = ProducerSpec::shared("p".into(), Default::default());
        link.attach_producer(&topic.parse().unwrap(), SessionId(1), spec, sink).await.unwrap().commands
    };
    let (stuck, lively) = (attach("stuck").await, attach("lively").await);
    let send =
        |first| ProducerCommand::Send { first, oldest_unanswered: 0, run: EntryRun::opaque(b"m"), deduplicates: false };
    for number in 0..COMMAND_CREDIT as u64 {
        stuck.send(send(number)).await.unwrap();
    }
    for number in 0..5 * COMMAND_CREDIT as u64 {
        lively.send(send(number)).await.unwrap();
        let (_, signal) = tokio::time::timeout(Duration::from_mins(1), events.next()).await.unwrap();
        assert!(matches!(signal, Signal::Event(ProducerEvent::Stored { first, .. }) if first.entry == number));
    }
    assert!(stuck.send(send(0)).now_or_never().is_none());

    link.abandon(&|topic| topic.local() == "stuck");
    assert!(stuck.send(send(0)).await.is_err());
    assert!(matches!(events.next().await.1, Signal::Detached(DetachReason::Moved)));
}
