//! The job options that `run`, `submit` and `update` share.

use std::path::PathBuf;

use clap::Args;
use jiff::{Timestamp, Zoned, civil};
use rota_core::hostlist::Hosts;
use rota_core::job::{
    ArraySpec, Begin, Constraint, Dependency, Gpus, GresList, JobOptions, Warning,
};
use rota_core::units::{Mib, Time, TimeLimit, Vram};

#[derive(Args)]
#[command(next_help_heading = "Job options")]
pub struct JobArguments {
    /// A name for the job [default: the command's]
    #[arg(short = 'J', long, alias = "job-name")]
    name: Option<String>,
    /// How many GPUs, on all its nodes together
    #[arg(short = 'G', long, value_name = "N")]
    gpus: Option<Gpus>,
    /// How many GPUs on each node
    #[arg(long, value_name = "N")]
    gpus_per_node: Option<Gpus>,
    /// Memory on each card, as 24G; implies one GPU
    #[arg(long, value_name = "SIZE")]
    vram: Option<Vram>,
    /// Share the card with other such jobs, and take no more than --vram of it
    #[arg(long)]
    share: bool,
    /// A type that `rota gpus` lists, or several as 'a100|h100'; implies one GPU
    #[arg(long, value_name = "TYPE")]
    gpu_type: Option<String>,
    /// Features that the node must have, joined with & and |
    #[arg(short = 'C', long, value_name = "FEATURES")]
    constraint: Option<Constraint>,
    /// Counted resources, as licence:2
    #[arg(long, value_name = "LIST")]
    gres: Option<GresList>,
    /// How many CPUs [default: 1]
    #[arg(short, long, value_name = "N")]
    cpus: Option<u32>,
    /// Host memory, as 32G
    #[arg(long, value_name = "SIZE")]
    mem: Option<Mib>,
    /// Host memory for each GPU; for memory on the card, see --vram
    #[arg(long, value_name = "SIZE", conflicts_with = "mem")]
    mem_per_gpu: Option<Mib>,
    /// Run only on these nodes, as ws[1-3]
    #[arg(short = 'w', long, value_name = "NODES")]
    nodelist: Option<Hosts>,
    /// Run on none of these nodes
    #[arg(short = 'x', long, value_name = "NODES")]
    exclude: Option<Hosts>,
    /// Take all CPUs of each node, so that no other job runs there
    #[arg(long)]
    exclusive: bool,
    /// How many nodes; the command runs once on each [default: 1]
    #[arg(short = 'N', long, value_name = "N")]
    nodes: Option<u32>,
    /// A time limit, as 90s, 1h30m or 2-12:00:00; a job with one can start sooner
    #[arg(short, long, value_name = "DURATION")]
    time: Option<TimeLimit>,
    /// One of your accounts [default: the first that names you]
    #[arg(short = 'A', long)]
    account: Option<String>,
    /// One partition, or several as a,b; it runs in the first that can start it
    #[arg(short, long)]
    partition: Option<String>,
    /// A QOS that your account may ask for
    #[arg(short, long)]
    qos: Option<String>,
    /// One task for each index, in $ROTA_ARRAY_INDEX; 0-99%4 runs four at a time
    #[arg(short, long, value_name = "INDICES")]
    array: Option<ArraySpec>,
    /// Wait for other jobs: after, afterok, afternotok, afterany or aftercorr, then :JOB; or singleton
    #[arg(short, long, value_name = "CONDITIONS")]
    dependency: Option<Dependency>,
    /// Start no earlier than 18:00, 2027-01-31T09:00 or now+2h
    #[arg(short, long, value_name = "WHEN", value_parser = |text: &str| parse_begin(text, Zoned::now))]
    begin: Option<Begin>,
    /// Wait until `rota release`
    #[arg(short = 'H', long)]
    hold: bool,
    /// Refuse the job if it cannot start now
    #[arg(long)]
    immediate: bool,
    /// Never start the job a second time, and so never borrow an owned card
    #[arg(long)]
    no_requeue: bool,
    /// Let `rota run` start over even after it has used its input or written to a pipe
    #[arg(long, conflicts_with = "no_requeue")]
    requeue: bool,
    /// Run on any node that has a folder of this path, even if it is not the same folder
    #[arg(long)]
    any_folder: bool,
    /// A warning before the time limit, as USR1@90
    #[arg(long, value_name = "SIGNAL@SECONDS")]
    signal: Option<Warning>,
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
    /// Lays them over a script's. Also prints any hint that they call for.
    pub fn into_options(self, script: JobOptions) -> Box<JobOptions> {
        let names_gpus = self.gpus.is_some() || self.gpus_per_node.is_some();
        let names_memory = self.mem.is_some() || self.mem_per_gpu.is_some();
        let scripts_gres =
            script.gres.map(|gres| if names_gpus { gres.without_gpus() } else { gres });
        let options = JobOptions {
            name: self.name.or(script.name),
            gpus: self.gpus.or(script.gpus.filter(|_| !names_gpus)),
            gpus_per_node: self.gpus_per_node.or(script.gpus_per_node.filter(|_| !names_gpus)),
            vram: self.vram.or(script.vram),
            share: self.share || script.share,
            gpu_type: self.gpu_type.or(script.gpu_type),
            constraint: self.constraint.or(script.constraint),
            gres: self.gres.or(scripts_gres
                .map(|gres| if self.vram.is_some() { gres.without_vram() } else { gres })),
            cpus: self.cpus,
            mem: self.mem.or(script.mem.filter(|_| !names_memory)),
            mem_per_gpu: self.mem_per_gpu.or(script.mem_per_gpu.filter(|_| !names_memory)),
            nodes: self.nodes.or(script.nodes),
            nodelist: self.nodelist.map(|hosts| hosts.0).or(script.nodelist),
            exclude: self.exclude.map(|hosts| hosts.0).or(script.exclude),
            exclusive: self.exclusive || script.exclusive,
            time: self.time.or(script.time),
            account: self.account.or(script.account),
            partition: self.partition.or(script.partition),
            qos: self.qos.or(script.qos),
            array: self.array.or(script.array),
            dependency: self.dependency.or(script.dependency),
            begin: self.begin.or(script.begin),
            hold: self.hold || script.hold,
            immediate: self.immediate,
            no_requeue: self.no_requeue || script.no_requeue && !self.requeue,
            requeue: self.requeue,
            any_folder: self.any_folder,
            signal: self.signal.or(script.signal),
            ..script
        };
        if let Some(hint) = options.hint() {
            note!("rota: hint: {hint}");
        }
        Box::new(options)
    }

    pub fn asks_for_gpus(&self) -> bool {
        self.gpus.is_some()
            || self.gpus_per_node.is_some()
            || self.vram.is_some()
            || self.gpu_type.is_some()
            || self.gres.is_some()
    }

    pub fn is_array(&self) -> bool {
        self.array.is_some()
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
