//! Shows what workers have reported of a component's instances, under Pulsar's names.

use std::collections::VecDeque;

use axum::{Json, http::StatusCode};
use geminga_auth::Need::Manage;
use geminga_components::{Counts, Event, Report};
use geminga_metadata::{InstanceReport, Role};
use geminga_protocol::{ComponentKind, MemberId};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Target, path_of};
use crate::{
    api::Api,
    error::{ApiError, ApiResult},
};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct ComponentStatus {
    num_instances: usize,
    num_running: usize,
    instances: Vec<NumberedStatus>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct NumberedStatus {
    instance_id: usize,
    status: InstanceStatus,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct InstanceHealth {
    running: bool,
    /// It was told to stop.
    stopped: bool,
    /// Why it does not run, if it should.
    error: String,
    num_restarts: u64,
    num_system_exceptions: u64,
    latest_system_exceptions: Vec<Exception>,
    worker_id: String,
}

/// It counts from when the instance was last placed on a worker.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum InstanceStatus {
    Function(FunctionInstanceStatus),
    Source(SourceInstanceStatus),
    Sink(SinkInstanceStatus),
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct FunctionInstanceStatus {
    #[serde(flatten)]
    health: InstanceHealth,
    num_received: u64,
    num_successfully_processed: u64,
    num_user_exceptions: u64,
    latest_user_exceptions: Vec<Exception>,
    average_latency: f64,
    last_invocation_time: u64,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct SourceInstanceStatus {
    #[serde(flatten)]
    health: InstanceHealth,
    num_received_from_source: u64,
    num_written: u64,
    last_received_time: u64,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct SinkInstanceStatus {
    #[serde(flatten)]
    health: InstanceHealth,
    num_read_from_pulsar: u64,
    num_written_to_sink: u64,
    num_sink_exceptions: u64,
    latest_sink_exceptions: Vec<Exception>,
    last_received_time: u64,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Exception {
    exception_string: String,
    timestamp_ms: u64,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Totals {
    received_total: u64,
    processed_successfully_total: u64,
    system_exceptions_total: u64,
    user_exceptions_total: u64,
    /// In milliseconds.
    avg_process_latency: f64,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct InstanceMetrics {
    #[serde(flatten)]
    totals: Totals,
    one_min: Totals,
    last_invocation: u64,
}

#[derive(Serialize, ToSchema)]
struct FunctionStats {
    #[serde(flatten)]
    all: InstanceMetrics,
    instances: Vec<NumberedMetrics>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct NumberedMetrics {
    instance_id: usize,
    metrics: InstanceMetrics,
}

#[derive(Serialize, ToSchema)]
struct LogLine {
    time: u64,
    instance: usize,
    text: String,
}

pub(super) fn add_routes(api: &mut Api, kind: ComponentKind) {
    let (path, need, noun) = (path_of(kind), Manage(kind), kind.name());
    let one = format!("{path}/{{instance}}");
    api.get(format!("{path}/status"), need, format!("Show a {noun}'s status"), status).gives::<ComponentStatus>();
    api.get(format!("{one}/status"), need, format!("Show the status of a {noun}'s instance"), instance_status)
        .gives::<InstanceStatus>();
    if kind == ComponentKind::Function {
        api.get(format!("{path}/stats"), need, "Show a function's statistics", stats).gives::<FunctionStats>();
        api.get(format!("{one}/stats"), need, "Show the statistics of a function's instance", instance_stats)
            .gives::<InstanceMetrics>();
        api.get("/api/v1/functions/{tenant}/{namespace}/{name}/logs", need, "Show a function's latest log lines", logs)
            .gives::<Vec<LogLine>>();
    }
}

struct Instance {
    worker: Option<MemberId>,
    is_stopped: bool,
    report: Report,
}

impl Instance {
    fn is_running(&self) -> bool {
        self.worker.is_some() && self.report.is_running
    }
}

impl Target {
    async fn instances(&self) -> ApiResult<Vec<Instance>> {
        let read = |InstanceReport { worker, is_stopped, json }| {
            Ok(Instance { worker, is_stopped, report: serde_json::from_str(&json).map_err(ApiError::internal)? })
        };
        self.gateway.catalogue.reports(self.id).await?.into_iter().map(read).collect()
    }

    async fn named_instance(&self) -> ApiResult<Instance> {
        let instance = self.instances().await?.into_iter().nth(self.instance.unwrap_or(0) as usize);
        instance.ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, format!("{} has no such instance", self.name)))
    }

    fn status_of(&self, instance: Instance) -> InstanceStatus {
        let running = instance.is_running();
        let Instance { worker, is_stopped, report } = instance;
        let (Counts { received, processed, user_errors, system_errors, .. }, last) =
            (report.total, report.last_message.0);
        let shown = |events: VecDeque<Event>| {
            events.into_iter().map(|it| Exception { exception_string: it.text, timestamp_ms: it.time.0 }).collect()
        };
        let has_workers = self.gateway.map().view().members_in(Role::Worker).next().is_some();
        let health = InstanceHealth {
            running,
            stopped: is_stopped,
            error: match worker {
                _ if is_stopped => String::new(),
                Some(_) => report.error.unwrap_or_default(),
                None if has_workers => "it waits for a worker with enough free --memory".into(),
                None => "it waits for a worker, which `geminga functions` starts".into(),
            },
            num_restarts: system_errors,
            num_system_exceptions: system_errors,
            latest_system_exceptions: shown(report.system_errors),
            worker_id: worker.map(|id| id.to_string()).unwrap_or_default(),
        };
        match self.name.kind {
            ComponentKind::Function => InstanceStatus::Function(FunctionInstanceStatus {
                health,
                num_received: received,
                num_successfully_processed: processed,
                num_user_exceptions: user_errors,
                latest_user_exceptions: shown(report.user_errors),
                average_latency: report.total.mean_millis(),
                last_invocation_time: last,
            }),
            ComponentKind::Source => InstanceStatus::Source(SourceInstanceStatus {
                health,
                num_received_from_source: received,
                num_written: processed,
                last_received_time: last,
            }),
            ComponentKind::Sink => InstanceStatus::Sink(SinkInstanceStatus {
                health,
                num_read_from_pulsar: received,
                num_written_to_sink: processed,
                num_sink_exceptions: user_errors,
                latest_sink_exceptions: shown(report.user_errors),
                last_received_time: last,
            }),
        }
    }
}

async fn status(target: Target) -> ApiResult<Json<ComponentStatus>> {
    let numbered = |(instance_id, it)| NumberedStatus { instance_id, status: target.status_of(it) };
    let all = target.instances().await?;
    let num_running = all.iter().filter(|it| it.is_running()).count();
    let instances = Vec::from_iter(all.into_iter().enumerate().map(numbered));
    Ok(Json(ComponentStatus { num_instances: instances.len(), num_running, instances }))
}

async fn instance_status(target: Target) -> ApiResult<Json<InstanceStatus>> {
    Ok(Json(target.status_of(target.named_instance().await?)))
}

fn metrics_of(instances: &[Instance]) -> InstanceMetrics {
    let sum = |part: fn(&Instance) -> Counts| {
        let counts = instances.iter().map(part).fold(Counts::default(), |sum, it| sum.combine(it, u64::saturating_add));
        Totals {
            received_total: counts.received,
            processed_successfully_total: counts.processed,
            system_exceptions_total: counts.system_errors,
            user_exceptions_total: counts.user_errors,
            avg_process_latency: counts.mean_millis(),
        }
    };
    InstanceMetrics {
        totals: sum(|it| it.report.total),
        one_min: sum(|it| it.worker.map(|_| it.report.last_minute).unwrap_or_default()),
        last_invocation: instances.iter().map(|it| it.report.last_message.0).max().unwrap_or(0),
    }
}

async fn stats(target: Target) -> ApiResult<Json<FunctionStats>> {
    let all = target.instances().await?;
    let numbered = |(instance_id, one)| NumberedMetrics { instance_id, metrics: metrics_of(one) };
    Ok(Json(FunctionStats { all: metrics_of(&all), instances: all.chunks(1).enumerate().map(numbered).collect() }))
}

async fn instance_stats(target: Target) -> ApiResult<Json<InstanceMetrics>> {
    Ok(Json(metrics_of(&[target.named_instance().await?])))
}

async fn logs(target: Target) -> ApiResult<Json<Vec<LogLine>>> {
    let lines = target.instances().await?.into_iter().enumerate().flat_map(|(instance, it)| {
        it.report.logs.into_iter().map(move |Event { time, text }| LogLine { time: time.0, instance, text })
    });
    let mut lines = Vec::from_iter(lines);
    lines.sort_by_key(|line| line.time);
    Ok(Json(lines))
}
