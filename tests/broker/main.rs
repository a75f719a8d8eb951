//! Tests that drive a whole broker through its public interfaces.
#![allow(clippy::unwrap_used)]

mod access;
mod bad_input;
mod batches;
mod binary;
mod catalogue;
mod cluster;
mod cluster_faults;
mod command_line;
mod crashes;
mod deduplication;
mod disk_faults;
mod partitions;
mod subscriptions;
mod support;
