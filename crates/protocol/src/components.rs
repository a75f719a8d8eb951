//! Functions, sources and sinks, which are together called components, and the state that a function keeps.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::NamespaceName;

/// A gateway's `/healthz` names its catalogue in this header, by which a worker knows its own cluster.
pub const CATALOGUE_HEADER: &str = "geminga-catalogue";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ComponentKind {
    Function,
    Source,
    Sink,
}

impl ComponentKind {
    pub const ALL: [Self; 3] = [Self::Function, Self::Source, Self::Sink];

    pub fn name(self) -> &'static str {
        match self {
            Self::Function => "function",
            Self::Source => "source",
            Self::Sink => "sink",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ComponentName {
    pub kind: ComponentKind,
    pub namespace: NamespaceName,
    pub local: String,
}

impl ComponentName {
    /// `tenant/namespace/name`
    pub fn path(&self) -> String {
        format!("{}/{}", self.namespace, self.local)
    }
}

impl fmt::Display for ComponentName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.kind.name(), self.path())
    }
}

/// How a function is given a payload.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum InputType {
    String,
    Json,
    Bytes,
}

/// A key has a text and a counter, each of which may be unset.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateValue {
    pub text: Option<String>,
    pub counter: Option<i64>,
}

/// Counters change by an amount, so that instances which count at once lose nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateChange {
    /// The key is deleted first.
    pub clears: bool,
    pub text: Option<String>,
    pub added: Option<i64>,
}

impl StateChange {
    pub fn then(&mut self, next: Self) {
        if next.clears {
            *self = next;
            return;
        }
        self.text = next.text.or(self.text.take());
        self.added = next.added.map(|amount| amount.saturating_add(self.added.unwrap_or(0))).or(self.added);
    }

    pub fn applied_to(&self, StateValue { text, counter }: StateValue) -> StateValue {
        let mut whole = Self { clears: true, text, added: counter };
        whole.then(self.clone());
        StateValue { text: whole.text, counter: whole.added }
    }
}

/// A host, exactly as it is named, and a port.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Destination {
    host: String,
    port: u16,
}

impl Destination {
    pub fn new(host: &str, port: u16) -> Self {
        Self { host: host.to_ascii_lowercase(), port }
    }

    /// Reads `none`, or destinations with commas between.
    pub fn list(text: &str) -> Option<Vec<Self>> {
        text.split(',').filter(|_| text != "none").map(|it| it.trim().parse().ok()).collect()
    }
}

impl FromStr for Destination {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let is_host = |host: &str| host.chars().all(|it| it.is_ascii_alphanumeric() || "-_.:[]".contains(it));
        let (host, port) = text.rsplit_once(':').filter(|(host, _)| !host.is_empty() && is_host(host)).ok_or(())?;
        Ok(Self::new(host, port.parse().map_err(drop)?))
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}
