//! A term in a lab: bookings, groups and alerts together, with real users and two nodes.

use rota_tests::alerts::Receiver;
use rota_tests::cluster::{Cluster, own_loopback};
use rota_tests::*;

const STUDENTS: u32 = 61_300;

#[test]
fn a_class_keeps_its_cards_while_students_and_nodes_come_and_go() {
    if !has_root() {
        return;
    }
    let (chat, address) = (Receiver::start(), format!("{}:7682", own_loopback()));
    let more = format!("silent_after = '3s'\nbookers = 'cora'\n[notify]\nwebhook = '{}'", chat.url);
    let mut lab = Cluster::idle(2, &address, &more);
    lab.add_people();
    lab.set_group("students", STUDENTS, &["ann"]);
    let prefix = lab.server_prefix.clone();
    lab.prefixes.insert("ws2".into(), prefix);
    lab.start();
    lab.join("ws2", "");

    // The class gets ws2, since a job that nobody has warned runs on ws1.
    let early = lab.submit_as("gus", &format!("--gpus 2 -w ws1 :: {}", lab.gate("early")));
    lab.run_as("cora", "book class --gpus 2 --user @students --at now --for 1h").ok();
    assert_eq!(lab.list("bookings")[0]["cards"], json!(["ws2:0", "ws2:1"]));
    let guest = lab.submit_as("gus", &format!("--gpus 2 :: {}", lab.gate("guest")));
    let preemptions = |lab: &Lab| {
        let runs = lab.show(guest)["runs"].as_array().unwrap().clone();
        runs.iter().filter(|run| run["outcome"] == "preempted").count()
    };
    lab.await_state(guest, "running");
    assert_eq!(lab.run_as("ann", "run --gpus 1 :: echo $ROTA_NODE").ok(), "ws2\n");
    assert_eq!(preemptions(&lab), 1);

    // bo joins the class, and ann leaves it.
    lab.await_state(guest, "running");
    lab.run_as("bo", "submit --gpus 1 --booking class -- true").fails(1, "is for @students");
    lab.set_group("students", STUDENTS, &["bo"]);
    lab.run_as("bo", "run --gpus 1 -- true").ok();
    lab.await_state(guest, "running");
    lab.run_as("ann", "submit --gpus 1 --booking class -- true").fails(1, "is for @students");
    let leaver = lab.submit_as("ann", "--gpus 1 -- true");
    assert_eq!(lab.json(&format!("why {leaver}"))["reason"], "resources");
    assert_eq!(preemptions(&lab), 2);
    lab.ok(&format!("cancel {leaver} {guest}"));
    lab.await_state(guest, "cancelled");
    lab.open("early");
    lab.await_state(early, "completed");

    // ws2 goes silent while the chat is down, and the server is restarted.
    chat.answer_with(503);
    lab.kill_node("ws2");
    until("the class has moved", || lab.list("bookings")[0]["cards"] == json!(["ws1:0", "ws1:1"]));
    assert_eq!(lab.run_as("bo", "run --gpus 2 --booking class :: echo $ROTA_NODE").ok(), "ws1\n");
    until("the chat has been tried", || chat.refusals() > 0);
    lab.stop_server();
    lab.start();
    chat.answer_with(200);
    lab.start_node("ws2", "");
    chat.await_heard(&["node ws2 silent", "booking whole", "node ws2 up"]);
    let text = chat.events()[1]["text"].to_string();
    assert!(text.contains("has moved from ws2:0 and ws2:1 to ws1:0 and ws1:1"), "{text}");
}
