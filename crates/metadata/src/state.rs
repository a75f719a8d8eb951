//! What every process keeps a copy of, and the revision that tells it when to read that again.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::Ordering::Relaxed,
};

use geminga_protocol::{
    ClusterData, IsolationPolicy, LedgerId, MemberId, NodeId, Policies, Properties, TenantInfo, TenantName, TenantQuota,
};
use sqlx::{query, query_as};

use crate::{
    Bundle, Catalogue, Member, NodeState, Role, StorageNodeRecord,
    bundles::bundle,
    catalogue::timed,
    error::{CatalogueError::Unreadable, Result},
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Revision {
    pub instance: u64,
    /// Rises with every change of the [`ClusterState`].
    pub version: i64,
    /// Rises when a topic gains partitions.
    pub partitions_version: i64,
    pub next_ledger: LedgerId,
    /// Why no ledger may be opened or collected.
    pub halted: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub struct ClusterState {
    /// This cluster's name, and all that it knows of.
    pub name: String,
    pub clusters: BTreeMap<String, ClusterData>,
    /// In the order of joining.
    pub members: Vec<Member>,
    pub nodes: Vec<StorageNodeRecord>,
    /// Only those that have an owner.
    pub bundles: Vec<Bundle>,
    /// By the name of the namespace or topic, or the id of the owner.
    pub policies: BTreeMap<String, Policies>,
    pub tenants: BTreeMap<TenantName, TenantRecord>,
    pub settings: Properties,
    pub isolation: BTreeMap<String, IsolationPolicy>,
}

#[derive(Debug, Clone, Default)]
pub struct TenantRecord {
    pub admin_roles: BTreeSet<String>,
    pub quota: TenantQuota,
    /// The only foreign web pages that may reach it, unless there are none.
    pub origins: BTreeSet<String>,
    /// Rises with each change of who may do what within it.
    pub access_version: i64,
}

impl Catalogue {
    pub async fn revision(&self) -> Result<Revision> {
        let sql = "SELECT instance, config_version, partitions_version, next_ledger, halted FROM catalogue, ledger_ids";
        let (instance, version, partitions_version, next_ledger, halted): (i64, _, _, i64, _) =
            timed(async { Ok(query_as(sql).fetch_one(&self.pool).await?) }).await?;
        let (instance, next_ledger) = (instance.cast_unsigned(), LedgerId(next_ledger.cast_unsigned()));
        self.shared.highest_ledger.fetch_max(next_ledger.0.saturating_sub(1), Relaxed);
        // `work_hint` will not tell of it now, and the caller may not be the one that waits.
        if self.shared.last_version.swap(version, Relaxed) != version {
            self.shared.config_changed.notify_one();
        }
        Ok(Revision { instance, version, partitions_version, next_ledger, halted })
    }

    /// Returns when this process has raised the version. Only a hint: other processes' changes are found by polling.
    pub async fn config_hint(&self) {
        self.shared.config_changed.notified().await;
    }

    /// Its parts are read one after another, so it is as new as a revision read before it, but may mix later ones.
    pub async fn cluster_state(&self) -> Result<ClusterState> {
        timed(async {
            let sql = "SELECT namespace, lower_bound, upper_bound, owner, epoch FROM bundles WHERE owner IS NOT NULL";
            let bundles = query_as(sql).fetch_all(&self.pool).await?;
            let sql = "SELECT id, role, address, is_draining FROM members ORDER BY joined";
            let members = query_as(sql).fetch_all(&self.pool).await?;
            let sql = "SELECT id, address, rack, affinity_group, state FROM storage_nodes WHERE state <> 'retired' ORDER BY id";
            let nodes = query_as(sql).fetch_all(&self.pool).await?;
            let sql = "SELECT name, info, quota, origins, access_version FROM tenants";
            let (tenants, (settings, isolation)) = (query_as(sql).fetch_all(&self.pool).await?, self.settings().await?);
            let clusters: Vec<(String, String)> = query_as("SELECT name, data FROM clusters").fetch_all(&self.pool).await?;
            let clusters = clusters.into_iter().map(|(name, data)| Ok((name, serde_json::from_str(&data)?)));
            Ok(ClusterState {
                name: self.cluster().into(),
                clusters: clusters.collect::<Result<_>>()?,
                tenants: tenants.into_iter().map(tenant).collect::<Result<_>>()?,
                settings,
                isolation,
                members: members.into_iter().filter_map(member).collect(),
                nodes: nodes.into_iter().map(node).collect::<Result<_>>()?,
                bundles: bundles.into_iter().map(bundle).collect::<Result<_>>()?,
                policies: self.policies().await?,
            })
        })
        .await
    }

    /// Keeps the whole cluster from opening or collecting ledgers, until an operator has looked.
    pub async fn halt(&self, reason: &str) -> Result<()> {
        let halt = query("UPDATE catalogue SET halted = $1 WHERE halted IS NULL").bind(reason.to_owned());
        self.reconfigure(vec![halt]).await.map(drop)
    }
}

/// A role that a later release has added is none of this one's concern.
fn member((id, role, address, is_draining): (i64, String, String, i64)) -> Option<Member> {
    let role = [Role::Owner, Role::Controller, Role::Worker].into_iter().find(|known| known.name() == role)?;
    Some(Member { id: MemberId(id.cast_unsigned()), role, address, is_draining: is_draining != 0 })
}

fn tenant(
    (name, info, quota, origins, access_version): (String, String, String, String, i64),
) -> Result<(TenantName, TenantRecord)> {
    let (TenantInfo { admin_roles, .. }, quota, origins) =
        (serde_json::from_str(&info)?, serde_json::from_str(&quota)?, serde_json::from_str(&origins)?);
    Ok((name.parse()?, TenantRecord { admin_roles, quota, origins, access_version }))
}

fn node((id, address, rack, group, state): (i64, String, String, String, String)) -> Result<StorageNodeRecord> {
    let known = NodeState::ALL.into_iter().find(|known| known.name() == state);
    let state = known.ok_or_else(|| Unreadable(format!("a storage node in the state {state:?}")))?;
    Ok(StorageNodeRecord { id: NodeId(id.cast_unsigned()), address, rack, group, state })
}
