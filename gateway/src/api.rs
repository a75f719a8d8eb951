//! The table of routes. A route is declared once, with what it needs of its caller, and both the router and the
//! OpenAPI document are made from that. So none can be served unguarded or undescribed.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    handler::Handler,
    http::StatusCode,
    middleware,
    response::Response,
    routing::{MethodFilter, MethodRouter, on},
};
use futures_util::future::BoxFuture;
use geminga_auth::Need;
use geminga_protocol::Domain;
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{
        ComponentsBuilder, Content, HttpMethod, InfoBuilder, KnownFormat, ObjectBuilder, OpenApi, OpenApiBuilder,
        Paths, Ref, RefOr, Required, ResponseBuilder, Schema, SchemaFormat, Type,
        path::{OperationBuilder, ParameterBuilder, ParameterIn},
        request_body::RequestBodyBuilder,
        security::{HttpAuthScheme, HttpBuilder, SecurityRequirement, SecurityScheme},
    },
};

use crate::{
    Gateway,
    access::{self, Guard},
    error::ApiError,
};

const JSON: &str = "application/json";
/// A route with this in its path is served for non-persistent topics too.
const DOMAIN: &str = "/persistent/";

#[derive(Default)]
pub(crate) struct Api {
    tag: &'static str,
    routes: Vec<Route>,
}

pub(crate) struct Route {
    method: HttpMethod,
    path: String,
    tag: &'static str,
    summary: String,
    details: &'static str,
    guard: Guard,
    handler: MethodRouter<Gateway>,
    query: Vec<(&'static str, RefOr<Schema>, &'static str)>,
    headers: Vec<(&'static str, &'static str)>,
    body: Option<(&'static str, RefOr<Schema>)>,
    needs_body: bool,
    status: StatusCode,
    may_be_unset: bool,
    answer: Option<(&'static str, RefOr<Schema>)>,
    schemas: Vec<(String, RefOr<Schema>)>,
}

type AnyHandler = Arc<dyn Fn(Request, Gateway) -> BoxFuture<'static, Response> + Send + Sync>;

/// Not generic, since axum's layers would otherwise be compiled anew for each of some hundred handlers.
fn route(method: MethodFilter, handler: AnyHandler) -> MethodRouter<Gateway> {
    on(method, move |State(gateway), request| handler(request, gateway))
}

fn raw_schema(content_type: &str) -> RefOr<Schema> {
    let format = (content_type == "application/octet-stream").then_some(SchemaFormat::KnownFormat(KnownFormat::Binary));
    ObjectBuilder::new().schema_type(Type::String).format(format).into()
}

macro_rules! declare_methods {
    ($($name:ident: $filter:ident, $method:ident;)*) => {$(
        pub(crate) fn $name<T: 'static>(
            &mut self,
            path: impl ToString,
            need: Need,
            summary: impl ToString,
            handler: impl Handler<T, Gateway>,
        ) -> &mut Route {
            let handler: AnyHandler = Arc::new(move |request, gateway| Box::pin(handler.clone().call(request, gateway)));
            self.add(HttpMethod::$method, path.to_string(), need, summary.to_string(), route(MethodFilter::$filter, handler))
        }
    )*};
}

impl Api {
    declare_methods! {
        get: GET, Get;
        put: PUT, Put;
        post: POST, Post;
        delete: DELETE, Delete;
    }

    /// Names the group of the routes that follow.
    pub(crate) fn group(&mut self, tag: &'static str) {
        self.tag = tag;
    }

    fn add(
        &mut self,
        method: HttpMethod,
        path: String,
        need: Need,
        summary: String,
        handler: MethodRouter<Gateway>,
    ) -> &mut Route {
        self.routes.push_mut(Route {
            guard: Guard::for_path(&path, need),
            method,
            path,
            tag: self.tag,
            summary,
            details: "",
            handler,
            query: Vec::new(),
            headers: Vec::new(),
            body: None,
            needs_body: true,
            status: StatusCode::NO_CONTENT,
            may_be_unset: false,
            answer: None,
            schemas: Vec::new(),
        })
    }

    pub(crate) fn guarded_routes(&self, gateway: &Gateway) -> axum::Router<Gateway> {
        let mut router = axum::Router::new();
        for (route, domain) in self.routes.iter().flat_map(|route| Domain::ALL.map(|domain| (route, domain))) {
            if domain == Domain::Persistent || route.path.contains(DOMAIN) {
                let path = route.path.replacen(DOMAIN, &format!("/{}/", domain.name()), 1);
                let guard = middleware::from_fn_with_state((gateway.clone(), route.guard, domain), access::guard);
                router = router.route(&path, route.handler.clone().route_layer(guard));
            }
        }
        router
    }

