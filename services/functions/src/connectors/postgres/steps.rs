//! Turns messages into as few statements as keep their order. Does no I/O.

use std::collections::{BTreeMap, HashSet};

use geminga_components::RowFormat;

use super::{
    changes::{Change, Row},
    quoted,
};

#[derive(Default)]
pub(super) struct Column {
    pub(super) type_name: String,
    /// Postgres computes it.
    pub(super) is_generated: bool,
    /// It can be given for a new row, and never changed.
    pub(super) is_identity: bool,
}

#[derive(Default)]
pub(super) struct Shape {
    /// As SQL writes it, and then with no schema and no quotes.
    pub(super) name: String,
    pub(super) own_name: String,
    pub(super) columns: BTreeMap<String, Column>,
    pub(super) keys: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Verb {
    Upsert,
    Delete,
    /// Gives the first row's place the second's key, so that the columns which the change lacks move along.
    Move,
    Clear,
}

/// The rows of an upsert have the same columns, and different keys.
pub(super) struct Step {
    verb: Verb,
    pub(super) rows: Vec<Row>,
    keys: HashSet<Vec<String>>,
}

pub(super) struct Steps<'a> {
    shape: &'a Shape,
    source_table: Option<&'a str>,
    pub(super) all: Vec<Step>,
}

impl<'a> Steps<'a> {
    pub(super) fn new(shape: &'a Shape, source_table: Option<&'a str>) -> Self {
        Self { shape, source_table, all: Vec::new() }
    }

    /// Adds nothing if it fails.
    pub(super) fn add(&mut self, format: RowFormat, payload: &[u8]) -> Result<(), String> {
        let Change { op, schema, table, key, before, after, .. } = match format {
            RowFormat::Change => {
                serde_json::from_slice(payload).map_err(|error| format!("it is no change: {error}"))?
            }
            RowFormat::Row => {
                let row = serde_json::from_slice(payload).map_err(|error| format!("it is no JSON object: {error}"))?;
                Change { op: "insert".into(), after: Some(row), ..Change::default() }
            }
        };
        // Another table's deletion or truncation must not reach this one.
        match self.source_table {
            Some(wanted) if wanted != table && wanted != format!("{schema}.{table}") => return Ok(()),
            None if !table.is_empty() && table != self.shape.own_name => {
                return Err(format!(
                    "it is a change of {schema}.{table}; name the table to follow in configs.sourceTable"
                ));
            }
            _ => {}
        }
        let mut old: Row = before.into_iter().flatten().chain(key).collect();
        old.retain(|name, _| self.shape.keys.contains(name));
        match (op.as_str(), after) {
            ("truncate", _) => self.all.push(Step { verb: Verb::Clear, rows: Vec::new(), keys: HashSet::new() }),
            ("delete", _) => self.push(Verb::Delete, self.key_of(&old)?, old),
            ("insert" | "update", Some(mut new)) => {
                new.retain(|name, _| self.shape.columns.get(name).is_none_or(|column| !column.is_generated));
                if let Some(unknown) = new.keys().find(|name| !self.shape.columns.contains_key(*name)) {
                    return Err(format!("{} has no column {unknown:?}", self.shape.name));
                }
                let key = self.key_of(&new)?;
                if op == "update" && self.key_of(&old).is_ok_and(|old| old != key) {
                    self.all.push(Step { verb: Verb::Move, rows: vec![old, new.clone()], keys: HashSet::new() });
                }
                self.push(Verb::Upsert, key, new);
            }
            _ => return Err("a change is an insert or an update with `after`, a delete, or a truncate".into()),
        }
        Ok(())
    }

    fn key_of(&self, row: &Row) -> Result<Vec<String>, String> {
        let part = |name: &String| match row.get(name).map(|value| value.get()) {
            None | Some("null") => Err(format!("it lacks the key column {name:?}")),
            // To Postgres, 7 and "7" are one key.
            Some(text) => Ok(text.trim_matches('"').to_owned()),
        };
        self.shape.keys.iter().map(part).collect()
    }

