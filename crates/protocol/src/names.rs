//! Checked names of tenants, namespaces, topics and subscriptions. No name is ever a file path.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Holds the broker's own topics. The broker's settings do not apply to them.
pub const SYSTEM_TENANT: &str = "geminga.system";
const NAME_BYTES_MAX: usize = 255;
const SCHEME_END: &str = "://";
const PARTITION_INFIX: &str = "-partition-";

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NameError {
    #[error("the {0} name is empty")]
    Empty(&'static str),
    #[error("the {kind} name has {bytes} bytes; the limit is {NAME_BYTES_MAX}")]
    TooLong { kind: &'static str, bytes: usize },
    #[error("the {kind} name {name:?} contains {character:?}; use letters, digits and _ - = : .")]
    NotAWord { kind: &'static str, name: String, character: char },
    #[error("the {kind} name {name:?} contains {character:?}, which is not allowed")]
    Character { kind: &'static str, name: String, character: char },
    #[error("the {0} name cannot be . or .., because no URL could reach it")]
    Dots(&'static str),
    #[error("a topic is named persistent://tenant/namespace/topic, tenant/namespace/topic or just topic")]
    TopicShape,
    #[error("a namespace is named tenant/namespace")]
    NamespaceShape,
}

/// Whether a topic stores its messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Domain {
    Persistent,
    NonPersistent,
}

impl Domain {
    pub const ALL: [Self; 2] = [Self::Persistent, Self::NonPersistent];

    pub fn name(self) -> &'static str {
        match self {
            Self::Persistent => "persistent",
            Self::NonPersistent => "non-persistent",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|domain| domain.name() == name)
    }
}

/// Checks free text that names something: anything but control characters.
pub fn check_label(kind: &'static str, name: &str) -> Result<(), NameError> {
    if name.is_empty() {
        return Err(NameError::Empty(kind));
    }
    if name.len() > NAME_BYTES_MAX {
        return Err(NameError::TooLong { kind, bytes: name.len() });
    }
    if name == "." || name == ".." {
        return Err(NameError::Dots(kind));
    }
    match name.chars().find(|character| character.is_control()) {
        Some(character) => Err(NameError::Character { kind, name: name.to_owned(), character }),
        None => Ok(()),
    }
}

/// Checks the name of a tenant, a namespace or a cluster.
pub fn check_word(kind: &'static str, name: &str) -> Result<(), NameError> {
    check_label(kind, name)?;
    match name.chars().find(|character| !character.is_ascii_alphanumeric() && !"_-=:.".contains(*character)) {
        Some(character) => Err(NameError::NotAWord { kind, name: name.to_owned(), character }),
        None => Ok(()),
    }
}

macro_rules! name_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str(&self.0)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&self.0)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
            }
        }
    };
}

name_type!(TenantName);
name_type!(
    /// `tenant/namespace`
    NamespaceName
);
name_type!(
    /// `domain://tenant/namespace/topic`
    TopicName
);
name_type!(SubscriptionName);

impl FromStr for TenantName {
    type Err = NameError;

    fn from_str(name: &str) -> Result<Self, NameError> {
        check_word("tenant", name).map(|()| Self(name.into()))
    }
}

impl FromStr for SubscriptionName {
    type Err = NameError;

    fn from_str(name: &str) -> Result<Self, NameError> {
        check_label("subscription", name).map(|()| Self(name.into()))
    }
}

impl NamespaceName {
    pub fn new(tenant: &TenantName, local: &str) -> Result<Self, NameError> {
        check_word("namespace", local).map(|()| Self(format!("{tenant}/{local}").into()))
    }

    pub fn tenant(&self) -> TenantName {
        TenantName(self.0.split('/').next().unwrap_or_default().into())
    }
}

impl FromStr for NamespaceName {
    type Err = NameError;

    fn from_str(name: &str) -> Result<Self, NameError> {
        let (tenant, local) = name.split_once('/').ok_or(NameError::NamespaceShape)?;
        Self::new(&tenant.parse()?, local)
    }
}

impl TopicName {
    pub fn new(domain: Domain, namespace: &NamespaceName, local: &str) -> Result<Self, NameError> {
        // The suffix does not count, so that every valid topic has valid partitions.
        check_label("topic", split_partition(local).map_or(local, |(parent, _)| parent))?;
        if local.contains('/') {
            return Err(NameError::Character { kind: "topic", name: local.to_owned(), character: '/' });
        }
        Ok(Self(format!("{}{SCHEME_END}{namespace}/{local}", domain.name()).into()))
    }

