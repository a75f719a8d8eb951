//! Keeps the instances running that the catalogue gives to this worker. The worker that joined first also places them.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use geminga_auth::Deputies;
use geminga_cluster::{ClusterMap, View};
use geminga_metadata::{Catalogue, CatalogueError, InstanceRecord, Member, Role};
use parking_lot::Mutex;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use crate::{instance, meter::Meter, placement::plan};

const RETRY_DELAY: Duration = Duration::from_millis(500);

pub struct WorkerConfig {
    /// It joins the cluster, if it has not, once there is an instance to run.
    pub member: Member,
    /// For all its instances together.
    pub memory_bytes: u64,
    /// If there are none, those of the gateways that the catalogue knows.
    pub gateway_urls: Vec<String>,
    pub deputies: Deputies,
}

#[derive(Default)]
pub struct WorkerFigures {
    pub running: u64,
    pub failing: u64,
}

pub struct Worker {
    pub(crate) catalogue: Catalogue,
    pub(crate) map: ClusterMap,
    pub(crate) config: WorkerConfig,
    meters: Mutex<Vec<Weak<Meter>>>,
}

impl Worker {
    pub fn new(catalogue: Catalogue, map: ClusterMap, config: WorkerConfig) -> Arc<Self> {
        Arc::new(Self { catalogue, map, config, meters: Mutex::default() })
    }

    pub fn figures(&self) -> WorkerFigures {
        let mut figures = WorkerFigures::default();
        for meter in self.meters.lock().iter().filter_map(Weak::upgrade) {
            let (is_running, has_failed) = meter.condition();
            figures.running += u64::from(is_running);
            figures.failing += u64::from(has_failed);
        }
        figures
    }

    /// Once `stopping` is cancelled, it gives its instances a moment to finish what they have begun.
    pub async fn run(self: Arc<Self>, stopping: CancellationToken) {
        let (tasks, mut running) = (TaskTracker::new(), BTreeMap::<InstanceRecord, DropGuard>::new());
        let follow = async {
            let (mut has_offered, mut has_complained) = (false, false);
            loop {
                let view = self.map.view();
                match self.own_instances(&view, &mut has_offered).await {
                    Ok(own) => {
                        running.retain(|record, _| own.contains(record));
                        for record in own {
                            running.entry(record).or_insert_with(|| self.start(record, &tasks));
                        }
                        has_complained = false;
                        self.map.changed(&view).await;
                    }
                    Err(error) => {
                        if !std::mem::replace(&mut has_complained, true) {
                            tracing::warn!(%error, "instances go on as they are until the catalogue answers");
                        }
                        tokio::time::sleep(RETRY_DELAY).await;
                    }
                }
            }
        };
        stopping.run_until_cancelled(follow).await;
        drop(running);
        tasks.close();
        tasks.wait().await;
    }

    fn start(self: &Arc<Self>, record: InstanceRecord, tasks: &TaskTracker) -> DropGuard {
        let (meter, stopping, mut meters) = (Arc::new(Meter::default()), CancellationToken::new(), self.meters.lock());
        meters.retain(|meter| meter.strong_count() > 0);
        meters.push(Arc::downgrade(&meter));
        tasks.spawn(instance::supervise(self.clone(), record, meter, stopping.clone()));
        stopping.drop_guard()
    }

    /// Each change that this makes brings a new view, and so another call.
    async fn own_instances(&self, view: &View, has_offered: &mut bool) -> Result<Vec<InstanceRecord>, CatalogueError> {
        let (catalogue, WorkerConfig { member, memory_bytes, .. }) = (&self.catalogue, &self.config);
        let instances = catalogue.instances_to_run().await?;
        let is_member = view.member(member.id).is_some();
        if instances.is_empty() && !is_member {
            return Ok(Vec::new());
        }
        let workers = catalogue.workers().await?;
        if !is_member {
            catalogue.join(member).await?;
        } else if !*has_offered || !workers.contains_key(&member.id) {
            catalogue.offer_worker(member.id, *memory_bytes).await?;
            *has_offered = true;
        } else {
            if view.members_in(Role::Worker).next().is_some_and(|first| first.id == member.id)
                && let moves @ [_, ..] = &plan(&instances, &workers)[..]
            {
                catalogue.place_instances(moves).await?;
            }
            return Ok(instances.into_iter().filter(|instance| instance.worker == Some(member.id)).collect());
        }
        Ok(Vec::new())
    }
}
