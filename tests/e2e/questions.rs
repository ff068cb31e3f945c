//! Questions that take a forecast.

use rota_tests::*;

#[test]
fn each_answer_is_for_the_state_as_it_is_then() {
    let lab = Lab::workstation();
    lab.gated("--gpus 4 --time 1h", "gate");
    let [first, second] =
        ["2h", "1h"].map(|time| lab.submit(&format!("--gpus 4 --time {time} -- true")));
    let start = |job: u64| lab.json(&format!("why {job}"))["estimated_start"].as_u64().unwrap();
    let (soon, later) = (start(first), start(second));
    assert_eq!(later - soon, 2 * 3600);
    lab.ok(&format!("cancel {first}"));
    assert_eq!(start(second), soon);
}

#[test]
fn a_forecast_knows_of_tasks_that_have_ended() {
    let lab = Lab::workstation();
    let gate = lab.gate("gate");
    let array = lab
        .submit(&format!("--array 0-1 --time 1h :: [ $ROTA_ARRAY_INDEX = 0 ] && exit 1; {gate}"));
    lab.await_state(array + 1, "failed");
    let start = |trigger: &str| {
        let job = lab.submit(&format!("--dependency {trigger}:{array} -- true"));
        lab.json(&format!("why {job}"))["estimated_start"].as_u64()
    };
    assert!(start("afterok").is_none() && start("afternotok").is_some());
}

#[test]
fn squeue_gives_the_start_of_every_task_of_a_long_array() {
    let lab = Lab::workstation();
    std::os::unix::fs::symlink(binary(), lab.path("squeue")).unwrap();
    lab.gated("--gpus 4 --time 1h", "gate");
    lab.submit("--array 1-300 --gpus 4 --time 1h -- true");
    let listed = Output::of(&mut lab.command_of(lab.path("squeue"), "--start -r -h -o %S")).ok();
    let starts: std::collections::BTreeSet<&str> = listed.lines().collect();
    assert!(starts.len() >= 299 && !starts.contains("N/A"), "{listed}");
}
