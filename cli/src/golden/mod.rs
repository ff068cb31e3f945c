//! The bytes that each release wrote must decode to the values that they stood for, and those
//! values must still be written the same, for older peers. `version-1.txt` is never changed.

mod added;

use std::fmt::Debug;

use rota_core::cluster::{Drain, Machine, Window};
use rota_core::config::Role;
use rota_core::hardware::{
    CardCondition, CardInfo, Distance, EnforcedBy, Enforcement, Hardware, OutsideProcess, Vendor,
};
use rota_core::job::{
    Action, Begin, Cause, Claim, Condition, EndFacts, Ending, Finish, Given, HeldCard, Hold,
    HostMemory, Job, JobEvent, JobId, JobState, NotBefore, Part, Pipes, Promotion, Rank, Reading,
    Recipients, RemoteSubmission, Rendezvous, Request, Run, RunId, Signal, Spec, Status, Stop,
    StopPurpose, Task, Trigger, Warning,
};
use rota_core::policy;
use rota_core::schedule::{KeptTurns, PartyUse};
use rota_core::state::{Counters, KeptCard};
use rota_core::units::{Mib, Span, Time};

use crate::formats::{self, Format, Record, RecordError};
use crate::payload::{CommandLine, Mode, Submission};
use crate::store::{self, Count, Invitation, Manifest, Meta, Trust};
use crate::sys::{clock::Clock, inherited::Inherited, terminal::Size};
use crate::wire::run::{self, Bounds, EndRecord, FromSupervisor, Launch, Stream, ToSupervisor};
use crate::wire::stored::Blob;
use crate::wire::tls::Certificate;

const SIZE: Size = Size { rows: 24, columns: 80 };
const WARNING: Warning = Warning { signal: Signal(10), before: Span(90_000), command_only: true };

fn unhex(hex: &str) -> Vec<u8> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

pub fn released(name: &str) -> Vec<u8> {
    let mut lines = include_str!("version-1.txt").lines().filter_map(|line| line.split_once(' '));
    unhex(lines.find(|(key, _)| *key == name).unwrap().1)
}

#[track_caller]
fn record<T: Record + PartialEq + Debug>(name: &str, value: T) {
    let bytes = released(&format!("{name}-v1"));
    assert_eq!(T::decode(&bytes).as_ref(), Ok(&value));
    assert_eq!(value.encode(), bytes);
}

#[track_caller]
fn message<T: Format + PartialEq + Debug>(name: &str, value: T) {
    let bytes = released(name);
    assert_eq!(formats::decode::<T>(&bytes).unwrap().value, value);
    assert_eq!(formats::encode(&value, Vec::new()), bytes);
}

