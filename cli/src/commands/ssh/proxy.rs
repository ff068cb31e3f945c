//! `rota ssh-proxy`: starts sshd as a step of the job, and joins ssh to it.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use rota_core::job::{JobRef, Signal};
use rota_core::words::printable;

use super::HOST_PREFIX;
use super::key::{self, Key};
use super::message::*;
use super::transport::{Endpoints, Role, Transport, read_version};
use crate::client::steps::{Connection, Supervisor};
use crate::client::{Client, feeder::Feeder, lookup::Wanted};
use crate::commands::exec::find_supervisor;
use crate::wire::run::{FromSupervisor, Stream, Task, ToSupervisor};

const BUFFER_BYTES: usize = 256 << 10;

#[derive(Args)]
pub struct Arguments {
    /// rota-JOB or rota-NAME
    host: String,
}

/// sshd's standard input.
struct StepInput(Arc<Feeder>);

pub fn main(Arguments { host }: Arguments) -> Result<()> {
    let client = Client::find()?;
    let job = find_job(&client, &host)?;
    client.require_owner(&client.detail(job)?, "enter")?;
    let (address, _) = find_supervisor(client, job, None)?;
    let user = address.job.spec.user.clone();

    let key = Key::generate()?;
    let task = sshd_task(&key, &address.place.node);
    let step =
        Supervisor(address).connect(|ticket| ToSupervisor::Step(Task { ticket, ..task }.into()))?;
    let (from_sshd, output) = io::pipe()?;
    let listening = step.clone();
    let copying = thread::spawn(move || copy_output(&listening, output));
    if let Err(error) = join(key, &user, from_sshd, &step.feeder)
        && !is_hang_up(&error)
    {
        return Err(error.context(format!("cannot enter job {job}")));
    }
    step.feeder.end();
    let ending = copying.join().unwrap_or(Ok(()));
    ending.with_context(|| format!("lost job {job}"))
}

fn find_job(client: &Client, host: &str) -> Result<JobRef> {
    let text = host.strip_prefix(HOST_PREFIX).filter(|text| !text.is_empty());
    let text =
        text.with_context(|| format!("name a job as {HOST_PREFIX}12 or {HOST_PREFIX}NAME"))?;
    let wanted: Wanted = text.parse().map_err(anyhow::Error::msg)?;
    let set = client.resolve_running(wanted).map_err(|why| {
        let host = printable(host);
        anyhow!("{why:#}\nIf {host} is a machine, add `!{host}` to the line `Host {HOST_PREFIX}*` in ~/.ssh/config.")
    })?;
    client.only_member(&set)
}

