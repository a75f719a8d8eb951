//! Follows which topics a namespace has, for consumers of a pattern.

use std::{collections::HashMap, sync::Arc, time::Duration};

use geminga_metadata::CatalogueError;
use geminga_protocol::{NamespaceName, TopicName};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::Gateway;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// As in Pulsar, a namespace that does not exist has none.
pub(crate) async fn topics_of(gateway: &Gateway, namespace: &NamespaceName) -> Result<Vec<TopicName>, CatalogueError> {
    let _place = gateway.tenants.of(Some(namespace.tenant())).admin_requests.clone().acquire_owned().await;
    match gateway.catalogue.topics(namespace, false).await {
        Err(CatalogueError::NotFound(_)) => Ok(Vec::new()),
        topics => topics,
    }
}

/// `None` until it has been read.
pub(crate) type List = Option<Arc<[TopicName]>>;

/// The namespaces that are watched. Each is polled once, for all its watchers.
#[derive(Default)]
pub(crate) struct TopicLists(Mutex<HashMap<NamespaceName, watch::Sender<List>>>);

pub(crate) fn follow(gateway: &Gateway, namespace: NamespaceName) -> watch::Receiver<List> {
    let mut lists = gateway.topic_lists.0.lock();
    let list = lists.entry(namespace.clone()).or_insert_with(|| {
        let list = watch::Sender::default();
        tokio::spawn(poll(gateway.clone(), namespace, list.clone()));
        list
    });
    list.subscribe()
}

async fn poll(gateway: Gateway, namespace: NamespaceName, list: watch::Sender<List>) {
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        {
            let mut lists = gateway.topic_lists.0.lock();
            if list.receiver_count() == 0 {
                lists.remove(&namespace);
                return;
            }
        }
        match topics_of(&gateway, &namespace).await {
            Ok(topics) if list.borrow().as_deref() != Some(&topics) => _ = list.send_replace(Some(topics.into())),
            Ok(_) => {}
            Err(error) => tracing::debug!(%namespace, %error, "watchers will hear of new topics later"),
        }
    }
}
