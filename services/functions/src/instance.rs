//! Runs one instance, and starts it again after each failure.

use std::{sync::Arc, time::Duration};

use geminga_client::Endpoint;
use geminga_components::{Spec, Work, check_destination};
use geminga_metadata::{Catalogue, Component, InstanceRecord, Run};
use geminga_protocol::ComponentName;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    Worker,
    connectors::{self, postgres},
    error::{InstanceError, Result},
    function::Function,
    meter::Meter,
    processing::process,
};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const PAUSE_MAX: Duration = Duration::from_secs(10);
/// A stopping instance goes on with what it has acknowledged for as long as it gets further, up to a limit.
const FINISHING_STANDSTILL_MAX: Duration = Duration::from_secs(2);
const FINISHING_TIME_MAX: Duration = Duration::from_secs(20);

/// What every part of one run is given.
pub(crate) struct Session {
    pub(crate) name: ComponentName,
    pub(crate) run: Run,
    pub(crate) parallelism: u32,
    pub(crate) catalogue: Catalogue,
    pub(crate) endpoint: Endpoint,
    pub(crate) meter: Arc<Meter>,
    pub(crate) stopping: CancellationToken,
}

pub(crate) async fn supervise(
    worker: Arc<Worker>,
    record: InstanceRecord,
    meter: Arc<Meter>,
    stopping: CancellationToken,
) {
    let keep_running = async {
        let (mut pause, mut name) = (FIRST_PAUSE, String::new());
        loop {
            let began = Instant::now();
            let run = async {
                let component = worker.catalogue.component(record.id.component).await?;
                name = component.name.to_string();
                run_once(&worker, &record, component, &meter, &stopping).await
            };
            let error = match run.await {
                Err(error) if !stopping.is_cancelled() => error.to_string(),
                _ => return,
            };
            tracing::info!(component = name, instance = record.id.number, ?error, "an instance will start again");
            meter.failed(&error);
            pause = if began.elapsed() > PAUSE_MAX { FIRST_PAUSE } else { PAUSE_MAX.min(2 * pause) };
            if stopping.run_until_cancelled(sleep(pause)).await.is_none() {
                return;
            }
        }
    };
    let overdue = async {
        stopping.cancelled().await;
        let began = Instant::now();
        while began.elapsed() < FINISHING_TIME_MAX {
            let before = meter.messages_handled();
            sleep(FINISHING_STANDSTILL_MAX).await;
            if meter.messages_handled() == before {
                break;
            }
        }
    };
    tokio::select! {
        () = keep_running => {}
        () = overdue => {}
        never = meter.keep_posting(&worker.catalogue, &record) => match never {},
    }
}

async fn run_once(
    worker: &Worker,
    record: &InstanceRecord,
    Component { name, revision, definition, .. }: Component,
    meter: &Arc<Meter>,
    stopping: &CancellationToken,
) -> Result<()> {
    let spec = Spec::read(&name, &definition.config, &definition.secrets)?;
    let session = Session {
        name,
        run: worker.catalogue.begin_run(record, revision).await?,
        parallelism: spec.parallelism,
        catalogue: worker.catalogue.clone(),
        endpoint: worker.endpoint_for(definition.owner).await?,
        meter: meter.clone(),
        stopping: stopping.clone(),
    };
    let work = async {
        match &spec.work {
            Work::Function(intake, function) => {
                let function = Function::start(&session, intake, function, definition.code).await?;
                process(&session, intake, Box::new(function)).await
            }
            Work::Sink(intake, sink) => {
                process(&session, intake, connectors::open_sink(&session, intake, sink).await?).await
            }
            Work::Source(topic, source) => postgres::capture(&session, topic, source).await,
        }
    };
    tokio::select! {
        biased;
        refusal = barring(worker, &spec) => Err(refusal),
        outcome = Box::pin(work) => outcome,
    }
}

/// Ends when its destination is not allowed, which may be at once.
async fn barring(worker: &Worker, spec: &Spec) -> InstanceError {
    let mut view = worker.map.view();
    loop {
        if let Some(Err(refusal)) = spec.destination().map(|it| check_destination(it, &view.settings)) {
            return refusal.into();
        }
        view = worker.map.changed(&view).await;
    }
}
