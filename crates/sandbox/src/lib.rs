//! Runs a tenant's function in a process of its own, which has no files, no network and no environment.
//!
//! A function only returns what it wants done. So a process that hangs or dies can be killed, and its batch run again.
//! An engine for another language implements `Engine`, and nothing outside this crate changes.

mod child;
mod confinement;
mod host;
mod javascript;
mod parent;
mod wire;

pub use child::serve;
pub use parent::{Sandbox, SandboxError};
pub use wire::{Failure, Input, Outcome, Output, Program, Results};

/// The program's subcommand that calls [`serve`].
pub const COMMAND: &str = "sandbox";
