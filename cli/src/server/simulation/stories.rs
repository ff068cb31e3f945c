//! Faults that a seed once found, each set up step by step, since a seed means something else once
//! the generator changes. Here chance decides only the small delays.

use rota_core::command::NodeChange;
use rota_core::job::{Claim, Gpus, Job, JobId, JobOptions, Part};
use rota_core::state::Archive;

use super::lab::{Lab, node_name};
use super::network::{ORDERS, REPORTS, Wire};
use super::node::Outcome;
use super::random::Random;
use super::server::{HOME, import};
use super::tests::assert_all_pass;
use super::{MAX_STEPS, SECOND, Step, World, host};
use crate::formats::{Record, RecordError};
use crate::store::{Count, Meta, Store};
use crate::wire::Request;
use crate::wire::link::Order;

/// The server's own node, with one card, and the other node, with two.
const WS0: usize = 0;
const WS1: usize = 1;
const AN_HOUR: Outcome = Outcome::Exits { after: 3600 * SECOND, code: 0 };

/// The first byte of the store's keys for each kind of record.
const META: u8 = b'm';
const LIVE_JOB: u8 = b'l';
const ENDED_JOB: u8 = b'e';
const BLOB_USERS: u8 = b'u';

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

#[test]
fn a_stored_counter_with_no_room_to_count_is_refused() {
    let counters: [fn(&mut Meta) -> &mut u64; 7] = [
        |meta| &mut meta.commits,
        |meta| &mut meta.live_records,
        |meta| &mut meta.audit_entries,
        |meta| &mut meta.refusals,
        |meta| &mut meta.counters.next_id.0,
        |meta| &mut meta.counters.next_place,
        |meta| &mut meta.counters.last_event,
    ];
    tell(|world| {
        world.crash_server();
        for counter in counters {
            restoring_the_disk(|| {
                damage_last(META, |meta| *counter(meta) = u64::MAX);
                let error = world.recover().expect_err("the server starts");
                assert_eq!(error.downcast_ref(), Some(&RecordError::Damaged));
            });
        }
    });
}

#[test]
fn a_blob_with_the_largest_count_of_users_takes_one_more() {
    tell(|world| {
        world.submit(1, 1);
        world.crash_server();
        damage_last(BLOB_USERS, |users| *users = Count(u64::MAX));
        world.wait_until(|world| world.server.is_some());

        // The second job has the same environment, and so the same blob.
        world.submit(1, 1);
    });
}

#[test]
fn an_ended_job_under_another_id_is_not_found() {
    tell(|world| {
        let id = world.submit(1, 1);
        let found = || Store::open(HOME.as_ref()).unwrap().0.ended(id, id).unwrap();
        world.wait_until(|_| !found().is_empty());

        for other in [id.0 - 1, id.0 + 1] {
            restoring_the_disk(|| {
                damage_last(ENDED_JOB, |job: &mut Job| job.id = JobId(other));
                assert_eq!(found(), []);
            });
        }
    });
}

#[test]
fn a_backup_whose_task_indices_overflow_is_refused() {
    tell(|world| {
        world.submit_held_array("0-2");
        let backup = String::from_utf8(world.backup()).unwrap();

        for (field, value) in [("index", 0), ("step", 1)] {
            let with = |value: u32| format!("\"{field}\":{value},");
            let damaged = backup.replace(&with(value), &with(u32::MAX));
            restoring_the_disk(|| {
                let error = import(damaged.as_bytes()).expect_err("the backup is taken");
                assert_eq!(error.to_string(), "job 2 is damaged");
            });
        }
    });
}

#[test]
fn an_array_that_ends_at_the_largest_index_runs() {
    tell(|world| {
        world.submit_held_array("0-2");
        world.crash_server();
        damage_last(LIVE_JOB, |job: &mut Job| job.task.as_mut().unwrap().index = u32::MAX - 2);
        world.wait_until(|world| world.server.is_some());

        // A launch looks at the index after its own, to see whether tasks share an output file.
        world.lift_holds();
        world.wait_until(|world| world.ledger.starts.len() == 3);
    });
}

#[test]
fn a_stored_claim_that_cannot_hold_lapses() {
    tell(|world| {
        world.nodes[WS1].script.push_back(AN_HOUR);
        world.submit(1, 2);
        let waiting = world.submit(1, 2);
        world.crash_server();
        damage_last(LIVE_JOB, |job: &mut Job| {
            // The claim has none of the two cards that the job needs.
            let parts = vec![Part { node: node_name(WS1), ..Part::default() }];
            let partition = job.spec.partitions[0].clone();
            job.claim = Some(Claim { as_owner: false, made: None, partition, parts }.into());
        });
        world.wait_until(|world| world.server.is_some());

        world.wait(60 * SECOND);
        let state = world.server.as_ref().unwrap().engine.shared().state();
        assert_eq!(state.live_job(waiting).unwrap().claim, None);
    });
}

/// Changes the record of this kind that has the highest key.
fn damage_last<T: Record>(kind: u8, change: impl FnOnce(&mut T)) {
    host(|host| {
        let (_, stored) = host.disk.range_mut(vec![kind]..vec![kind + 1]).next_back().unwrap();
        // A stored value begins with the number of its further chunks, and these have none.
        let bytes = stored.split_off(size_of::<u16>());
        let mut record = T::decode(&bytes).unwrap();
        change(&mut record);
        stored.extend(record.encode());
    });
}

/// For damage that the rest of the story could not go on with.
fn restoring_the_disk(work: impl FnOnce()) {
    let disk = host(|host| host.disk.clone());
    work();
    host(|host| host.disk = disk);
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
    /// `count` is the job's cards on all nodes together.
    fn submit(&mut self, nodes: u32, count: u32) -> JobId {
        let gpus = Some(Gpus { count, kind: None });
        self.submit_with(JobOptions { nodes: Some(nodes), gpus, ..JobOptions::default() })
    }

    /// The tasks stay in one record while they are held.
    fn submit_held_array(&mut self, indices: &str) {
        let array = Some(indices.parse().unwrap());
        self.submit_with(JobOptions { array, nodes: Some(1), hold: true, ..JobOptions::default() });
    }

    /// Returns once the job is accepted.
    fn submit_with(&mut self, options: JobOptions) -> JobId {
        self.begin("ann", self.submission_with(options), None);
        self.wait_until(|world| world.commands.last().unwrap().is_acknowledged);
        self.commands.last().unwrap().id.unwrap()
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
