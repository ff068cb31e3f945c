//! Man pages and shell completions, made from the command line's own definitions.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;

pub fn completions(mut cli: Command, shell: Shell) -> Result<()> {
    // The generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli, "rota", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

pub fn man(cli: Command, folder: &Path) -> Result<()> {
    let mut cli = cli.disable_help_subcommand(true);
    cli.build();
    std::fs::create_dir_all(folder)
        .and_then(|()| write_pages(&cli, folder))
        .with_context(|| format!("cannot write man pages to {}", folder.display()))
}

fn write_pages(command: &Command, folder: &Path) -> std::io::Result<()> {
    // An empty date is left out of the title, and the fields after it would move up.
    clap_mangen::Man::new(command.clone())
        .date("\"\"")
        .source(concat!("Rota ", env!("CARGO_PKG_VERSION")))
        .generate_to(folder)?;
    let mut shown = command.get_subcommands().filter(|below| !below.is_hide_set());
    shown.try_for_each(|below| write_pages(below, folder))
}
