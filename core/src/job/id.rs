//! The ids of jobs and of their runs.

use crate::prelude::*;
use crate::text::split_optional;

/// An array takes one id for itself and the next ones for its tasks, in index order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct JobId(pub u64);

/// A job as people write it: `12` (a job, or a whole array) or `12_3` (one task).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobRef {
    pub id: JobId,
    pub index: Option<u32>,
}

/// One start of one job. The first attempt is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunId {
    pub job: JobId,
    pub attempt: u32,
}

impl JobId {
    pub(crate) fn plus(self, count: u32) -> JobId {
        JobId(self.0.saturating_add(count.into()))
    }

    /// The distance from an earlier id of the same array.
    pub(crate) fn since(self, earlier: JobId) -> u32 {
        (self.0 - earlier.0) as u32
    }
}

impl From<JobId> for JobRef {
    fn from(id: JobId) -> JobRef {
        JobRef { id, index: None }
    }
}

impl Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Display for JobRef {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.id)?;
        self.index.map_or(Ok(()), |index| write!(f, "_{index}"))
    }
}

impl FromStr for JobRef {
    type Err = String;

    fn from_str(text: &str) -> Result<JobRef, String> {
        let invalid = |_| {
            format!("`{text}` is not a job id; write 12, or 12_3 or 12_[4-10] for an array's tasks")
        };
        let (id, index) = split_optional(text, '_');
        Ok(JobRef {
            id: JobId(id.parse().map_err(invalid)?),
            index: index.map(str::parse).transpose().map_err(invalid)?,
        })
    }
}
