//! Calls other clusters, at the addresses and with the credentials that are registered for them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{
    SinkExt, StreamExt,
    stream::{SplitSink, SplitStream},
};
use geminga_client::{Admin, ClientError, Endpoint, Stream, encoded};
use geminga_cluster::View;
use geminga_metadata::SharedSetting;
use geminga_protocol::{ClusterData, TopicName};
use geminga_rpc::{LogId, Shipment, ShipmentReceipt};
use parking_lot::Mutex;
use tokio::time::{error::Elapsed, timeout};
use tokio_tungstenite::tungstenite::Message;

use crate::wire::{self, Answer, Parcel, WireError};

/// A link that is cut may give no sign of it.
const CALL_TIME_MAX: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum PeerError {
    #[error("it is not registered here with a serviceUrl")]
    NotRegistered,
    #[error(transparent)]
    Client(ClientError),
    /// Tenants see these errors, and not other clusters' addresses.
    #[error("it cannot be reached: {0}")]
    Unreachable(String),
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error("it could not store the messages: {0}")]
    Failed(String),
    #[error("it has closed the connection")]
    Closed,
    #[error("it does not answer")]
    Silent(#[from] Elapsed),
}

impl From<ClientError> for PeerError {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::Unreachable { cause, .. } => Self::Unreachable(cause),
            error => Self::Client(error),
        }
    }
}

#[derive(Default)]
pub struct Peers(Mutex<BTreeMap<String, Arc<Peer>>>);

pub struct Peer {
    data: ClusterData,
    endpoint: Endpoint,
    http: Admin,
    /// Tells it who calls, and whom for, so that a wrong address cannot lead to a third cluster.
    query: String,
}

fn endpoint_of(data: &ClusterData) -> Result<Endpoint, PeerError> {
    let endpoint = Endpoint::new(data.replication_url().ok_or(PeerError::NotRegistered)?, data.token())?;
    match data.trusted_certificates.as_deref().filter(|pem| !pem.is_empty()) {
        Some(pem) => Ok(endpoint.trusting(pem)?),
        None => Ok(endpoint),
    }
}

/// Whether it could be called. It is not.
pub fn check_cluster(data: &ClusterData) -> Result<(), PeerError> {
    endpoint_of(data).map(drop)
}

impl Peers {
    pub fn get(&self, view: &View, cluster: &str) -> Result<Arc<Peer>, PeerError> {
        let mut peers = self.0.lock();
        peers.retain(|name, peer| view.clusters.get(name) == Some(&peer.data));
        if let Some(peer) = peers.get(cluster) {
            return Ok(peer.clone());
        }
        let data = view.clusters.get(cluster).ok_or(PeerError::NotRegistered)?.clone();
        let query = format!("version={}&source={}&target={}", wire::VERSION, encoded(&view.name), encoded(cluster));
        let endpoint = endpoint_of(&data)?;
        let peer = Arc::new(Peer { http: endpoint.admin()?, data, endpoint, query });
        Ok(peers.entry(cluster.into()).or_insert(peer).clone())
    }
}

impl Peer {
    fn path(&self, topic: &TopicName, route: &str) -> String {
        format!("{}/persistent/{}/{}/{route}?{}", wire::ROOT, topic.namespace(), encoded(topic.local()), self.query)
    }

    /// `partitions` are those of the whole topic, if this is one of them.
    pub async fn connect(
        &self,
        topic: &TopicName,
        log: LogId,
        partitions: u32,
    ) -> Result<(Outflow, Inflow), PeerError> {
        let target = format!("{}&log={log}&partitions={partitions}", self.path(topic, "entries"));
        let (parcels, answers) = timeout(CALL_TIME_MAX, self.endpoint.stream(&target)).await??.split();
        Ok((Outflow(parcels), Inflow(answers)))
    }

    pub async fn ship(&self, topic: &TopicName, shipments: &[Shipment]) -> Result<ShipmentReceipt, PeerError> {
        let (path, body) = (self.path(topic, "acks"), wire::encode(&shipments)?);
        Ok(wire::decode(&timeout(CALL_TIME_MAX, self.http.post_bytes(&path, body)).await??.body)?)
    }

    /// Answers with the names of those that it refuses.
    pub(crate) async fn share(&self, page: &[SharedSetting], has_more: bool) -> Result<BTreeSet<String>, PeerError> {
        let (path, body) = (format!("{}/settings?{}&more={has_more}", wire::ROOT, self.query), wire::encode(&page)?);
        Ok(wire::decode(&timeout(CALL_TIME_MAX, self.http.post_bytes(&path, body)).await??.body)?)
    }
}

pub struct Outflow(SplitSink<Stream, Message>);

impl Outflow {
    pub async fn send(&mut self, parcel: &Parcel) -> Result<(), PeerError> {
        Ok(self.0.send(wire::encode(parcel)?.into()).await.map_err(ClientError::from)?)
    }
}

pub struct Inflow(SplitStream<Stream>);

impl Inflow {
    /// Waits until the oldest unanswered parcel is stored, for as long as the peer shows that it is there. Cancel safe.
    pub async fn next(&mut self) -> Result<u64, PeerError> {
        loop {
            let frame = timeout(CALL_TIME_MAX, self.0.next()).await?.ok_or(PeerError::Closed)?;
            if let Message::Binary(bytes) = frame.map_err(ClientError::from)? {
                return match wire::decode(&bytes)? {
                    Answer::Stored(last) => Ok(last),
                    Answer::Failed(reason) => Err(PeerError::Failed(reason)),
                };
            }
        }
    }
}
