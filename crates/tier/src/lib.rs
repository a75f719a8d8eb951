//! The tier keeps sealed ledgers in an object store, one object for each: its blocks as they were cut, then an index.
//!
//! It decides nothing. The catalogue says which objects there are, and which may go.

mod bucket;
mod cache;
mod folder;
mod index;
mod read;
mod store;
#[cfg(test)]
mod tests;
mod write;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use geminga_protocol::{LedgerId, Object, Timestamp};
use parking_lot::Mutex;

use crate::{bucket::Bucket, folder::Folder, read::Caches, store::Store};
pub use crate::{
    bucket::s3_client,
    read::Found,
    store::{StoreUrl, TierError},
    write::ObjectWriter,
};

#[derive(Debug, Clone, Default)]
pub struct TierConfig {
    /// Where new objects go. Older ones are read where they are.
    pub url: Option<StoreUrl>,
    /// A standalone's, for when there is no URL.
    pub own_folder: Option<PathBuf>,
    pub cache_bytes: usize,
}

pub struct Tier {
    config: TierConfig,
    /// By URL.
    stores: Mutex<BTreeMap<String, Arc<dyn Store>>>,
    caches: Caches,
}

impl Tier {
    pub fn new(config: TierConfig) -> Self {
        Self { caches: Caches::new(config.cache_bytes), config, stores: Mutex::default() }
    }

    /// The URL that new objects get.
    pub fn destination(&self) -> Result<String, TierError> {
        let own = || self.config.own_folder.as_ref().map(|_| String::new());
        self.config.url.as_ref().map(ToString::to_string).or_else(own).ok_or(TierError::NoStore)
    }

    /// Names an object. The catalogue must list it before anything is written.
    pub fn new_object(&self, ledger: LedgerId) -> Result<Object, TierError> {
        let key = format!("{ledger}-{:016x}", rand::random::<u64>());
        Ok(Object { ledger, store: self.destination()?, key, layout: None, since: Timestamp::now() })
    }

    /// Also ends any upload of it. One that is not there counts as deleted.
    pub async fn delete(&self, object: &Object) -> Result<(), TierError> {
        self.abort(object).await?;
        self.store(object)?.delete(&object.key).await
    }

    /// Clears the way for another attempt. A deletion would not do, since it could arrive late.
    pub async fn abort(&self, object: &Object) -> Result<(), TierError> {
        self.store(object)?.abort(&object.key).await
    }

    /// Writes, reads and deletes an object of its own, which needs every right that offloading does.
    pub async fn probe(&self) -> Result<(), TierError> {
        let object = self.new_object(LedgerId(u64::MAX))?;
        let written = self.write(&object).await?.finish().await;
        let deleted = self.delete(&object).await;
        written.and(deleted)
    }

    fn store(&self, object: &Object) -> Result<Arc<dyn Store>, TierError> {
        let mut stores = self.stores.lock();
        if let Some(store) = stores.get(&object.store) {
            return Ok(store.clone());
        }
        let url = match object.store.as_str() {
            "" => StoreUrl::Folder(self.config.own_folder.clone().ok_or(TierError::NoStore)?),
            url => url.parse()?,
        };
        let store: Arc<dyn Store> = match url {
            StoreUrl::Folder(path) => Arc::new(Folder(path)),
            StoreUrl::Bucket { name, prefix } => Arc::new(Bucket::new(name, prefix)),
        };
        Ok(stores.entry(object.store.clone()).or_insert(store).clone())
    }
}
