//! A topic's statistics, with the field names of Pulsar's admin API.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{AccessMode, Pause, Properties, SubscriptionType, WriteLatency};

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopicStats {
    #[serde(flatten)]
    pub inbound: Inbound,
    #[serde(flatten)]
    pub outbound: Outbound,
    /// Of all its messages, wherever they are.
    pub storage_size: u64,
    /// The part of that which is in the tier.
    pub offloaded_storage_size: u64,
    /// The largest backlog of a durable subscription, estimated from the ledgers' mean entry size.
    pub backlog_size: u64,
    pub publishers: Vec<PublisherStats>,
    pub subscriptions: BTreeMap<String, SubscriptionStats>,
    /// Replicators, by remote cluster.
    #[schema(value_type = Object)]
    pub replication: BTreeMap<String, ReplicatorStats>,
    pub deduplication_status: String,
    pub topic_creation_time_stamp: u64,
    /// 0 if the topic holds no message, and has had none since it was loaded.
    pub last_publish_time_stamp: u64,
    /// Once for each subscription that missed a message, or once if the topic had none.
    #[serde(flatten)]
    pub dropped: Dropped,
    /// What has been read from storage for consumers.
    pub bytes_read_counter: u64,
    pub write_latency: WriteLatency,
    pub paused: Pause,
    /// In bytes, or -1.
    pub backlog_quota_limit_size: i64,
    /// In seconds, or -1.
    pub backlog_quota_limit_time: i64,
    /// Why producers are held or refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backlog_quota_error: Option<String>,
    /// Why consumers wait for older messages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_error: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum JobState {
    /// Not since the topic was loaded.
    #[default]
    NotRun,
    Running,
    Success,
    Error,
}

/// How a topic's last compaction or offload stands.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct JobStatus {
    pub status: JobState,
    pub last_error: String,
    /// How much of `totalBytes` it has read.
    pub done_bytes: u64,
    pub total_bytes: u64,
}

impl JobStatus {
    /// Adds one partition's to that of its partitioned topic.
    pub fn add(&mut self, partition: Self) {
        let order = [JobState::Running, JobState::Error, JobState::Success];
        self.status = order.into_iter().find(|it| [self.status, partition.status].contains(it)).unwrap_or_default();
        self.done_bytes += partition.done_bytes;
        self.total_bytes += partition.total_bytes;
        if self.last_error.is_empty() {
            self.last_error = partition.last_error;
        }
    }
}

/// The messages of a non-persistent topic that no consumer could take.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Dropped {
    pub msg_drop_rate: f64,
    pub msg_drop_counter: u64,
}

/// How replication between a topic and one other cluster stands.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicatorStats {
    /// False while it is failing. It connects only when there is something to send.
    pub connected: bool,
    /// Entries that the other cluster has not confirmed.
    pub replication_backlog: u64,
    /// How long the oldest of those has waited.
    pub replication_delay_in_seconds: u64,
    #[serde(flatten)]
    pub inbound: Inbound,
    #[serde(flatten)]
    pub outbound: Outbound,
    /// Why messages or acknowledgements do not get there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl ReplicatorStats {
    fn add(&mut self, other: Self) {
        self.connected &= other.connected;
        self.replication_backlog += other.replication_backlog;
        self.replication_delay_in_seconds = self.replication_delay_in_seconds.max(other.replication_delay_in_seconds);
        self.inbound.add(other.inbound);
        self.outbound.add(other.outbound);
        self.error = self.error.take().or(other.error);
    }
}

/// Where one consumer of a broadcast is, whether or not it is connected.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct BroadcastConsumerStats {
    pub msg_backlog: u64,
    /// When its position is forgotten unless it returns. Absent while it is connected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<String>,
}

/// Counters start when the topic is loaded. Rates cover the last ten seconds or so.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Inbound {
    pub msg_rate_in: f64,
    pub msg_throughput_in: f64,
    pub msg_in_counter: u64,
    pub bytes_in_counter: u64,
    pub average_msg_size: f64,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Outbound {
    pub msg_rate_out: f64,
    pub msg_throughput_out: f64,
    pub msg_out_counter: u64,
    pub bytes_out_counter: u64,
}

