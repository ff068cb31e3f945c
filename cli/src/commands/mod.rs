//! The command line.

mod account;
mod act;
mod admin;
mod backup;
mod check;
mod demo;
mod doctor;
mod exec;
pub mod feeder;
mod import_slurm;
mod install;
mod logs;
pub mod look;
mod nodes;
pub mod options;
mod output;
mod play;
mod policy;
mod reference;
pub mod relay;
mod reports;
mod run;
mod sim;
pub mod submit;
mod top;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::{Args, CommandFactory, Parser, Subcommand};
use rota_core::command::Filter;
use rota_core::job::{Action, JobList, JobSet};
use rota_core::units::Span;

/// Share a lab's GPU workstations fairly
#[derive(Parser)]
#[command(
    name = "rota",
    version,
    after_help = "Start with: rota run --vram 24G -- python train.py"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Queue a command, stream its output and exit with its status
    Run(run::Arguments),
    /// Queue a command or a script, and print the job's id
    Submit(submit::Arguments),
    /// List waiting and running jobs
    Queue(look::QueueArguments),
    /// List jobs that have ended
    History(look::HistoryArguments),
    /// Show everything about one job
    Show(OneJob),
    /// Say why a job is waiting, and when it should start
    Why(OneJob),
    /// Print a job's output
    Logs(logs::Arguments),
    /// Wait for jobs to end; exit 0 if all completed, else with the first failure's status
    Wait {
        #[arg(required = true, value_name = "JOB")]
        jobs: Vec<JobList>,
    },
    /// Take jobs out of the queue, or stop them
    Cancel(act::Targets),
    /// Keep waiting jobs from starting; they keep their places
    Hold {
        #[command(flatten)]
        targets: act::Targets,
        /// Release them by themselves after this long
        #[arg(long = "for", value_name = "DURATION")]
        lasting: Option<Span>,
    },
    /// Lift a hold
    Release(act::Targets),
    /// Put running or ended jobs at the back of the queue, to start over
    Requeue {
        #[command(flatten)]
        targets: act::Targets,
        /// Hold them there
        #[arg(long)]
        hold: bool,
    },
    /// Put waiting jobs ahead of your others, or as a coordinator, of your account's
    Promote(act::Targets),
    /// Send a signal to running jobs, as in `rota signal USR1 12`
    Signal(act::SignalArguments),
    /// Change a job's options
    Update(act::UpdateArguments),
    /// Run a command inside a running job, on its cards and with its environment
    Exec(exec::Arguments),
    /// List the cards, and who holds each
    Gpus(Json),
    /// List the hosts
    Nodes(Json),
    /// Watch the cards and the queue
    Top(top::Arguments),
    /// Check the driver, cgroups, folders and server, and say how to mend each
    Doctor(Json),
    /// Report GPU hours by user and account
    Usage(reports::UsageArguments),
    /// List or change accounts, their users and their limits
    Account(account::Arguments),
    /// List who changed what, for whom
    Audit(reports::AuditArguments),
    /// Run the server in the foreground
    Serve(admin::ServeArguments),
    /// End the server, or this machine's node, and leave jobs running
    Stop,
    /// Set this machine up for all its users, as a server or with --join as a node
    Install(install::Arguments),
    /// Run what `rota install` set up, in the foreground, as the systemd unit does
    Service,
    /// Print a token with which one more machine can join
    Invite(nodes::InviteArguments),
    /// Run this machine as a node in the foreground, or remove a node
    Node(nodes::NodeArguments),
    /// Start no more jobs on some nodes, now or during maintenance
    Drain(nodes::DrainArguments),
    /// Let drained nodes take jobs again
    Resume(nodes::Nodes),
    /// Write a backup of the running server, as JSON lines
    Export {
        /// [default: standard output]
        file: Option<PathBuf>,
    },
    /// Restore a backup onto a server that has had no jobs
    Import {
        /// [default: standard input]
        file: Option<PathBuf>,
    },
    /// Check or reload rota.toml, or make one from Slurm's files
    #[command(subcommand)]
    Config(admin::ConfigCommand),
    /// Try, test or replay a submit policy in Lua
    #[command(subcommand)]
    Policy(policy::Command),
    /// Simulate a scenario, a trace, or this lab's history under other rules
    Sim(sim::Arguments),
    /// Serve the playground, which teaches scheduling in a browser
    Play(play::Arguments),
    /// Make Slurm's commands work here
    #[command(subcommand)]
    Slurm(crate::slurm::link::Command),
    /// Take a tour with real jobs, on a server of its own
    Demo,
    /// Print a shell's completions, as for `source <(rota completions bash)`
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder, such as ~/.local/share/man/man1
    Man { folder: PathBuf },
}

