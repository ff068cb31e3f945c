//! A sample of each field and variant that came after version 1. A new one adds a line to
//! `version-2.txt`, and the test prints that line. No line is changed once it has been released.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Arc;

use rota_core::cluster::Machine;
use rota_core::command::{Filter, RuleChange, Selection};
use rota_core::explain::Reason;
use rota_core::job::{
    Action, Claim, EndFacts, Ending, Finish, Job, JobId, JobOptions, JobState, Part, PipeFault,
    Pipes, PutOffReason, Reading, RunId, Spec, Status, Stop, StopPurpose,
};
use rota_core::schedule::{KeptTurn, KeptTurns};
use rota_core::state::Counters;
use rota_core::units::{Span, Time};
use rota_core::usage::{UsageDay, UsageRow};

use super::{end_record, job, launch, released, unhex};
use crate::audit::AuditEntry;
use crate::formats::{Format, Record, decode, encode};
use crate::payload::{Snapshot, Submission, Workdir};
use crate::snapshot::{Content, Entry, Ignored, Listing};
use crate::store::{Erasure, Manifest, Meta};
use crate::sys::folder::FolderId;
use crate::wire::link::{Assignment, Checkout, Found, Held, Needs, Order, Piece, Report, Service};
use crate::wire::run::{EndRecord, FromSupervisor, Launch, ToSupervisor};
use crate::wire::stored::Object;
use crate::wire::{Private, Query, Reply, Request, Target};

const PIPES: Pipes = Pipes { input: true, output: false, errors: true };
const RUN: RunId = RunId { job: JobId(1), attempt: 2 };

#[track_caller]
fn sample<T: Format + Debug>(name: &str, value: T) {
    let bytes = encode(&value, Vec::new());
    let mut lines = include_str!("version-2.txt").lines().filter_map(|line| line.split_once(' '));
    let known = lines.find(|(key, _)| *key == name).map(|(_, hex)| unhex(hex));
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    assert!(known.as_ref() == Some(&bytes), "version-2.txt lacks:\n{name} {hex}\n");
    assert_eq!(format!("{:?}", decode::<T>(&bytes).unwrap().value), format!("{value:?}"));
}

fn old<T: Record>(name: &str) -> T {
    T::decode(&released(name)).unwrap()
}

fn facts() -> EndFacts {
    let (killed, pipe_fault) = (vec!["python".into()], Some(PipeFault::OutputCut));
    EndFacts { by_signal: Some(true), killed, unused: PIPES, pipe_fault, ..EndFacts::default() }
}

fn folder_id() -> Option<FolderId> {
    let (boot_id, born, entries) = ("b".into(), Some(4), vec![("e".into(), 5)]);
    Some(FolderId { levels_up: 1, boot_id, device: 2, inode: 3, is_local: true, born, entries })
}

fn needs() -> Needs {
    Needs {
        user: "u".into(),
        ids: None,
        vouched: false,
        folder: "/".into(),
        folder_id: folder_id(),
        environment: None,
        image: None,
    }
}

#[test]
fn added_fields_of_a_job_keep_their_bytes() {
    let stop =
        Stop { since: Time(1), purpose: StopPurpose::Requeue, requeues: true, next_spec: None };
    let mut running = job(Status::Running(Some(stop)));
    running.runs[0].parts[0].facts = Some(facts().into());
    running.spec = Arc::new(Spec {
        from: Some("ws2".into()),
        is_confined: true,
        folder: Some(7),
        any_folder: true,
        lacking_folder: ["ws3".into()].into(),
        pipes: PIPES,
        repeats_pipes: true,
        outputs_taken: 2,
        ..Spec::clone(&running.spec)
    });
    assert_eq!(Job::decode(&running.encode()).as_ref(), Ok(&running));
    // Each has its own values, though only one has any.
    sample("jobs", vec![job(Status::Pending), running, job(Status::Running(None))]);
    sample("part", Part { seniority: Some(1), ..job(Status::Pending).runs[0].parts[0].clone() });
    let endings =
        [PipeFault::InputCut, PipeFault::InputUsed, PipeFault::OutputUsed].map(|fault| Ending {
            by_signal: Some(false),
            killed: vec!["a".into()],
            pipe_fault: Some(fault),
            ..Ending::new(Time(1), JobState::Failed, Some(130), None)
        });
    sample("endings", endings);
    let hindrances =
        [PutOffReason::OtherFolder, PutOffReason::OutputTaken, PutOffReason::Shortage("s".into())];
    sample("put-off", hindrances.map(Finish::PutOff));
}

