//! Reads subscriptions back from a state ledger.

use geminga_ledger::{LedgerClient, Stretch};
use geminga_metadata::LedgerRecord;
use geminga_protocol::Block;

use super::{StateError, restore};
use crate::{delays::Delays, subscription::Subscriptions};

const READ_BYTES: usize = 1 << 20;

/// Applies a sealed ledger's records from its last snapshot on. `last` is its last block, if that is at hand.
///
/// A record that creates, resets or deletes a subscription, or delays an entry, is written twice. So one damaged record
/// costs at most some acks, whose messages come again, and only two in a row make the ledger unusable.
pub(crate) async fn replay(
    ledgers: &LedgerClient,
    ledger: &LedgerRecord,
    mut last: Option<Block>,
    subscriptions: &mut Subscriptions,
    delays: &mut Delays,
) -> Result<(), StateError> {
    let end = ledger.seal.map_or(0, |seal| seal.size.entries);
    let read = |entries| ledgers.read(ledger.id, &ledger.placement, entries, READ_BYTES);
    if last.is_none()
        && end > 0
        && let Stretch::Blocks(mut blocks) = read(end - 1..end).await?
    {
        last = blocks.pop();
    }
    // A block's notes are the entry of the last snapshot.
    let mut snapshot = last.as_ref().and_then(|block| block.notes().try_into().ok()).map_or(0, u64::from_le_bytes);
    let (mut next, mut after_damage) = (snapshot, false);
    while next < end {
        let at_hand = last.clone().filter(|block| block.header().start.first_entry == next);
        match if let Some(block) = at_hand { Stretch::Blocks(vec![block]) } else { read(next..end).await? } {
            Stretch::Blocks(blocks) => {
                for block in blocks {
                    block.entries().try_for_each(|entry| restore(subscriptions, delays, entry.bytes()))?;
                    next = block.header().end_entry();
                }
                after_damage = false;
            }
            Stretch::Damaged(_) if next == snapshot && snapshot > 0 => (next, snapshot) = (0, 0),
            Stretch::Damaged(_) if after_damage => return Err(StateError::Damaged(ledger.id)),
            Stretch::Damaged(entries) => {
                tracing::error!(ledger = %ledger.id, "a record of acks is damaged; their messages will come again");
                (next, after_damage) = (entries.end, true);
            }
        }
    }
    Ok(())
}
