//! A verb's flag: what people type for it, and the JSON that this becomes.

use std::path::Path;

use clap::{
    Arg, ArgAction, ArgMatches,
    builder::{PossibleValuesParser, TypedValueParser},
};
use geminga_protocol::{BatchPlace, MessageId, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{text_files, values};

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Flag {
    help: String,
    /// `?parameter`, `/field/of/the/body`, or `/` for all of the body. With none it fills the hole of its name.
    pub(super) to: Option<String>,
    #[serde(default)]
    kind: Kind,
    short: Option<char>,
    #[serde(default)]
    choices: Vec<String>,
    default: Option<String>,
    #[serde(default)]
    pub(super) required: bool,
    /// Another flag, without which it means nothing.
    needs: Option<String>,
    /// It takes several values, with commas between or by being repeated.
    #[serde(default)]
    list: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    #[default]
    Text,
    Switch,
    /// A switch that means false.
    Off,
    Number,
    Bytes,
    Mebibytes,
    Millis,
    Seconds,
    Minutes,
    Moment,
    MessageId,
    Pairs,
    Json,
    TextFile,
    /// It keeps its blank lines, so that an error names the right one.
    CodeFile,
    JsonFile,
}

impl Flag {
    pub(super) fn argument(&'static self, name: &'static str) -> Arg {
        let argument = Arg::new(name).long(name).short(self.short).help(&self.help).required(self.required);
        let argument = self.needs.iter().fold(argument, |argument, other| argument.requires(other.as_str()));
        let kind = self.kind;
        let value_name = match kind {
            Kind::Switch | Kind::Off => return argument.action(ArgAction::SetTrue),
            Kind::Text => "TEXT",
            Kind::Number => "NUMBER",
            Kind::Bytes | Kind::Mebibytes => "SIZE",
            Kind::Millis | Kind::Seconds | Kind::Minutes | Kind::Moment => "TIME",
            Kind::MessageId => "ID",
            Kind::Pairs => "NAME=VALUE",
            Kind::Json => "JSON",
            Kind::TextFile | Kind::CodeFile | Kind::JsonFile => "FILE",
        };
        let argument = argument
            .value_name(value_name)
            .default_values(self.default.as_deref())
            .allow_negative_numbers(true)
            .value_delimiter(self.list.then_some(','))
            .action(if self.list || kind == Kind::Pairs { ArgAction::Append } else { ArgAction::Set });
        match self.choices.is_empty() {
            true => argument.value_parser(move |text: &str| kind.parse(text)),
            false => argument
                .value_parser(PossibleValuesParser::new(self.choices.iter().map(String::as_str)).map(Value::from)),
        }
    }

    pub(super) fn opposite(&self) -> Self {
        Self { help: "Turn it off".into(), kind: Kind::Off, short: Some('d'), ..self.clone() }
    }

    pub(super) fn value(&self, name: &str, given: &ArgMatches) -> Option<Value> {
        if let Kind::Switch | Kind::Off = self.kind {
            return given.get_flag(name).then_some((self.kind == Kind::Switch).into());
        }
        let mut values = given.get_many::<Value>(name)?;
        match self.kind {
            Kind::Pairs => Some(values.filter_map(Value::as_object).flat_map(Clone::clone).collect()),
            // So that `--roles ''` is the empty list.
            _ if self.list => Some(values.filter(|value| *value != "").cloned().collect()),
            _ => values.next().cloned(),
        }
    }
}

impl Kind {
    fn parse(self, text: &str) -> Result<Value, String> {
        let whole = |amount: u128, unit: u128, units: &str| match u64::try_from(amount / unit) {
            Ok(count) if amount.is_multiple_of(unit) => Ok(count.into()),
            _ => Err(format!("expected whole {units}")),
        };
        let size = |unit, units| whole(values::size_in(0..=i64::MAX as u64)(&binary_units(text))?.into(), unit, units);
        let time = |unit, units| whole(values::duration(text)?.as_millis(), unit, units);
        let file = || text_files::read(Path::new(text)).map_err(|error| error.to_string());
        let json = |text: &str| serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"));
        match (self, text.parse::<i64>()) {
            (Self::Text | Self::Switch | Self::Off, _) => Ok(text.into()),
            (Self::Moment, _) => moment(text).map(|Timestamp(millis)| millis.into()),
            (Self::MessageId, _) => message_id(text),
            (Self::Pairs, _) => Ok(values::property(text).map(|(name, value)| json!({name: value}))?),
            (Self::TextFile, _) => Ok(file()?.trim().into()),
            (Self::CodeFile, _) => Ok(file()?.into()),
            (Self::Json, _) => json(text),
            (Self::JsonFile, _) => json(&file()?),
            _ if text == "none" => Ok(Value::Null),
            // Routes give 0 and -1 meanings of their own.
            (Self::Number, Ok(number)) | (_, Ok(number @ -1..=0)) => Ok(number.into()),
            (Self::Number, Err(_)) => Err("expected a whole number".into()),
            (Self::Bytes, _) => size(1, "bytes"),
            (Self::Mebibytes, _) => size(1 << 20, "MiB"),
            (Self::Millis, _) => time(1, "milliseconds"),
            (Self::Seconds, _) => time(1000, "seconds"),
            (Self::Minutes, _) => time(60_000, "minutes"),
        }
    }
}

/// To `pulsar-admin`, 10G is 10 GiB.
fn binary_units(size: &str) -> String {
    format!("{size}{}", if size.to_ascii_uppercase().ends_with(['K', 'M', 'G', 'T']) { "iB" } else { "" })
}

fn moment(text: &str) -> Result<Timestamp, String> {
    let ago = values::duration(text).ok().map(|duration| Timestamp::now().before(duration));
    let moment = ago.or_else(|| text.parse().map(Timestamp).ok()).or_else(|| text.parse().ok());
    moment.ok_or("expected how long ago, such as 2h; or ISO 8601 with a zone; or milliseconds since 1970".into())
}

fn message_id(text: &str) -> Result<Value, String> {
    let id = match text {
        "earliest" => return Ok(json!({"ledgerId": -1, "entryId": -1})),
        "latest" => return Ok(json!({"ledgerId": i64::MAX, "entryId": i64::MAX})),
        _ => MessageId::from_numbers(text).or_else(|| in_batch(text)).or_else(|| text.parse().ok()),
    };
    let id = id.ok_or("expected earliest, latest, LEDGER:ENTRY, or an id as a client got it")?;
    let batch_index = id.batch.map(|place| place.index);
    Ok(json!({"ledgerId": id.position.ledger.0, "entryId": id.position.entry, "batchIndex": batch_index}))
}

/// `LEDGER:ENTRY:PARTITION:INDEX`
fn in_batch(text: &str) -> Option<MessageId> {
    let (entry, index) = text.rsplit_once(':')?;
    Some(MessageId {
        batch: Some(BatchPlace { index: index.parse().ok()?, size: 0 }),
        ..MessageId::from_numbers(entry)?
    })
}
