//! Makes the HTTP request of a verb and its flags.

use anyhow::{Context, ensure};
use clap::ArgMatches;
use geminga_client::{Admin, Answer, ClientError, Method, encoded};
use geminga_protocol::{NamespaceName, TopicName};
use serde_json::Value;

use super::verb::{Call, Verb, hole};
use crate::WrongUse;

pub(super) struct Request {
    pub(super) method: Method,
    /// With its query.
    pub(super) path: String,
    pub(super) body: Option<Value>,
}

impl Request {
    pub(super) fn new(verb: &Verb, given: &ArgMatches) -> anyhow::Result<Self> {
        let call = verb.calls.iter().find(|call| call.holes().all(|hole| given.contains_id(hole)));
        let call = call.ok_or_else(|| WrongUse("these flags do not go together".into()))?;
        let (mut path, mut body) = (fill(call, verb, given)?, verb.body.clone());
        for (name, flag) in &verb.flags {
            let Some((to, value)) = flag.to.as_deref().zip(flag.value(name, given)) else { continue };
            if let Some(parameter) = to.strip_prefix('?') {
                let separator = if path.contains('?') { '&' } else { '?' };
                path = format!("{path}{separator}{parameter}={}", encoded(&text_of(&value)));
            } else {
                let fields = to.split('/').filter(|field| !field.is_empty());
                overlay(fields.fold(body.get_or_insert_default(), |place, field| &mut place[field]), value);
            }
        }
        Ok(Self { method: call.method.clone(), path, body })
    }

    pub(super) fn start_from(&mut self, mut current: Value) {
        self.body.take().into_iter().for_each(|changes| overlay(&mut current, changes));
        self.body = Some(current);
    }

    pub(super) async fn send(&self, admin: &Admin) -> Result<Value, ClientError> {
        value_of(&admin.fetch(self.method.clone(), &self.path, self.body.as_ref()).await?)
    }

    pub(super) async fn send_as_form(&self, admin: &Admin) -> Result<Value, ClientError> {
        let fields = self.body.iter().filter_map(Value::as_object).flatten();
        let parts = Vec::from_iter(fields.map(|(name, value)| (name.as_str(), text_of(value))));
        value_of(&admin.upload(self.method.clone(), &self.path, &parts).await?)
    }
}

fn value_of(answer: &Answer) -> Result<Value, ClientError> {
    if answer.is_text() { Ok(String::from_utf8_lossy(&answer.body).into()) } else { answer.json() }
}

fn overlay(place: &mut Value, value: Value) {
    match (place, value) {
        (Value::Object(fields), Value::Object(changes)) => fields.extend(changes),
        (place, value) => *place = value,
    }
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

fn fill(call: &Call, verb: &Verb, given: &ArgMatches) -> anyhow::Result<String> {
    let segments = call.path.split('/').map(|segment| {
        let Some(name) = hole(segment) else { return Ok(segment.to_owned()) };
        let missing = || format!("{name} is missing");
        if let Some(flag) = verb.flags.get(name) {
            let once = segment_of(&text_of(&flag.value(name, given).with_context(missing)?))?;
            // Pulsar's routes decode a subscription's name twice.
            let is_twice = name == "subscription" && call.path.starts_with("/admin/");
            return Ok(if is_twice { encoded(&once).to_string() } else { once });
        }
        match name {
            "topic" | "schema_topic" => {
                let topic = given.get_one::<TopicName>(name).with_context(missing)?;
                let within_domain = format!("{}/{}", topic.namespace(), segment_of(topic.local())?);
                Ok(if name == "topic" { format!("{}/{within_domain}", topic.domain().name()) } else { within_domain })
            }
            "namespace" => Ok(given.get_one::<NamespaceName>(name).with_context(missing)?.to_string()),
            _ => segment_of(given.get_one::<String>(name).with_context(missing)?),
        }
    });
    Ok(segments.collect::<anyhow::Result<Vec<_>>>()?.join("/"))
}

/// A URL would lose these names, however they are encoded, and then lead to another route.
fn segment_of(name: &str) -> anyhow::Result<String> {
    ensure!(!matches!(name, "" | "." | ".."), WrongUse(format!("{name:?} cannot be a name")));
    Ok(encoded(name).to_string())
}
