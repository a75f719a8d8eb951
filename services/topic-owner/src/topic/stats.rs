//! A topic's figures, as Pulsar's admin API and the metrics show them.

use geminga_protocol::{
    SubscriptionType,
    stats::{BroadcastConsumerStats, CursorStats, InternalStats, LedgerStats, SubscriptionStats, TopicStats},
};

use super::{Topic, log, quotas::backlog_size};
use crate::{Offset, PeerFigures, TopicFigures, ledger_list::Ledger, subscription::Subscription};

const RANGES_SHOWN: usize = 100;

impl Topic {
    pub(super) fn post_figures(&self) {
        let cursors = self.own_subscriptions().filter(|(_, it)| it.has_backlog()).map(|(_, it)| &it.cursor);
        *self.vitals.figures.lock() = TopicFigures {
            topics: 1,
            producers: self.producers.len() as u64,
            consumers: self.consumers.len() as u64,
            backlog_entries: cursors.clone().map(|cursor| cursor.unacked_in(0..self.list.end())).sum(),
            backlog_bytes: cursors.map(|cursor| backlog_size(&self.list, cursor)).sum(),
            stored_bytes: self.list.ledgers().iter().map(Ledger::bytes).sum(),
            over_quota: self.quota.breach.is_some().into(),
            unreadable: self.reads.obstacle.is_some().into(),
        };
        let peers = self.replication_stats().into_iter().map(|(cluster, stats)| {
            let (backlog_entries, lag_seconds) = (stats.replication_backlog, stats.replication_delay_in_seconds);
            (cluster, PeerFigures { backlog_entries, lag_seconds, failing_topics: (!stats.connected).into() })
        });
        *self.vitals.peers.lock() = peers.collect();
    }

    pub(super) fn stats(&self) -> TopicStats {
        let (deduplicates, ledgers) = (self.policies.deduplication, self.list.ledgers().iter());
        let mut stats = TopicStats {
            inbound: self.published.inbound(self.time),
            outbound: self.delivered.outbound(self.time),
            storage_size: ledgers.clone().map(Ledger::bytes).sum(),
            offloaded_storage_size: ledgers.filter(|ledger| ledger.object.is_some()).map(Ledger::bytes).sum(),
            backlog_quota_limit_size: self.policies.size_quota.map_or(-1, |quota| quota.limit_size),
            backlog_quota_limit_time: self.policies.age_quota.map_or(-1, |quota| quota.limit_time),
            backlog_quota_error: self.quota.breach.as_ref().map(|(_, reason)| reason.clone()),
            read_error: self.reads.obstacle.as_ref().map(|(_, cause)| cause.clone()),
            publishers: self.producers.stats(self.time),
            deduplication_status: if deduplicates == Some(true) { "Enabled" } else { "Disabled" }.into(),
            topic_creation_time_stamp: self.created.0,
            last_publish_time_stamp: self.appender.last_time.0,
            dropped: self.dropped.dropped(self.time),
            bytes_read_counter: self.reads.bytes,
            write_latency: self.appender.write_times.into(),
            paused: self.pause(),
            replication: self.replication_stats(),
            ..TopicStats::default()
        };
        // A broadcast's head sorts before its members.
        for (name, subscription) in self.own_subscriptions() {
            let own = match subscription.has_position() {
                true => subscription.stats(&log!(self), backlog_size(&self.list, &subscription.cursor)),
                false => SubscriptionStats {
                    kind: Some(SubscriptionType::Broadcast),
                    subscription_properties: subscription.properties().clone(),
                    is_durable: true,
                    durable: true,
                    ..SubscriptionStats::default()
                },
            };
            if subscription.durable {
                stats.backlog_size = stats.backlog_size.max(own.backlog_size);
            }
            let Some(head) = &subscription.rules().member_of else {
                stats.subscriptions.insert(name.to_string(), own);
                continue;
            };
            let sums = stats.subscriptions.entry(head.to_string()).or_default();
            let consumer = BroadcastConsumerStats {
                msg_backlog: own.msg_backlog,
                expires: subscription.expires().map(|it| it.to_string()),
            };
            sums.add(SubscriptionStats {
                kind: Some(SubscriptionType::Broadcast),
                broadcast_consumers: [(
                    name.as_str().get(head.as_str().len() + 1..).unwrap_or_default().into(),
                    consumer,
                )]
                .into(),
                subscription_properties: Default::default(),
                is_durable: sums.durable,
                durable: sums.durable,
                ..own
            });
        }
        stats
    }

    /// Pulsar names the place before a ledger's first entry as entry -1.
    fn position_before(&self, offset: Offset) -> String {
        let position = self.list.position_from(offset);
        format!("{}:{}", position.ledger, i128::from(position.entry) - 1)
    }

    fn cursor_stats(&self, subscription: &Subscription) -> CursorStats {
        let (cursor, read) = (&subscription.cursor, subscription.read_offset());
        let ranges = cursor.acked_runs().take(RANGES_SHOWN);
        let ranges =
            ranges.map(|run| format!("({}..{}]", self.position_before(run.start), self.position_before(run.end)));
        CursorStats {
            mark_delete_position: self.position_before(cursor.mark()),
            read_position: self.list.position_from(read).to_string(),
            individually_deleted_messages: format!("[{}]", ranges.collect::<Vec<_>>().join(",")),
            total_non_contiguous_deleted_messages_range: cursor.acked_runs().count() as u64,
            number_of_entries_since_first_not_acked_message: read - cursor.mark() + 1,
        }
    }

    pub(super) fn internal_stats(&self) -> InternalStats {
        let ledgers = self.list.ledgers();
        let open = ledgers.last().filter(|ledger| ledger.is_open);
        let ledger_stats = |ledger: &Ledger| LedgerStats {
            ledger_id: ledger.id.0.cast_signed(),
            entries: ledger.entries(),
            size: ledger.bytes(),
            timestamp: ledger.size.last_time.0,
            offloaded: ledger.object.is_some(),
            bookkeeper_deleted: !ledger.is_on_nodes(),
        };
        let compacted = self.compactor.view.as_ref().map(|view| LedgerStats {
            ledger_id: view.ledger.0.cast_signed(),
            entries: view.outline.survivors,
            size: view.outline.bytes,
            ..LedgerStats::default()
        });
        let cursors = self.subscriptions.iter().map(|(name, each)| (name.to_string(), self.cursor_stats(each)));
        InternalStats {
            entries_added_counter: self.list.end() - self.end_at_load,
            number_of_entries: ledgers.iter().map(Ledger::entries).sum(),
            total_size: ledgers.iter().map(Ledger::bytes).sum(),
            current_ledger_entries: open.map_or(0, Ledger::entries),
            current_ledger_size: open.map_or(0, Ledger::bytes),
            pending_add_entries_count: self.appender.unconfirmed_entries(),
            last_confirmed_entry: self.position_before(self.list.end()),
            state: if open.is_some() { "LedgerOpened" } else { "ClosedLedger" }.into(),
            ledgers: ledgers.iter().map(ledger_stats).collect(),
            compacted_ledger: compacted.unwrap_or(LedgerStats { ledger_id: -1, ..LedgerStats::default() }),
            cursors: cursors.collect(),
        }
    }
}
