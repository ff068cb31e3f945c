//! The whole system under faults, from one seed.
//!
//! The engine, the core and the store are the real ones, on a simulated host. Nodes and clients are
//! models. Everything that happens is a [`Step`] in one queue, in virtual time. After the faults
//! have stopped, the queue must run empty with all work ended.

mod checks;
mod clients;
mod faults;
mod fuzz;
mod lab;
mod network;
mod node;
mod random;
mod server;
mod stories;
mod tests;

use std::collections::BTreeMap;

use checks::Ledger;
use clients::UserCommand;
use lab::Lab;
use network::Wire;
use node::Node;
use random::Random;
use rota_core::job::RunId;
use rota_core::units::Time;
pub use server::OwnNode;
use server::Server;

use crate::sys::simulated::{self, HOST, Host};
use crate::wire::link::{Order, Report};

const SECOND: u64 = 1000;
/// Users and faults are at work until then.
const FAULTS_UNTIL: u64 = 300 * SECOND;
const MAX_STEPS: u64 = 100_000;

/// Nodes, wires and commands go by their positions. Node 0 is the server's own.
#[derive(Debug)]
enum Step {
    Fault,
    Calm,
    StartServer,
    Turn,
    Timer,
    Free,
    NewCommand,
    Ask(usize),
    Dial(usize),
    Order(usize, Order),
    Report(usize, Report),
    ServerNotices(usize),
    NodeNotices(usize),
    Node(usize, NodeStep),
}

/// What happens on a node by itself. Tasks and processes go by their serials.
#[derive(Debug)]
enum NodeStep {
    Proceed(u64),
    Exit(u64),
    Prepared(RunId, u64),
    Supplied(u64),
}

struct World {
    random: Random,
    lab: Lab,
    /// True time, in milliseconds from the start.
    now: u64,
    is_calm: bool,
    steps: BTreeMap<(u64, u64), Step>,
    last_serial: u64,
    is_traced: bool,
    server: Option<Server>,
    nodes: Vec<Node>,
    wires: Vec<Wire>,
    commands: Vec<UserCommand>,
    ledger: Ledger,
}

fn host<T>(work: impl FnOnce(&mut Host) -> T) -> T {
    simulated::with(work).expect("a world has a host")
}

impl World {
    /// Call it inside [`server::on_runtime`].
    fn new(seed: u64) -> World {
        let mut random = Random(seed);
        let mut world = World::without_events(Lab::new(&mut random), random);
        for _ in 0..world.random.between(5, 30) {
            world.within(FAULTS_UNTIL, Step::NewCommand);
        }
        for _ in 0..world.random.between(0, 25) {
            world.within(FAULTS_UNTIL, Step::Fault);
        }
        world.after(FAULTS_UNTIL, Step::Calm);
        world
    }

    /// The server starts and the nodes dial, but no command or large fault is to come.
    fn without_events(lab: Lab, random: Random) -> World {
        HOST.set(Some(Host {
            wall_time: Time(1_800_000_000_000),
            uptime_ms: 0,
            boots: 0,
            disk: BTreeMap::new(),
            is_full: false,
            commit_fault: None,
        }));
        let mut world = World {
            nodes: (0..lab.cards.len()).map(Node::new).collect(),
            random,
            lab,
            now: 0,
            is_calm: false,
            steps: BTreeMap::new(),
            last_serial: 0,
            is_traced: std::env::var_os("ROTA_TRACE").is_some(),
            server: None,
            wires: Vec::new(),
            commands: Vec::new(),
            ledger: Ledger::default(),
        };
        world.enrol_nodes();
        world.after(0, Step::StartServer);
        for node in 1..world.nodes.len() {
            world.within(SECOND, Step::Dial(node));
        }
        world
    }

    fn run(mut self) -> World {
        assert!(self.run_until(u64::MAX, MAX_STEPS), "it never comes to rest");
        self.lift_holds();
        assert!(self.run_until(u64::MAX, MAX_STEPS), "it never comes to rest");
        self.check_end();
        self
    }

    /// Says whether that many steps were enough.
    fn run_until(&mut self, end: u64, most_steps: u64) -> bool {
        for _ in 0..most_steps {
            let Some(next) = self.steps.first_entry().filter(|next| next.key().0 <= end) else {
                return true;
            };
            let ((at, _), step) = next.remove_entry();
            host(|host| {
                host.wall_time.0 += at - self.now;
                host.uptime_ms += (at - self.now) as i64;
            });
            self.now = at;
            self.trace(|| format!("{step:?}"));
            self.take(step);
        }
        false
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Fault => self.fault(),
            Step::Calm => self.calm(),
            Step::StartServer => self.start_server(),
            Step::Turn | Step::Timer => self.turn(),
            Step::Free => host(|host| host.is_full = false),
            Step::NewCommand => self.new_command(),
            Step::Ask(command) => self.ask(command),
            Step::Dial(node) => self.dial(node),
            Step::Order(wire, order) => self.deliver_order(wire, order),
            Step::Report(wire, report) => self.deliver_report(wire, report),
            Step::ServerNotices(wire) => self.server_notices(wire),
            Step::NodeNotices(wire) => self.node_notices(wire),
            Step::Node(node, step) => self.work(node, step),
        }
    }

    fn serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    /// Returns its key in the queue.
    fn at(&mut self, time: u64, step: Step) -> (u64, u64) {
        let key = (time, self.serial());
        self.steps.insert(key, step);
        key
    }

    fn after(&mut self, delay: u64, step: Step) {
        self.at(self.now + delay, step);
    }

    fn within(&mut self, longest: u64, step: Step) {
        let delay = self.random.between(0, longest);
        self.after(delay, step);
    }

    /// Whether a small fault happens here. None does once the faults have stopped.
    fn small_fault(&mut self, one_in: u64) -> bool {
        !self.is_calm && self.random.one_in(one_in * self.lab.fault_rarity)
    }

    fn trace(&self, line: impl FnOnce() -> String) {
        if self.is_traced {
            eprintln!("{:>8} {:.200}", self.now, line());
        }
    }
}
