//! A job's record, and what it runs.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::Arc;

use rota_core::job::{
    Action, ArraySpec, Begin, Cause, Claim, Condition, Constraint, Consumed, CpuTime, Dependency,
    EndFacts, Ending, Finish, Given, Gpus, GresList, HeldCard, Hold, HostMemory, Job, JobEvent,
    JobId, JobOptions, JobRef, JobState, Memory, NotBefore, Part, PipeFault, Pipes, Promotion,
    PutOffReason, Rank, Reading, Recipients, RemoteSubmission, Rendezvous, Request, Rerun, Run,
    RunId, Signal, SlurmJob, Spec, Status, Step, Stop, StopPurpose, SubmitCommand, Tally, Task,
    Trigger, Warning,
};
use rota_core::units::{Mib, Span, Time, TimeLimit, Vram};
use rota_core::words::Name;

use super::{as_is, frozen};
use crate::payload::sweep::Axis;
use crate::payload::{CommandLine, Environment, Mode, Payload, Snapshot, Submission, Workdir};
use crate::sys::{folder::FolderId, inherited::Inherited, terminal::Size};

as_is!(JobId, Time, Span, Mib, Signal, Constraint, JobState, Rank, Rerun, Trigger, SubmitCommand);

frozen! {
    struct Job {
        id: JobId, count: u32, task: Option<Task>, spec: Arc<Spec>, submit: Time, place: u64,
        placed: Time, due: Option<Time>, status: Status, hold: Option<Hold>,
        not_before: Option<NotBefore>, awaits: Dependency, promotion: Option<Promotion>,
        claim: Option<Arc<Claim>>, sent: Option<Arc<RemoteSubmission>>, runs: Vec<Run>,
        #[serde(rename = "deeds")] events: Vec<JobEvent>;
        added detached: Option<Time>
    }
    struct JobRef { id: JobId, index: Option<u32> }
    struct RunId { job: JobId, attempt: u32 }
    struct Task { array: JobId, size: u32, index: u32, step: u32, throttle: Option<u32> }

    struct Spec {
        user: Name, name: Name, account: Name, partitions: Arc<[Name]>, qos: Name,
        request: Arc<Request>, dependency: Dependency, requeueable: bool, warning: Option<Warning>,
        given: Given, from_untrusted: bool, comment: Option<Name>, slurm: Option<Arc<SlurmJob>>;
        added needs_client: bool,
        from: Option<Name>, is_confined: bool, folder: Option<u64>, any_folder: bool,
        lacking_folder: Arc<[Name]>, pipes: Pipes, repeats_pipes: bool, outputs_taken: u32,
        snapshot: bool, returns_to: Arc<[Name]>,
        retries: Option<u32>, resume: Option<u32>, image: Option<String>, mounts: Option<String>,
        nice: Option<u32>;
        unstored passed_over
    }
    struct Request {
        time_limit: Option<Span>, nodes: u32, cpus: u32, gpus: u32, vram: Option<Vram>, share: bool,
        gpu_type: Option<String>, mem: Option<HostMemory>, gres: BTreeMap<String, u32>,
        constraint: Option<Constraint>, nodelist: Vec<Name>, exclude: Vec<Name>, exclusive: bool;
        added booking: Option<Name>, prefer: Option<Constraint>
    }
    struct JobOptions {
        name: Option<String>, gpus: Option<Gpus>, gpus_per_node: Option<Gpus>, vram: Option<Vram>,
        share: bool, gpu_type: Option<String>, constraint: Option<Constraint>,
        gres: Option<GresList>, cpus: Option<u32>, mem: Option<Mib>, mem_per_gpu: Option<Mib>,
        nodes: Option<u32>, time: Option<TimeLimit>, account: Option<String>,
        partition: Option<String>, qos: Option<String>, array: Option<ArraySpec>,
        dependency: Option<Dependency>, begin: Option<Begin>, hold: bool, held_by_policy: bool,
        immediate: bool, no_requeue: bool, signal: Option<Warning>, nodelist: Option<Vec<Name>>,
        exclude: Option<Vec<Name>>, exclusive: bool, comment: Option<String>, parallel: Option<u32>,
        slurm: Option<SlurmJob>;
        added any_folder: bool, requeue: bool, pipes: Pipes, retries: Option<u32>,
        resume: Option<u32>, snapshot: bool, image: Option<String>, mount: Option<String>,
        needs_client: bool, booking: Option<String>, nice: Option<u32>, prefer: Option<Constraint>;
        unstored folder, lacking_folder
    }
    struct Vram { size: Mib, whole_gib: bool }
    enum HostMemory { PerNode(size: Mib), PerGpu(size: Mib) }
    struct Dependency { conditions: Vec<Condition>, any: bool, singleton: bool }
    struct Condition { trigger: Trigger, on: JobRef }
    struct Warning { signal: Signal, before: Span, command_only: bool }
    struct Given {
        gpus: bool, cpus: bool, mem: bool, time: bool, account: bool, partition: bool, hold: bool,
        immediate: bool, begin: Option<Begin>
    }
    enum Begin { At(time: Time), After(span: Span) }
    struct SlurmJob {
        #[serde(rename = "door")] submit_command: SubmitCommand,
        tasks: Option<u32>, tasks_per_node: Option<u32>, tasks_per_gpu: Option<u32>,
        cpus_per_task: Option<u32>, cpus_per_gpu: Option<u32>, gpus_per_task: Option<Gpus>,
        mem_per_cpu: Option<Mib>, overcommits: bool, remarks: BTreeMap<String, String>
    }
    struct Pipes { input: bool, output: bool, errors: bool }
    struct Gpus { count: u32, kind: Option<String> }

    enum Status { Pending, Running(stop: Option<Stop>), Ended(ending: Ending) }
    struct Stop {
        since: Time, purpose: StopPurpose; added requeues: bool, next_spec: Option<Arc<Spec>>
    }
    enum StopPurpose {
        Cancel { by: Name }, Requeue, Preempt { by: JobId }, PartEnded(finish: Finish),
        Idle(span: Span)
    }
    struct Ending {
        at: Time, state: JobState, exit_code: Option<i32>, cause: Option<Cause>;
        added by_signal: Option<bool>, killed: Vec<String>, pipe_fault: Option<PipeFault>,
        lacked: Option<Memory>
    }
    enum Memory { Gpu, Host }
    enum PipeFault { InputCut, OutputCut, InputUsed, OutputUsed }
    enum Cause {
        CancelledBy(user: Name), Unmeetable(condition: Condition), NotLaunched(why: String),
        SupervisorLost, Reboot, NodeLost, FailedOn(node: Name), OutOfMemory(why: String),
        Idle(span: Span), NoCuda(why: String)
    }
    struct Hold { by: Name, rank: Rank, until: Option<Time>, beneath: Option<(Name, Rank)> }
    struct NotBefore { time: Time, relative: bool; added is_pause: bool }
    struct Promotion { scope: Option<Name>, serial: u64 }
    struct Claim { as_owner: bool, partition: Name, parts: Vec<Part>; added made: Option<Time> }
    struct RemoteSubmission {
        partition: Name, since: Time, id: Option<u64>, reason: Option<String>,
        expected_start: Option<Time>, withdrawn: Option<(Name, Time)>
    }

    struct Run {
        start: Time, account: Name, partition: Name, cpus: u32, parts: Vec<Part>,
        meeting: Option<Rendezvous>, backfilled: bool, end: Option<(Time, JobState)>;
        added exit_code: Option<i32>, rerun: Option<Rerun>
    }
    struct Part {
        node: Name, cards: Vec<HeldCard>, owned: u32, borrowed: u32, finish: Option<Finish>,
        portion: u32, reading: Option<Reading>;
        added facts: Option<Arc<EndFacts>>, seniority: Option<u32>
    }
    struct HeldCard { index: u32, uuid: Name }
    struct Rendezvous { address: String, port: u16 }
    struct Reading {
        gpu_percent: Option<u8>, peak_vram: Option<Mib>, peak_mem: Option<Mib>, idle: Span,
        strayed: bool;
        added unused: Span, consumed: Option<Arc<Consumed>>
    }
    struct Consumed {
        cpu: CpuTime, cpu_in_steps: CpuTime, own_mem_kib: u64, steps: Vec<Step>, omitted: u32
    }
    struct CpuTime { user: Span, system: Span }
    struct Step {
        number: u32, name: Name, start: Time, end: Option<Time>, exit: (u8, u8),
        cancelled_by: Option<u32>, tasks: u32, cpus: u32, gpus: u32, cpu: CpuTime,
        task_cpu_ms: Tally, task_mem_kib: Tally
    }
    struct Tally { sum: u64, least: (u64, u32), most: (u64, u32) }
    enum Finish {
        Exited(code: i32), TimedOut(code: i32), Stopped(code: Option<i32>),
        NotLaunched { code: i32, why: String }, SupervisorLost, Rebooted, Declined(why: String),
        NodeFault(why: String), GivenUp { requeue: bool }, OutOfMemory { code: i32, why: String },
        Postponed, PutOff(hindrance: PutOffReason)
    }
    enum PutOffReason { OtherFolder, OutputTaken, Shortage(why: String) }
    struct EndFacts {
        by_signal: Option<bool>, killed: Vec<String>, unused: Pipes, pipe_fault: Option<PipeFault>;
        added lacked: Option<Memory>, cuda_fault: Option<String>
    }

    struct JobEvent { serial: u64, at: Time, by: Name, action: Action }
    enum Action {
        Cancel, Hold { lasting: Option<Span> }, Release, Requeue { hold: bool },
        Signal { signal: Signal, to: Recipients }, Promote, LooseHold
    }
    enum Recipients { CommandAndSteps, All, Command, Steps }

    struct Payload {
        command: CommandLine, script: Option<Vec<u8>>, environment: Environment;
        added sweep: Vec<Axis>
    }
    struct Axis { key: String, values: Vec<String> }
    struct Submission {
        from: Option<Name>, uid: u32, gid: u32, name: String, command: CommandLine;
        added workdirs: BTreeMap<Name, Workdir>
    }
    struct Snapshot {
        listing: [u8; 32], root: OsString, commit: Option<String>, is_modified: bool,
        environment: Option<OsString>
    }
    struct Workdir { path: OsString, has_project: bool }
    struct CommandLine {
        words: Vec<OsString>, folder: OsString, output: Option<OsString>, errors: Option<OsString>,
        input: Option<OsString>, appends: bool, exported: Vec<OsString>, mode: Mode,
        inherited: Inherited;
        added folder_id: Option<FolderId>, script_path: Option<OsString>, snapshot: Option<Snapshot>,
        has_own_files: bool
    }
    struct FolderId {
        levels_up: u32, boot_id: String, device: u64, inode: u64, is_local: bool, born: Option<u64>,
        entries: Vec<(OsString, u64)>
    }
    enum Mode { Batch, Attached, Terminal(size: Size) }
    struct Size { rows: u16, columns: u16 }
    struct Inherited {
        umask: u32, nice: i32, soft_limits: Vec<Option<u64>>; added hard_limits: Vec<Option<u64>>
    }
}
