//! Jobs that need a client.

use rota_core::command::Caller;
use rota_core::config::{Config, Source};
use rota_core::explain;
use rota_core::job::{JobId, JobOptions, Pipes};
use rota_core::state::{Context, MemoryArchive, State};
use rota_core::units::Time;

struct Lab(State);

impl Lab {
    fn new() -> Lab {
        let rules = "nodes.ws1 = { simulated = true, gpus = [{ type = 'a', vram = '24G' }] }";
        let mut state = State::new(Config::read(&Source::new("lab", rules)).unwrap());
        state.all_nodes_up();
        Lab(state)
    }

    fn submit(&mut self, options: JobOptions) -> JobId {
        let cx = Context { now: Time(0), archive: &MemoryArchive::default() };
        let caller = Caller::local("ann".into(), false);
        self.0.submit(cx, &caller, &options, explain::why_not_now).unwrap().id
    }

    fn schedule(&mut self, secs: u32) {
        self.0.schedule(Context { now: at(secs), archive: &MemoryArchive::default() });
    }
}

fn at(secs: u32) -> Time {
    Time((secs * 1000).into())
}

fn shell(hold: bool) -> JobOptions {
    JobOptions { needs_client: true, hold, ..JobOptions::default() }
}

#[test]
fn a_restart_pauses_only_for_a_job_that_could_start() {
    for is_held in [false, true] {
        let mut lab = Lab::new();
        lab.submit(shell(is_held));
        let other = lab.submit(JobOptions::default());
        lab.0.expect_clients(at(1));
        lab.schedule(1);
        assert_eq!(lab.0.live_job(other).unwrap().current_run().is_some(), is_held);
    }
}

#[test]
fn a_waiting_kernel_outlasts_an_outage_and_a_restart_but_not_its_client() {
    let mut lab = Lab::new();
    let pipes = Pipes { input: true, ..Pipes::default() };
    let (kernel, shell) =
        (lab.submit(JobOptions { pipes, ..shell(true) }), lab.submit(shell(true)));
    lab.0.set_attached(at(0), kernel, false);
    lab.schedule(599);
    lab.0.set_attached(at(599), kernel, true);
    lab.schedule(2000);
    lab.0.set_attached(at(2000), kernel, false);
    lab.0.expect_clients(at(5000));
    lab.schedule(5599);
    assert!(lab.0.live_job(kernel).is_some());
    assert_eq!(lab.0.next_deadline(at(5599)), Some(at(5600)));
    lab.schedule(5600);
    assert!(lab.0.live_job(kernel).is_none() && lab.0.live_job(shell).is_some());
}
