//! The built-in connectors' own settings. None has `Debug`, because they hold secrets.

use std::time::Duration;

use base64::Engine;
use geminga_protocol::{BASE64, CONNECTOR_DESTINATIONS, ComponentKind, Destination, Properties, Setting, check_label};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Map;
use url::Url;

use crate::{
    Config, ConfigError, UNSUPPORTED_PACKAGE,
    config::{choose, require, within},
};

/// Each with its name, and what it does.
pub const ALL_CONNECTORS: [(ComponentKind, &str, &str); 4] = [
    (ComponentKind::Source, "postgres", "Publishes the changes of a Postgres publication, from a logical slot"),
    (ComponentKind::Sink, "postgres", "Upserts rows into a Postgres table, or applies captured changes to it"),
    (ComponentKind::Sink, "s3", "Writes objects of JSON Lines to S3"),
    (ComponentKind::Sink, "webhook", "Posts each message to a URL, with a signature"),
];

pub struct Database {
    pub destination: Destination,
    pub host: String,
    pub port: u16,
    pub name: String,
    pub user: String,
    pub password: String,
    pub ssl_mode: &'static str,
}

pub struct PostgresSource {
    pub database: Database,
    pub slot: String,
    pub publication: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowFormat {
    /// A message is a row.
    Row,
    /// A message is as the Postgres source writes it.
    Change,
}

pub struct PostgresSink {
    pub database: Database,
    pub table: String,
    /// If empty, those of the primary key.
    pub keys: Vec<String>,
    pub format: RowFormat,
    /// The only one whose changes are applied.
    pub source_table: Option<String>,
}

pub struct S3Sink {
    pub destination: Destination,
    pub endpoint: String,
    pub region: String,
    pub bucket: String,
    pub prefix: String,
    pub access_key_id: String,
    pub secret_access_key: String,
    pub object_bytes: u64,
    pub object_age: Duration,
}

pub struct WebhookSink {
    pub destination: Destination,
    pub url: String,
    pub content_type: String,
    pub signing_key: Vec<u8>,
    pub authorization: Option<String>,
}

pub enum SinkSpec {
    Postgres(PostgresSink),
    S3(S3Sink),
    Webhook(WebhookSink),
}

/// `settings` are the broker's.
pub fn check_destination(destination: &Destination, settings: &Properties) -> Result<(), ConfigError> {
    let allowed = Destination::list(Setting::in_force(CONNECTOR_DESTINATIONS, settings)).unwrap_or_default();
    require(
        allowed.contains(destination),
        format_args!("connectors may not reach {destination}; a superuser can add it to {CONNECTOR_DESTINATIONS}"),
    )
}

fn type_of(config: &Config, kind: ComponentKind) -> Result<&'static str, ConfigError> {
    let archive = config.archive.as_ref().map(|it| it.strip_prefix("builtin://").ok_or(UNSUPPORTED_PACKAGE));
    let archive = archive.transpose().map_err(|reason| ConfigError(reason.into()))?;
    let given = config.sink_type.as_deref().or(config.source_type.as_deref()).or(archive).unwrap_or_default();
    let types = Vec::from_iter(ALL_CONNECTORS.iter().filter(|it| it.0 == kind).map(|it| (it.1, it.1)));
    choose(&format!("{}Type", kind.name()), Some(&given.into()), &types)
}

fn own_settings<T: DeserializeOwned>(config: &Config) -> Result<T, ConfigError> {
    let none = Map::new();
    T::deserialize(config.configs.as_ref().unwrap_or(&none))
        .map_err(|error| ConfigError(format!("configs: {error} (passwords and keys go in secrets)")))
}

/// The first `needed` of the names must be there.
fn secrets_named<const N: usize>(
    secrets: &Properties,
    names: [&str; N],
    needed: usize,
) -> Result<[Option<String>; N], ConfigError> {
    let are_known = secrets.keys().all(|name| names.contains(&name.as_str()));
    require(are_known, format_args!("this connector's secrets are {}", names.join(", ")))?;
    for name in &names[..needed] {
        require(secrets.contains_key(*name), format_args!("secrets must have {name}"))?;
    }
    let is_plain = secrets.values().all(|value| !value.chars().any(char::is_control));
    require(is_plain, "a secret cannot hold a control character, such as a line break")?;
    Ok(names.map(|name| secrets.get(name).cloned()))
}

/// No error quotes the text, which may hold a password by mistake.
fn url_of(field: &str, text: &str, schemes: [&str; 2]) -> Result<(Url, Destination), ConfigError> {
    let url = Url::parse(text).map_err(|error| ConfigError(format!("configs.{field}: {error}")))?;
    require(
        schemes.contains(&url.scheme()),
        format_args!("configs.{field} must begin with {}://", schemes.join(":// or ")),
    )?;
    require(
        url.password().is_none(),
        format_args!("configs.{field} is shown to others, so put its password in secrets"),
    )?;
    let address = format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(5432));
    let destination = address.parse().map_err(|()| ConfigError(format!("configs.{field} must name a host")))?;
    Ok((url, destination))
}

fn web_url(field: &str, text: &str) -> Result<(String, Destination), ConfigError> {
    let (url, destination) = url_of(field, text, ["https", "http"])?;
    require(url.username().is_empty(), format_args!("configs.{field} takes no user"))?;
    Ok((url.into(), destination))
}

