//! Turns what a dispatcher decides into deliveries, from the entries in a subscription's buffer.

use std::{collections::BTreeMap, sync::Arc};

use geminga_protocol::{ChunkedId, Entry, KeySlot};
use geminga_rpc::{Delivery, History};
use geminga_sharing::Amount;

use crate::{
    AttachmentId, Offset,
    buffer::{Buffer, Page},
    cursor::Cursor,
    delays::Delays,
    dispatch::{Cost, Outlet},
};

/// Deliveries are copied out of their blocks if those are this many times their size. A slow consumer would
/// otherwise keep far more memory alive than its credit.
const SPARSE_RATIO: u64 = 4;

/// What a subscription may send in one turn, and what came of that. The last entry may go beyond it.
#[derive(Default)]
pub(crate) struct Outflow {
    pub(crate) allowed: Amount,
    pub(crate) sent: Amount,
    pub(crate) wants_more: bool,
}

/// One run of the dispatcher over the buffer.
pub(super) struct Pass<'a> {
    cursor: &'a Cursor,
    delays: &'a Delays,
    isolates_suspects: bool,
    outflow: &'a mut Outflow,
    buffer: &'a Buffer,
    /// The page last used, which nearly always holds the next entry too.
    page: Option<&'a Page>,
    pub(super) wanted: Option<Offset>,
    pub(super) parcels: BTreeMap<AttachmentId, Parcel>,
    /// What it has sent, for a caller that wants to know.
    pub(super) sent: Option<Vec<Offset>>,
}

/// What one pass has for one consumer.
#[derive(Default)]
pub(super) struct Parcel {
    pub(super) rewound: bool,
    pub(super) deliveries: Vec<Delivery>,
    pub(super) entry_bytes: u64,
    pub(super) messages: u64,
    page_bytes: u64,
    last_page: Option<Offset>,
}

impl Parcel {
    pub(super) fn into_deliveries(mut self) -> Vec<Delivery> {
        if self.page_bytes > SPARSE_RATIO * self.entry_bytes {
            for entry in self.deliveries.iter_mut().filter_map(|delivery| delivery.entry.as_mut()) {
                *entry = entry.detached();
            }
        }
        self.deliveries
    }
}

impl<'a> Pass<'a> {
    pub(super) fn new(
        cursor: &'a Cursor,
        delays: &'a Delays,
        buffer: &'a Buffer,
        isolates_suspects: bool,
        outflow: &'a mut Outflow,
    ) -> Self {
        Self {
            cursor,
            delays,
            isolates_suspects,
            outflow,
            buffer,
            page: None,
            wanted: None,
            parcels: BTreeMap::new(),
            sent: None,
        }
    }

    fn page(&mut self, offset: Offset) -> Option<&'a Page> {
        if !self.page.is_some_and(|page| page.offsets.contains(&offset)) {
            self.page = self.buffer.find(offset).map(Arc::as_ref);
        }
        if self.page.is_none() {
            self.wanted = Some(self.wanted.map_or(offset, |wanted| wanted.min(offset)));
        }
        self.page
    }
}

impl Outlet for Pass<'_> {
    fn key_slot(&mut self, offset: Offset) -> Option<KeySlot> {
        Some(self.page(offset)?.get(offset).1.map_or_else(KeySlot::keyless, |entry| entry.key_slot()))
    }

    fn chunk_of(&mut self, offset: Offset) -> Option<Option<ChunkedId>> {
        Some(self.page(offset)?.shape(offset).chunk_of())
    }

    fn send(&mut self, consumer: AttachmentId, offset: Offset) -> Option<Cost> {
        if !self.outflow.sent.is_below(self.outflow.allowed) {
            self.outflow.wants_more = true;
            return None;
        }
        let page = self.page(offset)?;
        let (position, entry) = page.get(offset);
        let (shape, attempts, is_suspect) =
            (page.shape(offset), self.cursor.attempts(offset), self.cursor.is_suspect(offset));
        let history = History {
            due: self.delays.all.contains(offset).then(|| entry.map(Entry::due).unwrap_or_default()),
            is_last_due: false,
            is_doubted: is_suspect && attempts.is_none_or(|it| !it.is_proven),
            is_suspect: is_suspect && self.isolates_suspects,
        };
        let redeliveries = attempts.map_or(0, |it| it.failures);
        let acked = self.cursor.acked_part(offset).map(|acked| Box::new(acked.within(shape.messages())));
        let delivery = Delivery { position, redeliveries, entry: entry.cloned(), shape, acked, history };
        self.sent.iter_mut().for_each(|sent| sent.push(offset));
        let cost = Cost { permits: delivery.permits(), bytes: delivery.cost() };
        let parcel = self.parcels.entry(consumer).or_default();
        parcel.messages += u64::from(cost.permits);
        parcel.deliveries.push(delivery);
        let bytes = entry.map_or(0, |entry| entry.bytes().len() as u64);
        parcel.entry_bytes += bytes;
        self.outflow.sent.add(cost.permits.into(), bytes);
        if parcel.last_page.replace(page.offsets.start) != Some(page.offsets.start) {
            parcel.page_bytes += page.bytes as u64;
        }
        Some(cost)
    }

    fn rewind(&mut self, consumer: AttachmentId) {
        self.parcels.entry(consumer).or_default().rewound = true;
    }
}
