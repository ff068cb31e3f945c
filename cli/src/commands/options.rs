//! The job options that `run`, `submit` and `update` share, from the core's table of them.

use std::ffi::OsStr;
use std::path::PathBuf;

use clap::builder::TypedValueParser;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, Error, FromArgMatches, value_parser};
use jiff::Zoned;
use rota_core::job::{ArraySpec, JOB_OPTIONS, JobOption, JobOptions, OptionKind};

use super::usage_error;
use crate::client::sweep::parse_axis;
use crate::client::when::parse_begin;
use crate::payload::sweep::Axis;

#[derive(Args)]
#[command(next_help_heading = "Job options")]
pub struct JobArguments {
    #[command(flatten)]
    table: TableArguments,
    /// One task for each combination of values, with {KEY} in the command replaced; repeatable
    #[arg(long, value_name = "KEY=A,B", value_parser = parse_axis, conflicts_with = "array")]
    pub grid: Vec<Axis>,
    /// One task for each line of this file, run by bash; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with_all = ["array", "grid"])]
    pub each: Option<PathBuf>,
    /// A file for the output; %j is the job's id, %A and %a its array and index, %x its name
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// The folder to run in [default: this one]
    #[arg(short = 'D', long, value_name = "FOLDER")]
    pub chdir: Option<PathBuf>,
    /// The variables that the job gets, as A,B=1 or ALL,B=1; a forwarded job gets only those named
    #[arg(long, value_name = "VARIABLES")]
    pub export: Option<String>,
}

impl JobArguments {
    /// Lays the options over a script's, and prints any hint that they call for. A command
    /// that can make a sweep takes `grid` and `each` out first.
    pub fn into_options(self, script: JobOptions) -> Box<JobOptions> {
        if self.is_sweep() {
            let why =
                "--grid and --each are only for `rota submit`; to change a sweep, submit it again";
            usage_error("submit", why);
        }
        let options = self.table.0.over_script(script);
        if let Some(hint) = options.hint() {
            note!("rota: hint: {hint}");
        }
        Box::new(options)
    }

    pub fn asks_for_gpus(&self) -> bool {
        let options = &self.table.0;
        options.gpus.is_some()
            || options.gpus_per_node.is_some()
            || options.vram.is_some()
            || options.gpu_type.is_some()
            || options.gres.is_some()
    }

    /// Whether any job option at all was typed.
    pub fn is_given(&self) -> bool {
        self.table.0.given().next().is_some()
            || self.is_sweep()
            || self.output.is_some()
            || self.chdir.is_some()
            || self.export.is_some()
    }

    pub fn has_image(&self) -> bool {
        self.table.0.image.is_some()
    }

    pub fn is_array(&self) -> bool {
        self.table.0.array.is_some() || self.is_sweep()
    }

    fn is_sweep(&self) -> bool {
        !self.grid.is_empty() || self.each.is_some()
    }

    /// Each option that is the same for all tasks and could be taken to hold a `{KEY}`.
    pub fn shared_texts(&self) -> [(&str, Option<&OsStr>); 3] {
        [
            ("--name", self.table.0.name.as_deref().map(OsStr::new)),
            ("--chdir", self.chdir.as_deref().map(OsStr::new)),
            ("--export", self.export.as_deref().map(OsStr::new)),
        ]
    }

    pub fn set_array(&mut self, array: ArraySpec) {
        self.table.0.array = Some(array);
    }
}

struct TableArguments(JobOptions);

impl Args for TableArguments {
    fn augment_args(command: Command) -> Command {
        command.args(JOB_OPTIONS.iter().map(argument))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for TableArguments {
    fn from_arg_matches(matches: &ArgMatches) -> Result<TableArguments, Error> {
        let mut arguments = TableArguments(JobOptions::default());
        arguments.update_from_arg_matches(matches)?;
        Ok(arguments)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        for option in JOB_OPTIONS {
            for given in matches.get_many::<JobOptions>(option.key).into_iter().flatten() {
                let values = [&self.0, given].map(option.get);
                self.0 = given.clone().over(std::mem::take(&mut self.0));
                if let (Some(separator), [Some(earlier), Some(value)]) = (option.separator, values)
                {
                    (option.set)(&mut self.0, Some(&[earlier, value].join(separator)))
                        .map_err(|why| Error::raw(clap::error::ErrorKind::InvalidValue, why))?;
                }
            }
        }
        Ok(())
    }
}

/// The argument's value is a [`JobOptions`] in which only this option is given.
pub(super) fn argument(option: &'static JobOption) -> Arg {
    let parse = |text: &str| -> Result<JobOptions, String> {
        let mut options = JobOptions::default();
        // Only here is there a clock and a time zone, so only here can `begin` be a date.
        if option.key == "begin" {
            options.begin = Some(parse_begin(text, Zoned::now)?);
        } else {
            (option.set)(&mut options, Some(text))?;
        }
        Ok(options)
    };
    let argument = Arg::new(option.key)
        .long(option.key.replace('_', "-"))
        .short(option.short)
        .aliases(option.alias)
        .conflicts_with_all(option.conflicts_with)
        .help(option.help);
    let value_name = option.value_name.map_or_else(|| option.key.to_uppercase(), Into::into);
    match option.kind {
        OptionKind::Flag => argument.action(ArgAction::SetTrue).value_parser(parse),
        OptionKind::Count => argument
            .value_name(value_name)
            .value_parser(value_parser!(u32).try_map(move |count| parse(&count.to_string()))),
        _ if option.separator.is_some() => {
            argument.action(ArgAction::Append).value_name(value_name).value_parser(parse)
        }
        OptionKind::Text | OptionKind::Parsed => {
            argument.value_name(value_name).value_parser(parse)
        }
    }
}
