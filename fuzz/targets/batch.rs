//! Entries as producers send them, through every codec and into their messages, and the bits that acknowledge those.
#![cfg_attr(not(test), no_main)]

use geminga_protocol::{Batch, BatchAcks, CheckedEntry, EntryRunBuilder, proto::MessageMetadata};

const EXPANDED_BYTES_MAX: usize = 1 << 20;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let words = Vec::from_iter(input.as_chunks().0.iter().take(4).copied().map(i64::from_le_bytes));
    let acks = BatchAcks::from_words(&words);
    assert_eq!(acks.remaining(), words.iter().map(|word| word.count_ones()).sum::<u32>());
    assert_eq!(BatchAcks::from_words(&acks.to_words()), acks);

    let Ok(checked) = CheckedEntry::check(input) else { return };
    let mut builder = EntryRunBuilder::default();
    builder.push_checked(&checked);
    let (run, mut metadata) = (builder.take().expect("nothing was pushed"), MessageMetadata::default());
    let entry = run.entries().next().expect("the run is empty");
    assert_eq!(run.messages(), u64::from(entry.shape().messages()));
    entry.key_slot();
    let Ok(payload) = entry.open(&mut metadata, EXPANDED_BYTES_MAX) else { return };
    assert!(payload.len() <= EXPANDED_BYTES_MAX);
    let Ok(mut batch) = Batch::new(&metadata, payload) else { return };
    let count = std::iter::from_fn(|| batch.next_message(&mut metadata)).count();
    assert_eq!(count, entry.shape().messages() as usize);
});
