//! The store on a simulated disk, without threads, so that a seed replays alike.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use geminga_protocol::{Block, BlockStart, EntryRun, LedgerId, Timestamp};
use geminga_rpc::{AppendKind, ReadOutcome, ReadRequest, StorageError};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::{
    Disk, Folder, SimulatedDisk, StorageConfig, StoreError,
    disk::{Access, PAGE},
    files::FileId,
    maintenance::Maintenance,
    read::{read, read_stored},
    records::Marks,
    store::{Change, Store},
};

const CONFIG: StorageConfig = StorageConfig { catalogue: 1, cache_bytes: 1 << 20, accept_journal_damage: false };
const DISK_BYTES: u64 = 32 << 20;

fn block(ledger: u64, entry: u64, body: &[u8]) -> Block {
    let start = BlockStart {
        ledger: LedgerId(ledger),
        first_entry: entry,
        confirmed_entries: entry,
        bytes_before: 0,
        time: Timestamp(0),
    };
    Block::cut(start, &[EntryRun::opaque(body)], &[])
}

struct Node {
    store: Arc<Store>,
    maintenance: Maintenance,
    now: Instant,
}

impl Node {
    fn on(disk: Arc<dyn Disk>, config: &StorageConfig) -> Result<Self, StoreError> {
        let store = Arc::new(Store::open(disk, config)?);
        Ok(Self { maintenance: Maintenance::new(store.clone()), store, now: Instant::now() })
    }

    fn open(disk: &SimulatedDisk) -> Result<Self, StoreError> {
        Self::on(Arc::new(disk.clone()), &CONFIG)
    }

    fn change(&self, change: Change) -> Result<(), StorageError> {
        self.store.commit([change].into_iter()).remove(0)
    }

    fn append(&self, block: &Block) -> Result<(), StorageError> {
        self.change(Change::Append(block.clone(), AppendKind::Messages))
    }

    fn mark(&self, ledger: u64, marks: Marks) -> Result<(), StorageError> {
        self.change(Change::Mark(LedgerId(ledger), marks))
    }

    fn read(&self, ledger: u64, entry: u64) -> Result<ReadOutcome, StorageError> {
        let request = ReadRequest {
            ledger: LedgerId(ledger),
            from_entry: entry,
            until_entry: entry + 1,
            bytes_max: 0,
            fence: false,
        };
        read(&self.store, &request)
    }

    fn holds(&self, block: &Block) -> bool {
        let start = block.header().start;
        self.read(start.ledger.0, start.first_entry) == Ok(ReadOutcome::Blocks(vec![block.clone()]))
    }

    fn maintain(&mut self) -> Result<bool, StoreError> {
        self.now += Duration::from_secs(20);
        self.maintenance.run(self.now)
    }

    fn settle(&mut self) {
        for _ in 0..5 {
            while self.maintain().unwrap() {}
        }
    }
}

fn cut(disk: &SimulatedDisk, seed: u64) -> SimulatedDisk {
    disk.after_power_cut(&mut StdRng::seed_from_u64(seed))
}

#[test]
fn whatever_was_answered_survives_a_power_cut_at_any_step() {
    for seed in 0..24 {
        let random = &mut StdRng::seed_from_u64(seed);
        let mut disk = SimulatedDisk::new(DISK_BYTES);
        let mut answered: Vec<Block> = Vec::new();
        let (mut trim_answered, mut trim_asked) = (BTreeMap::new(), BTreeMap::new());
        let mut next_entry = 0;
        for _life in 0..6 {
            disk.lose_power_after(random.random_range(1..250));
            if let Ok(mut node) = Node::open(&disk) {
                while disk.has_power() {
                    let ledger = random.random_range(0..3);
                    match random.random_range(0..20) {
                        0 => {
                            let trimmed_to = random.random_range(0..=next_entry);
                            let asked = trim_asked.entry(ledger).or_default();
                            *asked = trimmed_to.max(*asked);
                            if node.mark(ledger, Marks { fenced: false, trimmed_to }).is_ok() {
                                trim_answered.insert(ledger, trimmed_to);
                            }
                        }
                        1..4 => assert!(node.maintain().is_ok() || !disk.has_power(), "seed {seed}"),
                        _ => {
                            let body = vec![next_entry as u8; 1 << random.random_range(0..17)];
                            let group = [0, 1].map(|index| block(ledger, next_entry + index, &body));
                            next_entry += 2;
                            let changes = group.iter().map(|block| Change::Append(block.clone(), AppendKind::Messages));
                            let results = node.store.commit(changes);
                            answered.extend(
                                group.into_iter().zip(results).filter_map(|(b, result)| result.ok().map(|()| b)),
                            );
                        }
                    }
                }
            }
            disk = disk.after_power_cut(random);
            // Checked on a copy, so that the next life also meets an unreplayed journal.
            let (copy, next) = (cut(&disk, 0), cut(&disk, 0));
            disk = next;
            let node = Node::open(&copy).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            for block in &answered {
                let BlockStart { ledger, first_entry, .. } = block.header().start;
                let deleted = node.read(ledger.0, first_entry) == Err(StorageError::Deleted(ledger));
                if Some(&first_entry) < trim_answered.get(&ledger.0) {
                    assert!(deleted, "seed {seed}: a trim was forgotten");
                } else {
                    let may_be_deleted = Some(&first_entry) < trim_asked.get(&ledger.0);
                    assert!(
                        node.holds(block) || (deleted && may_be_deleted),
                        "seed {seed}: lost {ledger}:{first_entry}"
                    );
                }
            }
        }
        assert!(!answered.is_empty());
    }
}

