//! Reaching a service in a job: `rota port`, `rota jupyter` and `rota kernel`.
//!
//! Each follows a job (`follow`), listens on this machine (`listener`), and carries every connection
//! into the job as a step of its own (`stream`). So the job's supervisor decides who gets in.

mod follow;
pub mod jupyter;
pub mod kernel;
mod listener;
pub mod port;
mod service;
pub mod stream;
