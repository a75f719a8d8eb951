//! Authenticates a connection, and keeps it only for as long as its credentials hold.

use std::time::Duration;

use geminga_protocol::{
    Timestamp,
    proto::{Authentication, Connect, ErrorCode, authentication, envelope::Command},
};
use tokio::time::Instant;

use super::{PROTOCOL_VERSION, client::Client, refusal::Refusal};
use crate::{
    GatewayConfig,
    access::{Caller, identify},
    server::Peer,
};

const TOKEN_METHOD: &str = "token";
/// Java's client loads its credentials again only for this challenge.
const REFRESH: &[u8] = b"PulsarAuthRefresh";
const EARLY_CHALLENGE: Duration = Duration::from_secs(5);
const ANSWER_TIME: Duration = Duration::from_millis(1500);

fn refusal(reason: impl ToString) -> Refusal {
    Refusal::new(ErrorCode::Authentication, reason)
}

fn identify_by(config: &GatewayConfig, peer: &Peer, token: Option<&[u8]>) -> Result<Caller, Refusal> {
    identify(config, peer, token.map(String::from_utf8_lossy).as_deref().map(str::trim)).map_err(refusal)
}

pub(super) struct Expiry {
    time: Option<Timestamp>,
    can_refresh: bool,
    /// Latest first. The connection is closed at that one, and challenged at the others.
    steps: Vec<Instant>,
}

pub(super) fn authenticate(
    config: &GatewayConfig,
    peer: &Peer,
    connect: &Connect,
) -> Result<(Caller, Expiry), Refusal> {
    if config.authenticates() && !connect.original_principal().is_empty() {
        return Err(refusal(
            "a proxy cannot act for another role here; connect clients directly, or through a TCP proxy",
        ));
    }
    let token = (connect.auth_method() == TOKEN_METHOD).then(|| connect.credentials());
    let caller = identify_by(config, peer, token)?;
    let can_refresh = token.is_some() && connect.features.is_some_and(|features| features.auth_refresh());
    let expiry = Expiry::of(&caller, can_refresh);
    Ok((caller, expiry))
}

impl Expiry {
    /// A client may have its next token before this one ends, or only once it has.
    fn of(caller: &Caller, can_refresh: bool) -> Self {
        let time = caller.0.as_ref().and_then(|identity| identity.expires);
        let delays = match time.map(|time| time.since(Timestamp::now())) {
            Some(left) if can_refresh => vec![left + ANSWER_TIME, left, left - EARLY_CHALLENGE.min(left / 2)],
            left => Vec::from_iter(left),
        };
        Self {
            time,
            can_refresh,
            steps: delays.into_iter().filter_map(|delay| Instant::now().checked_add(delay)).collect(),
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.steps.last().copied()
    }

    pub(super) fn take_step(&mut self, client: &Client, now: Instant) -> Result<(), Refusal> {
        match self.steps.pop_if(|step| *step <= now) {
            None => {}
            Some(_) if self.steps.is_empty() => return Err(refusal("the credentials have expired")),
            Some(_) => {
                let credentials =
                    Some(authentication::Credentials { method: Some(TOKEN_METHOD.into()), data: Some(REFRESH.into()) });
                client.outbox.answer(Command::AuthChallenge(Authentication {
                    credentials,
                    protocol_version: Some(PROTOCOL_VERSION),
                }));
            }
        }
        Ok(())
    }

    pub(super) fn refresh(&mut self, client: &Client, response: Authentication) -> Result<(), Refusal> {
        let token = response.credentials.and_then(|credentials| credentials.data).unwrap_or_default();
        let caller = identify_by(&client.gateway.config, &client.peer, Some(&token))?;
        if caller.0.as_ref().map(|it| &it.role) != client.caller.0.as_ref().map(|it| &it.role) {
            return Err(refusal("the new token is another role's"));
        }
        let expiry = Self::of(&caller, self.can_refresh);
        if expiry.time != self.time {
            *self = expiry;
        }
        Ok(())
    }
}
