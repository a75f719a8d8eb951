//! An instance's consumer. A task of its own reads ahead, and answers the gateway's pings while the instance is busy.

use std::{
    borrow::Cow,
    collections::{HashSet, VecDeque},
};

use base64::Engine;
use geminga_client::{ClientError, Socket, encoded};
use geminga_components::{Guarantee, Inputs, Intake, Ordering};
use geminga_protocol::{BASE64, Properties};
use geminga_sandbox::Input;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use tokio::{sync::mpsc, time::Instant};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    error::{InstanceError, Result},
    instance::Session,
    queue::{Appetite, Held},
};

/// What is read ahead, beside a batch.
const AHEAD_MESSAGES: usize = 1000;
const AHEAD_BYTES: usize = 4 << 20;
const ACKS_PER_FRAME: usize = 1000;
const KEY_SLOTS: u32 = 1 << 16;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Frame<'a> {
    message_id: Option<String>,
    #[serde(borrow)]
    payload: Option<Text<'a>>,
    #[serde(default)]
    topic: String,
    key: Option<String>,
    ordering_key: Option<String>,
    #[serde(default)]
    properties: Properties,
    #[serde(default)]
    publish_time: String,
    event_time: Option<String>,
    encryption_context: Option<IgnoredAny>,
    error_msg: Option<String>,
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

pub(crate) struct Inlet {
    arrivals: mpsc::Receiver<Vec<Held>>,
    finished: mpsc::Sender<Vec<Held>>,
    pump: AbortOnDropHandle<Result<()>>,
}

fn target(Session { name, run, parallelism, .. }: &Session, intake: &Intake) -> String {
    let (number, is_once) = (run.instance.number, intake.guarantee == Guarantee::EffectivelyOnce);
    let kind = match (intake.ordering, *parallelism) {
        (Ordering::None, _) => "Shared",
        (_, 1) if is_once => "Exclusive",
        (Ordering::Whole, _) | (_, 1) => "Failover",
        (Ordering::ByKey, _) => "Key_Shared",
    };
    let mut query = vec![
        match &intake.inputs {
            Inputs::Listed(topics) => ("topics", Vec::from_iter(topics.iter().map(|it| it.as_str())).join(",")),
            Inputs::Pattern(pattern) => ("topicsPattern", pattern.as_str().into()),
        },
        ("subscriptionType", kind.into()),
        ("subscriptionInitialPosition", if intake.starts_at_earliest { "Earliest" } else { "Latest" }.into()),
        ("consumerName", format!("{}-{number}", name.kind.name())),
        ("pullMode", true.to_string()),
    ];
    // Only an instance's own successor knows what it had committed, so its keys must wait for that.
    if is_once && *parallelism > 1 {
        let [first, end] = [number, number + 1].map(|index| index * KEY_SLOTS / parallelism);
        query.push(("keyRanges", format!("{first}-{}", end - 1)));
    }
    let query = Vec::from_iter(query.iter().map(|(name, value)| format!("{name}={}", encoded(value))));
    format!("/ws/v3/consumer/{}?{}", encoded(intake.subscription.as_str()), query.join("&"))
}

impl Inlet {
    pub(crate) async fn open(session: &Session, intake: &Intake, appetite: Appetite) -> Result<Self> {
        let (socket, window) =
            (session.endpoint.socket(&target(session, intake)).await?, appetite.messages + AHEAD_MESSAGES);
        // Each item has a message of the window, so neither channel is ever full.
        let ((arrived, arrivals), (finished, releases)) = (mpsc::channel(window), mpsc::channel(window));
        let pump = Pump {
            socket,
            free_bytes: (appetite.bytes + AHEAD_BYTES).cast_signed(),
            seen: (intake.guarantee == Guarantee::EffectivelyOnce).then(|| Seen::new(window)),
        };
        Ok(Self { arrivals, finished, pump: AbortOnDropHandle::new(tokio::spawn(pump.run(window, arrived, releases))) })
    }

    /// Cancel safe.
    pub(crate) async fn next(&mut self) -> Result<Vec<Held>> {
        match self.arrivals.recv().await {
            Some(arrived) => Ok(arrived),
            None => Err(self.ending().await.err().unwrap_or(ClientError::Lost("it is closed".into()).into())),
        }
    }

