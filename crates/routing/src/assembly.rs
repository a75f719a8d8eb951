//! Joins chunks into messages, and remembers which entries each such message stands for.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use bytes::Bytes;
use geminga_protocol::{ChunkedId, EXPANDED_BYTES_MAX, Position, proto::MessageMetadata};
use tokio::time::Instant;

use crate::{Unreadable, held::Place};

/// How long a consumer that could take a message's next chunk waits for it.
pub(crate) const PATIENCE: Duration = Duration::from_mins(1);
const OPEN_MAX: usize = 1024;
const FINISHED_REMEMBERED: usize = 64;
const JOINED_BEFORE_PRUNING: usize = 4096;
/// What a chunk costs beside its payload.
const CHUNK_OVERHEAD_BYTES: usize = 96;

/// The lane, the id and the publish time. A producer that starts again under its name uses its ids again.
type Key = (usize, ChunkedId, u64);

struct Assembly {
    /// By index. They are empty once the message has proved too large.
    pieces: BTreeMap<i32, Bytes>,
    /// A chunk that its producer sent twice has two.
    positions: BTreeSet<Position>,
    bytes: usize,
    is_too_large: bool,
    last_arrival: Instant,
}

pub(crate) enum Progress {
    Unfinished,
    /// A copy of a chunk of a message that is finished.
    Surplus,
    /// The message has the id of this place.
    Finished(Place, Result<Bytes, Unreadable>),
}

#[derive(Default)]
pub(crate) struct Assemblies {
    open: BTreeMap<Key, Assembly>,
    bytes: usize,
    finished: VecDeque<(Key, Position)>,
    /// The other chunks of each message that the client was given.
    joined: BTreeMap<Place, Vec<Position>>,
    joined_after_pruning: usize,
}

impl Assemblies {
    pub(crate) fn add(
        &mut self,
        (lane, position): Place,
        of: ChunkedId,
        metadata: &MessageMetadata,
        piece: &[u8],
    ) -> Progress {
        let key = (lane, of, metadata.publish_time);
        if self.finished.iter().any(|(finished, last)| *finished == key && *last < position) {
            return Progress::Surplus;
        }
        let now = Instant::now();
        let assembly = self.open.entry(key).or_insert_with(|| {
            let (pieces, positions, bytes, is_too_large) = Default::default();
            Assembly { pieces, positions, bytes, is_too_large, last_arrival: now }
        });
        assembly.last_arrival = now;
        assembly.positions.insert(position);
        if !assembly.pieces.contains_key(&metadata.chunk_index()) {
            let cost = CHUNK_OVERHEAD_BYTES + piece.len();
            assembly.is_too_large |= self.bytes + cost > EXPANDED_BYTES_MAX;
            let (piece, cost) = if assembly.is_too_large { (&[][..], 0) } else { (piece, cost) };
            // A slice would keep its whole block in memory.
            assembly.pieces.insert(metadata.chunk_index(), Bytes::copy_from_slice(piece));
            (assembly.bytes, self.bytes) = (assembly.bytes + cost, self.bytes + cost);
        }
        let is_whole = assembly.pieces.len() >= metadata.chunk_count() as usize;
        let Some((place, assembly)) = is_whole.then(|| self.close(key)).flatten() else { return Progress::Unfinished };
        self.finished.push_front((key, place.1));
        self.finished.truncate(FINISHED_REMEMBERED);
        Progress::Finished(
            place,
            match assembly.is_too_large {
                true => Err(Unreadable::ChunksTooLarge),
                false => Ok(Vec::from_iter(assembly.pieces.into_values()).concat().into()),
            },
        )
    }

    fn close(&mut self, key: Key) -> Option<(Place, Assembly)> {
        let mut assembly = self.open.remove(&key)?;
        self.bytes -= assembly.bytes;
        let place = (key.0, assembly.positions.pop_last()?);
        self.joined.insert(place, std::mem::take(&mut assembly.positions).into_iter().collect());
        Some((place, assembly))
    }

    /// When a consumer that has had room since then would give a message up.
    pub(crate) fn deadline(&self, has_room_since: Instant) -> Option<Instant> {
        Some(self.open.values().map(|assembly| assembly.last_arrival).min()?.max(has_room_since) + PATIENCE)
    }

