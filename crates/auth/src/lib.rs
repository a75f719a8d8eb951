//! Who a caller is, and whether they may do what they ask. Does no I/O.

mod authorize;
mod deputy;
mod keys;
mod narrowing;
mod token;

pub use authorize::{Need, Standing, authorize, names_for};
pub use deputy::Deputies;
pub use keys::{KeyError, generate_secret_key};
pub use narrowing::{Narrower, Narrowing};
pub use token::{Expectations, Identity, TokenError, TokenVerifier, create_token};
