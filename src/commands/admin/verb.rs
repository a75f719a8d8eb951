//! Reads the files in `verbs/`, and makes commands of them.

use std::{collections::BTreeMap, sync::LazyLock};

use clap::{Arg, ArgGroup, Command};
use geminga_client::Method;
use geminga_protocol::{NamespaceName, TopicName};
use serde::{Deserialize, de::DeserializeOwned};

use super::flag::Flag;

const FILES: [&str; 5] = [
    include_str!("verbs/cluster.toml"),
    include_str!("verbs/components.toml"),
    include_str!("verbs/namespaces.toml"),
    include_str!("verbs/tenants.toml"),
    include_str!("verbs/topics.toml"),
];

pub(super) static NOUNS: LazyLock<BTreeMap<String, Noun>> = LazyLock::new(|| {
    let mut nouns: BTreeMap<String, Noun> = FILES.into_iter().flat_map(read).collect();
    for (name, policy) in read::<Policy>(include_str!("verbs/policies.toml")) {
        for (noun, start, route) in
            [("namespaces", "namespaces/{namespace}", &policy.namespace), ("topicPolicies", "{topic}", &policy.topic)]
        {
            let verbs = route.iter().flat_map(|route| policy.verbs(&name, start, route));
            nouns.entry(noun.into()).or_default().verbs.extend(verbs);
        }
    }
    for noun in ["functions", "sources", "sinks"] {
        let file = include_str!("verbs/component_verbs.toml").replace("KIND", noun.trim_end_matches('s'));
        nouns.entry(noun.into()).or_default().verbs.extend(read::<Verb>(&file));
    }
    let shared = read::<Flag>(include_str!("verbs/shared_flags.toml"));
    for (noun, Noun { verbs, .. }) in &mut nouns {
        for verb in verbs.values_mut() {
            for name in &verb.with {
                let flag = verb.flags.entry(name.clone()).or_insert(shared[name].clone());
                flag.to = flag.to.as_ref().map(|to| to.replace("KIND", noun.trim_end_matches('s')));
            }
        }
        for (name, model) in
            Vec::from_iter(verbs.iter().filter_map(|(name, it)| Some((name.clone(), it.like.clone()?))))
        {
            let flags = verbs[&model].flags.clone();
            verbs.entry(name).or_default().flags = flags;
        }
    }
    nouns
});

fn read<T: DeserializeOwned>(file: &str) -> BTreeMap<String, T> {
    toml::from_str(file).expect("the files are part of the program, and every test of a verb reads them")
}

#[derive(Default, Deserialize)]
pub(super) struct Noun {
    about: String,
    #[serde(flatten)]
    pub(super) verbs: BTreeMap<String, Verb>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct Verb {
    about: String,
    /// The first for whose `{holes}` there are values is made. A hole that no flag is named for is an argument.
    pub(super) calls: Vec<Call>,
    pub(super) flags: BTreeMap<String, Flag>,
    /// Further flags, from `shared_flags.toml`.
    with: Vec<String>,
    /// Another verb of its noun, whose flags it has.
    like: Option<String>,
    /// Exactly one of these flags must be given.
    one_of: Vec<String>,
    /// What the flags add to.
    pub(super) body: Option<serde_json::Value>,
    pub(super) manner: Manner,
    /// The only fields that people are shown, in this order, if the answer has too many.
    pub(super) shown: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Manner {
    #[default]
    Plain,
    /// The route replaces a whole object, and the verb changes only what is given.
    Amend,
    InAllClusters,
    /// Each field of the body is a part of a form.
    Form,
    /// The answer is a file, and is printed as it is.
    Verbatim,
    Entry,
    Peek,
    Job,
    Offload,
    Decommission,
    Scrub,
}

/// Written as `METHOD path`. A path with no slash in front is under `/admin/v2/`.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Call {
    pub(super) method: Method,
    pub(super) path: String,
}

impl TryFrom<String> for Call {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        let (method, path) = text.split_once(' ').unwrap_or_default();
        Ok(Self::new(method.parse()?, path))
    }
}

