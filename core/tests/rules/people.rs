use rota_core::config::{Config, Roster, Source};

use crate::*;

fn lab(rules: &str) -> String {
    format!(
        "{FOUR}\ngroups = {{ optics = ['ann', 'bo'], 'teaching staff' = ['bo', 'cora'] }}\n{rules}"
    )
}

#[test]
fn a_group_gives_its_members_an_account_its_limits_and_a_qos() {
    let rules = "accounts.optics = { users = '@optics', limits.total.gpus = 1 }\n\
        qos.fast = {}\nusers.'@teaching staff'.qos = 'fast'";
    check(
        &lab(rules),
        r#"{ user = "ann", gpus = 1, runs = "1h", expect = { start = "0s" } },
           { user = "bo", gpus = 1, runs = "1h", qos = "fast", expect = { start = "1h" } },
           { user = "cora", gpus = 1, runs = "1h", expect = { start = "0s" } },
           { user = "cora", account = "optics", runs = "1h", expect = { refused = true } },
           { user = "ann", qos = "fast", runs = "1h", expect = { refused = true } }"#,
    );
}

#[test]
fn a_users_own_exception_holds_and_else_the_most_generous_of_their_groups() {
    let rules = "limits.per_job.gpus = 4\n[limits.except]\n'@optics'.per_job.gpus = 1\n\
        '@teaching staff'.per_job.gpus = 3\ncora.per_job.gpus = 2";
    let job = |(user, gpus, refused)| {
        format!(
            "{{ user = '{user}', gpus = {gpus}, runs = '1h', expect = {{ refused = {refused} }} }},"
        )
    };
    let jobs = [("ann", 2, true), ("bo", 3, false), ("cora", 3, true), ("gus", 4, false)];
    check(&lab(rules), &jobs.map(job).concat());
}

#[test]
fn groups_give_rank_and_open_nodes() {
    let rules = "cluster.admins = '@teaching staff'\n\
        accounts.a = { users = 'gus', coordinators = '@optics' }\n\
        nodes.own = { users = '@optics', gpus = [{ type = 'big', vram = '80G' }] }";
    check_with(
        &lab(rules),
        r#"{ name = "big", user = "ann", gpus = "big:1", runs = "1h", expect = { on = "own:0" } },
           { user = "gus", gpus = "big:1", runs = "1h", expect = { refused = true } },
           { name = "his", user = "gus", runs = "1h" }"#,
        r#"{ at = "1m", do = "cancel", user = "gus", jobs = "big", expect = { refused = true } },
           { at = "2m", do = "cancel", user = "cora", jobs = "big", expect = { refused = false } },
           { at = "3m", do = "cancel", user = "ann", jobs = "his", expect = { refused = false } }"#,
    );
}

const ACCOUNTS: &str = "cluster.admins = ['@a', 'pat']\nlimits.except.'@a'.per_user.gpus = 1\n\
    [accounts.all]\nusers = '@a'\n[accounts.own]\nusers = ['@b', 'ann']\n\
    [users.bo]\ndefault_account = 'own'\n";

fn with_members(mut config: Config, a: &[&str], b: &[&str]) -> Config {
    let group = |name: &str, members: &[&str]| {
        (name.into(), members.iter().map(|&member| member.into()).collect())
    };
    config.set_roster(Roster {
        groups: [group("@a", a), group("@b", b)].into(),
        ..Roster::default()
    });
    config
}

#[test]
fn what_is_said_of_a_user_by_name_decides_their_default_account_while_they_are_in_it() {
    let read = Config::read(&Source::new("rota.toml", ACCOUNTS)).unwrap();
    let both = with_members(read, &["ann", "bo", "cora"], &["bo", "cora"]);
    let defaults = |config: &Config| {
        ["ann", "bo", "cora", "gus"].map(|user| config.accounts.default_of(user)).join(" ")
    };
    assert_eq!(defaults(&both), "own own all default");
    assert_eq!(defaults(&with_members(both, &["bo"], &[])), "own all default default");
}

#[test]
fn those_who_have_left_a_group_leave_no_trace_in_the_rules() {
    let read = || Config::read(&Source::new("rota.toml", ACCOUNTS)).unwrap();
    let before = with_members(read(), &["ann", "bo", "pat"], &["bo", "cora"]);
    assert_eq!(with_members(before, &["gus"], &[]), with_members(read(), &["gus"], &[]));
}

#[test]
fn a_bad_group_is_refused_with_its_line() {
    for (line, saying) in [
        ("cluster.admins = ['pat', '@optcs']", "there is no group `optcs`"),
        ("limits.except.'@optcs'.per_user.gpus = 1", "there is no group `optcs`"),
        ("cluster.admins = '@'", "not one group's name"),
        ("cluster.admins = '@optics, @staff'", "not one group's name"),
        (
            "nodes.ws2.desk = { user = '@optics', hours = 'Mon 09:00-10:00' }",
            "a user's name is needed",
        ),
    ] {
        let source = ScenarioSource::new("lab", &lab(&format!("{line}\njobs = []")));
        let error = Scenario::read(&source).unwrap_err();
        assert!(error.line() == Some(3) && error.message.contains(saying), "{line}: {error}");
    }
    let error = Config::read(&Source::new("rota.toml", &lab(""))).unwrap_err();
    assert!(error.line() == Some(2) && error.message.contains("belongs in a scenario"), "{error}");
}