    /// Gives up the message that has waited longest, if that is too long or too many wait.
    pub(crate) fn give_up(&mut self, has_room_since: Option<Instant>) -> Option<Place> {
        let is_late = || has_room_since.and_then(|since| self.deadline(since)).is_some_and(|it| it <= Instant::now());
        let oldest = || self.open.iter().min_by_key(|(_, assembly)| assembly.last_arrival).map(|(key, _)| *key);
        let key = (self.open.len() > OPEN_MAX || is_late()).then(oldest)??;
        Some(self.close(key)?.0)
    }

    /// The other chunks of the message that has the id of this place.
    pub(crate) fn others(&self, (lane, position): Place) -> impl Iterator<Item = Place> {
        self.joined.get(&(lane, position)).into_iter().flatten().map(move |other| (lane, *other))
    }

    pub(crate) fn forget(&mut self, place: Place) {
        self.joined.remove(&place);
    }

    pub(crate) fn forget_lane(&mut self, lane: usize) {
        self.bytes -=
            self.open.extract_if(.., |key, _| key.0 == lane).map(|(_, assembly)| assembly.bytes).sum::<usize>();
        self.finished.retain(|(key, _)| key.0 != lane);
        self.joined.retain(|place, _| place.0 != lane);
    }

    /// Forgets, now and then, the messages that the client no longer holds.
    pub(crate) fn prune(&mut self, is_held: impl Fn(Place) -> bool) {
        if self.joined.len() > JOINED_BEFORE_PRUNING + 2 * self.joined_after_pruning {
            self.joined.retain(|place, _| is_held(*place));
            self.joined_after_pruning = self.joined.len();
        }
    }

    /// The chunks before a place whose messages end after it.
    pub(crate) fn reaching_past(&self, (lane, end): Place) -> BTreeSet<Position> {
        let open = self.open.iter().filter(|((its_lane, ..), _)| *its_lane == lane).flat_map(|(_, it)| &it.positions);
        let later = self.joined.range((lane, end.advanced(1))..).take_while(|((its_lane, _), _)| *its_lane == lane);
        open.chain(later.flat_map(|(_, others)| others)).copied().filter(|position| *position < end).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(assemblies: &mut Assemblies, entry: u64, message: u64, index: i32, piece: &str) -> Option<(u64, Bytes)> {
        let metadata = MessageMetadata { chunk_index: Some(index), chunk_count: Some(2), ..MessageMetadata::default() };
        match assemblies.add((0, Position::new(1, entry)), ChunkedId(message), &metadata, piece.as_bytes()) {
            Progress::Finished((_, position), payload) => Some((position.entry, payload.unwrap())),
            Progress::Unfinished => None,
            Progress::Surplus => Some((entry, "surplus".into())),
        }
    }

    #[test]
    fn interleaved_and_repeated_chunks_make_each_message_once() {
        let (mut all, at) = (Assemblies::default(), |entry| (0, Position::new(1, entry)));
        assert_eq!(
            [add(&mut all, 0, 7, 0, "a"), add(&mut all, 1, 8, 0, "x"), add(&mut all, 2, 7, 0, "a")],
            [None, None, None]
        );
        assert_eq!(add(&mut all, 3, 7, 1, "b"), Some((3, "ab".into())));
        assert_eq!(add(&mut all, 4, 7, 1, "b"), Some((4, "surplus".into())));
        assert_eq!(add(&mut all, 5, 8, 1, "y"), Some((5, "xy".into())));
        assert_eq!(Vec::from_iter(all.others(at(3))), [at(0), at(2)]);
        assert_eq!(Vec::from_iter(all.reaching_past(at(3))), [at(1).1]);
        assert_eq!(all.bytes, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_message_is_given_up_only_after_a_minute_with_room_for_it() {
        let mut all = Assemblies::default();
        add(&mut all, 0, 7, 0, "a");
        tokio::time::advance(2 * PATIENCE).await;
        let room_since = Some(Instant::now());
        assert_eq!((all.give_up(None), all.give_up(room_since)), (None, None));
        tokio::time::advance(PATIENCE).await;
        assert_eq!(all.give_up(room_since), Some((0, Position::new(1, 0))));
    }
}
