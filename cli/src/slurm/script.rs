//! Getting a job's script back: `scontrol write batch_script` and `sacct --batch-script`.

use std::io::{self, Write};

use anyhow::{Context, Result};
use rota_core::job::{JobId, Topic};

use super::bare_fault;
use super::jobs::JobPattern;
use super::scontrol::keyword;
use crate::client::Client;

/// As `sacct --batch-script` prints it.
pub fn print(client: &Client, label: &str, job: JobId) -> Result<()> {
    let script = client.script(job.into())?.unwrap_or_else(|| b"NONE\n".into());
    say!("Batch Script for {label}\n{:-<80}", "");
    io::stdout().write_all(&script)?;
    say!("");
    Ok(())
}

/// `words` are those after `scontrol write`.
pub fn write(client: &Client, words: &[String]) -> Result<u8> {
    let (job, file) = match words {
        [what, ..] if keyword(what, &["batch_script"]).is_none() => {
            return Err(bare_fault(format!("invalid write argument:{what}")));
        }
        [] | [_] => return Err(bare_fault("too few arguments for keyword:write")),
        [_, job] => (job, None),
        [_, job, file] => (job, Some(file)),
        _ => return Err(bare_fault("too many arguments for keyword:write")),
    };
    let failed = |why: &str| bare_fault(format!("job script retrieval failed: {why}"));
    let found = JobPattern::parse(job).map(|wanted| wanted.find(client)).transpose()?;
    let Some(listed) = found.iter().flatten().next() else {
        return Err(failed("Invalid job id specified"));
    };
    let script = match client.script(listed.job.id.into()) {
        Err(error) if super::topic(&error) == Some(Topic::Forbidden) => {
            return Err(failed("Invalid user id"));
        }
        script => script?.ok_or_else(|| failed("Job script not specified"))?,
    };
    let file = file.cloned().unwrap_or_else(|| format!("slurm-{job}.sh"));
    if file == "-" {
        io::stdout().write_all(&script)?;
    } else {
        std::fs::write(&file, &script).with_context(|| format!("cannot write {file}"))?;
        say!("batch script for job {job} written to {file}");
    }
    Ok(0)
}
