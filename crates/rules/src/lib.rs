//! What a subscription's properties ask of the broker. Gateways check them, and owners obey them. Does no I/O.

pub mod letters;
mod rules;
mod selector;

pub use rules::{DeadLetters, RuleError, Rules, keys};
pub use selector::{Selector, SelectorError};
