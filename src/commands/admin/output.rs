//! Lays out an answer as lists and tables.

use bytesize::ByteSize;
use comfy_table::{Table, presets};
use geminga_protocol::Timestamp;
use serde_json::{Map, Value};

use crate::process::plain;

/// Records with more fields are shown one below the other.
const COLUMNS_MAX: usize = 10;
const TIMES: [&str; 6] =
    ["time", "revokedAt", "timestampMs", "lastInvocation", "lastInvocationTime", "lastReceivedTime"];

/// `shown` names the fields to show, and their order. If it is empty, all are shown.
pub(super) fn for_people(answer: &Value, shown: &[String]) -> String {
    let mut layout = Layout { shown, sections: Vec::new() };
    layout.add("", answer);
    layout.sections.iter().filter(|it| !it.is_empty()).map(|it| format!("{it}\n")).collect::<Vec<_>>().join("\n")
}

struct Layout<'a> {
    shown: &'a [String],
    sections: Vec<String>,
}

type Record<'a> = (Option<&'a str>, &'a Map<String, Value>);

/// The objects of a list, or of a map from their names.
fn records(value: &Value) -> Option<Vec<Record<'_>>> {
    let records: Option<Vec<_>> = match value {
        Value::Array(items) => items.iter().map(|item| Some((None, item.as_object()?))).collect(),
        Value::Object(items) => {
            items.iter().map(|(name, item)| Some((Some(name.as_str()), item.as_object()?))).collect()
        }
        _ => None,
    };
    records.filter(|records| !records.is_empty())
}

impl<'a> Layout<'a> {
    fn add(&mut self, title: &str, value: &'a Value) {
        match (value, records(value)) {
            (_, Some(records)) => self.add_records(title, &records),
            (Value::Object(fields), _) => self.add_fields(title, fields),
            (Value::Array(items), _) => {
                self.push(title, Vec::from_iter(items.iter().map(|it| cell("", it))).join("\n"))
            }
            (Value::Null, _) => self.push(title, "not set".into()),
            _ => self.push(title, cell("", value)),
        }
    }

    fn push(&mut self, title: &str, text: String) {
        self.sections.push(if title.is_empty() || text.is_empty() {
            text
        } else {
            format!("{}:\n{text}", plain(title))
        });
    }

    fn names(&self, records: &[Record<'a>]) -> Vec<&'a str> {
        let mut names = Vec::from_iter(self.shown.iter().map(String::as_str));
        if names.is_empty() {
            names.extend(std::collections::BTreeSet::from_iter(
                records.iter().flat_map(|(_, it)| it.keys().map(String::as_str)),
            ));
        }
        names.retain(|name| records.iter().any(|(_, it)| it.get(*name).is_some_and(|value| !value.is_null())));
        names
    }

    fn add_fields(&mut self, title: &str, fields: &'a Map<String, Value>) {
        let is_nested = |value: &Value| records(value).is_some() || value.as_object().is_some_and(|it| !it.is_empty());
        let (nested, flat): (Vec<_>, Vec<_>) =
            self.names(&[(None, fields)]).into_iter().partition(|it| is_nested(&fields[*it]));
        self.push(title, table(flat.into_iter().map(|name| vec![plain(name), cell(name, &fields[name])])));
        nested.into_iter().for_each(|name| self.add(&below(title, name), &fields[name]));
    }

    fn add_records(&mut self, title: &str, all: &[Record<'a>]) {
        let label =
            |index: usize, name: Option<&str>| below(title, &name.map_or_else(|| (index + 1).to_string(), Into::into));
        let (columns, is_named) = (self.names(all), all.iter().any(|(name, _)| name.is_some()));
        let is_wide =
            |value: &Value| value.as_object().is_some_and(|it| it.len() > COLUMNS_MAX / 2 && records(value).is_none());
        if columns.len() > COLUMNS_MAX || self.shown.is_empty() && all.iter().any(|(_, it)| it.values().any(is_wide)) {
            return all.iter().enumerate().for_each(|(index, (name, it))| self.add_fields(&label(index, *name), it));
        }
        let header = is_named.then_some("name").into_iter().chain(columns.iter().copied()).map(plain).collect();
        let rows = all.iter().map(|(name, fields)| {
            let cells = columns.iter().map(|column| cell(column, fields.get(*column).unwrap_or(&Value::Null)));
            name.map(plain).into_iter().chain(cells).collect()
        });
        self.push(title, table([header].into_iter().chain(rows)));
        for (index, (name, fields)) in all.iter().enumerate() {
            let inner = columns.iter().filter_map(|column| Some((column, records(fields.get(*column)?)?)));
            inner.for_each(|(column, inner)| self.add_records(&below(&label(index, *name), column), &inner));
        }
    }
}

fn below(title: &str, name: &str) -> String {
    if title.is_empty() { name.into() } else { format!("{title} > {name}") }
}

fn table(rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows).column_iter_mut().for_each(|it| _ = it.set_padding((0, 2)));
    table.trim_fmt()
}

fn cell(field: &str, value: &Value) -> String {
    match (value, value.as_u64()) {
        _ if let Some(records) = records(value) => records.len().to_string(),
        (_, Some(0)) if TIMES.contains(&field) => "never".into(),
        (_, Some(millis)) if TIMES.contains(&field) => Timestamp(millis).to_string(),
        (_, Some(bytes)) if field.ends_with("Bytes") || matches!(field, "storageSize" | "backlogSize") => {
            ByteSize(bytes).to_string()
        }
        (Value::Number(number), _) if number.is_f64() => format!("{:.1}", number.as_f64().unwrap_or_default()),
        (Value::String(text), _) => plain(text),
        (Value::Array(items), _) => Vec::from_iter(items.iter().map(|item| cell(field, item))).join(", "),
        (Value::Object(fields), _) => {
            Vec::from_iter(fields.iter().map(|(name, it)| format!("{}={}", plain(name), cell(name, it)))).join(", ")
        }
        (Value::Null, _) => String::new(),
        _ => value.to_string(),
    }
}
