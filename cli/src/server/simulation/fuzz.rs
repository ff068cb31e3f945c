//! Mutants of valid messages, records and backups. Whatever still decodes goes to an engine in the
//! middle of a seed's run, which may refuse it but must not panic, hang or grow large.

use std::collections::BTreeMap;

use nix::sys::resource::{UsageWho, getrusage};
use rota_core::command::{AccountChange, Filter, NodeChange, RuleChange};
use rota_core::job::{Action, Begin, JobId};
use rota_core::units::Span;

use tokio::sync::mpsc::unbounded_channel;

use super::clients::{only, peer};
use super::lab::node_name;
use super::network::Orders;
use super::random::Random;
use super::server::import;
use super::tests::{assert_all_pass, seeds};
use super::{FAULTS_UNTIL, SECOND, Step, World, host};
use crate::formats::{self, Format, Record};
use crate::golden::released;
use crate::server::message::Message;
use crate::wire::link::{Greeting, Order, Report};
use crate::wire::run::{EndRecord, FromSupervisor, ToSupervisor};
use crate::wire::{Query, Request, frame};

const MAX_PROCESS_KIB: i64 = 1 << 20;
const EXTREMES: [u64; 10] =
    [0, 1, 255, 1 << 20, (1 << 31) - 1, (1 << 32) - 1, 1 << 50, (1 << 62) - 1, 1 << 63, u64::MAX];

fn mutant(random: &mut Random, valid: &[u8]) -> Vec<u8> {
    let mut bytes = valid.to_vec();
    for _ in 0..random.pick(&[1, 1, 1, 2, 4]) {
        let Some(at) = (!bytes.is_empty()).then(|| random.below(bytes.len())) else { break };
        let number = at..bytes
            .len()
            .min(at + 1 + bytes[at..].iter().take_while(|&&byte| byte >= 128).count());
        let extreme = postcard::to_allocvec(&random.pick(&EXTREMES)).unwrap();
        match random.below(9) {
            0 => bytes[at] ^= 1 << random.below(8),
            1 => bytes[at] = random.below(12) as u8,
            2 => drop(bytes.remove(at)),
            3 => bytes.insert(at, random.below(256) as u8),
            4 => bytes.truncate(at),
            // Where there was a `None`, this is a `Some`.
            5 => drop(bytes.splice(number, [1].into_iter().chain(extreme))),
            _ => drop(bytes.splice(number, extreme)),
        }
    }
    bytes
}

/// A mutant of the message, if the real decoder takes it.
fn garbled<T: Format>(random: &mut Random, valid: &T) -> Option<T> {
    let body = mutant(random, &formats::encode(valid, Vec::new()));
    frame::read(&[&(body.len() as u32).to_le_bytes(), &body[..]].concat()[..]).ok()
}

/// The messages on a line of released bytes, which is an array or a list.
fn golden<T: Format>(name: &str, header: usize) -> Vec<T> {
    let bytes = released(name);
    let (mut rest, mut all) = (&bytes[header..], Vec::new());
    while let Ok((message, later)) = postcard::take_from_bytes(rest) {
        all.push(T::thaw(message, &mut Default::default()));
        rest = later;
    }
    assert!(!all.is_empty(), "{name} does not decode");
    all
}

fn queries(id: JobId) -> Vec<Request> {
    let (all, job) = (Filter::default, id.into());
    let history = Query::History { filter: all(), before: Some(id) };
    let of_job = [Query::Records, Query::Show, Query::Why, Query::Wait].map(|query| query(job));
    let others = [
        Query::Queue(all()),
        history,
        Query::Cluster,
        Query::Accounts,
        Query::Lab,
        Query::Policy,
        Query::Submissions(vec![b'p']),
        Query::Audit { before: 9 },
        Query::Export(None),
        Query::WhyStill(job, None),
        Query::Starts(vec![id]),
        Query::Piece {
            user: "ann".into(),
            object: crate::wire::stored::Object::File([1; 32]),
            offset: 2,
        },
        Query::Invocations(vec![id]),
        Query::Watch(job),
        Query::Observe(job),
        Query::Script(job),
        Query::Budgets(all()),
    ];
    of_job.into_iter().chain(others).map(Request::Query).collect()
}

impl World {
    /// Halfway through the faults, with the server up. Nodes obey nothing more, since their checks
    /// take only what the real clients sent.
    fn midway(seed: u64) -> World {
        let mut world = World::new(seed);
        world.run_until(FAULTS_UNTIL / 2, u64::MAX);
        world.is_calm = true;
        while world.server.is_none() {
            world.run_until(world.now + 60 * SECOND, 1);
        }
        host(|host| (host.is_full, host.commit_fault) = (false, None));
        world
    }

