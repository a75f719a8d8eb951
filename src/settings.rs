//! Reads a command's settings: from its flags, then `GEMINGA_*` variables, then the TOML file in `--config`.
//!
//! Variables and keys are derived from the flags here, so a new flag gets both.

use std::{
    collections::BTreeSet,
    env,
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail};
use clap::{Arg, ArgAction, ArgMatches, Command, Parser, builder::BoolishValueParser, parser::ValueSource};

use crate::process::note;

const PREFIX: &str = "GEMINGA_";
const CONFIG: &str = "config";
const SIMILARITY_MIN: f64 = 0.7;

/// Exits the process after `--help`, or if the flags are wrong.
pub(crate) fn read<T: Parser>() -> anyhow::Result<T> {
    let config = Arg::new(CONFIG).long(CONFIG).value_name("FILE").value_parser(clap::value_parser!(PathBuf));
    let config = config.global(true).help("A TOML file whose keys are these flags' names");
    let mut program = with_variables(T::command().arg(config));
    let flags = flags_of(&program);
    warn_of_unknown_variables(&flags);

    let mut words: Vec<OsString> = env::args_os().collect();
    let given = program.clone().ignore_errors(true).try_get_matches_from(&words).unwrap_or_else(|help| help.exit());
    let (command, given) = innermost(&program, &given);
    let file = given.get_one::<PathBuf>(CONFIG).cloned().or(variable(CONFIG).map(PathBuf::from));
    let from_file = match &file {
        Some(path) => file_flags(path, command, given, &flags).with_context(|| format!("in {}", path.display()))?,
        None => Vec::new(),
    };
    let end = words.iter().position(|word| word == "--").unwrap_or(words.len());
    words.splice(end..end, from_file);
    let matches = program.try_get_matches_from_mut(words).unwrap_or_else(|error| {
        if let Some(path) = file.filter(|_| error.use_stderr()) {
            note(format_args!("(with the settings in {})", path.display()));
        }
        error.exit()
    });
    Ok(T::from_arg_matches(&matches)?)
}

fn variable_name(flag: &str) -> String {
    format!("{PREFIX}{}", flag.to_ascii_uppercase().replace('-', "_"))
}

fn variable(flag: &str) -> Option<OsString> {
    env::var_os(variable_name(flag)).filter(|value| !value.is_empty())
}

fn is_switch(argument: &Arg) -> bool {
    matches!(argument.get_action(), ArgAction::SetTrue)
}

fn with_variables(command: Command) -> Command {
    command.mut_subcommands(with_variables).mut_args(|argument| {
        // An empty variable counts as unset, as shells and compose files make them by accident.
        let name = argument.get_long().map(variable_name).filter(|name| env::var_os(name) != Some("".into()));
        let Some(name) = name else { return argument };
        let argument = if is_switch(&argument) { argument.value_parser(BoolishValueParser::new()) } else { argument };
        argument.env(name).hide_env(true)
    })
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

/// The file's settings as flags, leaving out those that a flag or a variable has set.
fn file_flags(
    path: &Path,
    command: &Command,
    given: &ArgMatches,
    flags: &BTreeSet<String>,
) -> anyhow::Result<Vec<OsString>> {
    let text = String::from_utf8(std::fs::read(path)?).map_err(|_| anyhow!("the file is not UTF-8 text"))?;
    // The library's own message would quote the line, which may hold a password.
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let line = text.bytes().take(error.span().unwrap_or_default().start).filter(|byte| *byte == b'\n').count() + 1;
        anyhow!("line {line} is not TOML: {}", error.message())
    })?;
    let mut words = Vec::new();
    for (key, value) in table {
        let flag = key.replace('_', "-");
        if flag == CONFIG {
            bail!("a file of settings cannot name another");
        }
        if !flags.contains(&flag) {
            let hint = nearest(&flag, flags).map(|flag| format!("; did you mean {flag:?}?"));
            bail!("{key:?} is no setting{}", hint.unwrap_or_default());
        }
        let Some(argument) = command.get_arguments().find(|argument| argument.get_long() == Some(&flag)) else {
            continue;
        };
        if given.value_source(argument.get_id().as_str()) != Some(ValueSource::CommandLine) && variable(&flag).is_none()
        {
            push_flags(&mut words, &flag, argument, value)?;
        }
    }
    Ok(words)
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
