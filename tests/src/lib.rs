//! A lab for tests and benchmarks: the built binary, with a server and folders of its own.

pub mod alerts;
pub mod campus;
pub mod cards;
pub mod cluster;
pub mod history;
pub mod measure;
pub mod network;
pub mod people;
mod replay;
pub mod sshd;
pub mod workloads;

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
pub use serde_json::{Value, json};

/// One simulated workstation: a 40G, a 16G and two 24G cards.
pub const WORKSTATION: &str = r#"
[scheduler]
grace = "1s"

[nodes.ws1]
simulated = true
cpus = 16
mem = "64G"
gpus = [
  { type = "a100", vram = "40536M" },
  { type = "t4", vram = "15109M" },
  { type = "rtx4090", vram = "24564M", count = 2 },
]
"#;

pub struct Lab {
    folder: tempfile::TempDir,
    server: Option<Child>,
    /// For the server alone.
    pub server_env: Vec<(&'static str, OsString)>,
    /// A command line that the server is started through.
    pub server_prefix: Vec<String>,
}

pub struct Output {
    pub code: i32,
    pub out: String,
    pub err: String,
}

pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// `ROTA_BIN`, or else a fresh debug build.
pub fn binary() -> &'static Path {
    static BINARY: OnceLock<PathBuf> = OnceLock::new();
    BINARY.get_or_init(|| {
        std::env::var_os("ROTA_BIN").map(PathBuf::from).unwrap_or_else(|| {
            let built = Command::new(env!("CARGO"))
                .args(["build", "--quiet"])
                .current_dir(checkout())
                .status();
            assert!(built.unwrap().success());
            std::env::current_exe().unwrap().ancestors().nth(3).unwrap().join("debug/rota")
        })
    })
}

/// Whether a test can run. If not it says so, and under CI it fails.
pub fn has(available: bool, what: &str) -> bool {
    if !available {
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        assert!(std::env::var_os("CI").is_none(), "{test} needs {what}");
        // Past the test harness, which hides what a passing test prints.
        std::io::Write::write_all(
            &mut std::io::stderr(),
            format!("SKIPPED {test}: it needs {what}\n").as_bytes(),
        )
        .unwrap();
    }
    available
}

pub fn has_root() -> bool {
    has(rustix::process::geteuid().is_root(), "root")
}