    /// One turn, a little later, whose orders go nowhere.
    fn feed(&mut self, messages: Vec<Message>) {
        self.steps.retain(|_, step| matches!(step, Step::Timer));
        host(|host| {
            (host.wall_time.0, host.uptime_ms) = (host.wall_time.0 + 500, host.uptime_ms + 500)
        });
        messages.into_iter().for_each(|message| self.arrive(message));
        self.turn();
        self.await_forecasts();
    }

    fn request(&mut self, user: &str, request: Request) {
        self.trace(|| format!("{request:?}"));
        let (replies, _answers) = unbounded_channel();
        self.feed(vec![Message::Request { peer: peer(user), request, replies }]);
    }

    fn some_job(&mut self) -> JobId {
        let live = self.server.iter().flat_map(|server| server.engine.shared().state().live_jobs());
        let ids: Vec<JobId> =
            live.map(|job| job.id).chain([JobId(self.random.between(1, 9))]).collect();
        self.random.pick(&ids)
    }

    fn valid_request(&mut self) -> Request {
        let (id, names) = (self.some_job(), vec![node_name(0)]);
        let (from, lasting) = (Begin::After(Span(9)), Span(9));
        let actions = [Action::Promote, Action::Hold { lasting: Some(lasting) }];
        let mut all = vec![
            self.random.pick(&queries(id)),
            Request::Act { action: self.random.pick(&actions), selection: only(id) },
            Request::Nodes {
                names,
                change: NodeChange::Close { from, lasting, reason: "fan".into() },
            },
            Request::User { name: "bo".into(), change: crate::wire::UserChange::PlanRemoval },
            Request::Rules(vec![RuleChange::Account("optics".into(), AccountChange::Shares(2))]),
        ];
        let mut submission = self.submission(Some(id));
        if let Request::Submit { key, options, payload } = &mut submission {
            key[8..16].copy_from_slice(&self.serial().to_be_bytes());
            options.dependency.take_if(|_| !self.random.one_in(4));
            let changes =
                rota_core::job::JobOptions { array: None, hold: false, ..*options.clone() };
            let changes = Box::new(changes);
            all.push(Request::Update { job: id.into(), options: changes.clone() });
            all.push(Request::Requeue { hold: false, selection: only(id), options: changes });
            all.push(Request::Query(Query::Try(options.clone(), payload.clone())));
        }
        all.extend([submission.clone(), submission, self.change(id)]);
        self.random.pick(&all)
    }

    /// Mostly about a run that the node has.
    fn valid_report(&mut self, node: usize, samples: &[Report]) -> Report {
        let mut report = self.random.pick(samples);
        let jobs = self
            .server
            .iter()
            .flat_map(|server| server.engine.shared().state().jobs_on(&node_name(node)));
        let present = jobs.map(|job| job.run_id()).next();
        match (&mut report, present) {
            (Report::Here { .. }, _) if self.random.one_in(2) => return self.here(node),
            (Report::Here { runs, .. }, Some(present)) => runs[0].0 = present,
            (Report::Readings(readings), Some(present)) => readings.runs[0].0 = present,
            (Report::Ended { run, .. } | Report::Prepared { run, .. }, Some(present)) => {
                *run = present
            }
            (Report::Hardware { hardware, .. }, _) if self.random.one_in(2) => {
                *hardware = self.lab.hardware(node)
            }
            _ => {}
        }
        report
    }

    fn garbled_report(&mut self, samples: &[Report]) {
        let node = self.random.below(self.nodes.len());
        let valid = self.valid_report(node, samples);
        let Some(report) = garbled(&mut self.random, &valid) else { return };
        self.trace(|| format!("{report:?}"));
        // Only a new connection may say what it runs.
        if node > 0 && matches!(report, Report::Here { .. }) {
            self.dial(node);
            self.feed(Vec::new());
        }
        match self.nodes[node].wire.map(|wire| &self.wires[wire].orders) {
            Some(Orders::Own(_)) => self.arrive_from_own_node(report),
            Some(&Orders::Link(link, _)) => {
                self.arrive(Message::Report { node: node_name(node), link, report })
            }
            _ => {}
        }
        self.feed(Vec::new());
    }

