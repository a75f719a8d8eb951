//! Reads a command's settings: from its flags, then `GEMINGA_*` variables, then the TOML file in `--config`.
//!
//! Variables and keys are derived from the flags here, so a new flag gets both.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail};
use clap::{Arg, ArgAction, ArgMatches, Command, Parser, parser::ValueSource};

use crate::{process::note, text_files};

const PREFIX: &str = "GEMINGA_";
const CONFIG: &str = "config";
const SIMILARITY_MIN: f64 = 0.7;

pub(crate) fn command<T: Parser>() -> Command {
    let config = Arg::new(CONFIG).long(CONFIG).value_name("FILE").value_parser(clap::value_parser!(PathBuf));
    T::command().arg(config.global(true).help("A TOML file whose keys are these flags' names"))
}

/// Exits the process after `--help`, or if the flags are wrong.
pub(crate) fn read<T: Parser>() -> anyhow::Result<T> {
    let program = command::<T>();
    let flags = flags_of(&program);
    warn_of_unknown_variables(&flags);

    let mut words: Vec<OsString> = env::args_os().collect();
    let given = program.clone().ignore_errors(true).try_get_matches_from(&words).unwrap_or_else(|help| help.exit());
    let (command, given) = innermost(&program, &given);
    let is_typed = |argument: &&Arg| given.value_source(argument.get_id().as_str()) == Some(ValueSource::CommandLine);
    let decided = command.get_arguments().filter(is_typed).collect();
    let mut layers = Layers { command, decided, words: Vec::new(), sources: Vec::new() };
    layers.add_variables()?;
    if let Some(path) = given.get_one::<PathBuf>(CONFIG).cloned().or(variable(CONFIG).map(PathBuf::from)) {
        layers.add_file(&path, &flags).with_context(|| format!("in {}", path.display()))?;
    }

    let Layers { words: added, sources, .. } = layers;
    let end = words.iter().position(|word| word == "--").unwrap_or(words.len());
    words.splice(end..end, added);
    let matches = program.try_get_matches_from(words).unwrap_or_else(|error| {
        if error.use_stderr() && !sources.is_empty() {
            note(format_args!("(with settings from {})", sources.join(", ")));
        }
        error.exit()
    });
    Ok(T::from_arg_matches(&matches)?)
}

fn variable_name(flag: &str) -> String {
    format!("{PREFIX}{}", flag.to_ascii_uppercase().replace('-', "_"))
}

/// An empty variable counts as unset, as shells and compose files make them by accident.
fn variable(flag: &str) -> Option<OsString> {
    env::var_os(variable_name(flag)).filter(|value| !value.is_empty())
}

fn is_switch(argument: &Arg) -> bool {
    matches!(argument.get_action(), ArgAction::SetTrue)
}

/// The flags of every command, since one file or environment may serve several.
fn flags_of(command: &Command) -> BTreeSet<String> {
    let own = command.get_arguments().filter_map(Arg::get_long).map(str::to_owned);
    own.chain(command.get_subcommands().flat_map(flags_of)).collect()
}

fn innermost<'a>(command: &'a Command, matches: &'a ArgMatches) -> (&'a Command, &'a ArgMatches) {
    let inner = matches.subcommand().and_then(|(name, matches)| Some((command.find_subcommand(name)?, matches)));
    inner.map_or((command, matches), |(command, matches)| innermost(command, matches))
}

fn nearest<'a>(name: &str, flags: &'a BTreeSet<String>) -> Option<&'a String> {
    let scored = flags.iter().map(|flag| (strsim::jaro(name, flag), flag));
    scored.filter(|(score, _)| *score > SIMILARITY_MIN).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, flag)| flag)
}

