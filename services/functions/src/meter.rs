//! Counts what an instance does, and writes its report into the catalogue.

use std::{collections::VecDeque, convert::Infallible, time::Duration};

use geminga_components::{Counts, Event, Report};
use geminga_metadata::{Catalogue, InstanceRecord};
use geminga_protocol::Timestamp;
use parking_lot::Mutex;

const INTERVAL: Duration = Duration::from_millis(500);
const SAMPLES_IN_MINUTE: usize = 120;
const ERRORS_KEPT: usize = 10;
const LOGS_KEPT: usize = 50;
const TEXT_BYTES_MAX: usize = 2048;

#[derive(Default)]
pub(crate) struct Meter(Mutex<Report>);

fn note(events: &mut VecDeque<Event>, most: usize, text: &str) {
    events.drain(..(events.len() + 1).saturating_sub(most));
    events.push_back(Event { time: Timestamp::now(), text: text[..text.floor_char_boundary(TEXT_BYTES_MAX)].into() });
}

impl Meter {
    /// Whether it runs, and whether it has failed and not started since.
    pub(crate) fn condition(&self) -> (bool, bool) {
        let report = self.0.lock();
        (report.is_running, report.error.is_some())
    }

    pub(crate) fn started(&self) {
        let mut report = self.0.lock();
        (report.is_running, report.error) = (true, None);
    }

    pub(crate) fn failed(&self, reason: &str) {
        let report = &mut *self.0.lock();
        note(&mut report.system_errors, ERRORS_KEPT, reason);
        (report.is_running, report.error) = (false, report.system_errors.back().map(|event| event.text.clone()));
        report.total.system_errors += 1;
    }

    pub(crate) fn received(&self, count: usize) {
        let mut report = self.0.lock();
        report.total.received += count as u64;
        report.last_message = Timestamp::now();
    }

    pub(crate) fn processed(&self, count: usize, time: Duration) {
        let total = &mut self.0.lock().total;
        total.processed += count as u64;
        total.busy_micros += time.as_micros() as u64;
    }

    pub(crate) fn messages_handled(&self) -> u64 {
        let total = self.0.lock().total;
        total.processed + total.user_errors
    }

    pub(crate) fn message_failed(&self, reason: &str) {
        let report = &mut *self.0.lock();
        note(&mut report.user_errors, ERRORS_KEPT, reason);
        report.total.user_errors += 1;
    }

    pub(crate) fn log(&self, line: &str) {
        note(&mut self.0.lock().logs, LOGS_KEPT, line);
    }

    /// Writes only when something has changed.
    pub(crate) async fn keep_posting(&self, catalogue: &Catalogue, record: &InstanceRecord) -> Infallible {
        let (mut samples, mut posted) = (VecDeque::from([Counts::default()]), Report::default());
        loop {
            tokio::time::sleep(INTERVAL).await;
            let mut report = self.0.lock().clone();
            samples.drain(..samples.len().saturating_sub(SAMPLES_IN_MINUTE));
            report.last_minute = report.total.combine(samples[0], u64::saturating_sub);
            samples.push_back(report.total);
            if report != posted {
                match async { catalogue.post_report(record, serde_json::to_string(&report)?).await }.await {
                    Ok(()) => posted = report,
                    Err(error) => tracing::debug!(%error, "an instance's report will be written later"),
                }
            }
        }
    }
}
