//! What every process of a cluster shares: its copy of who is there and who owns what, its lease, and the rules by
//! which bundles are placed.

mod assign;
mod balance;
mod isolation;
mod lease;
mod map;

pub use assign::{AssignError, Assigner};
pub use balance::{Allowed, Balancer, Step};
pub use isolation::{Isolation, IsolationError};
pub use lease::{LEASE_TIME, Lease};
pub use map::{ClusterMap, View};
