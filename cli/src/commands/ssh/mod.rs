//! `ssh rota-12`: the lines that teach it to ssh, and the proxy that they name.
//!
//! ```text
//! ssh ── stdio ──▶ rota ssh-proxy ── a step ──▶ sshd -i, in the job
//! ```
//!
//! Rota has authenticated whoever can start the step, so ssh should need no key or password. But
//! sshd admits nobody without one. So the proxy holds one SSH transport to each side: it admits ssh
//! as it comes, logs in to sshd with a key made for this connection, and then passes their messages
//! on unread. Neither transport guards anything, since both run inside Rota's own connections.

pub mod config;
mod key;
mod message;
pub mod proxy;
mod transport;

/// A job's host name is this, and then its id or name.
const HOST_PREFIX: &str = "rota-";