#[test]
fn fences_and_deletions_outlast_restarts_and_clean_up() {
    let disk = SimulatedDisk::new(DISK_BYTES);
    let node = Node::open(&disk).unwrap();
    let fence_then_append =
        [Change::Mark(LedgerId(1), Marks::FENCED), Change::Append(block(1, 0, b"x"), AppendKind::State)];
    assert_eq!(node.store.commit(fence_then_append.into_iter()), [Ok(()), Err(StorageError::Fenced(LedgerId(1)))]);
    node.mark(2, Marks::DELETED).unwrap();

    let disk = cut(&disk, 0);
    Node::open(&disk).unwrap().settle();
    let node = Node::open(&cut(&disk, 1)).unwrap();

    assert_eq!(node.append(&block(1, 0, b"late")), Err(StorageError::Fenced(LedgerId(1))));
    assert_eq!(node.change(Change::Append(block(1, 0, b"copy"), AppendKind::Recovery)), Ok(()));
    assert_eq!(
        node.change(Change::Append(block(2, 0, b"copy"), AppendKind::Recovery)),
        Err(StorageError::Deleted(LedgerId(2)))
    );
}

#[test]
fn after_a_failed_sync_nothing_more_is_acknowledged_and_the_cache_is_distrusted() {
    let disk = SimulatedDisk::new(DISK_BYTES);
    let node = Node::open(&disk).unwrap();
    node.append(&block(1, 0, b"paid")).unwrap();

    disk.fail_next_sync("journal");
    assert!(matches!(node.append(&block(1, 1, b"only in the cache")), Err(StorageError::Failed(_))));
    assert!(matches!(node.append(&block(1, 2, b"a retry would succeed")), Err(StorageError::Failed(_))));
    assert!(node.holds(&block(1, 0, b"paid")));

    drop(node);
    let restarted_without_a_reboot = Node::open(&disk).unwrap();
    assert!(restarted_without_a_reboot.holds(&block(1, 0, b"paid")));
    assert_eq!(restarted_without_a_reboot.read(1, 1), Ok(ReadOutcome::Absent));
}

/// Three groups that only the journal knows of.
fn three_unindexed_groups() -> (SimulatedDisk, [Block; 3]) {
    let disk = SimulatedDisk::new(DISK_BYTES);
    let node = Node::open(&disk).unwrap();
    let blocks = [block(1, 0, b"the first"), block(1, 1, b"the middle"), block(1, 2, b"the last")];
    blocks.iter().for_each(|block| node.append(block).unwrap());
    (cut(&disk, 0), blocks)
}

#[test]
fn a_torn_tail_is_cut_and_stays_cut() {
    let (disk, [first, middle, _]) = three_unindexed_groups();
    assert_eq!(disk.damage_near(b"the last", 0), 1);

    let node = Node::open(&disk).unwrap();
    assert_eq!(node.read(1, 2), Ok(ReadOutcome::Absent));
    node.append(&block(2, 0, b"after")).unwrap();

    let node = Node::open(&cut(&disk, 0)).unwrap();
    assert!(node.holds(&first) && node.holds(&middle) && node.holds(&block(2, 0, b"after")));
    assert_eq!(node.read(1, 2), Ok(ReadOutcome::Absent));
}

