//! Reservations over several nodes, and bookings that Slurm's commands did not make.

use rota_tests::cluster::{Cluster, own_loopback};

use super::*;

const LAB: &str = "
nodes.ws1 = { simulated = true, gpus = [{ type = 'a', vram = '24G', count = 2 }] }
nodes.ws2 = { simulated = true, gpus = [{ type = 'a', vram = '24G', count = 2 }] }
nodes.ws3 = { simulated = true, gpus = [{ type = 'b', vram = '80G', count = 4 }] }
partitions.small = { nodes = 'ws[1-2]', default = true }
partitions.all = {}
accounts.course = {}
";

const CREATE: &str =
    "scontrol create reservation=r StartTime=2037-01-06T14:00 Duration=60 Accounts=course";

fn three_nodes() -> Cluster {
    let address = format!("{}:7682", own_loopback());
    let mut lab = Cluster::of(&address, &format!("{LAB}cluster.listen = '{address}'\n"));
    lab.start();
    lab.join("ws2", "");
    lab.join("ws3", "");
    lab
}

fn cards(lab: &Lab) -> String {
    let booking = &lab.list("bookings")[0];
    let ids = booking["cards"].as_array().unwrap().iter().map(|id| id.as_str().unwrap());
    ids.collect::<Vec<_>>().join(" ")
}

#[test]
fn nodes_and_tres_become_cards() {
    let lab = three_nodes();
    for (keys, expected) in [
        ("Nodes=ws2", "ws2:0 ws2:1"),
        ("PartitionName=small", "ws1:0 ws1:1 ws2:0 ws2:1"),
        ("NodeCnt=2", "ws1:0 ws1:1 ws2:0 ws2:1"),
        ("Nodes=ALL TRES=gres/gpu:b=4", "ws3:0 ws3:1 ws3:2 ws3:3"),
    ] {
        sh(&lab, &format!("{CREATE} {keys}")).ok();
        assert_eq!(cards(&lab), expected, "{keys}");
        sh(&lab, "scontrol delete reservation=r").ok();
    }
    let outside = sh(&lab, &format!("{CREATE} Nodes=ws3; scontrol delete reservation=r")).err;
    assert!(outside.contains("has cards on ws3, outside the default partition small"), "{outside}");
    for (keys, saying) in [
        ("PartitionName=all NodeCnt=1", "differ in their number of cards"),
        ("PartitionName=small Nodes=ws3", "ws3 is not in that partition"),
        ("NodeCnt=3", "not available"),
        ("TRES=gres/gpu=5", "have 4"),
        ("TRES=cpu=4", "TRES=gres/gpu=N"),
        ("Nodes=ws1 Flags=WEEKLY Duration=36:00:00", "under a day"),
        ("Nodes=ws1 Flags=WEEKLY,DAILY", "only one of"),
        ("Nodes=ws1 Duration=0", "Invalid time specified"),
        ("Nodes=ws1 Users=-ann", "name those whom"),
    ] {
        sh(&lab, &format!("{CREATE} {keys}")).fails(1, saying);
    }
    assert!(lab.list("bookings").is_empty());
}

#[test]
fn an_update_changes_only_what_it_names_or_else_nothing() {
    let lab = three_nodes();
    lab.ok("book r --gpus 1 --account course --vram 20G --node ws2 --every 14:00-16:00 --from 2037-01-06 --until 2037-04-01");
    sh(&lab, "scontrol update reservation=r Duration+=30 TRES=gres/gpu=2").ok();
    let rules = lab.read("home/rota.toml");
    for line in ["14:00-16:30", "vram = \"20G\"", "node = \"ws2\"", "until = \"2037-04-02T00:00\""]
    {
        assert!(rules.contains(line), "{line} is not in {rules}");
    }
    sh(&lab, "scontrol update reservation=r TRES=gres/gpu=3").fails(1, "ws2 has 2");
    assert_eq!(lab.read("home/rota.toml"), rules);
    sh(&lab, "scontrol update reservation=r Nodes+=ws1").ok();
    assert_eq!(cards(&lab), "ws1:0 ws1:1 ws2:0 ws2:1");
}

#[test]
fn a_reservation_in_force_is_extended_from_its_start() {
    let lab = Lab::with(&format!(
        "{LAB}[[bookings]]\nname = 'r'\naccount = 'course'\ngpus = 1\nat = '2020-01-06T14:00'\nfor = '6000d'\n"
    ));
    let before = lab.list("bookings").remove(0);
    sh(&lab, "scontrol update reservation=r Duration+=60").ok();
    let after = lab.list("bookings").remove(0);
    assert_eq!([&after["from"], &after["cards"]], [&before["from"], &before["cards"]]);
    assert_eq!(after["until"], before["until"].as_u64().unwrap() + 3600);
}

#[test]
fn an_update_keeps_the_booker_and_the_comments() {
    let table = "# For the exam\n[[bookings]]\nname = \"r\"\naccount = \"course\"\ngpus = 1 # or two\n\
        at = \"2037-01-06T14:00\"\nfor = \"1h\"\nby = \"cora\"\n\n[qos.last]\n";
    let lab = Lab::with(&format!("{LAB}{table}"));
    sh(&lab, "scontrol update reservation=r Duration+=60 TRES=gres/gpu=2").ok();
    let expected = table.replace("1h", "2h").replace("gpus = 1", "gpus = 2");
    assert_eq!(lab.read("home/rota.toml"), format!("{LAB}{expected}"));
    assert_eq!(lab.list("audit").len(), 1);
}
