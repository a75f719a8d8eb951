//! Who may reach the gateway, and what they may do there.

mod caller;
mod grants;
mod guard;
mod lapse;
mod provider;
mod revocations;
mod rights;
mod site;

pub(crate) use caller::{BEARER_PROTOCOL, Caller, authenticate, identify, offered_protocols};
pub(crate) use grants::GrantCache;
pub(crate) use guard::{Guard, Named, guard};
pub(crate) use lapse::Lapse;
pub use provider::{KeyProvider, ProviderError};
pub(crate) use revocations::Revocations;
pub(crate) use rights::{Denial, Subject, decide, has_topic_grant, permit, refuse};
pub(crate) use site::check_site;
pub use site::{AllowedOrigin, OriginError};
