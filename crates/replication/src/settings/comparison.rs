//! One round of comparing this cluster's settings with the versions that clusters agree on.
//!
//! What differs from the last round was changed here, and gets a new stamp. Any other difference has come from a peer,
//! and is applied. One process does both, so it cannot take the one for the other.

use std::collections::{BTreeMap, BTreeSet};

use geminga_metadata::{CatalogueError, SharedRecord, SharedSetting, Stamp};
use geminga_protocol::{NamespaceName, Timestamp, crc32c, peers_in};
use geminga_routing::RoutingError;
use serde::Deserialize;
use serde_json::Value;

use super::{
    key::{Audiences, Key, Place},
    local::{Local, Values},
};

pub(super) struct Comparison<'a> {
    pub(super) local: &'a Local,
    pub(super) values: Values,
    /// Of the namespaces that have a list of clusters, here or at a peer.
    pub(super) namespace_ids: BTreeMap<NamespaceName, Option<i64>>,
    /// Since the last round. For this one they count as missing, even if they have been made anew.
    pub(super) deleted: BTreeSet<NamespaceName>,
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
        loop {
            let mut round = Self::read(local).await?;
            round.compare_lists().await?;
            if round.read_the_rest().await? {
                round.compare_the_rest().await?;
                return Ok(round);
            }
        }
    }

    async fn read(local: &'a Local) -> Result<Self, CatalogueError> {
        // A name that only a later release knows is left as it is.
        let keyed = |record: SharedRecord| Some((serde_json::from_str(&record.setting.name).ok()?, record));
        let records = local.catalogue.shared_settings().await?.into_iter().filter_map(keyed).collect();
        let values = local.policies().await?;
        let (namespace_ids, deleted, places, audiences, obstacles) = Default::default();
        let mut round = Self { local, values, namespace_ids, deleted, places, records, audiences, obstacles };
        round.namespace_ids = round.read_namespace_ids().await?;
        round.note_deleted_namespaces().await?;
        Ok(round)
    }

    /// They say what else is shared.
    async fn compare_lists(&mut self) -> Result<(), CatalogueError> {
        for key in self.keys().into_iter().filter(|key| matches!(key, Key::Clusters(_))) {
            self.leave_if_namespace_is_gone(&key).await?;
            self.note_own_change(&key).await?;
            if let (Key::Clusters(place), Some(record)) = (&key, self.records.get(&key)) {
                self.audiences.add(place, &clusters_in(&record.setting.value), self.local.catalogue.cluster());
            }
        }
        Ok(())
    }

    /// False if a namespace has come or gone meanwhile, so that the values may be of two moments.
    async fn read_the_rest(&mut self) -> Result<bool, CatalogueError> {
        // What was once shared is still stamped while it is not, so that the later change wins when clusters meet again.
        let mut shared = Vec::from_iter(self.records.keys().cloned());
        shared.retain(|key| !matches!(key, Key::Clusters(_)) || !self.audiences.of(key).is_empty());
        self.local.complete(&mut self.values, &shared).await?;
        self.hide_deleted_namespaces();
        Ok(self.read_namespace_ids().await?.iter().all(|(name, id)| self.namespace_ids.get(name) == Some(id)))
    }

    async fn compare_the_rest(&mut self) -> Result<(), CatalogueError> {
        self.note_deleted_topics().await?;
        for key in self.keys() {
            let (is_list, is_shared) = (matches!(key, Key::Clusters(_)), !self.audiences.of(&key).is_empty());
            if !is_list && (is_shared || self.records.contains_key(&key)) {
                self.note_own_change(&key).await?;
            }
            if is_list || is_shared {
                match self.apply(&key).await {
                    Err(RoutingError::Catalogue(error @ CatalogueError::Unavailable(_))) => return Err(error),
                    outcome => self.obstacles.extend(outcome.err().map(|error| (key, error.to_string()))),
                }
            } else {
                self.forget_if_unused(&key).await?;
            }
        }
        Ok(())
    }

    pub(super) fn keys(&self) -> BTreeSet<Key> {
        self.values.keys().chain(self.records.keys()).cloned().collect()
    }

    pub(super) fn value(&self, key: &Key) -> &Value {
        self.values.get(key).unwrap_or(&Value::Null)
    }

    pub(super) async fn has(&mut self, place: Place) -> Result<bool, CatalogueError> {
        if self.deleted.contains(&place.namespace()) {
            return Ok(false);
        }
        if let Some(known) = self.places.get(&place) {
            return Ok(*known);
        }
        let exists = self.local.has(&place).await?;
        self.places.insert(place, exists);
        Ok(exists)
    }

    /// Whether the topic, namespace or tenant that it belongs to is missing here.
    pub(super) async fn is_without_place(&mut self, key: &Key) -> Result<bool, CatalogueError> {
        match (key.place(), key.tenant()) {
            _ if !self.value(key).is_null() => Ok(false),
            (Some(place), _) => Ok(!self.has(place).await?),
            (None, tenant) => Ok(tenant.is_some_and(|name| self.value(&Key::Tenant(name)).is_null())),
        }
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

    /// Makes a version, which is also sent to those that are `owed` it, though they may be on no list by then.
    pub(super) async fn stamp(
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
        let held_by = known.and_then(|known| known.held_by);
        self.save(key, SharedRecord { setting, applied, is_fresh: false, owed, held_by, awaits_more: false }).await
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
        let held_by = key.listed_namespace().filter(|it| !self.deleted.contains(it));
        let held_by = held_by.and_then(|name| *self.namespace_ids.get(&name)?);
        if record.is_fresh || record.applied != applied || record.held_by != held_by {
            self.save(key, SharedRecord { applied, held_by, is_fresh: false, ..record }).await?;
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
            let name = place.namespace();
            if self.deleted.remove(&name) || self.namespace_ids.get(&name) == Some(&None) {
                self.namespace_ids.insert(name.clone(), self.local.catalogue.namespace_id(&name).await?);
            }
        }
        Ok(())
    }
}
