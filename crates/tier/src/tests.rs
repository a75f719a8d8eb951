use std::path::PathBuf;

use geminga_protocol::{Block, BlockStart, EntryRun, LedgerId, Object, Timestamp, crc32c};
use tempfile::TempDir;

use crate::{Found, StoreUrl, Tier, TierConfig, TierError, index::Index};

const BLOCKS: u64 = 12;

/// Of two entries. Three make a span.
fn block(number: u64) -> Block {
    let (entry, time) = (EntryRun::opaque(&vec![number as u8; 350 << 10]), Timestamp(number));
    let start =
        BlockStart { ledger: LedgerId(7), first_entry: 2 * number, confirmed_entries: 0, bytes_before: 0, time };
    Block::cut(start, &[entry.clone(), entry], b"")
}

fn tier(folder: &TempDir) -> Tier {
    Tier::new(TierConfig { own_folder: Some(folder.path().into()), ..TierConfig::default() })
}

async fn stored() -> (TempDir, Object, PathBuf) {
    let folder = TempDir::new().unwrap();
    let tier = tier(&folder);
    let mut writer = tier.write(&tier.new_object(LedgerId(7)).unwrap()).await.unwrap();
    for number in 0..BLOCKS {
        writer.add(&block(number)).await.unwrap();
    }
    let object = writer.finish().await.unwrap();
    let path = folder.path().join(&object.key);
    (folder, object, path)
}

/// The numbers of the blocks that are reported as damaged. All others must come as they were written.
async fn damaged_blocks(folder: &TempDir, object: &Object) -> Result<Vec<u64>, TierError> {
    let (tier, mut next, mut damaged) = (tier(folder), 0, Vec::new());
    while next < BLOCKS {
        match tier.read(object, 2 * next + 1..2 * BLOCKS, 4 << 20).await? {
            Found::Blocks(blocks) => {
                for found in blocks {
                    assert!(found == block(next), "block {next} came back as another");
                    next += 1;
                }
            }
            Found::Damaged(entries) => damaged.extend(std::mem::replace(&mut next, entries.end / 2)..next),
        }
    }
    Ok(damaged)
}

#[tokio::test]
async fn damage_costs_its_block_or_the_rest_of_its_span_and_is_never_served() {
    let (folder, object, path) = stored().await;
    let (sound, size, layout) = (std::fs::read(&path).unwrap(), block(0).bytes().len(), object.layout.unwrap());
    let (index, second_index) = (layout.block_bytes as usize, (layout.block_bytes + layout.index_bytes) as usize);
    let cases: [(&[usize], Result<Vec<u64>, _>); 6] = [
        (&[], Ok(vec![])),
        (&[4 * size + 100], Ok(vec![4])),
        (&[4 * size + 8], Ok(vec![4, 5])),
        (&[index - 1], Ok(vec![11])),
        (&[index + 9], Ok(vec![])),
        (&[index + 9, second_index], Err(TierError::DamagedIndex(object.key.clone()))),
    ];
    for (flips, expected) in cases {
        let mut bytes = sound.clone();
        flips.iter().for_each(|place| bytes[*place] ^= 1);
        std::fs::write(&path, bytes).unwrap();
        assert_eq!(damaged_blocks(&folder, &object).await, expected, "{flips:?}");
    }

    let mut swapped = sound.clone();
    swapped.copy_within(..size, size);
    std::fs::write(&path, swapped).unwrap();
    assert_eq!(damaged_blocks(&folder, &object).await, Ok(vec![1, 2]));
    std::fs::write(&path, &sound[..size]).unwrap();
    assert_eq!(damaged_blocks(&folder, &object).await, Err(TierError::DamagedIndex(object.key.clone())));
    let other = Object { ledger: LedgerId(8), ..object.clone() };
    std::fs::write(&path, sound).unwrap();
    assert_eq!(damaged_blocks(&folder, &other).await, Err(TierError::DamagedIndex(object.key)));
}

#[tokio::test]
async fn the_index_alone_finds_the_span_of_a_time() {
    let (folder, object, _) = stored().await;
    for (time, entries) in [(0, 0..0), (5, 8..12), (6, 8..12), (99, 20..u64::MAX)] {
        let found = tier(&folder).narrow(&object, |header| header.start.time < Timestamp(time)).await.unwrap();
        assert_eq!(found.0, entries, "{time}");
    }
}

#[tokio::test]
async fn version_one_of_the_index_still_opens_and_a_later_one_is_refused_by_name() {
    let (object, header) = (tier(&TempDir::new().unwrap()).new_object(LedgerId(7)).unwrap(), *block(3).header());
    let stored = |version: u8| {
        let bytes = [&[version, 5, 0, 0, 0, 0, 0, 0, 0][..], &header.encode()].concat();
        [bytes.as_slice(), &crc32c(&bytes).to_le_bytes()].concat()
    };
    let index = Index::read(&stored(1), &object, 99).unwrap();
    assert_eq!((index.to_bytes(), index.spans), (stored(1), vec![(5, header)]));
    assert!(Index::read(&stored(2), &object, 99).unwrap_err().to_string().contains("format version 2"));
}

#[test]
fn a_url_names_a_bucket_or_a_folder() {
    for (given, shown) in [("s3://b", "s3://b/"), ("s3://b//x/y", "s3://b/x/y/"), ("file:///a b", "file:///a b")] {
        assert_eq!(given.parse::<StoreUrl>().unwrap().to_string(), shown);
    }
    for wrong in ["", "/data", "file://data", "s3://", "s3://key:secret@b", "s3://b/x?region=y", "gs://b"] {
        assert_eq!(wrong.parse::<StoreUrl>(), Err(TierError::Url), "{wrong}");
    }
}
