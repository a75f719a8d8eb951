use std::time::Duration;

use geminga_protocol::{Block, BlockStart, EntryRun, Persistence, Retention};

use super::*;
use crate::{
    cursor::Cursor,
    delays::Delays,
    retention::{Holds, Keep},
};

const MIB: u64 = 1 << 20;

/// One entry, at minute `entry` of the hour that is its ledger's id.
fn block(ledger: u64, entry: u64, entry_bytes: u64) -> BlockHeader {
    let (time, bytes_before) = (hour(ledger).after(Duration::from_mins(entry)), entry * entry_bytes);
    let start = BlockStart { ledger: LedgerId(ledger), first_entry: entry, confirmed_entries: 0, bytes_before, time };
    *Block::cut(start, &[EntryRun::opaque(&vec![0; entry_bytes as usize - 4])], b"").header()
}

/// Ledgers 1, 2 and 3 of ten entries each, of which the last is open.
fn three_ledgers(entry_bytes: u64) -> LedgerList {
    let mut list = LedgerList::ending_at(0);
    for id in 1..=3 {
        list.seal();
        list.add_open(LedgerId(id), Placement::new(Persistence::SINGLE, 1, Vec::new()));
        (0..10).for_each(|entry| list.grow(&block(id, entry, entry_bytes), true));
    }
    list
}

fn hour(count: u64) -> Timestamp {
    Timestamp(0).after(Duration::from_hours(count))
}

fn holds<'a>(cursors: &[&'a Cursor], keep: Keep, delays: &'a Delays, now: Timestamp) -> Holds<'a> {
    Holds { cursors: cursors.into(), keep, delays, uploading: None, now }
}

fn trim(ledger: u64, entries: u64, entry_bytes: u64) -> TopicEdit {
    TopicEdit::Trim(LedgerId(ledger), Trim { entries, bytes: entries * entry_bytes })
}

#[test]
fn one_old_message_does_not_pin_the_ledgers_after_it() {
    let (mut list, delays) = (three_ledgers(8), Delays::default());
    let (mut cursor, mut other) = (Cursor::default(), Cursor::starting_at(19));
    cursor.acknowledge(1..30);
    assert_eq!(list.release(&holds(&[&cursor, &other], Keep::NOTHING, &delays, hour(4))), []);
    other.acknowledge(19..30);
    let edits = list.release(&holds(&[&cursor, &other], Keep::NOTHING, &delays, hour(4)));
    assert_eq!(edits, [TopicEdit::Delete(LedgerId(2))]);

    assert_eq!(list.offset_of(Position::new(2, 9)), Ok(None));
    assert_eq!(list.offset_of(Position::new(3, 9)), Ok(Some(29)));
    for never_given_out in [Position::new(2, 10), Position::new(3, 10), Position::new(4, 0), Position::new(0, 0)] {
        assert_eq!(list.offset_of(never_given_out), Err(AckError::NoSuchMessage));
    }
    assert_eq!(list.offset_from(Position::new(2, 5)), 20);
    let lacks =
        [(1, 10), (2, 9), (2, 10), (3, 0)].map(|(ledger, entry)| list.may_lack_any_from(Position::new(ledger, entry)));
    assert_eq!(lacks, [true, true, false, false]);
    assert_eq!(list.position_from(12), Position::new(3, 0));
    assert_eq!((list.gaps_from(15).next(), list.gaps_from(20).next()), (Some(15..20), None));

    list.compacted.extend([(LedgerId(2), 10..20), (LedgerId(3), 20..24)]);
    assert_eq!(list.offset_of(Position::new(2, 9)), Ok(Some(19)));
    for (ledger, entry, offset) in [(1, 3, 3), (2, 5, 15), (3, 1, 21), (3, 7, 27)] {
        let position = Position::new(ledger, entry);
        assert_eq!((list.offset_in(true, position), list.position_in(true, offset)), (offset, position));
    }
}

#[test]
fn a_topic_with_no_subscription_keeps_a_day() {
    let (mut list, mut delays, keep) = (three_ledgers(8), Delays::default(), Keep::of(None, false));
    let end = hour(25).after(Duration::from_mins(9));
    assert_eq!(list.next_expiry(&holds(&[], keep, &delays, hour(4)), false), Some(end));
    assert_eq!(list.release(&holds(&[&Cursor::starting_at(30)], keep, &delays, hour(25))), []);
    assert_eq!(list.release(&holds(&[], keep, &delays, end)), [TopicEdit::Delete(LedgerId(1))]);
    assert_eq!(list.release(&holds(&[&Cursor::starting_at(15)], keep, &delays, hour(99))), [], "a reader needs it");
    delays.add((hour(100), 15), hour(2));
    assert_eq!(list.release(&holds(&[], keep, &delays, hour(123))), [], "the day counts from when it is due");
}

#[test]
fn acknowledged_starts_are_trimmed_but_the_open_tail_stays() {
    let (mut list, delays) = (three_ledgers(4 * MIB), Delays::default());
    let edits = list.release(&holds(&[&Cursor::starting_at(9)], Keep::NOTHING, &delays, hour(4)));
    assert_eq!(edits, [trim(1, 9, 4 * MIB)]);
    let edits = list.release(&holds(&[&Cursor::starting_at(30)], Keep::NOTHING, &delays, hour(4)));
    assert_eq!(edits, [trim(3, 6, 4 * MIB), TopicEdit::Delete(LedgerId(1)), TopicEdit::Delete(LedgerId(2))]);
    assert_eq!(list.offset_from(Position::new(0, 0)), 26);
}

#[test]
fn retention_cuts_at_the_block_where_either_limit_or_a_cursor_is() {
    const SIZE: u64 = MIB / 4;
    let now = hour(3).after(Duration::from_mins(30));
    for (minutes, mebibytes, mark, kept) in [(85, -1, 30, 16), (-1, 4, 30, 14), (85, 3, 30, 18), (85, 3, 12, 12)] {
        let (mut list, delays, cursor) = (three_ledgers(SIZE), Delays::default(), Cursor::starting_at(mark));
        let holds = holds(&[&cursor], Keep::of(Some(Retention { minutes, mebibytes }), true), &delays, now);
        assert_eq!(list.release(&holds), [TopicEdit::Delete(LedgerId(1))]);
        let search = list.wanted_search(&holds).unwrap();
        let next = (0..10).map(|entry| block(2, entry, SIZE)).find(|block| !search.may_go(block)).unwrap();
        list.add_cut(search.cut_before(next));
        assert_eq!(list.release(&holds), [trim(2, kept - 10, SIZE)], "{minutes} {mebibytes}");
        assert!(list.wanted_search(&holds).is_none());
        assert!(list.next_expiry(&holds, true).is_none_or(|time| time > now));
    }
}
