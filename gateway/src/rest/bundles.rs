//! Bundles: where they are, and moving and splitting them.

use std::collections::BTreeSet;

use axum::{
    Json,
    extract::{FromRequestParts, RawPathParams, State},
    http::{StatusCode, request::Parts},
};
use geminga_auth::Need::{Superuser, TenantAdmin};
use geminga_metadata::{BUNDLES_AT_FIRST, BUNDLES_MAX, Bundle, Role};
use geminga_protocol::{HashRange, NamespaceName};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{NAMESPACE, owners::await_owners};
use crate::{
    Gateway,
    access::Named,
    api::Api,
    error::{ApiError, ApiResult},
    extract::{Body, Query, quoted},
};

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct BundlesData {
    boundaries: Option<Vec<String>>,
    num_bundles: u32,
}

impl BundlesData {
    pub(super) async fn of(gateway: &Gateway, namespace: &NamespaceName) -> ApiResult<Self> {
        let bundles = gateway.catalogue.bundles(namespace).await?;
        let bounds = bundles.iter().map(|bundle| bundle.name.range.lower).chain([u32::MAX]);
        Ok(Self {
            boundaries: Some(bounds.map(|it| format!("{it:#010x}")).collect()),
            num_bundles: bundles.len() as u32,
        })
    }

    /// The bundles of a new namespace.
    pub(super) fn ranges(&self) -> ApiResult<Vec<HashRange>> {
        let boundaries = self.boundaries.as_deref().unwrap_or_default();
        if self.num_bundles > BUNDLES_MAX || boundaries.len() > BUNDLES_MAX as usize + 1 {
            return Err(ApiError::bad_request(format!("a namespace has at most {BUNDLES_MAX} bundles")));
        }
        if boundaries.is_empty() {
            return Ok(HashRange::equal_parts(if self.num_bundles == 0 { BUNDLES_AT_FIRST } else { self.num_bundles }));
        }
        let bound = |text: &String| {
            let bound = text.strip_prefix("0x").and_then(|digits| u32::from_str_radix(digits, 16).ok());
            bound.ok_or_else(|| ApiError::bad_request(format!("a boundary is like 0x40000000, not {}", quoted(text))))
        };
        let bounds: BTreeSet<u32> =
            boundaries.iter().map(bound).chain([Ok(0), Ok(u32::MAX)]).collect::<ApiResult<_>>()?;
        Ok(bounds.iter().zip(bounds.iter().skip(1)).map(|(&lower, &upper)| HashRange { lower, upper }).collect())
    }
}

pub(super) fn add_routes(api: &mut Api) {
    api.group("bundles");
    api.get(format!("{NAMESPACE}/bundles"), TenantAdmin, "List a namespace's bundles", list).gives::<BundlesData>();
    api.put(format!("{NAMESPACE}/unload"), Superuser, "Unload a namespace", unload_all)
        .details("Each bundle goes to another owner if there is one. Clients stay connected.");
    api.put(format!("{NAMESPACE}/{{bundle}}/unload"), Superuser, "Unload a bundle", unload)
        .query::<String>("destinationBroker", "The address of the owner to give it to.");
    api.put(format!("{NAMESPACE}/{{bundle}}/split"), Superuser, "Split a bundle", split)
        .details("The body may list the hashes to split at.")
        .query::<bool>("unload", "Move the new part to another owner.")
        .query::<String>(
            "splitAlgorithmName",
            "range_equally_divide (the default), topic_count_equally_divide or specified_positions_divide.",
        )
        .may_take::<Vec<u32>>();
}

/// The bundle in the path, which exists.
pub(super) struct InPath(pub(super) Bundle);

impl FromRequestParts<Gateway> for InPath {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, gateway: &Gateway) -> ApiResult<Self> {
        let Named(namespace) = Named::from_request_parts(parts, gateway).await?;
        let parameters = RawPathParams::from_request_parts(parts, gateway).await.map_err(ApiError::bad_request)?;
        let text = parameters.iter().find(|(key, _)| *key == "bundle").map_or("", |(_, text)| text);
        let range: HashRange = text.parse().map_err(|error| ApiError::new(StatusCode::PRECONDITION_FAILED, error))?;
        let found = gateway.catalogue.bundles(&namespace).await?.into_iter().find(|bundle| bundle.name.range == range);
        let missing = || format!("{namespace} has no bundle {range}; it may have been split");
        found.map(Self).ok_or_else(|| ApiError::new(StatusCode::PRECONDITION_FAILED, missing()))
    }
}

