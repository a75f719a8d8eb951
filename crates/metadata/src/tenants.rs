//! Clusters, tenants and namespaces.

use std::collections::BTreeSet;

use geminga_protocol::{ClusterData, HashRange, NamespaceName, TenantInfo, TenantName, Timestamp};
use sqlx::{query, query_as, query_scalar};

use crate::{
    Catalogue,
    bundles::insert_bundle,
    catalogue::{new_id, timed},
    error::{
        CatalogueError::{Exists, Invalid, NotEmpty, NotFound},
        Result, changed_or, on_foreign_key,
    },
};

const SET_INFO: &str = "UPDATE tenants SET info = $2 WHERE name = $1";

impl Catalogue {
    /// Sorted here, because the two databases collate differently.
    pub(crate) async fn names(&self, sql: &'static str, parent: Option<&str>) -> Result<Vec<String>> {
        let select = parent.into_iter().fold(query_scalar(sql), |select, parent| select.bind(parent));
        let mut names: Vec<String> = timed(async { Ok(select.fetch_all(&self.pool).await?) }).await?;
        names.sort();
        Ok(names)
    }

    /// Runs a statement that takes only text, and answers with how many rows it changed.
    pub(crate) async fn execute(&self, sql: &'static str, arguments: &[&str]) -> std::result::Result<u64, sqlx::Error> {
        let statement = arguments.iter().fold(query(sql), |statement, &argument| statement.bind(argument));
        match timed(async { Ok(statement.execute(&self.pool).await) }).await {
            Ok(result) => result.map(|done| done.rows_affected()),
            Err(_) => Err(sqlx::Error::Io(std::io::ErrorKind::TimedOut.into())),
        }
    }

    pub async fn clusters(&self) -> Result<Vec<String>> {
        self.names("SELECT name FROM clusters", None).await
    }

    pub async fn cluster_data(&self, name: &str) -> Result<ClusterData> {
        let data = self.names("SELECT data FROM clusters WHERE name = $1", Some(name)).await?;
        Ok(serde_json::from_str(data.first().ok_or(NotFound(format!("cluster {name}")))?)?)
    }

    pub async fn create_cluster(&self, name: &str, data: &ClusterData) -> Result<()> {
        let sql = "INSERT INTO clusters (name, data) VALUES ($1, $2) ON CONFLICT DO NOTHING";
        let insert = query(sql).bind(name).bind(serde_json::to_string(data)?);
        changed_or(self.reconfigure(vec![insert]).await?, Exists(format!("cluster {name}")))
    }

    pub async fn update_cluster(&self, name: &str, data: &ClusterData) -> Result<()> {
        let sql = "UPDATE clusters SET data = $2 WHERE name = $1";
        changed_or(
            self.reconfigure(vec![query(sql).bind(name).bind(serde_json::to_string(data)?)]).await?,
            NotFound(format!("cluster {name}")),
        )
    }

    pub async fn delete_cluster(&self, name: &str) -> Result<()> {
        if name == self.cluster() {
            return Err(Invalid(format!("cluster {name} is this cluster")));
        }
        let select = query_as("SELECT name, info FROM tenants");
        let tenants: Vec<(String, String)> = timed(async { Ok(select.fetch_all(&self.pool).await?) }).await?;
        for (tenant, info) in tenants {
            if serde_json::from_str::<TenantInfo>(&info)?.allowed_clusters.contains(name) {
                return Err(Invalid(format!("cluster {name} is in use by tenant {tenant}")));
            }
        }
        changed_or(
            self.reconfigure(vec![query("DELETE FROM clusters WHERE name = $1").bind(name)]).await?,
            NotFound(format!("cluster {name}")),
        )
    }

    pub async fn tenants(&self) -> Result<Vec<String>> {
        self.names("SELECT name FROM tenants", None).await
    }

    pub async fn tenant(&self, name: &TenantName) -> Result<TenantInfo> {
        let info = self.names("SELECT info FROM tenants WHERE name = $1", Some(name.as_str())).await?;
        Ok(serde_json::from_str(info.first().ok_or(NotFound(format!("tenant {name}")))?)?)
    }

    pub async fn create_tenant(&self, name: &TenantName, info: &TenantInfo) -> Result<()> {
        self.insert_tenant(name, self.checked(info).await?).await
    }

    /// As another cluster has it, which may know of clusters that this one does not.
    pub async fn adopt_tenant(&self, name: &TenantName, info: &TenantInfo) -> Result<()> {
        let info = serde_json::to_string(info)?;
        match self.insert_tenant(name, info.clone()).await {
            Err(Exists(_)) => self.edit_tenant(name, SET_INFO, info).await,
            inserted => inserted,
        }
    }

