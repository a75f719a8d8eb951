//! What a consumer may ask of its subscription, over whichever protocol.

use geminga_auth::Need::{Consume, Produce};
use geminga_metadata::CatalogueError;
use geminga_protocol::{NameError, Properties, SubscriptionName, SubscriptionType, TopicName, stats::Client};
use geminga_rpc::{ConsumerSpec, StartPosition};
use geminga_rules::{DeadLetters, RuleError, Rules, keys};

use crate::{
    Context,
    access::{Caller, Denial, Subject, permit, refuse},
    api::Route,
    error::ApiResult,
    extract::Query,
};

pub(crate) const FILTER_HELP: &str = "A SQL-92 selector over `key` and the properties, as in `region = 'eu'`.";

#[derive(Debug, thiserror::Error)]
pub(crate) enum Unfit {
    #[error(transparent)]
    Rule(#[from] RuleError),
    #[error("a non-persistent topic sends each message once, so it has no dead letters and no back-off")]
    NotPersistent,
    #[error("only a durable subscription of a persistent topic can be replicated")]
    NotReplicable,
    #[error("only Exclusive, Failover and Broadcast consumers can read compacted")]
    SharesCompacted,
    #[error("a topic cannot be its own deadLetterTopic")]
    OwnDeadLetters,
    #[error("a Broadcast consumer's subscription is named subscription/consumerName, and {0}")]
    MemberName(NameError),
    #[error("dead letters would go to {0}, and {1}")]
    DeadLettersDenied(TopicName, Denial),
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error(transparent)]
    Catalogue(#[from] CatalogueError),
}

/// The subscription properties that a query's parameters stand for.
pub(crate) fn rules_in(query: &Query) -> Properties {
    let given = |key: &'static str| {
        let text = query.text(key.trim_start_matches(keys::PREFIX)).filter(|text| !text.trim().is_empty())?;
        // Pulsar's clients send this for no dead letters.
        (key != keys::REDELIVERIES_MAX || text != "0").then(|| (key.to_owned(), text.to_owned()))
    };
    keys::PARAMETERS.into_iter().filter_map(given).collect()
}

/// Not asking for it leaves a subscription as it is.
pub(crate) fn with_replication(mut properties: Properties, is_asked: bool) -> Properties {
    properties.extend(is_asked.then(|| (keys::REPLICATED.into(), true.to_string())));
    properties
}

pub(crate) fn describe_rules(route: &mut Route) -> &mut Route {
    route
        .query::<String>("filter", FILTER_HELP)
        .query::<u32>("maxRedeliverCount", "A message that fails once more than this becomes a dead letter.")
        .query::<String>("deadLetterTopic", "TOPIC-SUBSCRIPTION-DLQ by default. It needs the produce permission.")
        .query::<u32>("redeliveryBackoffMillis", "How long a message rests after its first failure.")
        .query::<f64>("redeliveryBackoffMultiplier", "By how much each rest is longer; 2 by default.")
        .query::<u32>("redeliveryBackoffMaxMillis", "The longest rest; 600000 by default.")
}

/// Adds the filter of a narrowed token to the client's own.
fn narrow_filter(caller: &Caller, properties: &mut Properties) -> Result<(), Unfit> {
    let Some(mut filter) = caller.narrowing().and_then(|narrowing| narrowing.filter.clone()) else { return Ok(()) };
    // The client's must stand alone, or it could close our parenthesis.
    if let Some(own) = Rules::read(&properties.extract_if(.., |key, _| key == keys::FILTER).collect())?.filter
        && own.as_str() != filter
    {
        filter = format!("({filter}) AND ({})", own.as_str());
    }
    properties.insert(keys::FILTER.into(), filter);
    Ok(())
}

/// A reader has a subscription of its own, which ends with it.
pub(crate) fn reader_spec(
    caller: &Caller,
    query: &Query,
    name: String,
    start: StartPosition,
) -> ApiResult<ConsumerSpec> {
    let subscription = format!("reader-{:016x}", rand::random::<u64>()).parse()?;
    let mut properties = rules_in(query);
    properties.retain(|key, _| key == keys::FILTER);
    narrow_filter(caller, &mut properties)?;
    Rules::read(&properties).map_err(Unfit::from)?;
    let spec = ConsumerSpec::new(subscription, SubscriptionType::Exclusive, name, Client::at(caller.address));
    Ok(ConsumerSpec { durable: false, start, properties, reads_compacted: query.flag("readCompacted")?, ..spec })
}

impl Context {
    /// Also fills in what is left to the broker.
    pub(crate) async fn check_rules(
        &self,
        caller: &Caller,
        topic: &TopicName,
        subscription: &SubscriptionName,
        properties: &mut Properties,
    ) -> Result<Rules, Unfit> {
        properties.remove(keys::BROADCAST_OF);
        narrow_filter(caller, properties)?;
        if !topic.is_persistent() && properties.get(keys::REDELIVERIES_MAX).is_some_and(|most| most != "0") {
            return Err(Unfit::NotPersistent);
        }
        Rules::complete(properties, topic, subscription);
        let rules = Rules::read(properties)?;
        if !topic.is_persistent() && rules.redelivers() {
            return Err(Unfit::NotPersistent);
        }
        if !topic.is_persistent() && rules.is_replicated {
            return Err(Unfit::NotReplicable);
        }
        if let Some(DeadLetters { topic: destination, .. }) = &rules.dead_letters {
            if destination.whole() == topic.whole() {
                return Err(Unfit::OwnDeadLetters);
            }
            match permit(self, caller, Produce, &Subject::topic(destination, None)).await {
                Err(denial @ Denial::Refused { .. }) => {
                    return Err(Unfit::DeadLettersDenied(destination.clone(), denial));
                }
                permitted => permitted?,
            }
            match self.catalogue.check_namespace(&destination.namespace()).await {
                // Consumers must be able to come back while the catalogue is away. Dead letters would wait.
                Ok(()) | Err(CatalogueError::Unavailable(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(rules)
    }

    /// Checks a consumer's rules, and gives one of a broadcast its own subscription. That is durable only if the
    /// consumer has a name to come back under.
    pub(crate) async fn prepare(
        &self,
        caller: &Caller,
        topic: &TopicName,
        spec: &mut ConsumerSpec,
        mut is_named: bool,
    ) -> Result<(), Unfit> {
        if let Some(name) = caller.narrowing().and_then(|narrowing| narrowing.consumer_name.clone()) {
            if is_named && spec.name != name {
                let lack = format!("its token is narrowed to the consumer name {name:?}");
                return Err(refuse(self, caller, &Subject::topic(topic, Some(&spec.subscription)), lack).into());
            }
            (spec.name, is_named) = (name, true);
        }
        if spec.reads_compacted && !spec.kind.is_single_active() {
            return Err(Unfit::SharesCompacted);
        }
        if spec.kind == SubscriptionType::Broadcast {
            spec.properties.insert(keys::BROADCAST.into(), true.to_string());
        }
        let rules = self.check_rules(caller, topic, &spec.subscription, &mut spec.properties).await?;
        if rules.is_replicated && !spec.durable {
            return Err(Unfit::NotReplicable);
        }
        if rules.is_broadcast {
            let own = format!("{}/{}", spec.subscription, spec.name).parse().map_err(Unfit::MemberName)?;
            let head = std::mem::replace(&mut spec.subscription, own);
            spec.properties.insert(keys::BROADCAST_OF.into(), head.to_string());
            spec.durable &= is_named;
            permit(self, caller, Consume, &Subject::topic(topic, Some(&spec.subscription))).await?;
        }
        Ok(())
    }
}
