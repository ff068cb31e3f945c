//! Running a command in an image, through Apptainer.
//!
//! The command is put behind `rota __image`, which runs as the job's user and becomes Apptainer. So a
//! job's command, `rota exec` and a task of `srun` all get there in one way, and a supervisor whose
//! Rota is too old fails rather than running the command outside.

pub mod cache;
mod environment;
mod mount;
mod reference;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail};
use clap::Parser;
pub use environment::is_needed_to_pull;
use mount::Mount;
pub use reference::Reference;
use rota_core::job::Spec;

use crate::payload::{CommandLine, Environment, find_program};
use crate::{snapshot::workdir, sys};

/// The first argument that makes this binary run a command in an image.
pub const ARGUMENT: &str = "__image";
/// Tells a job's steps where its node has found Apptainer.
pub const APPTAINER_VARIABLE: &str = "ROTA_APPTAINER";
pub const NO_APPTAINER: &str =
    "it has no Apptainer, which an image needs; install it on the node's PATH";

/// An image, and how a command is to be run in it.
#[derive(Parser, Default)]
#[command(args_override_self = true)]
pub struct Container {
    #[arg(long)]
    pub image: String,
    /// With commas between them.
    #[arg(long)]
    pub mounts: Option<String>,
    /// A folder in the container to start in, in place of the current one.
    #[arg(long)]
    pub workdir: Option<String>,
    /// The variables whose values win over the image's own.
    #[arg(long)]
    pub keep: Vec<OsString>,
    /// Files and folders that are mounted at their own paths, where they exist.
    #[arg(long)]
    pub show: Vec<PathBuf>,
}

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    container: Container,
    #[arg(last = true, required = true)]
    words: Vec<OsString>,
}

impl Container {
    pub fn of_job(spec: &Spec, command: &CommandLine) -> Option<Container> {
        let remark = |name| spec.slurm.as_ref()?.remark(name);
        let named = remark("container-env").into_iter().flat_map(|list| list.split(','));
        Some(Container {
            image: spec.image.clone()?,
            mounts: spec.mounts.clone(),
            workdir: remark("container-workdir").map(Into::into),
            keep: command.exported.iter().cloned().chain(named.map(Into::into)).collect(),
            show: command.snapshot.iter().map(|snapshot| (&snapshot.root).into()).collect(),
        })
    }

    /// The words that go before a command, without the `--` that ends them.
    pub fn prefix(&self) -> Vec<OsString> {
        let mut words = vec!["/proc/self/exe".into(), ARGUMENT.into()];
        words.push(option("image", &self.image));
        words.extend(self.mounts.iter().map(|list| option("mounts", list)));
        words.extend(self.workdir.iter().map(|folder| option("workdir", folder)));
        words.extend(self.keep.iter().map(|name| option("keep", name)));
        words.extend(self.show.iter().map(|path| showing(path)));
        words
    }

    pub fn around(&self, words: Vec<OsString>) -> Vec<OsString> {
        [self.prefix(), vec!["--".into()], words].concat()
    }
}

/// A further word for a [`Container::prefix`], which makes this path visible in the container.
pub fn showing(path: &Path) -> OsString {
    option("show", path)
}

fn option(name: &str, value: impl AsRef<std::ffi::OsStr>) -> OsString {
    let mut word = OsString::from(format!("--{name}="));
    word.push(value);
    word
}

/// Checks an image and its mounts as they were typed, and gives their paths from the root.
pub fn resolve(image: &mut Option<String>, mounts: &mut Option<String>) -> Result<()> {
    match image {
        Some(text) => *text = Reference::typed(text)?.to_string(),
        None if mounts.is_some() => bail!("a mount is for a container; name an image too"),
        None => {}
    }
    if let Some(list) = mounts {
        *list = sys::comma_list(Mount::list(list)?);
    }
    Ok(())
}

/// Fails if this machine lacks the image's file or a mount's source.
pub fn check_files(image: &str, mounts: Option<&str>) -> Result<()> {
    Reference::typed(image)?.source()?;
    mounts.map(Mount::list).transpose()?.iter().flatten().try_for_each(Mount::check)
}

/// Apptainer, if it is on this process's own PATH.
pub fn find_apptainer() -> Option<PathBuf> {
    let path = std::env::var_os("PATH").map(|path| ("PATH".into(), path));
    find_program("apptainer".as_ref(), "/".as_ref(), &path.into_iter().collect()).ok()
}

/// Apptainer looks for its helpers on PATH, and conda puts them beside it.
fn apptainer_command(apptainer: &Path, environment: &Environment) -> Command {
    let usual = ["/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin"].map(Path::new);
    let path = std::env::join_paths(apptainer.parent().into_iter().chain(usual));
    let mut command = Command::new(apptainer);
    command.env_clear().envs(environment.iter().cloned());
    command.env("PATH", path.unwrap_or_default()).args(["--silent", "--nocolor"]);
    command
}

pub fn main() -> Result<ExitCode> {
    let Arguments { container, words } = Arguments::try_parse_from(std::env::args_os().skip(1))?;
    let Container { image, mounts, workdir, keep, mut show } = container;
    let job: Environment = std::env::vars_os().collect();
    let apptainer = std::env::var_os(APPTAINER_VARIABLE).map(PathBuf::from).or_else(find_apptainer);
    let apptainer =
        apptainer.with_context(|| format!("cannot run {image} on this node: {NO_APPTAINER}"))?;
    // A node has done this for the job's own image, but a step may name another.
    let root = cache::Entry::find(&image, &job)?.fill(&apptainer, &job)?;

    let folder = std::env::current_dir().context("cannot tell the job's folder")?;
    let copy = std::env::var_os(workdir::VARIABLE).map(PathBuf::from);
    show.extend(copy.as_deref().and_then(Path::parent).map(Into::into));
    show.extend(std::env::var_os("TMPDIR").map(Into::into));
    show.push(folder.clone());
    let project = copy.as_deref().unwrap_or(&folder);
    let inside = environment::for_apptainer(&job, &keep, project, &root);

    let mut command = apptainer_command(&apptainer, &inside);
    command.args(["exec", "--no-eval"]).args(environment::card_flags(&job));
    if let Some(home) = std::env::var("HOME").ok().filter(|home| is_mountable_home(home)) {
        command.arg("--home").arg(home);
    }
    for mount in Mount::all(show, mounts.as_deref())? {
        command.arg("--mount").arg(mount.for_apptainer());
    }
    command.arg("--pwd").arg(folder.join(workdir.unwrap_or_default()));
    let error = command.arg(root).args(words).exec();
    bail!("cannot run {}: {}", apptainer.display(), sys::reason(&error))
}

/// Apptainer would otherwise go by the user database, and not by the job's `HOME`.
fn is_mountable_home(home: &str) -> bool {
    home.starts_with('/') && home != "/" && !home.contains(':') && Path::new(home).is_dir()
}
