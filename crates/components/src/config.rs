//! Pulsar's `FunctionConfig`, `SourceConfig` and `SinkConfig`, as far as they are supported.

use std::collections::BTreeMap;

use geminga_protocol::{ComponentKind, ComponentName, InputType, NameError};
use serde::Deserialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

pub const UNSUPPORTED_PACKAGE: &str = "Java, Python and Go packages are not supported. A function is one JavaScript \
    module, as in `export default (input, context) => output`, and connectors are built in";

const OF_ALL: &str = "parallelism processingGuarantees";
const OF_CONSUMERS: &str = "inputs topicsPattern inputSpecs retainOrdering retainKeyOrdering cleanupSubscription \
    maxMessageRetries deadLetterTopic negativeAckRedeliveryDelayMs timeoutMs";
const OF_FUNCTIONS: &str = "output logTopic subName subscriptionPosition inputType userConfig resources runtime \
    forwardSourceMessageProperty";
const OF_SINKS: &str = "sinkType archive configs sourceSubscriptionName sourceSubscriptionPosition";
const OF_SOURCES: &str = "sourceType archive configs topicName";

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

impl From<NameError> for ConfigError {
    fn from(error: NameError) -> Self {
        Self(error.to_string())
    }
}

pub(crate) fn require(holds: bool, reason: impl ToString) -> Result<(), ConfigError> {
    holds.then_some(()).ok_or_else(|| ConfigError(reason.to_string()))
}

/// Each kind of component takes some of these.
#[derive(Default, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = ComponentConfig)]
pub struct Config {
    pub(crate) parallelism: Option<u32>,
    /// ATLEAST_ONCE (the default), ATMOST_ONCE or EFFECTIVELY_ONCE.
    pub(crate) processing_guarantees: Option<String>,
    pub(crate) inputs: Option<Vec<String>>,
    pub(crate) topics_pattern: Option<String>,
    /// More inputs, by their names.
    pub(crate) input_specs: Option<BTreeMap<String, InputSpec>>,
    pub(crate) retain_ordering: Option<bool>,
    pub(crate) retain_key_ordering: Option<bool>,
    pub(crate) cleanup_subscription: Option<bool>,
    /// -1 is no limit.
    pub(crate) max_message_retries: Option<i32>,
    pub(crate) dead_letter_topic: Option<String>,
    /// The first rest of a message that has failed.
    pub(crate) negative_ack_redelivery_delay_ms: Option<u64>,
    /// For one message of a function, or one write of a sink.
    pub(crate) timeout_ms: Option<u64>,

    pub(crate) output: Option<String>,
    pub(crate) log_topic: Option<String>,
    pub(crate) sub_name: Option<String>,
    /// Latest (the default) or Earliest.
    pub(crate) subscription_position: Option<String>,
    /// string (the default), json or bytes.
    pub(crate) input_type: Option<String>,
    #[schema(value_type = Option<Object>)]
    pub(crate) user_config: Option<Map<String, Value>>,
    pub(crate) resources: Option<Resources>,
    /// JAVASCRIPT.
    pub(crate) runtime: Option<String>,
    pub(crate) forward_source_message_property: Option<bool>,

    pub(crate) sink_type: Option<String>,
    pub(crate) source_type: Option<String>,
    /// builtin://TYPE, in place of sinkType or sourceType.
    pub(crate) archive: Option<String>,
    /// The connector's own settings.
    #[schema(value_type = Option<Object>)]
    pub(crate) configs: Option<Map<String, Value>>,
    pub(crate) source_subscription_name: Option<String>,
    pub(crate) source_subscription_position: Option<String>,
    pub(crate) topic_name: Option<String>,
    /// A connector's passwords and keys. Their values are never shown again.
    #[expect(dead_code, reason = "they are kept apart, and this only describes them")]
    secrets: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct InputSpec {
    /// As inputType.
    pub(crate) schema_type: Option<String>,
    #[serde(default, alias = "isRegexPattern")]
    pub(crate) regex_pattern: bool,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Resources {
    /// The bytes of an instance's heap.
    pub(crate) ram: Option<u64>,
    /// An instance has one thread, so only 1 is taken.
    pub(crate) cpu: Option<f64>,
    /// An instance has no disk, so any limit holds.
    #[expect(dead_code)]
    disk: Option<u64>,
}

/// Pulsar's clients send these for the fields that were not set.
fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(it) => !it,
        Value::Number(it) => it.as_f64() == Some(0.0),
        Value::String(it) => it.is_empty(),
        Value::Array(it) => it.is_empty(),
        Value::Object(it) => it.is_empty(),
    }
}

