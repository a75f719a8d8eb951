//! Makes what a batch has caused durable, in the order that its guarantee needs.
//!
//! At least once, the outputs come first, then the state, and the acknowledgements last. Effectively once, the state is
//! committed together with an *intent*, which holds the outputs and the inputs' ids. Carrying that out is harmless to
//! repeat, and an instance does so before it takes a message. So nothing depends on a function giving the same result
//! twice. A sink's intent holds instead what tells whether its write has happened.

use std::collections::BTreeMap;

use geminga_client::{Admin, ClientError, Method, encoded};
use geminga_components::{Guarantee, Intake};
use geminga_protocol::{StateChange, SubscriptionName, TopicName};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

use crate::{
    error::{InstanceError, Result},
    instance::Session,
    outlet::{Outlet, Publication},
    processing::Processor,
    queue::Held,
};

const VERSION: u8 = 1;
const IDS_PER_REQUEST: usize = 1000;
/// A run's number is above these bits of its sequence ids, so that they rise from run to run.
const SEQUENCE_BITS: u32 = 40;

/// Names a write to another system.
#[derive(Serialize, Deserialize)]
pub(crate) struct Proof {
    pub(crate) place: String,
    pub(crate) write: String,
}

#[derive(Serialize, Deserialize)]
struct Intent {
    subscription: SubscriptionName,
    /// Ids, by their topics.
    inputs: BTreeMap<String, Vec<String>>,
    producer: String,
    first_sequence: u64,
    outputs: Vec<Publication>,
    proof: Option<Proof>,
}

/// A version, and then MessagePack with field names.
pub(crate) fn encode(intent: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = vec![VERSION];
    rmp_serde::encode::write_named(&mut bytes, intent).map_err(|error| InstanceError::Intent(error.to_string()))?;
    Ok(bytes)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    match bytes {
        [VERSION, rest @ ..] => rmp_serde::from_slice(rest).map_err(|error| InstanceError::Intent(error.to_string())),
        _ => Err(InstanceError::Intent(format!(
            "it has format version {:?}, and this release reads {VERSION}",
            bytes.first()
        ))),
    }
}

fn by_topic(batch: &[Held]) -> BTreeMap<String, Vec<String>> {
    let mut ids = BTreeMap::<_, Vec<_>>::new();
    batch.iter().for_each(|Held { input, .. }| ids.entry(&input.topic).or_default().push(input.id.clone()));
    ids.into_iter().map(|(topic, ids)| (topic.clone(), ids)).collect()
}

pub(crate) struct Effects<'a> {
    session: &'a Session,
    intake: &'a Intake,
    admin: Admin,
    pub(crate) outlet: Outlet,
    producer: String,
    next_sequence: u64,
    /// The intent that the catalogue holds for this instance. Between batches it has been carried out.
    last_intent: Option<i64>,
}

impl<'a> Effects<'a> {
    pub(crate) fn new(session: &'a Session, intake: &'a Intake) -> Result<Self> {
        let (Session { name, run, endpoint, .. }, is_once) = (session, intake.guarantee == Guarantee::EffectivelyOnce);
        let producer =
            format!("{}-{:x}-{}-{}", name.kind.name(), run.instance.component.0, run.revision, run.instance.number);
        Ok(Self {
            session,
            intake,
            admin: endpoint.admin()?,
            outlet: Outlet::new(endpoint, is_once.then(|| producer.clone())),
            producer,
            next_sequence: run.number.cast_unsigned() << SEQUENCE_BITS,
            last_intent: None,
        })
    }

    pub(crate) fn is_once(&self) -> bool {
        self.intake.guarantee == Guarantee::EffectivelyOnce
    }

