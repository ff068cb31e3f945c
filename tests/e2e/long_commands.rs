//! Commands that take several of the engine's turns, and input that must not fill the memory.

use rota_tests::*;

const TASKS: usize = 2400;

/// An array whose tasks each have a record, of which every second is held.
fn split_array(lab: &Lab, options: &str) -> u64 {
    let array = lab.submit(&format!("--array 1-{TASKS} -o /dev/null {options}"));
    lab.ok(&format!("hold {array}_[2-{TASKS}:2]"));
    array
}

fn count(lab: &Lab, list: &str, state: &str) -> usize {
    lab.list(list).iter().filter(|job| job["state"] == state).count()
}

#[test]
fn a_long_cancel_starts_nothing_and_a_long_requeue_keeps_the_order() {
    let lab = Lab::workstation();
    let array = split_array(&lab, &format!("--gpus 4 :: {}", lab.gate("gate")));
    lab.at_gate("gate");
    assert!(lab.run(&format!("cancel {array}")).err.contains("Cancelled 2400 jobs"));
    lab.run(&format!("wait {array}"));
    let history = lab.list("history");
    assert_eq!(count(&lab, "history", "cancelled"), TASKS);
    assert_eq!(history.iter().filter(|job| job["runs"] != json!([])).count(), 1);

    assert!(lab.run(&format!("requeue {array}")).err.contains("Requeued 2400 jobs"));
    assert_eq!(lab.await_state(array + 1, "running")["array"]["index"], 1);
    assert_eq!(count(&lab, "queue", "pending"), TASKS - 1);
    lab.ok(&format!("cancel {array}"));
}

#[test]
fn a_long_command_that_is_refused_changes_nothing() {
    let lab = Lab::with(&format!("limits.total.queued = {}\n{WORKSTATION}", TASKS + 1));
    let array = split_array(&lab, "--begin now+9d -- true");
    lab.run(&format!("cancel {array} 99999")).fails(1, "99999");
    assert_eq!(count(&lab, "queue", "pending"), TASKS);
    lab.ok(&format!("cancel {array}"));
    lab.submit("--array 1-2 --hold -- true");
    lab.run(&format!("requeue {array}")).fails(1, "no room for 2400 more jobs");
    assert_eq!(count(&lab, "queue", "pending"), 2);
}

#[test]
fn a_stop_waits_for_a_long_command() {
    let mut lab = Lab::workstation();
    let array = split_array(&lab, "--begin now+9d -- true");
    let mut cancel = lab.command(&format!("cancel {array}")).spawn().unwrap();
    until("it has begun", || lab.show(array + TASKS as u64)["state"] == "cancelled");
    lab.stop_server();
    assert!(cancel.wait().unwrap().success());
    lab.start();
    assert!(lab.list("queue").is_empty());
}

#[test]
fn sacct_lists_each_task_of_a_split_array_once() {
    let lab = Lab::workstation();
    std::os::unix::fs::symlink(binary(), lab.path("sacct")).unwrap();
    let array = split_array(&lab, "--begin now+9d -- true");
    lab.ok(&format!("cancel {array}_[1000-2100]"));
    let line = format!("-j {array} --array -n -P -o JobID");
    let listed = Output::of(&mut lab.command_of(lab.path("sacct"), &line)).ok();
    assert!(listed.lines().eq((1..=TASKS).map(|task| format!("{array}_{task}"))));
    lab.ok(&format!("cancel {array}"));
}

/// With room for the program, and little more.
fn in_little_memory(lab: &Lab, line: &str) -> Output {
    Output::of(lab.command_of("sh", "-c").arg(format!("ulimit -d 200000; exec $ROTA {line}")))
}

#[test]
fn top_streams_the_tasks_of_a_large_array() {
    let lab = Lab::workstation();
    lab.submit("--array 1-50000 --hold -- true");
    assert_eq!(in_little_memory(&lab, "top --json").ok().matches("\"index\": 50000").count(), 1);
    lab.ok("cancel 1");
}

#[test]
fn a_trace_of_too_many_rows_is_refused_before_it_is_read() {
    let lab = Lab::idle("");
    let rows = |heading: &str, row: &str| heading.to_owned() + &row.repeat(2_000_002);
    lab.write("a.csv", rows("submit,duration,gpus\r\n", "1,1,1\r\n"));
    lab.write("a.swf", rows("; MaxProcs: 4\n", "1 0 0 1 1 0 0 1 1\n"));
    lab.write("a.json", rows("", "{\"submit\":1}\n"));
    for file in ["a.csv", "a.swf", "a.json"] {
        in_little_memory(&lab, &format!("sim --trace {file}")).fails(1, "more than 2000000 rows");
    }
}
