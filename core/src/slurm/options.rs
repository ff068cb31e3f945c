//! From the options of `sbatch`, `srun` and `salloc` to Rota's.

use super::{Fault, getopt, parse_time, table};
use crate::hostlist::Hosts;
use crate::job::{Begin, JobOptions, SlurmJob, SubmitCommand, Warning};
use crate::prelude::*;
use crate::words::{listed, printable};

const MAIL_TYPES: &str = "NONE ALL INVALID_DEPEND BEGIN END FAIL REQUEUE STAGE_OUT TIME_LIMIT TIME_LIMIT_90 TIME_LIMIT_80 TIME_LIMIT_50 ARRAY_TASKS";
const MAX_REMARK_LEN: usize = 1024;

/// Values of ignored options that ask for what Rota does anyway, and so need no warning.
const HARMLESS: [(&str, &str); 6] = [
    ("cpu-bind", "none"),
    ("cpu-bind", "q"),
    ("cpu-bind", "quiet"),
    ("gpu-bind", "none"),
    ("nice", "0"),
    ("distribution", "block"),
];

/// The options given to `sbatch`, `srun` or `salloc`, by long name, each with its last value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Given {
    pub submit_command: SubmitCommand,
    values: BTreeMap<&'static str, String>,
}

impl Given {
    pub fn new(submit_command: SubmitCommand) -> Given {
        Given { submit_command, values: BTreeMap::new() }
    }

    pub fn table(submit_command: SubmitCommand) -> [&'static str; 9] {
        table::of(submit_command)
    }

