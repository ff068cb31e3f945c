//! The options of `sbatch`, `srun` and `salloc`, as [`getopt`](super::getopt) takes them, and what
//! becomes of each. `docs/slurm.md` has the same lists.

use crate::job::SubmitCommand;

const COMMON: &str = "account/A= begin/b= chdir/D= workdir>chdir= comment= constraint/C= cpus-per-gpu= \
    cpus-per-task/c= dependency/d= exclude/x= exclusive? gpus/G= gpus-per-node= gpus-per-task= gres= help/h \
    hold/H job-name/J= mail-type= mail-user= mem= mem-per-cpu= mem-per-gpu= nodelist/w= nodes/N= ntasks/n= \
    ntasks-per-gpu= ntasks-per-node= tasks-per-node>ntasks-per-node= overcommit/O partition/p= qos/q= quiet/Q \
    reservation= signal= time/t= usage version/V wckey= vram= share gpu-type= container-image= container-mounts= \
    container-workdir= container-env=";

const BATCH: &str = "array/a= error/e= export= ignore-pbs input/i= kill-on-invalid-dep= no-requeue open-mode= \
    output/o= parsable requeue test-only wait/W wrap=";

const RUN: &str = "error/e= exact export= immediate/I? input/i= jobid= kill-on-bad-exit/K? label/l mpi= \
    open-mode= output/o= overlap pty relative/r= test-only unbuffered/u wait/W= whole";

const ALLOCATE: &str = "immediate/I? no-shell";

/// Options that are ignored with a warning. A job computes the same without them.
pub const IGNORED: &str = "accel-bind= acctg-freq= bell no-bell cluster-constraint= clusters/M= contiguous \
    core-spec/S= cores-per-socket= cpu-bind= cpu_bind>cpu-bind= cpu-freq= delay-boot= disable-status/X \
    extra-node-info/B= get-user-env? gpu-bind= gpu-freq= gres-flags= hint= mcs-label= mem-bind= \
    mem_bind>mem-bind= network= nice? no-kill/k? ntasks-per-core= ntasks-per-socket= oversubscribe/s power= \
    prefer= preserve-env/E priority= profile= propagate? quit-on-interrupt slurmd-debug= sockets-per-node= \
    spread-job switches= thread-spec= threads/T= threads-per-core= time-min= tmp= use-min-nodes verbose/v \
    wait-all-nodes= distribution/m=";

/// Options that would change the result if they were ignored, with what to do instead.
pub const REFUSED: [(&str, &str); 6] = [
    (
        "container= container-name= container-save= container-writable container-remap-root \
        container-entrypoint no-container-mount-home image=",
        "give --container-image alone, or call `apptainer exec --nv` in the job",
    ),
    ("licenses/L=", "count licences as a node's resource, with --gres"),
    ("deadline=", "`rota why` gives the expected start"),
    (
        "gpus-per-socket= mincpus= nodefile/F= tres-per-task=",
        "use --gpus-per-task, --cpus-per-task or --nodelist",
    ),
    ("uid= gid=", "a job runs as its submitter"),
    (
        "batch= bb= bbf= bcast? epilog= export-file= multi-prog prolog= reboot task-epilog= task-prolog= x11?",
        "do it in the job's script",
    ),
];

pub fn of(submit_command: SubmitCommand) -> [&'static str; 9] {
    let own = match submit_command {
        SubmitCommand::Sbatch | SubmitCommand::Submit => BATCH,
        SubmitCommand::Srun => RUN,
        SubmitCommand::Salloc => ALLOCATE,
    };
    core::array::from_fn(|at| if at < 3 { [COMMON, own, IGNORED][at] } else { REFUSED[at - 3].0 })
}

/// What follows `SBATCH_` or `SALLOC_` in a variable's name, and its option.
pub const VARIABLES: [(&str, &str); 26] = [
    ("ACCOUNT", "account"),
    ("ARRAY_INX", "array"),
    ("CONSTRAINT", "constraint"),
    ("CPUS_PER_GPU", "cpus-per-gpu"),
    ("ERROR", "error"),
    ("EXCLUSIVE", "exclusive"),
    ("EXPORT", "export"),
    ("GPUS", "gpus"),
    ("GPUS_PER_NODE", "gpus-per-node"),
    ("GPUS_PER_TASK", "gpus-per-task"),
    ("GRES", "gres"),
    ("INPUT", "input"),
    ("JOB_NAME", "job-name"),
    ("MEM_PER_CPU", "mem-per-cpu"),
    ("MEM_PER_GPU", "mem-per-gpu"),
    ("MEM_PER_NODE", "mem"),
    ("NO_REQUEUE", "no-requeue"),
    ("OPEN_MODE", "open-mode"),
    ("OUTPUT", "output"),
    ("PARTITION", "partition"),
    ("QOS", "qos"),
    ("RESERVATION", "reservation"),
    ("SIGNAL", "signal"),
    ("TIMELIMIT", "time"),
    ("WAIT", "wait"),
    ("WCKEY", "wckey"),
];

/// The variables that `srun` reads, each with its option.
pub const SRUN_VARIABLES: [(&str, &str); 2] =
    [("SRUN_CPUS_PER_TASK", "cpus-per-task"), ("SLURM_RESERVATION", "reservation")];
