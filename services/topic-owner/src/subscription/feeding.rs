//! Takes entries into a subscription's buffer, and sends them on.
//!
//! Invariant: a page is screened before it enters the buffer, so a dispatcher never sees what a filter leaves out.

use std::{ops::Range, sync::Arc};

use geminga_protocol::{Entry, Shape, Sifted, SubscriptionName, Timestamp, proto::MessageMetadata};
use geminga_rpc::ConsumerEvent;

use super::{
    Reading, Serving, Subscription,
    pass::{Outflow, Pass},
};
use crate::{Offset, buffer::Page, delays::Delays, dispatch::Backlog};

/// What a subscription of a non-persistent topic keeps for consumers that have no room just now.
const TRANSIENT_BYTES_MAX: usize = 2 << 20;
/// With this many entries resting or doomed, each of which takes memory, no new one is sent.
const WITHHELD_MAX: u64 = 200_000;
/// A due entry with another this near is read together with what follows it.
const NEAR_ENTRIES: u64 = 16;

/// The topic, as its subscriptions see it.
pub(crate) struct Log<'a> {
    pub(crate) end: Offset,
    pub(crate) delays: &'a Delays,
    pub(crate) is_persistent: bool,
    pub(crate) time: Timestamp,
}

/// What a subscription needs read before it can go on.
pub(crate) struct Wanted {
    pub(crate) offset: Offset,
    pub(crate) capacity: usize,
    /// It has come due on its own, so what follows it is not likely to be wanted.
    pub(crate) is_alone: bool,
}

fn is_for_another(entry: &Entry, name: &SubscriptionName) -> bool {
    let mut metadata = MessageMetadata::default();
    entry.read(&mut metadata).is_ok() && metadata.only_for.is_some_and(|it| it.subscription != name.as_str())
}

impl Subscription {
    fn sift(&self, name: &SubscriptionName, page: &Page, (offset, entry, shape): (Offset, &Entry, Shape)) -> Sifted {
        match &self.rules.filter {
            _ if self.looks_back.is_some_and(|(start, time)| offset < start && entry.due() <= time) => Sifted::Nothing,
            _ if page.may_name_recipients && is_for_another(entry, name) => Sifted::Nothing,
            Some(filter) => entry.sift(shape, |labels| filter.selects(labels)),
            None => Sifted::All,
        }
    }

    /// Acknowledges what is not for this subscription, and answers with the page as its consumers see it.
    fn screen(&mut self, name: &SubscriptionName, page: &Arc<Page>) -> Arc<Page> {
        let looks_back = self.looks_back.is_some_and(|(start, _)| page.offsets.start < start);
        if self.rules.filter.is_none() && !page.may_name_recipients && !looks_back {
            return page.clone();
        }
        let (mut skipped, mut smaller) = (Vec::<Range<Offset>>::new(), Vec::new());
        for found @ (offset, ..) in page.entries().filter(|(offset, ..)| !self.cursor.is_acked(*offset)) {
            match (self.sift(name, page, found), skipped.last_mut()) {
                (Sifted::All, _) => {}
                (Sifted::Some(entry), _) => smaller.push((offset, entry)),
                (Sifted::Nothing, Some(run)) if run.end == offset => run.end += 1,
                (Sifted::Nothing, _) => skipped.push(offset..offset + 1),
            }
        }
        for run in skipped {
            self.filtered += if self.rules.filter.is_some() { run.end - run.start } else { 0 };
            self.acknowledge(run);
        }
        if smaller.is_empty() { page.clone() } else { Arc::new(page.replacing(smaller)) }
    }

    /// Keeps newly confirmed entries if dispatch will reach them without a read. Answers whether they may
    /// change anything, which they do not for consumers that have stopped reading.
    pub(crate) fn offer(&mut self, name: &SubscriptionName, page: &Arc<Page>, is_persistent: bool) -> bool {
        let Some(Serving { dispatcher, buffer, .. }) = &self.serving else { return false };
        let follows_on = || buffer.has_room(page.bytes) && buffer.find(page.offsets.start - 1).is_some();
        let is_kept = !is_persistent || dispatcher.reach(&self.cursor).end >= page.offsets.start || follows_on();
        let matters = is_kept || dispatcher.has_credit();
        let pages = is_kept.then(|| [self.screen(name, page)]);
        if let Some((Serving { buffer, .. }, pages)) = self.serving.as_mut().zip(pages) {
            if is_persistent { buffer.add(&pages) } else { buffer.keep(&pages) }
        }
        matters
    }

