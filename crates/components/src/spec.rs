//! A config that has been checked, with its defaults filled in.

use std::{collections::BTreeSet, time::Duration};

use geminga_protocol::{
    ComponentKind, ComponentName, Destination, InputType, Properties, SubscriptionName, TopicName, TopicPattern,
};
use geminga_sandbox::Program;
use serde_json::{Map, Value};

use crate::{
    Config, ConfigError, PostgresSource, RowFormat, SinkSpec, UNSUPPORTED_PACKAGE,
    config::{choose, require, within},
    connectors,
};

const MIB: u64 = 1 << 20;
const PARALLELISM_MAX: u64 = 64;
const INPUTS_MAX: usize = 100;
/// What is reckoned for the messages that an instance holds.
const BUFFER_BYTES: u64 = 16 * MIB;
const RETRIES_BEFORE_DEAD_LETTER: u32 = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Guarantee {
    AtMostOnce,
    AtLeastOnce,
    EffectivelyOnce,
}

/// Which messages must not overtake each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ordering {
    None,
    ByKey,
    Whole,
}

pub enum Inputs {
    Listed(BTreeSet<TopicName>),
    Pattern(TopicPattern),
}

/// How a function or a sink takes its messages.
pub struct Intake {
    pub inputs: Inputs,
    pub subscription: SubscriptionName,
    pub starts_at_earliest: bool,
    pub cleans_up: bool,
    pub guarantee: Guarantee,
    pub ordering: Ordering,
    pub retries_max: Option<u32>,
    pub dead_letters: Option<TopicName>,
    pub first_rest: Duration,
    pub timeout: Duration,
}

pub struct FunctionSpec {
    pub output: Option<TopicName>,
    pub log_topic: Option<TopicName>,
    input_type: InputType,
    user_config: Map<String, Value>,
    heap_bytes: u64,
    pub forwards_properties: bool,
}

pub enum Work {
    Function(Intake, FunctionSpec),
    Sink(Intake, SinkSpec),
    Source(TopicName, PostgresSource),
}

pub struct Spec {
    pub parallelism: u32,
    pub work: Work,
}

fn topic(field: &str, name: Option<&String>) -> Result<Option<TopicName>, ConfigError> {
    name.map(|name| name.parse()).transpose().map_err(|error| ConfigError(format!("{field}: {error}")))
}

impl Spec {
    pub fn read(name: &ComponentName, fields: &Map<String, Value>, secrets: &Properties) -> Result<Self, ConfigError> {
        let config = Config::read(fields)?;
        let parallelism = within("parallelism", config.parallelism.map(Into::into), 1, (1, PARALLELISM_MAX))? as u32;
        let guarantees = [
            ("ATLEAST_ONCE", Guarantee::AtLeastOnce),
            ("ATMOST_ONCE", Guarantee::AtMostOnce),
            ("EFFECTIVELY_ONCE", Guarantee::EffectivelyOnce),
        ];
        let guarantee = choose("processingGuarantees", config.processing_guarantees.as_ref(), &guarantees)?;
        let work = match name.kind {
            ComponentKind::Function => {
                require(secrets.is_empty(), "a function reaches nothing outside, so it takes no secrets")?;
                let function = FunctionSpec::read(&config)?;
                Work::Function(Intake::read(name, &config, guarantee, Duration::from_secs(5))?, function)
            }
            ComponentKind::Sink => {
                let sink = connectors::read_sink(&config, secrets)?;
                let mut intake = Intake::read(name, &config, guarantee, Duration::from_secs(30))?;
                intake.ordering = intake.ordering.max(least_ordering(&sink, parallelism));
                let is_typed = config.input_specs.iter().flatten().any(|(_, spec)| spec.schema_type.is_some());
                require(!is_typed, "a sink takes no schemaType")?;
                require(
                    !matches!((&sink, guarantee), (SinkSpec::Webhook(_), Guarantee::EffectivelyOnce)),
                    "a webhook cannot be EFFECTIVELY_ONCE; let its receiver leave out a webhook-id that it has seen",
                )?;
                Work::Sink(intake, sink)
            }
            ComponentKind::Source => {
                require(parallelism == 1, "a slot has one reader, so a source's parallelism is 1")?;
                let source = connectors::read_source(&config, secrets)?;
                let output = topic("topicName", config.topic_name.as_ref())?.filter(TopicName::is_persistent);
                Work::Source(
                    output.ok_or_else(|| ConfigError("topicName must name a persistent topic".into()))?,
                    source,
                )
            }
        };
        let spec = Self { parallelism, work };
        spec.intake().map_or(Ok(()), |intake| spec.check(intake)).map(|()| spec)
    }

