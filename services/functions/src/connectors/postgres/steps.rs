//! Turns messages into as few statements as keep their order. Does no I/O.

use std::collections::{BTreeSet, HashSet};

use geminga_components::RowFormat;

use super::{
    changes::{Change, Row},
    quoted,
};

pub(super) struct Shape {
    /// As SQL writes it.
    pub(super) name: String,
    pub(super) columns: BTreeSet<String>,
    /// Postgres computes these.
    pub(super) generated: BTreeSet<String>,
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
    pub(super) all: Vec<Step>,
}

impl<'a> Steps<'a> {
    pub(super) fn new(shape: &'a Shape) -> Self {
        Self { shape, all: Vec::new() }
    }

    /// Adds nothing if it fails.
    pub(super) fn add(&mut self, format: RowFormat, payload: &[u8]) -> Result<(), String> {
        let Change { op, key, before, after, .. } = match format {
            RowFormat::Change => {
                serde_json::from_slice(payload).map_err(|error| format!("it is no change: {error}"))?
            }
            RowFormat::Row => {
                let row = serde_json::from_slice(payload).map_err(|error| format!("it is no JSON object: {error}"))?;
                Change { op: "insert".into(), after: Some(row), ..Change::default() }
            }
        };
        let mut old: Row = before.into_iter().flatten().chain(key).collect();
        old.retain(|name, _| self.shape.keys.contains(name));
        match (op.as_str(), after) {
            ("truncate", _) => self.all.push(Step { verb: Verb::Clear, rows: Vec::new(), keys: HashSet::new() }),
            ("delete", _) => self.push(Verb::Delete, self.key_of(&old)?, old),
            ("insert" | "update", Some(mut new)) => {
                new.retain(|name, _| !self.shape.generated.contains(name));
                if let Some(unknown) = new.keys().find(|name| !self.shape.columns.contains(*name)) {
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
    pub(super) fn statements(&self, Shape { name, keys, .. }: &Shape) -> Vec<String> {
        let each = |names: &[&String], form: &str, joint: &str| {
            Vec::from_iter(names.iter().map(|name| form.replace('#', &quoted(name)))).join(joint)
        };
        let (keys, columns) = (Vec::from_iter(keys), Vec::from_iter(self.rows.iter().take(1).flat_map(Row::keys)));
        let same = |form| each(&keys, form, " AND ");
        let given = format!("json_populate_recordset(NULL::{name}, $1::json)");
        match self.verb {
            Verb::Clear => vec![format!("DELETE FROM {name} WHERE $1 IS NOT NULL")],
            Verb::Delete => vec![format!("DELETE FROM {name} t USING {given} g WHERE {}", same("t.# = g.#"))],
            Verb::Move => {
                let [old, new] = [0, 1].map(|index| format!("json_populate_record(NULL::{name}, $1::json -> {index})"));
                let (is_new, is_old) = (same("t.# = n.#"), same("s.# = o.#"));
                vec![
                    format!(
                        "DELETE FROM {name} t USING {name} s, {old} o, {new} n WHERE {is_new} AND {is_old} AND t.ctid <> s.ctid"
                    ),
                    format!(
                        "UPDATE {name} s SET {} FROM {old} o, {new} n WHERE {is_old}",
                        each(&keys, "# = n.#", ", ")
                    ),
                ]
            }
            // ON CONFLICT would refuse a row that lacks a NOT NULL column, even where the stored row has it.
            Verb::Upsert => {
                let others = Vec::from_iter(columns.iter().copied().filter(|column| !keys.contains(column)));
                let (listed, is_same) = (each(&columns, "#", ", "), same("t.# = g.#"));
                let update =
                    format!("UPDATE {name} t SET {} FROM {given} g WHERE {is_same}", each(&others, "# = g.#", ", "));
                let insert = format!(
                    "INSERT INTO {name} ({listed}) OVERRIDING SYSTEM VALUE SELECT {listed} FROM {given} g \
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
        let columns = ["id", "a", "b"].map(String::from).into();
        let shape = Shape { name: "t".into(), columns, generated: BTreeSet::new(), keys: vec!["id".into()] };
        let mut steps = Steps::new(&shape);
        for row in [r#"{"id":1,"a":1}"#, r#"{"id":2,"a":1}"#, r#"{"id":"1","a":2}"#, r#"{"id":3,"b":1}"#] {
            steps.add(RowFormat::Row, row.as_bytes()).unwrap();
        }
        for (row, reason) in [(r#"{"a":1}"#, "key column"), (r#"{"id":4,"c":1}"#, "no column"), ("[]", "JSON object")] {
            assert!(steps.add(RowFormat::Row, row.as_bytes()).unwrap_err().contains(reason), "{row}");
        }
        assert_eq!(Vec::from_iter(steps.all.iter().map(|step| step.rows.len())), [2, 1, 1]);
    }
}
