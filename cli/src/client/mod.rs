//! The client library, on which both Rota's commands and Slurm's are built.
//!
//! [`Client`] has one typed method for each request, so no command sees a wire message. The library
//! blocks and has no runtime, which keeps a submission quick.

mod connection;
pub mod environment;
pub mod feeder;
pub mod groups;
pub mod keyboard;
pub mod lookup;
pub mod name;
pub mod relay;
mod requests;
pub mod script;
mod snapshot;
pub mod steps;
pub mod submit;
pub mod sweep;
pub mod when;

pub use connection::NoAnswer;
pub use requests::{ClusterView, DryRun, JobUpdate, RulesInForce, is_refusal};

use crate::instance::Instance;

#[derive(Clone)]
pub struct Client {
    pub instance: Instance,
}

impl Client {
    pub fn find() -> anyhow::Result<Client> {
        Ok(Client { instance: Instance::find()? })
    }
}

/// Whether this host surely has no user of this name. A number passes for a user.
pub fn is_unknown_user(user: &str) -> bool {
    user.parse::<u32>().is_err() && matches!(nix::unistd::User::from_name(user), Ok(None))
}

/// Prints notes or warnings on standard error, each after `prefix`.
pub fn print_notes(prefix: &str, notes: impl IntoIterator<Item = impl std::fmt::Display>) {
    for text in notes {
        note!("{prefix}: {text}");
    }
}
