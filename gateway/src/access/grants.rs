//! A gateway's copy of one tenant's grants. It is read again, whole, when the tenant's access version has risen.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use geminga_metadata::{Catalogue, CatalogueError, NamespaceGrants};
use geminga_protocol::TenantName;
use parking_lot::Mutex;
use tokio::time::Instant;

/// How long a newer copy is waited for before an older one stands in for it.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) type Grants = Arc<BTreeMap<String, NamespaceGrants>>;

#[derive(Clone)]
struct Reading {
    version: i64,
    began: Instant,
    outcome: Shared<BoxFuture<'static, Result<Grants, CatalogueError>>>,
}

#[derive(Default)]
pub(crate) struct GrantCache {
    /// The last that succeeded, with its version.
    known: Arc<Mutex<Option<(i64, Grants)>>>,
    /// A crowd of clients shares one query, which goes on if they leave.
    reading: Arc<Mutex<Option<Reading>>>,
    has_stood_in: AtomicBool,
}

impl GrantCache {
    pub(super) async fn get(
        &self,
        catalogue: &Catalogue,
        tenant: &TenantName,
        version: i64,
    ) -> Result<Grants, CatalogueError> {
        let older = match self.known.lock().clone() {
            Some((known, grants)) if known >= version => return Ok(grants),
            older => older,
        };
        let Reading { began, outcome, .. } = self.read(catalogue, tenant, version);
        let Some((_, older)) = older else { return outcome.await };
        match tokio::time::timeout_at(began + PATIENCE, outcome).await {
            Err(_) | Ok(Err(CatalogueError::Unavailable(_))) => {
                self.has_stood_in.store(true, Relaxed);
                Ok(older)
            }
            Ok(outcome) => outcome,
        }
    }

    fn read(&self, catalogue: &Catalogue, tenant: &TenantName, version: i64) -> Reading {
        let mut reading = self.reading.lock();
        if let Some(running) = reading.as_ref().filter(|running| running.version >= version) {
            return running.clone();
        }
        let (catalogue, tenant, known, own) =
            (catalogue.clone(), tenant.clone(), self.known.clone(), self.reading.clone());
        let task = tokio::spawn(async move {
            let outcome = catalogue.grants_of(&tenant).await.map(Arc::new);
            if let (Ok(grants), known) = (&outcome, &mut *known.lock())
                && known.as_ref().is_none_or(|(known, _)| *known < version)
            {
                *known = Some((version, grants.clone()));
            }
            own.lock().take_if(|reading| reading.version == version);
            outcome
        });
        let outcome =
            task.map(|ended| ended.unwrap_or_else(|error| Err(CatalogueError::Unavailable(error.to_string()))));
        reading.insert(Reading { version, began: Instant::now(), outcome: outcome.boxed().shared() }).clone()
    }

    /// Whether anything was decided by an outdated copy since this was last asked.
    pub(crate) fn take_doubt(&self) -> bool {
        self.has_stood_in.swap(false, Relaxed)
    }
}
