//! Searching a tenant's topics. It loads none of them.

use axum::{Json, extract::State};
use geminga_auth::Need::TenantAdmin;
use geminga_metadata::{TopicPage, TopicSearch};
use geminga_protocol::{NamespaceName, TenantName, TopicName};
use serde::Serialize;
use utoipa::ToSchema;

use super::OWN_TENANT;
use crate::{
    Gateway,
    access::Named,
    api::Api,
    error::{ApiError, ApiResult},
    extract::Query,
};

const TOPICS_BY_DEFAULT: i64 = 100;
const TOPICS_MAX: i64 = 1000;

#[derive(Serialize, ToSchema)]
struct FoundTopics {
    topics: Vec<FoundTopic>,
    /// Pass it as `after` for the next page. Null on the last.
    next: Option<String>,
    /// On all pages.
    total: u64,
}

#[derive(Serialize, ToSchema)]
struct FoundTopic {
    name: String,
    /// Zero for a plain topic.
    partitions: u32,
}

pub(super) fn add_routes(api: &mut Api) {
    api.group("topics");
    api.get(format!("{OWN_TENANT}/topics"), TenantAdmin, "Search a tenant's topics", search)
        .details("In the order of their names. A partitioned topic is listed without its partitions.")
        .query::<String>("namespace", "Only those in this namespace, named without its tenant.")
        .query::<String>("search", "Only those whose own name holds this text. The case of ASCII letters is ignored.")
        .query::<String>("after", "The `next` of the page before.")
        .query::<u32>("limit", "At most this many, up to 1,000. The default is 100.")
        .gives::<FoundTopics>();
}

async fn search(
    State(gateway): State<Gateway>,
    Named(tenant): Named<TenantName>,
    query: Query,
) -> ApiResult<Json<FoundTopics>> {
    query.refuse_all_but(&["namespace", "search", "after", "limit"])?;
    let given = |name| query.text(name).filter(|text| !text.is_empty());
    let namespace = given("namespace").map(|local| NamespaceName::new(&tenant, local)).transpose();
    let after = given("after").map(str::parse::<TopicName>).transpose();
    let (namespace, after) = (namespace.map_err(ApiError::bad_request)?, after.map_err(ApiError::bad_request)?);
    if given("search").is_some_and(|text| text.contains(char::is_control)) {
        return Err(ApiError::bad_request("search holds a control character, which no name does"));
    }
    let search = TopicSearch {
        tenant: &tenant,
        namespace: namespace.as_ref(),
        text: given("search").unwrap_or_default(),
        after: after.as_ref(),
        limit: query.number("limit", 1..=TOPICS_MAX)?.unwrap_or(TOPICS_BY_DEFAULT) as u32,
    };
    let TopicPage { topics, has_more, total } = gateway.catalogue.search_topics(search).await?;
    let next = topics.last().filter(|_| has_more).map(|(name, _)| name.to_string());
    let topics = topics.into_iter().map(|(name, partitions)| FoundTopic { name: name.to_string(), partitions });
    Ok(Json(FoundTopics { topics: topics.collect(), next, total }))
}
