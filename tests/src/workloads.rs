//! Scenarios under default settings in which nobody gives a time limit, and a lab with many rules.
//! Tests hold Rota to them, and benchmarks report their figures.

use crate::{Lab, Value};

pub const HOUR: u64 = 3600;
pub const DAY: u64 = 24 * HOUR;

const FOUR_CARDS: &str = "nodes.ws1.gpus = [{ type = 'a', vram = '24G', count = 4 }]";

/// The shapes of job in [`lab_with_rules`], as options.
pub const SHAPES: [&str; 6] = [
    "--gpus 1 --time 1h",
    "--gpus 1 --cpus 4 --time 4h",
    "--gpus 2 --time 2h",
    "--gpus 4 --time 8h",
    "--gpus 1 --vram 12G --share --time 3h",
    "--nodes 2 --gpus 4 --time 6h",
];
const USERS: u64 = 20;
const FIRST_UID: u64 = 62_000;

/// A number below `most` that looks random, and is the same in every run.
pub fn scattered(nth: u64, most: u64) -> u64 {
    let mixed = (nth + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ (mixed >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 33) % most
}

/// 24 cards on six nodes, twenty users in four accounts, three owners, a preempting QOS and a cap.
pub fn lab_with_rules() -> String {
    let account = |group: u64| {
        let users = (0..USERS).filter(|user| user % 4 == group);
        let users: Vec<String> = users.map(|user| (FIRST_UID + user).to_string()).collect();
        format!("accounts.g{group} = {{ users = {users:?}, qos = 'urgent' }}\n")
    };
    let cards = "gpus = [{ type = 'a', vram = '48G', count = 4 }]";
    format!(
        "nodes.'ws[1-6]' = {{ simulated = true, cpus = 32, {cards} }}
         qos.urgent.preempts = 'normal'
         limits.per_user.gpus = 6
         owners = [{{ account = 'g0', node = 'ws1' }}, {{ account = 'g1', node = 'ws2' }}, {{ account = 'g2', node = 'ws3', count = 2 }}]
         {}",
        (0..4).map(account).collect::<String>()
    )
}

/// The uid and the options of a job in that lab. One in ten is urgent.
pub fn job_with_rules(nth: u64) -> (u32, String) {
    let qos = if scattered(3 * nth, 10) == 0 { " --qos urgent" } else { "" };
    let shape = SHAPES[scattered(3 * nth + 1, 6) as usize];
    ((FIRST_UID + scattered(3 * nth + 2, USERS)) as u32, format!("{shape}{qos}"))
}

/// That lab as a scenario, with a job of up to an hour arriving every `gap` seconds.
pub fn scenario_with_rules(jobs: u64, gap: u64) -> String {
    let job = |nth: u64| {
        let (user, options) = job_with_rules(nth);
        let keys = options.split("--").skip(1).map(|option| match option.trim().split_once(' ') {
            Some((key, value)) if value.parse::<u32>().is_ok() => format!("{key} = {value}, "),
            Some((key, value)) => format!("{key} = '{value}', "),
            None => format!("{} = true, ", option.trim()),
        });
        let (at, runs) = (nth * gap, 600 + scattered(nth, 3000));
        format!(
            "{{ {}user = '{user}', at = '{at}s', runs = '{runs}s' }},\n",
            keys.collect::<String>()
        )
    };
    format!("{}jobs = [\n{}]", lab_with_rules(), (0..jobs).map(job).collect::<String>())
}

fn job(name: &str, user: &str, at: u64, gpus: u32, runs: u64) -> String {
    format!(
        "{{ name = '{name}', user = '{user}', at = '{at}s', gpus = {gpus}, runs = '{runs}s' }},\n"
    )
}

/// What a simulation's jobs did.
pub struct Schedule(Vec<Value>);

impl Schedule {
    fn of(rules: &str, jobs: impl IntoIterator<Item = String>) -> Schedule {
        let lab = Lab::idle("");
        lab.write("s.toml", format!("{rules}\njobs = [\n{}]", String::from_iter(jobs)));
        Schedule(lab.json("sim s.toml")["jobs"].as_array().unwrap().clone())
    }

    /// In seconds, for the jobs of this name.
    fn waits(&self, name: &str) -> Vec<u64> {
        let named = self.0.iter().filter(|job| job["name"] == name);
        let seconds = |value: &Value| value.as_u64().unwrap();
        named.map(|job| seconds(&job["runs"][0]["start"]) - seconds(&job["submit"])).collect()
    }
}

/// Ten-minute jobs come every two hours, behind a 14-day notebook and a waiting job of four cards.
/// Gives their mean wait, and how long after the notebook's end the large job starts.
pub fn behind_a_notebook() -> (u64, u64) {
    let quick = (1..200).map(|nth| job("quick", "cy", nth * 2 * HOUR, 1, 600));
    let first = [job("notebook", "ann", 0, 1, 14 * DAY), job("large", "bo", HOUR, 4, 6 * HOUR)];
    let schedule = Schedule::of(FOUR_CARDS, first.into_iter().chain(quick));
    let waits = schedule.waits("quick");
    (waits.iter().sum::<u64>() / waits.len() as u64, HOUR + schedule.waits("large")[0] - 14 * DAY)
}

/// The longest wait of a job of four cards, in a stream of one-card jobs of up to 8 hours that never
/// lets up. It tries one to three nodes, few users and a new one for every job, lengths that are
/// even and that mislead, and a large job whose user has used nothing or much.
pub fn in_an_endless_stream() -> u64 {
    let mut longest = 0;
    for case in 0..24 {
        let (nodes, users) = (1 + case % 3, [3, 10_000][case as usize / 3 % 2]);
        let length = |nth: u64| match case / 6 % 2 {
            0 => 60 + scattered(nth, 8 * HOUR - 60),
            _ if scattered(nth, 4) == 0 => 8 * HOUR,
            _ => 600,
        };
        let stream = (0..600 * nodes).map(|nth| {
            job("small", &format!("u{}", nth % users), 5 * DAY + nth * 1500 / nodes, 1, length(nth))
        });
        let past = (case >= 12).then(|| job("earlier", "bo", 0, 4, 5 * DAY));
        let large = job("large", "bo", 6 * DAY, 4, HOUR);
        let rules = FOUR_CARDS.replace("ws1", &format!("'ws[1-{nodes}]'"));
        let schedule = Schedule::of(&rules, stream.chain(past).chain([large]));
        longest = longest.max(schedule.waits("large")[0]);
    }
    longest
}

/// How many jobs of a week-old sweep of 1,500 start while a newcomer waits, at most. It tries
/// sweeps of one card and of two.
pub fn ahead_of_a_newcomer() -> usize {
    let each = [(1, 4), (2, 4), (2, 5)].map(|(gpus, cards)| {
        let sweep = (0..1500).map(|nth| job("sweep", "ann", 0, gpus, HOUR + scattered(nth, HOUR)));
        let newcomer = job("new", "bo", 7 * DAY + 7, gpus, HOUR);
        let rules = FOUR_CARDS.replace("count = 4", &format!("count = {cards}"));
        let schedule = Schedule::of(&rules, sweep.chain([newcomer]));
        let waiting = 7 * DAY + 7..7 * DAY + 7 + schedule.waits("new")[0];
        schedule.waits("sweep").iter().filter(|start| waiting.contains(start)).count()
    });
    each.into_iter().max().unwrap()
}

/// The wait of a job that needs its user's whole cap of four cards, while that user's own jobs of
/// two hours keep a quarter of the lab busy.
pub fn under_a_cap() -> u64 {
    let small = (0..200).map(|nth| job("small", "ann", nth * HOUR, 1, 2 * HOUR));
    let rules = FOUR_CARDS.replace("ws1", "'ws[1-2]'") + "\nlimits.per_user.gpus = 4";
    Schedule::of(&rules, small.chain([job("large", "ann", 90 * 60, 4, HOUR)])).waits("large")[0]
}
