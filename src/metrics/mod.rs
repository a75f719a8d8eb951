//! The metrics of a process and of the services in it. A gateway adds its tenants' itself.
//!
//! They are gathered at each scrape. No label names a topic, a subscription or a client.

mod sheet;

use std::{cmp::Reverse, fmt, sync::Arc, time::Duration};

use futures_util::FutureExt;
use geminga_cluster::ClusterMap;
use geminga_functions::{Worker, WorkerFigures};
use geminga_gateway::ProcessMetrics;
use geminga_ledger::{Health, LedgerClient};
use geminga_metadata::{Catalogue, LoadBoard, Role};
use geminga_protocol::{MemberId, Timestamp};
use geminga_rpc::StorageService;
use geminga_storage_node::StorageNode;
use geminga_topic_owner::{OwnerFigures, PeerFigures, TopicFigures, TopicOwner};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::time::timeout;

use self::sheet::Sheet;
use crate::process;

/// A scrape is answered even while a server that the process needs is silent.
const PROBE_TIME_MAX: Duration = Duration::from_secs(1);
const NAMESPACES_MAX: usize = 100;
/// No namespace has this name, which lacks a slash.
const OTHER_NAMESPACES: &str = "other";

/// The parts that a process has.
#[derive(Clone, Default)]
pub(crate) struct Metrics {
    pub(crate) role: &'static str,
    pub(crate) memory_budget: u64,
    pub(crate) cluster: Option<(ClusterMap, Arc<dyn LoadBoard>)>,
    pub(crate) owner: Option<TopicOwner>,
    pub(crate) node: Option<Arc<StorageNode>>,
    pub(crate) worker: Option<Arc<Worker>>,
    pub(crate) controller: Option<(MemberId, Catalogue, LedgerClient)>,
}

impl Metrics {
    pub(crate) fn for_gateway(self) -> ProcessMetrics {
        Box::new(move || self.clone().text().boxed())
    }

    /// Without the line that ends a scrape.
    pub(crate) async fn text(self) -> Result<String, fmt::Error> {
        let mut sheet = tokio::task::spawn_blocking(of_process).await.map_err(|_| fmt::Error)?;
        let labels = vec![("role", self.role.into()), ("version", env!("CARGO_PKG_VERSION").into())];
        sheet.info("build_info", "The process's role and release", labels);
        sheet.gauge("memory_budget_bytes", "Its --memory", self.memory_budget);
        if let Some((map, board)) = &self.cluster {
            add_cluster(&mut sheet, map, &**board).await;
        }
        if let Some(owner) = &self.owner {
            add_owner(&mut sheet, owner.figures());
        }
        if let Some(node) = &self.node {
            add_node(&mut sheet, node).await;
        }
        if let Some(WorkerFigures { running, failing }) = self.worker.as_deref().map(Worker::figures) {
            let help = "Instances of functions and connectors on this worker";
            sheet.gauges(("function_instances", "state"), help, [("running", running), ("failing", failing)]);
        }
        if let Some(((id, catalogue, ledgers), (map, _))) = self.controller.as_ref().zip(self.cluster.as_ref()) {
            let acts = map.view().members_in(Role::Controller).next().is_some_and(|first| first.id == *id);
            sheet.gauge("controller_acting", "1 if this is the controller that acts", acts);
            add_repair(&mut sheet, catalogue, ledgers).await;
        }
        sheet.into_text()
    }
}

/// What the system does not tell is left out.
fn of_process() -> Sheet {
    let mut sheet = Sheet::default();
    sheet.counters(("log_events", "level"), "Warnings and errors that were logged", process::logged_events());
    let Ok((mut system, pid)) = System::new().and_then(|system| Ok((system, sysinfo::get_current_pid()?))) else {
        return sheet;
    };
    let wanted = ProcessRefreshKind::nothing().with_memory().with_cpu();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
    if let Some(own) = system.process(pid) {
        sheet.gauge("process_resident_memory_bytes", "Resident memory", own.memory());
        sheet.counter("process_cpu_seconds", "Processor time", own.accumulated_cpu_time() as f64 / 1000.0);
        if let Some((open, limit)) = own.open_files().zip(own.open_files_limit()) {
            sheet.gauge("process_open_files", "Open files and sockets", open as u64);
            sheet.gauge("process_open_files_limit", "The most that it may have open", limit as u64);
        }
    }
    sheet
}

