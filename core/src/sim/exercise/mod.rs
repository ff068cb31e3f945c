//! Exercises to work by hand: "when does job D start?", with other numbers for each seed.
//!
//! `draw` makes up the jobs, the scheduler runs them, and `solution` retells that run. A student's
//! page and a teacher's command must get the same exercise, so a seed's numbers never change.

mod draw;
mod solution;

use super::ScenarioSource;
use super::generate::Random;
use super::report::Simulation;
use super::scenario::Scenario;
use crate::prelude::*;
use crate::text::fnv1a;
use crate::units::{Span, Time};
use crate::words::{listed, worded_enum};
use draw::{CAP, Problem};

/// One draw in twenty is worth asking, at the least, so a seed never needs this many.
const MAX_DRAWS: usize = 2000;

worded_enum! {
    /// The rule that an exercise is about.
    Topic {
        Fifo = "fifo",
        Easy = "easy",
        Conservative = "conservative",
        BestFit = "best-fit",
        FairShare = "fair-share",
        Caps = "caps",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Exercise {
    pub title: &'static str,
    /// All that one must know to work it, in paragraphs.
    pub rules: Vec<String>,
    /// A table of the jobs, with its headings first.
    pub jobs: Vec<Vec<String>>,
    pub question: String,
    /// The jobs and rules, as the scheduler ran them.
    pub scenario: String,
    /// A hash of the scenario and the question, by which an answer names its exercise.
    pub numbers: String,
    /// In seconds from the start.
    pub answer: u64,
    /// For each instant up to the answer, its time and then sentences on what happens.
    pub steps: Vec<Vec<String>>,
    /// The answer in a sentence, and what it would be under another rule.
    pub conclusion: String,
}

impl Topic {
    pub fn title(self) -> &'static str {
        match self {
            Topic::Fifo => "First come, first served",
            Topic::Easy => "EASY backfill",
            Topic::Conservative => "Conservative backfill",
            Topic::BestFit => "Best fit",
            Topic::FairShare => "Fair share",
            Topic::Caps => "A cap on each user",
        }
    }

    /// The topic's rule as a student is told it.
    fn rule(self) -> String {
        let in_order = "The scheduler goes through the waiting jobs in the order of their arrival";
        let limits = "The scheduler does not know how long a job takes, so it plans as if each \
                      runs to its time limit. It plans afresh whenever a job arrives or ends.";
        match self {
            Topic::Fifo => format!(
                "{in_order} (FIFO: first in, first out), and starts each that fits. There is no \
                 backfill: no job may pass one that waits for GPUs."
            ),
            Topic::Easy => format!(
                "{in_order}, and starts each that fits. Under EASY backfill, the first job that \
                 does not fit reserves the earliest time at which enough GPUs will be free. A \
                 later job may start at once if it fits, and either its limit ends by that time \
                 or it leaves enough GPUs for the reservation. {limits}"
            ),
            Topic::Conservative => format!(
                "{in_order}. Under conservative backfill, each gets the earliest start at which \
                 it can have its GPUs for its whole time limit, without delaying any job before \
                 it. If that is now, it starts, and otherwise it reserves that time. {limits}"
            ),
            Topic::BestFit => format!(
                "{in_order}. By best fit, each gets the smallest free GPU that has enough memory, \
                 and has it to itself. No job may pass one that waits."
            ),
            Topic::FairShare => "Under fair share, a free GPU goes to the waiting user whose jobs \
                 have run for the least time so far, and to that user's earliest job. Between users \
                 who have used nothing, the earlier job goes first. Past use does not fade here."
                .into(),
            Topic::Caps => format!(
                "Each user may hold at most {CAP} GPUs at once. {in_order}, and starts each that \
                 fits. It skips a job that would take its user over the cap, but no job may pass \
                 one that waits only for free GPUs."
            ),
        }
    }

    /// The settings of the topic, and those of the rule that it is most easily mistaken for.
    fn settings(self) -> [&'static str; 2] {
        const NONE: &str = "order = \"fifo\"\nbackfill = \"none\"\n";
        const EASY: &str = "order = \"fifo\"\nbackfill = \"easy\"\n";
        match self {
            Topic::Fifo => [NONE, EASY],
            Topic::Easy => [EASY, NONE],
            Topic::Conservative => ["order = \"fifo\"\nbackfill = \"conservative\"\n", EASY],
            Topic::BestFit => {
                [NONE, "order = \"fifo\"\nbackfill = \"none\"\nplacement = \"first-fit\"\n"]
            }
            Topic::FairShare => {
                ["order = \"fairshare\"\nbackfill = \"none\"\nhalf_life = \"3650d\"\n", NONE]
            }
            Topic::Caps => {
                ["order = \"fifo\"\nbackfill = \"none\"\n\n[limits]\nper_user.gpus = 2\n", NONE]
            }
        }
    }

    /// The second of `settings`, in words.
    fn contrast(self) -> &'static str {
        match self {
            Topic::Fifo | Topic::Conservative => "Under EASY backfill",
            Topic::Easy => "Without backfill",
            Topic::BestFit => "If each job took the first machine that suits it",
            Topic::FairShare => "In the order of arrival",
            Topic::Caps => "Without the cap",
        }
    }

    /// Draws jobs until one of them waits, and would start at another time under the other rule.
    /// So nobody gets the answer without knowing the topic.
    pub fn exercise(self, seed: &str) -> Exercise {
        let mut random = Random(fnv1a(format!("{self} {seed}").bytes()));
        let mut draws = (0..MAX_DRAWS).filter_map(|_| Problem::draw(self, &mut random));
        draws.find_map(|problem| self.ask_about(&problem)).expect("some draw is worth asking about")
    }

    fn ask_about(self, problem: &Problem) -> Option<Exercise> {
        let [scenario, other] = self.settings().map(|settings| problem.scenario(self, settings));
        let (simulation, other) = (run(&scenario), run(&other));
        // The first three jobs would make too short an exercise.
        let asked = (3..problem.jobs.len()).rfind(|&nth| {
            let start = start_of(&simulation, nth);
            start > problem.jobs[nth].at && start != start_of(&other, nth)
        })?;
        let (name, answer) = (problem.jobs[asked].name, start_of(&simulation, asked));
        let question = format!("When does job {name} start?");
        let timing = "Times count from 0. A job that ends frees its GPUs at that very moment.";
        Some(Exercise {
            title: self.title(),
            rules: vec![format!("{} {timing}", machines(problem)), self.rule()],
            jobs: problem.table(self),
            numbers: format!("{:016x}", fnv1a(scenario.bytes().chain(question.bytes()))),
            answer: answer.secs(),
            steps: solution::steps(self, problem, &simulation, answer),
            conclusion: format!(
                "Job {name} starts at {answer}. {}, it would start at {}.",
                self.contrast(),
                start_of(&other, asked)
            ),
            question,
            scenario,
        })
    }
}

fn run(scenario: &str) -> Simulation {
    let scenario = Scenario::read(&ScenarioSource::new("the exercise", scenario));
    scenario.expect("a drawn scenario is sound").run(|_, _| {})
}

/// Every drawn job fits the lab, so each runs once.
fn start_of(simulation: &Simulation, nth: usize) -> Span {
    simulation.jobs[nth].job.runs[0].start - Time(0)
}

fn machines(problem: &Problem) -> String {
    match &problem.machines[..] {
        [only] if only.gpus == 1 => "The lab has one GPU.".into(),
        [only] => format!("The lab has one machine with {} GPUs, all alike.", only.gpus),
        all => {
            let each = all.iter().map(|one| format!("{} with {}G", one.name, one.vram_gib));
            format!("The lab's machines have one GPU each: {} of memory.", listed(each))
        }
    }
}
