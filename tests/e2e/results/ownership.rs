//! Rules keep to the cards and the people that they were meant for.

use rota_tests::cards::equal_cards;

use super::*;

/// Four cards, of which optics owns these.
fn owning(gpus: &str) -> Lab {
    let owners = format!("owners = [{{ account = 'optics', node = 'ws1', gpus = {gpus} }}]");
    Lab::on(&equal_cards(4), &format!("accounts.optics.users = 'bo'\n{owners}"))
}

/// The cards after this one each move down an index.
fn pull(lab: &Lab, uuid: &str) {
    let cards = lab.read("cards");
    let left = cards.split_inclusive('\n').filter(|line| !line.contains(uuid));
    lab.write("cards", left.collect::<String>());
}

fn owned(lab: &Lab) -> Vec<Value> {
    let cards = lab.list("gpus").into_iter();
    cards.filter(|card| card["owner"] == "optics").map(|card| card["uuid"].clone()).collect()
}

#[test]
fn an_owner_keeps_its_card_when_another_is_pulled_and_the_reload_says_so() {
    let mut lab = owning("[1]");
    pull(&lab, "GPU-0");
    let reload = lab.run("config reload");
    assert_eq!(owned(&lab), ["GPU-1"]);
    assert!(reload.code == 0 && reload.err.contains("GPU-1"), "{}", reload.err);
    lab.stop_server();
    lab.start();
    assert_eq!(owned(&lab), ["GPU-1"]);
}

#[test]
fn an_owner_gains_no_other_card_when_one_is_pulled_while_the_server_is_down() {
    for (pulled, left) in [("GPU-0", &["GPU-1"][..]), ("GPU-1", &[])] {
        let mut lab = owning("[1]");
        lab.stop_server();
        pull(&lab, pulled);
        lab.start();
        // A missing card keeps its index until a reboot or a reload.
        lab.ok("config reload");
        assert_eq!(owned(&lab), left, "without {pulled}");
    }
}

#[test]
fn an_owner_may_name_its_cards_by_uuid() {
    let lab = owning("['GPU-2']");
    assert_eq!(owned(&lab), ["GPU-2"]);
    pull(&lab, "GPU-0");
    lab.ok("config reload");
    assert_eq!(owned(&lab), ["GPU-2"]);
}

#[test]
fn an_exclusion_follows_its_card() {
    let mut lab = Lab::on(&equal_cards(3), "nodes.ws1.exclude_gpus = [1]");
    let given = |lab: &Lab| lab.ok("run --gpus 1 -- printenv ROTA_GPU_UUIDS");
    pull(&lab, "GPU-0");
    let reload = lab.run("config reload");
    assert_eq!(given(&lab), "GPU-2\n");
    assert!(reload.code == 0 && reload.err.contains("GPU-1"), "{}", reload.err);
    lab.stop_server();
    lab.start();
    assert_eq!(given(&lab), "GPU-2\n");
}

#[test]
fn the_account_that_an_admin_adds_a_newcomer_to_is_their_default() {
    let accounts = "[accounts.vision]\nlimits.total.gpus = 1\n[accounts.speech]\nusers = ['gus']";
    let Some(lab) = Lab::shared(&format!("{WORKSTATION}{accounts}")) else { return };
    lab.ok("account add-user vision ann");
    lab.ok("account add-user vision gus");
    let account_of = |user| lab.show(lab.submit_as(user, "-- true"))["account"].clone();
    assert_eq!([account_of("ann"), account_of("gus")], ["vision", "speech"]);
    lab.run_as("ann", "submit --gpus 2 -- true").fails(1, "vision");
}
