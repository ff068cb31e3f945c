//! `rota kernel`: a Jupyter kernel that is a job while it lives.
//!
//! Jupyter starts `kernel_proxy.py`, which answers for the kernel while the job waits and passes
//! messages on once it runs. The proxy starts `rota kernel --hold-for`, the *holder*, which submits the
//! job, carries the kernel's sockets, and cancels the job when the proxy has gone. The holder's input is
//! a line with the key that signs messages, and its output is a line with the sockets' address. What it
//! says on standard error is for the notebook's user. Installed proxies outlive upgrades, so this is fixed.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::thread;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use rota_core::job::{Job, JobId, Status};
use rota_core::words::printable;
use serde_json::{Map, Value, json};
use signal_hook::consts::SIGHUP;

use super::follow::{self, Change, Event, Follower, RETRY_PAUSE, Route};
use super::listener::forward_socket;
use super::service::{Service, ServiceJob, try_program};
use super::stream::Endpoint;
use crate::client::relay::SupervisorAddress;
use crate::client::submit::dry_run;
use crate::client::{Client, print_notes};
use crate::commands::options::JobArguments;
use crate::commands::{await_that, status, usage_error};
use crate::payload::{find_program, shell_words, wrapper};
use crate::sys;
use crate::wire::frame;
use crate::wire::run::{FromSupervisor, ToSupervisor};

const PROXY_FILE: &str = "rota_kernel_proxy.py";

/// The socket of the nth channel is `kernel-N`. The proxy answers the last one itself.
const CHANNELS: [&str; 5] = ["shell", "control", "stdin", "iopub", "hb"];

/// The connection file comes as input, so that its key is in no record of the job. ipykernel interrupts
/// a cell's child processes only if it leads their group. It would end at once if it were told of a
/// parent that is not on its node.
const KERNEL: Service = Service {
    verb: wrapper::KERNEL,
    script: r#"head -n 1 >"$folder/connection.json"
unset JPY_PARENT_PID
setsid "$program" -m ipykernel_launcher -f "$folder/connection.json" </dev/null
"#,
    socket: "kernel-4",
    description: "connection.json",
};

const DESCRIBE_PYTHON: &str =
    "import ipykernel, json, sys; from jupyter_client.kernelspec import KernelSpecManager
kernels = KernelSpecManager()
print('\\n' + json.dumps([sys.executable, kernels.user_kernel_dir, kernels.kernel_dirs]))";

#[derive(Args)]
#[command(
    override_usage = "rota kernel NAME [OPTIONS]",
    after_help = "`jupyter kernelspec list` lists kernels, and `jupyter kernelspec remove NAME` removes one."
)]
pub struct Arguments {
    /// The kernel's name; installing it again replaces its options
    #[arg(value_name = "NAME", value_parser = parse_name)]
    kernel: String,
    /// Taken only so that `rota kernel remove big` can be told the right command.
    #[arg(hide = true)]
    surplus: Option<String>,
    /// Be the holder of a kernel that this Python runs
    #[arg(long, hide = true)]
    hold_for: Option<PathBuf>,
    #[command(flatten)]
    job: JobArguments,
}

/// Jupyter's own rule, which also ignores case.
fn parse_name(text: &str) -> Result<String, &'static str> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if text.len() > 64
        || !text.starts_with(|c: char| c.is_ascii_alphanumeric())
        || !text.chars().all(is_allowed)
    {
        return Err("use up to 64 letters, digits and -_. and begin with a letter or a digit");
    }
    Ok(text.to_ascii_lowercase())
}

pub fn main(Arguments { kernel, surplus, hold_for, job }: Arguments) -> Result<ExitCode> {
    if let Some(why) = misuse(&kernel, surplus.as_deref()) {
        usage_error("kernel", &why);
    }
    match hold_for {
        Some(python) => hold(kernel_job(job, &kernel, &python)?),
        None => install(&kernel, job).map(|()| ExitCode::SUCCESS),
    }
}

