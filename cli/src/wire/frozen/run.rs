//! What is said to and by a supervisor, and the files of a run.

use std::ffi::OsString;
use std::sync::Arc;

use rota_core::job::{Consumed, EndFacts, Finish, JobId, Pipes, Recipients, Signal, Warning};
use rota_core::units::{Mib, Span, Time};

use crate::formats::{Record, frozen};
use crate::payload::{Environment, Mode};
use crate::sys::{inherited::Inherited, terminal::Size};
use crate::wire::run::*;

impl Record for EndRecord {}

frozen! {
    enum ToSupervisor {
        Control, Launch(launch: Box<Launch>), Stop, Signal { signal: Signal, to: Recipients },
        SetLimit(limit: Option<Span>), Attach { ; added is_direct: bool, seat: Option<u64> },
        Step(task: Box<Task>),
        Input(bytes: Bytes), InputEnd, Resize(size: Size), SignalStep(signal: Signal), Preempt,
        OutOfMemory(why: String), Requeue, Reserve(wanted: Reservation),
        Rejoin { ticket: u64, received: u64 },
        Tether(ticket: Option<u64>),
        SignalTasks { step: u64, signal: Signal }, InputAt { offset: u64, bytes: Bytes },
        Read(offset: u64), SignalNumbered { number: u32, signal: Signal, by: u32 }, Measure
    }
    enum FromSupervisor {
        Ended(record: EndRecord), Refused(why: String), Grew, Output(stream: Stream, bytes: Bytes),
        StepEnded(code: i32; added by_signal: Option<bool>), Session(id: i32),
        Reserved(grant: Option<(u32, Vec<u32>)>), Modes(entering: String), Unused(span: Span),
        Consumed(consumed: Arc<Consumed>), Measured { consumed: Arc<Consumed>, pids: StepPids }
    }
    enum Stream { Out, Err }

    struct Launch {
        label: String, uid: u32, gid: u32, words: Vec<OsString>, script: Option<Vec<u8>>,
        environment: Environment, folder: OsString, inherited: Inherited, mode: Mode,
        takes_input: bool, output_file: Option<OsString>, empty_output_first: bool,
        capture: Option<OsString>, time_limit: Option<Span>, warning: Option<Warning>, grace: Span,
        bounds: Bounds, error_file: Option<(OsString, bool)>, input_file: Option<OsString>,
        for_steps: (u32, u32), slurm_stamp: Option<(String, JobId)>;
        added pipes: Pipes, claims_output: bool, script_copy: Option<OsString>,
        signal_relay: Option<String>, heading: Option<String>, image_prefix: Vec<OsString>,
        reports_use: bool
    }
    struct Bounds { cgroup: Option<OsString>, cpus: Vec<u32>, mem: Option<Mib> }
    struct Task {
        words: Vec<OsString>, terminal: Option<Size>, environment: Option<Environment>,
        variables: Environment, folder: Option<OsString>, cards: Option<Vec<u32>>,
        step: Option<u64>, ticket: Option<u64>;
        added label: Option<StepLabel>, umask: Option<u32>
    }
    struct StepLabel { number: u32, name: String, rank: u32, cpus: u32, gpus: u32 }
    struct Reservation { key: u64, cpus: u32, gpus: u32, takes_number: bool }

    struct EndRecord {
        finish: Finish, wall_time: Time, uptime_ms: i64, peak_mem: Option<Mib>,
        was_interrupted: bool;
        added facts: EndFacts, consumed: Option<Arc<Consumed>>
    }
}
