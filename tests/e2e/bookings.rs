//! `rota book`, `bookings` and `unbook`.

use rota_tests::cards::*;
use rota_tests::*;

fn book(lab: &Lab, line: &str) -> Value {
    lab.json(&format!("book {line}"))
}

#[test]
fn a_booking_is_written_shown_and_removed() {
    let mut lab = Lab::with(&format!("# Ours\n{WORKSTATION}"));
    let made = book(&lab, "paper --gpus 2 --vram 20G --user ann --at 2099-01-05T09:00 --for 2d");
    assert_eq!([&made["cards"], &made["active"]], [&json!(["ws1:2", "ws1:3"]), &json!(false)]);
    assert_eq!(made["until"].as_u64().unwrap() - made["from"].as_u64().unwrap(), 2 * 86_400);
    let rules = lab.read("home/rota.toml");
    assert!(
        rules.starts_with("# Ours\n") && rules.contains("at = \"2099-01-05T09:00\""),
        "{rules}"
    );
    assert_eq!(lab.column("booking"), [json!(null), json!(null), json!("paper"), json!("paper")]);
    assert!(lab.ok("gpus").contains("paper from Mon Jan 5 2099 09:00"));

    lab.stop_server();
    lab.start();
    assert_eq!(lab.list("bookings"), [made]);
    lab.ok("unbook paper");
    assert_eq!(lab.read("home/rota.toml"), format!("# Ours\n{WORKSTATION}"));
    let actions: Vec<Value> = lab.list("audit").iter().map(|row| row["action"].clone()).collect();
    assert_eq!(actions, ["book", "stop", "unbook"]);
}

#[test]
fn a_booking_begins_by_itself_and_its_holder_gets_the_card_back() {
    let Some(lab) = Lab::shared(WORKSTATION) else { return };
    book(&lab, "paper --gpus 1 --gpu-type a100 --user ann --at now+3s --for 1h");
    let told = lab.run_as("gus", &format!("submit --gpu-type a100 :: {}", lab.gate("guest")));
    assert!(told.err.contains("may borrow from booking paper"), "{}", told.err);
    assert!(lab.ok("why 1").contains("borrows from booking paper"));
    assert!(lab.ok("queue").contains("ws1:0 (borrowed)"));
    let fixed = lab.run_as("gus", "submit --gpu-type a100 --no-requeue -- true");
    assert!(fixed.err.contains("only with a --time that ends before it"), "{}", fixed.err);
    assert!(lab.json("why 2")["text"].as_str().unwrap().contains("has ws1:0 for ann"));

    assert_eq!(lab.run_as("ann", "run --gpus 1 --booking paper :: echo $ROTA_GPUS").ok(), "0\n");
    assert_eq!(lab.show(1)["runs"][0]["outcome"], "preempted");
    assert_eq!(lab.show(2)["state"], "pending");
}

#[test]
fn a_job_that_was_never_told_is_in_the_way() {
    let Some(lab) = Lab::shared(WORKSTATION) else { return };
    let job = lab.submit_as("gus", &format!("--gpu-type t4 :: {}", lab.gate("gate")));
    let asked = "book paper --gpus 1 --gpu-type t4 --user ann --at now+1h --for 1h";
    lab.run(asked).fails(1, "job 1 (gus) runs on ws1 with no time limit. No later time is sure");
    lab.run_as("gus", &format!("update {job} --time 3h")).ok();
    let refusal = lab.run(asked).err;
    let earliest = refusal.split("would do is ").nth(1).unwrap().split('.').next().unwrap();
    assert!(!lab.read("home/rota.toml").contains("paper"));
    lab.ok(&asked.replace("now+1h", earliest));

    let forced = lab.ok("book now --gpus 1 --gpu-type t4 --user ann --at now --for 1h --preempt");
    assert!(forced.contains("may preempt what was running before it was made: job 1"), "{forced}");
    lab.run_as("ann", "run --gpu-type t4 -- true").ok();
    assert_eq!(lab.show(job)["runs"][0]["outcome"], "preempted");
}

