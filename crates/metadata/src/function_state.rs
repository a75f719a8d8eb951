//! The keys that a function's instances share.

use std::collections::BTreeMap;

use geminga_protocol::{StateChange, StateValue};
use sqlx::{AnyConnection, query_as, query_scalar};

use crate::{
    Catalogue, ComponentId,
    batch::{BATCH_MAX, Statement, with_batch},
    catalogue::timed,
    error::{
        CatalogueError::{Invalid, NotFound},
        Result,
    },
};

const STATE_BYTES_MAX: i64 = 64 << 20;
/// What a key counts for beside its name and its text.
const KEY_OVERHEAD_BYTES: usize = 64;

fn value_of(content: Option<Vec<u8>>, counter: Option<i64>) -> StateValue {
    StateValue { text: content.map(|bytes| String::from_utf8_lossy(&bytes).into()), counter }
}

fn size_of_key(name: &str, value: &StateValue) -> i64 {
    let bytes = KEY_OVERHEAD_BYTES + name.len() + value.text.as_ref().map_or(0, String::len);
    if *value == StateValue::default() { 0 } else { bytes as i64 }
}

impl Catalogue {
    pub async fn function_state(&self, component: ComponentId, key: &str) -> Result<StateValue> {
        let select = query_as("SELECT content, counter FROM function_state WHERE component = $1 AND name = $2");
        let row = timed(async { Ok(select.bind(component.0).bind(key).fetch_optional(&self.pool).await?) }).await?;
        Ok(row.map(|(content, counter)| value_of(content, counter)).unwrap_or_default())
    }

    pub async fn set_function_state(&self, component: ComponentId, key: &str, value: StateValue) -> Result<()> {
        let change = StateChange { clears: true, text: value.text, added: value.counter };
        timed(async {
            let mut transaction = self.pool.begin().await?;
            lock_component(&mut transaction, component).await?;
            change_state(&mut transaction, component, &[(key.into(), change)].into()).await?;
            Ok(transaction.commit().await?)
        })
        .await
    }
}

/// Puts the changes of its state in turn. Answers with its revision.
pub(crate) async fn lock_component(connection: &mut AnyConnection, component: ComponentId) -> Result<i64> {
    let lock = query_scalar("UPDATE components SET state_bytes = state_bytes WHERE id = $1 RETURNING revision");
    lock.bind(component.0).fetch_optional(connection).await?.ok_or_else(|| NotFound("the component".into()))
}

/// The component must be locked.
pub(crate) async fn change_state(
    connection: &mut AnyConnection,
    ComponentId(id): ComponentId,
    changes: &BTreeMap<String, StateChange>,
) -> Result<()> {
    let mut growth = 0;
    for chunk in Vec::from_iter(changes).chunks(BATCH_MAX) {
        let sql = "DELETE FROM function_state WHERE (component, name) IN (SELECT component, name FROM batch) \
                   RETURNING name, content, counter";
        let bind = |it: Statement<(String, _, _)>, (name, _): &(&String, _)| it.bind(id).bind(String::clone(name));
        let rows = with_batch(connection, ("component, name", chunk), sql, bind).await?;
        let mut before = BTreeMap::from_iter(rows.into_iter().map(|(name, text, count)| (name, value_of(text, count))));
        let mut kept = Vec::new();
        for (name, change) in chunk {
            let old = before.remove(*name).unwrap_or_default();
            growth -= size_of_key(name, &old);
            let new = change.applied_to(old);
            growth += size_of_key(name, &new);
            kept.extend((new != StateValue::default()).then_some((*name, new)));
        }
        if !kept.is_empty() {
            let sql = "INSERT INTO function_state SELECT * FROM batch WHERE true ON CONFLICT DO NOTHING";
            with_batch::<_, (i64,)>(
                connection,
                ("component, name, content, counter", &kept),
                sql,
                |it, (name, new)| {
                    it.bind(id)
                        .bind(String::clone(name))
                        .bind(new.text.clone().map(String::into_bytes))
                        .bind(new.counter)
                },
            )
            .await?;
        }
    }
    if growth != 0 {
        let count =
            query_scalar("UPDATE components SET state_bytes = state_bytes + $2 WHERE id = $1 RETURNING state_bytes");
        let total: i64 = count.bind(id).bind(growth).fetch_one(connection).await?;
        if total > STATE_BYTES_MAX {
            return Err(Invalid(format!("the function's state would be larger than {} MiB", STATE_BYTES_MAX >> 20)));
        }
    }
    Ok(())
}
