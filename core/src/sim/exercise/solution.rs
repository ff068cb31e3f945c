//! An exercise's worked solution. Each start, wait and reservation in it is read from the
//! scheduler's run; this module only adds the figures that a student would have written down.

use super::Topic;
use super::draw::{CAP, DrawnJob, Problem};
use crate::explain;
use crate::job::Run;
use crate::prelude::*;
use crate::sim::report::Simulation;
use crate::sim::runner::Runner;
use crate::units::{Span, Time};
use crate::words::{counted, listed};

/// A job, and what became of it.
struct Outcome<'a> {
    job: &'a DrawnJob,
    run: &'a Run,
    start: Span,
    end: Span,
    /// The start that the scheduler keeps for it at the present instant.
    reserved: Option<Span>,
    /// What was last said about its wait.
    told: String,
}

struct Instant<'a> {
    topic: Topic,
    problem: &'a Problem,
    now: Span,
    all: Vec<Outcome<'a>>,
}

pub(super) fn steps(
    topic: Topic,
    problem: &Problem,
    simulation: &Simulation,
    until: Span,
) -> Vec<Vec<String>> {
    let all = problem.jobs.iter().zip(&simulation.jobs).map(|(job, simulated)| {
        let run = &simulated.job.runs[0];
        let start = run.start - Time(0);
        let end = run.start + job.runs - Time(0);
        Outcome { job, run, start, end, reserved: None, told: String::new() }
    });
    let mut instant = Instant { topic, problem, now: Span::ZERO, all: all.collect() };
    let (mut runner, mut steps) = (Runner::new(&simulation.scenario), Vec::new());
    while runner.step(Time(0) + until) {
        instant.now = runner.now - Time(0);
        let reserved = explain::survey(&runner.state, runner.now).reserved;
        for (one, simulated) in instant.all.iter_mut().zip(&simulation.jobs) {
            let own = reserved.iter().find(|reserved| reserved.job == simulated.job.id);
            one.reserved = own.and_then(|own| Some(own.start.time()? - Time(0)));
        }
        steps.extend(instant.step());
    }
    steps
}

fn are(count: u64) -> &'static str {
    if count == 1 { "is" } else { "are" }
}