#[test]
fn only_bookers_book_and_nobody_removes_anothers_booking() {
    let Some(lab) = Lab::shared(&format!("cluster.bookers = ['cora', 'bo']\n{WORKSTATION}")) else {
        return;
    };
    let when = "--gpus 1 --at now+1d --for 1h";
    lab.run_as("ann", &format!("book mine {when}")).fails(1, "a booker (cora and bo) or an admin");
    lab.run_as("cora", &format!("book mine {when} --preempt")).fails(1, "an admin (root) can");
    lab.run_as("cora", &format!("book mine {when}")).ok();
    lab.run_as("cora", &format!("book anns {when} --user ann")).ok();
    let holders: Vec<Value> = lab.list("bookings").iter().map(|it| it["users"].clone()).collect();
    assert_eq!(holders, [json!(["cora"]), json!(["ann"])]);
    lab.run_as("bo", "unbook mine").fails(1, "its booker (cora) or an admin");
    lab.run_as("ann", "unbook anns").ok();
    lab.run_as("cora", "unbook mine").ok();
}

#[test]
fn a_booking_moves_from_a_lost_card_and_says_so() {
    let lab = Lab::on(&equal_cards(2), "");
    assert_eq!(book(&lab, "paper --gpus 1 --at now --for 1h")["cards"], json!(["ws1:0"]));
    let lose = |cards: &str| cards.replacen("\n0 0000", "\n15 0000", 1);
    lab.write("cards", lose(&equal_cards(2)));
    until("it has moved", || lab.list("bookings")[0]["cards"] == json!(["ws1:1"]));
    assert!(lab.ok("bookings").contains("Booking paper has moved from ws1:0 to ws1:1, since"));
    assert!(lab.ok("audit").contains("booking paper has moved"));

    lab.write("cards", lose(&lose(&equal_cards(2))));
    until("it is short", || lab.list("bookings")[0]["usable"] == 0);
    assert!(lab.ok("gpus").contains("Booking paper has only 0 of its 1 card"));
    until("that is told", || lab.ok("audit").contains("has only 0"));
    lab.write("cards", equal_cards(2));
    until("it is whole", || lab.ok("audit").contains("has all its cards again"));
}

#[test]
fn maintenance_and_new_owners_heed_bookings() {
    let lab = Lab::workstation();
    lab.ok("drain ws1 --at 2099-01-05T08:00 --for 4h");
    let asked = "book paper --gpus 4 --for 1d --at 2099-01-05T";
    lab.run(&format!("{asked}09:00"))
        .fails(1, "ws1 has maintenance. The earliest time that would do is 2099-01-05T12:00");
    lab.ok(&format!("{asked}12:00"));
    let rules = lab.read("home/rota.toml");
    lab.write(
        "home/rota.toml",
        format!("{rules}[[owners]]\naccount = 'default'\nnode = 'ws1'\ngpus = [0]"),
    );
    lab.run("config reload")
        .fails(1, "`paper` would be left with 3 of its 4 cards: default owns ws1:0");
    let drained = lab.run("drain ws1 --at 2099-01-05T18:00 --for 1h");
    assert!(drained.err.contains("booking paper has only 0 of its 4 cards"), "{}", drained.err);
}

