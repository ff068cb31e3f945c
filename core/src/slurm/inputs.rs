//! The environment variables that Slurm's commands read.
//!
//! Most stand for an option, and share its fate. An entry is `NAME>option`, or just `NAME` if the
//! option is that name in lower case with hyphens. A later entry overrides an earlier one.

use super::getopt;
use crate::prelude::*;

/// These follow `SBATCH_`, `SALLOC_` and, for `srun`, `SLURM_`.
const OF_JOBS: &str = "ACCOUNT ACCTG_FREQ BURST_BUFFER>bb CLUSTERS CLUSTER_CONSTRAINT CONSOLIDATE_SEGMENTS CONSTRAINT \
    CORE_SPEC CPUS_PER_GPU CPU_FREQ_REQ>cpu-freq DEBUG>verbose DELAY_BOOT EXCLUSIVE GPUS GPUS_PER_NODE GPUS_PER_SOCKET \
    GPUS_PER_TASK GPU_BIND GPU_FREQ GRES GRES_FLAGS HINT MEM_BIND MEM_PER_CPU MEM_PER_GPU MEM_PER_NODE>mem NETWORK \
    NO_KILL OVERCOMMIT PARTITION POWER PROFILE QOS REQ_SWITCH>switches RESERVATION SIGNAL SPREAD_JOB SPREAD_SEGMENTS \
    THREADS_PER_CORE THREAD_SPEC TIMELIMIT>time TRES_BIND TRES_PER_TASK USE_MIN_NODES WCKEY";

/// These follow `SBATCH_`, `SALLOC_` and `SRUN_`.
const OF_CONTAINERS: &str = "CONTAINER CONTAINER_ID RUNTIME SEGMENT_SIZE>segment";

const SBATCH: &str = "ARRAY_INX>array BATCH DISTRIBUTION ERROR EXPORT GET_USER_ENV IGNORE_PBS INPUT JOB_NAME NO_REQUEUE \
    OPEN_MODE OUTPUT REQUEUE WAIT WAIT_ALL_NODES";

const SALLOC: &str = "BELL IMMEDIATE KILL_CMD>kill-command NO_BELL WAIT_ALL_NODES";

const SRUN: &str = "BCAST BCAST_EXCLUDE COMPRESS CPUS_PER_TASK CPU_BIND DEPENDENCY DISABLE_STATUS DISTRIBUTION EPILOG \
    EXACT EXPORT_ENV>export IMMEDIATE JOB_NAME KILL_BAD_EXIT>kill-on-bad-exit LABELIO>label MPI_TYPE>mpi NNODES>nodes \
    JOB_NUM_NODES>nodes NPROCS>ntasks NTASKS NTASKS_PER_CORE NTASKS_PER_GPU NTASKS_PER_NODE NTASKS_PER_SOCKET \
    OOMKILLSTEP>oom-kill-step OOM_KILL_STEP OPEN_MODE OVERLAP PROLOG REMOTE_CWD>chdir RESV_PORTS SEND_LIBS \
    STDERRMODE>error STDINMODE>input STDOUTMODE>output STEP_GRES>gres TASK_EPILOG TASK_PROLOG THREADS \
    UNBUFFEREDIO>unbuffered WAIT WORKING_DIR>chdir";

/// Each list that the command reads, after its prefix.
fn lists(command: &str) -> Vec<(&'static str, &'static str)> {
    let cluster = ("SLURM_", "CLUSTERS");
    let submitting = |prefix, own| {
        vec![("SLURM_", "CLUSTERS HINT"), (prefix, OF_JOBS), (prefix, OF_CONTAINERS), (prefix, own)]
    };
    match command {
        "sbatch" => submitting("SBATCH_", SBATCH),
        "salloc" => submitting("SALLOC_", SALLOC),
        "srun" => vec![
            ("SLURM_", OF_JOBS),
            ("SLURM_", SRUN),
            ("SRUN_", OF_CONTAINERS),
            ("SRUN_", "CPUS_PER_TASK ERROR EXPORT_ENV>export INPUT OUTPUT"),
        ],
        "squeue" => vec![
            cluster,
            ("SQUEUE_", "ACCOUNT ALL ARRAY FEDERATION LICENSES LOCAL NAMES>name PARTITION"),
            ("SQUEUE_", "PRIORITY QOS SIBLING SORT USERS>user"),
        ],
        "sinfo" => vec![cluster, ("SINFO_", "ALL FEDERATION LOCAL PARTITION SORT")],
        "scancel" => vec![
            cluster,
            ("SCANCEL_", "ACCOUNT BATCH CRON CTLD FULL HURRY INTERACTIVE NAME PARTITION QOS"),
            ("SCANCEL_", "STATE USER VERBOSE WCKEY"),
        ],
        "sacct" => vec![("SACCT_", "FEDERATION LOCAL")],
        "scontrol" | "sprio" | "sshare" => vec![cluster],
        _ => Vec::new(),
    }
}

