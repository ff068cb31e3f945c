//! The table of job options.
//!
//! Each option is declared here once. The command line, scenarios, policy cases, a job's JSON,
//! submit policies and forwarding all read [`JOB_OPTIONS`]. Only an option that Slurm writes in another
//! form, such as `--time`, also has code of its own in `policy/` and `forward/`.
//! `CONTRIBUTING.md` walks through adding one.

mod request;
mod table;
mod values;

pub use table::{JobOption, OptionKind};
pub use values::{Begin, Gpus, GresList};

use super::{ArraySpec, Constraint, Dependency, Pipes, SlurmJob, Warning};
use crate::prelude::*;
use crate::units::{Mib, TimeLimit, Vram};

// A row is `key: Type`, then optionally `, stored in FIELD` (of `Spec`) and `=> method(..)` (of
// `JobOption`). Its doc comment is its line in `--help`. After `@not_typed` come the fields that
// are no options on Rota's command line.
table::job_options! {
    /// A name for the job [default: the command's]
    name: Option<String> => short('J').alias("job-name").policy("name");
    /// How many GPUs, on all its nodes together
    gpus: Option<Gpus> => short('G').value("N");
    /// How many GPUs on each node
    gpus_per_node: Option<Gpus> => value("N");
    /// Memory on each card, as 24G; implies one GPU
    vram: Option<Vram> => value("SIZE");
    /// Share the card with other such jobs, and take no more than --vram of it
    share: bool;
    /// A type that `rota gpus` lists, or several as 'a100|h100'; implies one GPU
    gpu_type: Option<String> => value("TYPE");
    /// Features that the node must have, joined with & and |
    constraint: Option<Constraint> => short('C').value("FEATURES").policy("features");
    /// Take a node with these features if one has room, and another otherwise
    prefer: Option<Constraint> => value("FEATURES").policy("prefer").sbatch("prefer");
    /// Counted resources, as licence:2
    gres: Option<GresList> => value("LIST");
    /// How many CPUs [default: 1]
    cpus: Option<u32> => short('c').value("N");
    /// Host memory, as 32G
    mem: Option<Mib> => value("SIZE");
    /// Host memory for each GPU; for memory on the card, see --vram
    mem_per_gpu: Option<Mib> => value("SIZE").conflicts_with("mem");
    /// Run only on these nodes, as ws[1-3]
    nodelist: Option<Vec<Name>> => short('w').value("NODES")
        .not_forwarded("--nodelist names the lab's own nodes");
    /// Run on none of these nodes
    exclude: Option<Vec<Name>> => short('x').value("NODES");
    /// Take all CPUs of each node, so that no other job runs there
    exclusive: bool => sbatch("exclusive");
    /// How many nodes; the command runs once on each [default: 1]
    nodes: Option<u32> => short('N').value("N").policy("min_nodes");
    /// A time limit, as 90s, 1h30m or 2-12:00:00; a job with one can start sooner
    time: Option<TimeLimit> => short('t').value("DURATION");
    /// One of your accounts [default: the first that names you]
    account: Option<String> => short('A').policy("account");
    /// One partition, or several as a,b; it runs in the first that can start it
    partition: Option<String> => short('p').policy("partition");
    /// A QOS that your account may ask for
    qos: Option<String> => short('q').policy("qos");
    /// Run only within this booking, on its cards; its holders need not say so to use it
    booking: Option<String> => value("NAME").policy("reservation")
        .not_forwarded("--booking names the lab's own cards");
    /// One task for each index, in $ROTA_ARRAY_INDEX; 0-99%4 runs four at a time
    array: Option<ArraySpec> => short('a').value("INDICES").policy("array_inx");
    /// Run at most N of an array's tasks at once; 0 is any number
    parallel: Option<u32> => value("N");
    /// Wait for other jobs: after, afterok, afternotok, afterany or aftercorr, then :JOB; or singleton
    dependency: Option<Dependency> => short('d').value("CONDITIONS").policy("dependency");
    /// Start no earlier than 18:00, 2027-01-31T09:00 or now+2h
    begin: Option<Begin> => short('b').value("WHEN");
    /// Let your jobs with a lower number go first, even later ones [default: 0]
    nice: Option<u32>, stored in nice => value("N").sbatch("nice");
    /// Wait until `rota release`
    hold: bool => short('H');
    /// Refuse the job if it cannot start now
    immediate: bool;
    /// After a failure, run again up to N times
    retries: Option<u32>, stored in retries => value("N").policy("retries");
    /// After reaching the time limit, go to the back of the queue and run again, up to N times
    resume: Option<u32>, stored in resume => value("N").policy("resume");
    /// Never start the job a second time, and so never borrow an owned card
    no_requeue: bool => sbatch("no-requeue");
    /// Let `rota run` start over even after it has used its input or written to a pipe
    requeue: bool, stored in repeats_pipes => conflicts_with("no_requeue");
    /// Run on any node that has a folder of this path, even if it is not the same folder
    any_folder: bool, stored in any_folder;
    /// Run on a copy of the project as it is now, on any node; `rota fetch` brings back what it writes
    snapshot: bool, stored in snapshot;
    /// Run in this image, through Apptainer: a SIF file, a folder, a Docker archive or pytorch/pytorch:2.5
    image: Option<String>, stored in image => value("REF").policy("image")
        .not_forwarded("a job with --image stays in the lab; to forward it, call apptainer in its script");
    /// Show a file or folder in the image, at DST or its own path; add :ro for read-only; repeatable
    mount: Option<String>, stored in mounts => value("SRC[:DST]").joined_by(",");
    /// A warning before the time limit, as USR1@90
    signal: Option<Warning>, stored in warning => value("SIGNAL@SECONDS");

    @not_typed
    /// Only an admin can lift the job's hold.
    held_by_policy: bool,
    comment: Option<String>,
    slurm: Option<SlurmJob>,
    pipes: Pipes,
    /// As in `Spec`. The command must watch its job from the submission on. Not for arrays.
    needs_client: bool,
    /// The server fills in `folder` and `lacking_folder`, which are as in `Spec`.
    folder: Option<u64>,
    lacking_folder: Arc<[Name]>,
}