#[test]
fn added_fields_of_other_records_keep_their_bytes() {
    sample("meta", Meta { erases_from: Time(1), imported_below: 2, ..old("meta-v1") });
    let kept = KeptTurn { place: 1, since: Time(2), nodes: vec!["ws2".into()] };
    let turns = KeptTurns { all: vec![kept], by_age: Some(3) };
    sample("counters", Counters { turns, ..Counters::default() });
    let claim =
        Claim { as_owner: false, made: Some(Time(1)), partition: "p".into(), parts: Vec::new() };
    sample("claim", claim);
    let mut manifest = Manifest { is_erased: true, ..old("manifest-v1") };
    let command = &mut manifest.submission.command;
    (command.folder_id, command.script_path) = (folder_id(), Some("/s".into()));
    command.inherited.hard_limits = vec![None, Some(9)];
    let (command, script) = (command.clone(), Some([6; 32]));
    sample("manifest", manifest);
    sample(
        "private",
        Private {
            command,
            output_file: None,
            error_file: None,
            places: Vec::new(),
            script,
            workdirs: Default::default(),
        },
    );
    sample("audit", AuditEntry { from: Some("ws2".into()), ..old("audit-v1") });
    let pins = Some([("optics 1".into(), [(1, "GPU-1".into())].into())].into());
    sample("machine", Machine { pins, ..old("machine-v1") });
    sample("erasure", Erasure { next: 3, spared: BTreeSet::from([JobId(2)]) });
    let row = UsageRow {
        account: Some("a".into()),
        user: Some("u".into()),
        jobs: 1,
        gpu_hours: 2.0,
        owned_gpu_hours: 3.0,
        borrowed_gpu_hours: 4.0,
        lost_gpu_hours: 5.0,
        preemptions: 6,
        cpu_hours: 7.0,
        gpu_percent: Some(8.0),
        measured_hours: 9.0,
        peak_vram_mib: Some(10),
        peak_mem_mib: Some(11),
    };
    sample("usage", UsageDay { midnight: Time(1), from: Time(2), until: Time(3), carried: 4, row });
}

#[test]
fn added_fields_of_a_supervisor_keep_their_bytes() {
    sample("launch-with-relay", Launch { signal_relay: Some("srun".into()), ..launch() });
    sample(
        "launch",
        Launch { pipes: PIPES, claims_output: true, script_copy: Some("c".into()), ..launch() },
    );
    sample("end", EndRecord { facts: facts(), ..end_record() });
    let input = ToSupervisor::InputAt { offset: 1, bytes: vec![2] };
    sample(
        "clients",
        [ToSupervisor::Attach { is_direct: true, seat: None }, input, ToSupervisor::Read(3)],
    );
    sample("step-ended", FromSupervisor::StepEnded(130, Some(false)));
}

