//! Tests that drive a whole broker through its public interfaces.
#![allow(clippy::unwrap_used)]

mod access;
mod access_matrix;
mod audit;
mod bad_input;
mod batches;
mod binary;
mod broadcasts;
mod catalogue;
mod cluster;
mod cluster_faults;
mod command_line;
mod compaction;
mod crashes;
mod crowds;
mod dead_letters;
mod deduplication;
mod delays;
mod disk_faults;
mod expiry;
mod filters;
mod identity;
mod isolation;
mod limits;
mod non_persistent;
mod partitions;
mod pauses;
mod quotas;
mod rates;
mod retention;
mod subscriptions;
mod support;
mod tenant_quotas;
mod tier;
mod tier_faults;
