//! The column that tells a user's jobs apart: a task's parameters, or the arguments in which a job
//! differs from the others of its name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use rota_core::job::Job;
use rota_core::words::printable;

use super::table::Remark;
use crate::payload::shell_words;
use crate::payload::sweep::{LINE_KEY, Params};
use crate::payload::wrapper::unwrapped;
use crate::wire::{Invocation, Invocations};

/// `lr=1e-3 seed=1`, or the line of a task of `--each`.
pub fn params(params: &Params) -> String {
    if let Some(line) = line_of(params) {
        return printable(line);
    }
    let pairs = params.iter().map(|(key, value)| format!("{key}={}", shell_words(&[value])));
    printable(&pairs.collect::<Vec<_>>().join(" "))
}

fn line_of(params: &Params) -> Option<&str> {
    match &params[..] {
        [(key, line)] if key == LINE_KEY => Some(line),
        _ => None,
    }
}

/// A remark for each row, given its first job and whether it stands for several.
pub fn remarks(rows: &[(&Job, bool)], known: &Invocations) -> Vec<Remark> {
    let mut remarks = vec![Remark::default(); rows.len()];
    let mut namesakes: BTreeMap<_, Vec<(usize, Vec<String>)>> = BTreeMap::new();
    for (row, &(job, is_several)) in rows.iter().enumerate() {
        let Some(invocation) = known.get(&job.id) else { continue };
        let given = &invocation.params;
        let is_grid = !given.is_empty() && line_of(given).is_none();
        if is_several && !given.is_empty() {
            remarks[row] = Remark::aside(params(given) + ", …");
        } else if is_grid {
            let values: Vec<_> = given.iter().map(|(_, value)| value).collect();
            remarks[row] = Remark::needed([params(given), params(given), shell_words(&values)]);
        } else {
            let words = words(invocation);
            remarks[row] = if given.is_empty() {
                let is_name = |word: &&str| Path::new(word).ends_with(&*job.spec.name);
                let program = words.iter().position(is_name).unwrap_or(0);
                Remark::aside(words.get(program + 1..).unwrap_or_default().join(" "))
            } else {
                Remark::needed([(); 3].map(|()| params(given)))
            };
            let group = namesakes.entry((&job.spec.user, &job.spec.name)).or_default();
            group.push((row, options(&words)));
        }
    }
    for group in namesakes.values() {
        let mut users: BTreeMap<&String, usize> = BTreeMap::new();
        for option in group.iter().flat_map(|(_, options)| BTreeSet::from_iter(options)) {
            *users.entry(option).or_default() += 1;
        }
        if users.values().all(|&count| count == group.len()) {
            continue;
        }
        let users = &users;
        for (row, options) in group {
            let of_at_most = |most| options.iter().filter(move |option| users[option] <= most);
            let differing: Vec<&str> = of_at_most(group.len() - 1).map(|one| &**one).collect();
            // One odd job must not make all the others show what they have in common.
            let rare: Vec<&str> = of_at_most(group.len() / 2).map(|one| &**one).collect();
            let values: Vec<&str> =
                rare.iter().map(|one| one.rsplit([' ', '=']).next().unwrap_or(one)).collect();
            remarks[*row] = Remark::needed([differing, rare, values].map(|all| all.join(" ")));
        }
    }
    remarks
}

/// The words of the command, and of any shell text in it.
fn words(Invocation { params, words }: &Invocation) -> Vec<&str> {
    let texts = line_of(params).into_iter().chain(unwrapped(words).iter().map(|word| &**word));
    texts.flat_map(str::split_whitespace).collect()
}

/// The words, with each option joined to the value that follows it.
fn options(words: &[&str]) -> Vec<String> {
    let is_option = |word: &str| word.starts_with('-') && word.parse::<f64>().is_err();
    let belong = |a: &&str, b: &&str| is_option(a) && !a.contains('=') && !is_option(b);
    words.chunk_by(belong).map(|option| option.join(" ")).collect()
}
