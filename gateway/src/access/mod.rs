//! Who may reach the gateway, and what they may do there.

mod caller;
mod guard;
mod rights;
mod site;

pub(crate) use caller::{BEARER_PROTOCOL, Caller, authenticate, identify, offered_protocols};
pub(crate) use guard::{Guard, Named, guard};
pub(crate) use rights::{Denial, Subject, permit};
pub(crate) use site::check_site;
pub use site::{AllowedOrigin, OriginError};
