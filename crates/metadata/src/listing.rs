//! Searches a tenant's topics, a page at a time.

use geminga_protocol::{NamespaceName, TenantName, TopicName};
use sqlx::{query_as, query_scalar};

use crate::{Catalogue, catalogue::timed, error::Result};

pub struct TopicSearch<'a> {
    pub tenant: &'a TenantName,
    pub namespace: Option<&'a NamespaceName>,
    /// A part of the local name, in any case.
    pub text: &'a str,
    pub after: Option<&'a TopicName>,
    pub limit: u32,
}

pub struct TopicPage {
    /// In order, with their counts of partitions. The partitions themselves are left out.
    pub topics: Vec<(TopicName, u32)>,
    pub has_more: bool,
    /// On all pages.
    pub total: u64,
}

macro_rules! matching {
    () => {
        "FROM topics WHERE namespace IN (SELECT name FROM namespaces WHERE tenant = $1 AND ($2 = '' OR name = $2)) \
         AND parent IS NULL AND lower(name) LIKE lower($3) ESCAPE '!'"
    };
}

impl Catalogue {
    pub async fn search_topics(&self, search: TopicSearch<'_>) -> Result<TopicPage> {
        match search.namespace {
            Some(namespace) => self.check_namespace(namespace).await?,
            None => _ = self.tenant(search.tenant).await?,
        }
        let literal = search.text.replace('!', "!!").replace('%', "!%").replace('_', "!_");
        let pattern = format!("%://%/%/%{literal}%");
        let (tenant, namespace) = (search.tenant.as_str(), search.namespace.map_or("", NamespaceName::as_str));
        timed(async {
            let count = query_scalar(concat!("SELECT count(*) ", matching!()));
            let total: i64 = count.bind(tenant).bind(namespace).bind(pattern.as_str()).fetch_one(&self.pool).await?;
            let select =
                query_as(concat!("SELECT name, partitions ", matching!(), " AND name > $4 ORDER BY name LIMIT $5"));
            let select = select.bind(tenant).bind(namespace).bind(pattern.as_str());
            let select = select.bind(search.after.map_or("", TopicName::as_str)).bind(i64::from(search.limit) + 1);
            let rows: Vec<(String, i64)> = select.fetch_all(&self.pool).await?;
            let topics =
                rows.iter().take(search.limit as usize).map(|(name, count)| Ok((name.parse()?, *count as u32)));
            let has_more = rows.len() > search.limit as usize;
            Ok(TopicPage { topics: topics.collect::<Result<_>>()?, has_more, total: total.cast_unsigned() })
        })
        .await
    }
}
