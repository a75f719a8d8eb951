//! A lane's acknowledgements, from the client's command until the owner's answer.

use std::collections::{BTreeMap, VecDeque};

use geminga_protocol::{MessageId, Position};
use geminga_rpc::{AckError, AckKind, Acknowledgement};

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
    /// One for each position if the client asked for receipts, and otherwise none.
    tags: Vec<T>,
}

impl<T> AckBatch<T> {
    /// Pairs each position with its answer.
    pub(crate) fn answers(
        self,
        partition: Option<u32>,
        refused: Vec<(usize, AckError)>,
    ) -> impl Iterator<Item = (Position, AckAnswer<T>)> {
        let (mut tags, mut refused) = (self.tags.into_iter(), refused.into_iter().peekable());
        self.positions.into_iter().enumerate().map(move |(index, position)| {
            let refusal = refused.next_if(|(refused_index, _)| *refused_index == index);
            let refusal = refusal.map(|(_, cause)| AckRefusal { id: MessageId::new(position, partition), cause });
            (position, AckAnswer { tag: tags.next(), result: refusal.map_or(Ok(()), Err) })
        })
    }
}

pub(crate) struct Acks<T> {
    unsent: VecDeque<AckBatch<T>>,
    sent: BTreeMap<u64, AckBatch<T>>,
    last_id: u64,
}

impl<T> Acks<T> {
    pub(crate) fn new() -> Self {
        Self { unsent: VecDeque::new(), sent: BTreeMap::new(), last_id: 0 }
    }

    pub(crate) fn push(&mut self, kind: AckKind, position: Position, tag: Option<T>) {
        match self.unsent.back_mut().filter(|batch| batch.kind == kind && batch.tags.is_empty() == tag.is_none()) {
            Some(batch) => {
                batch.positions.push(position);
                batch.tags.extend(tag);
            }
            None => self.unsent.push_back(AckBatch { kind, positions: vec![position], tags: Vec::from_iter(tag) }),
        }
    }

    pub(crate) fn next_to_send(&mut self) -> Option<Acknowledgement> {
        let batch = self.unsent.pop_front()?;
        self.last_id += 1;
        let (id, confirm) = (self.last_id, !batch.tags.is_empty());
        let command = Acknowledgement { id, kind: batch.kind, positions: batch.positions.clone(), confirm };
        self.sent.insert(id, batch);
        Some(command)
    }

    pub(crate) fn take_answered(&mut self, id: u64) -> Option<AckBatch<T>> {
        self.sent.remove(&id)
    }

    /// The owner will answer no more. An ack can safely be made twice.
    pub(crate) fn resend(&mut self) {
        while let Some((_, batch)) = self.sent.pop_last() {
            self.unsent.push_front(batch);
        }
    }
}
