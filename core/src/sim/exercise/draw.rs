//! An exercise's machines and jobs, drawn at random. Every time is a multiple of ten minutes.

use super::Topic;
use crate::prelude::*;
use crate::sim::generate::Random;
use crate::units::Span;

/// The GPUs that one user may hold, in an exercise on caps.
pub(super) const CAP: u64 = 2;
const NAMES: [&str; 6] = ["A", "B", "C", "D", "E", "F"];
const USERS: [&str; 3] = ["ann", "bo", "cy"];

pub(super) struct Problem {
    pub machines: Vec<Machine>,
    /// In the order of their arrival.
    pub jobs: Vec<DrawnJob>,
}

pub(super) struct Machine {
    pub name: &'static str,
    pub gpus: u64,
    pub vram_gib: u64,
}

pub(super) struct DrawnJob {
    pub name: &'static str,
    pub user: &'static str,
    pub at: Span,
    pub gpus: u64,
    pub vram_gib: u64,
    pub limit: Span,
    pub runs: Span,
}

fn tens_of_minutes(count: u64) -> Span {
    Span::from_secs(count * 600)
}

impl Problem {
    /// `None` if the rules that a student is told would not settle the order of these jobs.
    /// What a seed gives depends on the order of the draws.
    pub fn draw(topic: Topic, random: &mut Random) -> Option<Problem> {
        let one = |gpus| vec![Machine { name: "ws1", gpus, vram_gib: 24 }];
        let machines = match topic {
            Topic::FairShare => one(1),
            Topic::Caps => one(random.between(4, 5)),
            Topic::Fifo | Topic::Easy | Topic::Conservative => one(random.between(4, 8)),
            Topic::BestFit => {
                let sizes = random.pick(&[[80, 24, 48], [48, 80, 24], [80, 48, 24], [48, 24, 80]]);
                let named = ["ws1", "ws2", "ws3"].into_iter().zip(sizes);
                named.map(|(name, vram_gib)| Machine { name, gpus: 1, vram_gib }).collect()
            }
        };
        let max_gpus = if topic == Topic::Caps { CAP } else { machines[0].gpus };
        let count = if matches!(topic, Topic::Fifo | Topic::Easy) { 5 } else { 6 };
        let (mut jobs, mut at) = (Vec::new(), 0);
        for name in NAMES.into_iter().take(count) {
            let runs = random.between(3, 18);
            let spare = if topic.has_limits() { random.pick(&[0, 0, 3, 6]) } else { 0 };
            jobs.push(DrawnJob {
                name,
                user: random.pick(&USERS),
                at: tens_of_minutes(at),
                gpus: random.between(1, max_gpus),
                vram_gib: random.pick(&[12, 16, 20, 32, 40, 64]),
                limit: tens_of_minutes(runs + spare),
                runs: tens_of_minutes(runs),
            });
            at += random.between(1, 3);
        }
        let problem = Problem { machines, jobs };
        (topic != Topic::FairShare || !problem.users_can_tie()).then_some(problem)
    }

    /// Whether two users can come to have run for equally long.
    fn users_can_tie(&self) -> bool {
        let totals = (0..self.jobs.len()).map(|last| {
            let own = self.jobs[..=last].iter().filter(|job| job.user == self.jobs[last].user);
            own.map(|job| job.runs.0).sum()
        });
        let totals: Vec<u64> = totals.collect();
        (1..totals.len()).any(|nth| totals[..nth].contains(&totals[nth]))
    }

    pub fn scenario(&self, topic: Topic, settings: &str) -> String {
        let mut text =
            format!("title = \"{}: an exercise\"\n\n[scheduler]\n{settings}", topic.title());
        for Machine { name, gpus, vram_gib } in &self.machines {
            text += &format!(
                "\n[nodes.{name}]\ngpus = [{{ type = \"gpu\", vram = \"{vram_gib}G\", count = {gpus} }}]\n"
            );
        }
        for DrawnJob { name, user, at, gpus, vram_gib, limit, runs } in &self.jobs {
            text += &format!(
                "\n[[jobs]]\nname = \"{name}\"\nuser = \"{user}\"\nat = \"{at}\"\ngpus = {gpus}\n\
                 time = \"{limit}\"\nruns = \"{runs}\"\n"
            );
            if topic == Topic::BestFit {
                text += &format!("vram = \"{vram_gib}G\"\n");
            }
        }
        text
    }

    /// The jobs under their headings, in only the columns that matter to the topic.
    pub fn table(&self, topic: Topic) -> Vec<Vec<String>> {
        let shown = [
            true,
            matches!(topic, Topic::FairShare | Topic::Caps),
            true,
            !matches!(topic, Topic::FairShare | Topic::BestFit),
            topic == Topic::BestFit,
            topic.has_limits(),
            true,
        ];
        let row = |cells: [&dyn Display; 7]| -> Vec<String> {
            (0..cells.len()).filter(|&nth| shown[nth]).map(|nth| cells[nth].to_string()).collect()
        };
        let mut rows =
            vec![row([&"Job", &"User", &"Arrives", &"GPUs", &"Memory", &"Limit", &"Takes"])];
        for DrawnJob { name, user, at, gpus, vram_gib, limit, runs } in &self.jobs {
            rows.push(row([name, user, at, gpus, &format!("{vram_gib}G"), limit, runs]));
        }
        rows
    }
}

impl Topic {
    /// Whether time limits matter, and may be longer than the work.
    fn has_limits(self) -> bool {
        matches!(self, Topic::Easy | Topic::Conservative)
    }
}