fn job(status: Status) -> Job {
    let request = Request {
        booking: None,
        prefer: None,
        time_limit: Some(Span(3_600_000)),
        nodes: 3,
        cpus: 4,
        gpus: 2,
        vram: Some("24G".parse().unwrap()),
        gpu_type: Some("a100".into()),
        mem: Some(HostMemory::PerGpu(Mib(512))),
        gres: [("licence".into(), 3)].into(),
        constraint: Some("a|b".parse().unwrap()),
        share: true,
        nodelist: vec!["a".into()],
        exclude: vec!["b".into()],
        exclusive: true,
    };
    let cards = vec![HeldCard { index: 1, uuid: "GPU-1".into() }];
    let part = |node: &str| Part {
        node: node.into(),
        cards: cards.clone(),
        owned: 1,
        borrowed: 2,
        seniority: None,
        finish: Some(Finish::Exited(3)),
        portion: 250,
        facts: None,
        reading: Some(reading()),
    };
    let running = matches!(status, Status::Running(_));
    let end = (!running).then_some((Time(3000), JobState::Requeued));
    Job {
        id: JobId(14),
        count: 1,
        detached: None,
        task: Some(Task { array: JobId(12), size: 9, index: 7, step: 5, throttle: Some(6) }),
        spec: Spec {
            user: "ann".into(),
            name: "train".into(),
            account: "optics".into(),
            partitions: ["a".into(), "b".into()].into(),
            qos: "high".into(),
            request: request.into(),
            dependency: "afterok:8?afterok:9".parse().unwrap(),
            requeueable: true,
            warning: Some(WARNING),
            passed_over: Default::default(),
            from: None,
            is_confined: false,
            folder: None,
            any_folder: false,
            lacking_folder: Default::default(),
            pipes: Pipes::default(),
            needs_client: false,
            repeats_pipes: false,
            outputs_taken: 0,
            snapshot: false,
            returns_to: Default::default(),
            retries: None,
            nice: None,
            resume: None,
            image: None,
            mounts: None,
            from_untrusted: true,
            comment: Some("c".into()),
            slurm: Some(
                rota_core::job::SlurmJob {
                    submit_command: rota_core::job::SubmitCommand::Salloc,
                    tasks: Some(1),
                    tasks_per_node: Some(2),
                    tasks_per_gpu: Some(3),
                    cpus_per_task: Some(4),
                    cpus_per_gpu: Some(5),
                    gpus_per_task: "a:6".parse().ok(),
                    mem_per_cpu: Some(Mib(7)),
                    overcommits: true,
                    remarks: [("k".into(), "v".into())].into(),
                }
                .into(),
            ),
            given: Given {
                gpus: true,
                cpus: false,
                mem: true,
                time: true,
                account: false,
                partition: false,
                hold: true,
                immediate: false,
                begin: Some(Begin::After(Span(5))),
            },
        }
        .into(),
        submit: Time(1000),
        place: 21,
        placed: Time(1500),
        due: Some(Time(1600)),
        status,
        hold: Some(Hold {
            by: "cora".into(),
            rank: Rank::Coordinator,
            until: Some(Time(8000)),
            beneath: Some(("ann".into(), Rank::User)),
        }),
        not_before: Some(NotBefore { time: Time(9000), relative: true, is_pause: false }),
        awaits: "after:1,afterok:2,afternotok:3,afterany:4,aftercorr:5,singleton".parse().unwrap(),
        promotion: Some(Promotion { scope: Some("physics".into()), serial: 22 }),
        sent: Some(
            RemoteSubmission {
                partition: "campus".into(),
                since: Time(71),
                id: Some(72),
                reason: Some("Priority".into()),
                expected_start: Some(Time(73)),
                withdrawn: Some(("bo".into(), Time(74))),
            }
            .into(),
        ),
        claim: Some(
            Claim { as_owner: true, made: None, partition: "b".into(), parts: vec![part("ws2")] }
                .into(),
        ),
        runs: vec![Run {
            start: Time(2000),
            account: "plasma".into(),
            partition: "a".into(),
            cpus: 5,
            parts: vec![part("ws1")],
            meeting: Some(Rendezvous { address: "ws1".into(), port: 6 }),
            backfilled: true,
            exit_code: None,
            rerun: None,
            end,
        }],
        events: [
            Action::Cancel,
            Action::Hold { lasting: Some(Span(1)) },
            Action::Release,
            Action::Requeue { hold: true },
            Action::Promote,
        ]
        .map(|action| JobEvent { serial: 2, at: Time(3), by: "bo".into(), action })
        .into(),
    }
}

#[test]
fn job_records_keep_their_bytes() {
    record("job", job(Status::Pending));
    let stop = |purpose| {
        Status::Running(Some(Stop { since: Time(2500), purpose, requeues: false, next_spec: None }))
    };
    let unmet = Condition { trigger: Trigger::AfterOk, on: JobId(2).into() };
    let endings = [
        (JobState::Completed, None),
        (JobState::Failed, Some(Cause::NotLaunched("why".into()))),
        (JobState::Cancelled, Some(Cause::CancelledBy("bo".into()))),
        (JobState::Timeout, Some(Cause::Unmeetable(unmet))),
        (JobState::OutOfMemory, Some(Cause::NodeLost)),
        (JobState::NodeFail, Some(Cause::SupervisorLost)),
        (JobState::Preempted, Some(Cause::Reboot)),
        (JobState::Failed, Some(Cause::FailedOn("n".into()))),
        (JobState::Failed, Some(Cause::OutOfMemory("m".into()))),
        (JobState::Failed, Some(Cause::Idle(Span(1)))),
    ];
    let ended =
        endings.map(|(state, cause)| Status::Ended(Ending::new(Time(3000), state, Some(7), cause)));
    let running = [
        Status::Running(None),
        stop(StopPurpose::Cancel { by: "bo".into() }),
        stop(StopPurpose::Requeue),
        stop(StopPurpose::Idle(Span(2))),
        stop(StopPurpose::Preempt { by: JobId(3) }),
        stop(StopPurpose::PartEnded(Finish::Exited(1))),
    ];
    message(
        "statuses-v1",
        ((running, ended), HostMemory::PerNode(Mib(1)), [Rank::User, Rank::Admin]),
    );
}

