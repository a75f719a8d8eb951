//! Creates and updates components. Whoever does either becomes the owner, and must have the rights that it will use.

use axum::{Extension, extract::State, http::StatusCode};
use geminga_auth::Need::{Consume, Manage, Produce};
use geminga_components::{Config, Inputs, Spec, UNSUPPORTED_PACKAGE, Work, amend, check_destination};
use geminga_metadata::{CatalogueError, Component, Definition, Deployer};
use geminga_protocol::{ComponentKind, ComponentName, FUNCTION_MEMORY, Properties, Setting};
use geminga_sandbox::{Sandbox, SandboxError};
use serde_json::{Map, Value};
use tokio::sync::Semaphore;
use utoipa::ToSchema;

use super::{
    DONE, InPath, Target,
    form::{Form, Part},
    path_of, spec_of, subscriptions,
};
use crate::{
    Gateway,
    access::{Caller, Subject, has_topic_grant, permit},
    api::Api,
    audit::HIDDEN,
    error::{ApiError, ApiResult},
};

const CODE_BYTES_MAX: usize = 2 << 20;
/// For the config and the secrets together.
const CONFIG_BYTES_MAX: usize = 64 << 10;
const PACKAGE_ENDINGS: [&str; 6] = [".jar", ".nar", ".py", ".zip", ".whl", ".go"];
/// Of a ZIP archive and of an executable.
const PACKAGE_STARTS: [&[u8]; 2] = [b"PK\x03\x04", b"\x7fELF"];

/// Each is a process with a function's memory.
static TRIAL_LOADS: Semaphore = Semaphore::const_new(2);

/// Only describes the body. It has the one config that fits the route.
#[derive(ToSchema)]
#[schema(rename_all = "camelCase")]
#[expect(dead_code)]
struct Upload {
    function_config: Option<Config>,
    source_config: Option<Config>,
    sink_config: Option<Config>,
    /// A function's JavaScript module.
    data: Option<String>,
}

pub(super) fn add_routes(api: &mut Api, kind: ComponentKind) {
    api.post(path_of(kind), Manage(kind), format!("Create a {}", kind.name()), create)
        .details("It runs with the caller's rights.")
        .takes_form::<Upload>();
    api.put(path_of(kind), Manage(kind), format!("Update a {}", kind.name()), update)
        .details("What is left out stays as it is. It starts again, with the caller's rights.")
        .takes_form::<Upload>();
}

async fn create(
    State(gateway): State<Gateway>,
    Extension(caller): Extension<Caller>,
    InPath(name): InPath,
    form: Form,
) -> ApiResult<StatusCode> {
    gateway.catalogue.check_namespace(&name.namespace).await?;
    match gateway.catalogue.component_id(&name).await {
        Ok(_) => Err(CatalogueError::Exists(name.to_string()).into()),
        Err(CatalogueError::NotFound(_)) => deploy(&gateway, &caller, &name, None, form).await,
        Err(error) => Err(error.into()),
    }
}

async fn update(target: Target, Extension(caller): Extension<Caller>, form: Form) -> ApiResult<StatusCode> {
    deploy(&target.gateway, &caller, &target.name, Some(target.load().await?), form).await
}

async fn deploy(
    gateway: &Gateway,
    caller: &Caller,
    name: &ComponentName,
    old: Option<Component>,
    form: Form,
) -> ApiResult<StatusCode> {
    let mut definition = old.as_ref().map(|old| old.definition.clone()).unwrap_or_default();
    let keeps_secrets = read_upload(name, form, &mut definition)?;
    let identity = caller.identity().unwrap_or_default();
    definition.owner = Deployer { role: identity.role, issued: identity.issued, token_ids: identity.ids };
    let spec = Spec::read(name, &definition.config, &definition.secrets)?;
    if let Some(old) = old.as_ref().filter(|_| keeps_secrets)
        && (old.definition.owner.role != definition.owner.role || spec_of(old)?.destination() != spec.destination())
    {
        return Err(ApiError::bad_request("secrets pass to no other role and no other destination; give them again"));
    }
    let view = gateway.map().refresh().await?;
    spec.destination().map_or(Ok(()), |destination| check_destination(destination, &view.settings))?;
    check_rights(gateway, caller, &spec).await?;
    if let Work::Function(intake, function) = &spec.work {
        let _place = TRIAL_LOADS.acquire().await;
        match Sandbox::start(&function.program(name, intake, 0, definition.code.clone())).await {
            Ok(_) => {}
            Err(error @ SandboxError::Start(_)) => return Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, error)),
            Err(error) => return Err(ApiError::bad_request(format!("the function cannot be loaded: {error}"))),
        }
    }

    let mebibytes = Setting::in_force(FUNCTION_MEMORY, &view.settings).parse::<u64>().ok().filter(|most| *most > 0);
    let (place, size) = ((name, old.map(|old| old.revision)), (spec.parallelism, spec.instance_bytes()));
    gateway
        .catalogue
        .deploy_component(place, &definition, size, mebibytes.map(|it| it.saturating_mul(1 << 20)))
        .await?;
    if let Some(intake) = spec.intake() {
        subscriptions::create(gateway, caller, intake).await;
    }
    DONE
}

