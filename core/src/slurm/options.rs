//! From the options of `sbatch`, `srun` and `salloc` to Rota's.

use super::{Fault, getopt, parse_time, table};
use crate::hostlist::Hosts;
use crate::job::{Begin, GresList, JobOptions, SlurmJob, SubmitCommand};
use crate::prelude::*;
use crate::words::{listed, printable};

const MAIL_TYPES: &str = "NONE ALL INVALID_DEPEND BEGIN END FAIL REQUEUE STAGE_OUT TIME_LIMIT TIME_LIMIT_90 TIME_LIMIT_80 TIME_LIMIT_50 ARRAY_TASKS";
const LONGEST_REMARK: usize = 1024;

/// Each option's last value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Given {
    pub submit_command: SubmitCommand,
    values: BTreeMap<&'static str, String>,
}

impl Given {
    pub fn new(submit_command: SubmitCommand) -> Given {
        Given { submit_command, values: BTreeMap::new() }
    }

    pub fn table(submit_command: SubmitCommand) -> [&'static str; 10] {
        table::of(submit_command)
    }

    /// Lays these over what it has.
    pub fn take(&mut self, options: impl IntoIterator<Item = (&'static str, String)>) {
        for (name, mut value) in options {
            match name {
                "mail-type" => {
                    value =
                        self.get(name).map_or(value.clone(), |earlier| format!("{earlier},{value}"))
                }
                "requeue" => drop(self.values.remove("no-requeue")),
                _ => {}
            }
            self.values.insert(name, value);
        }
    }

    pub fn take_variables(&mut self, variable: impl Fn(&str) -> Option<String>) {
        let prefix = match self.submit_command {
            SubmitCommand::Sbatch => "SBATCH",
            SubmitCommand::Salloc => "SALLOC",
            SubmitCommand::Srun => {
                return self.take(
                    variable("SRUN_CPUS_PER_TASK")
                        .filter(|value| !value.is_empty())
                        .map(|value| ("cpus-per-task", value)),
                );
            }
            SubmitCommand::Submit => return,
        };
        self.take(table::VARIABLES.iter().filter_map(|&(suffix, name)| {
            Some((name, variable(&format!("{prefix}_{suffix}")).filter(|value| !value.is_empty())?))
        }));
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(|value| &**value)
    }

    pub fn has(&self, name: &str) -> bool {
        self.values.contains_key(name)
    }

    pub fn count(&self, name: &str) -> Result<Option<u32>, Fault> {
        let read = |text: &str| {
            text.parse().ok().filter(|&count| count > 0).ok_or_else(|| {
                Fault::new(
                    1,
                    format!("Invalid numeric value \"{}\" for --{name}.", printable(text)),
                )
            })
        };
        self.get(name).map(read).transpose()
    }

    pub fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Fault> {
        self.read(name, |text| text.parse().map_err(|why: T::Err| why.to_string()))
    }

    /// Of a range, the least.
    pub fn nodes(&self) -> Result<Option<u32>, Fault> {
        self.read("nodes", |text| {
            let (least, most) = text.split_once('-').unwrap_or((text, text));
            let counts = least
                .parse::<u32>()
                .ok()
                .zip(most.parse::<u32>().ok())
                .filter(|&(least, most)| 0 < least && least <= most);
            counts.map(|(least, _)| least).ok_or(format!("\"{text}\" is not a valid node count"))
        })
    }

    pub fn hosts(&self, name: &str) -> Result<Option<Vec<Name>>, Fault> {
        Ok(self.unless_empty::<Hosts>(name)?.map(|hosts| hosts.0))
    }

    /// A template leaves such a value empty to mean none.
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
            self.get(name)
                .is_some_and(|value| !usual.contains(&value.split(':').next().unwrap_or(value)))
        };
        if is_other("mpi", &["none"]) {
            return refuse(
                "MPI's PMI (--mpi)",
                "start MPI programs with mpirun in the job, or give --mpi=none",
            );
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
        let mut idle: BTreeSet<&str> =
            getopt::names(table::IDLE).filter(|name| self.has(name)).collect();
        // These values ask for what Rota does anyway.
        idle.retain(|&name| {
            ![
                ("cpu-bind", "none"),
                ("cpu-bind", "q"),
                ("cpu-bind", "quiet"),
                ("gpu-bind", "none"),
                ("nice", "0"),
                ("distribution", "block"),
            ]
            .contains(&(name, self.get(name).unwrap_or_default()))
        });
        idle.extend(is_other("kill-on-invalid-dep", &["yes"]).then_some("kill-on-invalid-dep"));
        Ok((!idle.is_empty()).then(|| {
            format!(
                "ignoring {}, which Rota has no use for",
                listed(idle.iter().map(|name| format!("--{name}")))
            )
        }))
    }

