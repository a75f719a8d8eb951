//! Functions, sources and sinks, as they were deployed.

use geminga_protocol::{ComponentKind, ComponentName, NamespaceName, Properties, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sqlx::{AnyConnection, query, query_as, query_scalar};

use crate::{
    Catalogue,
    catalogue::{new_id, timed},
    error::{
        CatalogueError::{Exists, Invalid, NotFound, Unreadable},
        Result, changed_or, on_foreign_key,
    },
};

/// A component that is created again under its old name has another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ComponentId(pub i64);

/// Whose rights a component has, and what tells whether the token with which it was deployed is revoked.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Deployer {
    pub role: String,
    pub issued: Option<Timestamp>,
    pub token_ids: Vec<String>,
}

/// Has no `Debug`, because of the secrets.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Definition {
    pub config: Map<String, Value>,
    pub secrets: Properties,
    pub owner: Deployer,
    #[serde(skip)]
    pub code: String,
}

pub struct Component {
    pub id: ComponentId,
    pub name: ComponentName,
    pub revision: i64,
    pub definition: Definition,
}

type Row = (i64, String, String, String, i64, String, Vec<u8>);

fn read((id, namespace, kind, local, revision, definition, code): Row) -> Result<Component> {
    let known = ComponentKind::ALL.into_iter().find(|known| known.name() == kind);
    let kind = known.ok_or_else(|| Unreadable(format!("a component of the kind {kind:?}")))?;
    let code = String::from_utf8(code).map_err(|error| Unreadable(error.to_string()))?;
    Ok(Component {
        id: ComponentId(id),
        name: ComponentName { kind, namespace: namespace.parse()?, local },
        revision,
        definition: Definition { code, ..serde_json::from_str(&definition)? },
    })
}

impl Catalogue {
    pub async fn components(&self, kind: ComponentKind, namespace: &NamespaceName) -> Result<Vec<String>> {
        self.check_namespace(namespace).await?;
        let select = query_scalar("SELECT name FROM components WHERE namespace = $1 AND kind = $2");
        let select = select.bind(namespace.as_str()).bind(kind.name());
        let mut names: Vec<String> = timed(async { Ok(select.fetch_all(&self.pool).await?) }).await?;
        names.sort();
        Ok(names)
    }

    pub async fn component_id(&self, name: &ComponentName) -> Result<ComponentId> {
        let select = query_scalar("SELECT id FROM components WHERE namespace = $1 AND kind = $2 AND name = $3");
        let select = select.bind(name.namespace.as_str()).bind(name.kind.name()).bind(&name.local);
        let id = timed(async { Ok(select.fetch_optional(&self.pool).await?) }).await?;
        id.map(ComponentId).ok_or_else(|| NotFound(name.to_string()))
    }

    pub async fn component(&self, id: ComponentId) -> Result<Component> {
        let sql = "SELECT id, namespace, kind, name, revision, definition, code FROM components WHERE id = $1";
        let row = timed(async { Ok(query_as(sql).bind(id.0).fetch_optional(&self.pool).await?) }).await?;
        read(row.ok_or_else(|| NotFound("the component".into()))?)
    }

    /// Creates a component, or replaces the revision `known` of one. Its instances start again, unless they are stopped.
    /// All of a tenant's instances together may have `tenant_bytes_max`.
    pub async fn deploy_component(
        &self,
        (name, known): (&ComponentName, Option<i64>),
        definition: &Definition,
        (instances, instance_bytes): (u32, u64),
        tenant_bytes_max: Option<u64>,
    ) -> Result<()> {
        let (tenant, json) = (name.namespace.tenant(), serde_json::to_string(definition)?);
        let (sql, conflict) = match known {
            None => (
                "INSERT INTO components (namespace, kind, name, tenant, revision, definition, code, instance_bytes, \
                 instances, id) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) ON CONFLICT DO NOTHING RETURNING id",
                Exists(name.to_string()),
            ),
            Some(_) => (
                "UPDATE components SET revision = $5, definition = $6, code = $7, instance_bytes = $8, instances = $9 \
                 WHERE namespace = $1 AND kind = $2 AND name = $3 AND tenant = $4 AND revision = $10 RETURNING id",
                Invalid(format!("{name} was changed or deleted meanwhile; try again")),
            ),
        };
        timed(async {
            let mut transaction = self.pool.begin().await?;
            let raise =
                query_scalar("UPDATE catalogue SET config_version = config_version + 1 RETURNING config_version");
            let version: i64 = raise.fetch_one(&mut *transaction).await?;
            let before = reserved_bytes(&mut transaction, tenant.as_str()).await?;
            let write = query_scalar(sql).bind(name.namespace.as_str()).bind(name.kind.name()).bind(&name.local);
            let write = write.bind(tenant.as_str()).bind(version).bind(json).bind(definition.code.as_bytes());
            let write = write.bind(instance_bytes.cast_signed()).bind(i64::from(instances));
            let id: Option<i64> = write
                .bind(known.unwrap_or_else(new_id))
                .fetch_optional(&mut *transaction)
                .await
                .map_err(on_foreign_key(NotFound(format!("namespace {}", name.namespace))))?;
            renew_instances(&mut transaction, id.ok_or(conflict)?, instances, version).await?;
            let after = reserved_bytes(&mut transaction, tenant.as_str()).await?;
            if let Some(most) = tenant_bytes_max.filter(|most| after > before.max(*most)) {
                return Err(Invalid(format!(
                    "the functions and connectors of tenant {tenant} would need {} MiB, and may have {} ({})",
                    after >> 20,
                    most >> 20,
                    geminga_protocol::FUNCTION_MEMORY
                )));
            }
            transaction.commit().await?;
            self.shared.config_changed.notify_one();
            Ok(())
        })
        .await
    }

    /// With its state.
    pub async fn delete_component(&self, name: &ComponentName) -> Result<()> {
        let delete = query("DELETE FROM components WHERE namespace = $1 AND kind = $2 AND name = $3");
        let delete = delete.bind(name.namespace.as_str()).bind(name.kind.name()).bind(&name.local);
        changed_or(self.reconfigure(vec![delete]).await?, NotFound(name.to_string()))
    }

    pub async fn delete_components(&self, namespace: &NamespaceName) -> Result<()> {
        let delete = query("DELETE FROM components WHERE namespace = $1").bind(namespace.as_str());
        self.reconfigure(vec![delete]).await.map(drop)
    }
}

async fn reserved_bytes(connection: &mut AnyConnection, tenant: &str) -> Result<u64> {
    let sql = "SELECT CAST(coalesce(sum(instances * instance_bytes), 0) AS BIGINT) FROM components WHERE tenant = $1";
    Ok(i64::cast_unsigned(query_scalar(sql).bind(tenant).fetch_one(connection).await?))
}

/// Ends every run, so that none can commit beside an instance that now has its keys.
async fn renew_instances(connection: &mut AnyConnection, id: i64, count: u32, version: i64) -> Result<()> {
    let surplus = query("DELETE FROM instances WHERE component = $1 AND number >= $2");
    surplus.bind(id).bind(i64::from(count)).execute(&mut *connection).await?;
    let sql = "INSERT INTO instances (component, number, epoch, is_stopped) \
               SELECT $1, $2, $3, coalesce(min(is_stopped), 0) FROM instances WHERE component = $1 \
               ON CONFLICT (component, number) DO UPDATE \
               SET epoch = $3, run = instances.run + 1, worker = NULL, report = '{}'";
    for number in 0..i64::from(count) {
        query(sql).bind(id).bind(number).bind(version).execute(&mut *connection).await?;
    }
    Ok(())
}
