//! The configurations in the manual, run with real users.

use rota_tests::*;

fn examples(page: &str) -> Vec<String> {
    let text = std::fs::read_to_string(checkout().join("docs").join(page)).unwrap();
    text.split("```toml\n").skip(1).map(|block| block.split("```").next().unwrap().into()).collect()
}

fn recipe(nth: usize, cards: u32, more: &str) -> Option<Lab> {
    let machine = format!(
        "[scheduler]\ngrace = '3s'\n[nodes.ws1]\nsimulated = true\ngpus = [{{ type = 'a', vram = '24G', count = {cards} }}]"
    );
    Lab::shared(&format!("{}\n{more}\n{machine}", examples("recipes.md")[nth]))
}

#[test]
fn every_example_in_the_manual_is_valid() {
    for example in
        ["budgets.md", "configuration.md", "lab.md", "simulator.md"].into_iter().flat_map(examples)
    {
        let nodes = if example.contains("[nodes.") { "" } else { "[nodes.'ws[1-2]']" };
        Lab::idle(&format!("{example}\n{nodes}")).ok("config check home/rota.toml");
    }
}

#[test]
fn field_case_4_an_owner_takes_its_card_back_and_the_borrower_resumes() {
    let Some(lab) = recipe(0, 3, "") else { return };
    let guests =
        [0, 1].map(|_| lab.submit_as("gus", &format!("--gpus 1 :: {}", lab.gate("guests"))));
    let resumable =
        format!("[ -e saved ] && exit; trap 'touch saved; exit' USR1; {}", lab.gate("borrower"));
    let told = lab.run_as("gus", &format!("submit --gpus 1 --signal USR1@20 :: {resumable}"));
    assert!(told.err.contains("may borrow from optics and be preempted"), "{}", told.err);
    lab.at_gate("gus/borrower");

    let own = lab.submit_as("ann", "--gpus 1 --array 1-10 :: echo $CUDA_VISIBLE_DEVICES >> cards");
    lab.ok(&format!("wait {own} 3"));
    assert_eq!(lab.read("ann/cards"), "0\n".repeat(10));
    let outcomes: Vec<Value> =
        lab.show(3)["runs"].as_array().unwrap().iter().map(|run| run["outcome"].clone()).collect();
    assert_eq!(outcomes, ["preempted", "completed"]);
    assert!(guests.iter().all(|job| lab.show(job)["runs"][0]["outcome"].is_null()));

    let usage = lab.list("usage --by user");
    assert!(
        usage[0]["owned_gpu_hours"] == usage[0]["gpu_hours"]
            && usage[1]["lost_gpu_hours"].as_f64() > Some(0.0)
    );
    assert!(lab.ok("usage --csv").lines().nth(1).unwrap().starts_with("default,gus,3,"));
    assert!(lab.run_as("gus", "audit").ok().contains("job 3 for job 4_1"));
}

#[test]
fn field_cases_6_and_10_a_cap_holds_and_why_names_it() {
    let more = "[accounts]\na.users = 'ann'\nb.users = 'ann'\nc.users = 'ann'\n[partitions.p]\n[partitions.q]";
    let Some(lab) = recipe(1, 8, more) else { return };
    let jobs = [("a", "p"), ("b", "q"), ("c", "q")].map(|(account, partition)| {
        lab.submit_as(
            "ann",
            &format!("--gpus 1 --time 1h -A {account} -p {partition} :: {}", lab.gate("gate")),
        )
    });
    lab.run_as("ann", "update 3 -A a -p p").ok();
    lab.run_as("ann", "update 3 --gpus 3").fails(1, "allows each user 2 GPUs");
    lab.run_as("cora", "run --gpus 3 -- true").ok();
    let why = lab.json("why 3");
    assert_eq!(
        [&why["reason"], &why["limit"]["used"], &why["limit"]["max"], &why["blocked_by"]],
        [&json!("limit"), &json!(2), &json!(2), &json!([1, 2])]
    );
    assert!(
        why["text"].as_str().unwrap().contains("rota.toml, line 2")
            && why["estimated_start"].is_u64()
    );
    lab.run_as("ann", "cancel 1 2").ok();
    lab.await_state(jobs[2], "running");
}

