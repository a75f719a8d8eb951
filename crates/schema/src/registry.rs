//! Keeps each topic's versions in the catalogue. A partitioned topic's partitions share theirs.

use std::sync::Arc;

use geminga_metadata::{Catalogue, CatalogueError, Remembered, SchemaHistory, SchemaRecord};
use geminga_protocol::{CompatibilityStrategy, Schema, SchemaType, SchemaVersion, TopicName};
use tokio::sync::Semaphore;

use crate::{SchemaError, definition::Definition, invalid};

const VERSIONS_MAX: usize = 1000;
const HISTORY_BYTES_MAX: usize = 8 << 20;
const CONCURRENT_CHECKS: usize = 2;

/// What a topic's policies say of new schemas.
#[derive(Debug, Clone, Copy)]
pub struct Rules {
    pub strategy: CompatibilityStrategy,
    pub may_add: bool,
}

pub struct Registry {
    catalogue: Catalogue,
    known: Remembered<TopicName, Arc<SchemaHistory>>,
    checks: Arc<Semaphore>,
}

fn whole(topic: &TopicName) -> TopicName {
    topic.as_partition().map_or_else(|| topic.clone(), |(whole, _)| whole)
}

impl Registry {
    pub fn new(catalogue: Catalogue) -> Self {
        Self { catalogue, known: Remembered::default(), checks: Semaphore::new(CONCURRENT_CHECKS).into() }
    }

    /// While the catalogue is away, it answers as it last did.
    pub async fn history(&self, topic: &TopicName) -> Result<Arc<SchemaHistory>, CatalogueError> {
        let topic = whole(topic);
        self.known.ask(topic.clone(), async { self.catalogue.schemas(&topic).await.map(Arc::new) }).await
    }

    /// Parsing and comparing take long enough to hold up other clients, so they run on another thread.
    async fn judge<T: Send + 'static>(
        &self,
        history: Arc<SchemaHistory>,
        schema: &Schema,
        judge: impl FnOnce(&Definition, &[SchemaRecord]) -> Result<T, SchemaError> + Send + 'static,
    ) -> Result<T, SchemaError> {
        let (turn, schema) = (self.checks.clone().acquire_owned().await, schema.clone());
        let judged = tokio::task::spawn_blocking(move || {
            // The job runs on if its caller leaves, so the turn goes with the job.
            let _turn = turn;
            judge(&Definition::parse(&schema)?, &history.records)
        });
        judged.await.map_err(invalid)?
    }

    /// Answers with the version that is this schema, which it adds if there is none.
    pub async fn register(
        &self,
        topic: &TopicName,
        mut schema: Schema,
        rules: Rules,
    ) -> Result<SchemaVersion, SchemaError> {
        if schema.kind == SchemaType::Bytes {
            schema.kind = SchemaType::None;
        }
        loop {
            let history = self.history(topic).await?;
            if let Some(known) = history.records.iter().rfind(|record| record.schema == schema) {
                return Ok(known.version);
            }
            let judge = move |new: &Definition, live: &[SchemaRecord]| match find(new, live) {
                Some(version) => Ok(Some(version)),
                None if rules.may_add => check(new, live, rules.strategy).map(|()| None),
                None => Err(SchemaError::Incompatible("it is new, and isAllowAutoUpdateSchema is off".into())),
            };
            if let Some(version) = self.judge(history.clone(), &schema, judge).await? {
                return Ok(version);
            }
            let version = history.next_version();
            let bytes: usize = history.records.iter().map(|record| record.schema.definition.len()).sum();
            if history.records.len() >= VERSIONS_MAX || bytes > HISTORY_BYTES_MAX {
                return Err(invalid(format_args!(
                    "a topic keeps at most {VERSIONS_MAX} versions, of {HISTORY_BYTES_MAX} bytes in all"
                )));
            }
            // Reading again keeps the new version for a time when the catalogue is away.
            if self.catalogue.add_schema(&whole(topic), version, Some(&schema)).await? {
                return Ok(self.history(topic).await.map(|_| version)?);
            }
        }
    }

    pub async fn find(&self, topic: &TopicName, schema: &Schema) -> Result<Option<SchemaVersion>, SchemaError> {
        self.judge(self.history(topic).await?, schema, |new, live| Ok(find(new, live))).await
    }

    /// Whether the topic would take it.
    pub async fn check(
        &self,
        topic: &TopicName,
        schema: &Schema,
        strategy: CompatibilityStrategy,
    ) -> Result<(), SchemaError> {
        self.judge(self.history(topic).await?, schema, move |new, live| check(new, live, strategy)).await
    }

    /// A consumer writes nothing, so it need only be able to read.
    pub async fn check_reader(
        &self,
        topic: &TopicName,
        schema: &Schema,
        strategy: CompatibilityStrategy,
    ) -> Result<(), SchemaError> {
        use CompatibilityStrategy::{Backward, BackwardTransitive, Forward, ForwardTransitive, Full, FullTransitive};
        let strategy = match strategy {
            Forward | ForwardTransitive | Full => Backward,
            FullTransitive => BackwardTransitive,
            other => other,
        };
        self.check(topic, schema, strategy).await
    }

    /// The deletion takes a version, which is the answer, so that no later schema gets the number of an earlier one.
    pub async fn delete(&self, topic: &TopicName) -> Result<SchemaVersion, CatalogueError> {
        loop {
            let history = self.history(topic).await?;
            if self.catalogue.add_schema(&whole(topic), history.next_version(), None).await? {
                return Ok(history.next_version());
            }
        }
    }

    /// Versions count from zero again.
    pub async fn purge(&self, topic: &TopicName) -> Result<(), CatalogueError> {
        self.catalogue.purge_schemas(&whole(topic)).await
    }
}

fn find(new: &Definition, live: &[SchemaRecord]) -> Option<SchemaVersion> {
    live.iter()
        .rfind(|record| Definition::parse(&record.schema).is_ok_and(|old| new.is_same(&old)))
        .map(|it| it.version)
}

fn check(new: &Definition, live: &[SchemaRecord], strategy: CompatibilityStrategy) -> Result<(), SchemaError> {
    use CompatibilityStrategy::{BackwardTransitive, ForwardTransitive, FullTransitive};
    let count =
        if matches!(strategy, BackwardTransitive | ForwardTransitive | FullTransitive) { live.len() } else { 1 };
    live.iter().rev().take(count).try_for_each(|SchemaRecord { version, schema, .. }| {
        let refuse =
            |cause| format!("under the strategy {strategy:?} it cannot follow version {}: {cause:.300}", version.0);
        new.may_follow(&Definition::parse(schema)?, strategy).map_err(|cause| SchemaError::Incompatible(refuse(cause)))
    })
}
