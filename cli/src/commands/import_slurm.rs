//! `rota config import-slurm`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use clap::Args;
use rota_core::slurm::import::{Input, Site, import, includes};
use rota_core::words::printable;

use crate::sys::{self, text_file};

const MAX_INCLUDES: usize = 100;

#[derive(Args)]
pub struct Arguments {
    slurm_conf: PathBuf,
    /// [default: the gres.conf beside it, if there is one]
    #[arg(long, value_name = "FILE")]
    gres: Option<PathBuf>,
    /// What `sacctmgr dump` wrote
    #[arg(long, value_name = "FILE", alias = "dump")]
    accounts: Option<PathBuf>,
}

struct InputFile {
    name: String,
    text: String,
}

impl InputFile {
    fn read(path: &Path) -> Result<InputFile> {
        Ok(InputFile { name: path.display().to_string(), text: text_file::read(path)? })
    }

    fn input(&self) -> Input<'_> {
        Input { name: &self.name, text: &self.text }
    }
}

fn print_section(heading: &str, lines: &[String]) {
    if !lines.is_empty() {
        note!("{heading}");
    }
    for line in lines {
        note!("  {}", printable(line));
    }
}

pub fn main(Arguments { slurm_conf, gres, accounts }: Arguments) -> Result<()> {
    let conf = InputFile::read(&slurm_conf)?;
    let beside = |name| Some(slurm_conf.with_file_name(name)).filter(|path| path.exists());
    let [gres, cgroup, dump] = [gres.or(beside("gres.conf")), beside("cgroup.conf"), accounts]
        .map(|path| path.as_deref().map(InputFile::read).transpose());
    let (gres, cgroup, dump) = (gres?, cgroup?, dump?);
    let mut included: Vec<InputFile> = Vec::new();
    let mut wanted: Vec<String> =
        gres.iter().chain(&cgroup).chain([&conf]).flat_map(|file| includes(&file.text)).collect();
    while included.len() < MAX_INCLUDES
        && let Some(name) = wanted.pop()
    {
        // The files may have been copied from their cluster into one folder. The import itself
        // reports a file that is not found.
        let places = [
            slurm_conf.with_file_name(&name),
            slurm_conf.with_file_name(Path::new(&name).file_name().unwrap_or_default()),
        ];
        if included.iter().all(|file| file.name != name)
            && let Some(file) = places.iter().find_map(|path| InputFile::read(path).ok())
        {
            wanted.extend(includes(&file.text));
            included.push(InputFile { name, ..file });
        }
    }
    let included: Vec<Input> = included.iter().map(InputFile::input).collect();
    let [gres, cgroup, dump] =
        [&gres, &cgroup, &dump].map(|file| file.as_ref().map(InputFile::input));
    let host = &sys::host_name();
    let site = Site { conf: conf.input(), included: &included, gres, cgroup, dump, host };
    let imported = import(site).map_err(|why| anyhow!(why))?;
    std::io::stdout().write_all(imported.toml.as_bytes())?;
    print_section("Left out:", &imported.left_out);
    print_section("Works differently:", &imported.changed);
    print_section("Contradictions:", &imported.contradictions);
    Ok(())
}
