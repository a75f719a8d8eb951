//! Who a caller is, and whether they may do what they ask. Does no I/O.

mod authorize;
mod keys;
mod token;

pub use authorize::{Need, Standing, authorize};
pub use keys::{KeyError, generate_secret_key};
pub use token::{Identity, TokenError, TokenVerifier, create_token};
