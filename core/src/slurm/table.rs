//! What becomes of each option of Slurm's commands. The lists are as [`getopt`](super::getopt) takes
//! them, and `--help` prints them. `tests/slurm/names.txt` has the names that they must cover.

use super::getopt::names;
use crate::job::SubmitCommand;
use crate::prelude::*;

/// Lists of options, each with what to do instead.
type Refused = &'static [(&'static str, &'static str)];

/// The options of one command.
pub struct Options {
    pub honoured: Vec<&'static str>,
    /// What these ask for is so anyway, or concerns hardware and daemons that Rota does not have.
    pub without_effect: &'static str,
    pub refused: Refused,
}

const COMMON: &str = "account/A= begin/b= chdir/D= workdir>chdir= clusters/M= cluster>clusters= comment= constraint/C= \
    cores-per-socket= cpus-per-gpu= cpus-per-task/c= dependency/d= distribution/m= exclude/x= exclusive? \
    extra-node-info/B= gpu-bind= gpus/G= gpus-per-node= gpus-per-socket= gpus-per-task= gres= help/h hold/H job-name/J= \
    licenses/L= mail-type= mail-user= mem= mem-per-cpu= mem-per-gpu= mincpus= nice? nodefile/F= nodelist/w= nodes/N= \
    ntasks/n= ntasks-per-gpu= +ntasks-per-tres>ntasks-per-gpu= ntasks-per-node= tasks-per-node>ntasks-per-node= \
    overcommit/O partition/p= prefer= qos/q= quiet/Q reservation= signal= sockets-per-node= spread-job \
    threads-per-core= time/t= time-min= usage version/V wckey= +vram= +share +gpu-type= +container-image= \
    +container-mounts= +container-workdir= +container-env=";

const BATCH: &str = "array/a= error/e= export= export-file= get-user-env? ignore-pbs input/i= no-requeue open-mode= \
    output/o= parsable requeue test-only wait/W wrap=";

const RUN: &str = "error/e= exact export= +external-launcher>overlap immediate/I? input/i= jobid= kill-on-bad-exit/K? \
    label/l mpi= open-mode= output/o= overlap preserve-env/E pty quit-on-interrupt relative/r= test-only unbuffered/u \
    wait/W= whole";

const ALLOCATE: &str = "bell no-bell get-user-env? immediate/I? kill-command/K? no-shell";

/// Options of which only some values are honoured. [`UNMET`] and the refusals cover the others.
const IN_PART: &str = "cpu-freq= gpu-freq= kill-on-invalid-dep= +mem-update= no-kill/k? +oom-kill-step? priority= \
    profile= propagate? tmp= +tres-bind= +tres-per-task=";

/// Options that draw a warning unless they have one of these values. A job computes the same
/// without them, but its user would miss something.
pub const UNMET: [(&str, &[&str], &str); 11] = [
    ("cpu-freq", &[], "Rota leaves clocks as they are"),
    ("gpu-freq", &[], "Rota leaves clocks as they are"),
    ("kill-command", &["", "TERM", "SIGTERM", "15"], "a job that ends gets TERM, and then KILL"),
    ("kill-on-invalid-dep", &["yes"], "a job whose dependency cannot be met is cancelled"),
    ("mem-update", &[], "the job keeps the memory that it asks for"),
    ("no-kill", &["off"], "a job ends when one of its nodes fails"),
    ("oom-kill-step", &["", "1"], "a job that runs out of memory is killed whole"),
    ("priority", &["0"], "--nice moves a job back, and `scontrol top` forward"),
    ("profile", &["none"], "`rota show` has what a job has used"),
    ("propagate", &["", "ALL", "all"], "a job gets all the limits of the shell that submits it"),
    ("tmp", &["0"], "Rota does not know how much scratch space a node has"),
];

/// Rota counts CPUs without binding tasks to them, and knows no network, federation or reboots.
const WITHOUT_EFFECT: &str = "accel-bind= acctg-freq= +bcast-exclude= cluster-constraint= +compress? \
    +consolidate-segments contiguous core-spec/S= cpu-bind= cpu_bind>cpu-bind= delay-boot= disable-status/X +extra= \
    gres-flags= hint= mcs-label= mem-bind= mem_bind>mem-bind= +msg-timeout= network= ntasks-per-core= \
    ntasks-per-socket= oversubscribe/s power= +segment= +send-libs? slurmd-debug= +spread-segments +stepmgr switches= \
    thread-spec= threads/T= +treewidth= use-min-nodes verbose/v wait-all-nodes=";

const REFUSED: Refused = &[
    (
        "container= +container-id= +container-name= +container-save= +container-writable +container-remap-root \
        +container-entrypoint +no-container-mount-home +image= +runtime=",
        "give --container-image alone, or call `apptainer exec --nv` in the job",
    ),
    ("+resources=", "count them as a node's resource, with --gres"),
    ("deadline=", "`rota why` gives the expected start"),
    ("uid= gid=", "a job runs as its submitter"),
    ("+het-group= +pack-group=", "there are no heterogeneous jobs"),
    ("no-allocate/Z", "every task runs in a job"),
    ("+resv-ports?", "a job on several nodes has a free port in ROTA_MASTER_PORT"),
    ("+async +parsable", "end the line with &"),
    (
        "batch= bb= bbf= bcast? epilog= +ignore-signals= multi-prog prolog= reboot task-epilog= task-prolog= \
        +wait-for-children x11?",
        "do it in the job's script",
    ),
];

impl Options {
    pub fn of_submission(submit_command: SubmitCommand) -> Options {
        let own = match submit_command {
            SubmitCommand::Sbatch | SubmitCommand::Submit => BATCH,
            SubmitCommand::Srun => RUN,
            SubmitCommand::Salloc => ALLOCATE,
        };
        let honoured = vec![COMMON, own, IN_PART];
        Options { honoured, without_effect: WITHOUT_EFFECT, refused: REFUSED }
    }

    /// The options of a command that submits no job, and that acts on those in `own`.
    pub fn of_command(name: &str, own: &'static str) -> Options {
        let (without_effect, refused): (_, Refused) = match name {
            "sinfo" => ("federation +future/F", &[]),
            "scancel" => (
                "+cron/c",
                &[("sibling=", "there is no federation"), ("+admin-comment=", "jobs have none")],
            ),
            _ => ("", &[]),
        };
        Options { honoured: vec![own, "help usage version/V verbose/v"], without_effect, refused }
    }

    pub fn table(&self) -> Vec<&'static str> {
        let refused = self.refused.iter().map(|&(list, _)| list);
        self.honoured.iter().copied().chain([self.without_effect]).chain(refused).collect()
    }

    /// The commands share some lists, so one may honour what another refuses.
    pub fn honours(&self, name: &str) -> bool {
        self.honoured.iter().flat_map(|list| names(list)).any(|own| own == name)
    }

    /// The first option that is given and refused, and what to do instead.
    pub fn refusal(&self, is_given: impl Fn(&str) -> bool) -> Option<(&'static str, &'static str)> {
        self.refused.iter().find_map(|&(list, instead)| {
            Some((names(list).find(|name| is_given(name) && !self.honours(name))?, instead))
        })
    }
}