    /// Whether [`Self::next`] would answer at once.
    pub(crate) fn has_news(&self) -> bool {
        !self.arrivals.is_empty() || self.arrivals.is_closed()
    }

    /// If the socket has closed, [`Self::next`] says why.
    pub(crate) async fn acknowledge(&mut self, done: Vec<Held>) {
        if !done.is_empty() {
            self.finished.send(done).await.ok();
        }
    }

    async fn ending(&mut self) -> Result<()> {
        (&mut self.pump).await.map_err(|error| ClientError::Lost(error.to_string()))?
    }

    /// Sends the last acknowledgements.
    pub(crate) async fn close(mut self) -> Result<()> {
        self.finished = mpsc::channel(1).0;
        self.ending().await
    }
}

/// The latest ids. After a slow move of its topic, a consumer may be sent again what it holds or has just finished.
struct Seen {
    ids: HashSet<String>,
    order: VecDeque<String>,
    most: usize,
}

impl Seen {
    fn new(window: usize) -> Self {
        Self { ids: HashSet::new(), order: VecDeque::new(), most: window + 8 * AHEAD_MESSAGES }
    }

    fn is_new(&mut self, id: &str) -> bool {
        let is_new = self.ids.insert(id.into());
        self.order.extend(is_new.then(|| id.to_owned()));
        self.order.drain(..self.order.len().saturating_sub(self.most)).for_each(|old| _ = self.ids.remove(&old));
        is_new
    }
}

struct Pump {
    socket: Socket,
    free_bytes: isize,
    seen: Option<Seen>,
}

impl Pump {
    async fn run(
        mut self,
        window: usize,
        arrived: mpsc::Sender<Vec<Held>>,
        mut releases: mpsc::Receiver<Vec<Held>>,
    ) -> Result<()> {
        self.permit(window);
        loop {
            tokio::select! {
                biased;
                done = releases.recv() => match done {
                    Some(done) => self.release(&done),
                    None => return Ok(self.socket.close().await?),
                },
                frame = self.socket.next(), if self.free_bytes > 0 => {
                    let (mut next, mut batch, now) = (Some(frame?), Vec::new(), Instant::now());
                    while let Some(frame) = next {
                        batch.extend(self.read(&frame, now)?);
                        next = if self.free_bytes > 0 { self.socket.try_next()? } else { None };
                    }
                    if !batch.is_empty() && arrived.send(batch).await.is_err() {
                        return Ok(());
                    }
                }
            }
        }
    }

    fn permit(&mut self, count: usize) {
        self.socket.push(json!({"type": "permit", "permitMessages": count}).to_string());
    }

    fn release(&mut self, done: &[Held]) {
        for some in done.chunks(ACKS_PER_FRAME) {
            let acks = Vec::from_iter(some.iter().map(|held| format!("{{\"messageId\":\"{}\"}}", held.input.id)));
            self.socket.push(format!("[{}]", acks.join(",")));
        }
        self.permit(done.len());
        self.free_bytes += done.iter().map(|held| held.bytes.cast_signed()).sum::<isize>();
    }

    fn read(&mut self, text: &str, now: Instant) -> Result<Option<Held>> {
        let unreadable = |cause: String| ClientError::Unreadable(cause);
        let frame: Frame<'_> = serde_json::from_str(text).map_err(|error| unreadable(error.to_string()))?;
        let Frame { message_id, payload, topic, key, ordering_key, properties, publish_time, event_time, .. } = frame;
        let Some(id) = message_id else {
            // Such as for a message that has expired meanwhile. At worst it comes again.
            tracing::debug!(reason = ?frame.error_msg, "an instance's acknowledgement was refused");
            return Ok(None);
        };
        if frame.encryption_context.is_some() {
            return Err(InstanceError::Topic { topic, reason: format!("the message {id} is encrypted") });
        }
        if self.seen.as_mut().is_some_and(|seen| !seen.is_new(&id)) {
            self.permit(1);
            return Ok(None);
        }
        let payload = BASE64.decode(payload.as_ref().map_or("", |Text(text)| text));
        let payload = payload.map_err(|error| unreadable(error.to_string()))?.into();
        let input = Input { id, topic, payload, key, ordering_key, properties, publish_time, event_time };
        let held = Held::new(input, frame.error_msg, now);
        self.free_bytes -= held.bytes.cast_signed();
        Ok(Some(held))
    }
}
