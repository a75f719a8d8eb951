//! Serves subscriptions from the compacted view.
//!
//! A subscription uses the view only up to the horizon that it had when its consumer came. From there it reads the log,
//! so that a later compaction takes no tombstone away from a consumer that has seen the value.

use std::{ops::Range, sync::Arc};

use futures_util::FutureExt;
use geminga_protocol::{Entry, LedgerId, SubscriptionName};

use super::{
    Topic,
    reading::{Finished, Outcome},
};
use crate::{Offset, buffer::Page, compaction::Segment, ledger_list::Extent, reader::ReadError, reader::Reader};

/// The survivors among some offsets.
pub(super) struct Excerpt {
    view: LedgerId,
    covered: Range<Offset>,
    /// `None` for the last of a damaged segment, which stands for all of it.
    survivors: Vec<(Offset, Option<Entry>)>,
}

/// `None` if the segment is damaged.
pub(crate) async fn read_segment(
    reader: &Reader,
    segments: &Extent,
) -> Result<Option<Vec<(Offset, Entry)>>, ReadError> {
    Ok(reader.first_entry(segments).await?.and_then(|stored| Some(Segment::read(&stored)?.collect())))
}

impl Topic {
    /// Has a subscription go on in the view up to an offset, or in the log alone.
    pub(super) fn read_compacted(&mut self, name: &SubscriptionName, until: Option<Offset>) {
        let Some(subscription) = self.subscriptions.get_mut(name).filter(|it| it.compacted_until != until) else {
            return;
        };
        let was_in_view = subscription.is_in_view();
        subscription.compacted_until = until;
        if subscription.is_in_view() || was_in_view {
            subscription.cursor.forget_parts();
        }
        self.list.gaps_from(until.unwrap_or(0)).for_each(|gap| subscription.acknowledge(gap));
        if subscription.durable {
            self.saver.note_replaced(name, self.now);
        }
    }

    /// Answers whether the offset is one that the subscription reads from the view.
    pub(super) fn start_compacted_read(&mut self, name: &SubscriptionName, offset: Offset, capacity: usize) -> bool {
        let until = self.subscriptions.get(name).and_then(|it| it.compacted_until).filter(|until| offset < *until);
        let Some((until, view)) = until.zip(self.compactor.view.as_ref()) else { return false };
        let (segments, services, name) = (view.segments_from(offset), self.services.clone(), name.clone());
        let segment_end = view.outline.segment_ends.get(segments.entries.start as usize).copied();
        let read = async move {
            let mut excerpt = Excerpt { view: segments.ledger, covered: offset..until, survivors: Vec::new() };
            let Some(segment_end) = segment_end else { return Ok(excerpt) };
            excerpt.covered.end = segment_end.min(until);
            let Some(survivors) = read_segment(&services.reader, &segments).await? else {
                return Ok(Excerpt { survivors: vec![(excerpt.covered.end - 1, None)], ..excerpt });
            };
            let mut bytes = 0;
            for (at, entry) in survivors.into_iter().filter(|(at, _)| (offset..until).contains(at)) {
                if bytes > capacity / 2 {
                    excerpt.covered.end = at;
                    break;
                }
                bytes += entry.bytes().len() + size_of::<Page>();
                excerpt.survivors.push((at, Some(entry.detached())));
            }
            Ok(excerpt)
        };
        self.reads.push(read.then(async |outcome| Finished::Compacted(name, Outcome::of(outcome).await)).boxed());
        true
    }

    /// Acknowledges what has not survived, and answers with the pages of what has.
    pub(super) fn pages_of(&mut self, name: &SubscriptionName, excerpt: Excerpt) -> Vec<Arc<Page>> {
        let Excerpt { view, mut covered, survivors } = excerpt;
        let is_current =
            self.compactor.view.as_ref().is_some_and(|it| it.ledger == view) && !self.compactor.is_switching();
        let subscription = self.subscriptions.get_mut(name).filter(|it| it.compacted_until >= Some(covered.end));
        // A view that is being replaced may seem damaged.
        let Some(subscription) = subscription.filter(|_| is_current || survivors.iter().all(|it| it.1.is_some()))
        else {
            return Vec::new();
        };
        let mut pages = Vec::new();
        for (offset, entry) in survivors {
            subscription.acknowledge(covered.start..offset);
            covered.start = offset + 1;
            let position = self.list.position_in(true, offset);
            pages.push(Arc::new(match entry.map(|entry| subscription.hide_blanks(offset, entry)) {
                Some(entry) => Page::of_entries([entry.clone()].into_iter(), entry.bytes().len(), position, offset),
                None => Page::damaged(offset..offset + 1, position),
            }));
        }
        subscription.acknowledge(covered);
        pages
    }
}
