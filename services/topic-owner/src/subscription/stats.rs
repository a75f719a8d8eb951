//! A subscription's figures, as Pulsar's admin API shows them.

use geminga_protocol::stats::{ConsumerStats, SubscriptionStats};

use super::{Log, Serving, Subscription};
use crate::dispatch::Backlog;

impl Subscription {
    pub(crate) fn stats(&self, log: &Log<'_>, backlog_size: u64) -> SubscriptionStats {
        let (now, backlog) = (log.time, self.cursor.unacked_in(0..log.end));
        let pending = &log.delays.seen(self.obeys_delays).pending;
        let delayed = self.cursor.unacked_among(pending.clone()).len();
        let mut stats = SubscriptionStats {
            kind: self.kind(),
            msg_backlog: backlog,
            msg_backlog_no_delayed: backlog.saturating_sub(delayed),
            msg_delayed: delayed,
            backlog_size,
            outbound: self.delivered.outbound(now),
            msg_rate_redeliver: self.redelivered.outbound(now).msg_rate_out,
            dropped: self.dropped.dropped(now),
            filter_rejected_msg_count: self.filtered,
            msg_rate_expired: self.expired.outbound(now).msg_rate_out,
            total_msg_expired: self.expired.outbound(now).msg_out_counter,
            total_msg_evicted: self.evicted,
            dead_letter_counter: self.retries.dead_letters,
            dead_letter_error: self.retries.obstacle.clone(),
            last_acked_timestamp: self.last_acked.0,
            last_consumed_timestamp: self.last_consumed.0,
            subscription_properties: self.properties.clone(),
            is_durable: self.durable,
            durable: self.durable,
            is_replicated: self.rules.is_replicated,
            replicated: self.rules.is_replicated,
            ..SubscriptionStats::default()
        };
        let Some(Serving { dispatcher, consumers, .. }) = &self.serving else { return stats };
        let backlog = Backlog {
            cursor: &self.cursor,
            withheld: &[pending, &self.retries.withheld, &self.rounds.waiting],
            end: log.end,
        };
        for (id, consumer) in consumers {
            let unacked = dispatcher.unacked(*id, &backlog);
            stats.unacked_messages += unacked;
            stats.consumers.push(ConsumerStats {
                consumer_name: consumer.name.clone(),
                client: consumer.client.clone(),
                connected_since: consumer.since.to_string(),
                available_permits: dispatcher.permits(*id),
                unacked_messages: unacked,
                blocked_consumer_on_unacked_msgs: dispatcher.limits().is_some_and(|max| unacked >= max.per_consumer),
                last_acked_timestamp: consumer.last.acked.0,
                last_consumed_timestamp: consumer.last.consumed.0,
                last_consumed_flow_timestamp: consumer.last.granted.0,
                outbound: consumer.delivered.outbound(now),
            });
        }
        stats.blocked_subscription_on_unacked_msgs =
            dispatcher.limits().is_some_and(|max| stats.unacked_messages >= max.per_subscription);
        stats.active_consumer_name = dispatcher.active().and_then(|id| Some(consumers.get(&id)?.name.clone()));
        stats
    }
}
