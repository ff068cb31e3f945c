//! How a command that has failed says so: in words on standard error, and under `--json` also as one
//! object on standard output.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::process::ExitCode;

use anyhow::Error;
use clap::{Arg, Command, CommandFactory};
use rota_core::job::{Refusal, Topic};
use serde_json::json;

use super::Cli;
use crate::client::{NoAnswer, is_refusal};
use crate::{render, sys};

pub fn report(error: Error) -> ExitCode {
    // An I/O error that no command has put in context comes from writing the output.
    let is_bare = error.chain().len() == 1;
    match error.downcast_ref::<io::Error>() {
        Some(error) if is_bare && error.kind() == ErrorKind::BrokenPipe => {
            return ExitCode::from(128 + libc::SIGPIPE as u8);
        }
        Some(error) if is_bare && error.kind() == ErrorKind::StorageFull => {
            note!("rota: cannot write the output: {}", sys::reason(error))
        }
        _ => {
            note!("rota: {error:#}");
            print_json(kind(&error), &format!("{error:#}"));
        }
    }
    ExitCode::FAILURE
}

/// Ends the program for wrong usage. The parser also gives a request for help as such an error.
pub fn exit_for_usage(error: clap::Error) -> ! {
    if error.use_stderr() {
        let text = error.to_string();
        let paragraphs = text.trim_start_matches("error: ").split("\n\n");
        let message: Vec<String> = paragraphs
            .take_while(|text| !text.starts_with("Usage:") && !text.starts_with("For more"))
            .map(|text| text.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect();
        print_json("usage", &message.join("; "));
    }
    error.exit()
}

/// Scripts go by these words, so none may change. docs/commands.md lists them.
fn kind(error: &Error) -> &'static str {
    match (error.downcast_ref(), error.downcast_ref().map(Refusal::topic)) {
        (Some(NoAnswer::Unreachable(_)), _) => "unreachable",
        (Some(NoAnswer::Unconfirmed), _) => "unconfirmed",
        (_, Some(Topic::UnknownJob)) => "unknown_job",
        (_, Some(Topic::Forbidden)) => "forbidden",
        _ if is_refusal(error) => "refused",
        _ => "failed",
    }
}

/// A command that has printed its result prints no second document.
fn print_json(kind: &str, message: &str) {
    if !render::has_printed_json() && asks_for_json(std::env::args_os().skip(1)) {
        let _ = render::print_json(&json!({ "error": message, "kind": kind }));
    }
}

/// Whether `--json` is among Rota's own words, and not only among those of a job's command. The
/// parser cannot say, since it stops at the first word that is wrong.
fn asks_for_json(words: impl Iterator<Item = OsString>) -> bool {
    let mut cli = Cli::command();
    cli.build();
    let (mut command, mut operands, mut awaits_value) = (&cli, 0, false);
    for word in words {
        let is_value = std::mem::take(&mut awaits_value);
        match &*word.to_string_lossy() {
            "--json" => return true,
            "--" => break,
            option if option.starts_with('-') => awaits_value = may_take_next_word(command, option),
            _ if is_value => {}
            name if let Some(below) = command.find_subcommand(name) => command = below,
            _ if command
                .get_positionals()
                .nth(operands)
                .is_some_and(Arg::is_trailing_var_arg_set) =>
            {
                break;
            }
            _ => operands += 1,
        }
    }
    false
}

/// An unknown option may have a value too.
fn may_take_next_word(command: &Command, option: &str) -> bool {
    let is_named = |known: &&Arg| match option.strip_prefix("--") {
        Some(long) => known.get_long() == Some(long),
        None => known.get_short().is_some_and(|short| option[1..].starts_with(short)),
    };
    let holds_value =
        if option.starts_with("--") { option.contains('=') } else { option.len() > 2 };
    let known = command.get_arguments().find(is_named);
    !holds_value && known.is_none_or(|known| known.get_action().takes_values())
}
