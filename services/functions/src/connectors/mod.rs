//! The built-in sources and sinks.

pub(crate) mod postgres;
mod s3;
mod webhook;

use std::time::Duration;

use geminga_components::{Intake, SinkSpec};

use crate::{
    error::{InstanceError, Result},
    instance::Session,
    processing::Processor,
};

pub(crate) async fn open_sink<'a>(
    session: &'a Session,
    Intake { timeout, .. }: &Intake,
    spec: &'a SinkSpec,
) -> Result<Box<dyn Processor + 'a>> {
    Ok(match spec {
        SinkSpec::Postgres(spec) => Box::new(within(*timeout, postgres::Table::open(spec, *timeout)).await??),
        SinkSpec::S3(spec) => Box::new(s3::Objects::new(spec, session.run.instance.number, *timeout)),
        SinkSpec::Webhook(spec) => Box::new(webhook::Webhook::new(spec, session.catalogue.instance(), *timeout)?),
    })
}

async fn within<T>(limit: Duration, step: impl Future<Output = T>) -> Result<T> {
    let overdue =
        |_| InstanceError::Connector(format!("its destination did not answer within {} ms", limit.as_millis()));
    tokio::time::timeout(limit, step).await.map_err(overdue)
}