/// The key travels in variables, since anyone can read a command line.
fn sshd_task(key: &Key, node: &str) -> Task {
    let variables = [
        ("ROTA_SSH_PRIVATE_KEY", key.private_file()),
        ("ROTA_SSH_PUBLIC_KEY", key.public_line()),
        ("ROTA_SSH_SERVE", include_str!("serve.sh").into()),
        ("ROTA_SSH_SESSION", include_str!("session.sh").into()),
    ];
    Task {
        words: ["/bin/sh", "-c", r#"eval "$ROTA_SSH_SERVE""#, "rota-ssh", node]
            .map(Into::into)
            .into(),
        variables: variables.map(|(name, value)| (name.into(), value.into())).into(),
        ..Task::default()
    }
}

/// Passes sshd's output on until the step has ended. sshd and its script explain their own failures.
fn copy_output(step: &Connection, mut output: PipeWriter) -> Result<()> {
    let ending = step.listen(|message| match message {
        FromSupervisor::Output(Stream::Out, bytes) => {
            output.write_all(&bytes).err().map(|_| Ok(()))
        }
        FromSupervisor::Output(Stream::Err, bytes) => {
            Stream::Err.write(&bytes).err().map(|_| Ok(()))
        }
        FromSupervisor::Refused(why) => Some(Err(anyhow!(printable(&why)))),
        FromSupervisor::StepEnded(code, _) if Signal::from_exit_code(code, None).is_some() => {
            Some(Err(anyhow!("it has ended or was signalled")))
        }
        FromSupervisor::StepEnded(..) => Some(Ok(())),
        _ => None,
    });
    ending.context("it has ended, or the connection to it was lost")?
}

/// Logs in on both sides, and then passes messages on until sshd has gone.
fn join(host_key: Key, user: &str, from_sshd: PipeReader, feeder: &Arc<Feeder>) -> Result<()> {
    let mut from_sshd = BufReader::with_capacity(BUFFER_BYTES, widened(from_sshd.into()));
    let mut from_ssh =
        BufReader::with_capacity(BUFFER_BYTES, widened(io::stdin().as_fd().try_clone_to_owned()?));
    let to_ssh = widened(io::stdout().as_fd().try_clone_to_owned()?);
    // Each side is told the other's version, by which it chooses what to ask for.
    let server_version = read_version(&mut from_sshd)?;
    let client_version = read_version(&mut from_ssh)?;
    let endpoints = Arc::new(Endpoints { client_version, server_version, host_key });

    let to_sshd = StepInput(feeder.clone());
    let mut sshd = Transport::open(Role::Client, endpoints.clone(), from_sshd, to_sshd)?;
    log_in(&mut sshd, user, &endpoints.host_key)?;
    let mut ssh = Transport::open(Role::Server, endpoints, from_ssh, to_ssh)?;
    admit(&mut ssh, user)?;

    let (to_ssh, to_sshd, feeder) = (ssh.sender.clone(), sshd.sender.clone(), feeder.clone());
    thread::spawn(move || {
        let _ = ssh.pass_on(&to_sshd);
        feeder.end();
    });
    Ok(sshd.pass_on(&to_ssh)?)
}

/// Authenticates by public key (RFC 4252, section 7).
fn log_in(sshd: &mut Transport, user: &str, key: &Key) -> Result<()> {
    const HAS_SIGNATURE: u8 = 1;
    sshd.send(&message(SERVICE_REQUEST, &[b"ssh-userauth"]))?;
    sshd.read_kind(SERVICE_ACCEPT)?;
    let mut request =
        message(USERAUTH_REQUEST, &[user.as_bytes(), b"ssh-connection", b"publickey"]);
    request.push(HAS_SIGNATURE);
    request.extend(strings(&[key::ALGORITHM.as_bytes(), &key.public()]));
    let signature = key.sign(&[&strings(&[&sshd.session_id])[..], &request].concat());
    request.extend(strings(&[&signature]));
    sshd.send(&request)?;
    ensure!(
        sshd.receive()?[0] == USERAUTH_SUCCESS,
        "sshd refuses {user}, who needs an account with a login shell on the job's node; `rota exec` needs neither"
    );
    Ok(())
}

/// Accepts ssh's first attempt, which offers no proof.
fn admit(ssh: &mut Transport, user: &str) -> Result<()> {
    ssh.read_kind(SERVICE_REQUEST)?;
    ssh.send(&message(SERVICE_ACCEPT, &[b"ssh-userauth"]))?;
    let request = ssh.read_kind(USERAUTH_REQUEST)?;
    let [asked] = read_strings(&request[1..])?;
    ensure!(
        asked == user.as_bytes(),
        "only its owner ({user}) may enter it, and ssh asks for {}; put `User {user}` in ~/.ssh/config",
        printable(&String::from_utf8_lossy(asked))
    );
    Ok(ssh.send(&[USERAUTH_SUCCESS])?)
}

/// A pipe's usual 64K would have both of its ends wake for every other packet.
fn widened(pipe: OwnedFd) -> File {
    // SAFETY: this takes a number, and changes nothing unless the open descriptor is a pipe.
    unsafe { libc::fcntl(pipe.as_raw_fd(), libc::F_SETPIPE_SZ, BUFFER_BYTES as libc::c_int) };
    pipe.into()
}

fn is_hang_up(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref().map(io::Error::kind);
    matches!(
        kind,
        Some(ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset)
    )
}

impl Write for StepInput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.feed(&bytes.into());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
