//! Issues narrowed tokens, and revokes any.

use std::{collections::BTreeSet, time::Duration};

use axum::{Extension, Json, extract::State, http::StatusCode};
use geminga_auth::{
    Narrowing,
    Need::{AnyRole, Consume, Produce, Superuser},
};
use geminga_metadata::Revoked;
use geminga_protocol::{Action, Timestamp, TopicName, check_label};
use geminga_rules::Selector;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{DONE, permissions::check_enforced};
use crate::{
    Gateway,
    access::{Caller, Subject, permit, refuse},
    api::Api,
    error::{ApiError, ApiResult},
    extract::{Body, Query},
};

const REVOCATIONS: &str = "/api/v1/revocations";
const LIFETIME_SECONDS: u64 = 15 * 60;
const LIFETIME_SECONDS_MAX: u64 = 24 * 3600;
const TOPICS_MAX: usize = 100;
/// It must fit in a header or a URL.
const TOKEN_BYTES_MAX: usize = 16 << 10;

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct TokenRequest {
    /// A partitioned topic includes its partitions.
    #[serde(default)]
    topics: BTreeSet<String>,
    /// As in `tenant/namespace/orders-`. It needs the rights on the whole namespace.
    prefix: Option<String>,
    /// produce, consume or both.
    actions: BTreeSet<Action>,
    /// The only one that it may use. It then opens no reader.
    subscription: Option<String>,
    consumer_name: Option<String>,
    /// Is added to whatever filter the client asks for.
    filter: Option<String>,
    /// 900 by default, and at most 86400. It ends no later than the caller's own token.
    expires_in_seconds: Option<u64>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct IssuedToken {
    token: String,
    jti: String,
    /// In milliseconds since 1970.
    expires_at: u64,
}

/// Has one of the two.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct RevocationBody {
    /// One token, and those that were narrowed from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    jti: Option<String>,
    /// A role's tokens and certificates that were issued until now, and those that do not say when.
    #[serde(skip_serializing_if = "Option::is_none")]
    subject: Option<String>,
    /// In milliseconds since 1970. Only in answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    revoked_at: Option<u64>,
}

pub(super) fn add_routes(api: &mut Api) {
    api.group("tokens");
    api.post("/api/v1/tokens", AnyRole, "Issue a narrowed token", issue)
        .changes_nothing()
        .details("The caller must have every right that it asks for, and the token loses any that the caller does.")
        .takes::<TokenRequest>()
        .gives::<IssuedToken>();
    api.get(REVOCATIONS, Superuser, "List revocations", list).gives::<Vec<RevocationBody>>();
    api.post(REVOCATIONS, Superuser, "Revoke tokens", revoke)
        .details("Their sockets close within 2 s.")
        .takes::<RevocationBody>();
    api.delete(REVOCATIONS, Superuser, "Undo a revocation", restore)
        .details("Name it in the query, or in a body.")
        .query::<String>("jti", "Of the token.")
        .query::<String>("subject", "The role.");
}

impl TokenRequest {
    /// Also answers with what the issuer must have the rights on.
    fn read(self) -> Result<(Narrowing, Vec<Subject>), Box<dyn std::error::Error>> {
        let Self { topics, prefix, actions, subscription, consumer_name, filter, .. } = self;
        if topics.is_empty() && prefix.is_none() || topics.len() > TOPICS_MAX {
            return Err(format!("give a prefix, or from 1 to {TOPICS_MAX} topics").into());
        }
        if actions.is_empty() || !actions.is_subset(&[Action::Produce, Action::Consume].into()) {
            return Err("actions must hold produce, consume or both".into());
        }
        consumer_name.iter().try_for_each(|name| check_label("consumer", name))?;
        filter.iter().try_for_each(|filter| Selector::parse(filter).map(drop))?;
        let topics = topics.iter().map(|name| name.parse()).collect::<Result<BTreeSet<TopicName>, _>>()?;
        let example = prefix.map(|prefix| format!("{prefix}_").parse::<TopicName>()).transpose()?;
        let subjects = topics.iter().map(|topic| Subject::topic(topic, None));
        let subjects = subjects.chain(example.iter().map(|it| Subject::namespace(it.namespace()))).collect();
        let prefix = example.and_then(|example| example.as_str().strip_suffix('_').map(Into::into));
        let subscription = subscription.map(|name| name.parse()).transpose()?;
        Ok((Narrowing { topics, prefix, actions, subscription, consumer_name, filter }, subjects))
    }
}

