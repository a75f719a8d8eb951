//! Finds out where the entries have come from that replicated subscriptions have not finished with.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use futures_util::FutureExt;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{Topic, reading::Outcome};
use crate::{
    Offset,
    ledger_list::Extent,
    reader::{ReadError, Reader},
    replication::Origins,
};

/// Longer than a cluster takes to ask again.
const WISH_TIME: Duration = Duration::from_secs(30);

pub(super) struct Survey {
    pub(super) origins: Origins,
    /// They are known from this offset on. New entries are added as they are confirmed, and older ones are read.
    known_from: Offset,
    /// Another cluster has asked about entries from this offset on, which none here needs yet.
    wish: Option<(Offset, Instant)>,
    reading: Option<(Offset, AbortOnDropHandle<Outcome<Origins>>)>,
}

impl Survey {
    pub(super) fn new(end: Offset) -> Self {
        Self { origins: Origins::default(), known_from: end, wish: None, reading: None }
    }

    pub(super) fn covers(&self, from: Offset) -> bool {
        self.known_from <= from
    }

    pub(super) fn wish_for(&mut self, from: Offset, now: Instant) {
        self.wish = Some((self.wish.map_or(from, |(earlier, _)| earlier.min(from)), now + WISH_TIME));
    }
}

async fn read(reader: &Reader, mut extent: Extent) -> Result<Origins, ReadError> {
    let (mut origins, wanted) = (Origins::default(), extent.offsets());
    while !extent.entries.is_empty() {
        for block in reader.take_sound_blocks(&mut extent).await? {
            let entries = (extent.first_offset + block.header().start.first_entry..).zip(block.entries());
            for (offset, about) in entries.filter(|it| wanted.contains(&it.0)).map(|it| (it.0, it.1.provenance())) {
                about.source_log.zip(about.source_offset).inspect(|(log, there)| origins.add(offset, *log, *there));
            }
        }
    }
    Ok(origins)
}

impl Topic {
    /// Reads one more ledger, from the newest back, or forgets what nobody needs.
    pub(super) fn survey(&mut self) {
        let names = self.peers().flat_map(|(_, peer)| &peer.shipping.pairs).flat_map(|(name, shipped)| [name, shipped]);
        let marks = names.filter_map(|name| Some(self.subscriptions.get(name)?.cursor.mark()));
        let needed = marks.fold(self.list.end(), Offset::min);
        let Some(survey) = self.replication.as_mut().map(|it| &mut it.survey).filter(|it| it.reading.is_none()) else {
            return;
        };
        survey.wish.take_if(|(_, until)| self.now >= *until);
        let needed = survey.wish.map_or(needed, |(from, _)| needed.min(from));
        let has_foreign = self.appender.counters.sequences.replicated().next().is_some();
        match (has_foreign && needed < survey.known_from)
            .then(|| self.list.extents(needed..survey.known_from).pop())
            .flatten()
        {
            Some(extent) => {
                let (start, services) = (extent.offsets().start, self.services.clone());
                let task =
                    self.vitals.share.turns.run(async move { Outcome::of(read(&services.reader, extent).await).await });
                survey.reading = Some((start, AbortOnDropHandle::new(tokio::spawn(task))));
            }
            None => {
                survey.origins.forget_before(needed);
                survey.known_from = needed;
            }
        }
    }

    /// Answers whether a read had finished.
    pub(super) fn take_in_survey(&mut self, context: &mut Context<'_>) -> bool {
        let Some(survey) = self.replication.as_mut().map(|replication| &mut replication.survey) else { return false };
        let Some((start, task)) = &mut survey.reading else { return false };
        let Poll::Ready(outcome) = task.poll_unpin(context) else { return false };
        if let Ok(Outcome(Ok(origins))) = outcome {
            survey.origins.merge(origins);
            survey.known_from = *start;
        }
        survey.reading = None;
        self.survey();
        true
    }
}
