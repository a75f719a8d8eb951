//! Copies a ledger to the tier, and deletes the objects that the catalogue has given up.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use geminga_metadata::CatalogueError;
use geminga_protocol::{Object, Timestamp};

use crate::{TopicOwner, ledger_list::Extent, meter::Progress, reader::ReadError, topic::Services};

const RETRY_DELAY_FIRST: Duration = Duration::from_millis(500);
const RETRY_DELAY_MAX: Duration = Duration::from_secs(10);
const COLLECTION_INTERVAL: Duration = Duration::from_secs(1);
const CONCURRENT_DELETIONS: usize = 8;
/// An owner that was frozen in an upload may still finish it, so its key is deleted again for this long.
const ABANDONED_WATCH_TIME: Duration = Duration::from_hours(7 * 24);

/// Tries until the object is whole, and fails only if the ledger is damaged.
pub(crate) async fn upload(
    services: Arc<Services>,
    object: Object,
    extent: Extent,
    progress: Arc<Progress>,
) -> Result<Object, ReadError> {
    let mut delay = None;
    loop {
        let attempt = async {
            let (_turn, mut extent) = (services.uploads.acquire().await, extent.clone());
            if delay.is_some() {
                services.tier.abort(&object).await?;
            }
            let mut writer = services.tier.write(&object).await?;
            progress.begin_again();
            while !extent.entries.is_empty() {
                for block in services.reader.take_blocks(&mut extent).await? {
                    writer.add(&block).await?;
                    progress.add(block.header().ledger_size().bytes - block.header().start.bytes_before);
                }
            }
            Ok(writer.finish().await?)
        };
        match attempt.await {
            outcome @ (Ok(_) | Err(ReadError::Damaged(_))) => return outcome,
            Err(error) if delay.is_none() => {
                tracing::warn!(ledger = %object.ledger, %error, "an offload failed, and will be tried until it succeeds");
                progress.note_obstacle(error);
            }
            Err(error) => progress.note_obstacle(error),
        }
        let wait = delay.map_or(RETRY_DELAY_FIRST, |last: Duration| RETRY_DELAY_MAX.min(last * 2));
        tokio::time::sleep(*delay.insert(wait)).await;
    }
}

impl TopicOwner {
    /// Only owners have the stores' credentials, so the one that joined first does this.
    pub async fn collect_objects(self) -> Infallible {
        let mut was_failing = false;
        loop {
            tokio::time::sleep(COLLECTION_INTERVAL).await;
            self.services.map.catalogue().work_hint().await;
            if self.services.map.view().active_owners().first() == Some(&self.services.id) {
                let outcome = self.collect_due().await;
                if let (Err(error), false) = (&outcome, std::mem::replace(&mut was_failing, outcome.is_err())) {
                    tracing::warn!(%error, "objects are deleted from the tier once the catalogue answers");
                }
            }
        }
    }

    async fn collect_due(&self) -> Result<(), CatalogueError> {
        let (catalogue, began) = (self.services.map.catalogue(), Timestamp::now());
        let collect = |object: Object| async move {
            let deleted = self.services.tier.delete(&object).await;
            let (now, age) = (Timestamp::now(), Timestamp::now().since(object.since));
            let again = match deleted {
                Ok(()) if object.layout.is_some() || age >= ABANDONED_WATCH_TIME => None,
                Ok(()) => Some(now.after(age.max(COLLECTION_INTERVAL))),
                Err(error) => {
                    tracing::warn!(%error, "an object will be deleted later");
                    Some(now.after(RETRY_DELAY_MAX))
                }
            };
            catalogue.settle_object(&object, again).await
        };
        loop {
            let page = catalogue.dead_objects(began).await?;
            if page.is_empty() {
                return Ok(());
            }
            let outcomes: Vec<_> =
                stream::iter(page).map(collect).buffer_unordered(CONCURRENT_DELETIONS).collect().await;
            outcomes.into_iter().collect::<Result<(), _>>()?;
        }
    }
}
