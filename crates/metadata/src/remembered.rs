//! The catalogue's last answers, to go on with while it is down or hung.

use std::{collections::HashMap, hash::Hash, time::Duration};

use parking_lot::Mutex;

use crate::error::{CatalogueError, Result};

const PATIENCE: Duration = Duration::from_secs(1);
const ANSWERS_MAX: usize = 50_000;

/// Holds two generations, and drops the older when the newer is full.
pub struct Remembered<K, V>(Mutex<[HashMap<K, V>; 2]>);

impl<K, V> Default for Remembered<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, V: Clone> Remembered<K, V> {
    /// Always asks first, so an old answer is used only where there is no new one.
    pub async fn ask(&self, key: K, question: impl Future<Output = Result<V>>) -> Result<V> {
        let known = self.0.lock().iter().find_map(|answers| answers.get(&key)).cloned();
        let answer = match known {
            None => question.await,
            Some(known) => match tokio::time::timeout(PATIENCE, question).await {
                Err(_) | Ok(Err(CatalogueError::Unavailable(_))) => return Ok(known),
                Ok(answer) => answer,
            },
        };
        let [newer, older] = &mut *self.0.lock();
        older.remove(&key);
        if newer.len() >= ANSWERS_MAX {
            *older = std::mem::take(newer);
        }
        match &answer {
            Ok(value) => newer.insert(key, value.clone()),
            Err(_) => newer.remove(&key),
        };
        answer
    }
}