/// Lays the fields of an upload over those that are stored. One that is given as empty is removed.
pub fn amend(
    name: &ComponentName,
    stored: &mut Map<String, Value>,
    given: Map<String, Value>,
) -> Result<(), ConfigError> {
    let own = match name.kind {
        ComponentKind::Function => [OF_ALL, OF_CONSUMERS, OF_FUNCTIONS],
        ComponentKind::Sink => [OF_ALL, OF_CONSUMERS, OF_SINKS],
        ComponentKind::Source => [OF_ALL, OF_SOURCES, ""],
    };
    let (known, path) = (Vec::from_iter(own.iter().flat_map(|it| it.split_whitespace())), name.path());
    let in_path = Vec::from_iter(["tenant", "namespace", "name"].into_iter().zip(path.split('/')));
    for (field, mut value) in given {
        match (field.as_str(), &mut value) {
            ("inputSpecs", Value::Object(specs)) => specs.values_mut().for_each(drop_blanks),
            ("resources", resources) => drop_blanks(resources),
            _ => {}
        }
        let means_something = value.is_boolean() || field == "maxMessageRetries" && value.is_number();
        match field.as_str() {
            _ if known.contains(&field.as_str()) && (means_something || !is_blank(&value)) => {
                stored.insert(field, value);
            }
            _ if is_blank(&value) => _ = stored.remove(&field),
            "jar" | "py" | "go" | "className" | "functionType" => return Err(ConfigError(UNSUPPORTED_PACKAGE.into())),
            // Acknowledging is always automatic.
            "autoAck" => {}
            "fqfn" => require(value == path, "fqfn differs from the name in the path")?,
            _ => match in_path.iter().find(|(part, _)| *part == field) {
                Some((_, text)) => require(value == *text, format_args!("{field} differs from that in the path"))?,
                None => {
                    let (kind, known) = (name.kind.name(), known.join(", "));
                    return Err(ConfigError(format!("{field:?} is not supported; a {kind} takes {known}")));
                }
            },
        }
    }
    Ok(())
}

fn drop_blanks(value: &mut Value) {
    value.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, it| !is_blank(it)));
}

impl Config {
    /// Field by field first, so that an error can name the one at fault.
    pub(crate) fn read(fields: &Map<String, Value>) -> Result<Self, ConfigError> {
        for (name, value) in fields {
            let alone = Value::Object(Map::from_iter([(name.clone(), value.clone())]));
            Self::deserialize(alone).map_err(|error| ConfigError(format!("{name}: {error}")))?;
        }
        Self::deserialize(fields).map_err(|error| ConfigError(error.to_string()))
    }

    pub(crate) fn input_type(&self) -> Result<InputType, ConfigError> {
        let of_specs = self.input_specs.iter().flatten().filter_map(|(_, spec)| spec.schema_type.as_ref());
        let mut words = self.input_type.iter().chain(of_specs);
        let Some(word) = words.next() else { return Ok(InputType::String) };
        require(words.all(|other| other.eq_ignore_ascii_case(word)), "all inputs must have the same type")?;
        let types = [("string", InputType::String), ("json", InputType::Json), ("bytes", InputType::Bytes)];
        choose("inputType", Some(word), &types)
    }
}

/// The first choice is the default.
pub(crate) fn choose<T: Copy>(field: &str, given: Option<&String>, choices: &[(&str, T)]) -> Result<T, ConfigError> {
    let chosen = choices.iter().find(|(word, _)| given.is_none_or(|given| given.eq_ignore_ascii_case(word)));
    chosen.map(|(_, value)| *value).ok_or_else(|| {
        let words = Vec::from_iter(choices.iter().map(|(word, _)| *word)).join(", ");
        ConfigError(format!("{field} must be one of {words}"))
    })
}

pub(crate) fn within(
    field: &str,
    given: Option<u64>,
    default: u64,
    (low, high): (u64, u64),
) -> Result<u64, ConfigError> {
    let number = given.unwrap_or(default);
    require((low..=high).contains(&number), format_args!("{field} must be from {low} to {high}")).map(|()| number)
}
