//! Messages as JSON, which WebSockets and the plain HTTP routes have in common.

pub(crate) mod encryption;
mod message;
mod presented;
mod text;

pub(crate) use message::{CryptoAction, PayloadEncoding, Presenter};
pub(crate) use presented::Presented;
pub(crate) use text::{Code, Refusal, open_error, push_field};
