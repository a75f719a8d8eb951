//! What the tasks of one connection share, and the checks that most commands begin with.

use std::sync::{Arc, atomic::AtomicBool};

use geminga_auth::Need;
use geminga_protocol::{
    NamespaceName, Properties, SubscriptionName, TopicName, check_label,
    proto::{KeyValue, Request, envelope::Command},
    stats,
};
use geminga_sharing::{Loan, Turns};
use tokio::sync::{Notify, SetOnce};

use super::{outbox::Outbox, refusal::Refusal};
use crate::{
    Gateway,
    access::{Caller, Subject, permit},
    legacy::without_cluster,
    tenants::Tenant,
};

const BUFFER_BYTES_MIN: usize = 4 << 10;
const PROPERTIES_BYTES_MAX: usize = 16 << 10;
const TRANSACTION_COORDINATORS: &str = "persistent://pulsar/system/transaction_coordinator_assign";

pub(super) struct Client {
    pub(super) gateway: Gateway,
    /// Fresh credentials must name the same role.
    pub(super) caller: Caller,
    pub(super) version: String,
    pub(super) outbox: Outbox,
    /// The client seems to have connected again, so this connection may be dead.
    pub(super) doubted: Notify,
    /// Nothing is being read, because commands that were read are still waiting.
    pub(super) congested: Notify,
    /// That of its first producer or consumer, which lends the connection its memory and its turns.
    pub(super) tenant: SetOnce<(Arc<Tenant>, Loan)>,
    /// Stands in until then.
    pub(super) no_tenant: (Arc<Tenant>, Loan),
    pub(super) has_produced: AtomicBool,
    /// It is we who end the connection, so the client has not died.
    pub(super) is_dismissed: AtomicBool,
}

pub(super) fn success(request_id: u64) -> Command {
    Command::Success(Request { request_id })
}

pub(super) fn properties(pairs: Vec<KeyValue>) -> Result<Properties, Refusal> {
    if pairs.iter().map(|pair| 1 + pair.key.len() + pair.value.len()).sum::<usize>() > PROPERTIES_BYTES_MAX {
        return Err(Refusal::not_allowed(format_args!("properties may take at most {PROPERTIES_BYTES_MAX} bytes")));
    }
    Ok(pairs.into_iter().map(|pair| (pair.key, pair.value)).collect())
}

/// The name that a producer or a consumer gave, or else a new one.
pub(super) fn name(given: Option<String>, kind: &'static str) -> Result<String, Refusal> {
    let name =
        given.filter(|name| !name.is_empty()).unwrap_or_else(|| format!("{kind}-{:016x}", rand::random::<u64>()));
    check_label(kind, &name)?;
    Ok(name)
}

impl Client {
    pub(super) fn turns_for(&self, topic: &TopicName) -> Turns {
        let tenant = self.gateway.tenants.of(Some(topic.tenant()));
        // Only the first counts.
        self.tenant.set((tenant.clone(), tenant.sockets.lend(1))).ok();
        tenant.turns.clone()
    }

    /// The memory for each of its buffers.
    pub(super) fn buffer_bytes(&self) -> usize {
        (self.lender().1.stake().bytes_for_each() / 4).max(BUFFER_BYTES_MIN)
    }

    pub(super) fn lender(&self) -> &(Arc<Tenant>, Loan) {
        self.tenant.get().unwrap_or(&self.no_tenant)
    }

    pub(super) async fn topic(&self, name: &str, need: Need) -> Result<TopicName, Refusal> {
        self.topic_for(&self.caller.fork(), name, need, None).await
    }

    /// For what stays open, and has a fork of the caller.
    pub(super) async fn topic_for(
        &self,
        caller: &Caller,
        name: &str,
        need: Need,
        subscription: Option<&SubscriptionName>,
    ) -> Result<TopicName, Refusal> {
        if name.starts_with(TRANSACTION_COORDINATORS) {
            return Err(Refusal::unbuilt("transactions"));
        }
        let topic = without_cluster(self.gateway.catalogue.cluster(), name, 3).as_deref().unwrap_or(name).parse()?;
        permit(&self.gateway, caller, need, &Subject::topic(&topic, subscription)).await?;
        Ok(topic)
    }

    /// For listing its topics.
    pub(super) async fn namespace(&self, caller: &Caller, name: &str) -> Result<NamespaceName, Refusal> {
        let namespace: NamespaceName =
            without_cluster(self.gateway.catalogue.cluster(), name, 2).as_deref().unwrap_or(name).parse()?;
        permit(&self.gateway, caller, Need::Consume, &Subject::namespace(namespace.clone())).await?;
        Ok(namespace)
    }

    /// These clients attach to each partition themselves.
    pub(super) async fn require_plain(&self, topic: &TopicName, may_create: bool) -> Result<(), Refusal> {
        match self.gateway.router.count_partitions(topic, may_create).await? {
            0 => Ok(()),
            _ => Err(Refusal::not_allowed(format_args!("{topic} is partitioned; attach to its partitions"))),
        }
    }

    pub(super) fn described(&self, metadata: Vec<KeyValue>) -> Result<stats::Client, Refusal> {
        let (address, client_version) = (self.caller.address.to_string(), Some(self.version.clone()));
        Ok(stats::Client { address, client_version, metadata: properties(metadata)? })
    }
}
