//! Tells clients how many partitions a topic has, and that every topic is reached the way they came.

use std::sync::Arc;

use geminga_auth::Need::ProduceOrConsume;
use geminga_metadata::CatalogueError;
use geminga_protocol::proto::{
    CountPartitions, Lookup, LookupResponse, PartitionCount, envelope::Command, lookup_response::Outcome,
};

use super::{client::Client, refusal::Refusal};

/// Clients dial their service URL again, and take the URLs here only as a label.
pub(super) async fn look_up(client: Arc<Client>, Lookup { topic, request_id }: Lookup) -> Command {
    let (code, reason) = Refusal::fields(client.topic(&topic, ProduceOrConsume).await.err());
    let (url, tls_url) = client.gateway.binary_urls(None);
    let response = match code {
        Some(_) => LookupResponse { outcome: Outcome::Failed.into(), code, reason, ..LookupResponse::default() },
        None => LookupResponse {
            outcome: Outcome::Connect.into(),
            url: Some(url),
            tls_url: Some(tls_url),
            authoritative: Some(true),
            through_service_url: Some(true),
            ..LookupResponse::default()
        },
    };
    Command::LookupResponse(LookupResponse { request_id, ..response })
}

pub(super) async fn count_partitions(client: Arc<Client>, asked: CountPartitions) -> Command {
    let count = async {
        let topic = client.topic(&asked.topic, ProduceOrConsume).await?;
        match client.gateway.router.count_partitions(&topic, false).await {
            Err(CatalogueError::NotFound(_)) if asked.may_create() => {
                Ok(client.gateway.partitions_to_expect(&topic).await?.partitions)
            }
            count => Ok::<_, Refusal>(count?),
        }
    };
    let count = count.await;
    let (partitions, (code, reason)) = (count.as_ref().ok().copied(), Refusal::fields(count.err()));
    Command::PartitionCount(PartitionCount {
        partitions,
        request_id: asked.request_id,
        failed: code.is_some(),
        code,
        reason,
    })
}