    fn check(&self, intake: &Intake) -> Result<(), ConfigError> {
        if let Some(output) = self.outputs().find(|output| intake.inputs.include(output)) {
            return Err(ConfigError(format!("{output} is both read and written, so messages would go round for ever")));
        }
        if intake.guarantee == Guarantee::EffectivelyOnce {
            require(self.outputs().all(TopicName::is_persistent), "EFFECTIVELY_ONCE needs persistent topics")?;
            let reason =
                "EFFECTIVELY_ONCE with retainOrdering needs a parallelism of 1; use retainKeyOrdering for more";
            require(intake.ordering < Ordering::Whole || self.parallelism == 1, reason)?;
        }
        Ok(())
    }

    pub fn intake(&self) -> Option<&Intake> {
        match &self.work {
            Work::Function(intake, _) | Work::Sink(intake, _) => Some(intake),
            Work::Source(..) => None,
        }
    }

    /// The topics that its config has it publish to.
    pub fn outputs(&self) -> impl Iterator<Item = &TopicName> {
        let topics = match &self.work {
            Work::Function(intake, it) => [intake.dead_letters.as_ref(), it.output.as_ref(), it.log_topic.as_ref()],
            Work::Sink(intake, _) => [intake.dead_letters.as_ref(), None, None],
            Work::Source(output, _) => [Some(output), None, None],
        };
        topics.into_iter().flatten()
    }

    pub fn destination(&self) -> Option<&Destination> {
        match &self.work {
            Work::Function(..) => None,
            Work::Sink(_, SinkSpec::Postgres(sink)) => Some(&sink.database.destination),
            Work::Sink(_, SinkSpec::S3(sink)) => Some(&sink.destination),
            Work::Sink(_, SinkSpec::Webhook(sink)) => Some(&sink.destination),
            Work::Source(_, source) => Some(&source.database.destination),
        }
    }

    /// The memory that a worker sets aside for one instance.
    pub fn instance_bytes(&self) -> u64 {
        BUFFER_BYTES
            + match &self.work {
                Work::Function(_, function) => function.heap_bytes,
                // Its messages, and the object that is made of them.
                Work::Sink(_, SinkSpec::S3(sink)) => 2 * sink.object_bytes,
                _ => 0,
            }
    }
}

/// An older row must not replace a newer, and a change may concern several keys.
fn least_ordering(sink: &SinkSpec, parallelism: u32) -> Ordering {
    match sink {
        SinkSpec::Postgres(sink) if sink.format == RowFormat::Change && parallelism == 1 => Ordering::Whole,
        SinkSpec::Postgres(_) => Ordering::ByKey,
        _ => Ordering::None,
    }
}

impl FunctionSpec {
    pub fn program(&self, name: &ComponentName, intake: &Intake, instance: u32, code: String) -> Program {
        let (config, input_type, heap_bytes) = (self.user_config.clone(), self.input_type, self.heap_bytes);
        Program { code, name: name.path(), instance, config, input_type, heap_bytes, timeout: intake.timeout }
    }

    fn read(config: &Config) -> Result<Self, ConfigError> {
        require(config.runtime.as_ref().is_none_or(|it| it.eq_ignore_ascii_case("JAVASCRIPT")), UNSUPPORTED_PACKAGE)?;
        let (ram, cpu) = config.resources.as_ref().map_or((None, None), |it| (it.ram, it.cpu));
        require(cpu.is_none_or(|cpu| cpu == 1.0), "an instance has one thread, so resources.cpu can only be 1")?;
        Ok(Self {
            output: topic("output", config.output.as_ref())?,
            log_topic: topic("logTopic", config.log_topic.as_ref())?,
            input_type: config.input_type()?,
            user_config: config.user_config.clone().unwrap_or_default(),
            heap_bytes: within("resources.ram", ram, 32 * MIB, (4 * MIB, 256 * MIB))?,
            forwards_properties: config.forward_source_message_property.unwrap_or(true),
        })
    }
}

