//! From the options of `sbatch`, `srun` and `salloc` to Rota's.

use super::inputs::Setting;
use super::{Distribution, Fault, GpuBinding, Options, parse_time, table};
use crate::hostlist::Hosts;
use crate::job::{Begin, Gpus, GresList, JobOptions, SlurmJob, SubmitCommand, Warning};
use crate::prelude::*;
use crate::units::{Span, TimeLimit};
use crate::words::printable;

const MAIL_TYPES: &str = "NONE ALL INVALID_DEPEND BEGIN END FAIL REQUEUE STAGE_OUT TIME_LIMIT TIME_LIMIT_90 TIME_LIMIT_80 TIME_LIMIT_50 ARRAY_TASKS";
const MAX_REMARK_LEN: usize = 1024;

/// The options that a job keeps as text, in [`SlurmJob::remarks`].
const REMARKS: &str = "container-env container-workdir cores-per-socket distribution extra gpu-bind gpus gpus-per-node \
    gpus-per-socket gres licenses mail-user mincpus network ntasks-per-core ntasks-per-socket oversubscribe requeue \
    sockets-per-node spread-job switches threads-per-core tmp wckey";

/// A job has only one of these.
const MEMORY: [&str; 3] = ["mem", "mem-per-cpu", "mem-per-gpu"];
/// The parts of `--extra-node-info`.
const TOPOLOGY: [&str; 3] = ["sockets-per-node", "cores-per-socket", "threads-per-core"];

/// The options given to `sbatch`, `srun` or `salloc`, by long name, each with its last value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Given {
    pub submit_command: SubmitCommand,
    values: BTreeMap<&'static str, String>,
    /// The variable that gave an option, if one did.
    variables: BTreeMap<&'static str, String>,
}

impl Given {
    pub fn new(submit_command: SubmitCommand) -> Given {
        Given { submit_command, values: BTreeMap::new(), variables: BTreeMap::new() }
    }