    async fn insert_tenant(&self, name: &TenantName, info: String) -> Result<()> {
        let sql = "INSERT INTO tenants (name, info, created, access_version) SELECT $1, $2, $3, config_version FROM catalogue \
                   WHERE true ON CONFLICT DO NOTHING";
        let insert = query(sql).bind(name.as_str()).bind(info).bind(Timestamp::now().0.cast_signed());
        changed_or(self.reconfigure(vec![insert]).await?, Exists(format!("tenant {name}")))
    }

    pub async fn update_tenant(&self, name: &TenantName, info: &TenantInfo) -> Result<()> {
        self.edit_tenant(name, SET_INFO, self.checked(info).await?).await
    }

    pub async fn set_origins(&self, name: &TenantName, origins: &BTreeSet<String>) -> Result<()> {
        self.edit_tenant(name, "UPDATE tenants SET origins = $2 WHERE name = $1", serde_json::to_string(origins)?).await
    }

    pub(crate) async fn edit_tenant(&self, name: &TenantName, sql: &'static str, value: String) -> Result<()> {
        let (update, missing) = (query(sql).bind(name.as_str()).bind(value), NotFound(format!("tenant {name}")));
        changed_or(self.change_access(name, vec![update], missing.clone()).await?, missing)
    }

    async fn checked(&self, info: &TenantInfo) -> Result<String> {
        let clusters = self.clusters().await?;
        if info.allowed_clusters.is_empty() {
            return Err(Invalid(format!("allowedClusters is empty; name this cluster, {:?}", self.cluster())));
        }
        match info.allowed_clusters.iter().find(|cluster| !clusters.contains(cluster)) {
            Some(unknown) => Err(Invalid(format!("allowedClusters names {unknown:?}, which is no known cluster"))),
            None => Ok(serde_json::to_string(info)?),
        }
    }

    pub async fn delete_tenant(&self, name: &TenantName) -> Result<()> {
        let delete = query("DELETE FROM tenants WHERE name = $1").bind(name.as_str());
        let in_use = NotEmpty(format!("tenant {name} still has namespaces"));
        changed_or(self.reconfigure_or(vec![delete], in_use).await?, NotFound(format!("tenant {name}")))
    }

    pub async fn namespaces(&self, tenant: &TenantName) -> Result<Vec<NamespaceName>> {
        self.tenant(tenant).await?;
        let names = self.names("SELECT name FROM namespaces WHERE tenant = $1", Some(tenant.as_str())).await?;
        names.iter().map(|name| Ok(name.parse()?)).collect()
    }

    pub async fn check_namespace(&self, name: &NamespaceName) -> Result<()> {
        self.namespace_id(name).await?.map(drop).ok_or_else(|| NotFound(format!("namespace {name}")))
    }

    /// A new namespace of the same name has another.
    pub async fn namespace_id(&self, name: &NamespaceName) -> Result<Option<i64>> {
        let select = query_scalar("SELECT id FROM namespaces WHERE name = $1").bind(name.as_str());
        timed(async { Ok(select.fetch_optional(&self.pool).await?) }).await
    }

    pub async fn create_namespace(&self, name: &NamespaceName, bundles: &[HashRange]) -> Result<()> {
        let tenant = name.tenant();
        if !self.tenant(&tenant).await?.allowed_clusters.contains(self.cluster()) {
            return Err(Invalid(format!("the allowedClusters of tenant {tenant} leave out this cluster")));
        }
        timed(async {
            let mut transaction = self.pool.begin().await?;
            let insert = query("INSERT INTO namespaces (name, id, tenant) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING");
            let created =
                insert.bind(name.as_str()).bind(new_id()).bind(tenant.as_str()).execute(&mut *transaction).await;
            let created = created.map_err(on_foreign_key(NotFound(format!("tenant {tenant}"))))?;
            changed_or(created.rows_affected(), Exists(format!("namespace {name}")))?;
            for range in bundles {
                insert_bundle(name.as_str(), *range).execute(&mut *transaction).await?;
            }
            Ok(transaction.commit().await?)
        })
        .await
    }

    pub async fn delete_namespace(&self, name: &NamespaceName) -> Result<()> {
        let delete = query("DELETE FROM namespaces WHERE name = $1").bind(name.as_str());
        let in_use = NotEmpty(format!("namespace {name} still has topics, functions or connectors"));
        changed_or(
            self.change_access(&name.tenant(), vec![delete], in_use).await?,
            NotFound(format!("namespace {name}")),
        )
    }
}