    /// Finishes what earlier runs had committed to, whatever the guarantee is now.
    pub(crate) async fn recover(&mut self, processor: &mut (dyn Processor + '_)) -> Result<()> {
        let Session { catalogue, run, endpoint, .. } = self.session;
        for stored in catalogue.open_intents(run).await? {
            let Intent { subscription, inputs, producer, first_sequence, outputs, proof } = decode(&stored.body)?;
            let has_happened = match &proof {
                Some(proof) => processor.has_written(proof).await?,
                None => true,
            };
            if has_happened {
                let mut outlet = Outlet::new(endpoint, Some(producer));
                outlet.publish(&outputs, first_sequence).await?;
                outlet.close().await;
                self.acknowledge_durably(&subscription, &inputs).await?;
            }
            catalogue.forget_intent(run, stored.id).await?;
        }
        Ok(())
    }

    /// Before the batch is processed.
    pub(crate) async fn begin(&mut self, batch: &mut [Held]) -> Result<()> {
        if self.intake.guarantee == Guarantee::AtMostOnce && batch.iter().any(|held| !held.is_acknowledged) {
            self.acknowledge(batch).await?;
            batch.iter_mut().for_each(|held| held.is_acknowledged = true);
        }
        Ok(())
    }

    pub(crate) async fn acknowledge(&mut self, done: &[Held]) -> Result<()> {
        self.acknowledge_durably(&self.intake.subscription, &by_topic(done)).await
    }

    pub(crate) async fn apply(
        &mut self,
        done: &[Held],
        outputs: Vec<Publication>,
        state: &BTreeMap<String, StateChange>,
    ) -> Result<()> {
        if self.is_once() && !(outputs.is_empty() && state.is_empty()) {
            for output in &outputs {
                if let Some(reason) = self.outlet.objection(output).await? {
                    return Err(InstanceError::Unpublishable(reason));
                }
            }
            let intent = self.commit(done, outputs, state, None).await?;
            self.outlet.publish(&intent.outputs, intent.first_sequence).await?;
        } else {
            self.outlet.publish(&outputs, 0).await?;
            if !state.is_empty() {
                self.session.catalogue.commit_run(&self.session.run, state, None).await?;
            }
        }
        self.finish(done).await
    }

    /// For a sink, before its write takes effect.
    pub(crate) async fn announce(&mut self, batch: &[Held], proof: Proof) -> Result<()> {
        if self.is_once() {
            self.commit(batch, Vec::new(), &BTreeMap::new(), Some(proof)).await?;
        }
        Ok(())
    }

    /// Once this returns, the intent is no longer needed.
    pub(crate) async fn finish(&mut self, done: &[Held]) -> Result<()> {
        if self.is_once() { self.acknowledge(done).await } else { Ok(()) }
    }

    /// For when no batch follows. Topics forget a producer after some hours, and would then take the outputs again.
    pub(crate) async fn rest(&mut self) -> Result<()> {
        if let Some(id) = self.last_intent.take() {
            self.session.catalogue.forget_intent(&self.session.run, id).await?;
        }
        Ok(())
    }

    async fn commit(
        &mut self,
        batch: &[Held],
        outputs: Vec<Publication>,
        state: &BTreeMap<String, StateChange>,
        proof: Option<Proof>,
    ) -> Result<Intent> {
        let intent = Intent {
            subscription: self.intake.subscription.clone(),
            inputs: by_topic(batch),
            producer: self.producer.clone(),
            first_sequence: self.next_sequence,
            outputs,
            proof,
        };
        self.next_sequence += intent.outputs.len() as u64;
        self.last_intent =
            Some(self.session.catalogue.commit_run(&self.session.run, state, Some(encode(&intent)?)).await?);
        Ok(intent)
    }

    /// Over HTTP, since that needs no consumer, and its answer does not wait behind the messages on a socket.
    async fn acknowledge_durably(
        &self,
        subscription: &SubscriptionName,
        ids: &BTreeMap<String, Vec<String>>,
    ) -> Result<()> {
        for (topic, ids) in ids {
            let topic: TopicName = topic.parse().map_err(|error| InstanceError::Intent(format!("{error}")))?;
            if !topic.is_persistent() {
                continue;
            }
            let (namespace, local, name) = (topic.namespace(), encoded(topic.local()), encoded(subscription.as_str()));
            let path = format!("/api/v1/topics/persistent/{namespace}/{local}/subscriptions/{name}/ack");
            for some in ids.chunks(IDS_PER_REQUEST) {
                match self.admin.fetch(Method::POST, &path, Some(&json!({"messageIds": some}))).await {
                    // What is deleted cannot come again, and the others were acknowledged.
                    Ok(_) | Err(ClientError::Refused { status: 404, .. }) => {}
                    Err(error) => return Err(error.into()),
                }
            }
        }
        Ok(())
    }
}
