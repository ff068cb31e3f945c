//! Jobs that fail on a node where CUDA then proves broken.

use rota_core::command::{Caller, RunEnd};
use rota_core::config::{Config, Source};
use rota_core::explain;
use rota_core::job::{EndFacts, Finish, JobOptions};
use rota_core::state::{Context, MemoryArchive, State};
use rota_core::units::Time;

fn waits_again(finish: Finish, after_ms: u64, cuda_fault: Option<&str>) -> bool {
    let rules = "nodes.ws1 = { simulated = true, gpus = [{ type = 'a', vram = '24G' }] }";
    let mut state = State::new(Config::read(&Source::new("lab", rules)).unwrap());
    state.all_nodes_up();
    let cx = Context { now: Time(0), archive: &MemoryArchive::default() };
    let caller = Caller::local("ann".into(), false);
    let id = state.submit(cx, &caller, &JobOptions::default(), explain::why_not_now).unwrap().id;
    state.schedule(cx);
    let (run, at) = (state.live_job(id).unwrap().run_id(), Time(after_ms));
    let facts = EndFacts { cuda_fault: cuda_fault.map(Into::into), ..EndFacts::default() };
    // The node's word comes late, and the run's own end is what counts.
    let cx = Context { now: Time(600_000), ..cx };
    state.run_ended(cx, RunEnd { run, node: Some("ws1".into()), at, finish, facts });
    state.live_job(id).is_some()
}

#[test]
fn only_a_failure_within_a_minute_is_put_down_to_cuda() {
    assert!(waits_again(Finish::Exited(1), 59_999, Some("broken")));
    assert!(!waits_again(Finish::Exited(1), 60_000, Some("broken")));
    assert!(!waits_again(Finish::Exited(1), 1, None));
    assert!(!waits_again(Finish::Exited(0), 1, Some("broken")));
}
