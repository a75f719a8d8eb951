//! Holds the index against a plain map, through saves and crashes.

use std::collections::{BTreeSet, HashMap};

use proptest::prelude::*;
use prost::Message;

use super::*;

#[derive(Debug, Clone)]
enum Step {
    /// A count, and the longest delay.
    Publish(u64, u64),
    Wait(u64),
    Cancel(u64),
    Cut,
    Seal,
    Save {
        is_whole: bool,
    },
    Crash,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => (1..900u64, 1..60_000u64).prop_map(|(count, delay)| Step::Publish(count, delay)),
        4 => (0..9_000u64).prop_map(Step::Wait),
        1 => any::<u64>().prop_map(Step::Cancel),
        2 => Just(Step::Cut),
        3 => Just(Step::Seal),
        3 => any::<bool>().prop_map(|is_whole| Step::Save { is_whole }),
        1 => Just(Step::Crash),
    ]
}

#[derive(Default)]
struct Bench {
    delays: Delays,
    now: Timestamp,
    log: Vec<Item>,
    cancelled: BTreeSet<Offset>,
    ledgers: HashMap<LedgerId, Vec<Vec<u8>>>,
    unsealed: Option<Run>,
    records: Vec<(Vec<u8>, bool)>,
}

impl Bench {
    fn save(&mut self, is_whole: bool) {
        let record = if is_whole { self.delays.take_whole() } else { self.delays.take_changes() };
        self.records.extend(record.into_iter().flat_map(|it| vec![(it.encode_to_vec(), is_whole); 2]));
        self.delays.spent.drain(..).for_each(|ledger| self.ledgers.get_mut(&ledger).unwrap().clear());
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Publish(count, delay) => {
                for offset in (self.log.len() as u64..).take(count as usize) {
                    let item = *self.log.push_mut((Timestamp(self.now.0 + 1 + offset * 7919 % delay), offset));
                    self.delays.add(item, self.now);
                }
            }
            Step::Wait(millis) => self.now.0 += millis,
            Step::Cancel(lot) => {
                let offset = lot % (self.log.len() as u64 + 1);
                self.cancelled.extend(self.delays.cancel(offset).then_some(offset));
                self.save(false);
            }
            Step::Cut => {
                let ledger = LedgerId(self.ledgers.len() as u64);
                let (run, chunks) = self.delays.cut_run(ledger, self.now).unzip();
                self.ledgers.insert(ledger, chunks.iter().flatten().map(Chunk::to_bytes).collect());
                self.unsealed = run;
            }
            Step::Seal => self.unsealed.take().into_iter().for_each(|run| self.delays.add_run(run)),
            Step::Save { is_whole } => self.save(is_whole),
            Step::Crash => {
                (self.delays, self.unsealed) = Default::default();
                for (bytes, is_whole) in &self.records {
                    self.delays.restore(DelaysRecord::decode(&bytes[..]).unwrap(), *is_whole).unwrap();
                }
                self.log.iter().for_each(|item| self.delays.add(*item, self.now));
            }
        }
        while self.delays.next_alarm().is_some_and(|time| time <= self.now) {
            self.delays.release(self.now);
            for run in &mut self.delays.runs {
                if let Some(chunk) = run.start_read(self.now) {
                    run.finish_read(Chunk::read(&self.ledgers[&run.ledger][chunk as usize]));
                }
            }
        }
        let pending = self.log.iter().filter(|(due, offset)| *due > self.now && !self.cancelled.contains(offset));
        assert_eq!(self.delays.pending, pending.map(|(_, offset)| *offset).collect());
        assert_eq!(self.delays.cancelled, self.cancelled.iter().collect());
    }
}

proptest! {
    #![proptest_config(crate::seeded(40))]

    #[test]
    fn entries_are_pending_until_they_are_due_and_no_longer(steps in prop::collection::vec(step(), 0..50)) {
        let mut bench = Bench::default();
        steps.into_iter().chain([Step::Wait(60_001)]).for_each(|step| bench.take(step));
        assert!(bench.delays.runs.is_empty());
    }
}

#[test]
fn the_times_of_distant_entries_leave_memory() {
    let (mut delays, year) = (Delays::default(), Timestamp(0).after(Duration::from_hours(365 * 24)));
    for offset in 0..5 * RUN_ITEMS as u64 {
        delays.add((Timestamp(year.0 + offset % 1000), offset), Timestamp(0));
        if delays.wants_run() {
            let (run, _) = delays.cut_run(LedgerId(offset), Timestamp(0)).unwrap();
            delays.add_run(run);
        }
    }
    assert_eq!((delays.fresh.len(), delays.runs.len(), delays.pending.len()), (0, 5, 5 * RUN_ITEMS as u64));
    assert!(delays.take_whole().unwrap().encoded_len() < 1000);
}

#[test]
fn version_one_of_a_chunk_still_opens() {
    let stored = b"\x01\x0a\x08\x0a\x02\x0a\x04\x12\x02\x12\x0b";
    assert_eq!(Chunk::last_of(vec![(Timestamp(7), 3), (Timestamp(5), 9)]).to_bytes(), stored);
    assert_eq!(Chunk::read(stored).unwrap().to_bytes(), stored);
}
