//! Finds a gateway of this cluster.

use std::time::Duration;

use geminga_auth::Identity;
use geminga_client::{Endpoint, Method};
use geminga_metadata::Deployer;
use geminga_protocol::CATALOGUE_HEADER;
use rand::seq::SliceRandom;

use crate::{
    Worker,
    error::{InstanceError, Result},
};

const PROBE_TIME_MAX: Duration = Duration::from_secs(2);

impl Worker {
    /// An old address may now be another cluster's, so none is shown the token before it has named our catalogue.
    pub(crate) async fn endpoint_for(&self, Deployer { role, issued, token_ids }: Deployer) -> Result<Endpoint> {
        let mut urls = match &self.config.gateway_urls[..] {
            [] => self.catalogue.gateway_urls().await?,
            given => given.to_vec(),
        };
        urls.shuffle(&mut rand::rng());
        let mut last_failure = String::new();
        for url in urls {
            let admin = Endpoint::new(&url, None)?.admin()?;
            let cause = match tokio::time::timeout(PROBE_TIME_MAX, admin.fetch(Method::GET, "/healthz", None)).await {
                Ok(Ok(answer)) if answer.header(CATALOGUE_HEADER) == Some(&self.catalogue.instance().to_string()) => {
                    let owner = Identity { role, issued, ids: token_ids, ..Identity::default() };
                    return Ok(Endpoint::new(&url, Some(&self.config.deputies.issue(self.config.member.id, owner)?))?);
                }
                Ok(Ok(_)) => "it is not this cluster's".into(),
                Ok(Err(error)) => error.to_string(),
                Err(_) => "it did not answer in time".into(),
            };
            last_failure = format!(" ({url}: {cause})");
        }
        Err(InstanceError::NoGateway(last_failure))
    }
}
