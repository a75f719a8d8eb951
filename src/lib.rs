//! The `geminga` program: its commands, their settings, and the wiring of the services.
//!
//! This is a library only so that tests can run a broker on a simulated disk. It is no interface for other programs.
#![doc(hidden)]

mod commands;
mod memory;
mod metrics;
mod process;
mod services;
mod settings;
mod standalone;
mod text_files;
mod values;

use std::{io, process::ExitCode};

use geminga_client::ClientError;
pub use standalone::{Standalone, StandaloneConfig};

pub fn run() -> ExitCode {
    // It has no settings and no runtime, and its parent reports how it has ended.
    if std::env::args_os().nth(1).is_some_and(|word| word == geminga_sandbox::COMMAND) {
        return geminga_sandbox::serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let outcome = settings::read::<commands::Program>().and_then(commands::Program::run);
    let is_closed_output = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match outcome {
        // Whoever read the output has seen enough, as `head` has.
        Err(error) if !error.downcast_ref().is_some_and(is_closed_output) => {
            process::note(format_args!("error: {}", describe(&error)));
            exit_status(&error).into()
        }
        _ => ExitCode::SUCCESS,
    }
}

/// A use of flags that the parser could not see to be wrong.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct WrongUse(String);

fn exit_status(error: &anyhow::Error) -> u8 {
    match error.downcast_ref() {
        None if error.is::<WrongUse>() => 2,
        Some(ClientError::Url) => 2,
        Some(ClientError::Refused { status: 404, .. }) => 3,
        Some(ClientError::Refused { status: 401 | 403, .. } | ClientError::Closed { code: 1008, .. }) => 4,
        Some(
            ClientError::Refused { status: 429 | 502..=504, .. }
            | ClientError::Unreachable { .. }
            | ClientError::Closed { code: 1001, .. }
            | ClientError::Lost(_),
        ) => 6,
        Some(ClientError::Refused { status: 400..=499 | 501, .. }) => 5,
        _ => 1,
    }
}

/// Many errors quote their cause, which then needs no second mention.
fn describe(error: &anyhow::Error) -> String {
    let mut text = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