#[test]
fn other_records_keep_their_bytes() {
    let counters = Counters {
        turns: KeptTurns::default(),
        next_id: JobId(3),
        next_place: 4,
        last_event: 9,
        last_change: Time(6),
        kept: [("GPU-1".into(), KeptCard { account: "a".into(), until: Time(7) })].into(),
    };
    record(
        "meta",
        Meta {
            renames: Vec::new(),
            commits: 1,
            live_records: 2,
            refusals: 11,
            audit_entries: 8,
            counters,
            clock: Clock { boot_id: "b".into(), booted_ms: 5 },
            node: Some("ws1".into()),
            erases_from: Time(0),
            imported_below: 0,
        },
    );
    let command = CommandLine {
        words: vec!["ls".into()],
        folder: "/".into(),
        output: Some("%j".into()),
        errors: Some("e".into()),
        input: Some("i".into()),
        exported: vec!["SEED".into()],
        appends: true,
        mode: Mode::Terminal(SIZE),
        folder_id: None,
        script_path: None,
        snapshot: None,
        has_own_files: false,
        inherited: inherited(),
    };
    let submission = Submission {
        from: Some("ws2".into()),
        uid: 1,
        gid: 2,
        name: "n".into(),
        command,
        workdirs: Default::default(),
    };
    let asked = crate::wire::stored::Asked {
        time: Time(3),
        fields: "{}".into(),
        submit_command: Some(rota_core::job::SubmitCommand::Srun),
    };
    let amendments = store::Amendments {
        script: Some("s".into()),
        variables: vec![("B".into(), Some("2".into()))],
    };
    record(
        "manifest",
        Manifest {
            submission,
            environment: [1; 32],
            script: Some([2; 32]),
            asked,
            amendments,
            is_erased: false,
            sweep: Vec::new(),
        },
    );
    let program = policy::Program { main: "m".into(), files: [("m".into(), "t".into())].into() };
    record(
        "policy",
        crate::wire::stored::Programs(
            [Role::Main, Role::Canary, Role::Shadow].map(|role| (role, program.clone())).into(),
        ),
    );
    record("script", Blob::Script(b"true".into()));
    record("environment", Blob::Environment(vec![("A".into(), "1".into())]));
    record("count", Count(300));
    record("catalogue", store::Catalogue { commits: [(1, 2)].into(), end: 3 });
    record(
        "use",
        PartyUse {
            spendings: None,
            account: "a".into(),
            user: Some("u".into()),
            amount: 1,
            at: Time(2),
            last_turn: Time(3),
            runs: vec![rota_core::schedule::PastRun {
                ran: Span(4),
                time_limit: Some(Span(5)),
                gpus: 6,
                cpus: 7,
            }],
        },
    );
    record(
        "audit",
        crate::audit::AuditEntry {
            time: Time(1),
            by: "b".into(),
            action: "hold".into(),
            users: vec!["u".into()],
            account: Some("a".into()),
            what: "w".into(),
            from: None,
        },
    );
    record("end", end_record());
    let drain = Drain {
        by: Some("pat".into()),
        reason: "fan".into(),
        doubt: Some(("u".into(), "n".into())),
    };
    let windows = vec![Window { from: Time(1), until: Time(2), reason: "w".into() }];
    record(
        "machine",
        Machine {
            booked: Vec::new(),
            hardware: hardware(),
            missing: ["u".into()].into(),
            boot: Some("b".into()),
            drain: Some(drain),
            pins: None,
            is_removed: false,
            windows,
        },
    );
    let invitations =
        vec![Invitation { node: "ws3".into(), secret: [4; 32], expires: Time(5), used: true }];
    let certificate = Some(Certificate { public: vec![1], private: vec![2] });
    let members = [("ws2".into(), [3; 32])].into();
    record("trust", Trust { certificate, members, invitations, removed: Vec::new() });
}

fn hardware() -> Hardware {
    let card = CardInfo {
        kind: "k".into(),
        model: "m".into(),
        vram: Mib(1),
        uuid: "u".into(),
        pci: "p".into(),
        vendor: Vendor::Amd,
        is_slice: true,
        is_unified: false,
    };
    let enforcement = Enforcement {
        devices: EnforcedBy::Variables,
        memory: EnforcedBy::Cgroup,
        cpus: EnforcedBy::Affinity,
        vram: EnforcedBy::Driver,
        note: Some("e".into()),
    };
    let distances = [Distance::Linked, Distance::Switch, Distance::Bridge, Distance::Numa]
        .map(|distance| ("p".into(), "q".into(), distance))
        .into();
    Hardware {
        cpus: 2,
        mem: Mib(3),
        cards: vec![card],
        note: Some("n".into()),
        distances,
        enforcement: Some(enforcement),
    }
}

