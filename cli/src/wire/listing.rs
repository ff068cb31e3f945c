//! A long list of jobs. Most of a sweep's differ from the one before only in their ids and times.

use rota_core::explain::Reason;
use rota_core::job::{Job, JobId};
use rota_core::units::Time;
use rota_core::words::Name;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub job: Box<Job>,
    /// The job's position among the jobs that could start.
    pub turn: Option<u32>,
    pub is_idle: bool,
    pub reason: Option<Reason>,
    /// The reason as Slurm would give it.
    pub code: Option<Name>,
}

/// Each job, with the marks of those that follow it and are otherwise the same.
#[derive(Clone, Debug, Default)]
pub struct Listing(pub Vec<(Listed, Vec<Marks>)>);

#[derive(Clone, Copy, Debug)]
pub struct Marks {
    pub id: JobId,
    pub submit: Time,
    pub place: u64,
    pub placed: Time,
    pub turn: Option<u32>,
}

impl Marks {
    fn of(Listed { job, turn, .. }: &Listed) -> Marks {
        Marks { id: job.id, submit: job.submit, place: job.place, placed: job.placed, turn: *turn }
    }

    fn apply_to(self, listed: &mut Listed) {
        let job = &mut listed.job;
        Marks {
            id: job.id,
            submit: job.submit,
            place: job.place,
            placed: job.placed,
            turn: listed.turn,
        } = self;
    }
}

impl FromIterator<Listed> for Listing {
    fn from_iter<I: IntoIterator<Item = Listed>>(all: I) -> Listing {
        let mut runs: Vec<(Listed, Vec<Marks>)> = Vec::new();
        for mut listed in all {
            let marks = Marks::of(&listed);
            if let Some((first, later)) = runs.last_mut() {
                Marks::of(first).apply_to(&mut listed);
                if listed == *first {
                    later.push(marks);
                    continue;
                }
                marks.apply_to(&mut listed);
            }
            runs.push((listed, Vec::new()));
        }
        Listing(runs)
    }
}

impl Listing {
    pub fn unpack_into(self, all: &mut Vec<Listed>) {
        for (first, later) in self.0 {
            all.push(first.clone());
            all.extend(later.into_iter().map(|marks| {
                let mut listed = first.clone();
                marks.apply_to(&mut listed);
                listed
            }));
        }
    }
}
