//! `rota --help`, man pages and shell completions, all made from the command line's definitions.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};
use clap_complete::Shell;

use super::{Cli, GROUPS};

/// The command line, with a help text that lists the commands under their groups' headings.
pub fn with_grouped_help() -> Command {
    let mut cli = Cli::command();
    cli.build();
    let (header, literal) = (cli.get_styles().get_header(), cli.get_styles().get_literal());
    let width = cli.get_subcommands().map(|command| command.get_name().len()).max().unwrap_or(0);
    let mut template = String::from("{about-with-newline}\n{usage-heading} {usage}\n\n");
    for (heading, has_command) in GROUPS {
        template += &format!("{header}{heading}:{header:#}\n");
        for command in cli.get_subcommands().filter(|command| has_command(command.get_name())) {
            let about = command.get_about().unwrap_or_default();
            template += &format!("  {literal}{:width$}{literal:#}  {about}\n", command.get_name());
        }
        template.push('\n');
    }
    template += &format!("{header}Options:{header:#}\n{{options}}{{after-help}}");
    Cli::command().help_template(template)
}

pub fn completions(shell: Shell) -> Result<()> {
    // The generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "rota", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

pub fn man(folder: &Path) -> Result<()> {
    let mut cli = Cli::command().disable_help_subcommand(true);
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