#[test]
fn added_fields_of_a_node_keep_their_bytes() {
    let assignment = Assignment {
        launch: Err("e".into()),
        may_decline: false,
        stop: None,
        limit: None,
        cards: Vec::new(),
        allotment: Default::default(),
        grace: Span(3),
        checkout: None,
    };
    let prepare = Order::Prepare {
        run: RUN,
        serial: 1,
        needs: needs(),
        empty: None,
        unused_name: Some("o".into()),
    };
    sample(
        "node-orders",
        [Order::Run(RUN, assignment.into()), prepare, Order::Inspect(vec![(2, needs())])],
    );
    let (finish, ago, reading) = (Finish::Exited(1), Span(2), Reading::default());
    let held = Held { cards: vec!["GPU-1".into()], age: Span(4) };
    sample("found", [Found::Alive(Some(held)), Found::Ended(finish.clone(), ago, facts())]);
    let prepared = Report::Prepared {
        run: RUN,
        serial: 1,
        port: Ok(2),
        hindrance: Some(PutOffReason::OtherFolder),
    };
    let ended = Report::Ended { run: RUN, finish, ago, reading, facts: facts() };
    sample("node-reports", [ended, prepared, Report::Inspected([(1, true)].into())]);
    sample("piece", Piece { size: 1, bytes: vec![2], resumes_at: Some(3) });
}

#[test]
fn added_fields_of_a_request_keep_their_bytes() {
    let still = Query::WhyStill(JobId(1).into(), Some(Reason::Limit));
    sample("questions", [still, Query::Starts(vec![JobId(2)])]);
    sample("starts", Reply::Starts([(JobId(1), Time(2))].into()));
    let options =
        JobOptions { any_folder: true, requeue: true, pipes: PIPES, ..JobOptions::default() };
    let selection =
        Selection { tasks: vec![(JobId(1), "2-3".parse().unwrap())], ..Selection::default() };
    let requests = [
        Request::Update { job: JobId(1).into(), options: options.into() },
        Request::Act { action: Action::Cancel, selection },
        Request::Rules(vec![RuleChange::SpeaksFor("ws2".into(), vec!["ann".into()])]),
        Request::Query(Query::Usage { filter: Filter::default(), from: Time(1), until: Time(2) }),
        Request::Reach { job: JobId(1), node: "ws2".into(), target: Target::Errors },
    ];
    sample("requests", requests);
}

#[test]
fn snapshots_keep_their_bytes() {
    let snapshot = Snapshot {
        listing: [1; 32],
        root: "/r".into(),
        commit: Some("c".into()),
        is_modified: true,
        environment: Some("/e".into()),
    };
    let workdir = Workdir { path: "/w".into(), has_project: true };
    let mut manifest: Manifest = old("manifest-v1");
    manifest.submission.command.snapshot = Some(snapshot.clone());
    manifest.submission.workdirs.insert("ws2".into(), workdir.clone());
    let Submission { command, workdirs, .. } = manifest.submission.clone();
    let (output_file, error_file, places) = (None, None, Vec::new());
    let private = Private { command, output_file, error_file, places, script: None, workdirs };
    let spec = Spec { snapshot: true, returns_to: ["ws2".into()].into(), ..Spec::default() };
    sample("snapshot-records", (manifest, spec, private));
    let entries = [
        Entry::File { content: Content { digest: [2; 32], size: 3 }, is_executable: true },
        Entry::Link("t".into()),
        Entry::Folder,
        Entry::Ignored(Ignored::File),
        Entry::Ignored(Ignored::Folder),
        Entry::Ignored(Ignored::Environment),
    ];
    sample(
        "snapshot-listing",
        Listing(["a", "b", "c", "d", "e", "f"].map(Into::into).into_iter().zip(entries).collect()),
    );

    let checkout = Checkout {
        snapshot,
        name: "n".into(),
        holder: "h".into(),
        folder: "/f".into(),
        folder_id: folder_id(),
        workdir: Some(workdir.clone()),
    };
    let assignment = Assignment {
        launch: Err("e".into()),
        may_decline: false,
        stop: None,
        limit: None,
        cards: Vec::new(),
        allotment: Default::default(),
        grace: Span(3),
        checkout: Some(checkout),
    };
    let owner = Needs { environment: Some("/e".into()), ..needs() };
    let services = [Service::Snapshot(RUN), Service::Written { workdir: workdir.clone(), owner }];
    sample("snapshot-link", (assignment, services, Report::CheckingOut { run: RUN, workdir }));
    let piece = |object| Request::Query(Query::Piece { user: "u".into(), object, offset: 4 });
    let options = JobOptions { snapshot: true, ..JobOptions::default() }.into();
    let requests = [
        Request::Upload([5; 32]),
        Request::Reach { job: JobId(1), node: "ws2".into(), target: Target::Written },
        Request::Update { job: JobId(1).into(), options },
        piece(Object::File([6; 32])),
        piece(Object::Listing([7; 32])),
    ];
    sample("snapshot-requests", (requests, Reply::Piece(vec![8])));
}

