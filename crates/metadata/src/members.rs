//! The processes of a cluster: owners, controllers and workers with their leases, and storage nodes with their disks.

use geminga_protocol::{DEFAULT_GROUP, LedgerId, MemberId, NodeId};
use sqlx::{query, query_as, query_scalar};

use crate::{
    Catalogue,
    catalogue::{gone_backwards, timed},
    error::{
        CatalogueError::{Invalid, NotFound},
        Result, changed_or,
    },
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Owner,
    Controller,
    /// It runs functions and connectors.
    Worker,
}

impl Role {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Owner => "owner",
            Self::Controller => "controller",
            Self::Worker => "worker",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    pub id: MemberId,
    pub role: Role,
    /// Only an owner takes calls. Another's is only shown, and may be empty.
    pub address: String,
    /// It is about to stop, and takes no more bundles.
    pub is_draining: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeState {
    Active,
    /// It is being decommissioned: it serves reads, and its copies are made elsewhere.
    Leaving,
    /// Another disk has appeared at its address.
    Replaced,
}

impl NodeState {
    pub(crate) const ALL: [Self; 3] = [Self::Active, Self::Leaving, Self::Replaced];

    pub fn name(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Leaving => "leaving",
            Self::Replaced => "replaced",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StorageNodeRecord {
    pub id: NodeId,
    pub address: String,
    /// Empty if it was not given.
    pub rack: String,
    pub group: String,
    pub state: NodeState,
}

impl Catalogue {
    /// An owner that had the same address cannot be there any more, and loses its bundles.
    pub async fn join(&self, member: &Member) -> Result<()> {
        let (id, address) = (member.id.0.cast_signed(), member.address.as_str());
        let gone = query("DELETE FROM members WHERE role = 'owner' AND $3 = 'owner' AND address = $2 AND id <> $1")
            .bind(id)
            .bind(address);
        let sql = "INSERT INTO members (id, role, address, is_draining, joined, renewals) \
                   SELECT $1, $2, $3, $4, config_version, 0 FROM catalogue WHERE true \
                   ON CONFLICT (id) DO UPDATE SET address = $3, is_draining = $4";
        let join = query(sql).bind(id).bind(member.role.name()).bind(address).bind(i64::from(member.is_draining));
        self.reconfigure(vec![gone.bind(member.role.name()), join]).await.map(drop)
    }

    /// Its bundles are left with no owner.
    pub async fn remove_member(&self, member: MemberId) -> Result<()> {
        self.reconfigure(vec![query("DELETE FROM members WHERE id = $1").bind(member.0.cast_signed())]).await.map(drop)
    }

    /// Answers whether the member still is one.
    pub async fn renew_lease(&self, member: MemberId) -> Result<bool> {
        let renew = query("UPDATE members SET renewals = renewals + 1 WHERE id = $1").bind(member.0.cast_signed());
        timed(async { Ok(renew.execute(&self.pool).await?.rows_affected() > 0) }).await
    }

    /// How often each member has renewed. Whoever watches these judges by its own clock.
    pub async fn leases(&self) -> Result<Vec<(MemberId, i64)>> {
        let select = query_as("SELECT id, renewals FROM members");
        let rows: Vec<(i64, i64)> = timed(async { Ok(select.fetch_all(&self.pool).await?) }).await?;
        Ok(rows.into_iter().map(|(id, renewals)| (MemberId(id.cast_unsigned()), renewals)).collect())
    }

    /// Fails if a disk holds a ledger that this catalogue has not given out yet.
    pub async fn check_not_older(&self, highest_ledger: Option<LedgerId>) -> Result<()> {
        if highest_ledger >= Some(self.revision().await?.next_ledger) { Err(gone_backwards()) } else { Ok(()) }
    }

    /// Fails unless the node is the first or the only one, as a standalone's is.
    pub async fn check_only_node(&self, node: NodeId) -> Result<()> {
        let select = query_scalar("SELECT id FROM storage_nodes WHERE id <> $1").bind(node.0.cast_signed());
        let other: Option<i64> = timed(async { Ok(select.fetch_optional(&self.pool).await?) }).await?;
        let reason = "the catalogue lists messages in another storage folder: this one was emptied or replaced, or \
                      another broker uses the same catalogue";
        other.map_or(Ok(()), |_| Err(Invalid(reason.into())))
    }

    /// A node that had the same address is marked as replaced. Without a rack or a group, it keeps what it has.
    pub async fn register_node(
        &self,
        node: NodeId,
        address: &str,
        rack: Option<&str>,
        group: Option<&str>,
    ) -> Result<()> {
        let id = node.0.cast_signed();
        let select = query_scalar("SELECT state FROM storage_nodes WHERE id = $1").bind(id);
        let state: Option<String> = timed(async { Ok(select.fetch_optional(&self.pool).await?) }).await?;
        if state.as_deref() == Some("retired") {
            let reason = "this storage node was decommissioned and holds nothing that is needed; empty its folder to \
                          let it join as a new one";
            return Err(Invalid(reason.into()));
        }
        let sql = "UPDATE storage_nodes SET state = 'replaced' WHERE address = $2 AND id <> $1 AND state <> 'retired'";
        let replace = query(sql).bind(id).bind(address);
        let sql = "INSERT INTO storage_nodes (id, address, rack, affinity_group, state) VALUES ($1, $2, $3, $5, 'active') \
                   ON CONFLICT (id) DO UPDATE SET address = $2, \
                   rack = CASE WHEN $3 = '' THEN storage_nodes.rack ELSE $3 END, \
                   affinity_group = CASE WHEN $4 = '' THEN storage_nodes.affinity_group ELSE $4 END, \
                   state = CASE storage_nodes.state WHEN 'replaced' THEN 'active' ELSE storage_nodes.state END";
        let register = query(sql).bind(id).bind(address).bind(rack.unwrap_or_default());
        let register = register.bind(group.unwrap_or_default()).bind(group.unwrap_or(DEFAULT_GROUP));
        self.reconfigure(vec![replace, register]).await.map(drop)
    }

    /// Without a group, the node keeps the one that it has.
    pub async fn set_rack(&self, node: NodeId, rack: &str, group: Option<&str>) -> Result<()> {
        let sql = "UPDATE storage_nodes SET rack = $2, \
                   affinity_group = CASE WHEN $3 = '' THEN affinity_group ELSE $3 END WHERE id = $1";
        let update = query(sql).bind(node.0.cast_signed()).bind(rack).bind(group.unwrap_or_default());
        self.reconfigure(vec![update]).await.map(drop)
    }

    /// Starts a decommission, or calls it off.
    pub async fn set_leaving(&self, node: NodeId, is_leaving: bool) -> Result<()> {
        let update = query("UPDATE storage_nodes SET state = $2 WHERE id = $1 AND state IN ('active', 'leaving')");
        let state = if is_leaving { NodeState::Leaving } else { NodeState::Active };
        let changed = self.reconfigure(vec![update.bind(node.0.cast_signed()).bind(state.name())]).await?;
        changed_or(changed, NotFound(format!("storage node {node}")))
    }

    /// Forgets a node that is leaving or replaced. No ledger may name it.
    pub async fn retire_node(&self, node: NodeId) -> Result<()> {
        let update = query("UPDATE storage_nodes SET state = 'retired' WHERE id = $1 AND state <> 'active'");
        self.reconfigure(vec![update.bind(node.0.cast_signed())]).await.map(drop)
    }
}