    pub fn table(submit_command: SubmitCommand) -> Vec<&'static str> {
        Options::of_submission(submit_command).table()
    }

    /// Adds options, which override those that were given earlier.
    pub fn take(&mut self, options: impl IntoIterator<Item = (&'static str, String)>) {
        for (name, value) in options {
            self.set(name, value, None);
        }
    }

    /// Adds the options that environment variables such as `SBATCH_ACCOUNT` give.
    pub fn take_variables(&mut self, settings: impl IntoIterator<Item = Setting>) {
        for Setting { variable, option, value } in settings {
            self.set(option, value, Some(&variable));
        }
    }

    fn set(&mut self, name: &'static str, mut value: String, variable: Option<&str>) {
        if let Some(others) = same_as(name, &value) {
            for (name, value) in others {
                self.set(name, value, variable);
            }
            return;
        }
        match name {
            "mail-type" if let Some(earlier) = self.get(name) => {
                value = format!("{earlier},{value}")
            }
            "requeue" => drop(self.values.remove("no-requeue")),
            "no-requeue" => drop(self.values.remove("requeue")),
            _ => {}
        }
        self.values.insert(name, value);
        match variable {
            Some(variable) => self.variables.insert(name, variable.into()),
            None => self.variables.remove(name),
        };
        // A variable's way of asking for memory gives way to an option's.
        if MEMORY.iter().any(|name| self.has(name) && !self.variables.contains_key(name)) {
            self.values
                .retain(|name, _| !MEMORY.contains(name) || !self.variables.contains_key(name));
        }
    }

    /// The variable that gave the option, if one did.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(|variable| &**variable)
    }

    /// An option's name for a message, with the variable that gave it.
    fn spelled(&self, name: &str) -> String {
        self.variable(name)
            .map_or(format!("--{name}"), |variable| format!("--{name} (from {variable})"))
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
        Ok(self.node_range()?.map(|(least, _)| least))
    }

    fn node_range(&self) -> Result<Option<(u32, u32)>, Fault> {
        self.read("nodes", |text| {
            let (least, most) = text.split_once('-').unwrap_or((text, text));
            match (least.parse::<u32>(), most.parse::<u32>()) {
                (Ok(least @ 1..), Ok(most)) if least <= most => Ok((least, most)),
                _ => Err(format!("\"{text}\" is not a valid node count")),
            }
        })
    }

    /// How long `--immediate` lets a job or a step wait. Slurm's default, one second, is no wait.
    pub fn patience(&self) -> Result<Option<Span>, Fault> {
        self.read("immediate", |text| match text {
            "" | "0" | "1" => Ok(Span::ZERO),
            _ => match text.parse::<u32>() {
                Ok(secs) => Ok(Span::from_secs(secs.into())),
                Err(_) => Err(format!("`{text}` is not a number of seconds")),
            },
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
                "constraint" | "prefer" => refused("Invalid feature specification"),
                "nodelist" | "exclude" => refused("Invalid node name specified"),
                "licenses" => refused("Invalid license specification"),
                "gres" | "gpus" | "gpus-per-node" | "gpus-per-socket" | "gpus-per-task" => {
                    Fault::new(1, "Invalid generic resource (gres) specification")
                }
                "nodes" => return Fault::new(255, printable(&why)),
                _ => Fault::new(255, format!("Invalid --{name} specification")),
            }
            .because(match self.variable(name) {
                Some(variable) => format!("{variable}: {}", printable(&why)),
                None => printable(&why),
            })
        };
        self.get(name).map(read).transpose().map_err(fault)
    }

    /// Refuses what cannot be honoured, and gives a warning for each wish that is not met.
    pub fn vet(&self) -> Result<Vec<String>, Fault> {
        let options = Options::of_submission(self.submit_command);
        if let Some((name, instead)) = options.refusal(|name| self.has(name)) {
            return Err(Fault::unsupported(self.spelled(name), instead));
        } else if let Some(name) = ["tres-per-task", "tres-bind"].iter().find(|name| self.has(name))
        {
            // What these say of CPUs and cards has become other options.
            let instead = "it works for `cpu` and `gres/gpu` alone";
            return Err(Fault::unsupported(self.spelled(name), instead));
        } else if self.get("exclusive").is_some_and(|value| !["", "exclusive"].contains(&value)) {
            let what = format!("{} with a value", self.spelled("exclusive"));
            return Err(Fault::unsupported(what, "give --exclusive alone"));
        }
        self.parsed::<GpuBinding>("gpu-bind")?;
        self.parsed::<Distribution>("distribution")?;
        self.patience()?;
        let mut warnings = Vec::new();
        for (name, usual, why) in table::UNMET {
            if self.get(name).is_some_and(|value| !usual.contains(&value)) {
                warnings.push(format!("{} has no effect: {why}", self.spelled(name)));
            }
        }
        Ok(warnings)
    }

    /// Several tasks would each take themselves for the whole of an MPI program, without a PMI.
    pub fn check_mpi(&self, tasks: u32) -> Result<(), Fault> {
        if tasks > 1 && self.get("mpi").is_some_and(|kind| kind != "none") {
            let instead = "start MPI programs with mpirun in the job, or give --mpi=none";
            return Err(Fault::unsupported(
                format!("MPI's PMI, {},", self.spelled("mpi")),
                instead,
            ));
        }
        Ok(())
    }

    fn nice(&self) -> Result<Option<u32>, Fault> {
        let Some(text) = self.get("nice") else { return Ok(None) };
        let nice = if text.is_empty() { Ok(100) } else { text.parse() };
        nice.map(Some).map_err(|_| {
            Fault::new(1, "Batch job submission failed: Invalid --nice value")
                .because("`scontrol top` or `rota promote` moves a job forward")
        })
    }

    /// The caller gives `begin` to read a date, since that takes a clock and a time zone.
    pub fn job_options(
        &self,
        begin: impl Fn(&str) -> Result<Begin, String>,
    ) -> Result<JobOptions, Fault> {
        let text = |name| self.get(name).filter(|value| !value.is_empty()).map(String::from);
        if MEMORY.iter().filter(|name| self.has(name)).count() > 1 {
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
            prefer: self.unless_empty("prefer")?,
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
            nice: self.nice()?,
            immediate: self.patience()? == Some(Span::ZERO),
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
        if let Some(TimeLimit(Some(least))) = self.read("time-min", parse_time)? {
            if options.time.and_then(|limit| limit.0).is_some_and(|limit| limit < least) {
                let why = "Invalid time-min specification (exceeds job's time or other limits)";
                return Err(Fault::new(1, format!("Batch job submission failed: {why}")));
            }
            job.remarks.insert("time-min".into(), least.to_string());
        }
        options.slurm = Some(job);
        Ok(options)
    }

    /// The job's tasks and remarks, which Rota's own options cannot express.
    pub fn shape(&self) -> Result<SlurmJob, Fault> {
        if self.has("gpus-per-task") && self.has("ntasks-per-gpu") {
            let why = "is mutually exclusive with --ntasks-per-gpu and SLURM_NTASKS_PER_GPU";
            return Err(Fault::fatal(format!("--gpus-per-task {why}")));
        }
        self.count("mincpus")?;
        self.parsed::<Gpus>("gpus-per-socket")?;
        self.unless_empty::<GresList>("licenses")?;
        let kept = REMARKS.split_whitespace();
        let kept = kept.filter_map(|name| Some((name.into(), self.get(name)?.into())));
        let mut remarks: BTreeMap<String, String> = kept.collect();
        if let Some((_, most)) = self.node_range()? {
            remarks.insert("max-nodes".into(), most.to_string());
        }
        if let Some(types) = self.read("mail-type", mail_types)?.filter(|types| !types.is_empty()) {
            remarks.insert("mail-type".into(), types);
        }
        if let Some((name, _)) = remarks.iter().find(|(_, value)| value.len() > MAX_REMARK_LEN) {
            return Err(Fault::new(255, format!("--{name} has at most {MAX_REMARK_LEN} bytes")));
        }
        Ok(SlurmJob {
            submit_command: self.submit_command,
            tasks: self.count("ntasks")?.or(self.tasks_by_topology()?),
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

    /// With `--nodes` and nothing else that counts tasks, each thread that is asked for has one.
    fn tasks_by_topology(&self) -> Result<Option<u32>, Fault> {
        let mut threads = None;
        for name in TOPOLOGY {
            if let Some(count) = self.count(name)? {
                threads = Some(count.saturating_mul(threads.unwrap_or(1)));
            }
        }
        if ["ntasks-per-node", "ntasks-per-gpu", "gpus-per-task"].iter().any(|name| self.has(name))
        {
            return Ok(None);
        }
        Ok(self.nodes()?.zip(threads).map(|(nodes, threads)| nodes.saturating_mul(threads)))
    }
}

/// The options that say the same as this one. `None` if it stands for itself.
fn same_as(name: &str, value: &str) -> Option<Vec<(&'static str, String)>> {
    let per_task = |item: &str| {
        let (resource, amount) = item.trim_start_matches("gres/").split_once([':', '='])?;
        match resource {
            "cpu" => Some(("cpus-per-task", amount.into())),
            "gpu" => Some(("gpus-per-task", amount.replace('=', ":"))),
            _ => None,
        }
    };
    match name {
        "tres-per-task" => value.split(',').map(per_task).collect(),
        "tres-bind" if !value.contains('+') => {
            Some(vec![("gpu-bind", value.trim_start_matches("gres/").strip_prefix("gpu:")?.into())])
        }
        "extra-node-info" => {
            // Each part is a count, a range of counts, or `*`.
            let least = value.split(':').map(|part| part.split('-').next().unwrap_or(part));
            let parts = TOPOLOGY.into_iter().zip(least).filter(|&(_, count)| count != "*");
            Some(parts.map(|(name, count)| (name, count.into())).collect())
        }
        _ => None,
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
