//! `geminga admin`, with the nouns and verbs of Pulsar's `pulsar-admin`. The files in `verbs/` say what each does.

mod entries;
mod flag;
mod output;
mod progress;
mod request;
mod verb;

use std::io::{self, Write};

use anyhow::Context;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use geminga_client::{Admin, Method};
use serde_json::{Value, json};

pub(super) use self::progress::follow;
use self::{
    request::Request,
    verb::{Manner, NOUNS, Verb},
};
use super::BrokerFlags;

const JSON: &str = "json";
const ROUTES: &str = "routes";

pub(super) struct Flags {
    broker: BrokerFlags,
    matches: ArgMatches,
}

impl Args for Flags {
    /// The verbs are added only if one is asked for. So their flags are no settings, and no stray variable can force
    /// a deletion.
    fn augment_args(command: Command) -> Command {
        let json = Arg::new(JSON).long(JSON).action(ArgAction::SetTrue).help("Print JSON, for scripts");
        let common = BrokerFlags::augment_args(Command::new("admin")).arg(json);
        let common = common.get_arguments().map(|it| it.clone().global(true).help_heading("Every verb"));
        command.args(common).subcommand_required(true).arg_required_else_help(true).defer(|command| {
            let routes = Command::new(ROUTES).about("List the HTTP route behind each verb");
            command.subcommands(NOUNS.iter().map(|(name, noun)| noun.command(name))).subcommand(routes)
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self { broker: BrokerFlags::from_arg_matches(matches)?, matches: matches.clone() })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|updated| *self = updated)
    }
}

pub(super) async fn run(Flags { broker, matches }: Flags) -> anyhow::Result<()> {
    let (noun, given) = matches.subcommand().context("name a noun")?;
    let (answer, verb) = match given.subcommand() {
        Some((verb, given)) => {
            let verb = NOUNS.get(noun).and_then(|noun| noun.verbs.get(verb)).context("there is no such verb")?;
            (perform(&broker.endpoint()?.admin()?, verb, given).await?, Some(verb))
        }
        None => (Some(routes()), None),
    };
    let text = match answer {
        Some(answer) if matches.get_flag(JSON) => format!("{answer:#}\n"),
        Some(Value::String(file)) if verb.is_some_and(|verb| verb.manner == Manner::Verbatim) => file,
        Some(answer) => output::for_people(&answer, verb.map_or(&[], |verb| &verb.shown)),
        None => String::new(),
    };
    Ok(io::stdout().write_all(text.as_bytes())?)
}

/// A change that has no answer gives `None`, and what is not set gives null.
async fn perform(admin: &Admin, verb: &Verb, given: &ArgMatches) -> anyhow::Result<Option<Value>> {
    let mut request = Request::new(verb, given)?;
    let answer = match verb.manner {
        Manner::Plain | Manner::Verbatim => request.send(admin).await?,
        Manner::Amend => {
            request.start_from(admin.get(&request.path).await?);
            request.send(admin).await?
        }
        Manner::InAllClusters => {
            request.start_from(json!({"allowedClusters": admin.get::<Value>("/admin/v2/clusters").await?}));
            request.send(admin).await?
        }
        Manner::Form => request.send_as_form(admin).await?,
        Manner::Entry => entries::show(admin, &request.path).await?,
        Manner::Peek => entries::peek(admin, &request.path).await?,
        Manner::Job | Manner::Offload => {
            if verb.manner == Manner::Offload {
                request.body = progress::start_of_newest(admin, given).await?;
            }
            progress::job(admin, &request, given).await?
        }
        Manner::Decommission => progress::decommission(admin, &request, given).await?,
        Manner::Scrub => progress::scrub(admin, &request, given).await?,
    };
    Ok((request.method == Method::GET || !answer.is_null()).then_some(answer))
}

fn routes() -> Value {
    let verbs = NOUNS.iter().flat_map(|(noun, it)| it.verbs.iter().map(move |(name, verb)| (noun, name, verb)));
    let rows = verbs.flat_map(|(noun, name, verb)| {
        let targets = Vec::from_iter(verb.flags.values().filter_map(|flag| flag.to.as_deref()));
        verb.calls.iter().map(move |call| {
            json!({"command": format!("{noun} {name}"), "route": format!("{} {}", call.method, call.path), "sets": targets})
        })
    });
    rows.collect()
}
