//! Actions that find their job by its tag.

use crate::*;

const HOLD: &str = "{ at = '10m', user = 'root', do = 'hold', for = '1h', jobs = ['#mine[2]'] }";
const TAGGED: &str = "{ name = 'x', tag = 'mine', at = '10m', runs = '1m', count = 2, expect = { start = ['10m', '70m'] } }";

#[test]
fn an_action_stays_with_its_job_among_any_others_of_that_name() {
    let other =
        |at| format!("{{ name = 'x', at = '{at}', runs = '1m', expect = {{ start = '{at}' }} }}");
    check_with(FOUR, TAGGED, HOLD);
    for at in ["0s", "10m", "20m"] {
        check_with(FOUR, &format!("{}, {TAGGED}", other(at)), HOLD);
        check_with(FOUR, &format!("{TAGGED}, {}", other(at)), HOLD);
        let both = TAGGED.replace("['10m', '70m']", "'70m'");
        check_with(FOUR, &format!("{}, {both}", other(at)), &HOLD.replace("[2]", ""));
    }
}

#[test]
fn a_tag_that_is_gone_or_twice_there_is_an_error() {
    for (jobs, saying) in [
        (TAGGED.replace("tag = 'mine',", ""), "no job has the tag `mine`"),
        (format!("{TAGGED}, {TAGGED}"), "two jobs have the tag `mine`"),
        ("{ tag = 'mine', runs = '1m' }".into(), "has no copy 2"),
        (TAGGED.replace("'mine'", "'12'"), "a `tag` is a letter"),
    ] {
        let text = format!("{FOUR}\njobs = [{jobs}]\nactions = [{HOLD}]");
        let error = Scenario::read(&ScenarioSource::new("lab", &text)).unwrap_err();
        assert!(error.message.contains(saying), "{error}");
    }
}
