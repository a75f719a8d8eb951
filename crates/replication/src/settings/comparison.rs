//! One round of comparing this cluster's settings with the versions that clusters agree on.
//!
//! What differs from the last round was changed here, and gets a new stamp. Any other difference has come from a peer,
//! and is applied. One process does both, so it cannot take the one for the other.

use std::collections::{BTreeMap, BTreeSet};

use geminga_metadata::{CatalogueError, SharedRecord, SharedSetting, Stamp};
use geminga_protocol::{Timestamp, crc32c, peers_in};
use geminga_routing::RoutingError;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    key::{Audiences, Key, Place},
    local::{Local, Values},
};

pub(super) struct Comparison<'a> {
    local: &'a Local,
    values: Values,
    pub(super) records: BTreeMap<Key, SharedRecord>,
    pub(super) audiences: Audiences,
    /// Why a setting could not be applied. It is tried again in the next round.
    pub(super) obstacles: BTreeMap<Key, String>,
}

pub(super) fn clusters_in(list: &Value) -> BTreeSet<String> {
    BTreeSet::deserialize(list).unwrap_or_default()
}

impl<'a> Comparison<'a> {
    pub(super) async fn run(local: &'a Local) -> Result<Self, CatalogueError> {
        // A name that only a later release knows is left as it is.
        let keyed = |record: SharedRecord| Some((serde_json::from_str(&record.setting.name).ok()?, record));
        let records = local.catalogue.shared_settings().await?.into_iter().filter_map(keyed).collect();
        let (values, (audiences, obstacles)) = (local.policies().await?, Default::default());
        let mut round = Self { local, values, records, audiences, obstacles };

        // The lists say what else is shared.
        for key in round.keys().into_iter().filter(|key| matches!(key, Key::Clusters(_))) {
            round.note_own_change(&key).await?;
            if let (Key::Clusters(place), Some(record)) = (&key, round.records.get(&key)) {
                round.audiences.add(place, &clusters_in(&record.setting.value), local.catalogue.cluster());
            }
        }
        local.complete(&mut round.values, &round.audiences).await?;
        for key in round.keys() {
            let is_list = matches!(key, Key::Clusters(_));
            if is_list || !round.audiences.of(&key).is_empty() {
                if !is_list {
                    round.note_own_change(&key).await?;
                }
                match round.apply(&key).await {
                    Err(RoutingError::Catalogue(error @ CatalogueError::Unavailable(_))) => return Err(error),
                    outcome => round.obstacles.extend(outcome.err().map(|error| (key, error.to_string()))),
                }
            }
        }
        Ok(round)
    }

    fn keys(&self) -> BTreeSet<Key> {
        self.values.keys().chain(self.records.keys()).cloned().collect()
    }

    fn value(&self, key: &Key) -> &Value {
        self.values.get(key).unwrap_or(&Value::Null)
    }

    async fn is_without_place(&self, key: &Key) -> Result<bool, CatalogueError> {
        match key.place().filter(|_| self.value(key).is_null()) {
            Some(place) => Ok(!self.local.has(&place).await?),
            None => Ok(false),
        }
    }

    async fn save(&mut self, key: &Key, record: SharedRecord) -> Result<(), CatalogueError> {
        let seen = self.records.get(key).map(|known| known.setting.stamp).unwrap_or_default();
        self.local.catalogue.settle_setting(&record, seen).await?;
        self.records.insert(key.clone(), record);
        Ok(())
    }

    async fn note_own_change(&mut self, key: &Key) -> Result<(), CatalogueError> {
        let (own, known, mut value) = (self.local.catalogue.cluster(), self.records.get(key), self.value(key).clone());
        let is_changed = match (key, known) {
            (_, None) => !value.is_null(),
            (Key::Partitions(_), Some(known)) => value.as_u64() > known.setting.value.as_u64(),
            // A tenant that is missing is about to be made, and is no change.
            (Key::Tenant(_) | Key::Quota(_) | Key::Origins(_), _) if value.is_null() => false,
            // What has come from a peer wins over what was here before it was shared.
            (_, Some(known)) => known.applied.as_ref().is_some_and(|it| *it != value) && known.setting.value != value,
        };
        if !is_changed {
            return Ok(());
        }
        let mut applied = Some(value.clone());
        if let (true, Some(known)) = (self.is_without_place(key).await?, known) {
            // Deleting a topic or a namespace here takes nothing from the others. They only stop sending it here.
            let Key::Clusters(Place::Namespace(_)) = key else {
                return Ok(());
            };
            (value, applied) = (json!(Vec::from_iter(peers_in(&clusters_in(&known.setting.value), own))), None);
        }
        let mut owed = known.map(|known| known.owed.clone()).unwrap_or_default();
        if let (Key::Clusters(_), Some(known)) = (key, known) {
            owed.extend(peers_in(&clusters_in(&known.setting.value), own).cloned());
        }
        // Later than what it replaces, whatever the clocks say.
        let time = Timestamp::now().0.cast_signed().max(known.map_or(0, |it| it.setting.stamp.time.saturating_add(1)));
        let stamp = Stamp { time, author: crc32c(own.as_bytes()).into() };
        let setting = SharedSetting { name: serde_json::to_string(key)?, value, stamp };
        self.save(key, SharedRecord { setting, applied, is_fresh: false, owed }).await
    }

    async fn apply(&mut self, key: &Key) -> Result<(), RoutingError> {
        let Some(record) = self.records.get(key).cloned() else { return Ok(()) };
        let (value, mut applied) = (&record.setting.value, Some(record.setting.value.clone()));
        if value != self.value(key) {
            // Only news brings back what was deleted here.
            let is_wanted = record.is_fresh && !self.audiences.of(key).is_empty();
            match (self.is_without_place(key).await?, key.place()) {
                (true, Some(place)) if is_wanted => {
                    self.local.create(&place, self.partitions_of(&place)).await?;
                    self.local.set(key, value).await?;
                }
                (true, _) => applied = None,
                (false, _) => self.local.set(key, value).await?,
            }
        }
        if record.is_fresh || record.applied != applied {
            self.save(key, SharedRecord { applied, is_fresh: false, ..record }).await?;
        }
        Ok(())
    }

    fn partitions_of(&self, place: &Place) -> &Value {
        let record =
            if let Place::Topic(topic) = place { self.records.get(&Key::Partitions(topic.whole())) } else { None };
        record.map_or(&Value::Null, |record| &record.setting.value)
    }
}