impl Call {
    fn new(method: Method, path: &str) -> Self {
        Self { method, path: if path.starts_with('/') { path.into() } else { format!("/admin/v2/{path}") } }
    }

    pub(super) fn holes(&self) -> impl Iterator<Item = &str> {
        self.path.split('/').filter_map(hole)
    }
}

pub(super) fn hole(segment: &str) -> Option<&str> {
    segment.strip_prefix('{')?.strip_suffix('}')
}

/// Stands for `get-`, `set-` and `remove-`, on namespaces and on topics.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Policy {
    about: String,
    namespace: Option<PolicyRoute>,
    topic: Option<PolicyRoute>,
    flags: BTreeMap<String, Flag>,
    body: Option<serde_json::Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct PolicyRoute {
    path: String,
    /// If `pulsar-admin` has another for it here.
    name: Option<String>,
    is_put: bool,
    stays: bool,
    remove_path: Option<String>,
    /// In place of the `to` of its only flag.
    to: Option<String>,
}

impl Policy {
    fn verbs(&self, name: &str, start: &str, route: &PolicyRoute) -> Vec<(String, Verb)> {
        let verb = |about: &str, method, path: &str| Verb {
            about: format!("{about} {}", self.about),
            calls: vec![Call::new(method, &format!("{start}/{path}"))],
            ..Verb::default()
        };
        let mut set = verb("Set", if route.is_put { Method::PUT } else { Method::POST }, &route.path);
        (set.flags, set.body) = (self.flags.clone(), self.body.clone());
        let is_alone = set.flags.len() == 1;
        for flag in set.flags.values_mut() {
            flag.to = route.to.clone().or(flag.to.take());
            flag.required |= is_alone;
        }
        if let Some(enable) = set.flags.get_mut("enable") {
            enable.required = false;
            let disable = enable.opposite();
            set.flags.insert("disable".into(), disable);
            set.one_of = vec!["enable".into(), "disable".into()];
        }
        let with = Vec::from_iter((start == "{topic}").then(|| "applied".into()));
        let mut verbs = vec![("get", Verb { with, ..verb("Show", Method::GET, &route.path) }), ("set", set)];
        if !route.stays {
            let path = route.remove_path.as_ref().unwrap_or(&route.path);
            verbs.push(("remove", verb("Stop setting", Method::DELETE, path)));
        }
        let name = route.name.as_deref().unwrap_or(name);
        verbs.into_iter().map(|(word, verb)| (format!("{word}-{name}"), verb)).collect()
    }
}

impl Noun {
    pub(super) fn command(&'static self, name: &'static str) -> Command {
        let verbs = self.verbs.iter().map(|(name, verb)| verb.command(name));
        Command::new(name).about(&self.about).subcommand_required(true).arg_required_else_help(true).subcommands(verbs)
    }
}

impl Verb {
    fn command(&'static self, name: &'static str) -> Command {
        let is_needed = |name: &str| self.calls.iter().all(|call| call.holes().any(|hole| hole == name));
        let holes = self.calls.first().into_iter().flat_map(Call::holes);
        let arguments = holes.filter(|hole| !self.flags.contains_key(*hole)).map(argument);
        let flags = self.flags.iter().map(|(name, flag)| flag.argument(name));
        let command = Command::new(name).about(&self.about).args(arguments.chain(flags).map(|it| {
            let is_required =
                it.is_required_set() || is_needed(it.get_id().as_str()) && it.get_default_values().is_empty();
            it.required(is_required)
        }));
        match self.one_of.is_empty() {
            true => command,
            false => command.group(ArgGroup::new("one").args(self.one_of.iter().map(String::as_str)).required(true)),
        }
    }
}

fn argument(hole: &'static str) -> Arg {
    let argument = Arg::new(hole);
    match hole {
        "topic" | "schema_topic" => argument
            .value_name("topic")
            .value_parser(str::parse::<TopicName>)
            .help("persistent://tenant/namespace/topic, or a name in public/default"),
        "namespace" => argument.value_parser(str::parse::<NamespaceName>).help("tenant/namespace"),
        _ => argument,
    }
}