async fn add_cluster(sheet: &mut Sheet, map: &ClusterMap, board: &dyn LoadBoard) {
    let (catalogue, board) = tokio::join!(
        timeout(PROBE_TIME_MAX, map.catalogue().revision()),
        timeout(PROBE_TIME_MAX, board.read(&[MemberId(0)]))
    );
    sheet.gauge("catalogue_up", "1 if the catalogue answers", matches!(catalogue, Ok(Ok(_))));
    sheet.gauge("load_board_up", "1 if Redis answers, or none is used", matches!(board, Ok(Ok(_))));
    let view = map.view();
    sheet.gauge("cluster_halted", "1 while no ledger may be opened or collected", view.halted.is_some());
    sheet.gauge("cluster_owners", "Topic owners that take bundles", view.active_owners().len() as u64);
}

fn add_owner(sheet: &mut Sheet, figures: OwnerFigures) {
    sheet.gauge("owner_bundles", "Bundles that it owns", figures.bundles as u64);
    sheet.gauge("owner_has_lease", "0 while others may take it for dead", figures.has_lease);
    sheet.histogram("owner_write_seconds", "Time until an ack quorum has synced a block", figures.write_times);
    sheet.counter(
        "owner_write_failures",
        "Ledgers that failed, and their publishes too",
        figures.write_failures as f64,
    );

    let mut add = |name, help, read: fn(&PeerFigures) -> u64| {
        sheet.gauges((name, "remote_cluster"), help, figures.peers.iter().map(|(cluster, sums)| (cluster, read(sums))));
    };
    add("replication_backlog_entries", "Entries that the cluster has not confirmed", |it| it.backlog_entries);
    add("replication_lag_seconds", "How long the oldest of those has waited", |it| it.lag_seconds);
    add("replication_failing_topics", "Topics whose messages or acks do not get there", |it| it.failing_topics);

    let mut namespaces = Vec::from_iter(figures.namespaces.into_iter().map(|(name, sums)| (name.to_string(), sums)));
    if namespaces.len() > NAMESPACES_MAX {
        namespaces.sort_by_key(|(_, sums)| Reverse((sums.over_quota + sums.unreadable, sums.backlog_bytes)));
        let mut rest = TopicFigures::default();
        namespaces.drain(NAMESPACES_MAX..).for_each(|(_, sums)| rest.add(sums));
        namespaces.push((OTHER_NAMESPACES.into(), rest));
    }
    let mut add = |name, help, read: fn(&TopicFigures) -> u64| {
        sheet.gauges((name, "namespace"), help, namespaces.iter().map(|(namespace, sums)| (namespace, read(sums))));
    };
    add("namespace_topics", "Topics that are loaded", |it| it.topics);
    add("namespace_producers", "Their producers", |it| it.producers);
    add("namespace_consumers", "Their consumers and readers", |it| it.consumers);
    add("namespace_backlog_entries", "Unacknowledged entries, over their subscriptions", |it| it.backlog_entries);
    add("namespace_backlog_bytes", "The size of those", |it| it.backlog_bytes);
    add("namespace_stored_bytes", "The size of all their messages", |it| it.stored_bytes);
    add("namespace_topics_over_quota", "Topics whose backlog quota stops producers", |it| it.over_quota);
    add("namespace_topics_unreadable", "Topics whose consumers wait for a read that fails", |it| it.unreadable);
}

async fn add_node(sheet: &mut Sheet, node: &StorageNode) {
    sheet.histogram("storage_sync_seconds", "Time to write and sync a group of the journal", node.sync_times());
    let status = node.status().await;
    let is_writable = status.as_ref().is_ok_and(|status| status.refusal.is_none());
    sheet.gauge("storage_writable", "0 if its disk is full, has failed or hangs", is_writable);
    if let Ok(status) = status {
        sheet.gauge("storage_stored_bytes", "The size of its live blocks", status.stored_bytes);
        sheet.gauge("storage_free_bytes", "Room on its disk, beyond what it keeps free", status.free_bytes);
        sheet.gauge("storage_damaged_ledgers", "Ledgers with damage to mend", status.damaged_ledgers.len() as u64);
    }
}

async fn add_repair(sheet: &mut Sheet, catalogue: &Catalogue, ledgers: &LedgerClient) {
    let nodes = ledgers.reports();
    let states = [("up", Health::Up), ("slow", Health::Slow), ("refusing", Health::Refusing), ("down", Health::Down)];
    let counts = states.map(|(name, health)| (name, nodes.iter().filter(|node| node.health == health).count() as u64));
    sheet.gauges(("cluster_storage_nodes", "health"), "Storage nodes, as this controller finds them", counts);
    if let Ok(Ok((audits, scrubs))) = timeout(PROBE_TIME_MAX, catalogue.audits_due(Timestamp::now())).await {
        sheet.gauge("cluster_ledgers_to_audit", "Sealed ledgers that are not known to have all copies", audits);
        sheet.gauge("cluster_ledgers_to_scrub", "Ledgers whose checksums are due to be read", scrubs);
    }
}
