//! The loop of a function or a sink: takes a batch, has it processed, and sees to the message that fails.

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;
use geminga_components::Intake;
use tokio::time::{Instant, sleep_until};

use crate::{
    effects::{Effects, Proof},
    error::Result,
    inlet::Inlet,
    instance::Session,
    outlet::Publication,
    queue::{Appetite, Held, Next, Queue},
};

/// On a dead letter whose properties did not all fit.
const SHED: &str = "geminga.propertiesLeftOut";
const REST_MAX: Duration = Duration::from_mins(1);

/// With nothing done and no failure, some message of the batch is at fault, and a smaller batch will show which.
#[derive(Default)]
pub(crate) struct Progress {
    /// So many of its first messages have had their effects.
    pub(crate) done: usize,
    /// Of the message after those.
    pub(crate) failure: Option<String>,
}

impl Progress {
    /// For a failure that does not say which message caused it.
    pub(crate) fn blame(batch: &[Held], reason: impl ToString) -> Self {
        Self { done: 0, failure: (batch.len() == 1).then(|| reason.to_string()) }
    }
}

#[async_trait]
pub(crate) trait Processor: Send {
    fn appetite(&self) -> Appetite;

    async fn process(&mut self, batch: &[Held], effects: &mut Effects<'_>) -> Result<Progress>;

    /// Whether a write that an earlier run announced has happened. If not, it never will.
    async fn has_written(&mut self, proof: &Proof) -> Result<bool>;
}

pub(crate) async fn process(session: &Session, intake: &Intake, mut processor: Box<dyn Processor + '_>) -> Result<()> {
    let (mut effects, most) = (Effects::new(session, intake)?, processor.appetite());
    effects.recover(&mut *processor).await?;
    let inlet = Inlet::open(session, intake, most).await?;
    session.meter.started();
    let mut line = Line { session, intake, inlet, queue: Queue::new(intake.ordering), effects };
    let mut appetite = most;
    while !session.stopping.is_cancelled() || line.queue.owes() {
        while line.inlet.has_news() {
            line.take_arrivals().await?;
        }
        match line.queue.next(Instant::now(), appetite) {
            Next::Wait(until) => line.wait(until).await?,
            Next::Batch(batch) => {
                let (size, done) = (batch.len(), line.work_on(batch, &mut *processor).await?);
                // What is not reached was handed over for nothing, so the next batch is about what was.
                let messages = match done {
                    0 => size / 2,
                    _ if done < size => 2 * done,
                    _ => 2 * appetite.messages,
                };
                appetite.messages = messages.clamp(1, most.messages);
            }
        }
    }
    line.effects.rest().await?;
    line.inlet.close().await
}

struct Line<'a> {
    session: &'a Session,
    intake: &'a Intake,
    inlet: Inlet,
    queue: Queue,
    effects: Effects<'a>,
}

impl Line<'_> {
    /// Cancel safe.
    async fn take_arrivals(&mut self) -> Result<()> {
        let arrived = self.inlet.next().await?;
        self.session.meter.received(arrived.len());
        self.queue.add(arrived);
        Ok(())
    }

    async fn wait(&mut self, until: Option<Instant>) -> Result<()> {
        self.effects.rest().await?;
        let stopping = &self.session.stopping;
        tokio::select! {
            taken = self.take_arrivals() => taken,
            () = sleep_until(until.unwrap_or_else(Instant::now)), if until.is_some() => Ok(()),
            () = stopping.cancelled() => Ok(()),
        }
    }

    /// Answers with how many are done.
    async fn work_on(&mut self, mut batch: Vec<Held>, processor: &mut (dyn Processor + '_)) -> Result<usize> {
        self.effects.begin(&mut batch).await?;
        let (began, sound) = (Instant::now(), batch.iter().take_while(|held| held.fault.is_none()).count());
        let Progress { done, failure } = match sound {
            0 => Progress { done: 0, failure: batch[0].fault.clone() },
            _ => processor.process(&batch[..sound], &mut self.effects).await?,
        };
        self.session.meter.processed(done, began.elapsed());
        let mut rest = batch.split_off(done).into_iter();
        self.inlet.acknowledge(batch).await;
        let failed = failure.and_then(|reason| Some((rest.next()?, reason)));
        self.queue.put_back(rest);
        if let Some((held, reason)) = failed {
            self.fail(held, &reason).await?;
        }
        Ok(done)
    }

    async fn fail(&mut self, mut held: Held, reason: &str) -> Result<()> {
        let Intake { retries_max, dead_letters, first_rest, subscription, .. } = self.intake;
        self.session.meter.message_failed(&format!("message {}: {reason}", held.input.id));
        held.failures = held.failures.saturating_add(1);
        if retries_max.is_none_or(|most| held.failures <= most) {
            let rest = first_rest.saturating_mul(2u32.saturating_pow(held.failures - 1));
            self.queue.rest(held, Instant::now() + rest.min(REST_MAX.max(*first_rest)));
            return Ok(());
        }
        let input = &held.input;
        let letter = dead_letters.iter().map(|topic| {
            let marks = [
                ("REAL_TOPIC", input.topic.clone()),
                ("REAL_SUBSCRIPTION", subscription.to_string()),
                ("ORIGIN_MESSAGE_ID", input.id.clone()),
                ("geminga.deliveries", held.failures.to_string()),
                ("geminga.error", reason.into()),
            ];
            let mut letter = Publication {
                key: input.key.clone(),
                ordering_key: input.ordering_key.clone(),
                properties: input
                    .properties
                    .clone()
                    .into_iter()
                    .chain(marks.map(|(name, it)| (name.into(), it)))
                    .collect(),
                event_time: input.event_time.clone(),
                ..Publication::new(topic, input.payload.clone())
            };
            if let count @ 1.. = letter.shed_properties(2 * SHED.len()) {
                letter.properties.insert(SHED.into(), count.to_string());
            }
            letter
        });
        let letter = letter.collect();
        let done = vec![held];
        self.effects.apply(&done, letter, &BTreeMap::new()).await?;
        // The socket may have closed unnoticed during the retries, which would then begin again for ever.
        self.effects.acknowledge(&done).await?;
        self.inlet.acknowledge(done).await;
        Ok(())
    }
}
