//! Rota's own commands.
//!
//! A command is a variant of one group's enum, which puts it under that heading in `rota --help`.
//! The variant's doc comment is its description there, in the man pages and in completions.
//! The enums have `defer`, so that a submission does not build the arguments of every other command.

mod account;
mod act;
mod admin;
mod attach;
mod backup;
mod bookings;
mod config_check;
mod demo;
mod doctor;
mod exec;
pub mod failure;
mod fetch;
mod help;
mod import_slurm;
mod install;
mod lines;
mod logs;
mod nodes;
pub mod notebooks;
mod notify;
pub mod options;
mod output;
mod play;
mod policy;
mod reports;
mod requeue;
mod run;
mod sim;
mod ssh;
mod status;
mod submit;
mod top;
mod user;
mod wait;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::{Args, CommandFactory, Parser, Subcommand};
use rota_core::command::Filter;
use rota_core::job::Action;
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
    #[command(flatten)]
    Job(Box<JobCommand>),
    #[command(flatten)]
    Watch(WatchCommand),
    #[command(flatten)]
    Admin(AdminCommand),
    #[command(flatten)]
    Sim(SimCommand),
    #[command(flatten)]
    Shell(ShellCommand),
}

/// A heading of `rota --help`, and whether a command belongs under it.
type Group = (&'static str, fn(&str) -> bool);

const GROUPS: [Group; 5] = [
    ("Running jobs", JobCommand::has_subcommand),
    ("Watching the lab", WatchCommand::has_subcommand),
    ("Running the lab", AdminCommand::has_subcommand),
    ("Simulating and teaching", SimCommand::has_subcommand),
    ("Setting up your shell", |name| ShellCommand::has_subcommand(name) || name == "help"),
];

#[derive(Subcommand)]
#[command(defer = true)]
enum JobCommand {
    /// Queue a command, stream its output and exit with its status
    Run(run::Arguments),
    /// Queue a command or a script, and print the job's id
    Submit(submit::Arguments),
    /// Open your shell in a job, which outlives this terminal
    Shell(run::ShellArguments),
    /// Rejoin a job that has a terminal, from `rota shell` or `rota run --pty`
    Attach(attach::Arguments),
    /// List waiting and running jobs
    Queue(status::QueueArguments),
    /// List jobs that have ended
    History(status::HistoryArguments),
    /// Show everything about one job
    Show(status::ShowArguments),
    /// Say why a job is waiting, and when it should start
    Why(status::OneJob),
    /// Print a job's output
    Logs(logs::Arguments),
    /// Bring back the files that a job with --snapshot wrote, and overwrite nothing
    Fetch(fetch::Arguments),
    /// Wait for jobs to end; exit 0 if all completed, else with the first failure's status
    Wait(wait::Arguments),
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
    Requeue(requeue::Arguments),
    /// Put waiting jobs ahead of your others, or as a coordinator, of your account's
    Promote(act::Targets),
    /// Send a signal to running jobs, as in `rota signal USR1 12`
    Signal(act::SignalArguments),
    /// Change a job's options
    Update(act::UpdateArguments),
    /// Run a command inside a running job, on its cards and with its environment
    Exec(exec::Arguments),
    /// Print the lines for ~/.ssh/config with which `ssh rota-12` lands inside job 12
    SshConfig(ssh::config::Arguments),
    /// Carry an ssh connection into a job, as the ProxyCommand of those lines
    SshProxy(ssh::proxy::Arguments),
    /// Forward a port on this machine to one on a job's node, for you alone
    Port(notebooks::port::Arguments),
    /// Run JupyterLab in a job, and print its address
    Jupyter(notebooks::jupyter::Arguments),
    /// Install a Jupyter kernel that is a job while it lives
    Kernel(notebooks::kernel::Arguments),
}

#[derive(Subcommand)]
#[command(defer = true)]
enum WatchCommand {
    /// List the cards, and who holds each
    Gpus(Json),
    /// List the hosts
    Nodes(Json),
    /// List the cards that are booked, for whom and when
    Bookings(Json),
    /// Watch the cards and the queue
    Top(top::Arguments),
    /// Check the driver, cgroups, folders and server, and say how to mend each
    Doctor(doctor::Arguments),
    /// Report GPU hours by user and account
    Usage(reports::UsageArguments),
}

#[derive(Subcommand)]
#[command(defer = true)]
enum AdminCommand {
    /// List or change accounts, their users and their limits
    Account(account::Arguments),
    /// Book cards for a deadline or a weekly class; others borrow them meanwhile
    Book(Box<bookings::Arguments>),
    /// Remove a booking
    Unbook { name: String },
    /// Remove someone who has left the lab, or let them in again
    #[command(subcommand)]
    User(user::Command),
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
    /// Test the webhook, mail and command that alerts go to
    #[command(subcommand)]
    Notify(notify::Command),
    /// Try, test or replay a submit policy in Lua
    #[command(subcommand)]
    Policy(policy::Command),
}

#[derive(Subcommand)]
#[command(defer = true)]
enum SimCommand {
    /// Simulate a scenario, a trace, or this lab's history under other rules
    Sim(Box<sim::Arguments>),
    /// Serve the playground, which teaches scheduling in a browser
    Play(play::Arguments),
    /// Take a tour with real jobs, on a server of its own
    Demo,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum ShellCommand {
    /// Make Slurm's commands work here
    #[command(subcommand)]
    Slurm(crate::slurm::link::Command),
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
struct FilterArguments {
    /// Only this user's jobs
    #[arg(short, long)]
    user: Option<String>,
    /// Only the jobs of this account and those below it
    #[arg(short = 'A', long)]
    account: Option<String>,
    /// Only jobs of this name, which may be a glob such as 'lr-*'
    #[arg(short, long)]
    name: Option<String>,
}

impl From<FilterArguments> for Filter {
    fn from(FilterArguments { user, account, name }: FilterArguments) -> Filter {
        Filter { user, account, name }
    }
}

pub fn main() -> Result<ExitCode> {
    let cli =
        Cli::try_parse().unwrap_or_else(|error| failure::exit_for_usage(help::improve(error)));
    match cli.command {
        Command::Job(command) => match *command {
            JobCommand::Run(arguments) => return run::main(arguments),
            JobCommand::Submit(arguments) => submit::main(arguments),
            JobCommand::Shell(arguments) => return run::shell(arguments),
            JobCommand::Attach(arguments) => return attach::main(arguments),
            JobCommand::Queue(arguments) => status::queue(arguments),
            JobCommand::History(arguments) => status::history(arguments),
            JobCommand::Show(one) => status::show(one),
            JobCommand::Why(one) => status::why(one),
            JobCommand::Logs(arguments) => logs::main(arguments),
            JobCommand::Fetch(arguments) => fetch::main(arguments),
            JobCommand::Wait(arguments) => return wait::main(arguments),
            JobCommand::Cancel(targets) => act::main(Action::Cancel, targets),
            JobCommand::Hold { targets, lasting } => act::main(Action::Hold { lasting }, targets),
            JobCommand::Release(targets) => act::main(Action::Release, targets),
            JobCommand::Requeue(arguments) => requeue::main(arguments),
            JobCommand::Promote(targets) => act::main(Action::Promote, targets),
            JobCommand::Signal(arguments) => act::signal(arguments),
            JobCommand::Update(arguments) => act::update(arguments),
            JobCommand::Exec(arguments) => return exec::main(arguments),
            JobCommand::SshConfig(arguments) => ssh::config::main(arguments),
            JobCommand::SshProxy(arguments) => ssh::proxy::main(arguments),
            JobCommand::Port(arguments) => return notebooks::port::main(arguments),
            JobCommand::Jupyter(arguments) => return notebooks::jupyter::main(arguments),
            JobCommand::Kernel(arguments) => return notebooks::kernel::main(arguments),
        },
        Command::Watch(command) => match command {
            WatchCommand::Gpus(format) => status::gpus(format.json),
            WatchCommand::Nodes(format) => status::nodes(format.json),
            WatchCommand::Bookings(Json { json }) => bookings::list(json),
            WatchCommand::Top(arguments) => top::main(arguments),
            WatchCommand::Doctor(arguments) => return doctor::main(arguments),
            WatchCommand::Usage(arguments) => reports::usage(arguments),
        },
        Command::Admin(command) => match command {
            AdminCommand::Account(arguments) => account::main(arguments),
            AdminCommand::Book(arguments) => bookings::book(*arguments),
            AdminCommand::Unbook { name } => bookings::unbook(name),
            AdminCommand::User(command) => user::main(command),
            AdminCommand::Audit(arguments) => reports::audit(arguments),
            AdminCommand::Serve(arguments) => admin::serve(arguments),
            AdminCommand::Stop => admin::stop(),
            AdminCommand::Install(arguments) => install::main(arguments),
            AdminCommand::Service => install::service(),
            AdminCommand::Invite(arguments) => nodes::invite(arguments),
            AdminCommand::Node(arguments) => nodes::node(arguments),
            AdminCommand::Drain(arguments) => nodes::drain(arguments),
            AdminCommand::Resume(arguments) => nodes::resume(arguments),
            AdminCommand::Export { file } => backup::export(file),
            AdminCommand::Import { file } => backup::import(file),
            AdminCommand::Config(command) => admin::config(command),
            AdminCommand::Notify(command) => return notify::main(command),
            AdminCommand::Policy(command) => return policy::main(command),
        },
        Command::Sim(command) => match command {
            SimCommand::Sim(arguments) => return sim::main(*arguments),
            SimCommand::Play(arguments) => play::main(arguments),
            SimCommand::Demo => demo::main(),
        },
        Command::Shell(command) => match command {
            ShellCommand::Slurm(command) => crate::slurm::link::main(command),
            ShellCommand::Completions { shell } => help::completions(shell),
            ShellCommand::Man { folder } => help::man(&folder),
        },
    }?;
    Ok(ExitCode::SUCCESS)
}

fn exit_code(is_success: bool) -> ExitCode {
    if is_success { ExitCode::SUCCESS } else { ExitCode::FAILURE }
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
    failure::exit_for_usage(usage.error(clap::error::ErrorKind::InvalidValue, message))
}

#[cfg(test)]
#[test]
fn the_command_tree_is_consistent() {
    Cli::command().debug_assert();
}