/// Why the words are not a name that a kernel can have.
fn misuse(name: &str, surplus: Option<&str>) -> Option<String> {
    let meant = printable(surplus.unwrap_or("NAME"));
    let way_out = match name {
        "list" | "ls" | "show" | "status" => "`jupyter kernelspec list` lists kernels".into(),
        "remove" | "rm" | "delete" | "uninstall" => {
            format!("`jupyter kernelspec remove {meant}` removes a kernel")
        }
        "install" | "add" | "create" | "new" => format!("`rota kernel {meant}` installs a kernel"),
        "start" | "stop" | "restart" => "a notebook starts and stops its kernel".into(),
        "help" => "`rota kernel --help` lists the options".into(),
        // Any environment that the editor runs from has this kernel, and Jupyter prefers that one.
        "python3" => {
            return Some("the kernel `python3` is Jupyter's own, and would hide this one; choose another name".into());
        }
        _ => return surplus.map(|_| format!("a kernel has one name, so leave out `{meant}`")),
    };
    Some(format!("`{name}` cannot be a kernel's name; {way_out}"))
}

/// A kernel of this name that Rota did not install. Which of two namesakes Jupyter starts depends on
/// the editor's environment, so a namesake in any of its folders counts.
fn foreign_kernel(name: &str, folders: &[PathBuf]) -> Option<PathBuf> {
    let entries = folders.iter().flat_map(std::fs::read_dir).flatten().flatten();
    let namesakes = entries.filter(|entry| entry.file_name().eq_ignore_ascii_case(name));
    namesakes
        .map(|entry| entry.path())
        .find(|kernel| kernel.join("kernel.json").exists() && !kernel.join(PROXY_FILE).exists())
}

fn kernel_job(job: JobArguments, name: &str, python: &Path) -> Result<ServiceJob> {
    let mut job = KERNEL.job(job, name, python)?;
    let options = &mut job.options;
    if options.retries.is_some() || options.resume.is_some() || options.requeue {
        usage_error(
            "kernel",
            "only Jupyter starts a kernel again, so leave out --retries, --resume and --requeue",
        );
    }
    // A job that has used its piped input never starts over, and is stopped if its client is lost.
    options.pipes.input = true;
    Ok(job)
}

fn install(name: &str, job: JobArguments) -> Result<()> {
    let (_, output) = try_program("python3", &["-c", DESCRIBE_PYTHON]).map_err(|why| {
        anyhow!("{why}; activate the environment for the kernel, and `pip install ipykernel` there")
    })?;
    let last_line = output.trim_ascii().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    let (python, own_kernels, searched): (PathBuf, PathBuf, Vec<PathBuf>) =
        serde_json::from_slice(last_line).context("cannot read where Python keeps its kernels")?;
    if let Some(other) = foreign_kernel(name, &searched) {
        bail!(
            "there is a kernel `{name}` that is not Rota's, in {}; choose another name",
            other.display()
        );
    }
    let ServiceJob { mut options, payload, .. } = kernel_job(job, name, &python)?;
    // Whether cards are free today says nothing of the day on which the kernel starts.
    options.immediate = false;
    print_notes("rota", dry_run(&Client::find()?, "rota", *options, payload)?.notes);

    let folder = std::path::absolute(own_kernels)?.join(name);
    let (spec_file, proxy) = (folder.join("kernel.json"), folder.join(PROXY_FILE));
    let typed: Option<Vec<String>> =
        std::env::args_os().skip(2).map(|word| word.into_string().ok()).collect();
    let typed = typed.context("a kernel's options must be UTF-8")?;
    let mut argv = vec![python.clone(), proxy.clone(), "{connection_file}".into(), own_path()?];
    argv.extend(["kernel".into(), "--hold-for".into(), python.clone()]);
    argv.extend(typed.iter().map(Into::into));
    let mut variables = Map::new();
    if let Some(home) = std::env::var_os("ROTA_HOME").filter(|home| !home.is_empty()) {
        variables.insert("ROTA_HOME".into(), serde_json::to_value(std::path::absolute(home)?)?);
    }
    let spec = json!({
        "argv": serde_json::to_value(argv)?,
        "display_name": format!("Rota: {}", shell_words(&typed)),
        "language": "python",
        "env": variables,
    });
    sys::replace_file(&proxy, 0o644, include_bytes!("kernel_proxy.py"))
        .and_then(|()| sys::replace_file(&spec_file, 0o600, format!("{spec:#}\n").as_bytes()))
        .with_context(|| format!("cannot write the kernel to {}", folder.display()))?;
    say!(
        "Installed the kernel `{name}` for {}. A notebook that starts it queues a job.",
        python.display()
    );
    say!(
        "`jupyter kernelspec list` lists kernels, and `jupyter kernelspec remove {name}` removes it."
    );
    Ok(())
}