    pub(crate) fn finish_read(&mut self, name: &SubscriptionName, pages: &[Arc<Page>]) {
        let wanted = if self.serving.is_some() { pages } else { &[] };
        let screened = Vec::from_iter(wanted.iter().map(|page| self.screen(name, page)));
        if let Some(serving) = &mut self.serving {
            serving.reading = None;
            serving.buffer.add(&screened);
        }
    }

    /// Sends what it can. The caller answers a `Wanted` with [`Self::finish_read`].
    pub(crate) fn dispatch(&mut self, log: &Log<'_>, outflow: &mut Outflow) -> Option<Wanted> {
        let wanted = self.pass(log, outflow);
        if self.start_round(log) { wanted.or(self.pass(log, outflow)) } else { wanted }
    }

    fn start_round(&mut self, log: &Log<'_>) -> bool {
        let Some(Serving { dispatcher, reading, .. }) =
            self.serving.as_ref().filter(|_| !self.rounds.waiting.is_empty())
        else {
            return false;
        };
        let has_new = dispatcher.reach(&self.cursor).end < log.end;
        let round = self.rounds.next(*reading == Some(Reading::Back), has_new, log.time);
        round.map(|offsets| self.release(offsets)).is_some()
    }

    fn pass(&mut self, log: &Log<'_>, outflow: &mut Outflow) -> Option<Wanted> {
        let (Serving { dispatcher, consumers, buffer, reading }, delays) =
            (self.serving.as_mut()?, log.delays.seen(self.obeys_delays));
        let barrier = self.retries.first_barrier().filter(|_| dispatcher.kind().is_single_active());
        let limit = (self.retries.withheld.len() >= WITHHELD_MAX).then(|| dispatcher.reach(&self.cursor).end);
        let withheld = &[&delays.pending, &self.retries.withheld, &self.rounds.waiting];
        let backlog = Backlog {
            cursor: &self.cursor,
            withheld,
            end: barrier.into_iter().chain(limit).fold(log.end, Offset::min),
        };
        let mut pass = Pass::new(&self.cursor, delays, buffer, self.rules.dead_letters.is_some(), outflow);
        pass.sent = (!log.is_persistent).then(Vec::new);
        dispatcher.dispatch(&backlog, &mut pass);
        let (Pass { wanted, parcels, sent, .. }, reach) = (pass, dispatcher.reach(&self.cursor));
        for (id, mut parcel) in parcels {
            let Some(consumer) = consumers.get_mut(&id) else { continue };
            if parcel.rewound {
                consumer.events.send(ConsumerEvent::Rewound);
            }
            let Some(last) = parcel.deliveries.last_mut() else { continue };
            last.history.is_last_due = last.history.due.is_some()
                && reach.start >= log.end
                && self.rounds.waiting.is_empty()
                && delays.current_until(log.time) == log.time;
            for meter in [&mut consumer.delivered, &mut self.delivered] {
                meter.add(log.time, parcel.messages, parcel.entry_bytes);
            }
            (self.last_consumed, consumer.last.consumed) = (log.time, log.time);
            consumer.events.send(ConsumerEvent::Deliver(parcel.into_deliveries()));
        }
        if let Some(sent) = sent {
            sent.into_iter().for_each(|offset| self.acknowledge(offset..offset + 1));
            return None;
        }
        buffer.drop_before(reach.start);
        let offset = wanted.filter(|_| reading.is_none())?;
        *reading = Some(if offset < reach.end { Reading::Back } else { Reading::Ahead });
        let is_alone = offset < reach.end
            && delays.all.contains(offset)
            && backlog.within(offset..log.end.min(offset + NEAR_ENTRIES)).len() == 1;
        Some(Wanted { offset, capacity: buffer.capacity(), is_alone })
    }

    /// On a non-persistent topic, gives up the oldest of too many entries. Answers with how many messages those are.
    pub(crate) fn shed(&mut self, now: Timestamp) -> u64 {
        let mut messages = 0;
        while let Some(Serving { buffer, .. }) = &mut self.serving {
            buffer.drop_before(self.cursor.mark());
            let Some(page) = buffer.pop_excess(TRANSIENT_BYTES_MAX.min(buffer.capacity())) else { break };
            let unsent = page.entries().filter(|(offset, ..)| !self.cursor.is_acked(*offset));
            messages += unsent.map(|(.., shape)| u64::from(shape.messages())).sum::<u64>();
            self.acknowledge(page.offsets.clone());
        }
        self.dropped.add(now, messages, 0);
        messages
    }

    /// The first entry that dispatch has not looked at.
    pub(crate) fn read_offset(&self) -> Offset {
        self.serving.as_ref().map_or(self.cursor.mark(), |serving| serving.dispatcher.reach(&self.cursor).end)
    }
}
