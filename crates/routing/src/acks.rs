//! A lane's acknowledgements, from the client's command until the owner has saved them.

use std::collections::{BTreeMap, VecDeque};

use geminga_protocol::{BatchAcks, MessageId, Position};
use geminga_rpc::{AckError, AckKind, Acknowledgement};

/// Past this, the oldest acks are left to the owner that has them.
const UNSAVED_MAX: usize = 1 << 17;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("message {id}: {cause}")]
pub struct AckRefusal {
    pub id: MessageId,
    pub cause: AckError,
}

/// Comes for each command that had a tag, and for each that was refused.
#[derive(Debug)]
pub struct AckAnswer<T> {
    pub tag: Option<T>,
    pub result: Result<(), AckRefusal>,
}

pub(crate) struct AckBatch<T> {
    pub(crate) kind: AckKind,
    pub(crate) positions: Vec<Position>,
    /// For batches that are acknowledged only in part, by their index among the positions.
    parts: BTreeMap<usize, BatchAcks>,
    /// One for each position if the client asked for receipts, and otherwise none.
    tags: Vec<T>,
    /// An earlier owner may have applied it, and then deleted its messages.
    pub(crate) is_resent: bool,
    /// It is sent again only to be saved.
    pub(crate) is_answered: bool,
}

impl<T> AckBatch<T> {
    /// The position before which each ack covers everything, if it is cumulative.
    fn ends(&self) -> impl Iterator<Item = Position> {
        let is_whole = |index| !self.parts.contains_key(&index);
        self.positions.iter().enumerate().map(move |(index, position)| position.advanced(is_whole(index).into()))
    }

    /// Pairs each of [`Self::ends`] with its answer.
    pub(crate) fn answers(
        self,
        partition: Option<u32>,
        refused: Vec<(usize, AckError)>,
    ) -> impl Iterator<Item = (Position, AckAnswer<T>)> {
        let (mut tags, mut refused) = (self.tags.into_iter(), refused.into_iter().peekable());
        self.positions.into_iter().enumerate().map(move |(index, position)| {
            let refusal = refused.next_if(|(refused_index, _)| *refused_index == index);
            let refusal = refusal.map(|(_, cause)| AckRefusal { id: MessageId::new(position, partition), cause });
            (
                position.advanced((!self.parts.contains_key(&index)).into()),
                AckAnswer { tag: tags.next(), result: refusal.map_or(Ok(()), Err) },
            )
        })
    }
}

pub(crate) struct Acks<T> {
    unsent: VecDeque<AckBatch<T>>,
    sent: BTreeMap<u64, AckBatch<T>>,
    /// Answered, by id.
    unsaved: VecDeque<(u64, AckBatch<T>)>,
    unsaved_count: usize,
    last_id: u64,
}

impl<T> Acks<T> {
    pub(crate) fn new() -> Self {
        Self { unsent: VecDeque::new(), sent: BTreeMap::new(), unsaved: VecDeque::new(), unsaved_count: 0, last_id: 0 }
    }

    pub(crate) fn push(&mut self, kind: AckKind, position: Position, part: Option<BatchAcks>, tag: Option<T>) {
        match self
            .unsent
            .back_mut()
            .filter(|batch| !batch.is_resent && batch.kind == kind && batch.tags.is_empty() == tag.is_none())
        {
            Some(batch) => {
                batch.parts.extend(part.map(|part| (batch.positions.len(), part)));
                batch.positions.push(position);
                batch.tags.extend(tag);
            }
            None => self.unsent.push_back(AckBatch {
                kind,
                positions: vec![position],
                parts: part.into_iter().enumerate().collect(),
                tags: Vec::from_iter(tag),
                is_resent: false,
                is_answered: false,
            }),
        }
    }

    pub(crate) fn next_to_send(&mut self) -> Option<Acknowledgement> {
        let batch = self.unsent.pop_front()?;
        self.last_id += 1;
        let (id, confirm) = (self.last_id, !batch.tags.is_empty());
        let command = Acknowledgement {
            id,
            kind: batch.kind,
            positions: batch.positions.clone(),
            parts: batch.parts.clone(),
            confirm,
        };
        self.sent.insert(id, batch);
        Some(command)
    }

    /// Unless the answer itself means that it is saved, a durable subscription's ack is kept until that is said.
    pub(crate) fn take_answered(
        &mut self,
        id: u64,
        is_durable: bool,
        refused: &[(usize, AckError)],
    ) -> Option<AckBatch<T>> {
        let batch = self.sent.remove(&id)?;
        if is_durable && batch.tags.is_empty() && batch.kind != AckKind::Check {
            let is_accepted = |index: &usize| refused.binary_search_by_key(index, |(index, _)| *index).is_err();
            let accepted = || (0..batch.positions.len()).filter(is_accepted);
            let parts = accepted().enumerate().filter_map(|(new, old)| Some((new, batch.parts.get(&old)?.clone())));
            let (positions, parts) = (accepted().map(|index| batch.positions[index]).collect(), parts.collect());
            let kept =
                AckBatch { kind: batch.kind, positions, parts, tags: Vec::new(), is_resent: true, is_answered: true };
            self.unsaved_count += self.unsaved.push_back_mut((id, kept)).1.positions.len();
            self.forget_saved(0);
        }
        Some(batch)
    }

    pub(crate) fn forget_saved(&mut self, through: u64) {
        let is_over = |count| count > UNSAVED_MAX;
        while let Some((_, batch)) = self.unsaved.pop_front_if(|(id, ..)| *id <= through || is_over(self.unsaved_count))
        {
            self.unsaved_count -= batch.positions.len();
        }
    }

    /// The owner will answer and save no more. An ack can safely be made twice.
    pub(crate) fn resend(&mut self) {
        while let Some((_, batch)) = self.sent.pop_last() {
            self.unsent.push_front(AckBatch { is_resent: true, ..batch });
        }
        while let Some((_, batch)) = self.unsaved.pop_back() {
            self.unsent.push_front(batch);
        }
        self.unsaved_count = 0;
    }

    /// The entries that the next owner will be told are acknowledged, each on its own.
    pub(crate) fn unsent_whole(&self) -> impl Iterator<Item = Position> {
        let individual = self.unsent.iter().filter(|batch| batch.kind == AckKind::Individual);
        let whole = individual.flat_map(|batch| batch.positions.iter().zip(batch.ends()).filter(|(at, end)| *at < end));
        whole.map(|(position, _)| *position)
    }

    /// The positions before which it will be told that everything is.
    pub(crate) fn unsent_ends(&self) -> impl Iterator<Item = Position> {
        self.unsent.iter().filter(|batch| batch.kind == AckKind::Cumulative).flat_map(AckBatch::ends)
    }
}
