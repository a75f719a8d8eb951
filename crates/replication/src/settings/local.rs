//! Reads and writes the settings that this cluster enforces.

use std::collections::{BTreeMap, BTreeSet};

use geminga_metadata::{BUNDLES_AT_FIRST, Catalogue, CatalogueError, Revoked, Scope};
use geminga_protocol::{HashRange, Policies, Properties, Timestamp};
use geminga_routing::{Router, RoutingError};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::key::{Key, Place};

pub(super) type Values = BTreeMap<Key, Value>;

pub(super) struct Local {
    pub(super) catalogue: Catalogue,
    pub(super) router: Router,
}

fn typed<T: DeserializeOwned>(value: &Value) -> Result<T, CatalogueError> {
    Ok(T::deserialize(value)?)
}

fn found<T>(outcome: Result<T, CatalogueError>) -> Result<Option<T>, CatalogueError> {
    if let Err(CatalogueError::NotFound(_)) = outcome { Ok(None) } else { outcome.map(Some) }
}

impl Local {
    pub(super) async fn policies(&self) -> Result<Values, CatalogueError> {
        let read = |(scope, name, value): (String, _, _)| Some((Key::of_policy(Place::parse(&scope)?, name)?, value));
        Ok(self.catalogue.policy_values().await?.into_iter().filter_map(read).collect())
    }

    /// Adds all else that is set on the tenants and namespaces of these keys, and the revocations if there is any key.
    pub(super) async fn complete(&self, values: &mut Values, shared: &[Key]) -> Result<(), CatalogueError> {
        let (catalogue, view) = (&self.catalogue, self.router.owners().map().refresh().await?);
        let tenants = BTreeSet::from_iter(shared.iter().filter_map(Key::tenant));
        for (name, record) in tenants.iter().filter_map(|name| view.tenants.get_key_value(name)) {
            values.insert(Key::Tenant(name.clone()), json!(catalogue.tenant(name).await?));
            values.insert(Key::Quota(name.clone()), json!(record.quota));
            values.insert(Key::Origins(name.clone()), json!(record.origins));
            for (namespace, grants) in catalogue.grants_of(name).await? {
                let topics = grants.topics.into_iter().chain([(namespace.clone(), grants.own)]);
                for (place, roles) in topics.filter_map(|(scope, roles)| Some((Place::parse(&scope)?, roles))) {
                    values.extend(
                        roles.into_iter().map(|(role, actions)| (Key::Grant(place.clone(), role), json!(actions))),
                    );
                }
                for (subscription, roles) in grants.subscriptions {
                    values.insert(Key::SubscriptionRoles(namespace.parse()?, subscription.parse()?), json!(roles));
                }
            }
        }
        let with_settings = values.keys().filter_map(|key| Some(key.topic()?.whole()));
        values.extend(Vec::from_iter(with_settings.map(|topic| (Key::Partitions(topic), json!(0)))));
        let namespaces = BTreeSet::from_iter(shared.iter().filter_map(|key| Some(key.place()?.namespace())));
        for namespace in &namespaces {
            let properties =
                found(catalogue.properties(Scope::Namespace(namespace)).await)?.filter(|it| !it.is_empty());
            values.extend(properties.map(|it| (Key::Properties(namespace.clone()), json!(it))));
            let counts = catalogue.partition_counts(namespace).await?;
            values.extend(counts.into_iter().map(|(topic, count)| (Key::Partitions(topic), json!(count))));
        }
        if !shared.is_empty() {
            values.extend(catalogue.revocations(-1).await?.into_iter().map(|revocation| {
                let key = match revocation.what {
                    Revoked::Token(id) => Key::RevokedToken(id),
                    Revoked::Subject(role) => Key::RevokedSubject(role),
                };
                (key, json!(revocation.time))
            }));
        }
        Ok(())
    }

    pub(super) async fn has(&self, place: &Place) -> Result<bool, CatalogueError> {
        Ok(match place {
            Place::Namespace(name) => found(self.catalogue.check_namespace(name).await)?.is_some(),
            Place::Topic(name) => found(self.catalogue.topic(name).await)?.is_some(),
        })
    }

    /// `partitions` is for a topic.
    pub(super) async fn create(&self, place: &Place, partitions: &Value) -> Result<(), RoutingError> {
        match self.catalogue.create_namespace(&place.namespace(), &HashRange::equal_parts(BUNDLES_AT_FIRST)).await {
            Ok(()) | Err(CatalogueError::Exists(_)) => {}
            Err(error) => return Err(error.into()),
        }
        match place {
            Place::Namespace(_) => Ok(()),
            Place::Topic(topic) => self.router.provide(&topic.whole(), typed(partitions)?).await,
        }
    }

    pub(super) async fn set(&self, key: &Key, value: &Value) -> Result<(), RoutingError> {
        let catalogue = &self.catalogue;
        let revoke = async |what: Revoked| match typed::<Option<Timestamp>>(value)? {
            Some(time) => catalogue.revoke_tokens(&what, time).await,
            None => catalogue.restore_tokens(&what).await.map(drop),
        };
        Ok(match key {
            Key::Tenant(name) => catalogue.adopt_tenant(name, &typed(value)?).await,
            Key::Quota(name) => catalogue.set_quota(name, typed(value)?).await,
            Key::Origins(name) => catalogue.set_origins(name, &typed(value)?).await,
            Key::RevokedToken(id) => revoke(Revoked::Token(id.clone())).await,
            Key::RevokedSubject(role) => revoke(Revoked::Subject(role.clone())).await,
            Key::Deleted(..) => Ok(()),
            Key::Partitions(topic) => match self.router.match_partitions(topic, typed(value)?).await {
                // It was deleted while its settings were being read, and stays so.
                Err(RoutingError::Catalogue(CatalogueError::NotFound(_))) => Ok(()),
                outcome => return outcome,
            },
            Key::SubscriptionRoles(namespace, name) => {
                catalogue.set_subscription_roles(namespace, name, &typed::<Option<_>>(value)?.unwrap_or_default()).await
            }
            Key::Properties(name) => {
                let properties: Properties = typed::<Option<_>>(value)?.unwrap_or_default();
                catalogue.edit_properties(Scope::Namespace(name), |it| it.clone_from(&properties)).await.map(drop)
            }
            Key::Policy(place, name) => catalogue.set_policy_value(place.scope(), name, value).await,
            Key::Clusters(place) => catalogue.set_policy_value(place.scope(), Policies::REPLICATION.name, value).await,
            Key::Grant(place, role) if value.is_null() => catalogue.revoke(place.scope(), role).await.map(drop),
            Key::Grant(place, role) => catalogue.grant(place.scope(), role, &typed(value)?).await,
        }?)
    }
}
