//! Made-up workloads that look like a lab's. One preset, seed and size always give the same
//! scenario, on every platform.

use super::scenario::{SimJob, Work};
use super::write::write_job;
use crate::config::{File, Resource, Source, is_group};
use crate::job::{Gpus, JobOptions, WHOLE_CARD};
use crate::prelude::*;
use crate::text::plain_lines;
use crate::units::{Mib, Span, Time, TimeLimit, Vram};
use crate::words::worded_enum;

const MAX_JOBS: u32 = 200_000;
const MINUTE: u64 = 60;
const HOUR: u64 = 3600;

const LAB: &str = r#"[nodes."ws[1-2]"]
gpus = [{ type = "rtx4090", vram = "24G", count = 4 }]

[nodes.ws3]
gpus = [{ type = "a6000", vram = "48G", count = 2 }]

[nodes.big]
gpus = [{ type = "a100", vram = "80G", count = 4 }]

[accounts.vision]
users = ["ann", "bo", "cora"]
coordinators = ["cora"]

[accounts.speech]
users = ["dev", "eli"]

[accounts.robots]
users = ["fay"]
"#;
/// The people of a lab whose rules name none.
const USERS: [&str; 6] = ["ann", "bo", "cora", "dev", "eli", "fay"];
/// The time limits that people round up to.
const LIMITS: [u64; 10] = [
    15 * MINUTE,
    30 * MINUTE,
    HOUR,
    2 * HOUR,
    4 * HOUR,
    8 * HOUR,
    12 * HOUR,
    24 * HOUR,
    48 * HOUR,
    72 * HOUR,
];

worded_enum!(Preset { Lab = "lab", Sweeps = "sweeps", Deadline = "deadline", Trainings = "trainings" });

/// SplitMix64, written out here so that no library's update changes what a seed gives.
pub(super) struct Random(pub u64);

/// What a lab's rules say about the jobs that its people would submit.
struct Lab {
    people: Vec<Name>,
    /// For each node, the memory of each card, in whole G.
    nodes: Vec<Vec<u64>>,
    /// The tightest caps that anyone has. The time is in seconds.
    max_gpus: u64,
    max_time: u64,
}

impl Lab {
    fn read(source: &Source) -> Result<Lab, String> {
        let config = source.read::<File>().and_then(|file| file.config(source, true));
        let config = config.map_err(|error| error.to_string())?;
        let mut people: Vec<Name> =
            config.accounts.defaults.keys().filter(|name| !is_group(name)).cloned().collect();
        if people.is_empty() {
            people = USERS.map(Name::from).into();
        }
        let machines = config.nodes.values().flat_map(|node| &node.simulated);
        let nodes = machines.map(|node| {
            node.cards
                .iter()
                .map(|card| card.vram.sold_as().unwrap_or(card.vram).0 / 1024)
                .collect()
        });
        let tightest = |resource: Resource, unit: u64| {
            let limits = config.limits.iter().filter(|limit| limit.resource == resource);
            let bounds = limits.flat_map(|limit| limit.usual.iter().chain(limit.except.values()));
            let caps = bounds.filter_map(|bound| Some(bound.max? / unit)).filter(|&cap| cap > 0);
            caps.min().unwrap_or(u32::MAX.into())
        };
        let lab = Lab {
            people,
            nodes: nodes.collect(),
            max_gpus: tightest(Resource::Gpus, WHOLE_CARD),
            max_time: tightest(Resource::Time, 1000),
        };
        if lab.cards() == 0 {
            return Err("the lab has no cards to make jobs for; give a machine its `gpus`".into());
        }
        Ok(lab)
    }

    fn cards(&self) -> u64 {
        self.nodes.iter().map(|cards| cards.len() as u64).sum()
    }

    /// The request, cut down to what one of the machines has and the caps allow.
    fn fitted(&self, gpus: u32, vram: u64) -> (u32, u64) {
        let vram = vram.min(self.nodes.iter().flatten().copied().max().unwrap_or(0));
        let suitable = |cards: &Vec<u64>| cards.iter().filter(|&&size| size >= vram).count() as u64;
        let most = self.nodes.iter().map(suitable).max().unwrap_or(1).min(self.max_gpus);
        (u64::from(gpus).min(most) as u32, vram)
    }
}