    /// Has the engine look at all that it holds, and change it.
    fn exercise(&mut self) {
        for node in 1..self.nodes.len() {
            self.dial(node);
            self.feed(Vec::new());
            if let Some(wire) = self.nodes[node].wire {
                self.deliver_report(wire, self.here(node));
            }
        }
        queries(self.some_job()).into_iter().for_each(|query| self.request("root", query));
        for _ in 0..6 {
            let request = self.valid_request();
            self.request("ann", request);
        }
        host(|host| host.boots += 1);
        self.restart();
        let peak_kib = getrusage(UsageWho::RUSAGE_SELF).unwrap().max_rss();
        assert!(peak_kib < MAX_PROCESS_KIB, "the process has taken {peak_kib} KiB");
    }

    fn restart(&mut self) -> bool {
        self.crash_server();
        self.recover().is_ok()
    }

    /// Starts again from this disk with each damage in turn, which says whether it got that far.
    fn survive(&mut self, mut damage: impl FnMut(&mut Random) -> bool) {
        let (disk, boots) = host(|host| (host.disk.clone(), host.boots));
        for _ in 0..20 {
            self.crash_server();
            host(|host| (host.disk, host.boots) = (disk.clone(), boots));
            if damage(&mut self.random) && self.restart() {
                self.exercise();
            }
        }
    }
}

#[test]
fn garbled_requests_and_reports_do_no_harm() {
    let samples = golden("node-reports", 0);
    assert_all_pass(seeds(10), |seed| {
        let mut world = World::midway(seed);
        for _ in 0..200 {
            let (valid, user) = (world.valid_request(), world.random.pick(&["root", "ann"]));
            if let Some(request) = garbled(&mut world.random, &valid) {
                world.request(user, request);
            }
            world.garbled_report(&samples);
        }
        world.exercise();
        assert!(world.restart(), "what it has stored does not load");
    });
}

#[test]
fn a_garbled_record_is_refused_or_does_no_harm() {
    assert_all_pass(seeds(10), |seed| {
        World::midway(seed).survive(|random| {
            host(|host| {
                // Each kind of record is as likely as any other.
                let mut kinds: BTreeMap<u8, Vec<&mut Vec<u8>>> = BTreeMap::new();
                for (key, value) in &mut host.disk {
                    kinds.entry(key[0]).or_default().push(value);
                }
                let nth = random.below(kinds.len());
                let mut values = kinds.into_values().nth(nth).unwrap();
                let value = values.swap_remove(random.below(values.len()));
                *value = mutant(random, value);
            });
            true
        })
    });
}

#[test]
fn a_garbled_backup_is_refused_or_does_no_harm() {
    assert_all_pass(seeds(10), |seed| {
        let mut world = World::midway(seed);
        let backup = world.backup();
        import(&backup).unwrap();
        // Those of lists are mostly the bytes of hashes.
        let numbers: Vec<usize> = (1..backup.len())
            .filter(|&at| backup[at - 1] == b':' && backup[at].is_ascii_digit())
            .collect();
        world.survive(|random| {
            if random.one_in(5) {
                return import(&mutant(random, &backup)).is_ok();
            }
            let (before, rest) = backup.split_at(random.pick(&numbers));
            let after = &rest[rest.iter().take_while(|byte| byte.is_ascii_digit()).count()..];
            import(&[before, random.pick(&EXTREMES).to_string().as_bytes(), after].concat()).is_ok()
        })
    });
}

/// These never reach the engine.
#[test]
fn a_garbled_message_is_refused_or_reads_back_the_same() {
    fn fuzz<T: Format + PartialEq>(random: &mut Random, samples: Vec<T>) {
        for valid in samples.iter().cycle().take(500) {
            if let Some(message) = garbled(random, valid) {
                let bytes = frame::encode(&message).unwrap();
                assert!(frame::read::<T>(&bytes[..]).unwrap() == message);
                let _ = frame::read::<T>(&mutant(random, &bytes)[..]);
            }
        }
    }
    assert_all_pass(seeds(10), |seed| {
        let random = &mut Random(seed);
        fuzz::<Greeting>(random, golden("greetings", 1));
        fuzz::<Order>(random, golden("node-orders", 0));
        fuzz::<ToSupervisor>(random, golden("orders", 0));
        fuzz::<ToSupervisor>(random, golden("clients", 0));
        fuzz::<FromSupervisor>(random, golden("news", 0));
        for _ in 0..200 {
            if let Ok(end) = EndRecord::decode(&mutant(random, &released("end-v1"))) {
                assert_eq!(EndRecord::decode(&end.encode()), Ok(end));
            }
        }
    });
}
