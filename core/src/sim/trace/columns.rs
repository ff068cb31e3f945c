//! Finding a table's headings, and which column holds what.

use core::cmp::Reverse;

use super::rows;
use crate::prelude::*;
use crate::units::Span;
use crate::words::{listed, printable, worded_enum};

/// A title or notes may stand above the headings, for up to this many lines.
const MAX_TITLE_LINES: usize = 50;
const DELIMITERS: [u8; 4] = *b",;\t|";

worded_enum! {
    Field {
        Submit = "submit",
        Runs = "runs",
        Start = "start",
        End = "end",
        Begin = "begin",
        Gpus = "gpus",
        Cpus = "cpus",
        Nodes = "nodes",
        Vram = "vram",
        GpuType = "gpu_type",
        Mem = "mem",
        Tres = "tres",
        Gres = "gres",
        Time = "time",
        User = "user",
        Account = "account",
        Partition = "partition",
        Qos = "qos",
        Name = "name",
        Id = "id",
    }
}

/// The headings that a field goes by, best first, in lower case and with only letters and digits.
const HEADINGS: [(Field, &str); 20] = [
    (
        Field::Submit,
        "submit submittime submitted submittedtime submittedat submitdate submission submissiontime timestamp arrival arrivaltime at creationtime date",
    ),
    (Field::Runs, "runs duration runtime elapsedraw elapsed"),
    (Field::Start, "start starttime started startdate"),
    (Field::End, "end endtime ended enddate"),
    (Field::Begin, "eligible begin"),
    (Field::Gpus, "gpus numgpus ngpus gpu numgpu gpunum gpucount"),
    (Field::Cpus, "cpus alloccpus ncpus reqcpus numcpus cpu cpunum cores"),
    (Field::Nodes, "nodes nnodes allocnodes reqnodes numnodes nodenum"),
    (Field::Vram, "vram gpumem gpumemory"),
    (Field::GpuType, "gputype gpumodel"),
    (Field::Mem, "mem memory reqmem"),
    (Field::Tres, "alloctres reqtres tres"),
    (Field::Gres, "allocgres reqgres gres"),
    (Field::Time, "timelimit timelimitraw limit walltime time"),
    (
        Field::User,
        "user username userid uid users owner jobowner ownername ownerid submitter submittedby person people login loginname netid researcher student member requester requestedby creator createdby author runby launchedby startedby who email useremail",
    ),
    (Field::Account, "account project group vc cluster"),
    (Field::Partition, "partition queue"),
    (Field::Qos, "qos"),
    (Field::Name, "name jobname"),
    (Field::Id, "jobid jobidraw id job"),
];

/// Headings that only `sacct` prints.
const SACCT_HEADINGS: [&str; 7] =
    ["alloctres", "reqtres", "alloccpus", "reqcpus", "allocgres", "reqgres", "elapsedraw"];

/// The fields whose headings may end in a unit.
const WITH_UNITS: [Field; 7] =
    [Field::Submit, Field::Runs, Field::Start, Field::End, Field::Time, Field::Vram, Field::Mem];

/// Units that a heading may end in, in milliseconds or in M.
const UNITS: [(&str, u64); 7] = [
    ("ms millis milliseconds", 1),
    ("s sec secs seconds", 1000),
    ("m min mins minutes", 60_000),
    ("h hr hrs hours", 3_600_000),
    ("d day days", 86_400_000),
    ("mb mib", 1),
    ("g gb gib", 1024),
];

#[derive(Clone, Copy)]
pub(super) struct Column {
    pub at: usize,
    /// What a bare number counts, if the heading says.
    pub unit: Option<u64>,
}

pub(super) struct Header {
    pub delimiter: u8,
    pub line: usize,
    /// Where the rows below the headings begin in the text.
    pub offset: usize,
    pub headings: Vec<String>,
    pub columns: BTreeMap<Field, Column>,
    pub is_sacct: bool,
}