#[test]
fn a_sweep_keeps_its_bytes() {
    use crate::payload::{Payload, sweep::Axis};
    use crate::store::StoredAxis;
    use crate::wire::{Invocation, stored::Blob};

    let axis = StoredAxis { key: "k".into(), count: 1, per_blob: 2, blobs: vec![[3; 32]] };
    let mut manifest = Manifest { sweep: vec![axis], ..old("manifest-v1") };
    manifest.submission.command.has_own_files = true;
    let command = manifest.submission.command.clone();
    sample("sweep-manifest", manifest);
    let sweep = vec![Axis { key: "k".into(), values: vec!["v".into()] }];
    sample("sweep-payload", Payload { command, script: None, environment: Vec::new(), sweep });
    sample("sweep-values", Blob::Values(vec!["v".into()]));
    sample("ask-invocations", Query::Invocations(vec![JobId(1)]));
    let found = Invocation { params: vec![("k".into(), "v".into())], words: vec!["w".into()] };
    sample("invocations", Reply::Invocations(vec![found]));
}

#[test]
fn a_question_for_a_script_keeps_its_bytes() {
    sample("ask-script", Query::Script(JobId(1).into()));
    sample("script", Reply::Script(Some(b"s".into())));
}

#[test]
fn added_fields_of_a_rerun_keep_their_bytes() {
    use rota_core::job::{Memory, NotBefore, Rerun, Run};

    let job = job(Status::Pending);
    let spec = Spec { retries: Some(1), resume: Some(2), ..Spec::clone(&job.spec) };
    let (purpose, next_spec) = (StopPurpose::Requeue, Some(spec.into()));
    let stop = Stop { since: Time(1), purpose, requeues: false, next_spec };
    let runs = [Rerun::Retry, Rerun::Resume, Rerun::Interruption, Rerun::Requeue].map(|rerun| {
        Run { exit_code: Some(3), rerun: Some(rerun), parts: Vec::new(), ..job.runs[0].clone() }
    });
    let pause = NotBefore { time: Time(4), relative: true, is_pause: true };
    sample("reruns", (stop, runs, pause));
    let ending =
        Ending { lacked: Some(Memory::Gpu), ..Ending::new(Time(1), JobState::Failed, None, None) };
    sample("lacked", (ending, EndFacts { lacked: Some(Memory::Host), ..EndFacts::default() }));
    sample("launch-with-heading", Launch { heading: Some("h".into()), ..launch() });
    let options = JobOptions { retries: Some(1), resume: Some(2), ..JobOptions::default() }.into();
    let selection = Selection { only_failed: true, ..Selection::default() };
    sample("requeue", Request::Requeue { hold: true, selection, options });
}

#[test]
fn added_fields_of_a_terminal_keep_their_bytes() {
    let job = job(Status::Pending);
    let spec = Spec { needs_client: true, ..Spec::clone(&job.spec) }.into();
    let detached = Job { spec, detached: Some(Time(5)), ..job };
    let options = JobOptions { needs_client: true, ..JobOptions::default() };
    let reading = Reading { unused: Span(6), ..Reading::default() };
    let launch = Launch { reports_use: true, ..launch() };
    let attach = ToSupervisor::Attach { is_direct: false, seat: Some(7) };
    let reports = [FromSupervisor::Modes("m".into()), FromSupervisor::Unused(Span(8))];
    let observe = Query::Observe(JobId(1).into());
    sample("terminals", ((detached, options, reading), (launch, attach), (reports, observe)));
}

