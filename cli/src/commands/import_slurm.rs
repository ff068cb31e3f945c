//! `rota config import-slurm`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use clap::Args;
use rota_core::slurm::import::{Input, import, includes};
use rota_core::words::printable;

use crate::sys::text_file;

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

struct File {
    name: String,
    text: String,
}

impl File {
    fn read(path: &Path) -> Result<File> {
        Ok(File { name: path.display().to_string(), text: text_file::read(path)? })
    }

    fn input(&self) -> Input<'_> {
        Input { name: &self.name, text: &self.text }
    }
}

pub fn main(Arguments { slurm_conf, gres, accounts }: Arguments) -> Result<()> {
    let conf = File::read(&slurm_conf)?;
    let gres =
        gres.or(Some(slurm_conf.with_file_name("gres.conf")).filter(|beside| beside.exists()));
    let [gres, dump] = [gres, accounts].map(|path| path.as_deref().map(File::read).transpose());
    let (gres, dump, mut included) = (gres?, dump?, Vec::<File>::new());
    let mut wanted: Vec<String> =
        gres.iter().chain([&conf]).flat_map(|file| includes(&file.text)).collect();
    while let Some(name) = wanted.pop().filter(|_| included.len() < MAX_INCLUDES) {
        // The files may have been copied from their cluster into one folder. One that is not found is reported.
        let places = [
            slurm_conf.with_file_name(&name),
            slurm_conf.with_file_name(Path::new(&name).file_name().unwrap_or_default()),
        ];
        if let Some(file) = places
            .iter()
            .find_map(|path| File::read(path).ok())
            .filter(|_| included.iter().all(|file| file.name != name))
        {
            wanted.extend(includes(&file.text));
            included.push(File { name, ..file });
        }
    }
    let included: Vec<Input> = included.iter().map(File::input).collect();
    let imported = import(
        conf.input(),
        &included,
        gres.as_ref().map(File::input),
        dump.as_ref().map(File::input),
    )
    .map_err(|why| anyhow!(why))?;
    std::io::stdout().write_all(imported.toml.as_bytes())?;
    for (heading, lines) in
        [("Left out:", &imported.left_out), ("Contradictions:", &imported.contradictions)]
            .into_iter()
            .filter(|(_, lines)| !lines.is_empty())
    {
        note!("{heading}");
        lines.iter().for_each(|line| note!("  {}", printable(line)));
    }
    Ok(())
}
