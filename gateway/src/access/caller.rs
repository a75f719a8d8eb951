//! Finds out who sent a request.

use std::{net::SocketAddr, sync::Arc};

use axum::http::{
    HeaderMap, StatusCode,
    header::{AUTHORIZATION, SEC_WEBSOCKET_PROTOCOL},
    request::Parts,
};
use geminga_auth::{Identity, Narrowing, Need, TokenError};
use geminga_protocol::{MemberId, Timestamp};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Subject, site};
use crate::{
    Context,
    audit::{HIDDEN, names_secret},
    error::{ApiError, ApiResult},
    extract::Query,
    server::Peer,
};

pub(crate) const BEARER_PROTOCOL: &str = "bearer.";
pub(super) const WORKER_GONE: &str = "the worker is no longer a member of the cluster";

#[derive(Clone)]
pub(crate) struct Caller {
    /// `None` if the broker has no token key and no authority for certificates, and so trusts everyone.
    pub(super) identity: Option<watch::Sender<Identity>>,
    pub(crate) is_anonymous: bool,
    /// The functions worker that acts for the role.
    pub(super) worker: Option<MemberId>,
    pub(crate) address: SocketAddr,
    /// For the audit log.
    pub(crate) action: Arc<str>,
    /// Of the web page that it is, if that is foreign.
    pub(super) origin: Option<Arc<str>>,
    /// What it has been permitted, and so must keep for its socket to stay open.
    pub(super) rights: Arc<Mutex<Vec<(Need, Subject)>>>,
}

impl Caller {
    pub(crate) fn identity(&self) -> Option<Identity> {
        Some(self.identity.as_ref()?.borrow().clone())
    }

    pub(crate) fn role(&self) -> Option<String> {
        Some(self.identity.as_ref()?.borrow().role.clone())
    }

    pub(crate) fn expires(&self) -> Option<Timestamp> {
        self.identity.as_ref()?.borrow().expires
    }

    pub(crate) fn narrowing(&self) -> Option<Arc<Narrowing>> {
        self.identity.as_ref()?.borrow().narrowing.clone()
    }

    /// The same caller, for something whose rights stand or fall on their own.
    pub(crate) fn fork(&self) -> Self {
        Self { rights: Arc::default(), ..self.clone() }
    }

    /// Takes a fresh token in place of the last, for this caller and its forks.
    pub(crate) async fn refresh(&self, gateway: &Context, token: &str) -> Result<(), String> {
        let Some(identity) = &self.identity else { return Ok(()) };
        let fresh = verify(gateway, token).await.and_then(|fresh| match &*identity.borrow() {
            _ if self.is_anonymous => Err("a socket that was opened with no token takes none".into()),
            old if old.role != fresh.role => Err("the new token is another role's".into()),
            old if old.narrowing != fresh.narrowing => Err("the new token is narrowed in another way".into()),
            _ => Ok(fresh),
        });
        identity.send_replace(fresh.inspect_err(|reason| gateway.note_refusal(self, None, reason))?);
        Ok(())
    }
}

pub(crate) fn offered_protocols(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let lists = headers.get_all(SEC_WEBSOCKET_PROTOCOL).iter().filter_map(|list| list.to_str().ok());
    lists.flat_map(|list| list.split(',')).map(str::trim)
}

fn without_scheme(credentials: &str) -> Option<&str> {
    credentials.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, it)| it.trim())
}

async fn verify(gateway: &Context, token: &str) -> Result<Identity, String> {
    let (config, now) = (&gateway.config, Timestamp::now());
    let by_keys = || config.verifier.as_ref().map_or(Err(TokenError::Signature), |it| it.verify(token, now));
    let verified = match (gateway.narrower.verify(token, now).ok_or_else(by_keys), &config.provider) {
        (Err(Err(TokenError::Signature)), Some(provider)) => {
            let trouble = provider.look_again(gateway).await.err().map(|it| format!("; {it}")).unwrap_or_default();
            by_keys().map_err(|error| format!("{error}{trouble}"))
        }
        (Ok(verified) | Err(verified), _) => verified.map_err(|error| error.to_string()),
    }?;
    gateway.check_in_force(&verified).map(|()| verified)
}

impl Context {
    pub(super) fn check_in_force(&self, identity: &Identity) -> Result<(), String> {
        let has_key = |id: &String| self.config.verifier.as_ref().is_some_and(|verifier| verifier.has_key(id));
        match identity.key_id.as_ref().is_none_or(has_key) {
            _ if self.revocations.covers(identity) => Err("the credentials have been revoked".into()),
            false => Err("the token's key has been withdrawn".into()),
            true => Ok(()),
        }
    }
}