impl Instant<'_> {
    /// The time and its sentences, unless nothing ends or arrives then.
    fn step(&mut self) -> Option<Vec<String>> {
        let now = self.now;
        let mut events = Vec::new();
        for Outcome { job, .. } in self.all.iter().filter(|one| one.end == now) {
            let early = if job.runs < job.limit { ", before its limit" } else { "" };
            events.push(format!("{} ends{early}.", job.name));
        }
        for one in self.all.iter().filter(|one| one.job.at == now) {
            events.push(format!("{} arrives.", one.job.name));
        }
        if events.is_empty() {
            return None;
        }
        let mut step = vec![now.to_string(), events.join(" ")];
        if self.topic == Topic::FairShare {
            step.extend(self.turn());
            return Some(step);
        }
        let mut unchanged = Vec::new();
        for nth in 0..self.all.len() {
            let Outcome { job, start, .. } = self.all[nth];
            if start == now {
                step.push(self.start(nth));
            } else if job.at <= now && now < start {
                let wait = self.wait(nth);
                if wait == self.all[nth].told {
                    unchanged.push(job.name);
                } else {
                    step.push(wait.clone());
                    self.all[nth].told = wait;
                }
            }
        }
        if !unchanged.is_empty() {
            step.push(format!("Nothing changes for {}.", listed(unchanged)));
        }
        Some(step)
    }

    /// The jobs that hold GPUs when the scheduler comes to the job at `nth`.
    fn running(&self, nth: usize) -> Vec<&Outcome<'_>> {
        let has_started = |at: usize, start| start < self.now || (start == self.now && at < nth);
        let all = self.all.iter().enumerate();
        let running = all.filter(|(at, one)| has_started(*at, one.start) && self.now < one.end);
        running.map(|(_, one)| one).collect()
    }

    fn free(&self, nth: usize) -> u64 {
        let total: u64 = self.problem.machines.iter().map(|machine| machine.gpus).sum();
        total - self.running(nth).iter().map(|one| one.job.gpus).sum::<u64>()
    }

    /// The GPUs that the job's user holds, if with its own they would be too many.
    fn over_cap(&self, nth: usize) -> Option<u64> {
        let job = self.all[nth].job;
        let own = self.running(nth).into_iter().filter(|one| one.job.user == job.user);
        let held = own.map(|one| one.job.gpus).sum();
        (self.topic == Topic::Caps && held + job.gpus > CAP).then_some(held)
    }

    /// The reservations of earlier jobs that begin before the job's limit would end, if it started
    /// now. They read as `B at 4h`.
    fn reservations_met(&self, nth: usize) -> String {
        let end = self.limit_end(nth);
        let met = self.all[..nth].iter().filter_map(|one| {
            let reserved = one.reserved.filter(|&reserved| reserved < end)?;
            Some(format!("{} at {reserved}", one.job.name))
        });
        listed(met)
    }

    fn limit_end(&self, nth: usize) -> Span {
        Span(self.now.0 + self.all[nth].job.limit.0)
    }

    fn start(&self, nth: usize) -> String {
        let Outcome { job, run, end, .. } = self.all[nth];
        let name = job.name;
        if self.topic == Topic::BestFit {
            let (node, size) = (&run.parts[0].node, job.vram_gib);
            return format!(
                "{name} starts on {node}, the smallest free GPU that has {size}G, and runs until {end}."
            );
        }
        let free = self.free(nth);
        let starts = format!("{name} starts with {} of {}", job.gpus, counted(free, "free GPU"));
        let next =
            self.all[..nth].iter().filter_map(|one| Some((one.reserved?, one.job.name))).min();
        let Some((reserved, first)) = next else {
            return format!("{starts}, and runs until {end}.");
        };
        let (limit_end, met) = (self.limit_end(nth), self.reservations_met(nth));
        let because = if met.is_empty() {
            format!("in time for {first} at {reserved}")
        } else {
            format!("but it leaves enough GPUs for {met}")
        };
        format!(
            "{starts}, ahead of its turn: its limit ends at {limit_end}, {because}. It runs until {end}."
        )
    }

    fn wait(&self, nth: usize) -> String {
        let Outcome { job, reserved, .. } = self.all[nth];
        let (name, free) = (job.name, self.free(nth));
        let waits = |&at: &usize| self.all[at].start > self.now && self.over_cap(at).is_none();
        let ahead = (0..nth).find(waits).map(|at| self.all[at].job.name);
        let has_backfill = matches!(self.topic, Topic::Easy | Topic::Conservative);
        let cause = match (self.over_cap(nth), ahead) {
            (Some(held), _) => format!(
                "{name} is skipped: {} holds {}, and {} more would be over the cap.",
                job.user,
                counted(held, "GPU"),
                job.gpus
            ),
            (_, Some(ahead)) if !has_backfill => format!("{name} may not pass {ahead}."),
            _ if self.topic == Topic::BestFit => {
                format!("{name} waits, since no free GPU has {}G.", job.vram_gib)
            }
            _ if job.gpus > free => {
                let (needs, have) = (counted(job.gpus, "GPU"), are(free));
                format!("{name} waits: it needs {needs}, and {free} {have} free.")
            }
            _ => format!(
                "{name} would fit, but its limit would end at {}, and it would leave too few GPUs \
                 for {}.",
                self.limit_end(nth),
                self.reservations_met(nth)
            ),
        };
        match reserved {
            Some(at) => format!("{cause} It reserves {at}, when {}.", self.releases(nth, at)),
            None => cause,
        }
    }

    /// Whose limits end at `at`, going by the starts and reservations that the job at `nth` meets.
    fn releases(&self, nth: usize, at: Span) -> String {
        let running = self.running(nth).into_iter().map(|one| (one.job, Some(one.start)));
        let planned = running.chain(self.all[..nth].iter().map(|one| (one.job, one.reserved)));
        let ending =
            planned.filter(|(job, start)| start.is_some_and(|s| s.0 + job.limit.0 == at.0));
        match &ending.map(|(job, _)| job.name).collect::<Vec<_>>()[..] {
            [one] => format!("the limit of {one} ends"),
            several => format!("the limits of {} end", listed(several)),
        }
    }

    /// Under fair share, who gets the one GPU.
    fn turn(&self) -> Option<String> {
        let now = self.now;
        let Outcome { job, end, .. } = self.all.iter().find(|one| one.start == now)?;
        let mut users = Vec::new();
        for one in self.all.iter().filter(|one| one.job.at <= now && now <= one.start) {
            if !users.contains(&one.job.user) {
                users.push(one.job.user);
            }
        }
        let starts = format!("{} starts, and runs until {end}.", job.name);
        if users.len() == 1 {
            return Some(format!("Only {} waits, so {starts}", job.user));
        }
        let used = users.iter().map(|&user| {
            let ended = self.all.iter().filter(|one| one.job.user == user && one.end <= now);
            match Span(ended.map(|one| one.job.runs.0).sum()) {
                Span::ZERO => format!("{user} has used nothing"),
                total => format!("{user} has used {total}"),
            }
        });
        Some(format!("Of those who wait, {}. It is {}'s turn: {starts}", listed(used), job.user))
    }
}
