//! Runs batches in a sandbox, and turns what the function asks for into effects.

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;
use geminga_components::{FunctionSpec, Intake, TRIGGER_PROPERTY};
use geminga_protocol::StateChange;
use geminga_sandbox::{Input, Outcome, Output, Program, Results, Sandbox};

use crate::{
    effects::{Effects, Proof},
    error::Result,
    instance::Session,
    outlet::Publication,
    processing::{Processor, Progress},
    queue::{Appetite, Held},
};

pub(crate) struct Function<'a> {
    session: &'a Session,
    spec: &'a FunctionSpec,
    program: Program,
    /// Absent after a call that has spoilt it.
    sandbox: Option<Sandbox>,
}

impl<'a> Function<'a> {
    pub(crate) async fn start(
        session: &'a Session,
        intake: &Intake,
        spec: &'a FunctionSpec,
        code: String,
    ) -> Result<Self> {
        let program = spec.program(&session.name, intake, session.run.instance.number, code);
        let mut function = Self { session, spec, program, sandbox: None };
        function.sandbox = Some(function.load().await?);
        Ok(function)
    }

    async fn load(&self) -> Result<Sandbox> {
        let (sandbox, logs) = Sandbox::start(&self.program).await?;
        logs.iter().for_each(|line| self.session.meter.log(line));
        Ok(sandbox)
    }

    fn log(&self, lines: Vec<String>, outputs: &mut Vec<Publication>) {
        for line in lines {
            self.session.meter.log(&line);
            outputs.extend(self.spec.log_topic.iter().map(|topic| {
                let properties = [("fqn", self.program.name.clone()), ("instance", self.program.instance.to_string())];
                let properties = properties.map(|(name, value)| (name.into(), value)).into();
                Publication { properties, ..Publication::new(topic, line.clone().into()) }
            }));
        }
    }

    fn publications(&self, input: &Input, outcome: &mut Outcome) -> Vec<Publication> {
        let routed = outcome.published.drain(..).map(|Output { topic, payload, key, properties, deliver_at }| {
            Publication { key, properties, deliver_at, ..Publication::new(&topic, payload) }
        });
        let returned = self.spec.output.as_ref().zip(outcome.returned.take()).map(|(topic, payload)| {
            let mut properties = input.properties.clone();
            properties.retain(|name, _| self.spec.forwards_properties || name == TRIGGER_PROPERTY);
            Publication {
                key: input.key.clone(),
                ordering_key: input.ordering_key.clone(),
                properties,
                event_time: input.event_time.clone(),
                ..Publication::new(topic, payload)
            }
        });
        routed.chain(returned).collect()
    }
}

#[async_trait]
impl Processor for Function<'_> {
    fn appetite(&self) -> Appetite {
        Appetite { messages: 1000, bytes: 1 << 20, linger: Duration::ZERO }
    }

    async fn process(&mut self, batch: &[Held], effects: &mut Effects<'_>) -> Result<Progress> {
        let Session { catalogue, run, .. } = self.session;
        let mut sandbox = match self.sandbox.take() {
            Some(sandbox) => sandbox,
            None => self.load().await?,
        };
        let read = |key: String| async move { catalogue.function_state(run.instance.component, &key).await };
        let inputs = batch.iter().map(|held| &held.input).collect();
        let Results { outcomes, failure } = match sandbox.run(inputs, read).await? {
            Ok(results) => results,
            Err(error) => return Ok(Progress::blame(batch, error)),
        };
        self.sandbox = failure.as_ref().is_none_or(|failure| !failure.is_fatal).then_some(sandbox);

        let (mut outputs, mut state, mut progress) =
            (Vec::new(), BTreeMap::<_, StateChange>::new(), Progress::default());
        'outcomes: for (held, mut outcome) in batch.iter().zip(outcomes) {
            let own = self.publications(&held.input, &mut outcome);
            self.log(outcome.logs, &mut outputs);
            for publication in &own {
                progress.failure = effects.outlet.objection(publication).await?;
                if progress.failure.is_some() {
                    break 'outcomes;
                }
            }
            outputs.extend(own);
            outcome.state.into_iter().for_each(|(key, change)| state.entry(key).or_default().then(change));
            progress.done += 1;
        }
        if let Some(failure) = failure.filter(|_| progress.failure.is_none()) {
            self.log(failure.logs, &mut outputs);
            progress.failure = Some(failure.reason);
        }
        effects.apply(&batch[..progress.done], outputs, &state).await?;
        Ok(progress)
    }

    /// A function announces no write.
    async fn has_written(&mut self, _: &Proof) -> Result<bool> {
        Ok(false)
    }
}