    fn push(&mut self, verb: Verb, key: Vec<String>, row: Row) {
        match self.all.last_mut() {
            Some(step) if step.verb == verb && step.rows[0].keys().eq(row.keys()) && !step.keys.contains(&key) => {
                step.keys.insert(key);
                step.rows.push(row);
            }
            _ => self.all.push(Step { verb, rows: vec![row], keys: [key].into() }),
        }
    }
}

impl Step {
    /// Each takes the rows as `$1`. Every name in them is one that Postgres gave us.
    pub(super) fn statements(&self, Shape { name, keys, columns: known, .. }: &Shape) -> Vec<String> {
        let each = |names: &[&String], form: &str, joint: &str| {
            Vec::from_iter(names.iter().map(|name| form.replace('#', &quoted(name)))).join(joint)
        };
        let (keys, columns) = (Vec::from_iter(keys), Vec::from_iter(self.rows.iter().take(1).flat_map(Row::keys)));
        let same = |form| each(&keys, form, " AND ");
        // Only the columns that are there, since a missing one would be a NULL of its type, which a domain may refuse.
        let typed = |column: &&String| format!("{} {}", quoted(column), known[*column].type_name);
        let types = Vec::from_iter(columns.iter().map(typed)).join(", ");
        let given = format!("json_to_recordset($1::json) g ({types})");
        match self.verb {
            Verb::Clear => vec![format!("DELETE FROM {name} WHERE $1 IS NOT NULL")],
            Verb::Delete => vec![format!("DELETE FROM {name} t USING {given} WHERE {}", same("t.# = g.#"))],
            Verb::Move => {
                let [old, new] = [(0, "o"), (1, "n")]
                    .map(|(index, alias)| format!("json_to_record($1::json -> {index}) {alias} ({types})"));
                let (is_new, is_old) = (same("t.# = n.#"), same("s.# = o.#"));
                vec![
                    format!(
                        "DELETE FROM {name} t USING {name} s, {old}, {new} WHERE {is_new} AND {is_old} AND t.ctid <> s.ctid"
                    ),
                    format!("UPDATE {name} s SET {} FROM {old}, {new} WHERE {is_old}", each(&keys, "# = n.#", ", ")),
                ]
            }
            // ON CONFLICT would refuse a row that lacks a NOT NULL column, even where the stored row has it.
            Verb::Upsert => {
                let others =
                    Vec::from_iter(columns.iter().copied().filter(|it| !keys.contains(it) && !known[*it].is_identity));
                let (listed, is_same) = (each(&columns, "#", ", "), same("t.# = g.#"));
                let update =
                    format!("UPDATE {name} t SET {} FROM {given} WHERE {is_same}", each(&others, "# = g.#", ", "));
                let insert = format!(
                    "INSERT INTO {name} ({listed}) OVERRIDING SYSTEM VALUE SELECT {listed} FROM {given} \
                     WHERE NOT EXISTS (SELECT FROM {name} t WHERE {is_same})"
                );
                if others.is_empty() { vec![insert] } else { vec![update, insert] }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_share_a_statement_until_a_key_repeats_or_the_columns_change() {
        let columns = ["id", "a", "b"].map(|name| (name.into(), Column::default())).into();
        let shape = Shape { columns, keys: vec!["id".into()], ..Shape::default() };
        let mut steps = Steps::new(&shape, None);
        for row in [r#"{"id":1,"a":1}"#, r#"{"id":2,"a":1}"#, r#"{"id":"1","a":2}"#, r#"{"id":3,"b":1}"#] {
            steps.add(RowFormat::Row, row.as_bytes()).unwrap();
        }
        for (row, reason) in [(r#"{"a":1}"#, "key column"), (r#"{"id":4,"c":1}"#, "no column"), ("[]", "JSON object")] {
            assert!(steps.add(RowFormat::Row, row.as_bytes()).unwrap_err().contains(reason), "{row}");
        }
        assert_eq!(Vec::from_iter(steps.all.iter().map(|step| step.rows.len())), [2, 1, 1]);
    }
}
