//! Reads subscriptions back from a state ledger.

use geminga_ledger::{LedgerClient, Stretch};
use geminga_metadata::LedgerRecord;
use geminga_protocol::LedgerSize;

use super::{StateError, restore};
use crate::subscription::Subscriptions;

const READ_BYTES: usize = 1 << 20;

/// Fences the ledger, and applies its records.
///
/// A record that creates, resets or deletes a subscription is written twice. So one damaged record costs at most
/// some acks, whose messages come again, and only two in a row make the ledger unusable.
pub(crate) async fn replay(
    ledgers: &LedgerClient,
    ledger: &LedgerRecord,
    subscriptions: &mut Subscriptions,
) -> Result<(), StateError> {
    let end = ledgers.recover(ledger.id, &ledger.placement, LedgerSize::default()).await?.entries;
    let (mut next, mut after_damage) = (0, false);
    while next < end {
        match ledgers.read(ledger.id, &ledger.placement, next..end, READ_BYTES).await? {
            Stretch::Blocks(blocks) => {
                for block in blocks {
                    block.entries().try_for_each(|entry| restore(subscriptions, entry.bytes()))?;
                    next = block.header().end_entry();
                }
                after_damage = false;
            }
            Stretch::Damaged(_) if after_damage => return Err(StateError::Damaged(ledger.id)),
            Stretch::Damaged(entries) => {
                tracing::error!(ledger = %ledger.id, "a record of acks is damaged; their messages will come again");
                (next, after_damage) = (entries.end, true);
            }
        }
    }
    Ok(())
}
