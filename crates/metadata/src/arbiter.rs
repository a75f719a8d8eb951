//! The part of the catalogue that owners, controllers and routing rely on, as a trait, so that the simulator can
//! stand in for it. Each operation is described where [`Catalogue`] has it.

use async_trait::async_trait;
use geminga_protocol::{LedgerId, MemberId, NamespaceName, NodeId, Object, Placement, Timestamp, TopicName};

use crate::{
    Bundle, Catalogue, Claim, ClaimedTopic, ClusterState, Garbage, LedgerChoice, LedgerRecord, Member, Revision,
    SchemaHistory, SweepChoice, TopicEdit, TopicLimits, TopicRecord, error::Result,
};

macro_rules! arbiter {
    ($(fn $name:ident($($argument:ident: $kind:ty),*) -> $output:ty;)*) => {
        #[async_trait]
        pub trait Arbiter: Send + Sync {
            $(async fn $name(&self, $($argument: $kind),*) -> $output;)*
        }

        #[async_trait]
        impl Arbiter for Catalogue {
            $(async fn $name(&self, $($argument: $kind),*) -> $output {
                Catalogue::$name(self, $($argument),*).await
            })*
        }
    };
}

arbiter! {
    fn revision() -> Result<Revision>;
    fn cluster_state() -> Result<ClusterState>;
    fn config_hint() -> ();
    fn work_hint() -> ();
    fn halt(reason: &str) -> Result<()>;

    fn join(member: &Member) -> Result<()>;
    fn remove_member(member: MemberId) -> Result<()>;
    fn renew_lease(member: MemberId) -> Result<bool>;
    fn leases() -> Result<Vec<(MemberId, i64)>>;
    fn retire_node(node: NodeId) -> Result<()>;

    fn bundles(namespace: &NamespaceName) -> Result<Vec<Bundle>>;
    fn assign_bundles(moves: &[(Bundle, Option<MemberId>)]) -> Result<()>;
    fn split_bundle(bundle: &Bundle, hash: u32) -> Result<bool>;

    fn topic(name: &TopicName) -> Result<TopicRecord>;
    fn create_topic(name: &TopicName, record: &TopicRecord, limits: TopicLimits) -> Result<()>;
    fn delete_topic(name: &TopicName, claim: Option<Claim>) -> Result<()>;
    fn partitions(parent: &TopicName) -> Result<Vec<TopicName>>;
    fn create_partitions(parent: &TopicName, count: u32, limits: TopicLimits) -> Result<()>;
    fn raise_partition_count(parent: &TopicName, count: u32) -> Result<()>;
    fn topics_to_sweep(choice: SweepChoice, after: Option<&TopicName>) -> Result<Vec<TopicName>>;
    fn schemas(topic: &TopicName) -> Result<SchemaHistory>;
    fn review_topics(version: i64) -> Result<()>;

    fn claim_topic(name: &TopicName, owner: MemberId) -> Result<ClaimedTopic>;
    fn new_ledger_id(above: LedgerId) -> Result<LedgerId>;
    fn commit(claim: Claim, edits: &[TopicEdit]) -> Result<Claim>;

    fn ledgers(choice: LedgerChoice, after: LedgerId) -> Result<Vec<(TopicName, LedgerRecord)>>;
    fn move_ledger(ledger: LedgerId, from: &Placement, to: &Placement) -> Result<bool>;
    fn finish_audit(ledger: &LedgerRecord, next: Timestamp) -> Result<()>;
    fn garbage(after: LedgerId) -> Result<Vec<Garbage>>;
    fn garbage_hint() -> ();
    fn forget_garbage(collected: &[(Garbage, Vec<NodeId>)]) -> Result<()>;
    fn dead_objects(now: Timestamp) -> Result<Vec<Object>>;
    fn settle_object(object: &Object, again: Option<Timestamp>) -> Result<()>;
}
