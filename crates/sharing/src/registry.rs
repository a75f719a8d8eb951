//! One value for each name that is in use.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

pub struct Registry<K, V>(Mutex<BTreeMap<K, Arc<V>>>);

impl<K, V> Default for Registry<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord + Clone, V> Registry<K, V> {
    pub fn get(&self, name: K, make: impl FnOnce() -> V) -> Arc<V> {
        self.0.lock().entry(name).or_insert_with(|| Arc::new(make())).clone()
    }

    pub fn all(&self) -> Vec<(K, Arc<V>)> {
        self.0.lock().iter().map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    /// Forgets the values that nobody holds, unless they are to be kept. Call it from time to time.
    pub fn prune(&self, is_kept: impl Fn(&K) -> bool) {
        self.0.lock().retain(|name, value| Arc::strong_count(value) > 1 || is_kept(name));
    }
}