/// A token counts before a certificate, and that before the anonymous role. Answers with why nobody is recognized.
pub(crate) async fn identify(
    gateway: &Context,
    peer: &Peer,
    action: Arc<str>,
    token: Option<&str>,
) -> Result<Caller, String> {
    let (config, address) = (&gateway.config, peer.address);
    let mut caller = Caller {
        identity: None,
        is_anonymous: false,
        worker: None,
        address,
        action,
        origin: None,
        rights: Arc::default(),
    };
    let identity = match (token, &peer.certified, &config.anonymous_role) {
        _ if !config.authenticates() => Ok(None),
        (Some(token), ..) => verify(gateway, token).await.map(Some),
        (_, Some(it), _) if it.expires > Some(Timestamp::now()) => {
            gateway.check_in_force(it).map(|()| Some(it.clone()))
        }
        (_, Some(_), _) => Err("the client certificate has expired".into()),
        (.., Some(role)) => {
            caller.is_anonymous = true;
            Ok(Some(Identity { role: role.clone(), ..Identity::default() }))
        }
        _ if config.verifier.is_some() => Err("a token is needed".into()),
        _ => Err("a client certificate with a common name is needed".into()),
    };
    caller.identity =
        identity.inspect_err(|reason| gateway.note_refusal(&caller, None, reason))?.map(watch::Sender::new);
    peer.ticket.admit();
    Ok(caller)
}

/// A worker is known even where no token is asked for, so that its sockets close when it is taken for dead.
async fn admit_deputy(
    gateway: &Context,
    peer: &Peer,
    action: Arc<str>,
    (worker, owner): (MemberId, Identity),
) -> ApiResult<Caller> {
    let refuse = |reason| ApiError::new(StatusCode::UNAUTHORIZED, reason);
    if gateway.map().view().member(worker).is_none() && gateway.map().refresh().await?.member(worker).is_none() {
        return Err(refuse(WORKER_GONE.into()));
    }
    gateway.check_in_force(&owner).map_err(refuse)?;
    peer.ticket.admit();
    let identity = gateway.config.authenticates().then(|| watch::Sender::new(owner));
    let (address, worker) = (peer.address, Some(worker));
    Ok(Caller { identity, is_anonymous: false, worker, address, action, origin: None, rights: Arc::default() })
}

/// Leaves out what looks like a secret.
fn describe(Parts { method, uri, .. }: &Parts, query: &Query) -> String {
    let pairs = query.pairs().filter(|(name, value)| !names_secret(name) && !value.contains("eyJ"));
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    let mut segments = Vec::from_iter(uri.path().split('/').map(|it| if it.contains("eyJ") { HIDDEN } else { it }));
    if let [.., "property", name, value] = &mut segments[..]
        && names_secret(name)
    {
        *value = HIDDEN;
    }
    format!("{method} {}{}{query}", segments.join("/"), if query.is_empty() { "" } else { "?" })
}

pub(crate) async fn authenticate(gateway: &Context, request: &Parts) -> ApiResult<Caller> {
    let (config, Parts { headers, uri, .. }, query) = (&gateway.config, request, Query::of(&request.uri));
    let peer: &Peer = request.extensions.get().ok_or_else(|| ApiError::internal("the request has no connection"))?;
    let bearer = headers.get(AUTHORIZATION).and_then(|header| without_scheme(header.to_str().ok()?));
    if let Some(deputy) = bearer.and_then(|token| gateway.deputies.verify(token)) {
        return admit_deputy(gateway, peer, describe(request, &query).into(), deputy).await;
    }
    // A browser cannot set a header on a WebSocket or an EventSource, so only there may the token travel otherwise.
    let is_stream = match uri.path().split('/').collect::<Vec<_>>()[..] {
        [_, "api", "v1", "topics", _, _, _, _, last] => last == "events",
        _ => uri.path().starts_with("/ws/"),
    };
    let refuse = |reason: &str| ApiError::new(StatusCode::UNAUTHORIZED, reason);
    let token = match headers.get(AUTHORIZATION) {
        _ if !config.authenticates() => None,
        Some(header) => {
            let token = header.to_str().ok().and_then(without_scheme);
            Some(token.ok_or_else(|| refuse("the Authorization header must be Bearer and a token"))?)
        }
        None if is_stream => offered_protocols(headers)
            .find_map(|protocol| protocol.strip_prefix(BEARER_PROTOCOL))
            .or(query.text("token").map(|token| without_scheme(token).unwrap_or(token))),
        None => None,
    };
    let advice =
        if token.is_some() || config.verifier.is_none() { "" } else { "; send it as Authorization: Bearer TOKEN" };
    let caller = identify(gateway, peer, describe(request, &query).into(), token).await;
    let caller = caller.map_err(|reason| refuse(&format!("{reason}{advice}")))?;
    // A browser would present its certificate for any page.
    if token.is_none() {
        site::refuse_foreign_origin(config, headers)
            .inspect_err(|it| gateway.note_refusal(&caller, None, &it.reason))?;
    }
    Ok(Caller { origin: site::foreign_origin(headers).map(Into::into), ..caller })
}