fn reading() -> Reading {
    Reading {
        gpu_percent: Some(1),
        peak_vram: Some(Mib(2)),
        peak_mem: Some(Mib(3)),
        idle: Span(4),
        unused: Span(0),
        strayed: true,
        consumed: None,
    }
}

#[test]
fn a_nodes_messages_keep_their_bytes() {
    use crate::wire::link::*;
    let purposes = [
        Purpose::Join([1; 32]),
        Purpose::Work { boot: "b".into() },
        Purpose::Command { user: "u".into(), uid: 1, gid: 2, is_system: true },
        Purpose::Serve(3),
    ];
    let admissions = [
        Admission::Granted(Span(1)),
        Admission::Refused("r".into()),
        Admission::Barred("b".into()),
    ];
    message(
        "greetings",
        (
            Version(1),
            purposes.map(|purpose| Greeting { node: "n".into(), key: [2; 32], purpose }),
            admissions,
        ),
    );
    let (run, needs) = (
        RunId { job: JobId(1), attempt: 2 },
        Needs {
            user: "u".into(),
            ids: Some((1, 2)),
            vouched: true,
            folder: "/".into(),
            folder_id: None,
            environment: None,
            image: None,
        },
    );
    let cards = vec![(4, hardware().cards.remove(0))];
    let assignment = Assignment {
        launch: Ok((launch(), needs.clone())),
        may_decline: true,
        grace: Span::ZERO,
        checkout: None,
        stop: None,
        limit: Some(Some(Span(3))),
        cards,
        allotment: Allotment { slice: Some(Mib(1)), vram: None, mem: Some(Mib(2)), cpus: Some(3) },
    };
    message(
        "node-orders",
        [
            Order::Run(run, assignment.into()),
            Order::Prepare {
                run,
                serial: 3,
                needs: needs.clone(),
                empty: Some("o".into()),
                unused_name: None,
            },
            Order::Tell(run, ToSupervisor::Stop),
            Order::Forget(run),
            Order::Serve {
                ticket: 4,
                service: Service::Output { job: JobId(5), file: None, owner: needs },
            },
            Order::Serve { ticket: 4, service: Service::Supervisor(run) },
            Order::Discover,
            Order::Tidy(Span(6)),
            Order::Dismiss,
            Order::Simulate(true),
            Order::Evict { pid: 7, by_force: true },
        ],
    );
    let runs = [
        Found::Alive(None),
        Found::Remains,
        Found::Ended(Finish::Exited(1), Span(2), EndFacts::default()),
    ]
    .map(|found| (run, found))
    .into();
    let outside = vec![OutsideProcess {
        pid: 1,
        user: Some("u".into()),
        vram_mib: Some(2),
        job: Some(JobId(3)),
    }];
    let condition = CardCondition {
        trouble: Some("t".into()),
        outside,
        withheld: Mib(4),
        ..CardCondition::default()
    };
    let cards = [("u".into(), Load { used: Some(Mib(1)), utilisation: Some(2) })].into();
    message(
        "node-reports",
        [
            Report::Here { hardware: hardware(), runs, conditions: Default::default() },
            Report::Ended {
                run,
                finish: Finish::Exited(1),
                ago: Span(2),
                reading: reading(),
                facts: EndFacts::default(),
            },
            Report::Prepared { run, serial: 3, port: Ok(4), hindrance: None },
            Report::Supplied("s".into()),
            Report::Conditions([("u".into(), condition)].into()),
            Report::Hardware { hardware: hardware(), anew: true },
            Report::Started(run),
            Report::Readings(Readings {
                runs: vec![(run, reading())],
                cards,
                outside_for: vec![(3, Span(4))],
            }),
        ],
    );
}

fn inherited() -> Inherited {
    Inherited { umask: 0o22, nice: 5, soft_limits: vec![Some(1024), None], hard_limits: Vec::new() }
}

fn end_record() -> EndRecord {
    EndRecord {
        finish: Finish::Exited(7),
        wall_time: Time(1),
        uptime_ms: 2,
        peak_mem: Some(Mib(3)),
        was_interrupted: true,
        facts: EndFacts::default(),
        consumed: None,
    }
}