#[test]
fn field_case_7_a_coordinator_promotes_one_member_at_no_cost_to_others() {
    let Some(lab) = recipe(2, 1, "") else { return };
    lab.gated("--gpus 1 --time 1h", "gate");
    lab.submit_as("ann", "--gpus 1 --time 1h --array 1-1000 -- true");
    let others = [0; 3].map(|_| lab.submit_as("gus", "--gpus 1 --time 1h -- true"));
    let urgent = [0; 3].map(|_| lab.submit_as("bo", "--gpus 1 --time 1h -- true"));
    let starts = |jobs: [u64; 3]| {
        jobs.map(|job| lab.json(&format!("why {job}"))["estimated_start"].as_u64().unwrap())
    };
    let (others_before, urgent_before) = (starts(others), starts(urgent));

    lab.run_as("cora", "promote --user bo").ok();
    assert_eq!(starts(others), others_before);
    let ann_first = lab.json("why 2")["estimated_start"].as_u64().unwrap();
    assert!(starts(urgent)[2] < ann_first.min(urgent_before[2]));
    lab.run_as("cora", &format!("promote {}", others[0]))
        .fails(1, "its owner (gus) or an admin (root) can");

    lab.run_as("cora", "hold --user ann --for 4h").ok();
    lab.run_as("ann", "release 2").fails(1, "a coordinator of vision (cora) or an admin");
    assert_eq!(
        lab.list("audit")
            .iter()
            .map(|entry| [&entry["by"], &entry["action"], &entry["users"][0]])
            .collect::<Vec<_>>(),
        [["cora", "promote", "bo"], ["cora", "hold", "ann"]]
    );
    assert_eq!(lab.run_as("gus", "audit --json").ok(), "[]\n");
}

#[test]
fn a_deadline_has_four_cards_that_others_borrow_until_then() {
    let Some(lab) = recipe(1, 4, "") else { return };
    let page = std::fs::read_to_string(checkout().join("docs/recipes.md")).unwrap();
    let command = page.lines().find_map(|line| line.strip_prefix("sudo rota book ")).unwrap();
    let booked = lab.run(&format!("book {command}")).ok();
    assert!(
        booked.contains("ws1:0,1,2,3") && booked.contains("more cards than ann may use"),
        "{booked}"
    );
    let borrower = lab.run_as("gus", &format!("submit --gpus 2 :: {}", lab.gate("gate")));
    assert!(borrower.err.contains("booking paper, which begins in 7d"), "{}", borrower.err);
    lab.await_state(1, "running");

    lab.ok("unbook paper");
    lab.ok(&format!("book {}", command.replace("now+7d", "now")));
    lab.run_as("cora", &format!("submit --gpus 2 :: {}", lab.gate("gate"))).ok();
    lab.run_as("ann", "run --gpus 2 -- true").ok();
    assert!(lab.ok("audit").contains("preempt"));
}

#[test]
fn a_weekly_class_is_for_whoever_is_in_its_group() {
    let Some(lab) = recipe(1, 8, "") else { return };
    let class = examples("recipes.md").into_iter().find(|it| it.contains("[[bookings]]")).unwrap();
    lab.write("home/rota.toml", format!("{}\n{class}", lab.read("home/rota.toml")));
    lab.run("config reload").fails(1, "there is no group `students`");
    lab.set_group("students", 61_300, &["bo"]);
    lab.ok("config reload");
    let booking = &lab.list("bookings")[0];
    assert_eq!(booking["cards"].as_array().unwrap().len(), 8);
    assert_eq!(booking["until"].as_u64().unwrap() - booking["from"].as_u64().unwrap(), 7200);
    assert!(lab.ok("bookings").lines().nth(1).unwrap().matches("Tue").count() == 3);
    lab.run_as("ann", "submit --gpus 1 --booking class -- true").fails(1, "is for @students");
    let job = lab.submit_as("bo", "--gpus 1 --booking class -- true");
    if booking["active"] == false {
        assert_eq!(lab.json(&format!("why {job}"))["estimated_start"], booking["from"]);
    }
}