impl JobOptions {
    /// Sets one option by its key. A key that only a later release knows is refused.
    pub(crate) fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let option = JobOption::by_key(key)
            .ok_or_else(|| format!("`{key}` is not an option that this Rota knows"))?;
        (option.set)(self, Some(value)).map_err(|why| format!("`{value}`: {why}"))
    }

    /// The options that were given, each with its value as text.
    pub fn given(&self) -> impl Iterator<Item = (&'static JobOption, String)> {
        JOB_OPTIONS.iter().filter_map(|option| Some((option, (option.get)(self)?)))
    }

    /// The array, with `--parallel` in place of its own throttle.
    pub(crate) fn throttled_array(&self) -> Option<ArraySpec> {
        let array = self.array.clone()?;
        Some(if let Some(most) = self.parallel { array.with_throttle(most) } else { array })
    }

    /// Lays the command line's options over a script's `#SBATCH` lines. Where there are several
    /// ways to ask for one thing, any of them on the command line replaces all of the script's.
    pub fn over_script(self, mut script: JobOptions) -> JobOptions {
        if self.gpus.is_some() || self.gpus_per_node.is_some() {
            script.gpus = None;
            script.gpus_per_node = None;
            script.gres = script.gres.map(|gres| GresList { gpus: None, ..gres });
        }
        if self.vram.is_some() {
            script.gres = script.gres.map(|gres| GresList { vram: None, ..gres });
        }
        if self.mem.is_some() || self.mem_per_gpu.is_some() {
            script.mem = None;
            script.mem_per_gpu = None;
        }
        script.no_requeue &= !self.requeue;
        self.over(JobOptions { cpus: None, immediate: false, ..script })
    }
}
