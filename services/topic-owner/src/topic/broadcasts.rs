//! A broadcast is a subscription with no position, its *head*, and one for each consumer's name, its *members*.

use geminga_protocol::{Properties, SubscriptionName};
use geminga_rpc::{ConsumerSpec, OwnerError, StartPosition};
use geminga_rules::{Rules, keys};

use super::Topic;

const MEMBERS_MAX: usize = 10_000;

impl Topic {
    /// The subscription itself, after its members if it has any.
    pub(super) fn family(&self, name: &SubscriptionName) -> Result<Vec<SubscriptionName>, OwnerError> {
        let alike = self.subscriptions.range(name..).take_while(|(other, _)| other.as_str().starts_with(name.as_str()));
        let members = alike.filter(|(_, it)| it.rules().member_of.as_ref() == Some(name)).map(|(member, _)| member);
        let family = Vec::from_iter(members.chain(self.subscriptions.get_key_value(name).map(|it| it.0)).cloned());
        Some(family).filter(|it| !it.is_empty()).ok_or_else(|| OwnerError::SubscriptionNotFound(name.clone()))
    }

    /// Answers with the properties that a new member takes from its head, which it makes if need be.
    pub(super) fn admit_to_broadcast(&mut self, spec: &ConsumerSpec, wish: &Rules) -> Result<Properties, OwnerError> {
        let conflict = |name, what| Err(OwnerError::Conflict(format!("subscription {name} {what}")));
        let head = match (self.subscriptions.get(&spec.subscription).map(|it| it.rules()), &wish.member_of) {
            (Some(rules), None) if rules.is_broadcast => {
                return conflict(&spec.subscription, "takes only Broadcast consumers");
            }
            (Some(rules), Some(_)) if rules.member_of != wish.member_of => {
                return conflict(&spec.subscription, "is in the way");
            }
            (None, Some(head)) => head,
            _ => return Ok(Properties::new()),
        };
        match self.subscriptions.get(head) {
            Some(it) if !it.rules().heads_broadcast() => {
                conflict(head, "is no broadcast, and takes no Broadcast consumer")
            }
            _ if self.subscriptions.len() > MEMBERS_MAX && self.family(head).is_ok_and(|it| it.len() > MEMBERS_MAX) => {
                conflict(head, &format!("has reached the limit of {MEMBERS_MAX} consumer names"))
            }
            Some(it) => Ok(it.properties().clone()),
            None if spec.durable => {
                let properties = [(keys::BROADCAST.into(), true.to_string())].into();
                self.subscribe(head, self.cursor_at(StartPosition::Latest), properties, true)
                    .map(|()| Properties::new())
            }
            None => Ok(Properties::new()),
        }
    }
}