#[test]
fn damage_in_the_middle_is_reported_and_never_served_even_after_a_rewrite() {
    let (disk, [first, middle, last]) = three_unindexed_groups();
    disk.damage_near(b"the middle", 0);

    let mut node = Node::open(&disk).unwrap();
    for _ in 0..2 {
        assert_eq!(node.read(1, 1), Ok(ReadOutcome::Damaged(*middle.header())));
        assert!(node.holds(&first) && node.holds(&last));
        node.settle();
    }
    assert_eq!(FileId::list(&disk).unwrap(), [FileId::Ledgers(0)]);
}

#[test]
fn damage_to_the_last_group_is_no_torn_tail_once_a_checkpoint_covers_it() {
    let (disk, [.., last]) = three_unindexed_groups();
    drop(Node::open(&disk).unwrap());
    disk.damage_near(b"the last", 0);
    assert_eq!(Node::open(&disk).unwrap().read(1, 2), Ok(ReadOutcome::Damaged(*last.header())));
}

#[test]
fn a_lost_header_in_the_middle_stops_the_start_until_the_operator_agrees() {
    // Into the block's header, the blocks' checksum, the marks' and the group's header.
    for distance in [-10, -70, -74, -84] {
        let (disk, [first, _, last]) = three_unindexed_groups();
        disk.damage_near(b"the middle", distance);

        assert!(matches!(Node::open(&disk), Err(StoreError::JournalDamaged { .. })), "{distance}");
        let node = Node::on(Arc::new(disk), &StorageConfig { accept_journal_damage: true, ..CONFIG }).unwrap();
        assert!(node.holds(&first) && node.holds(&last));
    }
}

#[test]
fn a_store_without_its_index_or_identity_or_catalogue_is_refused_untouched() {
    for name in ["index", "identity"] {
        let (disk, _) = three_unindexed_groups();
        disk.remove(name).unwrap();
        assert!(matches!(Node::open(&disk), Err(StoreError::Unreadable(missing)) if missing == name));
        assert_eq!(FileId::list(&disk).unwrap().len(), 1);
    }
    let other = StorageConfig { catalogue: 2, ..CONFIG };
    assert!(matches!(Node::on(Arc::new(three_unindexed_groups().0), &other), Err(StoreError::OtherCatalogue)));
}

#[test]
fn survivors_are_rewritten_and_the_rest_of_the_space_comes_back() {
    let disk = SimulatedDisk::new(DISK_BYTES);
    let mut node = Node::open(&disk).unwrap();
    node.settle();
    let empty = disk.used();
    let survivors: Vec<Block> = (0..100).map(|entry| block(1, entry, &[entry as u8; 100])).collect();
    for (entry, survivor) in survivors.iter().enumerate() {
        node.append(survivor).unwrap();
        node.append(&block(2, entry as u64, &[0; 100_000])).unwrap();
    }

    node.mark(2, Marks::DELETED).unwrap();
    node.settle();

    assert!(disk.used() < empty + (1 << 20), "{} of {empty}", disk.used());
    let everything =
        ReadRequest { ledger: LedgerId(1), from_entry: 0, until_entry: 100, bytes_max: 1 << 20, fence: false };
    assert_eq!(read(&node.store, &everything), Ok(ReadOutcome::Blocks(survivors)));
}

/// A node whose next segment will be one that is full of blocks like this one's first two.
fn with_a_spare_segment(disk: &SimulatedDisk) -> Node {
    let mut node = Node::open(disk).unwrap();
    (0..20).for_each(|entry| node.append(&block(1, entry, &[7; 60_000])).unwrap());
    node.mark(1, Marks::DELETED).unwrap();
    node.store.end_segment();
    node.maintain().unwrap();
    assert!(!node.store.spares.is_empty());
    node
}

#[test]
fn a_dead_segment_is_written_over_while_the_journal_is_busy_and_freed_when_it_is_not() {
    let disk = SimulatedDisk::new(DISK_BYTES);
    let (node, fresh) = (with_a_spare_segment(&disk), block(2, 0, b"fresh"));
    let used = disk.used();
    node.append(&fresh).unwrap();
    assert!(node.store.spares.is_empty() && disk.used() == used);
    assert!(Node::open(&cut(&disk, 0)).unwrap().holds(&fresh));

    let [unused, earlier] = [(); 2].map(|()| SimulatedDisk::new(DISK_BYTES));
    let _before_the_cut = with_a_spare_segment(&earlier);
    let with_spare = cut(&earlier, 0);
    for (mut node, disk) in [(Node::open(&with_spare).unwrap(), with_spare), (with_a_spare_segment(&unused), unused)] {
        node.settle();
        let left = disk.list().unwrap();
        assert!(left.iter().all(|name| !name.ends_with("spare")) && disk.used() + (512 << 10) < used, "{left:?}");
    }
}

