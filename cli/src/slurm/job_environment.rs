//! The variables that a job of Slurm's commands is submitted with.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use rota_core::job::SubmitCommand;
use rota_core::slurm::{Given, variables::is_job_variable};

use crate::client::environment::{exported, exported_names};
use crate::client::script;
use crate::payload::{Environment, set_variables};
use crate::sys;

/// Another job's variables would mislead the new one, so none of those is passed on.
pub fn environment(given: &Given) -> Result<Environment> {
    let export = given.get("export").or(given.has("export-file").then_some("NONE"));
    let named = exported_names(export);
    let mut environment = exported(export);
    environment
        .retain(|(name, _)| !is_job_variable(&name.to_string_lossy()) || named.contains(name));
    if given.has("get-user-env") {
        add_login_variables(&mut environment, &named)?;
    }
    if let Some(file) = given.get("export-file") {
        let path =
            if file.parse::<u32>().is_ok() { format!("/dev/fd/{file}") } else { file.into() };
        let saved = script::read_file(path.as_ref());
        let saved = saved.with_context(|| format!("cannot read --export-file {file}"))?;
        set_variables(&mut environment, split(&saved));
    }
    let mut variables = vec![
        ("SLURM_SUBMIT_DIR", std::env::current_dir().unwrap_or_default().into_os_string()),
        ("SLURM_SUBMIT_HOST", sys::host_name().into()),
    ];
    if let Some(list) = given.get("export").filter(|list| !list.eq_ignore_ascii_case("all")) {
        variables.push(("SLURM_EXPORT_ENV", list.into()));
    }
    if let Some(mode) = given.get("open-mode").and_then(|mode| mode.get(..1)) {
        variables.push(("SLURM_OPEN_MODE", mode.to_lowercase().into()));
    }
    let has_tmpdir = environment.iter().any(|(name, _)| name == "TMPDIR");
    if given.submit_command == SubmitCommand::Sbatch && !has_tmpdir {
        variables.push(("TMPDIR", "/tmp".into()));
    }
    set_variables(&mut environment, variables);
    Ok(environment)
}

/// Adds what the user's login shell sets on this host, beneath what the job has already.
fn add_login_variables(environment: &mut Environment, named: &[OsString]) -> Result<()> {
    const MARK: &[u8] = b"\0\0";
    let shell = std::env::var_os("SHELL").unwrap_or("/bin/sh".into());
    // A profile may print anything before the mark, and csh takes `-l` only alone.
    let mut command = Command::new("timeout");
    command.args(["-sKILL", "30"]).arg(&shell);
    if !shell.as_bytes().ends_with(b"csh") {
        command.arg("-l");
    }
    command.args(["-c", r"printf '\0\0'; env -0"]).env_clear().envs(exported(Some("NONE")));
    let failed = || format!("--get-user-env cannot start {} as a login shell", shell.display());
    let output = command.stdin(Stdio::null()).output().with_context(failed)?;
    ensure!(output.status.success(), failed());
    let start = output.stdout.windows(MARK.len()).position(|bytes| bytes == MARK);
    for (name, value) in split(&output.stdout[start.with_context(failed)?..]) {
        match environment.iter_mut().find(|(own, _)| *own == name) {
            // Without the submitter's own, the job has only enough of a path to find these commands.
            Some((_, path))
                if name == "PATH"
                    && std::env::var_os("PATH").as_ref() != Some(path)
                    && !named.contains(&name) =>
            {
                *path = with_own_commands(&value, path)?;
            }
            None if !is_job_variable(&name.to_string_lossy()) => environment.push((name, value)),
            _ => {}
        }
    }
    Ok(())
}

/// The login shell's path, with the first folder of `own` ahead of any other Slurm's commands.
fn with_own_commands(login: &OsStr, own: &OsStr) -> Result<OsString> {
    let mut folders: Vec<PathBuf> = std::env::split_paths(login).collect();
    let other = folders.iter().position(|folder| folder.join("srun").exists());
    let at = other.unwrap_or(folders.len());
    folders.splice(at..at, std::env::split_paths(own).take(1));
    Ok(std::env::join_paths(folders)?)
}

/// Reads `NAME=VALUE` entries that each end with a NUL.
fn split(bytes: &[u8]) -> Environment {
    let entry = |entry: &[u8]| {
        let at = entry.iter().position(|&byte| byte == b'=').filter(|&at| at > 0)?;
        Some((OsStr::from_bytes(&entry[..at]).into(), OsStr::from_bytes(&entry[at + 1..]).into()))
    };
    bytes.split(|&byte| byte == 0).filter_map(entry).collect()
}