    /// Adds options, which override those that were given earlier.
    pub fn take(&mut self, options: impl IntoIterator<Item = (&'static str, String)>) {
        for (name, mut value) in options {
            match name {
                "mail-type" if let Some(earlier) = self.get(name) => {
                    value = format!("{earlier},{value}")
                }
                "requeue" => drop(self.values.remove("no-requeue")),
                _ => {}
            }
            self.values.insert(name, value);
        }
    }

    /// Adds the options that environment variables such as `SBATCH_ACCOUNT` give.
    pub fn take_variables(&mut self, variable: impl Fn(&str) -> Option<String>) {
        let (prefix, options): (_, &[_]) = match self.submit_command {
            SubmitCommand::Sbatch => ("SBATCH_", &table::VARIABLES),
            SubmitCommand::Salloc => ("SALLOC_", &table::VARIABLES),
            SubmitCommand::Srun => ("", &table::SRUN_VARIABLES),
            SubmitCommand::Submit => return,
        };
        self.take(options.iter().filter_map(|&(suffix, name)| {
            Some((name, variable(&format!("{prefix}{suffix}")).filter(|value| !value.is_empty())?))
        }));
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(|value| &**value)
    }

    pub fn has(&self, name: &str) -> bool {
        self.values.contains_key(name)
    }

    pub fn count(&self, name: &str) -> Result<Option<u32>, Fault> {
        let Some(text) = self.get(name) else { return Ok(None) };
        if let Ok(count @ 1..) = text.parse() {
            return Ok(Some(count));
        }
        Err(Fault::new(1, format!("Invalid numeric value \"{}\" for --{name}.", printable(text))))
    }

    pub fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Fault> {
        self.read(name, |text| text.parse().map_err(|why: T::Err| why.to_string()))
    }

    /// The value of `--nodes`, or the least of its range.
    pub fn nodes(&self) -> Result<Option<u32>, Fault> {
        self.read("nodes", |text| {
            let (least, most) = text.split_once('-').unwrap_or((text, text));
            match (least.parse::<u32>(), most.parse::<u32>()) {
                (Ok(least @ 1..), Ok(most)) if least <= most => Ok(least),
                _ => Err(format!("\"{text}\" is not a valid node count")),
            }
        })
    }

    pub fn hosts(&self, name: &str) -> Result<Option<Vec<Name>>, Fault> {
        Ok(self.unless_empty::<Hosts>(name)?.map(|hosts| hosts.0))
    }

    /// As `parsed`, for an option that a template leaves empty to mean "none".
    fn unless_empty<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Fault> {
        if self.get(name) == Some("") { Ok(None) } else { self.parsed(name) }
    }

    fn read<T>(
        &self,
        name: &str,
        read: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Fault> {
        let fault = |why: String| {
            let refused =
                |text: &str| Fault::new(1, format!("Batch job submission failed: {text}"));
            match name {
                "array" => refused("Invalid job array specification"),
                "dependency" => refused("Job dependency problem"),
                "constraint" => refused("Invalid feature specification"),
                "nodelist" | "exclude" => refused("Invalid node name specified"),
                "gres" | "gpus" | "gpus-per-node" | "gpus-per-task" => {
                    Fault::new(1, "Invalid generic resource (gres) specification")
                }
                "nodes" => return Fault::new(255, printable(&why)),
                _ => Fault::new(255, format!("Invalid --{name} specification")),
            }
            .because(printable(&why))
        };
        self.get(name).map(read).transpose().map_err(fault)
    }

    /// Refuses what cannot be honoured, and gives one warning for all that means nothing here.
    pub fn vet(&self) -> Result<Option<String>, Fault> {
        let refuse = |what: &str, instead: &str| {
            Err(Fault::new(1, format!("{what} is not supported; {instead}")))
        };
        for (list, instead) in table::REFUSED {
            if let Some(name) = getopt::names(list).find(|name| self.has(name)) {
                return refuse(&format!("--{name}"), instead);
            }
        }
        let is_other = |name, usual: &[&str]| {
            let value = self.get(name).and_then(|value| value.split(':').next());
            value.is_some_and(|value| !usual.contains(&value))
        };
        if is_other("mpi", &["none"]) {
            let instead = "start MPI programs with mpirun in the job, or give --mpi=none";
            return refuse("MPI's PMI (--mpi)", instead);
        } else if is_other("distribution", &["block", "*"]) {
            return refuse("any --distribution but block", "tasks are numbered node by node");
        } else if is_other("gpu-bind", &["none", "closest", "verbose"]) {
            return refuse("binding GPUs with --gpu-bind", "use --gpus-per-task");
        } else if is_other("exclusive", &[""]) {
            return refuse("--exclusive with a value", "give --exclusive alone");
        } else if self.get("nice").is_some_and(|nice| {
            nice.starts_with('-') || !nice.is_empty() && nice.parse::<u32>().is_err()
        }) {
            return Err(Fault::new(1, "Batch job submission failed: Invalid --nice value")
                .because("`scontrol top` or `rota promote` moves a job forward"));
        }
        let is_given =
            |&name: &&str| self.get(name).is_some_and(|it| !HARMLESS.contains(&(name, it)));
        let mut ignored: BTreeSet<&str> = getopt::names(table::IGNORED).filter(is_given).collect();
        if is_other("kill-on-invalid-dep", &["yes"]) {
            ignored.insert("kill-on-invalid-dep");
        }
        let names = listed(ignored.iter().map(|name| format!("--{name}")));
        Ok((!ignored.is_empty()).then(|| format!("ignoring {names}, which Rota has no use for")))
    }

    /// The caller gives `begin` to read a date, since that takes a clock and a time zone.
    pub fn job_options(
        &self,
        begin: impl Fn(&str) -> Result<Begin, String>,
    ) -> Result<JobOptions, Fault> {
        let text = |name| self.get(name).filter(|value| !value.is_empty()).map(String::from);
        if ["mem", "mem-per-cpu", "mem-per-gpu"].iter().filter(|name| self.has(name)).count() > 1 {
            let why = "--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive.";
            return Err(Fault::fatal(why));
        }
        let mut options = JobOptions {
            name: text("job-name"),
            gpus: self.parsed("gpus")?,
            gpus_per_node: self.parsed("gpus-per-node")?,
            vram: self.parsed("vram")?,
            share: self.has("share"),
            gpu_type: text("gpu-type"),
            constraint: self.unless_empty("constraint")?,
            gres: self.parsed("gres")?,
            mem: self.parsed("mem")?,
            mem_per_gpu: self.parsed("mem-per-gpu")?,
            nodes: self.nodes()?,
            nodelist: self.hosts("nodelist")?,
            exclude: self.hosts("exclude")?,
            exclusive: self.has("exclusive"),
            time: self.read("time", parse_time)?,
            account: text("account"),
            partition: text("partition"),
            qos: text("qos"),
            booking: text("reservation"),
            array: self.parsed("array")?,
            dependency: self.unless_empty("dependency")?,
            begin: self.read("begin", begin)?,
            hold: self.has("hold"),
            immediate: self.has("immediate"),
            no_requeue: self.has("no-requeue"),
            signal: self.read("signal", warning)?,
            comment: text("comment"),
            image: text("container-image"),
            mount: text("container-mounts"),
            ..JobOptions::default()
        };
        let mut job = self.shape()?;
        if let Some(array) = &options.array {
            job.remarks.insert("array".into(), array.outline());
        }
        options.slurm = Some(job);
        Ok(options)
    }

    /// The job's tasks and remarks, which Rota's own options cannot express.
    pub fn shape(&self) -> Result<SlurmJob, Fault> {
        let kept = ["gres", "gpus", "gpus-per-node", "gpu-bind", "wckey", "mail-user"]
            .into_iter()
            .chain(["container-workdir", "container-env"])
            .filter_map(|name| Some((name.into(), self.get(name)?.into())));
        let mut remarks: BTreeMap<String, String> = kept.collect();
        if let Some(types) = self.read("mail-type", mail_types)?.filter(|types| !types.is_empty()) {
            remarks.insert("mail-type".into(), types);
        }
        if let Some((name, _)) = remarks.iter().find(|(_, value)| value.len() > MAX_REMARK_LEN) {
            return Err(Fault::new(255, format!("--{name} has at most {MAX_REMARK_LEN} bytes")));
        }
        Ok(SlurmJob {
            submit_command: self.submit_command,
            tasks: self.count("ntasks")?,
            tasks_per_node: self.count("ntasks-per-node")?,
            tasks_per_gpu: self.count("ntasks-per-gpu")?,
            cpus_per_task: self.count("cpus-per-task")?,
            cpus_per_gpu: self.count("cpus-per-gpu")?,
            gpus_per_task: self.parsed("gpus-per-task")?,
            mem_per_cpu: self.parsed("mem-per-cpu")?,
            overcommits: self.has("overcommit"),
            remarks,
        })
    }
}

/// Slurm takes `B`, `R` or both before the signal, in any order and letter case. `R` lets a job
/// run into a reservation, as any job may in Rota.
fn warning(text: &str) -> Result<Warning, String> {
    let Some((flags, rest)) = text.split_once(':') else { return text.parse() };
    match &*flags.to_ascii_uppercase() {
        "R" => rest.parse(),
        "B" | "BR" | "RB" => format!("B:{rest}").parse(),
        _ => text.parse(),
    }
}

/// An unknown word is skipped if another is known.
fn mail_types(text: &str) -> Result<String, String> {
    let upper = text.to_ascii_uppercase();
    let known: Vec<&str> =
        upper.split(',').filter(|word| MAIL_TYPES.split(' ').any(|known| known == *word)).collect();
    if known.is_empty() {
        return Err(format!("`{text}` is no mail type; write BEGIN, END, FAIL or ALL"));
    }
    let wanted = known.rsplit(|&word| word == "NONE").next().unwrap_or_default();
    // After NONE and ALL come the six types that ALL stands for.
    let each = MAIL_TYPES.split(' ').skip(2).enumerate();
    let each =
        each.filter(|&(at, word)| wanted.contains(&word) || at < 6 && wanted.contains(&"ALL"));
    Ok(each.map(|(_, word)| word).collect::<Vec<_>>().join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_may_have_both_of_slurms_flags() {
        let read = |text: &str| warning(text).map(|warning| warning.to_string());
        for text in ["B:USR1", "b:USR1", "BR:USR1", "RB:USR1@60"] {
            assert_eq!(read(text).unwrap(), "B:USR1@1m", "{text}");
        }
        for text in ["USR1", "R:USR1", "USR1@1:00"] {
            assert_eq!(read(text).unwrap(), "USR1@1m", "{text}");
        }
        assert!(read("X:USR1").is_err());
    }
}
