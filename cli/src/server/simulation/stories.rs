//! Faults that a seed once found, each set up step by step, since a seed means something else once
//! the generator changes. Here chance decides only the small delays.

use rota_core::command::NodeChange;
use rota_core::job::{Gpus, JobOptions};

use super::lab::{Lab, node_name};
use super::network::{ORDERS, REPORTS, Wire};
use super::node::Outcome;
use super::random::Random;
use super::tests::assert_all_pass;
use super::{MAX_STEPS, SECOND, Step, World};
use crate::wire::Request;
use crate::wire::link::Order;

/// The server's own node, with one card, and the other node, with two.
const WS0: usize = 0;
const WS1: usize = 1;
const AN_HOUR: Outcome = Outcome::Exits { after: 3600 * SECOND, code: 0 };

#[test]
fn a_node_that_declined_a_job_while_out_of_touch_is_tried_again() {
    tell(|world| {
        world.nodes[WS1].script.push_back(Outcome::Declined);
        world.submit(1, 2);
        world.wait_until(|world| !world.nodes[WS1].is_empty());

        // The node's refusal is lost, and so is its word that it now has what it lacked.
        world.disconnect(WS1);
        world.wait(60 * SECOND);
        world.dial(WS1);

        world.wait(10 * SECOND);
        assert_eq!(world.ledger.starts.len(), 1, "the job still passes the node over");
    });
}

#[test]
fn the_end_of_a_postponed_run_does_not_end_the_next_try() {
    tell(|world| {
        world.nodes[WS1].script.extend([Outcome::Postponed, AN_HOUR]);
        world.submit(1, 2);
        world.wait_until(|world| world.launch_on_its_way().is_some());
        let order = world.launch_on_its_way().unwrap();
        world.wait_until(|world| !world.nodes[WS1].told.is_empty());

        // The order comes again. An answer to it would arrive during the next try, which has the same id.
        world.wire_of(WS1).busy_until[REPORTS] = world.now + 5 * SECOND;
        world.obey(WS1, order);

        world.wait(60 * SECOND);
        assert_eq!(world.ledger.starts.len(), 1);
    });
}

#[test]
fn a_node_that_is_stopping_unknown_runs_cannot_be_given_up() {
    tell(|world| {
        world.nodes[WS0].script.push_back(AN_HOUR);
        world.nodes[WS1].script.extend([AN_HOUR, AN_HOUR]);
        world.submit(2, 2);
        world.submit(1, 1);
        world.wait_until(|world| world.nodes[WS1].processes.len() == 2);

        // The server abandons the job that spans both nodes, and still counts on the other.
        world.disconnect(WS1);
        world.wait_until(|world| world.nodes[WS0].is_empty());

        // The node is back, and the order to stop the abandoned run is slow to reach it.
        world.dial(WS1);
        world.wire_of(WS1).busy_until[ORDERS] = world.now + 10 * SECOND;
        world.wait(SECOND);

        // Giving the node up now would free the card of the job that goes on there.
        let give_up = Request::Nodes { names: vec![node_name(WS1)], change: NodeChange::GiveUp };
        world.begin("root", give_up, None);
        world.wait(SECOND);
        assert!(!world.commands.last().unwrap().is_acknowledged, "the node was given up");
    });
}

/// Plays the story in a lab without faults whose nodes are up. Then all work must end, and pass
/// the usual checks.
fn tell(story: impl Fn(&mut World)) {
    assert_all_pass(0..5, |seed| {
        let mut world = World::without_events(Lab::of_two_nodes(), Random(seed));
        world.calm();
        world.wait(10 * SECOND);
        story(&mut world);
        world.run();
    });
}

impl World {
    /// Returns once the job is accepted. `count` is its cards on all nodes together.
    fn submit(&mut self, nodes: u32, count: u32) {
        let gpus = Some(Gpus { count, kind: None });
        let options = JobOptions { nodes: Some(nodes), gpus, ..JobOptions::default() };
        self.begin("ann", self.submission_with(options), None);
        self.wait_until(|world| world.commands.last().unwrap().is_acknowledged);
    }

    fn wait(&mut self, millis: u64) {
        let end = self.now + millis;
        self.at(end, Step::Calm);
        assert!(self.run_until(end, MAX_STEPS));
    }

    fn wait_until(&mut self, has_happened: impl Fn(&World) -> bool) {
        for _ in 0..MAX_STEPS {
            if has_happened(self) {
                return;
            }
            self.run_until(u64::MAX, 1);
        }
        panic!("what the story waits for never happens");
    }

    /// Both ends notice at once, and the node does not dial by itself.
    fn disconnect(&mut self, node: usize) {
        let wire = self.nodes[node].wire.take().unwrap();
        self.server_notices(wire);
    }

    fn wire_of(&mut self, node: usize) -> &mut Wire {
        &mut self.wires[self.nodes[node].wire.unwrap()]
    }

    fn launch_on_its_way(&self) -> Option<Order> {
        self.steps.values().find_map(|step| match step {
            Step::Order(_, order @ Order::Run(..)) => Some(order.clone()),
            _ => None,
        })
    }
}