#[test]
fn bad_bookings_are_refused_and_one_that_has_ended_is_no_fault() {
    let mut lab = Lab::workstation();
    lab.run("book a --gpus 0 --at now --for 1h").fails(1, "at least one card");
    lab.run("book a --gpus 5 --at now --for 1h").fails(1, "asks for 5 GPUs, and the lab has 4");
    lab.run("book a --gpus 1 --at 2020-01-01 --for 1h").fails(1, "in the past");
    lab.run("book a --gpus 1 --every Tuesdays").fails(1, "is not hours");
    lab.run("book a --gpus 1 --every 9-10 --from 2099-02-01 --until 2099-01-01")
        .fails(1, "would never be in force");
    lab.run("unbook a").fails(1, "there is no booking `a`");
    assert_eq!(lab.read("home/rota.toml"), WORKSTATION);

    for (keys, why) in [
        ("gpus = 1\nat = '2020-01-01T09:00'", "line 16: booking `a` lies in the past"),
        ("gpus = 5\nat = '2099-01-01T09:00'", "line 16: booking `a` asks for 5 GPUs"),
    ] {
        let table = format!("[[bookings]]\nname = 'a'\nusers = 'root'\nfor = '1h'\n{keys}");
        lab.write("home/rota.toml", format!("{WORKSTATION}\n{table}"));
        lab.run("config check").fails(1, why);
        lab.run("config reload").fails(1, why);
    }

    lab.write("home/rota.toml", WORKSTATION);
    lab.ok("book a --gpus 1 --at now --for 2s");
    lab.run("book a --gpus 1 --at now --for 1h").fails(1, "a booking `a` already");
    until("it has ended", || lab.list("bookings").is_empty());
    lab.stop_server();
    lab.start();
    lab.ok("config check");
    lab.ok("config reload");
    lab.ok("book a --gpus 1 --at now --for 1h");
    assert_eq!(lab.read("home/rota.toml").matches("[[bookings]]").count(), 1);
}

#[test]
fn times_are_right_across_changes_of_the_clocks() {
    let mut lab = Lab::idle(WORKSTATION);
    lab.server_env.push(("TZ", "CET-1CEST,M3.5.0,M10.5.0/3".into()));
    let year = lab.command_of("date", "+%Y").output().unwrap().stdout;
    let year: u32 = String::from_utf8(year).unwrap().trim().parse::<u32>().unwrap() + 1;
    let table = |name: &str, times: String| {
        format!("[[bookings]]\nname = '{name}'\nusers = 'root'\ngpus = 1\n{times}\n")
    };
    let tables = [
        table("winter", format!("at = '{year}-02-01T09:00'\nfor = '1h'")),
        table("summer", format!("at = '{year}-07-01T09:00'\nfor = '1h'")),
        table("weekly", format!("every = 'Tue 09:00-10:00'\nfrom = '{year}-08-01'")),
        table("autumn", format!("at = '{year}-12-01T09:00'\nfor = '1h'")),
    ];
    lab.write("home/rota.toml", format!("{WORKSTATION}{}", tables.concat()));
    lab.start();
    let hour_in_utc = |booking: &Value| booking["from"].as_u64().unwrap() % 86_400 / 3600;
    assert_eq!(lab.list("bookings").iter().map(hour_in_utc).collect::<Vec<_>>(), [8, 7, 7, 8]);
}

#[test]
fn a_booker_books_for_a_new_group_whose_members_see_that_in_the_audit_log() {
    let rules = format!("cluster.bookers = ['cora']\n{WORKSTATION}");
    let Some(lab) = Lab::shared(&rules) else { return };
    lab.set_group("students", 61_300, &["ann"]);
    let asked = "book class --gpus 1 --every 14:00-16:00 --user";
    lab.run_as("cora", &format!("{asked} @studnets")).fails(1, "there is no group `studnets`");
    lab.run_as("cora", &format!("{asked} @students")).ok();
    lab.run_as("ann", "submit --hold --gpus 1 --booking class -- true").ok();
    lab.run_as("bo", "submit --gpus 1 --booking class -- true").fails(1, "is for @students");
    lab.ok("unbook class");
    let seen = lab.run_as("ann", "audit").ok();
    assert!(seen.contains("add booking class") && seen.contains("remove booking class"), "{seen}");
    assert!(!lab.run_as("bo", "audit").ok().contains("class"));
    let typo = lab.run(&format!("{asked} no-such-user"));
    assert!(typo.err.contains("this machine has no user no-such-user"), "{}", typo.err);
}