    /// `begin` reads a date, which takes a clock and a time zone.
    pub fn job_options(
        &self,
        begin: impl Fn(&str) -> Result<Begin, String>,
    ) -> Result<JobOptions, Fault> {
        let text = |name| self.get(name).filter(|value| !value.is_empty()).map(String::from);
        if ["mem", "mem-per-cpu", "mem-per-gpu"].iter().filter(|name| self.has(name)).count() > 1 {
            return Err(Fault {
                status: 1,
                lines: vec![
                    "fatal: --mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive.".into(),
                ],
            });
        }
        let mut options = JobOptions {
            name: text("job-name"),
            gpus: self.parsed("gpus")?,
            gpus_per_node: self.parsed("gpus-per-node")?,
            vram: self.parsed("vram")?,
            share: self.has("share"),
            gpu_type: text("gpu-type"),
            constraint: self.unless_empty("constraint")?,
            gres: self.parsed::<GresList>("gres")?,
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
            array: self.parsed("array")?,
            dependency: self.unless_empty("dependency")?,
            begin: self.read("begin", begin)?,
            hold: self.has("hold"),
            immediate: self.has("immediate"),
            no_requeue: self.has("no-requeue"),
            signal: self.read("signal", |text| {
                text.replacen(
                    "R:",
                    "",
                    usize::from(text.starts_with("R:") || text.starts_with("BR:")),
                )
                .parse()
            })?,
            comment: text("comment"),
            ..JobOptions::default()
        };
        let mut job = self.shape()?;
        if let Some(array) = &options.array {
            job.remarks.insert("array".into(), array.outline());
        }
        options.slurm = Some(job);
        Ok(options)
    }

    pub fn shape(&self) -> Result<SlurmJob, Fault> {
        let kept = ["gres", "gpus", "gpus-per-node", "gpu-bind", "wckey", "mail-user"]
            .into_iter()
            .filter_map(|name| Some((name.into(), self.get(name)?.into())));
        let mut remarks: BTreeMap<String, String> = kept.collect();
        remarks.extend(
            self.read("mail-type", mail_types)?
                .filter(|types| !types.is_empty())
                .map(|types| ("mail-type".into(), types)),
        );
        if let Some((name, _)) = remarks.iter().find(|(_, value)| value.len() > LONGEST_REMARK) {
            return Err(Fault::new(255, format!("--{name} has at most {LONGEST_REMARK} bytes")));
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

/// An unknown word is skipped if another is known.
fn mail_types(text: &str) -> Result<String, String> {
    let upper = text.to_ascii_uppercase();
    let known: Vec<&str> =
        upper.split(',').filter(|word| MAIL_TYPES.split(' ').any(|known| known == *word)).collect();
    let wanted = known.rsplit(|&word| word == "NONE").next().unwrap_or_default();
    let each = MAIL_TYPES
        .split(' ')
        .skip(2)
        .enumerate()
        .filter(|&(at, word)| wanted.contains(&word) || at < 6 && wanted.contains(&"ALL"));
    match known.is_empty() {
        true => Err(format!("`{text}` is no mail type; write BEGIN, END, FAIL or ALL")),
        false => Ok(each.map(|(_, word)| word).collect::<Vec<_>>().join(",")),
    }
}
