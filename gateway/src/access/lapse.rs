//! Tells what stays open when its token or one of its rights has ended.

use std::{
    future::pending,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::{FutureExt, future::select_all};
use geminga_protocol::Timestamp;
use tokio_util::task::AbortOnDropHandle;

use super::{Caller, Denial, caller::WORKER_GONE, decide};
use crate::Gateway;

/// The clock may be set while we sleep.
const SLEEP_MAX: Duration = Duration::from_secs(20);
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Ends with the reason. It watches on a task of its own, so that it costs a busy socket nothing to ask.
pub(crate) struct Lapse(Option<AbortOnDropHandle<String>>);

impl Lapse {
    /// Of its token, or of any right that the caller has been permitted so far.
    pub(crate) fn of(gateway: &Gateway, caller: &Caller) -> Self {
        Self::spawn(gateway, caller, async |gateway, caller| {
            tokio::select! {
                reason = invalidity(&gateway, &caller, true) => reason,
                reason = withdrawal(&gateway, &caller) => reason,
                reason = dismissal(&gateway, &caller) => reason,
            }
        })
    }

    pub(crate) fn of_rights(gateway: &Gateway, caller: &Caller) -> Self {
        Self::spawn(gateway, caller, async |gateway, caller| withdrawal(&gateway, &caller).await)
    }

    /// For a protocol that sees to expiry itself.
    pub(crate) fn by_revocation(gateway: &Gateway, caller: &Caller) -> Self {
        Self::spawn(gateway, caller, async |gateway, caller| invalidity(&gateway, &caller, false).await)
    }

    fn spawn<F>(gateway: &Gateway, caller: &Caller, watch: impl FnOnce(Gateway, Caller) -> F) -> Self
    where
        F: Future<Output = String> + Send + 'static,
    {
        Self((caller.identity.is_some() || caller.worker.is_some()).then(|| {
            let tenant =
                gateway.tenants.of(caller.rights.lock().first().and_then(|(_, subject)| subject.tenant.clone()));
            AbortOnDropHandle::new(tokio::spawn(tenant.turns.run(watch(gateway.clone(), caller.clone()))))
        }))
    }
}

impl Future for Lapse {
    type Output = String;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<String> {
        let Some(task) = &mut self.0 else { return Poll::Pending };
        let reason = ready!(task.poll_unpin(context)).unwrap_or_else(|error| error.to_string());
        self.0 = None;
        Poll::Ready(reason)
    }
}

async fn invalidity(gateway: &Gateway, caller: &Caller, heeds_expiry: bool) -> String {
    let Some(identity) = &caller.identity else { return pending().await };
    let (mut identity, mut news) = (identity.subscribe(), gateway.revocations.news.subscribe());
    loop {
        let time_left = caller.expires().filter(|_| heeds_expiry).map(|expires| expires.since(Timestamp::now()));
        let in_force = gateway.check_in_force(&identity.borrow_and_update());
        match in_force {
            Err(reason) if !caller.is_anonymous => return reason,
            _ if time_left == Some(Duration::ZERO) => return "the token has expired".into(),
            _ => {}
        }
        tokio::select! {
            _ = identity.changed() => {}
            _ = news.changed() => {}
            () = tokio::time::sleep(time_left.unwrap_or_default().min(SLEEP_MAX)), if time_left.is_some() => {}
        }
    }
}

/// A worker that has frozen must not keep its subscriptions from its successor.
async fn dismissal(gateway: &Gateway, caller: &Caller) -> String {
    let Some(worker) = caller.worker else { return pending().await };
    let mut view = gateway.map().view();
    while view.member(worker).is_some() {
        view = gateway.map().changed(&view).await;
    }
    WORKER_GONE.into()
}

async fn withdrawal(gateway: &Gateway, caller: &Caller) -> String {
    let rights = caller.rights.lock().clone();
    let tenants = Vec::from_iter(rights.iter().map(|(_, subject)| gateway.tenants.of(subject.tenant.clone())));
    let mut versions = Vec::from_iter(tenants.iter().map(|tenant| tenant.access_version.subscribe()));
    while !versions.is_empty() {
        let mut is_undecided = false;
        for (need, subject) in &rights {
            match Box::pin(decide(gateway, caller, *need, subject)).await {
                Ok(()) => {}
                Err(Denial::Undecided(_)) => is_undecided = true,
                Err(Denial::Refused { lack, .. }) => return super::refuse(gateway, caller, subject, lack).to_string(),
            }
        }
        tokio::select! {
            _ = select_all(versions.iter_mut().map(|version| version.changed().boxed())) => {}
            () = tokio::time::sleep(RETRY_DELAY), if is_undecided => {}
        }
    }
    pending().await
}