#[test]
fn added_fields_of_an_image_keep_their_bytes() {
    use crate::wire::{Place, link::ImageNeeds};

    let (image, mounts) = (Some("/i".to_owned()), Some("/a:/b".to_owned()));
    let options =
        JobOptions { image: image.clone(), mount: mounts.clone(), ..JobOptions::default() };
    let spec = Spec { image, mounts: mounts.clone(), ..Spec::clone(&job(Status::Pending).spec) };
    let (environment, asker) =
        (vec![("a".into(), "b".into())], RunId { job: JobId(1), attempt: 2 });
    let image = Some(ImageNeeds { image: "/i".into(), mounts, environment, asker });
    let launch = Launch { image_prefix: vec!["p".into()], ..launch() };
    let (node, address) = ("n".into(), Some("a".into()));
    let place = Place { node, is_here: false, in_last_run: true, address, output_file: None };
    sample("image", ((options, spec), (launch, Needs { image, ..needs() }), place));
}

#[test]
fn niceness_and_a_preference_keep_their_bytes() {
    let (nice, prefer) = (Some(3), "a100".parse().ok());
    let request = rota_core::job::Request { prefer: prefer.clone(), ..Default::default() };
    sample("spec-nice", Spec { nice, request: request.into(), ..Spec::default() });
    sample("options-nice", JobOptions { nice, prefer, ..JobOptions::default() });
}

#[test]
fn added_fields_of_a_booking_keep_their_bytes() {
    use rota_core::cluster::BookedCard;
    use rota_core::command::{NewBooking, RuleChange};
    use rota_core::view::BookingView;

    let request = rota_core::job::Request { booking: Some("b".into()), ..Default::default() };
    let options = JobOptions { booking: Some("b".into()), ..JobOptions::default() };
    let booked = vec![BookedCard {
        booking: "b".into(),
        uuid: "u".into(),
        note: Some("n".into()),
        is_short: true,
    }];
    let new =
        NewBooking { name: "b".into(), gpus: 2, lasting: Some(Span(3)), ..Default::default() };
    let changes = [RuleChange::Book(new.into()), RuleChange::Unbook("b".into())];
    let bookings = vec![BookingView { name: "b".into(), from: 4, until: 5, ..Default::default() }];
    let reply = Reply::Cluster { nodes: vec![], gpus: vec![], holders: vec![], bookings };
    sample(
        "bookings",
        ((request, options), (Machine { booked, ..Default::default() }, changes), reply),
    );
}

#[test]
fn added_fields_of_a_budget_keep_their_bytes() {
    use rota_core::explain::LimitUse;
    use rota_core::schedule::{PartyUse, Spending};
    use rota_core::units::Figure;

    let sum = Spending { partition: "p".into(), qos: "q".into(), at: Time(1), week: 2, month: 3 };
    let party = PartyUse { spendings: Some(vec![sum]), ..PartyUse::default() };
    let [scope, resource, per, place] = ["s", "r", "p", "l"].map(String::from);
    let (used, max, renews) = (Figure(4), Figure(5), Some(6));
    let limit = LimitUse { scope, resource, used, max, per, place, jobs: Vec::new(), renews };
    let [scope, per, period, place] = ["s", "p", "w", "l"].map(String::from);
    let (user, left) = (Some("u".into()), Figure(1));
    let view =
        rota_core::view::BudgetView { scope, per, user, period, max, used, left, renews: 6, place };
    let query = Query::Budgets(Default::default());
    sample("budgets", ((party, limit), (query, crate::wire::Reply::Budgets(vec![view]))));
}