/// The path by which this program was called, since an upgrade may point that link elsewhere.
fn own_path() -> Result<PathBuf> {
    let called = std::env::args_os().next().unwrap_or_default();
    let found = find_program(&called, Path::new("."), &std::env::vars_os().collect());
    Ok(found.map_or_else(|_| std::env::current_exe(), std::path::absolute)?)
}

fn hold(job: ServiceJob) -> Result<ExitCode> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let mut connection: Map<String, Value> = serde_json::from_str(&line)
        .context("--hold-for is only for a kernel that Jupyter starts")?;
    connection.insert("transport".into(), "ipc".into());
    connection.insert("ip".into(), job.folder.join("kernel").to_string_lossy().into());

    let mut follower = Follower::new(Client::find()?)?;
    let sockets = tempfile::Builder::new()
        .prefix("rota-kernel-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in("/tmp")?;
    for (channel, nth) in CHANNELS.iter().zip(1..) {
        connection.insert(format!("{channel}_port"), nth.into());
        let name = format!("kernel-{nth}");
        let listener = UnixListener::bind(sockets.path().join(&name))?;
        forward_socket(listener, &follower.route, Endpoint::LastingSocket(job.folder.join(name)));
    }
    let events = follower.events.clone();
    thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        events.send(Event::Change(Change::Signal(SIGHUP))).ok()
    });
    let folder = job.folder.clone();
    let id = job.submit(&follower.client)?;
    follower.watch(id);
    let connection = format!("{}\n", Value::from(connection));
    let outcome = follow_kernel(&mut follower, id, &folder, &connection, sockets.path());
    await_that("the server to cancel the kernel's job", || {
        follower.cancel(id).inspect_err(|_| thread::sleep(RETRY_PAUSE)).is_ok()
    })?;
    outcome
}

fn follow_kernel(
    follower: &mut Follower,
    id: JobId,
    folder: &Path,
    connection: &str,
    sockets: &Path,
) -> Result<ExitCode> {
    let mut has_run = false;
    loop {
        match follower.next()? {
            Change::Started(address) => {
                ensure!(!has_run, "job {id} was stopped, and the kernel with it");
                let (route, attached, input) =
                    (follower.route.clone(), address.clone(), connection.to_owned());
                thread::spawn(move || stay_attached(&route, &attached, &input));
                follow::check_entry(&address)?;
                KERNEL.await_ready(follower, *address, folder);
            }
            Change::Ready(_) => {
                has_run = true;
                say!("{}", sockets.join("kernel").display());
            }
            Change::Requeued(job) => ensure!(!has_run, stopped(&job)),
            // The job's own note would advise --requeue, which a kernel cannot have.
            Change::Ended(job) if matches!(&job.status, Status::Ended(ending) if ending.pipe_fault.is_some()) =>
            {
                bail!(stopped(&job))
            }
            Change::Ended(job) => {
                note!("rota: {}", follow::ending(&job));
                return Ok(status::exit_status(&job));
            }
            Change::Signal(_) => return Ok(ExitCode::SUCCESS),
        }
    }
}

fn stopped(job: &Job) -> String {
    let end = job.runs.last().and_then(|run| run.end);
    let how = end.map_or(String::new(), |(_, state)| format!(" ({state})"));
    format!("job {} was stopped{how}, and the kernel with it", job.id)
}

/// Gives the run its input and never ends that, so the supervisor stops the run if the holder is killed.
fn stay_attached(route: &Route, address: &SupervisorAddress, input: &str) {
    let attach = || -> Result<()> {
        let supervisor = address.connect()?;
        frame::write(
            &supervisor,
            &ToSupervisor::Attach { is_direct: address.place.is_here, seat: None },
        )?;
        frame::write(&supervisor, &ToSupervisor::InputAt { offset: 0, bytes: input.into() })?;
        loop {
            frame::read::<FromSupervisor>(&supervisor)?;
        }
    };
    while route.leads_to(address) {
        let _ = attach();
        thread::sleep(RETRY_PAUSE);
    }
}
