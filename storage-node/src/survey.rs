//! Tells the controller which entries of a ledger are here, and which of them are sound.

use std::ops::Range;

use geminga_protocol::{Block, LedgerId};
use geminga_rpc::{ReadRequest, StorageError, Survey};

use crate::{read::read_stored, store::Store};

const VERIFIED_BYTES_MAX: usize = 2 << 20;

pub(crate) fn survey(store: &Store, ledger: LedgerId, from_entry: u64, verify: bool) -> Result<Survey, StorageError> {
    let _reading = store.reading.read();
    let bytes_max = if verify { VERIFIED_BYTES_MAX } else { usize::MAX };
    let located = store.locate(&ReadRequest { ledger, from_entry, until_entry: u64::MAX, bytes_max, fence: false })?;
    let mut survey = Survey { rest: located.last().map(|block| block.header.end_entry()), ..Survey::default() };
    // Asked second: a block that was missed because it has just been trimmed must not count as missing.
    add(&mut survey.held, from_entry..store.marks(ledger)?.trimmed_to);
    let mut damaged = Vec::new();
    if verify {
        let checked = read_stored(&*store.disk, &located, |place, bytes| {
            survey.bytes_read += place.size();
            damaged.extend(Some(*place).filter(|_| !Block::decode(bytes).is_ok_and(|it| *it.header() == place.header)));
            Ok(true)
        });
        // What cannot be read is as good as damaged, and is mended the same way.
        if checked.is_err() {
            damaged.clone_from(&located);
        }
    }
    for block in &located {
        let entries = block.header.start.first_entry..block.header.end_entry();
        if damaged.contains(block) {
            store.report_damage(block);
            add(&mut survey.damaged, entries);
        } else {
            add(&mut survey.held, entries);
        }
    }
    Ok(survey)
}

fn add(ranges: &mut Vec<Range<u64>>, entries: Range<u64>) {
    match ranges.last_mut() {
        Some(last) if last.end >= entries.start => last.end = last.end.max(entries.end),
        _ => ranges.extend(Some(entries).filter(|entries| !entries.is_empty())),
    }
}
