//! The roles of a cluster, and `geminga cluster`, which runs one of each on this machine.

mod health;
mod joining;
pub(super) mod local;
mod local_servers;
pub(super) mod roles;
