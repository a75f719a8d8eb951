//! Bundles and their owners. Each change of a bundle compares and sets its epoch.

use geminga_protocol::{BundleName, HashRange, MemberId, NamespaceName};
use sqlx::{query, query_as};

use crate::{
    Catalogue,
    catalogue::{Statement, timed},
    error::{
        CatalogueError::{Invalid, NotFound},
        Result,
    },
};

pub const BUNDLES_AT_FIRST: u32 = 16;
pub const BUNDLES_MAX: u32 = 1024;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Bundle {
    pub name: BundleName,
    /// None until one of its topics is used.
    pub owner: Option<MemberId>,
    pub epoch: i64,
}

pub(crate) type BundleRow = (String, i64, i64, Option<i64>, i64);

pub(crate) fn bundle((namespace, lower, upper, owner, epoch): BundleRow) -> Result<Bundle> {
    let name =
        BundleName { namespace: namespace.parse()?, range: HashRange { lower: lower as u32, upper: upper as u32 } };
    Ok(Bundle { name, owner: owner.map(|id| MemberId(id.cast_unsigned())), epoch })
}

pub(crate) fn insert_bundle(namespace: &str, range: HashRange) -> Statement {
    let insert = query("INSERT INTO bundles (namespace, lower_bound, upper_bound, epoch) VALUES ($1, $2, $3, 0)");
    insert.bind(namespace.to_owned()).bind(i64::from(range.lower)).bind(i64::from(range.upper))
}

/// Binds what tells that a bundle is as it was read.
fn unchanged(sql: &'static str, Bundle { name, epoch, .. }: &Bundle) -> Statement {
    query(sql).bind(name.namespace.to_string()).bind(i64::from(name.range.lower)).bind(*epoch)
}

impl Catalogue {
    /// In order.
    pub async fn bundles(&self, namespace: &NamespaceName) -> Result<Vec<Bundle>> {
        let sql = "SELECT namespace, lower_bound, upper_bound, owner, epoch FROM bundles WHERE namespace = $1 \
                   ORDER BY lower_bound";
        let rows = timed(async { Ok(query_as(sql).bind(namespace.as_str()).fetch_all(&self.pool).await?) }).await?;
        if rows.is_empty() {
            return Err(NotFound(format!("namespace {namespace}")));
        }
        rows.into_iter().map(bundle).collect()
    }

    /// Gives each bundle to an owner or to none, unless it has changed since it was read or that owner is draining.
    pub async fn assign_bundles(&self, moves: &[(Bundle, Option<MemberId>)]) -> Result<()> {
        let assign = |(bundle, owner): &(Bundle, Option<MemberId>)| match owner {
            Some(owner) => {
                let sql = "UPDATE bundles SET owner = $4, epoch = epoch + 1 WHERE namespace = $1 AND lower_bound = $2 \
                           AND epoch = $3 AND EXISTS (SELECT 1 FROM members WHERE id = $4 AND is_draining = 0)";
                unchanged(sql, bundle).bind(owner.0.cast_signed())
            }
            None => {
                let sql = "UPDATE bundles SET owner = NULL, epoch = epoch + 1 \
                           WHERE namespace = $1 AND lower_bound = $2 AND epoch = $3";
                unchanged(sql, bundle)
            }
        };
        self.reconfigure(moves.iter().map(assign).collect()).await.map(drop)
    }

    /// Both parts stay with the owner. Answers whether it split, which it does not if the bundle has changed.
    pub async fn split_bundle(&self, bundle: &Bundle, hash: u32) -> Result<bool> {
        let BundleName { namespace, range } = &bundle.name;
        if !range.can_split_at(hash) {
            return Err(Invalid(format!("{hash:#010x} is not within the bundle {range}")));
        }
        if self.bundles(namespace).await?.len() >= BUNDLES_MAX as usize {
            return Err(Invalid(format!("a namespace has at most {BUNDLES_MAX} bundles")));
        }
        let upper = "INSERT INTO bundles (namespace, lower_bound, upper_bound, owner, epoch) \
                     SELECT namespace, $4, upper_bound, owner, epoch + 1 FROM bundles \
                     WHERE namespace = $1 AND lower_bound = $2 AND epoch = $3";
        let lower = "UPDATE bundles SET upper_bound = $4, epoch = epoch + 1 \
                     WHERE namespace = $1 AND lower_bound = $2 AND epoch = $3";
        let statements = [upper, lower].map(|sql| unchanged(sql, bundle).bind(i64::from(hash)));
        Ok(self.reconfigure(statements.into()).await? > 0)
    }
}