/// Answers whether a secret was kept that the caller has not given.
fn read_upload(name: &ComponentName, mut form: Form, definition: &mut Definition) -> ApiResult<bool> {
    let mut given: Map<String, Value> = form.json(&format!("{}Config", name.kind.name()))?.unwrap_or_default();
    let secrets = serde_json::from_value::<Option<Properties>>(given.remove("secrets").unwrap_or_default());
    let secrets = secrets.map_err(|_| ApiError::bad_request("secrets is an object of strings"))?;
    if let Some(url) = form.text("url")?.filter(|url| !url.is_empty()) {
        let is_built_in = url.starts_with("builtin://") && name.kind != ComponentKind::Function;
        is_built_in.then(|| given.insert("archive".into(), url.into())).ok_or_else(unsupported)?;
    }
    amend(name, &mut definition.config, given)?;
    match form.take("data") {
        Some(part) if name.kind == ComponentKind::Function && !is_package(&part) => {
            definition.code = part.text("data")?
        }
        Some(_) => return Err(unsupported()),
        None if name.kind == ComponentKind::Function && definition.code.is_empty() => {
            return Err(ApiError::bad_request("a function needs its JavaScript module, as the part data"));
        }
        None => {}
    }
    // It only asks for the caller's credentials to be taken, which they always are.
    form.take("updateOptions");
    form.finish()?;

    let mut keeps_secrets = !definition.secrets.is_empty();
    if let Some(mut secrets) = secrets {
        keeps_secrets = secrets.values().any(|value| value == HIDDEN);
        for (key, value) in secrets.iter_mut().filter(|(_, value)| *value == HIDDEN) {
            let unknown = || ApiError::bad_request(format!("there is no secret {key:?} to keep"));
            *value = definition.secrets.remove(key).ok_or_else(unknown)?;
        }
        definition.secrets = secrets;
    }
    let config_bytes =
        serde_json::to_string(&(&definition.config, &definition.secrets)).map_err(ApiError::internal)?.len();
    if config_bytes > CONFIG_BYTES_MAX || definition.code.len() > CODE_BYTES_MAX {
        let reason = format!("a config has at most {CONFIG_BYTES_MAX} bytes, and a function's code {CODE_BYTES_MAX}");
        return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, reason));
    }
    Ok(keeps_secrets)
}

fn is_package(Part { file_name, bytes }: &Part) -> bool {
    PACKAGE_ENDINGS.iter().any(|ending| file_name.to_lowercase().ends_with(ending))
        || PACKAGE_STARTS.iter().any(|start| bytes.starts_with(start))
}

fn unsupported() -> ApiError {
    ApiError::bad_request(UNSUPPORTED_PACKAGE)
}

/// The gateway checks again whenever an instance connects. This is so that a mistake shows at once.
async fn check_rights(gateway: &Gateway, caller: &Caller, spec: &Spec) -> ApiResult<()> {
    let mut uses = Vec::from_iter(spec.outputs().map(|topic| (Produce, Subject::topic(topic, None))));
    if let Some(intake) = spec.intake() {
        let subscription = Some(&intake.subscription);
        match &intake.inputs {
            Inputs::Listed(topics) => uses.extend(topics.iter().map(|it| (Consume, Subject::topic(it, subscription)))),
            Inputs::Pattern(it) if has_topic_grant(gateway, caller, &it.example().namespace()).await? => {}
            Inputs::Pattern(it) => {
                uses.push((Consume, Subject { topic: None, ..Subject::topic(it.example(), subscription) }));
            }
        }
    }
    for (need, subject) in uses {
        permit(gateway, caller, need, &subject).await.map_err(|denial| {
            let ApiError { status, reason } = denial.into();
            ApiError::new(status, format!("{subject}: {reason}"))
        })?;
        if let Some(namespace) = &subject.namespace {
            gateway.catalogue.check_namespace(namespace).await?;
        }
    }
    Ok(())
}
