//! Several jobs, as people name them in a command.

use super::{ArraySpec, Job, JobRef};
use crate::prelude::*;
use crate::text::split_outside_brackets;

/// `12` or `12_3`; or some tasks of an array, as in `12_[4-10]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobSet {
    pub job: JobRef,
    pub tasks: Option<ArraySpec>,
}

/// Sets with commas between them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobList(pub Vec<JobSet>);

impl JobSet {
    /// The parts of a record of `self.job` that belong to the set.
    pub fn within(&self, record: Job) -> Vec<Job> {
        let Some(wanted) = &self.tasks else { return vec![record] };
        let Some(task) = record.task.filter(|task| task.array == self.job.id) else {
            return Vec::new();
        };
        let offsets: Vec<u32> = (0..record.count)
            .filter(|&offset| wanted.contains(task.advanced(offset).index))
            .collect();
        let stretches = offsets.chunk_by(|one, next| one + 1 == *next);
        stretches.map(|stretch| record.slice(stretch[0], stretch.len() as u32)).collect()
    }
}

impl From<JobRef> for JobSet {
    fn from(job: JobRef) -> JobSet {
        JobSet { job, tasks: None }
    }
}

impl Display for JobSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.job)?;
        self.tasks.as_ref().map_or(Ok(()), |tasks| write!(f, "_[{tasks}]"))
    }
}

impl FromStr for JobSet {
    type Err = String;

    fn from_str(text: &str) -> Result<JobSet, String> {
        let Some((array, list)) = text.strip_suffix(']').and_then(|open| open.split_once("_["))
        else {
            return text.parse::<JobRef>().map(Into::into);
        };
        match array.parse()? {
            job @ JobRef { index: None, .. } => Ok(JobSet { job, tasks: Some(list.parse()?) }),
            _ => Err(format!("`{text}` names tasks of a task; write 12_[4-10]")),
        }
    }
}

impl FromStr for JobList {
    type Err = String;

    fn from_str(text: &str) -> Result<JobList, String> {
        let sets: Vec<JobSet> =
            split_outside_brackets(text).map(str::parse).collect::<Result<_, _>>()?;
        for pair in sets.windows(2) {
            if let (Some(index), JobSet { job: JobRef { id, index: None }, tasks: None }) =
                (pair[0].job.index, &pair[1])
            {
                let array = pair[0].job.id;
                return Err(format!(
                    "write {array}_[{index},{id}] for those tasks, or {array}_{index} {id} for one task and job {id}"
                ));
            }
        }
        Ok(JobList(sets))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<String>, String> {
        text.parse::<JobList>().map(|list| list.0.iter().map(ToString::to_string).collect())
    }

    #[test]
    fn commas_part_jobs_outside_brackets_and_tasks_inside() {
        assert_eq!(read("1,2_[0-4:2,7%2],3_1,3_2").unwrap(), ["1", "2_[0-4:2,7%2]", "3_1", "3_2"]);
        for text in ["2_0,1", "5,2_0,1", "2_[", "2_[]", "2_1_[3]", "2_0-3", "1,"] {
            assert!(read(text).is_err(), "{text}");
        }
    }
}
