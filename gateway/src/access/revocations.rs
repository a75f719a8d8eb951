//! A gateway's copy of what has been revoked.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use geminga_auth::Identity;
use geminga_metadata::{Catalogue, CatalogueError, Revocation, Revoked};
use geminga_protocol::Timestamp;
use parking_lot::RwLock;
use tokio::sync::{Mutex, watch};

use crate::Context;

const RETRY_DELAY: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(crate) struct Revocations {
    times: RwLock<BTreeMap<Revoked, Timestamp>>,
    /// Of the last change that was read.
    version: Mutex<i64>,
    /// Some token may no longer be in force.
    pub(super) news: watch::Sender<()>,
}

impl Revocations {
    pub(super) fn covers(&self, Identity { role, issued, ids, .. }: &Identity) -> bool {
        let times = self.times.read();
        ids.iter().any(|id| times.contains_key(&Revoked::Token(id.clone())))
            || times.get(&Revoked::Subject(role.clone())).is_some_and(|time| *issued <= Some(*time))
    }

    pub(crate) fn all(&self) -> BTreeMap<Revoked, Timestamp> {
        self.times.read().clone()
    }

    pub(crate) async fn catch_up(&self, catalogue: &Catalogue) -> Result<(), CatalogueError> {
        let mut known = self.version.lock().await;
        let before = *known;
        for Revocation { what, time, version } in catalogue.revocations(before).await? {
            *known = version.max(*known);
            match time {
                Some(time) => self.times.write().insert(what, time),
                None => self.times.write().remove(&what),
            };
        }
        self.news.send_if_modified(|()| *known > before);
        Ok(())
    }
}

impl Context {
    pub(crate) async fn follow_revocations(&self) -> Infallible {
        loop {
            let view = self.map().view();
            match self.revocations.catch_up(&self.catalogue).await {
                Ok(()) => drop(self.map().changed(&view).await),
                Err(error) => {
                    tracing::warn!(%error, "revocations will be read once the catalogue answers");
                    tokio::time::sleep(RETRY_DELAY).await;
                }
            }
        }
    }
}
