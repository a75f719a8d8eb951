//! The worker that runs functions and connectors. It takes its orders from the catalogue, and reaches topics only as a
//! client of a gateway, with the rights and the quota of each component's owner.

mod connectors;
mod effects;
mod error;
mod function;
mod gateways;
mod inlet;
mod instance;
mod meter;
mod outlet;
mod placement;
mod processing;
mod queue;
mod worker;

pub use worker::{Worker, WorkerConfig, WorkerFigures};