impl Preset {
    pub fn about(self) -> &'static str {
        match self {
            Preset::Lab => "Ordinary days: quick tests, sweeps and a few trainings",
            Preset::Sweeps => {
                "Large parameter sweeps, with other people's quick tests between them"
            }
            Preset::Deadline => "A quiet time, then a rush before a paper is due",
            Preset::Trainings => {
                "Long trainings on several cards, and small jobs that look for gaps"
            }
        }
    }

    /// A scenario with this many jobs, in a made-up lab.
    pub fn generate(self, seed: u32, size: u32) -> Result<String, String> {
        self.generate_for("the made-up lab", LAB, seed, size)
    }

    /// A scenario with these rules, and jobs of their people that suit their machines and caps.
    pub fn generate_for(
        self,
        name: &str,
        rules: &str,
        seed: u32,
        size: u32,
    ) -> Result<String, String> {
        if !(1..=MAX_JOBS).contains(&size) {
            return Err(format!("a generated workload has 1 to {MAX_JOBS} jobs"));
        }
        let lab = Lab::read(&Source::new(name, rules))?;
        let rules = plain_lines(rules);
        let mut text =
            format!("title = \"{} (seed {seed})\"\n\n{}\n\n", self.about(), rules.trim());
        let mut random = Random(seed.into());
        let (mut now, mut made) = (0, 0);
        for serial in 1.. {
            if made == size {
                break;
            }
            let mut job = self.submission(&lab, &mut random, size - made, size);
            job.at = Time(0) + Span::from_secs(now / MINUTE * MINUTE);
            job.options.name = Some(format!("{}-{serial}", job.name()));
            write_job(&mut text, &job, &job.options);
            made += job.count;
            // The gap that follows a submission goes by its work, which holds the load steady.
            let gpus = job.options.gpus.as_ref().map_or(1, |gpus| u64::from(gpus.count));
            let work = job.work.iter().map(|work| work.runs.secs()).sum::<u64>() * gpus;
            now += random.between(0, 2 * work * 100 / (lab.cards() * self.load(made, size)));
        }
        Ok(text)
    }

    /// The work that comes in, in percent of what the cards can do. A rush has a few hundred jobs.
    fn load(self, made: u32, size: u32) -> u64 {
        let round = size.min(400);
        match self {
            Preset::Deadline if made % round * 2 >= round => 250,
            Preset::Deadline => 40,
            Preset::Trainings => 70,
            Preset::Lab | Preset::Sweeps => 75,
        }
    }

    fn submission(self, lab: &Lab, random: &mut Random, left: u32, size: u32) -> SimJob {
        let (percent_sweeps, percent_trainings, max_sweep_size) = match self {
            Preset::Lab => (12, 14, 24),
            Preset::Sweeps => (20, 0, 80),
            Preset::Deadline => (15, 12, 20),
            Preset::Trainings => (0, 40, 0),
        };
        // What a seed gives depends on the order of these draws.
        let kind = random.between(0, 99);
        let people = lab.people.len();
        let mut user = random.between(0, people as u64 - 1) as usize;
        let (name, gpus, vram, usual);
        let mut count = 1;
        if kind < percent_sweeps {
            if self == Preset::Sweeps {
                user = random.pick(&[1, 3]) % people;
            }
            name = "sweep";
            count = random.between(4, max_sweep_size.min(u64::from(size) / 4).max(4));
            count = count.min(left.into());
            gpus = 1;
            vram = random.pick(&[12, 16, 24]);
            usual = random.between(20 * MINUTE, 2 * HOUR);
        } else if kind < percent_sweeps + percent_trainings {
            name = "train";
            gpus = random.pick(&[1, 2, 2, 4]);
            vram = random.pick(&[24, 24, 40, 80]);
            usual = random.between(3 * HOUR, 20 * HOUR);
        } else {
            name = random.pick(&["test", "eval"]);
            gpus = 1;
            vram = random.pick(&[8, 16, 24, 40]);
            usual = random.between(5 * MINUTE, HOUR);
        }
        let (gpus, vram) = lab.fitted(gpus, vram);
        let usual = usual.min(lab.max_time * 3 / 4);
        let wanted = usual * random.between(13, 30) / 10;
        let limit = LIMITS.into_iter().find(|&limit| limit >= wanted).unwrap_or(wanted);
        let limit = limit.min(lab.max_time);
        let work = (0..count).map(|_| Work {
            runs: Span::from_secs(usual * random.between(75, 125) / 100 / MINUTE * MINUTE),
            ..Work::default()
        });
        let options = JobOptions {
            name: Some(name.into()),
            gpus: Some(Gpus { count: gpus, kind: None }),
            vram: Some(Vram { size: Mib(vram * 1024), whole_gib: true }),
            time: Some(TimeLimit(Some(Span::from_secs(limit)))),
            ..JobOptions::default()
        };
        SimJob {
            user: lab.people[user].clone(),
            work: work.collect(),
            count: count as u32,
            options,
            ..SimJob::default()
        }
    }
}

impl Random {
    pub fn between(&mut self, low: u64, high: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        low + (mixed ^ (mixed >> 31)) % (high - low + 1)
    }

    pub fn pick<T: Copy>(&mut self, among: &[T]) -> T {
        among[self.between(0, among.len() as u64 - 1) as usize]
    }
}
