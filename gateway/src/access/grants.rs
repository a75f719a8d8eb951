//! A gateway's copy of one tenant's grants. It is read again when the tenant's access version has risen.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use geminga_metadata::{Catalogue, CatalogueError, NamespaceGrants};
use geminga_protocol::NamespaceName;
use parking_lot::Mutex;
use tokio::time::Instant;

/// How long a newer copy is waited for, and how long an older one then stands in for it.
const PATIENCE: Duration = Duration::from_secs(1);
/// Anyone can name a namespace that has no grants, so few of those are kept.
const EMPTY_COPIES_MAX: usize = 256;

#[derive(Clone)]
struct Copy {
    version: i64,
    grants: Arc<NamespaceGrants>,
    stands_in_until: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct GrantCache {
    /// With how many empty ones have been added since those were last dropped.
    copies: Mutex<(HashMap<NamespaceName, Copy>, usize)>,
    /// A crowd of clients causes one query.
    reading: tokio::sync::Mutex<()>,
    has_stood_in: AtomicBool,
}

impl GrantCache {
    fn usable(&self, namespace: &NamespaceName, version: i64) -> Result<Arc<NamespaceGrants>, Option<Copy>> {
        match self.copies.lock().0.get(namespace) {
            Some(copy) if copy.version >= version => Ok(copy.grants.clone()),
            Some(copy) if copy.stands_in_until > Some(Instant::now()) => {
                self.has_stood_in.store(true, Relaxed);
                Ok(copy.grants.clone())
            }
            older => Err(older.cloned()),
        }
    }

    pub(super) async fn get(
        &self,
        catalogue: &Catalogue,
        namespace: &NamespaceName,
        version: i64,
    ) -> Result<Arc<NamespaceGrants>, CatalogueError> {
        let older = match self.usable(namespace, version) {
            Ok(grants) => return Ok(grants),
            Err(older) => older,
        };
        let read = async {
            let _turn = self.reading.lock().await;
            if let Ok(grants) = self.usable(namespace, version) {
                return Ok(grants);
            }
            let grants = Arc::new(catalogue.grants_in(namespace).await?);
            self.keep(namespace, Copy { version, grants: grants.clone(), stands_in_until: None });
            Ok(grants)
        };
        let Some(older) = older else { return read.await };
        match tokio::time::timeout(PATIENCE, read).await {
            Err(_) | Ok(Err(CatalogueError::Unavailable(_))) => {
                self.has_stood_in.store(true, Relaxed);
                self.keep(namespace, Copy { stands_in_until: Some(Instant::now() + PATIENCE), ..older.clone() });
                Ok(older.grants)
            }
            Ok(outcome) => outcome,
        }
    }

    fn keep(&self, namespace: &NamespaceName, copy: Copy) {
        let is_empty = |copy: &Copy| copy.grants.own.is_empty() && copy.grants.topics.is_empty();
        let (copies, empty_ones) = &mut *self.copies.lock();
        *empty_ones += usize::from(is_empty(&copy));
        if *empty_ones > EMPTY_COPIES_MAX {
            copies.retain(|_, copy| !is_empty(copy));
            *empty_ones = 0;
        }
        if copies.get(namespace).is_none_or(|known| known.version <= copy.version) {
            copies.insert(namespace.clone(), copy);
        }
    }

    /// Whether anything was decided by an outdated copy since this was last asked.
    pub(crate) fn take_doubt(&self) -> bool {
        self.has_stood_in.swap(false, Relaxed)
    }
}