    pub(crate) fn document(&self) -> OpenApi {
        let mut paths = Paths::new();
        for route in &self.routes {
            paths.add_path_operation(route.template(), vec![route.method.clone()], route.operation());
        }
        let token = HttpBuilder::new().scheme(HttpAuthScheme::Bearer).bearer_format("JWT").build();
        let components = ComponentsBuilder::new()
            .schemas_from_iter(self.routes.iter().flat_map(|route| route.schemas.clone()))
            .schema_from::<ApiError>()
            .security_scheme("token", SecurityScheme::Http(token));
        let description = "Apache Pulsar's admin and WebSocket routes, and Geminga's own under /api/v1. A path with \
                           `persistent` is also served with `non-persistent`. A superuser may use every route, and a \
                           tenant's admin every route within the tenant. A broker with no token key asks for no token.";
        OpenApiBuilder::new()
            .info(InfoBuilder::new().title("Geminga").version(env!("CARGO_PKG_VERSION")).description(Some(description)))
            .paths(paths)
            .components(Some(components.build()))
            .security(Some([SecurityRequirement::new("token", [""; 0])]))
            .build()
    }
}

impl Route {
    pub(crate) fn carries_messages(&mut self) -> &mut Self {
        self.guard.carries_messages = true;
        self
    }

    pub(crate) fn changes_nothing(&mut self) -> &mut Self {
        self.guard.changes_nothing = true;
        self
    }

    /// For what answers 204 while it is not set.
    pub(crate) fn may_be_unset(&mut self) -> &mut Self {
        self.may_be_unset = true;
        self
    }

    pub(crate) fn details(&mut self, details: &'static str) -> &mut Self {
        self.details = details;
        self
    }

    pub(crate) fn query<T: PartialSchema>(&mut self, name: &'static str, description: &'static str) -> &mut Self {
        self.query.push((name, T::schema(), description));
        self
    }

    pub(crate) fn takes<T: ToSchema>(&mut self) -> &mut Self {
        T::schemas(&mut self.schemas);
        self.body = Some((JSON, T::schema()));
        self
    }

    pub(crate) fn may_take<T: ToSchema>(&mut self) -> &mut Self {
        self.needs_body = false;
        self.takes::<T>()
    }

    pub(crate) fn takes_form<T: ToSchema>(&mut self) -> &mut Self {
        T::schemas(&mut self.schemas);
        self.body = Some(("multipart/form-data", T::schema()));
        self
    }

    pub(crate) fn takes_raw(&mut self, content_type: &'static str) -> &mut Self {
        self.body = Some((content_type, raw_schema(content_type)));
        self
    }

    pub(crate) fn header(&mut self, name: &'static str, description: &'static str) -> &mut Self {
        self.headers.push((name, description));
        self
    }

    pub(crate) fn gives<T: ToSchema>(&mut self) -> &mut Self {
        T::schemas(&mut self.schemas);
        self.answer = Some((JSON, T::schema()));
        self.status(StatusCode::OK)
    }

    pub(crate) fn gives_raw(&mut self, content_type: &'static str) -> &mut Self {
        self.answer = Some((content_type, raw_schema(content_type)));
        self.status(StatusCode::OK)
    }

    pub(crate) fn status(&mut self, status: StatusCode) -> &mut Self {
        self.status = status;
        self
    }

    fn template(&self) -> String {
        self.path.replace("{*", "{")
    }

    fn operation(&self) -> OperationBuilder {
        let parameter = |name, place, required, schema| {
            ParameterBuilder::new().name(name).parameter_in(place).required(required).schema(Some(schema))
        };
        let template = self.template();
        let in_path = template.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        let in_path = in_path.map(|name| parameter(name, ParameterIn::Path, Required::True, String::schema()));
        let in_query = self.query.iter().map(|(name, schema, description)| {
            parameter(name, ParameterIn::Query, Required::False, schema.clone()).description(Some(*description))
        });
        let in_headers = self.headers.iter().map(|(name, description)| {
            parameter(name, ParameterIn::Header, Required::False, String::schema()).description(Some(*description))
        });
        let mut success = ResponseBuilder::new().description(self.status.canonical_reason().unwrap_or_default());
        if let Some((content_type, schema)) = &self.answer {
            success = success.content(*content_type, Content::new(Some(schema.clone())));
        }
        let failure = ResponseBuilder::new().description("Refused or failed");
        let request = || RequestBodyBuilder::new().required(self.needs_body.then_some(Required::True));
        let body = |(kind, schema): (&str, _)| request().content(kind, Content::new(Some(schema))).build();
        let id: String = self.summary.to_lowercase().replace(' ', "_").replace(['\'', ',', '-'], "");
        let operation = OperationBuilder::new()
            .tag(self.tag)
            .operation_id(Some(id))
            .summary(Some(&self.summary))
            .description(Some(format!("Needs {}. {}", self.guard.need.describe(), self.details).trim_end()))
            .request_body(self.body.clone().map(body))
            .response(self.status.as_str(), success)
            .response("default", failure.content(JSON, Content::new(Some(Ref::from_schema_name(ApiError::name())))));
        let operation = match self.may_be_unset {
            true => operation.response("204", ResponseBuilder::new().description("Not set")),
            false => operation,
        };
        in_path
            .chain(in_query)
            .chain(in_headers)
            .fold(operation, |operation, parameter| operation.parameter(parameter.build()))
    }
}
