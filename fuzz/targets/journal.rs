//! A storage node's journal, and the blocks in it.
#![cfg_attr(not(test), no_main)]

use bytes::Bytes;
use geminga_protocol::Block;

const PAGE: usize = 4096;
/// Groups start on pages, so each piece of this size is padded to one.
const PIECE: usize = 256;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut segment = Vec::new();
    for piece in input.chunks(PIECE) {
        segment.extend(piece);
        segment.resize(segment.len().next_multiple_of(PAGE), 0);
    }
    geminga_storage_node::replay_segment(&segment).ok();

    if let Ok(block) = Block::decode(Bytes::copy_from_slice(input)) {
        block.header().ledger_size();
        assert!(block.entries().map(|entry| entry.bytes().len()).sum::<usize>() + block.notes().len() <= input.len());
    }
});