async fn list(State(gateway): State<Gateway>, Named(namespace): Named<NamespaceName>) -> ApiResult<Json<BundlesData>> {
    BundlesData::of(&gateway, &namespace).await.map(Json)
}

/// Waits for the owners that had these bundles to let go of their topics. One that does not answer will be fenced.
async fn await_release(gateway: &Gateway, bundles: &[Bundle]) -> ApiResult<StatusCode> {
    await_owners(gateway, bundles.iter().filter_map(|it| it.owner)).await
}

async fn unload_all(State(gateway): State<Gateway>, Named(namespace): Named<NamespaceName>) -> ApiResult<StatusCode> {
    gateway.catalogue.check_namespace(&namespace).await?;
    let moved = gateway.router.owners().assigner().move_away(|bundle| bundle.name.namespace == namespace).await?;
    await_release(&gateway, &moved).await
}

async fn unload(State(gateway): State<Gateway>, InPath(bundle): InPath, query: Query) -> ApiResult<StatusCode> {
    let owners = gateway.router.owners();
    if let Some(address) = query.text("destinationBroker").filter(|address| !address.is_empty()) {
        let view = owners.map().refresh().await?;
        let target = view.members_in(Role::Owner).find(|owner| owner.address == address && !owner.is_draining);
        let unknown = || ApiError::new(StatusCode::CONFLICT, format!("no owner is running at {}", quoted(address)));
        let target = target.ok_or_else(unknown)?.id;
        if !view.owners_for(&bundle.name.namespace).contains(&target) {
            return Err(ApiError::new(
                StatusCode::CONFLICT,
                "isolation policies do not allow that owner for the namespace",
            ));
        }
        gateway.catalogue.assign_bundles(&[(bundle.clone(), Some(target))]).await?;
    } else {
        owners.assigner().move_away(|other| other.name == bundle.name).await?;
    }
    await_release(&gateway, &[bundle]).await
}

#[derive(Clone, Copy)]
enum Algorithm {
    Range,
    TopicCount,
    Positions,
}

async fn split(
    State(gateway): State<Gateway>,
    InPath(bundle): InPath,
    query: Query,
    Body(positions): Body<Option<BTreeSet<u32>>>,
) -> ApiResult<StatusCode> {
    let algorithms = [
        ("range_equally_divide", Algorithm::Range),
        ("topic_count_equally_divide", Algorithm::TopicCount),
        ("specified_positions_divide", Algorithm::Positions),
    ];
    let (namespace, range, unloads) = (&bundle.name.namespace, bundle.name.range, query.flag("unload")?);
    let mut hashes = positions.unwrap_or_default();
    match query.choice("splitAlgorithmName", &algorithms)? {
        Algorithm::Range if hashes.is_empty() => {
            _ = hashes.insert((u64::from(range.lower) + u64::from(range.upper)).div_ceil(2) as u32)
        }
        Algorithm::TopicCount if hashes.is_empty() => {
            let topics = gateway.catalogue.topics(namespace, false).await?;
            let inside: BTreeSet<_> =
                topics.iter().map(|it| it.bundle_hash()).filter(|hash| range.contains(*hash)).collect();
            hashes.extend(inside.iter().nth(inside.len().div_ceil(2)));
        }
        _ => {}
    }
    let refuse = |reason: String| ApiError::new(StatusCode::PRECONDITION_FAILED, reason);
    if hashes.is_empty() || !hashes.iter().all(|hash| range.can_split_at(*hash)) {
        return Err(refuse(format!("a split needs a position within the bundle {range}, or two topics there")));
    }
    for hash in hashes.iter().rev() {
        let bundles = gateway.catalogue.bundles(namespace).await?;
        let lowest = bundles.iter().find(|part| part.name.range.lower == range.lower).unwrap_or(&bundle);
        if !gateway.catalogue.split_bundle(lowest, *hash).await? {
            return Err(refuse(format!("the bundle {range} changed meanwhile; try again")));
        }
    }
    let is_leaving =
        |part: &Bundle| unloads && part.name.namespace == *namespace && hashes.contains(&part.name.range.lower);
    let moved = gateway.router.owners().assigner().move_away(is_leaving).await?;
    await_release(&gateway, &moved).await
}
