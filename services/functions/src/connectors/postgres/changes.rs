//! A captured change as JSON, which the source writes and the sink reads. Does no I/O.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::pgoutput::{Cell, Column, Malformed, Relation, RowChange};

/// Values stay as they were written, so that no digit is lost.
pub(super) type Row = BTreeMap<String, Box<RawValue>>;

const BOOLEAN: u32 = 16;
/// smallint, integer, real, double precision, json and jsonb. Wider numbers are strings, which JavaScript keeps exact.
const WRITTEN_AS_JSON: [u32; 6] = [21, 23, 700, 701, 114, 3802];

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Change {
    pub(super) op: String,
    pub(super) schema: String,
    pub(super) table: String,
    /// Of the commit.
    pub(super) lsn: String,
    /// As it was before the change.
    pub(super) key: Row,
    pub(super) before: Option<Row>,
    pub(super) after: Option<Row>,
    /// The columns that `after` lacks.
    pub(super) unchanged: Vec<String>,
}

pub(super) fn lsn_text(lsn: u64) -> String {
    format!("{:X}/{:X}", lsn >> 32, lsn as u32)
}

fn value_of(column: &Column, cell: Cell<'_>) -> Option<Box<RawValue>> {
    let value = match cell {
        Cell::Unchanged => return None,
        Cell::Null => to_raw_value(&()),
        Cell::Text(text) if column.type_id == BOOLEAN => to_raw_value(&(text == "t")),
        // Infinity and NaN are no JSON.
        Cell::Text(text) if WRITTEN_AS_JSON.contains(&column.type_id) => {
            RawValue::from_string(text.into()).or_else(|_| to_raw_value(text))
        }
        Cell::Text(text) => to_raw_value(text),
    };
    value.ok()
}

impl Change {
    pub(super) fn of_table(op: &str, Relation { schema, name, .. }: &Relation, lsn: u64) -> Self {
        Self { op: op.into(), schema: schema.clone(), table: name.clone(), lsn: lsn_text(lsn), ..Self::default() }
    }

    pub(super) fn of_row(change: &RowChange<'_>, relation: &Relation, lsn: u64) -> Result<Self, Malformed> {
        let (RowChange { old, is_old_whole, new, operation, .. }, columns) = (change, &relation.columns);
        if old.iter().chain(new).any(|cells| cells.len() != columns.len()) {
            return Err(Malformed::Relation);
        }
        let row = |cells: &Vec<Cell<'_>>, only_key: bool| -> Row {
            let chosen = columns.iter().zip(cells).filter(|(column, _)| column.is_key || !only_key);
            chosen.filter_map(|(column, cell)| Some((column.name.clone(), value_of(column, *cell)?))).collect()
        };
        let before = old.as_ref().map(|cells| row(cells, !is_old_whole));
        // What is unchanged is in the old row, if that was logged.
        let after: Option<Row> =
            new.as_ref().map(|cells| before.clone().into_iter().flatten().chain(row(cells, false)).collect());
        let is_lacking = |name: &&String| after.as_ref().is_some_and(|after| !after.contains_key(*name));
        Ok(Self {
            key: old.as_ref().or(new.as_ref()).map(|cells| row(cells, true)).unwrap_or_default(),
            unchanged: columns.iter().map(|column| &column.name).filter(is_lacking).cloned().collect(),
            before: before.filter(|_| *is_old_whole),
            after,
            ..Self::of_table(operation, relation, lsn)
        })
    }
}
