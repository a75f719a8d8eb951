//! A member's lease. It only decides when others take over, so it can be short: safety rests on fencing.

use std::{convert::Infallible, sync::Arc, time::Duration};

use geminga_metadata::{Arbiter, CatalogueError, Member};
use parking_lot::Mutex;
use tokio::time::Instant;

pub const LEASE_TIME: Duration = Duration::from_millis(1200);
const RENEWAL_INTERVAL: Duration = Duration::from_millis(300);

/// Cheap to clone.
#[derive(Clone)]
pub struct Lease(Arc<Mutex<State>>);

struct State {
    member: Member,
    instance: u64,
    /// None while nobody renews it, as in a standalone, which nobody could take over from.
    renewed: Option<Instant>,
}

impl Lease {
    pub async fn join(catalogue: &dyn Arbiter, member: Member) -> Result<Self, CatalogueError> {
        let instance = catalogue.revision().await?.instance;
        catalogue.join(&member).await?;
        Ok(Self(Arc::new(Mutex::new(State { member, instance, renewed: None }))))
    }

    pub fn member(&self) -> Member {
        self.0.lock().member.clone()
    }

    /// Whether others may think that this process is gone.
    pub fn has_lapsed(&self) -> bool {
        self.0.lock().renewed.is_some_and(|time| time.elapsed() > LEASE_TIME)
    }

    /// From now on it is given no bundles, and does not join again if it is removed.
    pub async fn start_draining(&self, catalogue: &dyn Arbiter) -> Result<(), CatalogueError> {
        self.0.lock().member.is_draining = true;
        catalogue.join(&self.member()).await
    }

    /// Give it a thread and a connection of its own, so that no other work can delay it.
    pub async fn keep(self, catalogue: Arc<dyn Arbiter>) -> Infallible {
        self.0.lock().renewed = Some(Instant::now());
        loop {
            let began = Instant::now();
            match self.renew(&*catalogue).await {
                Ok(()) => self.0.lock().renewed = Some(began),
                Err(error) => tracing::debug!(%error, "the lease was not renewed"),
            }
            tokio::time::sleep_until(began + RENEWAL_INTERVAL).await;
        }
    }

    async fn renew(&self, catalogue: &dyn Arbiter) -> Result<(), CatalogueError> {
        if catalogue.renew_lease(self.member().id).await? || self.member().is_draining {
            return Ok(());
        }
        let instance = catalogue.revision().await?.instance;
        if instance != self.0.lock().instance {
            return Err(CatalogueError::Invalid("it is another catalogue".into()));
        }
        tracing::warn!("this process was taken for dead, and joins again");
        catalogue.join(&self.member()).await
    }
}
