//! Naming some of an array's tasks touches those and no others.

use rota_tests::*;

use crate::slurm::sh;

/// Job 1 and the array 2 of these tasks, none of which starts during a test.
fn with_array(tasks: &str) -> Lab {
    let lab = Lab::workstation();
    lab.submit("--begin now+1h -- true");
    lab.submit(&format!("--begin now+1h --array {tasks} -- true"));
    lab
}

/// The jobs in the queue that pass the test, as in `1 2_0`.
fn queued(lab: &Lab, passes: fn(&Value) -> bool) -> String {
    let name = |job: Value| match &job["array"] {
        Value::Null => job["id"].to_string(),
        array => format!("{}_{}", array["id"], array["index"]),
    };
    lab.list("queue").into_iter().filter(passes).map(name).collect::<Vec<_>>().join(" ")
}

fn waiting(lab: &Lab) -> String {
    queued(lab, |_| true)
}

fn held(lab: &Lab) -> String {
    queued(lab, |job| !job["held_by"].is_null())
}

#[test]
fn tasks_in_brackets_are_held_released_cancelled_and_awaited() {
    let lab = with_array("0-5");
    lab.ok("hold 2_[0-3]");
    assert_eq!(held(&lab), "2_0 2_1 2_2 2_3");
    lab.ok("release 2_[0,1]");
    assert_eq!(held(&lab), "2_2 2_3");
    lab.ok("cancel 2_[0,1]");
    assert_eq!(waiting(&lab), "1 2_2 2_3 2_4 2_5");
    assert_eq!(lab.run("wait 2_[0,1]").code, 1);
    lab.ok("update 2_4 --begin now");
    lab.ok("update 2_5 --begin now");
    lab.ok("wait 2_[4-5]");
    assert_eq!(waiting(&lab), "1 2_2 2_3");
}

#[test]
fn every_task_of_sets_that_overlap_is_acted_on_once() {
    let lab = with_array("0-9");
    let cancel = lab.run("cancel 2_[0-3] 2_[2-6] 2_[3-4] 2_[5-7] 2_1");
    assert_eq!((&*cancel.err, &*waiting(&lab)), ("Cancelled 8 jobs.\n", "1 2_8 2_9"));
}

#[test]
fn what_queue_prints_for_an_array_is_accepted() {
    for (tasks, all) in
        [("0-3", "2_0 2_1 2_2 2_3"), ("0-2%2", "2_0 2_1 2_2"), ("0-4:2", "2_0 2_2 2_4")]
    {
        let lab = with_array(tasks);
        let queue = lab.ok("queue");
        let printed = queue.split_whitespace().find(|word| word.starts_with("2_[")).unwrap();
        lab.ok(&format!("hold {printed}"));
        assert_eq!(held(&lab), all);
        lab.ok(&format!("release {printed}"));
        assert_eq!(held(&lab), "");
        lab.ok(&format!("cancel {printed}"));
        assert_eq!((&*waiting(&lab), lab.run(&format!("wait {printed}")).code), ("1", 1));
    }
}

#[test]
fn a_list_that_could_mean_tasks_or_jobs_is_refused_with_both_readings() {
    let lab = with_array("0-1");
    for verb in ["cancel", "hold", "release", "wait"] {
        let refused = lab.run(&format!("{verb} 2_0,1"));
        assert_eq!((&*waiting(&lab), &*held(&lab)), ("1 2_0 2_1", ""), "{verb}");
        assert!(refused.err.contains("2_0 1"), "{}", refused.err);
        refused.fails(2, "2_[0,1]");
    }
    lab.ok("hold 1,2");
    assert_eq!(held(&lab), "1 2_0 2_1");
    // Slurm's commands keep Slurm's meaning.
    sh(&lab, "scancel 2_0,1").ok();
    assert_eq!(waiting(&lab), "2_1");
}
