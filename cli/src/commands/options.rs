//! The job options that `run`, `submit` and `update` share, from the core's table of them.

use std::path::PathBuf;

use clap::builder::TypedValueParser;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, Error, FromArgMatches, value_parser};
use jiff::{Timestamp, Zoned, civil};
use rota_core::job::{Begin, JOB_OPTIONS, JobOption, JobOptions, OptionKind};
use rota_core::units::Time;

#[derive(Args)]
#[command(next_help_heading = "Job options")]
pub struct JobArguments {
    #[command(flatten)]
    table: TableArguments,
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
    /// Lays the options over a script's, and prints any hint that they call for.
    pub fn into_options(self, script: JobOptions) -> Box<JobOptions> {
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

    pub fn is_array(&self) -> bool {
        self.table.0.array.is_some()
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
            if let Some(given) = matches.get_one::<JobOptions>(option.key) {
                self.0 = given.clone().over(std::mem::take(&mut self.0));
            }
        }
        Ok(())
    }
}

/// The argument's value is a [`JobOptions`] in which only this option is given.
fn argument(option: &'static JobOption) -> Arg {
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
        OptionKind::Text | OptionKind::Parsed => {
            argument.value_name(value_name).value_parser(parse)
        }
    }
}

/// The time zone is looked up only if the text needs it.
pub fn parse_begin(text: &str, now: impl FnOnce() -> Zoned) -> Result<Begin, String> {
    let has_unit = text.ends_with(char::is_alphabetic);
    if let Some(delay) = Begin::parse_delay(text).or(text
        .parse()
        .ok()
        .filter(|_| has_unit)
        .map(|span| Ok(Begin::After(span))))
    {
        return delay;
    }
    parse_date(text, now)
        .map(Begin::At)
        .ok_or_else(|| format!("`{text}` is not a time; write 18:00, 2027-01-31T09:00 or now+2h"))
}

pub fn parse_date(text: &str, now: impl FnOnce() -> Zoned) -> Option<Time> {
    let at = text.parse::<Timestamp>().ok().or_else(|| local_time(text, &now()))?;
    Some(Time(at.as_millisecond().max(0) as u64))
}

/// A time of day means its next occurrence.
fn local_time(text: &str, now: &Zoned) -> Option<Timestamp> {
    let place = |time: civil::DateTime| {
        time.to_zoned(now.time_zone().clone()).ok().map(|at| at.timestamp())
    };
    if let Some(seconds) = text.strip_prefix('@') {
        return Timestamp::from_second(seconds.parse().ok()?).ok();
    }
    let time_of_day = match text {
        "midnight" | "tomorrow" => civil::Time::midnight(),
        "noon" => civil::time(12, 0, 0, 0),
        _ if text.contains('-') => return place(text.parse().ok()?),
        _ => format!("{}{text}", if text.find(':')? == 1 { "0" } else { "" }).parse().ok()?,
    };
    let today = place(now.date().to_datetime(time_of_day)).filter(|&at| at > now.timestamp());
    today.or_else(|| place(now.date().tomorrow().ok()?.to_datetime(time_of_day)))
}

#[cfg(test)]
mod tests {
    use rota_core::units::Span;

    use super::*;

    fn begin(text: &str) -> Result<Begin, String> {
        parse_begin(text, || "2027-01-31T12:00+02:00[+02:00]".parse().unwrap())
    }

    #[test]
    fn times_are_local_and_in_the_future() {
        for (text, utc) in [
            ("18:00", "2027-01-31T16:00Z"),
            ("9:30", "2027-02-01T07:30Z"),
            ("tomorrow", "2027-01-31T22:00Z"),
            ("2027-03-01", "2027-02-28T22:00Z"),
            ("2027-03-01T09:00:00", "2027-03-01T07:00Z"),
            ("2027-03-01T09:00:00Z", "2027-03-01T09:00Z"),
        ] {
            let expected = utc.parse::<Timestamp>().unwrap().as_millisecond() as u64;
            assert_eq!(begin(text), Ok(Begin::At(Time(expected))), "{text}");
        }
    }

    #[test]
    fn delays_count_from_submission() {
        for text in ["now+2m", "+2minutes", "now+120", "2m"] {
            assert_eq!(begin(text), Ok(Begin::After(Span::from_secs(120))), "{text}");
        }
    }

    #[test]
    fn ambiguous_times_are_refused() {
        for text in ["18", "01/02/2027", "25:00", "soon", ""] {
            assert!(begin(text).is_err(), "{text}");
        }
    }
}
