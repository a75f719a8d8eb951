//! Authenticates a connection, and keeps it only for as long as its credentials hold.

use std::time::Duration;

use geminga_protocol::{
    Timestamp,
    proto::{Authentication, Connect, ErrorCode, authentication, envelope::Command},
};
use tokio::time::Instant;

use super::{PROTOCOL_VERSION, client::Client, refusal::Refusal};
use crate::{
    Context,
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

fn text_of(token: &[u8]) -> String {
    String::from_utf8_lossy(token).trim().into()
}

pub(super) struct Expiry {
    time: Option<Timestamp>,
    can_refresh: bool,
    /// Latest first. The connection is closed at that one, and challenged at the others.
    steps: Vec<Instant>,
}

pub(super) async fn authenticate(
    gateway: &Context,
    peer: &Peer,
    connect: &Connect,
) -> Result<(Caller, Expiry), Refusal> {
    if gateway.config.authenticates() && !connect.original_principal().is_empty() {
        return Err(refusal(
            "a proxy cannot act for another role here; connect clients directly, or through a TCP proxy",
        ));
    }
    let token = (connect.auth_method() == TOKEN_METHOD).then(|| text_of(connect.credentials()));
    let caller =
        identify(gateway, peer, "a command of the binary protocol".into(), token.as_deref()).await.map_err(refusal)?;
    let can_refresh = token.is_some() && connect.features.is_some_and(|features| features.auth_refresh());
    let expiry = Expiry::of(&caller, can_refresh);
    Ok((caller, expiry))
}

impl Expiry {
    /// A client may have its next token before this one ends, or only once it has.
    fn of(caller: &Caller, can_refresh: bool) -> Self {
        let time = caller.expires();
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

    pub(super) async fn refresh(&mut self, client: &Client, response: Authentication) -> Result<(), Refusal> {
        let token = response.credentials.and_then(|credentials| credentials.data).unwrap_or_default();
        client.caller.refresh(&client.gateway, &text_of(&token)).await.map_err(refusal)?;
        let expiry = Self::of(&client.caller, self.can_refresh);
        if expiry.time != self.time {
            *self = expiry;
        }
        Ok(())
    }
}