/// Only a warning, because Kubernetes sets such variables for a service named `geminga`.
fn warn_of_unknown_variables(flags: &BTreeSet<String>) {
    for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        let Some(flag) = name.strip_prefix(PREFIX).map(|rest| rest.to_ascii_lowercase().replace('_', "-")) else {
            continue;
        };
        if !flags.contains(&flag) || variable_name(&flag) != name {
            let hint = nearest(&flag, flags).map(|flag| format!("; did you mean {}?", variable_name(flag)));
            note(format_args!("warning: {name:?} is no setting, and is ignored{}", hint.unwrap_or_default()));
        }
    }
}

/// Turns variables, and then keys, into the flags that they stand for.
struct Layers<'a> {
    command: &'a Command,
    /// What a stronger layer has set.
    decided: Vec<&'a Arg>,
    words: Vec<OsString>,
    sources: Vec<String>,
}

impl<'a> Layers<'a> {
    /// The flags that no stronger layer has set, or ruled out by setting another.
    fn undecided(&self) -> BTreeMap<&'a str, &'a Arg> {
        let excludes = |one: &Arg, other: &Arg| self.command.get_arg_conflicts_with(one).contains(&other);
        let is_open =
            |it: &&'a Arg| !self.decided.iter().any(|set| set == it || excludes(set, it) || excludes(it, set));
        let open = self.command.get_arguments().filter(is_open);
        open.filter_map(|it| Some((it.get_long().filter(|flag| *flag != CONFIG)?, it))).collect()
    }

    fn add_variables(&mut self) -> anyhow::Result<()> {
        for (flag, argument) in self.undecided() {
            let Some(value) = variable(flag) else { continue };
            match value.to_ascii_lowercase().to_str() {
                _ if !is_switch(argument) => {
                    self.words.push([format!("--{flag}=").into(), value].into_iter().collect())
                }
                Some("true" | "1" | "yes" | "on") => self.words.push(format!("--{flag}").into()),
                Some("false" | "0" | "no" | "off") => {}
                _ => bail!("{} must be true or false", variable_name(flag)),
            }
            self.decided.push(argument);
            self.sources.push(variable_name(flag));
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path, flags: &BTreeSet<String>) -> anyhow::Result<()> {
        let text = text_files::read(path)?;
        // The library's own message would quote the line, which may hold a password.
        let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
            let before = text.bytes().take(error.span().unwrap_or_default().start);
            anyhow!("line {} is not TOML: {}", before.filter(|byte| *byte == b'\n').count() + 1, error.message())
        })?;
        let undecided = self.undecided();
        for (key, value) in table {
            let flag = key.replace('_', "-");
            if flag == CONFIG {
                bail!("a file of settings cannot name another");
            }
            if !flags.contains(&flag) {
                let hint = nearest(&flag, flags).map(|flag| format!("; did you mean {flag:?}?"));
                bail!("{key:?} is no setting{}", hint.unwrap_or_default());
            }
            if let Some(argument) = undecided.get(flag.as_str()) {
                push_flags(&mut self.words, &flag, argument, value)?;
            }
        }
        self.sources.push(path.display().to_string());
        Ok(())
    }
}

fn push_flags(words: &mut Vec<OsString>, flag: &str, argument: &Arg, value: toml::Value) -> anyhow::Result<()> {
    use toml::Value::{Array, Boolean, Float, Integer, String};
    match value {
        Boolean(is_on) if is_switch(argument) => words.extend(is_on.then(|| format!("--{flag}").into())),
        _ if is_switch(argument) => bail!("{flag} must be true or false, without quotes"),
        String(text) => words.push(format!("--{flag}={text}").into()),
        Integer(number) => words.push(format!("--{flag}={number}").into()),
        Float(number) => words.push(format!("--{flag}={number}").into()),
        Array(values) if matches!(argument.get_action(), ArgAction::Append) => {
            values.into_iter().try_for_each(|value| push_flags(words, flag, argument, value))?;
        }
        other => bail!("{flag} takes a string or a number, and this is of type {}", other.type_str()),
    }
    Ok(())
}