#[test]
fn the_supervisors_messages_keep_their_bytes() {
    use ToSupervisor as To;
    let step = To::Step(
        run::Task {
            label: None,
            umask: None,
            words: vec!["ls".into()],
            terminal: Some(SIZE),
            environment: Some(Vec::new()),
            variables: vec![("A".into(), "1".into())],
            folder: Some("/".into()),
            cards: Some(vec![1]),
            step: Some(2),
            ticket: Some(3),
        }
        .into(),
    );
    let signal = To::Signal { signal: Signal(10), to: Recipients::Steps };
    message(
        "orders",
        [
            To::Control,
            To::Launch(launch().into()),
            To::Stop,
            signal,
            To::SetLimit(Some(Span(1))),
            To::Preempt,
            To::OutOfMemory("m".into()),
            To::Requeue,
        ],
    );
    message(
        "clients",
        [
            To::Attach { is_direct: false, seat: None },
            step,
            To::Input(vec![1]),
            To::InputEnd,
            To::Resize(SIZE),
            To::SignalStep(Signal(2)),
            To::Reserve(run::Reservation { key: 1, cpus: 2, gpus: 3, takes_number: true }),
            To::Rejoin { ticket: 4, received: 7 },
            To::Tether(Some(8)),
            To::SignalTasks { step: 5, signal: Signal(6) },
        ],
    );
    use FromSupervisor as From;
    message(
        "news",
        [
            From::Ended(end_record()),
            From::Refused("no".into()),
            From::Grew,
            From::Output(Stream::Err, vec![1]),
            From::StepEnded(3, None),
            From::Session(4),
            From::Reserved(Some((5, vec![6]))),
        ],
    );
    let failed = Finish::NotLaunched { code: 127, why: "w".into() };
    message(
        "finishes",
        [
            Finish::TimedOut(1),
            Finish::Stopped(Some(2)),
            failed,
            Finish::SupervisorLost,
            Finish::Rebooted,
            Finish::Declined("d".into()),
            Finish::NodeFault("f".into()),
            Finish::GivenUp { requeue: true },
            Finish::OutOfMemory { code: 1, why: "m".into() },
            Finish::Postponed,
        ],
    );
}

/// These were recorded between a client and a server of version 1.
#[test]
fn the_clients_messages_keep_their_bytes() {
    fn again<T: Format>(bytes: &[u8]) -> Vec<u8> {
        formats::encode(&formats::decode::<T>(bytes).unwrap().value, Vec::new())
    }
    let lines = std::fs::read_to_string("../tests/fixtures/v1/client-messages.txt").unwrap();
    for line in lines.lines() {
        let (name, hex) = line.rsplit_once(' ').unwrap();
        let again = if name.starts_with("request") {
            again::<crate::wire::Request>
        } else {
            again::<crate::wire::Reply>
        };
        assert!(again(&unhex(hex)) == unhex(hex), "{name}");
    }
}

#[test]
fn a_field_of_a_later_release_refuses_a_record_and_is_passed_over_in_a_message() {
    let later = postcard::to_allocvec(&(300u64, vec![("Count.later", vec![vec![1u8]])])).unwrap();
    assert_eq!(Count::decode(&[&[2], &later[..]].concat()), Err(RecordError::Newer));
    assert_eq!(crate::wire::frame::decode::<Count>(&later).unwrap(), Count(300));
}

#[test]
fn a_cut_or_flipped_record_is_an_error_or_a_sound_job() {
    let bytes = job(Status::Running(None)).encode();
    for at in 0..bytes.len() {
        assert!(Job::decode(&bytes[..at]).is_err());
        for bit in 0..8 {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1 << bit;
            assert!(Job::decode(&flipped).iter().all(|job| job.last_id() >= job.id));
        }
    }
}

fn launch() -> Launch {
    Launch {
        label: "12_3".into(),
        uid: 1,
        gid: 2,
        words: vec!["ls".into()],
        script: Some(vec![3]),
        environment: vec![("A".into(), "1".into())],
        folder: "/".into(),
        inherited: inherited(),
        mode: Mode::Attached,
        takes_input: true,
        output_file: Some("o".into()),
        empty_output_first: true,
        capture: Some("c".into()),
        time_limit: Some(Span(6)),
        warning: Some(WARNING),
        grace: Span(7),
        bounds: Bounds { cgroup: Some("g".into()), cpus: vec![8], mem: Some(Mib(9)) },
        error_file: Some(("e".into(), true)),
        input_file: Some("i".into()),
        for_steps: (10, 11),
        signal_relay: None,
        heading: None,
        image_prefix: Vec::new(),
        slurm_stamp: Some(("n".into(), JobId(12))),
        pipes: Pipes::default(),
        reports_use: false,
        claims_output: false,
        script_copy: None,
    }
}
