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
    /// Whether each exists here, as far as this round has asked.
    places: BTreeMap<Place, bool>,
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
        let (values, (places, audiences, obstacles)) = (local.policies().await?, Default::default());
        let mut round = Self { local, values, places, records, audiences, obstacles };

        // The lists say what else is shared.
        for key in round.keys().into_iter().filter(|key| matches!(key, Key::Clusters(_))) {
            round.leave_if_namespace_is_gone(&key).await?;
            round.note_own_change(&key).await?;
            if let (Key::Clusters(place), Some(record)) = (&key, round.records.get(&key)) {
                round.audiences.add(place, &clusters_in(&record.setting.value), local.catalogue.cluster());
            }
        }
        // What was once shared is still stamped while it is not, so that the later change wins when clusters meet again.
        let mut shared = Vec::from_iter(round.records.keys().cloned());
        shared.retain(|key| !matches!(key, Key::Clusters(_)) || !round.audiences.of(key).is_empty());
        local.complete(&mut round.values, &shared).await?;
        round.note_deleted_topics().await?;
        for key in round.keys() {
            let (is_list, is_shared) = (matches!(key, Key::Clusters(_)), !round.audiences.of(&key).is_empty());
            if !is_list && (is_shared || round.records.contains_key(&key)) {
                round.note_own_change(&key).await?;
            }
            if is_list || is_shared {
                match round.apply(&key).await {
                    Err(RoutingError::Catalogue(error @ CatalogueError::Unavailable(_))) => return Err(error),
                    outcome => round.obstacles.extend(outcome.err().map(|error| (key, error.to_string()))),
                }
            } else {
                round.forget_if_gone(&key).await?;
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

    async fn has(&mut self, place: Place) -> Result<bool, CatalogueError> {
        if let Some(known) = self.places.get(&place) {
            return Ok(*known);
        }
        let exists = self.local.has(&place).await?;
        self.places.insert(place, exists);
        Ok(exists)
    }

    /// Whether the topic, namespace or tenant that it belongs to is missing here.
    async fn is_without_place(&mut self, key: &Key) -> Result<bool, CatalogueError> {
        match (key.place(), key.tenant()) {
            _ if !self.value(key).is_null() => Ok(false),
            (Some(place), _) => Ok(!self.has(place).await?),
            (None, tenant) => Ok(tenant.is_some_and(|name| self.value(&Key::Tenant(name)).is_null())),
        }
    }

    /// A topic's settings last until every one of its clusters has deleted it.
    async fn note_deleted_topics(&mut self) -> Result<(), CatalogueError> {
        let (own, mut topics) = (self.local.catalogue.cluster(), BTreeMap::<_, Vec<Key>>::new());
        for (key, _) in self.records.iter().filter(|(_, record)| !record.setting.value.is_null()) {
            key.topic().into_iter().for_each(|topic| topics.entry(topic.whole()).or_default().push(key.clone()));
        }
        for (topic, keys) in topics {
            let settings = Vec::from_iter(keys.iter().filter(|key| !matches!(key, Key::Deleted(..))));
            let is_settled = !settings.is_empty() && settings.iter().all(|key| !self.records[*key].is_fresh);
            let count = Key::Partitions(topic.clone());
            let peers = BTreeSet::from_iter(self.audiences.of(&count).into_iter().cloned());
            if !is_settled || peers.is_empty() || !self.is_without_place(&count).await? {
                continue;
            }
            if peers.iter().all(|peer| keys.contains(&Key::Deleted(topic.clone(), peer.clone()))) {
                for key in &keys {
                    self.stamp(key, Value::Null, None, peers.clone()).await?;
                }
            } else {
                self.values.insert(Key::Deleted(topic, own.into()), true.into());
            }
        }
        Ok(())
    }

    /// So that something new of the same name does not inherit it.
    async fn forget_if_gone(&mut self, key: &Key) -> Result<(), CatalogueError> {
        if self.records.get(key).is_some_and(|it| !it.is_fresh && it.owed.is_empty())
            && self.is_without_place(key).await?
            && let Some(record) = self.records.remove(key)
        {
            self.local.catalogue.forget_setting(&record.setting).await?;
        }
        Ok(())
    }

    async fn save(&mut self, key: &Key, record: SharedRecord) -> Result<(), CatalogueError> {
        let seen = self.records.get(key).map(|known| known.setting.stamp).unwrap_or_default();
        self.local.catalogue.settle_setting(&record, key.topic().as_ref(), seen).await?;
        self.records.insert(key.clone(), record);
        Ok(())
    }

    async fn note_own_change(&mut self, key: &Key) -> Result<(), CatalogueError> {
        let (own, known, value) = (self.local.catalogue.cluster(), self.records.get(key), self.value(key).clone());
        let agreed = known.map(|known| known.setting.value.clone()).unwrap_or_default();
        let is_changed = match (key, known) {
            _ if value == agreed => false,
            (_, None) => true,
            (Key::Deleted(_, cluster), _) => cluster == own,
            (Key::Partitions(_), _) => value.as_u64() > agreed.as_u64(),
            // It is set on something that has been made anew.
            (_, Some(SharedRecord { applied: None, is_fresh: false, .. })) if key.place().is_some() => !value.is_null(),
            // What has come from a peer wins over what was here before it was shared.
            (_, Some(known)) => known.applied.as_ref().is_some_and(|it| *it != value),
        };
        if !is_changed {
            return Ok(());
        }
        // Its topic may have been deleted, and made anew, since the records were read.
        if let Some(known) = self.records.get_mut(key).filter(|_| value.is_null() && !matches!(key, Key::Deleted(..)))
            && !self.local.catalogue.is_setting_applied(&known.setting.name).await?
        {
            known.applied = None;
            return Ok(());
        }
        let listed = if let Key::Clusters(_) = key { clusters_in(&agreed) } else { BTreeSet::new() };
        let peers = BTreeSet::from_iter(peers_in(&listed, own).cloned());
        // Deleting something here takes nothing from the others.
        if !matches!(key, Key::Deleted(..)) && self.is_without_place(key).await? {
            return Ok(());
        }
        self.stamp(key, value.clone(), Some(value), peers).await
    }

    /// Takes this cluster off a list, so that the others stop sending here what was deleted.
    async fn leave_if_namespace_is_gone(&mut self, key: &Key) -> Result<(), CatalogueError> {
        let known = self.records.get(key).filter(|it| !it.is_fresh && self.value(key).is_null());
        let Some((place, mut list)) = key.place().zip(known.map(|it| clusters_in(&it.setting.value))) else {
            return Ok(());
        };
        if list.remove(self.local.catalogue.cluster()) && !self.has(Place::Namespace(place.namespace())).await? {
            self.stamp(key, json!(list), None, list).await?;
        }
        Ok(())
    }

    /// Makes a version, which is also sent to those that are `owed` it, though they may be on no list by then.
    async fn stamp(
        &mut self,
        key: &Key,
        value: Value,
        applied: Option<Value>,
        mut owed: BTreeSet<String>,
    ) -> Result<(), CatalogueError> {
        let known = self.records.get(key);
        owed.extend(known.into_iter().flat_map(|known| known.owed.clone()).filter(|_| matches!(key, Key::Clusters(_))));
        // Later than what it replaces, whatever the clocks say.
        let time = Timestamp::now().0.cast_signed().max(known.map_or(0, |it| it.setting.stamp.time.saturating_add(1)));
        let stamp = Stamp { time, author: crc32c(self.local.catalogue.cluster().as_bytes()).into() };
        let setting = SharedSetting { name: serde_json::to_string(key)?, value, stamp };
        self.save(key, SharedRecord { setting, applied, is_fresh: false, owed }).await
    }

    async fn apply(&mut self, key: &Key) -> Result<(), RoutingError> {
        let Some(record) = self.records.get(key).cloned() else { return Ok(()) };
        let (value, mut applied) = (&record.setting.value, Some(record.setting.value.clone()));
        if value != self.value(key) && !matches!(key, Key::Deleted(..)) {
            // Only news brings back what was deleted here.
            let (is_shared, is_gone) = (!self.audiences.of(key).is_empty(), self.is_without_place(key).await?);
            if is_gone && record.is_fresh && is_shared {
                self.create_place(key).await?;
                self.local.set(key, value).await?;
            } else if is_gone || !record.is_fresh && !is_shared {
                applied = None;
            } else {
                self.local.set(key, value).await?;
            }
        }
        if record.is_fresh || record.applied != applied {
            self.save(key, SharedRecord { applied, is_fresh: false, ..record }).await?;
        }
        Ok(())
    }

    async fn create_place(&mut self, key: &Key) -> Result<(), RoutingError> {
        let agreed = |key: &Key| self.records.get(key).map(|it| it.setting.value.clone()).unwrap_or_default();
        if let Some(tenant) =
            key.tenant().map(Key::Tenant).filter(|it| self.value(it).is_null() && !agreed(it).is_null())
        {
            self.local.set(&tenant, &agreed(&tenant)).await?;
            self.values.insert(tenant.clone(), agreed(&tenant));
        }
        if let Some(place) = key.place() {
            let partitions = key.topic().map(|topic| agreed(&Key::Partitions(topic.whole()))).unwrap_or_default();
            self.local.create(&place, &partitions).await?;
            self.places.clear();
        }
        Ok(())
    }
}