async fn issue(
    State(gateway): State<Gateway>,
    Extension(caller): Extension<Caller>,
    Body(request): Body<TokenRequest>,
) -> ApiResult<Json<IssuedToken>> {
    check_enforced(&gateway)?;
    let Some(issuer) = caller.identity().filter(|_| !caller.is_anonymous) else {
        return Err(refuse(&gateway, &caller, &Subject::default(), "it takes credentials to issue a token").into());
    };
    let lifetime = Some(request.expires_in_seconds.unwrap_or(LIFETIME_SECONDS))
        .filter(|it| (1..=LIFETIME_SECONDS_MAX).contains(it));
    let lifetime = lifetime
        .ok_or_else(|| ApiError::bad_request(format!("expiresInSeconds must be from 1 to {LIFETIME_SECONDS_MAX}")))?;
    let (narrowing, subjects) = request.read().map_err(ApiError::bad_request)?;
    for subject in subjects {
        if narrowing.actions.contains(&Action::Produce) {
            permit(&gateway, &caller, Produce, &subject).await?;
        }
        if narrowing.actions.contains(&Action::Consume) {
            permit(&gateway, &caller, Consume, &Subject { subscription: narrowing.subscription.clone(), ..subject })
                .await?;
        }
    }

    let now = Timestamp::now();
    let token =
        gateway.narrower.issue(&issuer, narrowing, now, Duration::from_secs(lifetime)).map_err(ApiError::internal)?;
    if token.len() > TOKEN_BYTES_MAX {
        return Err(ApiError::bad_request(format!(
            "the token would be larger than {TOKEN_BYTES_MAX} bytes; use a prefix"
        )));
    }
    let identity = gateway.narrower.verify(&token, now).and_then(Result::ok);
    let identity =
        identity.ok_or_else(|| ApiError::new(StatusCode::UNAUTHORIZED, "the caller's token is about to expire"))?;
    tracing::debug!(role = ?issuer.role, jti = identity.ids[0], "a narrowed token was issued");
    Ok(Json(IssuedToken { token, jti: identity.ids[0].clone(), expires_at: identity.expires.unwrap_or(now).0 }))
}

impl RevocationBody {
    fn read(self) -> ApiResult<Revoked> {
        let check = |kind, name: &str| check_label(kind, name).map_err(ApiError::bad_request);
        match (self.jti, self.subject) {
            (Some(id), None) => check("jti", &id).map(|()| Revoked::Token(id)),
            (None, Some(role)) => check("role", &role).map(|()| Revoked::Subject(role)),
            _ => Err(ApiError::bad_request("give either jti or subject")),
        }
    }
}

async fn list(State(gateway): State<Gateway>) -> ApiResult<Json<Vec<RevocationBody>>> {
    gateway.revocations.catch_up(&gateway.catalogue).await?;
    let describe = |(what, time): (Revoked, Timestamp)| match what {
        Revoked::Token(id) => RevocationBody { jti: Some(id), subject: None, revoked_at: Some(time.0) },
        Revoked::Subject(role) => RevocationBody { jti: None, subject: Some(role), revoked_at: Some(time.0) },
    };
    Ok(Json(gateway.revocations.all().into_iter().map(describe).collect()))
}

async fn revoke(State(gateway): State<Gateway>, Body(body): Body<RevocationBody>) -> ApiResult<StatusCode> {
    check_enforced(&gateway)?;
    let (what, now) = (body.read()?, Timestamp::now());
    gateway.catalogue.revoke_tokens(&what, now).await?;
    gateway.revocations.catch_up(&gateway.catalogue).await?;
    if let Revoked::Subject(_) = what {
        // Tokens are dated in whole seconds, and one that is made after the answer must be later.
        tokio::time::sleep(Timestamp((now.0 + 1).next_multiple_of(1000)).since(Timestamp::now())).await;
    }
    DONE
}

async fn restore(
    State(gateway): State<Gateway>,
    query: Query,
    Body(body): Body<Option<RevocationBody>>,
) -> ApiResult<StatusCode> {
    let [jti, subject] = ["jti", "subject"].map(|name| query.text(name).map(Into::into));
    if !gateway
        .catalogue
        .restore_tokens(&body.unwrap_or(RevocationBody { jti, subject, revoked_at: None }).read()?)
        .await?
    {
        return Err(ApiError::new(StatusCode::NOT_FOUND, "there is no such revocation"));
    }
    gateway.revocations.catch_up(&gateway.catalogue).await?;
    DONE
}