#[test]
fn older_blocks_under_a_new_header_do_not_pass_for_its_own() {
    let disk = SimulatedDisk::new(DISK_BYTES);
    let node = Node::open(&disk).unwrap();
    // The second block of a group then starts at a page.
    let filler = block(1, 0, &[0; PAGE - 108]);
    for second in [block(2, 0, b"older"), block(3, 0, b"newer"), block(4, 0, b"later")] {
        let changes = [filler.clone(), second].map(|block| Change::Append(block, AppendKind::Messages));
        assert!(node.store.commit(changes.into_iter()).iter().all(Result::is_ok));
    }
    let disk = cut(&disk, 0);
    let file = disk.open(&FileId::list(&disk).unwrap()[0].to_string(), Access::Cached).unwrap();
    let mut older = [0; PAGE];
    file.read_at(PAGE as u64, &mut older).unwrap();
    assert_eq!(Block::decode(older.to_vec().into()), Ok(block(2, 0, b"older")));

    file.write_at(3 * PAGE as u64, &older).unwrap();
    assert!(matches!(Node::open(&disk), Err(StoreError::JournalDamaged { .. })));
}

#[test]
fn a_full_disk_refuses_messages_but_takes_what_empties_it() {
    for filled_by_another_program in [false, true] {
        let disk = SimulatedDisk::new(DISK_BYTES);
        let mut node = Node::open(&disk).unwrap();
        let message = |entry| block(1, entry, &[7; 200_000]);
        let stored = (0..).take_while(|&entry| node.append(&message(entry)).is_ok()).count() as u64;
        assert_eq!(node.append(&message(stored)), Err(StorageError::Full));
        if filled_by_another_program {
            disk.fill();
            drop(node);
            node = Node::open(&disk).unwrap();
        }

        assert!((0..stored).all(|entry| node.holds(&message(entry))));
        node.change(Change::Append(block(2, 0, b"acknowledged"), AppendKind::State)).unwrap();
        node.mark(1, Marks { fenced: false, trimmed_to: stored / 2 }).unwrap();
        node.settle();

        assert_eq!(node.append(&message(stored)), Ok(()));
    }
}

#[test]
fn a_real_folder_keeps_blocks_of_every_size_through_a_rewrite() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Node::on(Arc::new(Folder::open(folder.path()).unwrap()), &CONFIG).unwrap();
    let blocks: Vec<Block> =
        (0..22).map(|entry| block(entry % 9, entry, &vec![entry as u8; (1 << entry) + 1])).collect();
    let node = open();
    blocks.iter().for_each(|block| node.append(block).unwrap());
    drop(node);

    let mut node = open();
    assert!(blocks.iter().all(|block| node.holds(block)));
    node.settle();
    assert_eq!(FileId::list(&*node.store.disk).unwrap(), [FileId::Ledgers(0)]);
    assert!(blocks.iter().all(|block| node.holds(block)));
}

#[test]
fn a_file_is_not_cut_short_under_a_read_that_has_begun() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Node::on(Arc::new(Folder::open(folder.path()).unwrap()), &CONFIG).unwrap();
    let large = block(1, 0, &vec![7; 5 << 20]);
    open().append(&large).unwrap();
    let mut node = open();
    let store = node.store.clone();
    let request = ReadRequest { ledger: LedgerId(1), from_entry: 0, until_entry: 1, bytes_max: 0, fence: false };
    let (reading, located) = (store.reading.read(), store.locate(&request).unwrap());
    node.mark(1, Marks::DELETED).unwrap();

    let maintenance = std::thread::spawn(move || node.settle());
    while !store.reading.is_locked_exclusive() && !maintenance.is_finished() {
        std::thread::yield_now();
    }
    let is_whole =
        |_: &_, bytes: bytes::Bytes| if bytes == large.bytes() { Ok(true) } else { panic!("it was cut short") };
    read_stored(&*store.disk, &located, is_whole).unwrap();
    drop(reading);
    maintenance.join().unwrap();
    assert!(!FileId::list(&*store.disk).unwrap().contains(&located[0].file));
}
