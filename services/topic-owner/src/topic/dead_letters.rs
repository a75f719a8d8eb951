//! Sends couriers with a subscription's doomed entries, and acknowledges those once they are stored.

use futures_util::FutureExt;
use geminga_protocol::SubscriptionName;

use super::{Topic, reading::RETRY_DELAY};
use crate::courier::{Courier, Delivered, Doomed};

const ENTRIES_PER_ERRAND: usize = 1000;

pub(super) type Errand = (SubscriptionName, Delivered);

impl Topic {
    pub(super) fn send_dead_letters(&mut self, name: &SubscriptionName) {
        let Some(subscription) = self.subscriptions.get_mut(name).filter(|it| !it.retries.is_sending) else { return };
        let (rules, cursor) = (subscription.rules(), &subscription.cursor);
        let Some(dead_letters) = rules.dead_letters.as_ref().filter(|_| !subscription.retries.doomed.is_empty()) else {
            return;
        };
        let describe = |offset| {
            let (attempts, acked) = (cursor.attempts(offset)?, cursor.acked_part(offset).cloned());
            Some(Doomed {
                extent: self.list.extent_from(offset)?,
                acked,
                culprits: attempts.culprits.clone(),
                failures: attempts.failures,
            })
        };
        let doomed = subscription.retries.doomed.iter().take(ENTRIES_PER_ERRAND).filter_map(describe).collect();
        let courier = Courier {
            services: self.services.clone(),
            topic: self.name.clone(),
            subscription: name.clone(),
            filter: rules.filter.clone(),
            destination: dead_letters.topic.clone(),
            // A name that nobody will use again must not leave a subscription behind.
            keeper: rules.member_of.as_ref().filter(|_| !subscription.durable).unwrap_or(name).clone(),
        };
        subscription.retries.is_sending = true;
        let errand = async move {
            let outcome = courier.deliver(doomed).await;
            if outcome.obstacle.is_some() {
                tokio::time::sleep(RETRY_DELAY).await;
            }
            (courier.subscription, outcome)
        };
        self.errands.push(errand.boxed());
    }

    pub(super) fn handle_errand(&mut self, (name, Delivered { entries, obstacle }): Errand) {
        let Some(subscription) = self.subscriptions.get_mut(&name) else { return };
        let (retries, obstacle) = (&mut subscription.retries, obstacle.map(|it| it.to_string()));
        if let Some(cause) = obstacle.as_ref().filter(|_| obstacle != retries.obstacle) {
            tracing::warn!(topic = %self.name, subscription = %name, %cause, "dead letters wait to be stored");
        }
        let letters: u64 = entries.values().map(|it| it.letters).sum();
        (retries.is_sending, retries.obstacle, retries.dead_letters) =
            (false, obstacle, retries.dead_letters + letters);
        entries.into_iter().for_each(|(offset, it)| subscription.note_dead_letter(offset, it.part.as_ref()));
        if subscription.durable && subscription.cursor.is_changed() {
            // Until that is saved, a crash would make a second copy.
            self.saver.note_change(self.now);
            self.saver.hurry(self.now);
        }
        self.stirred.insert(name);
    }
}
