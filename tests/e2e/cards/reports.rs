//! `rota doctor --report`, and the machines whose reports are in `tests/fixtures/machines`.

use rota_tests::cards::*;
use rota_tests::*;

fn report(lab: &Lab) -> Value {
    lab.doctor("--report").ok().parse().unwrap()
}

/// Rota must make the same of the machine as it did there, and run a job on each healthy card.
fn replay(original: &Value) {
    let lab = Lab::idle_replaying(original);
    let concluded = |report: &Value| {
        let mut all = report["concluded"].clone();
        for card in all["cards"].as_array_mut().unwrap() {
            // Such a card has the memory of whichever machine plays it back.
            if card["info"]["is_unified"] == true && card["info"]["vendor"] == "nvidia" {
                card["info"]["vram"].take();
            }
        }
        all
    };
    assert_eq!(concluded(&report(&lab)), concluded(original));

    let lab = lab.started();
    let cards = original["concluded"]["cards"].as_array().unwrap().iter();
    let offered = cards.filter(|card| card["is_offered"] == true);
    let uuids: Vec<Value> = offered.map(|card| card["info"]["uuid"].clone()).collect();
    until("the cards are listed", || lab.column("uuid") == uuids);
    let free = lab.column("state").into_iter().filter(|state| state == "free").count();
    for nth in 0..free {
        lab.gated("--gpus 1", &format!("gate{nth}"));
        lab.at_gate(&format!("gate{nth}"));
    }
}

#[test]
fn every_reported_machine_is_understood_as_it_was() {
    let files = std::fs::read_dir(checkout().join("tests/fixtures/machines")).unwrap();
    let files: Vec<_> = files.map(|entry| entry.unwrap().path()).collect();
    assert!(!files.is_empty());
    for file in files {
        println!("{}", file.display());
        replay(&std::fs::read_to_string(file).unwrap().parse().unwrap());
    }
}

#[test]
fn a_report_plays_back_as_the_machine_that_made_it() {
    let facts = "15 00000000:D0:00.0 GPU-lost 100 0 Lost
0 00000000:AF:00.0 MIG-big 19968 0 NVIDIA A100 MIG 3g.20gb
0 none GPU-orin 0 0 Orin (nvgpu)
link GPU-t4 GPU-v100\nlink GPU-v100 GPU-t4\nswitch GPU-a100 GPU-t4\nnear GPU-t4 2 5\nnear GPU-t4 9
mode GPU-t4 3\necc GPU-v100 4\nreserved GPU-t4 400\nbusy GPU-t4 7\nprocess GPU-t4 G 1 90\n";
    for cuda in ["", "status cuda 802\n"] {
        let lab = Lab::idle_on(&format!("{CARDS}{facts}{cuda}"), "", &[]);
        lab.add_amd(1, 0x10, 24_560, 0);
        lab.add_amd_of(110_003, 2, 0x11, 4096, 0);
        lab.add_intel(5, "0000:20:00.0", "0xe20b");
        let original = report(&lab);
        assert_eq!(original["concluded"]["cards"].as_array().unwrap().len(), 8);
        replay(&original);
    }
    for driver in ["18", "0"] {
        replay(&report(&Lab::idle_on(driver, "", &[])));
    }
}

#[test]
fn a_report_names_no_person_folder_variable_or_rule() {
    let bystander = Bystander::start();
    let mut lab = Lab::on(&format!("{ONE_CARD}process GPU-0 C {} 900\n", bystander.0.id()), "");
    lab.await_cards(&["outside"]);
    lab.write("home/rota.toml", "notify.command = secret-hook\nnotify.webhook = 'https://secret'");
    lab.server_env.push(("TOKEN", "secret-value".into()));
    let (text, plain) = (lab.doctor("--report").ok(), lab.doctor("--json").out);
    let user = format!(" of {}", lab.column("outside")[0][0]["user"].as_str().unwrap());
    assert!(plain.contains(&user) && plain.contains("rota-test-"), "{plain}");
    for private in ["secret", "rota-test-", "ws1", "sleep", &user] {
        assert!(!text.contains(private), "{private} in {text}");
    }
}

#[test]
fn a_report_goes_to_the_file_that_is_named() {
    let lab = Lab::idle_on(ONE_CARD, "", &[]);
    assert_eq!(lab.doctor("--report machine.json").ok(), "The report is in machine.json.\n");
    let written: Value = lab.read("machine.json").parse().unwrap();
    assert_eq!(written["told"], report(&lab)["told"]);
    lab.doctor("--report missing/machine.json").fails(1, "cannot write missing/machine.json");
}