impl Database {
    fn read(text: &str, secrets: &Properties) -> Result<Self, ConfigError> {
        let (url, destination) = url_of("url", text, ["postgres", "postgresql"])?;
        require(url.query_pairs().all(|(name, _)| name == "sslmode"), "configs.url takes no parameter but sslmode")?;
        let modes = ["prefer", "disable", "require", "verify-ca", "verify-full"].map(|mode| (mode, mode));
        let decoded = |part: &str| percent_encoding::percent_decode_str(part).decode_utf8_lossy().into_owned();
        let (user, name) = (decoded(url.username()), decoded(url.path().trim_start_matches('/')));
        check_label("user", &user).and(check_label("database", &name))?;
        let [password] = secrets_named(secrets, ["password"], 0)?;
        Ok(Self {
            destination,
            host: url.host_str().unwrap_or_default().trim_matches(['[', ']']).into(),
            port: url.port().unwrap_or(5432),
            name,
            user,
            password: password.unwrap_or_default(),
            ssl_mode: choose("sslmode", url.query_pairs().next().map(|(_, mode)| mode.into_owned()).as_ref(), &modes)?,
        })
    }

    /// Tells it from other databases.
    pub fn place(&self) -> String {
        format!("postgres://{}/{}", self.destination, self.name)
    }
}

pub(crate) fn read_source(config: &Config, secrets: &Properties) -> Result<PostgresSource, ConfigError> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Given {
        url: String,
        slot: String,
        publication: String,
    }
    type_of(config, ComponentKind::Source)?;
    let Given { url, slot, publication } = own_settings(config)?;
    let is_slot = (1..64).contains(&slot.len()) && slot.chars().all(|it| matches!(it, 'a'..='z' | '0'..='9' | '_'));
    require(is_slot, "configs.slot has up to 63 small letters, digits and underscores")?;
    check_label("publication", &publication)?;
    Ok(PostgresSource { database: Database::read(&url, secrets)?, slot, publication })
}

pub(crate) fn read_sink(config: &Config, secrets: &Properties) -> Result<SinkSpec, ConfigError> {
    match type_of(config, ComponentKind::Sink)? {
        "postgres" => postgres_sink(config, secrets).map(SinkSpec::Postgres),
        "s3" => s3_sink(config, secrets).map(SinkSpec::S3),
        _ => webhook_sink(config, secrets).map(SinkSpec::Webhook),
    }
}

fn postgres_sink(config: &Config, secrets: &Properties) -> Result<PostgresSink, ConfigError> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, rename_all = "camelCase")]
    struct Given {
        url: String,
        table: String,
        #[serde(default)]
        keys: Vec<String>,
        format: Option<String>,
        source_table: Option<String>,
    }
    let Given { url, table, keys, format, source_table } = own_settings(config)?;
    check_label("table", &table)?;
    let format = choose("configs.format", format.as_ref(), &[("row", RowFormat::Row), ("change", RowFormat::Change)])?;
    require(source_table.is_none() || format == RowFormat::Change, "configs.sourceTable needs the format change")?;
    Ok(PostgresSink { database: Database::read(&url, secrets)?, table, keys, format, source_table })
}

fn s3_sink(config: &Config, secrets: &Properties) -> Result<S3Sink, ConfigError> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, rename_all = "camelCase")]
    struct Given {
        bucket: String,
        #[serde(default)]
        prefix: String,
        endpoint: Option<String>,
        region: Option<String>,
        max_bytes: Option<u64>,
        max_seconds: Option<u64>,
    }
    let Given { bucket, prefix, endpoint, region, max_bytes, max_seconds } = own_settings(config)?;
    let region = region.unwrap_or("us-east-1".into());
    // The SDK takes a bucket that is an ARN, or has one of AWS's suffixes, as an order to go to another host.
    for (field, name) in [("bucket", &bucket), ("region", &region)] {
        let is_plain = name.chars().all(|it| it.is_ascii_alphanumeric() || "-._".contains(it)) && !name.contains("--");
        require(
            is_plain && name.len() > 2,
            format_args!("configs.{field} has letters, digits, dots and single hyphens"),
        )?;
    }
    require(
        prefix.len() <= 512 && !prefix.chars().any(char::is_control),
        "configs.prefix is plain text of up to 512 bytes",
    )?;
    let (endpoint, destination) =
        web_url("endpoint", &endpoint.unwrap_or(format!("https://s3.{region}.amazonaws.com")))?;
    let [access_key_id, secret_access_key] =
        secrets_named(secrets, ["accessKeyId", "secretAccessKey"], 2)?.map(Option::unwrap_or_default);
    Ok(S3Sink {
        destination,
        endpoint,
        region,
        bucket,
        prefix,
        access_key_id,
        secret_access_key,
        object_bytes: within("configs.maxBytes", max_bytes, 8 << 20, (1, 64 << 20))?,
        object_age: Duration::from_secs(within("configs.maxSeconds", max_seconds, 60, (1, 3600))?),
    })
}

fn webhook_sink(config: &Config, secrets: &Properties) -> Result<WebhookSink, ConfigError> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, rename_all = "camelCase")]
    struct Given {
        url: String,
        content_type: Option<String>,
    }
    let Given { url, content_type } = own_settings(config)?;
    let ((url, destination), content_type) = (web_url("url", &url)?, content_type.unwrap_or("application/json".into()));
    check_label("contentType", &content_type)?;
    let [signing_key, authorization] = secrets_named(secrets, ["signingKey", "authorization"], 1)?;
    let signing_key = signing_key.unwrap_or_default();
    let signing_key = match signing_key.strip_prefix("whsec_") {
        Some(text) => BASE64.decode(text).map_err(|_| ConfigError("a signingKey is base64 after whsec_".into()))?,
        None => signing_key.into_bytes(),
    };
    require(!signing_key.is_empty(), "signingKey is empty")?;
    Ok(WebhookSink { destination, url, content_type, signing_key, authorization })
}