    pub fn domain(&self) -> Domain {
        if self.0.starts_with(Domain::Persistent.name()) { Domain::Persistent } else { Domain::NonPersistent }
    }

    pub fn is_persistent(&self) -> bool {
        self.domain() == Domain::Persistent
    }

    fn split(&self) -> (&str, &str) {
        self.0[self.domain().name().len() + SCHEME_END.len()..].rsplit_once('/').unwrap_or_default()
    }

    pub fn namespace(&self) -> NamespaceName {
        NamespaceName(self.split().0.into())
    }

    pub fn tenant(&self) -> TenantName {
        self.namespace().tenant()
    }

    pub fn is_system(&self) -> bool {
        self.split().0.strip_prefix(SYSTEM_TENANT).is_some_and(|rest| rest.starts_with('/'))
    }

    pub fn local(&self) -> &str {
        self.split().1
    }

    pub fn partition(&self, index: u32) -> TopicName {
        Self(format!("{self}{PARTITION_INFIX}{index}").into())
    }

    /// The partitioned topic and the index, if this names a partition.
    pub fn as_partition(&self) -> Option<(TopicName, u32)> {
        let (parent, index) = split_partition(self.local())?;
        Some((Self(self.0[..self.0.len() - self.local().len() + parent.len()].into()), index))
    }

    /// The partitioned topic of a partition, and otherwise the topic itself.
    pub fn whole(&self) -> TopicName {
        self.as_partition().map_or_else(|| self.clone(), |(whole, _)| whole)
    }

    pub fn can_be_partitioned(&self) -> bool {
        !self.local().contains(PARTITION_INFIX)
    }
}

fn split_partition(local: &str) -> Option<(&str, u32)> {
    let (parent, digits) = local.rsplit_once(PARTITION_INFIX)?;
    let index: u32 = digits.parse().ok()?;
    (!parent.is_empty() && index.to_string() == digits).then_some((parent, index))
}

impl FromStr for TopicName {
    type Err = NameError;

    fn from_str(name: &str) -> Result<Self, NameError> {
        let (domain, path) = match name.split_once(SCHEME_END) {
            Some((scheme, path)) => (Domain::named(scheme).ok_or(NameError::TopicShape)?, path),
            None => (Domain::Persistent, name),
        };
        match path.splitn(4, '/').collect::<Vec<_>>()[..] {
            [local] if path == name => Self::new(domain, &NamespaceName("public/default".into()), local),
            [tenant, namespace, local] => Self::new(domain, &NamespaceName::new(&tenant.parse()?, namespace)?, local),
            _ => Err(NameError::TopicShape),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn topic(name: &str) -> Result<String, NameError> {
        name.parse::<TopicName>().map(|topic| topic.to_string())
    }

    #[test]
    fn short_names_expand() {
        assert_eq!(topic("x").unwrap(), "persistent://public/default/x");
        assert_eq!(topic("a/b/é x").unwrap(), "persistent://a/b/é x");
        assert_eq!(topic("persistent://a/b/x").unwrap(), "persistent://a/b/x");
        let partition: TopicName = "non-persistent://a/b/x-partition-1".parse().unwrap();
        assert_eq!((partition.whole().as_str(), partition.namespace().as_str()), ("non-persistent://a/b/x", "a/b"));
    }

    #[test]
    fn malformed_names_say_what_is_wrong() {
        assert_eq!(topic("a/b"), Err(NameError::TopicShape));
        assert_eq!(topic("a/b/c/d"), Err(NameError::TopicShape));
        assert_eq!(topic("http://x"), Err(NameError::TopicShape));
        assert_eq!(topic("persistent://x"), Err(NameError::TopicShape));
        assert_eq!(topic("a/b/"), Err(NameError::Empty("topic")));
        assert_eq!(topic("../b/c"), Err(NameError::Dots("tenant")));
        assert!(matches!(topic("a b/c/d"), Err(NameError::NotAWord { character: ' ', .. })));
        assert!(matches!(topic("line\nbreak"), Err(NameError::Character { character: '\n', .. })));
        assert!(matches!(topic(&"x".repeat(256)), Err(NameError::TooLong { bytes: 256, .. })));
    }

    #[test]
    fn partitions_name_their_parent() {
        let longest: TopicName = "x".repeat(255).parse().unwrap();
        let partition: TopicName = longest.partition(7).as_str().parse().unwrap();
        assert_eq!(partition.as_partition(), Some((longest, 7)));
        for plain in ["x-partition-07", "x-partition-+1", "x-partition-", "-partition-1"] {
            assert_eq!(plain.parse::<TopicName>().unwrap().as_partition(), None, "{plain}");
        }
    }
}
