//! Records admin changes and refusals, in the process's log and in the catalogue.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use axum::{body::Body, extract::Request, middleware::Next, response::Response};
use futures_util::TryStreamExt;
use geminga_metadata::{AuditEvent, Catalogue};
use geminga_protocol::{TenantName, Timestamp};
use geminga_sharing::{Amount, Rates, Throttle};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use crate::{Context, access::Caller, error::Failure};

const QUEUED_MAX: usize = 4096;
const BATCH_MAX: usize = 256;
const TEXT_BYTES_MAX: usize = 2048;
const RETRY_DELAY: Duration = Duration::from_secs(1);
const TRIM_INTERVAL: Duration = Duration::from_secs(10);
/// How long an answer waits for its event to be stored.
const PATIENCE: Duration = Duration::from_secs(1);
/// For each tenant. Anyone can cause refusals, so the rest are only counted.
const REFUSALS: Rates = Rates { messages: Some(20.0), bytes: None, burst: Duration::from_secs(25) };
const SECRET_WORDS: [&str; 5] = ["secret", "password", "credential", "token", "authenticationparameters"];
pub(crate) const HIDDEN: &str = "(hidden)";

enum Item {
    Event(AuditEvent),
    /// Is dropped once all before it is stored.
    Mark(#[expect(dead_code)] oneshot::Sender<()>),
}

pub(crate) struct Audit {
    queue: mpsc::Sender<Item>,
    queued: tokio::sync::Mutex<mpsc::Receiver<Item>>,
    refusals: Mutex<HashMap<Option<TenantName>, Throttle>>,
}

impl Default for Audit {
    fn default() -> Self {
        let (queue, queued) = mpsc::channel(QUEUED_MAX);
        Self { queue, queued: queued.into(), refusals: Mutex::default() }
    }
}

fn cut(text: &str) -> String {
    text[..text.floor_char_boundary(TEXT_BYTES_MAX)].into()
}

fn event_of(caller: &Caller, tenant: Option<&TenantName>) -> AuditEvent {
    let (time, tenant, role) = (Timestamp::now().0, tenant.map(ToString::to_string), caller.role());
    AuditEvent {
        time,
        tenant,
        role,
        address: caller.address.to_string(),
        action: cut(&caller.action),
        ..AuditEvent::default()
    }
}

pub(crate) fn names_secret(name: &str) -> bool {
    SECRET_WORDS.iter().any(|word| name.to_lowercase().contains(word))
}

fn hide_secrets(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            for (name, value) in fields {
                match names_secret(name) {
                    true => *value = HIDDEN.into(),
                    false => hide_secrets(value),
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(hide_secrets),
        Value::String(text) if text.contains("eyJ") => *text = HIDDEN.into(),
        _ => {}
    }
}

/// Only JSON that is whole can be searched for secrets.
fn shown_body(start: &[u8]) -> Option<String> {
    let mut value = serde_json::from_slice(start).ok().filter(|_| start.len() <= TEXT_BYTES_MAX)?;
    hide_secrets(&mut value);
    Some(value.to_string())
}

impl Audit {
    fn add(&self, event: AuditEvent) {
        let AuditEvent { tenant, role, address, action, body, refusal, failure, .. } = &event;
        tracing::info!(?tenant, ?role, address, ?action, ?body, ?refusal, ?failure, "audit");
        if self.queue.try_send(Item::Event(event)).is_err() {
            tracing::warn!("the catalogue is behind, so that audit event is only in this log");
        }
    }

    /// Waits a moment for what has been recorded to be stored.
    pub(crate) async fn settle(&self) {
        let (mark, passed) = oneshot::channel();
        if self.queue.try_send(Item::Mark(mark)).is_ok() {
            tokio::time::timeout(PATIENCE, passed).await.ok();
        }
    }

    pub(crate) async fn store(&self, catalogue: &Catalogue) -> Infallible {
        let (mut queued, mut items) = (self.queued.lock().await, Vec::new());
        let (mut grown, mut trimmed_at) = (BTreeSet::new(), Instant::now());
        loop {
            queued.recv_many(&mut items, BATCH_MAX).await;
            let events =
                items.iter().filter_map(|item| if let Item::Event(it) = item { Some(it.clone()) } else { None });
            let events = Vec::from_iter(events);
            while !events.is_empty()
                && let Err(error) = catalogue.add_audit_events(&events).await
            {
                tracing::warn!(%error, "audit events will be stored once the catalogue answers");
                tokio::time::sleep(RETRY_DELAY).await;
            }
            items.clear();
            grown.extend(events.iter().map(AuditEvent::list));
            if trimmed_at.elapsed() >= TRIM_INTERVAL {
                trimmed_at = Instant::now();
                self.refusals.lock().retain(|_, throttle| !throttle.is_full(trimmed_at));
                for list in std::mem::take(&mut grown) {
                    let trimmed = catalogue.trim_audit_list(&list).await;
                    trimmed.unwrap_or_else(|error| tracing::warn!(%error, "old audit events will be dropped later"));
                }
            }
        }
    }
}

impl Context {
    pub(crate) fn note_refusal(&self, caller: &Caller, tenant: Option<&TenantName>, reason: &str) {
        let (tenant, now) = (tenant.filter(|it| self.map().view().tenants.contains_key(*it)), Instant::now());
        self.tenants.of(tenant.cloned()).refusals.fetch_add(1, Relaxed);
        let mut throttles = self.audit.refusals.lock();
        let throttle = throttles.entry(tenant.cloned()).or_default();
        throttle.follow(REFUSALS, now);
        if !throttle.credit(now).is_spent() {
            throttle.take(Amount { messages: 1, bytes: 0 }, now);
            drop(throttles);
            self.audit.add(AuditEvent { refusal: Some(cut(reason)), ..event_of(caller, tenant) });
        }
    }

    /// Runs the handler. A request that it turns down for its own faults has changed nothing, and is not recorded.
    pub(crate) async fn record_change(
        &self,
        caller: &Caller,
        tenant: Option<TenantName>,
        request: Request,
        next: Next,
    ) -> Response {
        let start = Arc::new(Mutex::new(Vec::new()));
        let copy = start.clone();
        let request = request.map(|body| {
            Body::from_stream(body.into_data_stream().inspect_ok(move |piece| {
                let mut copy = copy.lock();
                let room = (TEXT_BYTES_MAX + 1).saturating_sub(copy.len());
                copy.extend_from_slice(&piece[..piece.len().min(room)]);
            }))
        });
        let response = next.run(request).await;
        if !response.status().is_client_error() {
            let failure = response.extensions().get().map(|Failure(reason)| cut(reason));
            let body = shown_body(&start.lock());
            self.audit.add(AuditEvent { body, failure, ..event_of(caller, tenant.as_ref()) });
        }
        if response.status().is_success() {
            // So that the caller's next request meets the change. If this fails, the map is polled anyway.
            tokio::join!(self.audit.settle(), self.map().refresh()).1.ok();
        }
        response
    }
}
