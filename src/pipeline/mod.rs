//! Moves chunks of rows within bounds: of memory, of speed, and of patience. It knows no jobs.

mod buffer;
mod chunks;
mod pacer;
mod retry;
mod throttle;

pub use buffer::{Buffer, Share};
pub use chunks::{Limits, Pipeline, Read, Window, Work, slices};
pub use pacer::Pacer;
pub use retry::Retry;
pub use throttle::Throttle;
