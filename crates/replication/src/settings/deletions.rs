//! What a round does about namespaces and topics that were deleted here. Deleting takes nothing from the other
//! clusters, and something new of the same name inherits only what one of them still has.

use std::collections::{BTreeMap, BTreeSet};

use geminga_metadata::CatalogueError;
use geminga_protocol::NamespaceName;
use serde_json::{Value, json};

use super::{
    comparison::{Comparison, clusters_in},
    key::{Key, Place},
};

impl Comparison<'_> {
    pub(super) async fn read_namespace_ids(&self) -> Result<BTreeMap<NamespaceName, Option<i64>>, CatalogueError> {
        let mut ids = BTreeMap::new();
        for name in BTreeSet::from_iter(self.values.keys().chain(self.records.keys()).filter_map(Key::listed_namespace))
        {
            ids.insert(name.clone(), self.local.catalogue.namespace_id(&name).await?);
        }
        Ok(ids)
    }

    /// Or else the settings that went with one would look like changes, to be made everywhere.
    pub(super) async fn note_deleted_namespaces(&mut self) -> Result<(), CatalogueError> {
        for (name, held_by) in self.records.iter().filter_map(|(key, it)| key.listed_namespace().zip(it.held_by)) {
            if self.namespace_ids.get(&name) != Some(&Some(held_by)) {
                self.deleted.insert(name);
            }
        }
        for (key, record) in &mut self.records {
            if key.is_in(&self.deleted) && record.applied.take().is_some() {
                self.local.catalogue.unapply_setting(&record.setting.name).await?;
            }
        }
        self.hide_deleted_namespaces();
        Ok(())
    }

    pub(super) fn hide_deleted_namespaces(&mut self) {
        self.values.retain(|key, _| !key.is_in(&self.deleted));
    }

    /// Takes this cluster off a list, so that the others stop sending here what was deleted.
    pub(super) async fn leave_if_namespace_is_gone(&mut self, key: &Key) -> Result<(), CatalogueError> {
        let known = self.records.get(key).filter(|it| !it.is_fresh && self.value(key).is_null());
        let Some((place, mut list)) = key.place().zip(known.map(|it| clusters_in(&it.setting.value))) else {
            return Ok(());
        };
        if list.remove(self.local.catalogue.cluster()) && !self.has(Place::Namespace(place.namespace())).await? {
            self.stamp(key, json!(list), None, list).await?;
        }
        Ok(())
    }

    /// A topic's settings last until every one of its clusters has deleted it.
    pub(super) async fn note_deleted_topics(&mut self) -> Result<(), CatalogueError> {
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

    /// For a setting that is shared with nobody. One that has just arrived was sent before the sender knew that, unless
    /// its list of clusters is on a later page. Peers send it again when they see a new list.
    pub(super) async fn forget_if_unused(&mut self, key: &Key) -> Result<(), CatalogueError> {
        let Some(record) = self.records.get(key) else { return Ok(()) };
        let is_wanted = record.is_fresh && record.awaits_more || !record.owed.is_empty();
        if !is_wanted
            && (record.applied.is_none() || self.is_without_place(key).await?)
            && let Some(record) = self.records.remove(key)
        {
            self.local.catalogue.forget_setting(&record.setting).await?;
        }
        Ok(())
    }
}
