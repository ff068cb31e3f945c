//! Submissions and updates that nobody really makes, for `rota policy try` and for cases.

use super::{Origin, Question};
use crate::command::Caller;
use crate::explain;
use crate::job::{JobOptions, SubmitCommand};
use crate::prelude::*;
use crate::slurm::{Fault, Given, getopt, read_directives};
use crate::state::{Context, MemoryArchive, State};
use crate::units::Time;

/// `sbatch`, `srun` or `salloc`, with its options.
pub struct SlurmCommand {
    pub options: JobOptions,
    pub script: Option<String>,
    pub operands: Vec<String>,
    given: Given,
}

impl SlurmCommand {
    /// Without a command's name, the words are for `sbatch`. `script` gives the text of the script
    /// that they name, if any.
    pub fn read(
        words: &[String],
        script: impl FnOnce(Option<&str>) -> Result<Option<String>, String>,
    ) -> Result<SlurmCommand, String> {
        let (submit_command, words) = match words.first().map(|word| word.parse()) {
            Some(Ok(named)) if named != SubmitCommand::Submit => (named, &words[1..]),
            _ => (SubmitCommand::Sbatch, words),
        };
        let worded = |fault: Fault| fault.to_string();
        let parsed = getopt(&Given::table(submit_command), words, true).map_err(worded)?;
        let operands: Vec<String> = parsed.operands.iter().map(|&at| words[at].clone()).collect();
        let script = match parsed.last("wrap") {
            _ if submit_command != SubmitCommand::Sbatch => None,
            Some(command) => Some(format!("#!/bin/sh\n{command}\n")),
            None => script(operands.first().map(|path| &**path))?,
        };
        let directives = read_directives(script.as_deref().unwrap_or_default(), true);
        let mut given = Given::new(submit_command);
        given.take(directives.map_err(worded)?.options);
        given.take(parsed.options);
        given.vet().map_err(worded)?;
        let mut options = given.job_options(|text| text.parse()).map_err(worded)?;
        let program = operands.first().and_then(|path| path.rsplit('/').next());
        options.name.get_or_insert_with(|| {
            program.unwrap_or(if given.has("wrap") { "wrap" } else { "job" }).into()
        });
        Ok(SlurmCommand { options, script, operands, given })
    }

    pub fn is_batch(&self) -> bool {
        self.given.submit_command == SubmitCommand::Sbatch
    }

    /// `from`, with the folder and files that the options name.
    pub fn origin(&self, from: Origin) -> Origin {
        let below = |folder: &Option<String>, option: &str| {
            let path = self.given.get(option)?;
            Some(match folder {
                Some(folder) if !path.starts_with('/') => format!("{folder}/{path}"),
                _ => path.into(),
            })
        };
        let folder = below(&from.folder, "chdir").or(from.folder);
        let file = |option| if self.is_batch() { below(&folder, option) } else { None };
        let [output, errors, input] = ["output", "error", "input"].map(file);
        Origin {
            argc: self.given.submit_command.arguments(self.operands.len()),
            folder,
            output,
            errors,
            input: input.or(from.input),
            ..from
        }
    }
}

impl SubmitCommand {
    /// How many of a command's words Slurm shows to a script.
    pub fn arguments(self, words: usize) -> usize {
        match self {
            SubmitCommand::Sbatch | SubmitCommand::Submit => words,
            SubmitCommand::Srun => words.min(1),
            SubmitCommand::Salloc => 0,
        }
    }
}

/// An update of a job that nobody really has. That job is submitted with no policy.
pub fn synthetic_update(
    state: &State,
    question: Question,
    origin: &Origin,
    job: &JobOptions,
    update: &JobOptions,
) -> Result<Question, String> {
    if state.cluster().nodes.is_empty() {
        let why = "an update needs a job, and the rules declare no node that could take one";
        return Err(why.into());
    }
    let mut state = state.clone();
    let archive = MemoryArchive::default();
    let cx = Context { now: Time(question.now * 1000), archive: &archive };
    let submitted = state
        .submit(cx, &Caller::local(origin.user.clone(), false), job, explain::why_not_now)
        .and_then(|accepted| state.representative(cx, accepted.id.into()));
    let job = submitted.map_err(|why| format!("the job to update is refused: {why}"))?;
    let record = super::job_record(&state, &job, origin.uid);
    Ok(Question {
        job: origin.update(state.config(), &job, update, cx.now),
        record: Some(record),
        script: None,
        ..question
    })
}
