//! What passes between clusters that replicate with each other. Each calls the other's gateway as a superuser.
//!
//! Topic owners send entries and acknowledgements, and the acting controller sends settings.

mod peers;
mod settings;
pub mod wire;

pub use peers::{Inflow, Outflow, Peer, PeerError, Peers, check_cluster};
pub use settings::{SettingsExchange, receive_settings};
