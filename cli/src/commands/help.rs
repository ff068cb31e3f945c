//! `rota --help`, man pages and shell completions, all made from the command line's definitions,
//! and tips for those who type another scheduler's commands.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Command, CommandFactory};
use clap_complete::Shell;

use super::{Cli, GROUPS};

/// Words that people know from other tools, and what does that here.
const SYNONYMS: &[(&str, &str)] = &[
    ("ps ls list jobs squeue qstat bjobs", "`rota queue` lists waiting and running jobs"),
    ("status stat", "`rota queue` lists the jobs, and `rota show JOB` describes one"),
    ("info inspect describe get scontrol", "`rota show JOB` describes a job"),
    ("kill rm remove del delete abort terminate scancel qdel bkill", CANCEL),
    ("log tail follow cat output", "`rota logs JOB` prints a job's output, and -f follows it"),
    ("retry rerun restart resubmit", "`rota requeue JOB` runs a job again"),
    ("add enqueue batch sbatch qsub bsub", "`rota submit` queues a command or a script"),
    ("srun launch", "`rota run` queues a command and streams its output"),
    ("start", "`rota run` runs a command, and `rota serve` starts a server"),
    ("salloc", "`rota shell` gives you a shell in a job"),
    ("pause suspend", "`rota hold JOB` keeps a waiting job from starting"),
    ("unhold unpause", "`rota release JOB` lifts a hold"),
    ("edit modify set", "`rota update JOB` changes a job's options"),
    ("sacct past done", "`rota history` lists the jobs that have ended"),
    ("sinfo hosts machines", "`rota nodes` lists the hosts, and `rota gpus` their cards"),
    ("gpu cards free smi nvidia-smi", "`rota gpus` lists the cards, and who holds each"),
    ("watch monitor", "`rota top` watches the cards and the queue"),
    ("version", "`rota --version` prints the version"),
];
const CANCEL: &str = "`rota cancel JOB` stops a job, or takes it out of the queue";

/// Adds what is made only once the parser has something to print: the grouped help, or a tip.
pub fn improve(error: clap::Error) -> clap::Error {
    let mut error = with_grouped_help().try_get_matches().err().unwrap_or(error);
    if let Some(tip) = tip(error.kind()) {
        error.remove(ContextKind::SuggestedSubcommand);
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

fn tip(kind: ErrorKind) -> Option<String> {
    let typed = std::env::args_os().nth(1)?;
    match kind {
        ErrorKind::UnknownArgument if typed == "stop" => {
            Some(format!("`rota stop` ends the server; {CANCEL}"))
        }
        ErrorKind::InvalidSubcommand => SYNONYMS
            .iter()
            .find(|(words, _)| words.split(' ').any(|word| typed == word))
            .map(|&(_, tip)| tip.into()),
        _ => None,
    }
}

/// The command line, with a help text that lists the commands under their groups' headings.
fn with_grouped_help() -> Command {
    let mut cli = Cli::command();
    cli.build();
    let (header, literal) = (cli.get_styles().get_header(), cli.get_styles().get_literal());
    let width = cli.get_subcommands().map(|command| command.get_name().len()).max().unwrap_or(0);
    let mut template = String::from("{about-with-newline}\n{usage-heading} {usage}\n\n");
    for (heading, has_command) in GROUPS {
        template += &format!("{header}{heading}:{header:#}\n");
        for command in cli.get_subcommands().filter(|command| has_command(command.get_name())) {
            let about = command.get_about().unwrap_or_default();
            template += &format!("  {literal}{:width$}{literal:#}  {about}\n", command.get_name());
        }
        template.push('\n');
    }
    template += &format!("{header}Options:{header:#}\n{{options}}{{after-help}}");
    Cli::command().help_template(template)
}

pub fn completions(shell: Shell) -> Result<()> {
    // The generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "rota", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

pub fn man(folder: &Path) -> Result<()> {
    let mut cli = Cli::command().disable_help_subcommand(true);
    cli.build();
    std::fs::create_dir_all(folder)
        .and_then(|()| write_pages(&cli, folder))
        .with_context(|| format!("cannot write man pages to {}", folder.display()))
}

fn write_pages(command: &Command, folder: &Path) -> std::io::Result<()> {
    // An empty date is left out of the title, and the fields after it would move up.
    clap_mangen::Man::new(command.clone())
        .date("\"\"")
        .source(concat!("Rota ", env!("CARGO_PKG_VERSION")))
        .generate_to(folder)?;
    let mut shown = command.get_subcommands().filter(|below| !below.is_hide_set());
    shown.try_for_each(|below| write_pages(below, folder))
}
