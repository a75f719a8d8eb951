//! Which owners may have a namespace's bundles.

use geminga_metadata::Member;
use geminga_protocol::{IsolationPolicy, NamespaceName};
use regex::{RegexSet, RegexSetBuilder};

const COMPILED_BYTES_MAX: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum IsolationError {
    #[error("an isolation policy needs at least one pattern in {0}")]
    Empty(&'static str),
    #[error("a pattern in {0} cannot be used: {1}")]
    Pattern(&'static str, regex::Error),
    #[error("min_limit must be a whole number above 0")]
    MinLimit,
}

#[derive(Debug)]
pub struct Isolation {
    pub policy: IsolationPolicy,
    namespaces: RegexSet,
    primary: RegexSet,
    secondary: RegexSet,
    primaries_min: usize,
}

fn compile(field: &'static str, patterns: &[String]) -> Result<RegexSet, IsolationError> {
    let whole = patterns.iter().map(|pattern| format!("^(?:{pattern})$"));
    RegexSetBuilder::new(whole).size_limit(COMPILED_BYTES_MAX).build().map_err(|it| IsolationError::Pattern(field, it))
}

fn names(patterns: &RegexSet, Member { address, .. }: &Member) -> bool {
    patterns.is_match(address) || address.rsplit_once(':').is_some_and(|(host, _)| patterns.is_match(host))
}

impl Isolation {
    pub fn new(policy: IsolationPolicy) -> Result<Self, IsolationError> {
        for (field, patterns) in [("namespaces", &policy.namespaces), ("primary", &policy.primary)] {
            patterns.first().ok_or(IsolationError::Empty(field))?;
        }
        let least = policy.auto_failover_policy.parameters.get("min_limit").map_or(Some(1), |text| text.parse().ok());
        Ok(Self {
            namespaces: compile("namespaces", &policy.namespaces)?,
            primary: compile("primary", &policy.primary)?,
            secondary: compile("secondary", &policy.secondary)?,
            primaries_min: least.filter(|least| *least > 0).ok_or(IsolationError::MinLimit)?,
            policy,
        })
    }

    pub fn covers(&self, namespace: &NamespaceName) -> bool {
        self.namespaces.is_match(namespace.as_str())
    }

    pub fn has_primary(&self, owner: &Member) -> bool {
        names(&self.primary, owner)
    }

    pub fn has_secondary(&self, owner: &Member) -> bool {
        names(&self.secondary, owner)
    }

    /// Those of the running owners that may serve its namespaces.
    pub(crate) fn choose<'a>(&self, running: &[&'a Member]) -> Vec<&'a Member> {
        let needs_help = running.iter().filter(|owner| self.has_primary(owner)).count() < self.primaries_min;
        running.iter().copied().filter(|it| self.has_primary(it) || needs_help && self.has_secondary(it)).collect()
    }
}
