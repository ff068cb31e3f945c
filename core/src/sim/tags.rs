//! A job's `tag`, by which an action finds it whatever other jobs come and go.
//!
//! A name, and a number among the jobs of that name, hold only for one list of jobs. So a tag is
//! turned into those each time that the scenario is read.

use super::scenario::{Scenario, SimJob};
use super::tables::split_copy;
use crate::prelude::*;
use crate::words::suggestion;

/// For each tag, its position in the scenario's jobs.
#[derive(Default)]
pub(super) struct Tags(BTreeMap<String, usize>);

impl Tags {
    pub fn add(&mut self, tag: String, entry: usize) -> Result<(), String> {
        if !is_tag(&tag) {
            return Err("a `tag` is a letter, and then letters, digits, - or _".into());
        }
        match self.0.insert(tag.clone(), entry) {
            Some(_) => Err(format!("two jobs have the tag `{tag}`; take it out of one")),
            None => Ok(()),
        }
    }

    /// `#tag` or `#tag[2]` as names such as `train[5]`. Any other text stays as it is.
    pub fn resolve(&self, text: String, jobs: &[SimJob]) -> Result<Vec<String>, String> {
        let (stem, copy) = split_copy(&text).map_or((&*text, None), |(stem, n)| (stem, Some(n)));
        let tag = stem.strip_prefix('#').filter(|tag| is_tag(tag));
        let Some(tag) = tag.filter(|_| jobs.iter().all(|job| job.name() != stem)) else {
            return Ok(vec![text]);
        };
        let Some(&entry) = self.0.get(tag) else {
            let near = suggestion(tag, self.0.keys().map(String::as_str));
            return Err(format!(
                "no job has the tag `{tag}`{near}; if that job is gone, take out this action too"
            ));
        };
        let (name, size) = (jobs[entry].name(), jobs[entry].size());
        let all = namesakes(jobs, name);
        let earlier = all.iter().take_while(|&&other| other != entry);
        let earlier: u64 = earlier.map(|&other| jobs[other].size()).sum();
        let numbered = |copy: u64| format!("{name}[{}]", earlier + copy);
        match copy.map(|copy| copy as u64) {
            Some(copy) if copy > size => Err(format!("`{stem}` has no copy {copy}, only {size}")),
            Some(copy) => Ok(vec![numbered(copy)]),
            None if all.len() == 1 => Ok(vec![name.into()]),
            None => Ok((1..=size).map(numbered).collect()),
        }
    }
}

fn is_tag(text: &str) -> bool {
    text.starts_with(char::is_alphabetic)
        && text.chars().all(|c| c.is_alphanumeric() || "-_".contains(c))
}

/// The entries with this name, in the order of their submission.
fn namesakes(jobs: &[SimJob], name: &str) -> Vec<usize> {
    let mut all: Vec<usize> = (0..jobs.len()).filter(|&at| jobs[at].name() == name).collect();
    all.sort_by_key(|&at| jobs[at].at);
    all
}

impl Scenario {
    /// For a timeline's handle, the position of the job's table, and which of that table's jobs it
    /// is, from 1, if there are several.
    pub fn table_of(&self, handle: &str) -> Option<(usize, Option<u64>)> {
        let is_name = self.jobs.iter().any(|job| job.name() == handle);
        let (name, nth) = split_copy(handle).filter(|_| !is_name).unwrap_or((handle, 1));
        let mut nth = nth as u64;
        for entry in namesakes(&self.jobs, name) {
            let size = self.jobs[entry].size();
            if nth <= size {
                return Some((entry, (size > 1).then_some(nth)));
            }
            nth -= size;
        }
        None
    }
}