#[test]
fn the_records_of_alerts_keep_their_bytes() {
    use crate::store::{Notice, Receiver, Subject, Tally, Told};

    let mails = [Receiver::Mail("a".into()), Receiver::JobMail("u".into())];
    let receivers = [[Receiver::Command, Receiver::Webhook], mails].concat();
    let notice = Notice { time: Time(1), addresses: vec!["a".into()], body: "b".into() };
    let subject = Subject { event: "card".into(), node: "n".into(), card: Some("g".into()) };
    let told = Told { fault: Some("f".into()), at: Time(2), faults: 3 };
    let (events, endings) = ([("e".into(), 4)].into(), [("f".into(), 5)].into());
    let tally = Tally { events, endings, idle_told: Time(6) };
    let delivery = crate::wire::Delivery { to: "t".into(), error: Some("e".into()), waiting: 7 };
    sample("alerts", ((receivers, notice), (subject, told), (tally, delivery)));
}

#[test]
fn added_records_of_people_and_renames_keep_their_bytes() {
    use crate::store::{People, Rename};
    use crate::wire::UserChange;

    let people = People {
        groups: [("@g".into(), ["a".into()].into())].into(),
        names: [(1, "a".into())].into(),
        barred: ["b".into()].into(),
        erasing: [("b".into(), JobId(2))].into(),
    };
    let groups = people.groups.clone();
    let renames = vec![Rename { old: "o".into(), new: "n".into(), at: Time(3) }];
    let meta = Meta { renames, ..old("meta-v1") };
    let records = (people, meta, Machine { is_removed: true, ..Machine::default() });
    let changes = [UserChange::PlanRemoval, UserChange::Remove, UserChange::Add];
    let users = changes.map(|change| Request::User { name: "a".into(), change });
    let rename = Request::RenameNode { old: "o".into(), new: "n".into() };
    let rules = Reply::Rules { text: "t".into(), machines: Default::default(), groups };
    sample("people", (records, ((users, rename), rules, Order::Rename("n".into()))));
}

#[test]
fn added_fields_of_real_cards_keep_their_bytes() {
    let facts = EndFacts { cuda_fault: Some("f".into()), ..EndFacts::default() };
    let rules = Order::CardRules { ignore: vec!["p".into()], kill_outside_after: Some(Span(1)) };
    let cause = rota_core::job::Cause::NoCuda("c".into());
    sample("real-cards", ((facts, cause), (rules, Order::Look)));
}

#[test]
fn steps_and_cpu_time_keep_their_bytes() {
    use rota_core::job::{Consumed, CpuTime, Signal, Step, Tally};

    use crate::wire::run::{StepLabel, Task};

    let cpu = CpuTime { user: Span(1), system: Span(2) };
    let step = Step {
        number: 3,
        name: "n".into(),
        start: Time(4),
        end: Some(Time(5)),
        exit: (6, 7),
        cancelled_by: Some(20),
        tasks: 8,
        cpus: 9,
        gpus: 10,
        cpu,
        task_cpu_ms: Tally { sum: 11, least: (12, 13), most: (14, 15) },
        task_mem_kib: Tally::of(16, 17),
    };
    let (cpu_in_steps, steps) = (cpu.plus(cpu), vec![step]);
    let consumed = Arc::new(Consumed { cpu, cpu_in_steps, own_mem_kib: 18, steps, omitted: 19 });
    let reading = Reading { consumed: Some(consumed.clone()), ..Reading::default() };
    let end = EndRecord { consumed: Some(Arc::default()), ..end_record() };
    let label = Some(StepLabel { number: 1, name: "n".into(), rank: 2, cpus: 3, gpus: 4 });
    let orders = [
        ToSupervisor::Step(Task { label, ..Task::default() }.into()),
        ToSupervisor::SignalNumbered { number: 5, signal: Signal(9), by: 6 },
        ToSupervisor::Measure,
    ];
    let pids = [(None, vec![1]), (Some(2), vec![3])].into();
    let measured = FromSupervisor::Measured { consumed: Arc::default(), pids };
    sample("steps", ((reading, end), orders, [FromSupervisor::Consumed(consumed), measured]));
    sample("task-umask", Task { umask: Some(0o27), ..Task::default() });
}