#[test]
fn a_job_keeps_its_bookings_name_until_it_starts_again_as_an_ordinary_job() {
    let lab = Lab::workstation();
    lab.ok("book paper --gpus 2 --at now --for 1h");
    let [ends, again] = ["a", "b"].map(|gate| lab.gated("--gpus 1 --booking paper", gate));
    lab.at_gate("a");
    lab.at_gate("b");
    let waits = lab.submit("--gpus 1 --booking paper -- true");
    assert_eq!(lab.ok("queue").matches("(booking paper)").count(), 3);
    lab.ok("unbook paper");
    let why = lab.json(&format!("why {waits}"));
    assert_eq!(why["reason"], "node_unavailable");
    assert!(why["text"].as_str().unwrap().contains("there is no booking `paper`"), "{why}");
    lab.ok("update 3 --booking none");
    lab.await_state(waits, "completed");

    lab.open("a");
    assert_eq!(lab.await_state(ends, "completed")["options"]["booking"], "paper");
    lab.ok(&format!("requeue {again} --time 1h"));
    lab.open("b");
    assert_eq!(lab.await_state(again, "completed")["runs"].as_array().unwrap().len(), 2);
    lab.ok(&format!("requeue {ends}"));
    assert_eq!(lab.await_state(ends, "completed")["options"]["booking"], json!(null));
}

#[test]
fn only_a_booking_that_has_not_ended_needs_its_account_and_group() {
    let ended = "[[bookings]]\nname = 'old'\nusers = '@gone-for-good'\naccount = 'course'\n\
        gpus = 1\nat = '2020-01-06'\nfor = '1h'\n";
    let lab = Lab::with(&format!("{WORKSTATION}[accounts.course]\n{ended}"));
    lab.ok("config check");
    lab.ok("config reload");
    lab.ok("book new --gpus 1 --account course --at now+1d --for 1h");
    lab.run("account remove course").fails(1, "while it has booking new; `rota unbook new`");
    lab.ok("unbook new");
    lab.ok("account remove course");
    assert_eq!(lab.read("home/rota.toml"), WORKSTATION);
}

#[test]
fn a_move_is_told_even_if_the_card_was_lost_while_the_server_was_away() {
    let mut lab = Lab::on(&equal_cards(2), "");
    book(&lab, "paper --gpus 1 --at now --for 1h");
    lab.stop_server();
    lab.write("cards", equal_cards(2).replacen("\n0 0000", "\n15 0000", 1));
    lab.start();
    until("it is told", || lab.ok("audit").contains("booking paper has moved from ws1:0 to ws1:1"));
}

#[test]
fn a_weekly_bookings_last_day_is_meant_whole() {
    let lab = Lab::workstation();
    let typed = book(&lab, "typed --gpus 1 --every Tue14-16 --from 2099-01-06 --until 2099-01-06");
    let table = "name = 'written'\nusers = 'root'\ngpus = 1\nevery = 'Tue 14-16'\n\
                 from = '2099-01-06'\nuntil = 2099-01-06";
    lab.write("home/rota.toml", format!("{}\n[[bookings]]\n{table}", lab.read("home/rota.toml")));
    lab.ok("config reload");
    let ends: Vec<Value> = lab.list("bookings").iter().map(|it| it["until"].clone()).collect();
    assert_eq!(ends, [typed["until"].clone(), typed["until"].clone()]);
}

#[test]
fn a_shortage_is_told_once_across_a_restart_and_why_names_it() {
    let mut lab = Lab::workstation();
    book(&lab, "paper --gpus 4 --at now+1d --for 1h");
    let job = lab.submit("--gpus 1 --booking paper -- true");
    lab.ok("drain ws1");
    let why = lab.json(&format!("why {job}"))["text"].to_string();
    assert!(why.contains("That booking has only 0 of its 4 cards: ws1 is drained"), "{why}");
    lab.stop_server();
    lab.start();
    lab.ok("resume ws1");
    until("its recovery is told", || lab.ok("audit").contains("has all its cards again"));
    assert_eq!(lab.ok("audit").matches("has only").count(), 1);
}
