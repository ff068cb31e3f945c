//! What `--json` prints. Fields are only ever added. Times are whole seconds.

mod cluster;
mod job;
mod lab;

pub use cluster::*;
pub use job::*;
pub use lab::*;
