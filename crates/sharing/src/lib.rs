//! How a process shares what it has: rates, memory, the way to storage, and turns on the processor. Does no I/O.

mod division;
mod headroom;
mod pool;
mod registry;
mod throttle;
mod turns;
mod window;

pub use division::fair_part;
pub use headroom::Headroom;
pub use pool::{Loan, Pool, Stake};
pub use registry::Registry;
pub use throttle::{Amount, Rates, Throttle, Ticket};
pub use turns::Turns;
pub use window::{Place, Room, Window, Windows};