/// How many times longer than usual the open-ended tests run.
pub fn scale() -> usize {
    std::env::var("ROTA_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap())
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn signal(pid: u32, signal: Signal) {
    rustix::process::kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

pub fn is_alive(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// Splits at spaces. All that follows ` :: ` becomes a command for `sh -c`.
pub fn words(line: &str) -> Vec<&str> {
    let (options, script) = line.split_once(" :: ").map_or((line, None), |(a, b)| (a, Some(b)));
    options
        .split_whitespace()
        .chain(script.into_iter().flat_map(|script| ["--", "sh", "-c", script]))
        .collect()
}

impl Output {
    pub fn of(command: &mut Command) -> Output {
        let output = command.output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let output = Output {
            code: output.status.code().unwrap_or(-1),
            out: text(&output.stdout),
            err: text(&output.stderr),
        };
        assert!(!output.err.contains("panicked"), "{}", output.err);
        output
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.out, self.err);
        self.out
    }

    #[track_caller]
    pub fn fails(self, code: i32, saying: &str) {
        assert_eq!((self.code, &*self.out), (code, ""), "{}", self.err);
        assert!(self.err.contains(saying), "expected `{saying}` in: {}", self.err);
    }
}

impl Lab {
    /// A lab whose server is not yet running.
    pub fn idle(config: &str) -> Lab {
        let folder = tempfile::Builder::new().prefix("rota-test-").tempdir().unwrap();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
        let lab = Lab { folder, server: None, server_env: Vec::new(), server_prefix: Vec::new() };
        lab.write("home/rota.toml", config);
        lab
    }

    pub fn with(config: &str) -> Lab {
        let mut lab = Lab::idle(config);
        lab.start();
        lab
    }

    pub fn workstation() -> Lab {
        Lab::with(WORKSTATION)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Replaces the file at once, so that no reader sees half of it.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path.with_added_extension("new"), content).unwrap();
        fs::rename(path.with_added_extension("new"), path).unwrap();
    }

    /// Copies a program to a new file. Another process writes it: were it written here, another
    /// test's fork could hold it open, and it could not be run.
    pub fn install(&self, program: impl AsRef<Path>, name: &str) {
        Output::of(self.command_of("install", "").arg(program.as_ref()).arg(name)).ok();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// The file's text, once it ends in a line break.
    #[track_caller]
    pub fn await_line(&self, name: &str) -> String {
        until(&format!("{name} has a line"), || self.read(name).ends_with('\n'));
        self.read(name).trim().to_owned()
    }

    /// Builds a file of `tests/fixtures` as a shared library.
    pub fn compile(&self, source: &str, library: &str, flags: &[&str]) -> PathBuf {
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-o"])
            .arg(self.path(library))
            .args(flags);
        Output::of(cc.arg(checkout().join("tests/fixtures").join(source))).ok();
        self.path(library)
    }

    pub fn command(&self, line: &str) -> Command {
        self.command_of(binary(), line)
    }

    pub fn command_of(&self, program: impl AsRef<Path>, line: &str) -> Command {
        let mut command = Command::new(program.as_ref());
        command.args(words(line)).env("ROTA_HOME", self.path("home")).env("ROTA", binary());
        command.current_dir(self.path("")).stdin(Stdio::null());
        command
    }

    pub fn run(&self, line: &str) -> Output {
        Output::of(&mut self.command(line))
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.run(line).ok()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    #[track_caller]
    pub fn list(&self, line: &str) -> Vec<Value> {
        self.json(line).as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn submit(&self, line: &str) -> u64 {
        self.ok(&format!("submit {line}")).trim_end().parse().unwrap()
    }

    /// Submits a job that runs until [`Lab::open`] is called for its gate, or the lab is gone.
    #[track_caller]
    pub fn gated(&self, options: &str, gate: &str) -> u64 {
        self.submit(&format!("{options} :: {}", self.gate(gate)))
    }

    /// A shell command that writes its process id to `GATE.pid` and waits for [`Lab::open`].
    pub fn gate(&self, gate: &str) -> String {
        self.write(gate, "");
        let path = self.path(gate).display().to_string();
        format!("echo $$ > {gate}.pid; while [ -e {path} ]; do sleep 0.02; done")
    }

    /// The process id of the job at this gate, once it is there.
    #[track_caller]
    pub fn at_gate(&self, gate: &str) -> u32 {
        self.await_line(&format!("{gate}.pid")).parse().unwrap()
    }

    pub fn open(&self, gate: &str) {
        fs::remove_file(self.path(gate)).unwrap();
    }

    #[track_caller]
    pub fn show(&self, job: impl std::fmt::Display) -> Value {
        self.json(&format!("show {job}"))
    }

    #[track_caller]
    pub fn await_state(&self, job: u64, state: &str) -> Value {
        until(&format!("job {job} is {state}"), || self.show(job)["state"] == state);
        self.show(job)
    }

    pub fn start(&mut self) {
        self.start_from(binary());
    }

    pub fn start_from(&mut self, program: &Path) {
        let mut line = self.server_prefix.iter().map(PathBuf::from).chain([program.into()]);
        let mut server = self.command_of(line.next().unwrap(), "");
        server.args(line).args(["serve", "--name", "ws1"]).envs(self.server_env.iter().cloned());
        let log = File::options().create(true).append(true).open(self.path("server.log")).unwrap();
        let mut server = server.stdout(Stdio::null()).stderr(log).spawn().unwrap();
        until("the server answers", || {
            assert!(
                server.try_wait().unwrap().is_none(),
                "the server ended: {}",
                self.read("server.log")
            );
            self.run("nodes").code == 0
        });
        self.server = Some(server);
    }

    pub fn server_pid(&self) -> u32 {
        self.server.as_ref().unwrap().id()
    }

    pub fn kill_server(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.kill().unwrap();
            server.wait().unwrap();
        }
    }

    pub fn stop_server(&mut self) {
        self.ok("stop");
        assert!(self.server.take().unwrap().wait().unwrap().success());
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if self.server.is_some() {
            let running = self.command("queue --json").output().ok();
            let jobs: Vec<Value> = running
                .and_then(|list| serde_json::from_slice(&list.stdout).ok())
                .unwrap_or_default();
            let ids = jobs.iter().take(100).map(|job| job["id"].to_string());
            let _ = self.command("cancel").args(ids).output();
        }
        self.kill_server();
        if std::thread::panicking() {
            eprintln!("server log:\n{}", self.read("server.log"));
        }
    }
}
