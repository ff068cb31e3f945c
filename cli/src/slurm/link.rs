//! `rota slurm link`.

use std::os::unix::fs::symlink;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Subcommand;

#[derive(Subcommand)]
pub enum Command {
    /// Make sbatch, squeue and the rest in a folder, as links to this binary
    Link { folder: PathBuf },
}

/// Only links to a Rota are replaced, so a real Slurm's commands are safe.
pub fn main(Command::Link { folder }: Command) -> Result<()> {
    let program = std::env::current_exe()?;
    let absent = super::absent::COMMANDS.map(|(name, _)| name);
    let names = super::COMMANDS.map(|(name, _)| name).into_iter().chain(absent);
    let is_ours = |link: &PathBuf| {
        link.read_link().is_ok_and(|target| target == program || target.ends_with("rota"))
    };
    let (others, links): (Vec<PathBuf>, Vec<PathBuf>) = names
        .map(|name| folder.join(name))
        .partition(|link| link.symlink_metadata().is_ok() && !is_ours(link));
    // No job depends on these, and people keep scripts of their own under such names.
    let is_spare =
        |other: &PathBuf| ["seff", "sstat"].iter().chain(&absent).any(|name| other.ends_with(name));
    if let Some(other) = others.iter().find(|other| !is_spare(other)) {
        bail!(
            "{} exists and is no link to Rota, so nothing is changed; name another folder",
            other.display()
        );
    }
    std::fs::create_dir_all(&folder)
        .with_context(|| format!("cannot make {}", folder.display()))?;
    for link in links.iter().filter(|link| link.read_link().ok().as_ref() != Some(&program)) {
        let _ = std::fs::remove_file(link);
        symlink(&program, link).with_context(|| format!("cannot make {}", link.display()))?;
    }
    for other in others {
        note!(
            "{} is no link to Rota and stays, so it may still ask a real Slurm.",
            other.display()
        );
    }
    let whole = folder.canonicalize()?;
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_folder = |listed: PathBuf| listed.canonicalize().is_ok_and(|listed| listed == whole);
    if std::env::split_paths(&path).any(is_folder) {
        note!("Slurm's commands are in {}.", whole.display());
    } else {
        note!(
            "Slurm's commands are in {0}. To use them: export PATH={0}:$PATH\nPut that in a login profile, since a script with `bash -l` starts from a new PATH.",
            whole.display()
        );
    }
    Ok(())
}
