//! Publishes a message to a function's input, and waits for what the function returns for it.

use std::time::Duration;

use axum::{
    Extension,
    http::{StatusCode, header},
    response::IntoResponse,
};
use bytes::Bytes;
use geminga_auth::Need::{Consume, Manage, Produce};
use geminga_components::{Inputs, TRIGGER_PROPERTY, Work};
use geminga_protocol::{ComponentKind::Function, TopicName};
use geminga_routing::{Consumer, ConsumerOptions, MessageConsumer, Pacing};
use geminga_rpc::StartPosition;
use utoipa::ToSchema;

use super::{Target, form::Form, path_of, spec_of};
use crate::{
    access::{Caller, Subject, permit},
    api::Api,
    error::{ApiError, ApiResult},
    extract::Query,
    plain::publish_marked,
    subscribing::reader_spec,
};

const PATIENCE: Duration = Duration::from_secs(10);
const TEXT: &str = "text/plain";

/// Only describes the body.
#[derive(ToSchema)]
#[schema(rename_all = "camelCase")]
#[expect(dead_code)]
struct Trigger {
    /// The payload.
    data: Option<String>,
    /// Or the same, as a file.
    data_stream: Option<String>,
    /// Which input, if there are several.
    topic: Option<String>,
}

pub(super) fn add_routes(api: &mut Api) {
    api.post(format!("{}/trigger", path_of(Function)), Manage(Function), "Trigger a function", trigger)
        .details("It also needs the produce permission on the input, and the consume permission on the output.")
        .takes_form::<Trigger>()
        .gives_raw(TEXT);
}

fn choose_input(inputs: &Inputs, named: Option<String>) -> ApiResult<TopicName> {
    let only = if let Inputs::Listed(topics) = inputs { topics.first().filter(|_| topics.len() == 1) } else { None };
    let topic = named.map(|name| name.parse()).transpose().map_err(ApiError::bad_request)?.or(only.cloned());
    topic
        .filter(|topic| inputs.include(topic))
        .ok_or_else(|| ApiError::bad_request("topic must name one of its inputs"))
}

async fn trigger(target: Target, Extension(caller): Extension<Caller>, mut form: Form) -> ApiResult<impl IntoResponse> {
    let (gateway, Work::Function(intake, function)) = (&target.gateway, spec_of(&target.load().await?)?.work) else {
        return Err(ApiError::internal("it is no function"));
    };
    let payload = form.take("dataStream").or_else(|| form.take("data"));
    let payload = payload.ok_or_else(|| ApiError::bad_request("give the payload as the part data or dataStream"))?;
    let (input, mark) =
        (choose_input(&intake.inputs, form.text("topic")?)?, format!("{:032x}", rand::random::<u128>()));
    form.finish()?;
    permit(gateway, &caller, Produce, &Subject::topic(&input, None)).await?;

    let mut reader = None;
    if let Some(output) = &function.output {
        permit(gateway, &caller, Consume, &Subject::topic(output, None)).await?;
        let query = Query::of_pair("filter".into(), format!("\"{TRIGGER_PROPERTY}\" = '{mark}'"));
        let spec = reader_spec(&caller, &query, "trigger".into(), StartPosition::Latest)?;
        let entries = Consumer::open(&gateway.router, output, ConsumerOptions::new(spec, Pacing::Reader(1))).await?;
        reader = Some(MessageConsumer::new(entries, None));
    }
    publish_marked(gateway, &caller, &input, &payload.bytes, (TRIGGER_PROPERTY, &mark)).await?;
    let returned = match reader {
        Some(reader) => first_payload(reader).await?,
        None => Bytes::new(),
    };
    Ok(([(header::CONTENT_TYPE, TEXT), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")], returned))
}

async fn first_payload(mut reader: MessageConsumer<()>) -> ApiResult<Bytes> {
    let read = async {
        loop {
            if let Some(message) = reader.next_message() {
                return message.content.map(|(_, payload)| payload).map_err(ApiError::internal);
            }
            reader.entries.flush().await;
            reader.wait().await?;
        }
    };
    let outcome = tokio::time::timeout(PATIENCE, read).await;
    reader.entries.close().await;
    outcome.map_err(|_| {
        let reason = format!(
            "the message is published, but the function returned nothing for it in {PATIENCE:?}; see its status"
        );
        ApiError::new(StatusCode::REQUEST_TIMEOUT, reason)
    })?
}