impl Inputs {
    fn read(config: &Config) -> Result<Self, ConfigError> {
        let specs = |wanted| config.input_specs.iter().flatten().filter(move |(_, it)| it.regex_pattern == wanted);
        let patterns = BTreeSet::from_iter(config.topics_pattern.iter().chain(specs(true).map(|(text, _)| text)));
        let mut names = BTreeSet::new();
        for name in config.inputs.iter().flatten().chain(specs(false).map(|(name, _)| name)) {
            require(!name.contains(','), "an input's name cannot hold a comma")?;
            names.extend(topic("inputs", Some(name))?);
        }
        match (Vec::from_iter(patterns).as_slice(), names.len()) {
            ([], 1..=INPUTS_MAX) => Ok(Self::Listed(names)),
            ([text], 0) => text.parse().map(Self::Pattern).map_err(|it| ConfigError(format!("topicsPattern: {it}"))),
            _ => Err(ConfigError(format!("give either from 1 to {INPUTS_MAX} inputs, or one topicsPattern"))),
        }
    }

    /// Also if they share only a partition with it.
    pub fn include(&self, topic: &TopicName) -> bool {
        match self {
            Self::Listed(names) => names.iter().any(|it| it == topic || it.whole() == *topic || *it == topic.whole()),
            Self::Pattern(pattern) => pattern.matches(topic),
        }
    }

    fn are_persistent(&self) -> bool {
        match self {
            Self::Listed(names) => names.iter().all(TopicName::is_persistent),
            Self::Pattern(pattern) => pattern.example().is_persistent(),
        }
    }
}

impl Intake {
    fn read(
        name: &ComponentName,
        config: &Config,
        guarantee: Guarantee,
        timeout: Duration,
    ) -> Result<Self, ConfigError> {
        let inputs = Inputs::read(config)?;
        let reason = "non-persistent inputs keep no acknowledgements, so processingGuarantees must be left as it is";
        require(guarantee == Guarantee::AtLeastOnce || inputs.are_persistent(), reason)?;
        let mut dead_letters = topic("deadLetterTopic", config.dead_letter_topic.as_ref())?;
        let retries_max = match (guarantee, config.max_message_retries) {
            (Guarantee::AtMostOnce, None | Some(..=0)) => Some(0),
            (Guarantee::AtMostOnce, _) => return Err(ConfigError("ATMOST_ONCE takes no maxMessageRetries".into())),
            (_, None) => dead_letters.as_ref().map(|_| RETRIES_BEFORE_DEAD_LETTER),
            (_, Some(count)) => u32::try_from(count).ok(),
        };
        require(retries_max.is_some() || dead_letters.is_none(), "a deadLetterTopic needs a limit on retries")?;
        if retries_max.is_some() && dead_letters.is_none() && guarantee != Guarantee::AtMostOnce {
            dead_letters = Some(format!("{}-DLQ", name.path()).parse()?);
        }
        // So that a function and a sink of one name do not share their messages.
        let own = || if name.kind == ComponentKind::Sink { format!("{}:sink", name.path()) } else { name.path() };
        let subscription = config.sub_name.clone().or(config.source_subscription_name.clone()).unwrap_or_else(own);
        let position = config.subscription_position.as_ref().or(config.source_subscription_position.as_ref());
        let millis = |field, given, default: Duration, most| {
            within(field, given, default.as_millis() as u64, (1, most)).map(Duration::from_millis)
        };
        let first_rest = config.negative_ack_redelivery_delay_ms;
        Ok(Self {
            inputs,
            subscription: subscription.parse()?,
            starts_at_earliest: choose(
                "the subscription's position",
                position,
                &[("Latest", false), ("Earliest", true)],
            )?,
            cleans_up: config.cleanup_subscription.unwrap_or(true),
            guarantee,
            ordering: match (config.retain_ordering, config.retain_key_ordering) {
                (Some(true), _) => Ordering::Whole,
                (_, Some(true)) => Ordering::ByKey,
                _ if guarantee == Guarantee::EffectivelyOnce => Ordering::ByKey,
                _ => Ordering::None,
            },
            retries_max,
            dead_letters,
            first_rest: millis("negativeAckRedeliveryDelayMs", first_rest, Duration::from_secs(1), 3_600_000)?,
            timeout: millis("timeoutMs", config.timeout_ms, timeout, 60_000)?,
        })
    }
}