#[derive(Args)]
struct Json {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
struct OneJob {
    /// A job's id, as 12, or a task's, as 12_3; of 12_[4-10], the first
    job: JobSet,
    #[command(flatten)]
    format: Json,
}

#[derive(Args)]
struct FilterArguments {
    /// Only this user's jobs
    #[arg(short, long)]
    user: Option<String>,
    /// Only the jobs of this account and those below it
    #[arg(short = 'A', long)]
    account: Option<String>,
    /// Only jobs of this name
    #[arg(short, long)]
    name: Option<String>,
}

impl From<FilterArguments> for Filter {
    fn from(FilterArguments { user, account, name }: FilterArguments) -> Filter {
        Filter { user, account, name }
    }
}

pub fn main() -> Result<ExitCode> {
    match Cli::parse().command {
        Command::Run(arguments) => return run::main(arguments),
        Command::Exec(arguments) => return exec::main(arguments),
        Command::Wait { jobs } => return look::wait(&jobs),
        Command::Doctor(format) => return doctor::main(format.json),
        Command::Policy(command) => return policy::main(command),
        Command::Sim(arguments) => return sim::main(arguments),
        Command::Submit(arguments) => submit::main(arguments),
        Command::Queue(arguments) => look::queue(arguments),
        Command::History(arguments) => look::history(arguments),
        Command::Show(one) => look::show(&one.job, one.format.json),
        Command::Why(one) => look::why(&one.job, one.format.json),
        Command::Logs(arguments) => logs::main(arguments),
        Command::Cancel(targets) => act::main(Action::Cancel, targets),
        Command::Hold { targets, lasting } => act::main(Action::Hold { lasting }, targets),
        Command::Release(targets) => act::main(Action::Release, targets),
        Command::Requeue { targets, hold } => act::main(Action::Requeue { hold }, targets),
        Command::Promote(targets) => act::main(Action::Promote, targets),
        Command::Usage(arguments) => reports::usage(arguments),
        Command::Account(arguments) => account::main(arguments),
        Command::Audit(arguments) => reports::audit(arguments),
        Command::Signal(arguments) => act::signal(arguments),
        Command::Update(arguments) => act::update(arguments),
        Command::Gpus(format) => look::gpus(format.json),
        Command::Nodes(format) => look::nodes(format.json),
        Command::Top(arguments) => top::main(arguments),
        Command::Serve(arguments) => admin::serve(arguments),
        Command::Stop => admin::stop(),
        Command::Install(arguments) => install::main(arguments),
        Command::Service => install::service(),
        Command::Invite(arguments) => nodes::invite(arguments),
        Command::Node(arguments) => nodes::node(arguments),
        Command::Drain(arguments) => nodes::drain(arguments),
        Command::Resume(arguments) => nodes::resume(arguments),
        Command::Export { file } => backup::export(file),
        Command::Import { file } => backup::import(file),
        Command::Config(command) => admin::config(command),
        Command::Play(arguments) => play::main(arguments),
        Command::Slurm(command) => crate::slurm::link::main(command),
        Command::Demo => demo::main(),
        Command::Completions { shell } => reference::completions(Cli::command(), shell),
        Command::Man { folder } => reference::man(Cli::command(), &folder),
    }
    .map(|()| ExitCode::SUCCESS)
}

fn await_that(what: &str, mut holds: impl FnMut() -> bool) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        if Instant::now() > deadline {
            bail!("gave up waiting for {what}");
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

/// Ends the program as the parser does for wrong usage of a command.
fn usage_error(command: &str, message: &str) -> ! {
    let mut cli = Cli::command();
    cli.build();
    let mut usage = cli.find_subcommand(command).cloned().unwrap_or(cli);
    usage.error(clap::error::ErrorKind::InvalidValue, message).exit()
}

#[cfg(test)]
#[test]
fn the_command_tree_is_consistent() {
    Cli::command().debug_assert();
}