/// What a producer or a consumer tells of itself.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Client {
    pub address: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_version: Option<String>,
    #[schema(value_type = BTreeMap<String, String>)]
    pub metadata: Properties,
}

impl Client {
    pub fn at(address: impl ToString) -> Self {
        Self { address: address.to_string(), ..Self::default() }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PublisherStats {
    pub producer_id: u64,
    pub producer_name: String,
    pub access_mode: AccessMode,
    #[serde(flatten)]
    pub client: Client,
    pub connected_since: String,
    #[serde(flatten)]
    pub inbound: Inbound,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SubscriptionStats {
    /// Absent until a consumer attaches.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<SubscriptionType>,
    pub msg_backlog: u64,
    pub msg_backlog_no_delayed: u64,
    pub msg_delayed: u64,
    pub backlog_size: u64,
    pub unacked_messages: u64,
    pub blocked_subscription_on_unacked_msgs: bool,
    #[serde(flatten)]
    pub outbound: Outbound,
    pub msg_rate_redeliver: f64,
    #[serde(flatten)]
    pub dropped: Dropped,
    /// The entries that its filter has skipped whole.
    pub filter_rejected_msg_count: u64,
    pub msg_rate_expired: f64,
    /// The entries that the TTL has acknowledged.
    pub total_msg_expired: u64,
    /// The entries that a backlog quota has acknowledged.
    pub total_msg_evicted: u64,
    pub dead_letter_counter: u64,
    /// Why dead letters wait to be stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letter_error: Option<String>,
    /// By name. The subscription's own figures are the sums of theirs.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub broadcast_consumers: BTreeMap<String, BroadcastConsumerStats>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active_consumer_name: Option<String>,
    pub last_acked_timestamp: u64,
    pub last_consumed_timestamp: u64,
    #[schema(value_type = BTreeMap<String, String>)]
    pub subscription_properties: Properties,
    pub consumers: Vec<ConsumerStats>,
    /// Always empty, as in Pulsar 4: no new consumer waits for the whole backlog.
    pub consumers_after_mark_delete_position: BTreeMap<String, String>,
    pub is_durable: bool,
    /// The same as `isDurable`; clients differ in which they read.
    pub durable: bool,
    pub is_replicated: bool,
    /// The same as `isReplicated`.
    pub replicated: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConsumerStats {
    pub consumer_name: String,
    #[serde(flatten)]
    pub client: Client,
    pub connected_since: String,
    pub available_permits: u64,
    pub unacked_messages: u64,
    pub blocked_consumer_on_unacked_msgs: bool,
    pub last_acked_timestamp: u64,
    pub last_consumed_timestamp: u64,
    pub last_consumed_flow_timestamp: u64,
    #[serde(flatten)]
    pub outbound: Outbound,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct InternalStats {
    pub entries_added_counter: u64,
    pub number_of_entries: u64,
    pub total_size: u64,
    pub current_ledger_entries: u64,
    pub current_ledger_size: u64,
    pub pending_add_entries_count: u64,
    pub last_confirmed_entry: String,
    pub state: String,
    pub ledgers: Vec<LedgerStats>,
    /// Its id is -1 if the topic has not been compacted.
    pub compacted_ledger: LedgerStats,
    pub cursors: BTreeMap<String, CursorStats>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LedgerStats {
    pub ledger_id: i64,
    pub entries: u64,
    pub size: u64,
    /// The broker's time at the last entry.
    pub timestamp: u64,
    /// All of it is in the tier.
    pub offloaded: bool,
    /// It is no longer on storage nodes.
    pub bookkeeper_deleted: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CursorStats {
    pub mark_delete_position: String,
    pub read_position: String,
    /// The first hundred acknowledged ranges after the mark-delete position.
    pub individually_deleted_messages: String,
    pub total_non_contiguous_deleted_messages_range: u64,
    pub number_of_entries_since_first_not_acked_message: u64,
}

impl Outbound {
    pub fn add(&mut self, other: Outbound) {
        self.msg_rate_out += other.msg_rate_out;
        self.msg_throughput_out += other.msg_throughput_out;
        self.msg_out_counter += other.msg_out_counter;
        self.bytes_out_counter += other.bytes_out_counter;
    }
}

impl Dropped {
    fn add(&mut self, other: Dropped) {
        self.msg_drop_rate += other.msg_drop_rate;
        self.msg_drop_counter += other.msg_drop_counter;
    }
}

impl Inbound {
    pub fn add(&mut self, other: Inbound) {
        self.msg_rate_in += other.msg_rate_in;
        self.msg_throughput_in += other.msg_throughput_in;
        self.msg_in_counter += other.msg_in_counter;
        self.bytes_in_counter += other.bytes_in_counter;
        self.average_msg_size = self.bytes_in_counter as f64 / self.msg_in_counter.max(1) as f64;
    }
}

impl TopicStats {
    /// Adds one partition's figures to those of its partitioned topic.
    pub fn add(&mut self, partition: TopicStats) {
        self.inbound.add(partition.inbound);
        self.outbound.add(partition.outbound);
        self.dropped.add(partition.dropped);
        self.bytes_read_counter += partition.bytes_read_counter;
        self.write_latency.add(partition.write_latency);
        self.paused.writes |= partition.paused.writes;
        self.paused.reads |= partition.paused.reads;
        self.storage_size += partition.storage_size;
        self.offloaded_storage_size += partition.offloaded_storage_size;
        self.backlog_quota_limit_size = partition.backlog_quota_limit_size;
        self.backlog_quota_limit_time = partition.backlog_quota_limit_time;
        self.backlog_quota_error = self.backlog_quota_error.take().or(partition.backlog_quota_error);
        self.read_error = self.read_error.take().or(partition.read_error);
        self.backlog_size += partition.backlog_size;
        let created = [self.topic_creation_time_stamp, partition.topic_creation_time_stamp];
        self.topic_creation_time_stamp = created.into_iter().filter(|time| *time > 0).min().unwrap_or(0);
        self.last_publish_time_stamp = self.last_publish_time_stamp.max(partition.last_publish_time_stamp);
        self.publishers.extend(partition.publishers);
        self.deduplication_status = partition.deduplication_status;
        for (cluster, replicator) in partition.replication {
            self.replication
                .entry(cluster)
                .or_insert_with(|| ReplicatorStats { connected: true, ..Default::default() })
                .add(replicator);
        }
        for (name, subscription) in partition.subscriptions {
            self.subscriptions.entry(name).or_default().add(subscription);
        }
    }
}

impl SubscriptionStats {
    pub fn add(&mut self, partition: SubscriptionStats) {
        self.kind = self.kind.or(partition.kind);
        self.msg_backlog += partition.msg_backlog;
        self.msg_backlog_no_delayed += partition.msg_backlog_no_delayed;
        self.msg_delayed += partition.msg_delayed;
        self.dropped.add(partition.dropped);
        self.filter_rejected_msg_count += partition.filter_rejected_msg_count;
        self.msg_rate_expired += partition.msg_rate_expired;
        self.total_msg_expired += partition.total_msg_expired;
        self.total_msg_evicted += partition.total_msg_evicted;
        self.dead_letter_counter += partition.dead_letter_counter;
        self.dead_letter_error = self.dead_letter_error.take().or(partition.dead_letter_error);
        for (name, BroadcastConsumerStats { msg_backlog, expires }) in partition.broadcast_consumers {
            let consumer = self.broadcast_consumers.entry(name).or_default();
            (consumer.msg_backlog, consumer.expires) = (consumer.msg_backlog + msg_backlog, expires);
        }
        self.backlog_size += partition.backlog_size;
        self.unacked_messages += partition.unacked_messages;
        self.blocked_subscription_on_unacked_msgs |= partition.blocked_subscription_on_unacked_msgs;
        self.outbound.add(partition.outbound);
        self.msg_rate_redeliver += partition.msg_rate_redeliver;
        self.last_acked_timestamp = self.last_acked_timestamp.max(partition.last_acked_timestamp);
        self.last_consumed_timestamp = self.last_consumed_timestamp.max(partition.last_consumed_timestamp);
        self.subscription_properties.extend(partition.subscription_properties);
        self.consumers.extend(partition.consumers);
        self.is_durable = partition.is_durable;
        self.durable = partition.durable;
        self.is_replicated |= partition.is_replicated;
        self.replicated = self.is_replicated;
    }
}
