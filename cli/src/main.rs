//! The `rota` binary: the client, the server, a node, and each job's supervisor.

/// Writes a line to standard error, which may be closed.
macro_rules! note {
    ($($arguments:tt)*) => {{
        use std::io::Write as _;
        let _ = std::io::stderr().write_all((format!($($arguments)*) + "\n").as_bytes());
    }};
}

/// Writes a line to standard output, and returns from the function if that fails.
macro_rules! say {
    ($($arguments:tt)*) => {{
        use std::io::Write as _;
        writeln!(std::io::stdout(), $($arguments)*)?
    }};
}

mod agent;
mod audit;
mod client;
mod commands;
mod daemon;
mod formats;
mod forward;
#[cfg(test)]
mod golden;
mod gpu;
mod image;
mod instance;
mod node;
mod payload;
mod policy;
mod quota;
mod render;
mod server;
mod site;
mod slurm;
mod snapshot;
mod store;
mod supervisor;
mod sys;
mod wire;

use std::process::ExitCode;

use commands::notebooks::stream;

fn main() -> ExitCode {
    if let Some(status) = slurm::main() {
        return status;
    }
    // Every job's start passes here, so the supervisor does without the argument parser.
    let outcome = match std::env::args_os().nth(1) {
        // SAFETY: nothing above starts a thread.
        Some(first) if first == supervisor::ARGUMENT => unsafe { supervisor::main() },
        Some(first) if first == gpu::probe::ARGUMENT => gpu::probe::main(),
        Some(first) if first == policy::worker::ARGUMENT => policy::worker::main(),
        Some(first) if first == stream::ARGUMENT => stream::main(),
        Some(first) if first == node::errand::ARGUMENT => node::errand::main(),
        Some(first) if first == node::keeper::ARGUMENT => node::keeper::main(),
        Some(first) if first == image::ARGUMENT => image::main(),
        _ => commands::main(),
    };
    outcome.unwrap_or_else(commands::failure::report)
}
