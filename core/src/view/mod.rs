//! What `--json` prints. Fields are only ever added. Times are whole seconds.

mod cluster;
mod job;

pub use cluster::*;
pub use job::*;
