//! Holds back large frames and bodies while their tenant has used up its memory for them.

use std::{
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use geminga_sharing::Loan;
use tokio::sync::OwnedSemaphorePermit;

use crate::tenants::Tenant;

const ROOM_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// The memory of one frame or body, from when it proves large until it is dropped.
pub(crate) struct Arrival {
    tenant: Arc<Tenant>,
    loan: Loan,
    overdraft: Option<OwnedSemaphorePermit>,
    waiting: Option<BoxFuture<'static, Option<OwnedSemaphorePermit>>>,
}

impl Arrival {
    /// Up to this size nothing waits.
    pub(crate) const FREE_BYTES: usize = 16 << 10;

    pub(crate) fn new(tenant: Arc<Tenant>) -> Self {
        Self { loan: tenant.arrivals.lend(0), tenant, overdraft: None, waiting: None }
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    /// Notes that so many bytes have come, and is ready when more may be read.
    pub(crate) fn poll_room(&mut self, context: &mut Context<'_>, bytes: usize) -> Poll<()> {
        if bytes > Self::FREE_BYTES {
            self.loan.set(bytes);
            if self.overdraft.is_none() && self.loan.stake().room() == 0 {
                self.overdraft =
                    ready!(self.waiting.get_or_insert_with(|| room(self.tenant.clone()).boxed()).poll_unpin(context));
            }
        }
        self.waiting = None;
        Poll::Ready(())
    }

    pub(crate) async fn room(&mut self, bytes: usize) {
        std::future::poll_fn(|context| self.poll_room(context, bytes)).await;
    }
}

async fn room(tenant: Arc<Tenant>) -> Option<OwnedSemaphorePermit> {
    let mut overdraft = std::pin::pin!(tenant.overdraft.clone().acquire_owned());
    while tenant.arrivals.room() == 0 {
        if let Ok(permit) = tokio::time::timeout(ROOM_CHECK_INTERVAL, &mut overdraft).await {
            return permit.ok();
        }
    }
    None
}
