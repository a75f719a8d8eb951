//! Drives the index of delays: releases what is due, writes runs, and reads them back in time.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use geminga_ledger::{LedgerWriter, WriteProgress};
use geminga_metadata::TopicEdit;
use geminga_protocol::{EntryRun, LedgerId, Position, Timestamp};
use geminga_rpc::{OwnerError, TopicReply};
use tokio::time::Instant;

use super::{Services, Topic, reading::RETRY_DELAY, saving::Waiter};
use crate::{
    delays::{Chunk, Run},
    inbox::{Reply, answer},
    ledger_list::{Extent, Home},
    reader::ReadError,
};

#[derive(Default)]
pub(super) struct Runs {
    writing: Option<(LedgerWriter, Run)>,
    /// Written, and waiting for its seal to be committed.
    sealing: Option<Run>,
    retry_at: Option<Instant>,
    /// At most one for each run.
    reads: FuturesUnordered<BoxFuture<'static, (LedgerId, Option<Chunk>)>>,
}

impl Runs {
    /// The ledger of a run that the index does not have yet.
    pub(super) fn unfinished(&self) -> Option<LedgerId> {
        self.writing.as_ref().map(|(_, run)| run).or(self.sealing.as_ref()).map(|run| run.ledger)
    }

    pub(super) fn put_off(&mut self, now: Instant) {
        self.retry_at = Some(now + RETRY_DELAY);
    }
}

/// If the chunk is damaged, the entries that the run is about are read instead.
async fn read_chunk(services: &Services, chunk: Option<Extent>, entries: &[Extent]) -> Result<Chunk, ReadError> {
    if let Some(extent) = chunk
        && let Some(chunk) = services.reader.first_entry(&extent).await?.and_then(|it| Chunk::read(it.bytes()))
    {
        return Ok(chunk);
    }
    tracing::error!("a part of an index of delays is damaged, and is made again");
    let mut items = Vec::new();
    services.reader.delayed(entries, |item| items.push(item)).await?;
    Ok(Chunk::last_of(items))
}

impl Topic {
    pub(super) fn wants_run_ledger(&self) -> bool {
        self.delays.wants_run()
            && self.runs.unfinished().is_none()
            && self.runs.retry_at.is_none_or(|time| time <= self.now)
    }

    pub(super) fn write_run(&mut self, mut writer: LedgerWriter) {
        let Some((run, chunks)) = self.delays.cut_run(writer.id(), self.time) else {
            return self.committer.queue([TopicEdit::Delete(writer.id())]);
        };
        chunks.iter().for_each(|chunk| writer.append(&[EntryRun::opaque(&chunk.to_bytes())], &[], self.time));
        self.runs.writing = Some((writer, run));
    }

    pub(super) fn note_committed_for_runs(&mut self, edit: &TopicEdit) {
        match (edit, &mut self.runs.writing) {
            (TopicEdit::Place(id, _), Some((writer, _))) => writer.handle_placed(*id),
            (TopicEdit::SealState(id, _), _) => {
                self.runs.sealing.take_if(|run| run.ledger == *id).into_iter().for_each(|run| self.delays.add_run(run));
            }
            _ => {}
        }
    }

    /// Answers whether any write or read had got further.
    pub(super) fn take_in_runs(&mut self, context: &mut Context<'_>) -> bool {
        let mut took_any = false;
        while let Some(Poll::Ready(progress)) =
            self.runs.writing.as_mut().map(|(writer, _)| writer.poll_progress(context))
        {
            self.handle_run_progress(progress);
            took_any = true;
        }
        while let Poll::Ready(Some((ledger, chunk))) = self.runs.reads.poll_next_unpin(context) {
            if let Some(run) = self.delays.runs.iter_mut().find(|run| run.ledger == ledger) {
                run.finish_read(chunk);
            }
            took_any = true;
        }
        took_any
    }

    fn handle_run_progress(&mut self, progress: WriteProgress) {
        let Some((writer, mut run)) = self.runs.writing.take() else { return };
        match progress {
            WriteProgress::Confirmed(_) if writer.unconfirmed_blocks() == 0 => {
                self.committer.queue([TopicEdit::SealState(run.ledger, writer.written())]);
                run.placement = Some(Arc::new(writer.placement().clone()));
                return self.runs.sealing = Some(run);
            }
            WriteProgress::Failed(failure) => {
                tracing::error!(topic = %self.name, cause = %failure.cause, "an index of delays could not be written");
                self.committer.queue([TopicEdit::Delete(run.ledger)]);
                return self.runs.put_off(self.now);
            }
            WriteProgress::Proposed(placement) => self.committer.queue([TopicEdit::Place(run.ledger, placement)]),
            WriteProgress::Confirmed(_) => {}
        }
        self.runs.writing = Some((writer, run));
    }

    pub(super) fn release_due(&mut self) {
        let released = self.delays.release(self.time);
        for (name, subscription) in self.subscriptions.iter_mut().take_while(|_| !released.is_empty()) {
            self.stirred.extend(subscription.note_due(&released).then(|| name.clone()));
        }
        for run in &mut self.delays.runs {
            let Some(index) = run.start_read(self.time) else { continue };
            let (ledger, services, entries) =
                (run.ledger, self.services.clone(), self.list.extents(run.offsets.clone()));
            let chunk = run.placement.clone().map(|placement| Extent {
                ledger,
                home: Home::Nodes(placement),
                entries: index..index + 1,
                first_offset: 0,
            });
            let read = async move {
                let chunk = read_chunk(&services, chunk, &entries).await;
                if let Err(error) = &chunk {
                    tracing::warn!(%ledger, %error, "an index of delays could not be read, and will be tried again");
                    tokio::time::sleep(RETRY_DELAY).await;
                }
                (ledger, chunk.ok())
            };
            self.runs.reads.push(read.boxed());
        }
        if self.next_alarm.take_if(|time| *time <= self.time).is_some() {
            let resting = self.subscriptions.iter().filter(|(_, it)| it.retries.next_alarm().is_some());
            self.stirred.extend(resting.map(|(name, _)| name.clone()));
        }
    }

    /// The time decides too, since an earlier owner may have released what this one has yet to.
    pub(super) fn cancel(&mut self, position: Position, due: Timestamp, reply: Reply<TopicReply>) {
        let Ok(Some(offset)) = self.list.offset_of(position) else {
            return answer(reply, Err(OwnerError::NoSuchMessage));
        };
        if due > self.time && self.delays.cancel(offset) {
            let spared = self.spared_from_cancelling(offset);
            let others = self.subscriptions.iter_mut().filter(|(name, _)| !spared.contains(name));
            others.for_each(|(_, subscription)| subscription.acknowledge(offset..offset + 1));
            self.stirred.extend(self.subscriptions.keys().cloned());
            self.saver.note_change(self.now);
        }
        if self.delays.cancelled.contains(offset) {
            return self.answer_when_saved(Waiter::Request(TopicReply::Done, reply));
        }
        let refusal = match due {
            Timestamp(0) => "it is too late to cancel the message, which was not delayed".to_owned(),
            _ => format!("it is too late to cancel the message, which was due at {due}"),
        };
        answer(reply, Err(OwnerError::Conflict(refusal)));
    }
}