/// The variables that the command looks up itself, since they are not simply options.
fn read_by_name(command: &str) -> &'static str {
    match command {
        "sbatch" => "SLURM_EXIT_ERROR SLURM_UMASK",
        "salloc" => "SLURM_EXIT_ERROR SLURM_EXIT_IMMEDIATE",
        "srun" => "SLURM_EXIT_ERROR SLURM_EXIT_IMMEDIATE SLURM_HOSTFILE SLURM_JOB_ID SLURM_UMASK",
        "squeue" => "SLURM_TIME_FORMAT SQUEUE_FORMAT SQUEUE_FORMAT2 SQUEUE_STATES",
        "sinfo" => "SINFO_FORMAT SLURM_TIME_FORMAT",
        "sacct" => "SACCT_FORMAT SLURM_TIME_FORMAT",
        "scontrol" => "SLURM_TIME_FORMAT",
        _ => "",
    }
}

/// The variables that the command passes over. They tune Slurm's daemons, its PMI and its log
/// messages, or how it shortens and indents what Rota prints whole.
pub fn without_effect(command: &str) -> impl Iterator<Item = &'static str> {
    let own = match command {
        "sbatch" => "SBATCH_WAIT4SWITCH SLURM_STEP_KILLED_MSG_NODE_ID",
        "salloc" => "SALLOC_WAIT4SWITCH",
        "srun" => {
            "PMI_FANOUT PMI_FANOUT_OFF_HOST PMI_TIME SLURMD_DEBUG SLURM_DIST_PLANESIZE SLURM_PMI_KVS_NO_DUP_KEYS \
            SLURM_SRUN_REDUCE_TASK_EXIT_MSG SLURM_STEP_KILLED_MSG_NODE_ID SLURM_TEST_EXEC SLURM_WAIT4SWITCH"
        }
        "squeue" | "sacct" => "SLURM_BITSTR_LEN SLURM_JSON SLURM_YAML",
        "sinfo" => "SCONTROL_FUTURE SLURM_JSON SLURM_YAML",
        _ => "",
    };
    own.split_whitespace().chain(["SLURM_CONF", "SLURM_DEBUG_FLAGS"])
}

/// Each variable that stands for an option of the command, and that option's name.
fn of_options(command: &str) -> impl Iterator<Item = (String, String)> {
    lists(command).into_iter().flat_map(|(prefix, list)| {
        list.split_whitespace().map(move |entry| {
            let (name, option) = entry.split_once('>').unwrap_or((entry, entry));
            (format!("{prefix}{name}"), option.to_ascii_lowercase().replace('_', "-"))
        })
    })
}

/// The variables that the command reads, given its table of options.
pub fn read_by(command: &str, table: &[&'static str]) -> BTreeSet<String> {
    let known = of_options(command).filter(|(_, option)| getopt::find(table, option).is_some());
    let by_name = read_by_name(command).split_whitespace().map(String::from);
    known.map(|(variable, _)| variable).chain(by_name).collect()
}

/// An option that a variable gives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    pub variable: String,
    pub option: &'static str,
    pub value: String,
}

/// The options that the variables give to the command, each once.
pub fn settings(
    command: &str,
    table: &[&'static str],
    lookup: impl Fn(&str) -> Option<String>,
) -> Vec<Setting> {
    let mut all: Vec<Setting> = Vec::new();
    for (variable, option) in of_options(command) {
        let Some(value) = lookup(&variable) else { continue };
        let Some((option, takes)) = getopt::find(table, &option) else { continue };
        let value = match takes {
            None if is_on(&value) => String::new(),
            Some('?') => value,
            Some(_) if !value.is_empty() => value,
            _ => continue,
        };
        all.retain(|earlier| earlier.option != option);
        all.push(Setting { variable, option, value });
    }
    all
}

fn is_on(value: &str) -> bool {
    ["", "yes", "true", "t"].iter().any(|word| word.eq_ignore_ascii_case(value))
        || value.parse::<i64>().is_ok_and(|number| number != 0)
}
