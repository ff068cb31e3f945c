//! Starting the real engine, and giving it one turn at a time.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::time::Duration;

use rota_core::state::State;
use tokio::runtime::{Builder, Runtime};

use super::lab::node_name;
use super::network::{KEY, Orders};
use super::{SECOND, Step, World, host};
use crate::instance::{Instance, Kind};
use crate::node::SampleMode;
use crate::server::engine::Engine;
use crate::server::message::{Inbox, Message};
use crate::store::{Backup, Imported, Store, Trust};
use crate::wire::link::{Connection, Order, Report, Service};
use crate::wire::tls::digest;

/// Nothing can be read or made below it.
pub const HOME: &str = "/dev/null/rota";

thread_local! {
    static RUNTIME: Runtime = Builder::new_current_thread().enable_time().build().unwrap();
    static HERE: RefCell<Option<Report>> = const { RefCell::new(None) };
}

pub struct Server {
    pub engine: Engine,
    arrived: Vec<Message>,
    inbox: mpsc::Receiver<Message>,
    /// The keys of its next turn and its timer in the queue of steps.
    turn: Option<(u64, u64)>,
    timer: Option<(u64, u64)>,
}

type Reporter = Box<dyn Fn(Report) + Send>;

/// Takes the place of the server's own node, and only passes messages to and from its model.
#[derive(Default)]
pub struct OwnNode {
    pub(super) orders: Mutex<Vec<Order>>,
    reporter: Mutex<Option<Reporter>>,
}

impl OwnNode {
    pub fn new(_: &Instance, _: bool) -> std::io::Result<Arc<OwnNode>> {
        Ok(Arc::default())
    }

    pub fn boot(&self) -> String {
        host(|host| host.boots.to_string())
    }

    pub fn report_to(&self, reporter: impl Fn(Report) + Send + 'static) -> Report {
        *self.reporter.lock().unwrap() = Some(Box::new(reporter));
        HERE.take().unwrap()
    }

    pub fn obey(&self, order: Order) {
        self.orders.lock().unwrap().push(order);
    }

    pub fn set_simulated(&self, is_simulated: bool) {
        self.obey(Order::Simulate(is_simulated));
    }

    pub fn note_watcher(&self) -> bool {
        false
    }

    pub fn is_discovering(&self) -> bool {
        false
    }

    pub async fn look(&self, _: SampleMode) {}

    pub async fn serve(self: Arc<OwnNode>, _: Service, _: Connection) {}
}

/// Lends the engine a runtime, and afterwards gives the thread back its real host.
pub fn on_runtime<T>(work: impl FnOnce() -> T) -> std::thread::Result<T> {
    let handle = RUNTIME.with(|runtime| runtime.handle().clone());
    let _context = handle.enter();
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    crate::sys::simulated::HOST.take();
    outcome
}

pub fn instance() -> Instance {
    Instance { kind: Kind::Named, home: HOME.into(), config: format!("{HOME}/rota.toml").into() }
}

/// Replaces all that the disk holds with the backup.
pub fn import(backup: &[u8]) -> anyhow::Result<()> {
    host(|host| host.disk.clear());
    Imported::read(backup, HOME.as_ref()).map(drop)
}

impl World {
    pub fn backup(&self) -> Vec<u8> {
        let (mut store, _) = Store::open(HOME.as_ref()).unwrap();
        let mut records = Backup::default();
        records.apply(store.export_page(None).unwrap().0);
        let mut backup = Vec::new();
        records.write(self.lab.rules.1.clone(), |_, _| Ok(None), &mut backup).unwrap();
        backup
    }

    pub fn enrol_nodes(&self) {
        let (mut store, _) = Store::open(HOME.as_ref()).unwrap();
        let members = (1..self.nodes.len()).map(|node| (node_name(node), digest(&KEY))).collect();
        store.put_trust(&Trust { members, ..Trust::default() }).unwrap();
        store.commit(&State::new(self.lab.rules.0.clone()).take_changes()).unwrap();
    }

    pub fn start_server(&mut self) {
        let was_doomed = host(|host| host.commit_fault.is_some());
        if let Err(why) = self.recover() {
            assert!(was_doomed, "the server cannot start: {why:#}");
            self.within(5 * SECOND, Step::StartServer);
        }
    }

    pub fn recover(&mut self) -> anyhow::Result<()> {
        HERE.set(Some(self.here(0)));
        let (messages, inbox) = mpsc::channel();
        let (rules, name) = (self.lab.rules.clone(), Some(node_name(0).to_string()));
        let engine =
            Engine::recover(instance(), rules, name, Inbox { messages, replying: Weak::new() })?;
        self.connect(0, Orders::Own(engine.own_node().clone()));
        self.server = Some(Server { engine, arrived: Vec::new(), inbox, turn: None, timer: None });
        self.turn();
        Ok(())
    }

    /// The message waits a little, so that a turn often has several messages.
    pub fn arrive(&mut self, message: Message) {
        let Some(mut server) = self.server.take() else { return };
        server.arrived.push(message);
        if server.turn.is_none() {
            let longest = if self.small_fault(10) { 3 * SECOND } else { 20 };
            let delay = self.random.between(0, longest);
            server.turn = Some(self.at(self.now + delay, Step::Turn));
        }
        self.server = Some(server);
    }

    pub fn arrive_from_own_node(&mut self, report: Report) {
        let Some(server) = &self.server else { return };
        server.engine.own_node().reporter.lock().unwrap().as_ref().unwrap()(report);
        let message = server.inbox.try_recv().unwrap();
        self.arrive(message);
    }

    /// Forecasts are made on a real thread, which needs turns of the engine.
    pub fn await_forecasts(&mut self) {
        while let Some(server) =
            self.server.as_ref().filter(|server| server.engine.is_forecasting())
        {
            self.arrive(server.inbox.recv().unwrap());
            self.turn();
        }
    }

    pub fn turn(&mut self) {
        let Some(mut server) = self.server.take() else { return };
        self.cancel_turns(&mut server);
        // Housekeeping goes by the real clock, which must decide nothing here.
        let chores = if self.random.one_in(20) { 0 } else { 3600 };
        server.engine.keep_house_in(Duration::from_secs(chores));
        // With no sender left, the engine returns after one turn.
        let (sender, messages) = mpsc::channel();
        for message in server.arrived.drain(..) {
            sender.send(message).unwrap();
        }
        drop(sender);
        let outcome = server.engine.run(&messages);
        server.engine.keep_house_in(Duration::from_secs(3600));
        if let Some(sleep) = server.engine.time_to_pass() {
            let sleep = sleep.as_millis() as u64;
            server.timer = Some(self.at(self.now + sleep.max(1), Step::Timer));
        }
        self.server = Some(server);
        RUNTIME.with(|runtime| runtime.block_on(tokio::task::yield_now()));
        self.carry_messages();
        self.collect_replies(outcome.is_ok());
        if outcome.is_err() {
            self.crash_server();
        }
    }

    /// The own node's process dies with the server, and the supervisors do not.
    pub fn crash_server(&mut self) {
        let Some(mut server) = self.server.take() else { return };
        self.trace(|| "the server is down".into());
        self.cancel_turns(&mut server);
        drop(server);
        self.ledger.crashes += 1;
        self.nodes[0].restart();
        self.drop_wires();
        self.collect_replies(false);
        let longest = self.random.pick(&[100, 5 * SECOND, 60 * SECOND]);
        self.within(longest, Step::StartServer);
    }

    fn cancel_turns(&mut self, server: &mut Server) {
        for key in [server.turn.take(), server.timer.take()].iter().flatten() {
            self.steps.remove(key);
        }
    }
}
