//! Slurm's ways of writing things. Nothing here decides anything about a job.

mod binding;
mod directives;
mod format;
mod getopt;
pub mod import;
pub mod inputs;
mod options;
mod table;
mod values;
pub mod variables;

pub use binding::{Distribution, GpuBinding};
pub use directives::{Directives, read_directives};
pub use format::Column;
pub use getopt::{Parsed, getopt, names as option_names, spellings};
pub use options::Given;
pub use table::Options;
pub use values::{
    exact_size, long_span, minutes_as_hours, parse_time, ranges, repeats, short_span, split_list,
    state_names, state_word, state_words, tres_size,
};

use crate::prelude::*;

/// Why a command fails: lines that each follow the command's name, and its exit status.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .lines.first().map_or("", |line| line.trim_start_matches("error: ")))]
pub struct Fault {
    pub status: u8,
    pub lines: Vec<String>,
}

impl Fault {
    pub fn new(status: u8, error: impl Display) -> Fault {
        Fault { status, lines: vec![format!("error: {error}")] }
    }

    fn fatal(error: impl Display) -> Fault {
        Fault { status: 1, lines: vec![format!("fatal: {error}")] }
    }

    pub fn unsupported(what: impl Display, instead: &str) -> Fault {
        Fault::new(1, format!("{what} is not supported; {instead}"))
    }

    /// Puts Rota's reason before the line that Slurm's clients may look for.
    pub fn because(mut self, reason: impl Display) -> Fault {
        let reason = reason.to_string();
        self.lines.splice(..0, reason.split('\n').map(|line| format!("error: {line}")));
        self
    }
}

/// The command that starts steps, and passes on to their tasks the signals that it gets.
pub const STEP_LAUNCHER: &str = "srun";
