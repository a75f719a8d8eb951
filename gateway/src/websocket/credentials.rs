//! Keeps a socket open only while its token and its rights hold, and takes a fresh token.

use std::task::{Context as TaskContext, Poll};

use futures_util::{FutureExt, future::BoxFuture};
use serde::Deserialize;

use super::{
    frames::{self, Context, Scalar},
    outbox::Outbox,
};
use crate::{
    Gateway,
    access::{Caller, Lapse},
    json::Code,
};

pub(super) const REFRESH: &str = "refreshToken";

#[derive(Deserialize)]
struct Refresh<'a> {
    #[serde(borrow, rename = "type")]
    kind: Scalar<'a>,
    token: Option<String>,
    context: Option<Scalar<'a>>,
}

type Refreshing = BoxFuture<'static, Result<(), String>>;

pub(super) struct Credentials {
    gateway: Gateway,
    caller: Caller,
    lapse: Lapse,
    refreshing: Option<(Refreshing, Option<Context>)>,
}

impl Credentials {
    pub(super) fn new(gateway: Gateway, caller: Caller) -> Self {
        Self { lapse: Lapse::of(&gateway, &caller), gateway, caller, refreshing: None }
    }

    /// Answers whether the frame brings a token.
    pub(super) fn take(&mut self, frame: &str, outbox: &mut Outbox) -> bool {
        let refresh = frames::parse::<Refresh<'_>>(frame).ok().filter(|refresh| refresh.kind.0 == REFRESH);
        let Some(Refresh { token, context, .. }) = refresh else { return false };
        match (frames::checked_context(context), token) {
            (Err(refusal), _) => outbox.answer(Err(refusal), None),
            (Ok(context), Some(token)) if self.refreshing.is_none() => {
                let (gateway, caller) = (self.gateway.clone(), self.caller.clone());
                self.refreshing = Some((async move { caller.refresh(&gateway, &token).await }.boxed(), context));
            }
            (Ok(context), _) => {
                let reason = "a refreshToken frame needs a token, and must wait for the answer to the last";
                outbox.answer(Err(Code::BadField.because(reason)), context.as_deref());
            }
        }
        true
    }

    /// Ready with the reason when the socket must close.
    pub(super) fn poll_lapse(&mut self, task: &mut TaskContext<'_>, outbox: &mut Outbox) -> Poll<String> {
        if let Some((refreshing, context)) = &mut self.refreshing
            && let Poll::Ready(outcome) = refreshing.poll_unpin(task)
        {
            outbox.answer(outcome.map_err(|reason| Code::Broker.because(reason)), context.as_deref());
            self.refreshing = None;
        }
        self.lapse.poll_unpin(task)
    }
}