#[test]
fn the_denial_of_logins_keeps_its_bytes() {
    sample("deny-logins", Order::DenyLogins(Some(vec!["u".into()])));
}

#[test]
fn an_invitations_users_and_a_nodes_disk_keep_their_bytes() {
    let invite =
        Request::Invite { name: "n".into(), lasting: Span(1), speaks_for: vec!["u".into()] };
    let [free, size] = [2, 3].map(rota_core::units::Mib);
    let disk = crate::sys::disk::Disk { folder: "/".into(), free, size };
    sample("invite-and-disk", (invite, Report::Disk(disk)));
}

#[test]
fn a_cards_later_states_keep_their_bytes() {
    use rota_core::view::GpuView;

    let card = serde_json::json!({
        "id": "a", "type": "", "model": "", "vram_mib": 0, "uuid": "", "pci": "", "state": "unavailable",
        "jobs": [], "outside": [], "vendor": "nvidia", "shared": false, "idle": false, "simulated": false,
    });
    sample("unavailable-card", serde_json::from_value::<GpuView>(card).unwrap());
}

#[test]
fn what_occupies_a_card_keeps_its_bytes() {
    use rota_core::hardware::CardCondition;
    use rota_core::units::Mib;

    use crate::wire::link::Allotment;

    let programs = [(2, "p".into())].into();
    let condition = CardCondition { occupied: Mib(1), programs, ..CardCondition::default() };
    sample("occupied-cards", (condition, Allotment { vram: Some(Mib(3)), ..Allotment::default() }));
}

#[test]
fn a_removed_node_keeps_its_bytes() {
    use crate::store::{RemovedNode, Trust};

    let removed = vec![RemovedNode { node: "n".into(), key: [1; 32], is_unaware: true }];
    sample("removed-nodes", Trust { removed, ..Trust::default() });
}

#[test]
fn a_partitions_users_defaults_and_mode_keep_their_bytes() {
    use rota_core::command::{AccountChange, PartitionChange};
    use rota_core::config::{Backfill, JobDefaults, MemoryRule, Order, PreemptMode};
    use rota_core::view::{LabView, PartitionView};

    let defaults = JobDefaults { cpus_per_gpu: Some(3), ..JobDefaults::default() };
    let partition = PartitionView {
        name: "p".into(),
        is_default: true,
        forwards: false,
        qos: None,
        accounts: None,
        tier: 1,
        preempts: Vec::new(),
        users: Some(vec!["u".into()]),
        defaults,
        preempt_mode: Some(PreemptMode::Cancel),
    };
    let lab = LabView {
        name: "l".into(),
        is_admin: false,
        admins: Vec::new(),
        partitions: vec![partition],
        qos: Vec::new(),
        accounts: Vec::new(),
        limits: Vec::new(),
        default_accounts: [].into(),
        user_qos: [].into(),
        uses: [].into(),
        order: Order::Fifo,
        backfill: Backfill::Easy,
        grace: Span(1),
        half_life: Span(2),
        default_time: None,
        default_mem: None,
        defaults,
        memory: MemoryRule::Unreserved,
        member_partitions: [("a".into(), [("u".into(), vec!["p".into()])].into())].into(),
    };
    let of_partition = [
        PartitionChange::Users(vec!["u".into()]),
        PartitionChange::PreemptMode(PreemptMode::Off),
        PartitionChange::Defaults(vec![("mem".into(), None)]),
    ];
    let of_account = AccountChange::Partitions("u".into(), vec!["p".into()]);
    sample("partition-rules", (lab, of_partition, of_account));
}
