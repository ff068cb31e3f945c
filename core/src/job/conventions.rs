//! How a job's runs start and end.
//!
//! Scripts that were written for Slurm expect other conventions than Rota's own. This is the one
//! place that says which. Code that launches or ends a run reads these fields, and does not ask how
//! the job was submitted. The fields follow from the stored record, so they are not stored.

use super::{Spec, SubmitCommand};

/// The default is that of Rota's own commands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Conventions {
    /// The command runs only on the first node, where it starts steps on the others, and the job
    /// ends when it does. Otherwise the command runs once on each node.
    pub has_head_node: bool,
    /// No command runs at all. The job holds its nodes for the steps that its client starts.
    pub only_holds_nodes: bool,
    /// The script runs from a copy in the node's own folder, and not from one beside the original.
    pub runs_spooled_script: bool,
    /// A warning signal goes to the steps alone, and when the job is stopped, its output gets the
    /// line that Slurm's tools look for.
    pub stamps_output: bool,
    pub slurm_variables: SlurmVariables,
}

/// When a job gets the `SLURM_*` variables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SlurmVariables {
    #[default]
    Never,
    IfScriptNeedsThem,
    /// The job also keeps those that its submitter had set.
    Always,
}

impl Spec {
    pub fn conventions(&self) -> Conventions {
        match self.slurm.as_ref().map(|slurm| slurm.submit_command) {
            None => Conventions::default(),
            Some(SubmitCommand::Submit) => Conventions {
                has_head_node: true,
                slurm_variables: SlurmVariables::IfScriptNeedsThem,
                ..Conventions::default()
            },
            Some(command) => Conventions {
                has_head_node: true,
                only_holds_nodes: command != SubmitCommand::Sbatch,
                runs_spooled_script: true,
                stamps_output: true,
                slurm_variables: SlurmVariables::Always,
            },
        }
    }
}