fn letters(heading: &str) -> String {
    heading.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The unit in a heading that is `name` or `name` with a unit.
fn unit_after(heading: &str, name: &str) -> Option<Option<u64>> {
    match heading.strip_prefix(name)? {
        "" if name == "timelimitraw" => Some(Some(Span::from_secs(60).0)),
        "" | "utc" => Some(None),
        rest => UNITS
            .iter()
            .find(|(words, _)| words.split(' ').any(|word| word == rest.trim_start_matches("in")))
            .map(|&(_, unit)| Some(unit)),
    }
}

impl Header {
    /// The first line on which most fields are found. `chosen` has settings such as `user=owner`.
    pub fn find(text: &str, chosen: &[String]) -> Result<Header, String> {
        let mut named = Vec::new();
        for setting in chosen {
            let (field, heading) = setting
                .split_once('=')
                .ok_or_else(|| format!("`{setting}` names no column; write user=owner"))?;
            named.push((field.trim().parse::<Field>()?, heading));
        }
        let mut candidates = Vec::new();
        let mut offset = 0;
        for (line, content) in (1..=MAX_TITLE_LINES).zip(text.split_inclusive('\n')) {
            offset += content.len();
            for delimiter in DELIMITERS {
                if let Some(row) = rows::split(content, delimiter, line).next() {
                    candidates.push(Header::of(row.cells, delimiter, line, offset, &named));
                }
            }
        }
        let best = candidates.into_iter().min_by_key(|header| {
            (Reverse(header.columns.len()), header.line, Reverse(header.headings.len()))
        });
        let header = best.filter(|header| !header.columns.is_empty()).ok_or(
            "it has no line of headings that Rota knows. A table of jobs needs the columns submit, duration and gpus; sacct prints its headings with -P and without -n",
        )?;
        for (_, heading) in named {
            header.position(heading)?;
        }
        header.check()?;
        Ok(header)
    }

    fn of(
        headings: Vec<String>,
        delimiter: u8,
        line: usize,
        offset: usize,
        named: &[(Field, &str)],
    ) -> Header {
        let plain: Vec<String> = headings.iter().map(|heading| letters(heading)).collect();
        let has = |names: &[&str]| plain.iter().any(|heading| names.contains(&&**heading));
        let is_sacct = (has(&["jobid", "jobidraw"]) && delimiter == b'|') || has(&SACCT_HEADINGS);
        let mut columns = BTreeMap::new();
        for (field, names) in HEADINGS {
            // In sacct, these two are not what a job is charged to.
            let mut names =
                names.split(' ').filter(|name| !is_sacct || !["cluster", "group"].contains(name));
            let found = names.find_map(|name| {
                plain.iter().enumerate().find_map(|(at, heading)| {
                    let unit = unit_after(heading, name)?;
                    (unit.is_none() || WITH_UNITS.contains(&field)).then_some(Column { at, unit })
                })
            });
            if let Some(column) = found {
                columns.insert(field, column);
            }
        }
        for &(field, heading) in named {
            if let Some(at) = plain.iter().position(|other| *other == letters(heading)) {
                let mut words = heading.rsplit(|c: char| !c.is_alphanumeric());
                let last_word = words.find(|word| !word.is_empty()).unwrap_or_default();
                let unit = unit_after(&letters(last_word), "").flatten();
                columns.retain(|other, column| column.at != at || *other == Field::Account);
                columns.insert(field, Column { at, unit });
            }
        }
        Header { delimiter, line, offset, headings, columns, is_sacct }
    }

    pub fn position(&self, heading: &str) -> Result<usize, String> {
        let found = self.headings.iter().position(|other| letters(other) == letters(heading));
        found.ok_or_else(|| {
            format!("it has no column `{}`, only {}", printable(heading), self.listed())
        })
    }

    /// Which headings were taken for a field of another name.
    pub fn guesses(&self) -> Option<String> {
        let guessed = self
            .columns
            .iter()
            .map(|(field, column)| (field, &self.headings[column.at]))
            .filter(|(field, heading)| letters(heading) != letters(&field.to_string()));
        let all: Vec<String> = guessed
            .map(|(field, heading)| format!("`{}` as {field}", printable(heading)))
            .collect();
        (!all.is_empty() && !self.is_sacct).then(|| format!("reading {}", all.join(", ")))
    }

    /// The headings that stand for no field.
    pub fn unread(&self) -> String {
        let is_read = |at: usize| self.columns.values().any(|column| column.at == at);
        let unread = self.headings.iter().enumerate().filter(|&(at, _)| !is_read(at));
        listed(unread.filter(|(_, text)| !text.is_empty()).map(|(_, text)| printable(text)))
    }

    fn listed(&self) -> String {
        let headings = self.headings.iter().filter(|heading| !heading.is_empty());
        listed(headings.map(|heading| printable(heading)))
    }

    fn check(&self) -> Result<(), String> {
        let has = |field| self.columns.contains_key(&field);
        let missing = |field: Field, what: &str, in_sacct: &str| {
            let remedy = if self.is_sacct {
                format!("add {in_sacct} to sacct's --format")
            } else {
                format!("head one `{field}`, or name it with --column {field}=HEADING")
            };
            Err(format!("it has no column for {what}, only {}; {remedy}", self.listed()))
        };
        if !has(Field::Submit) {
            return missing(Field::Submit, "the time of submission", "Submit");
        }
        if !(has(Field::Runs) || (has(Field::Start) && has(Field::End))) {
            return missing(Field::Runs, "the duration (or start and end)", "Start,End");
        }
        if ![Field::Gpus, Field::Cpus, Field::Tres, Field::Gres].into_iter().any(has) {
            return missing(Field::Gpus, "the number of GPUs (or CPUs)", "AllocTRES");
        }
        for heading in self.columns.values().map(|column| &self.headings[column.at]) {
            if self.headings.iter().filter(|other| letters(other) == letters(heading)).count() > 1 {
                return Err(format!(
                    "it has two columns headed `{}`; rename one",
                    printable(heading)
                ));
            }
        }
        Ok(())
    }
}
