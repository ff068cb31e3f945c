//! The keys and flags of a reservation, and which of them Rota refuses.

use std::fmt::{self, Display};

use rota_core::slurm::split_list;
use rota_core::words::printable;

use super::Rejection::{self, Usage};
use super::term::REPEATS;
use crate::slurm::scontrol::keyword;

/// Each key, and whether it takes `+=` and `-=`.
const KEYS: [(&str, bool); 13] = [
    ("reservationname", false),
    ("starttime", false),
    ("endtime", false),
    ("duration", true),
    ("users", true),
    ("groups", true),
    ("accounts", true),
    ("nodes", true),
    ("nodecnt", false),
    ("nodecount", false),
    ("tres", false),
    ("partitionname", false),
    ("flags", true),
];

pub const CARDS_ONLY: &str =
    "a reservation is of cards, with their part of the CPUs and memory, so give TRES=gres/gpu=N";

/// Keys and flags that would change the result if they were ignored, with what to do instead.
const REFUSED_KEYS: [(&str, &str); 5] = [
    ("corecnt corecount cpucnt cpucount licenses burstbuffer watts trespernode", CARDS_ONLY),
    ("features", "give Nodes, or TRES=gres/gpu:TYPE=N"),
    ("maxstartdelay", "other jobs borrow its cards anyway, until a holder needs them"),
    ("skip", "update its StartTime"),
    ("comment", "write one above the booking in rota.toml"),
];
const REFUSED_FLAGS: [(&str, &str); 9] = [
    ("MAINT MAINTENANCE", "plan maintenance with `rota drain NODES --at WHEN --for DURATION`"),
    ("FLEX", "holders who leave out --reservation use its cards and any others, at any time"),
    ("OVERLAP", "a card has one reservation at a time, so give one reservation all the Users"),
    ("HOURLY", "a reservation repeats DAILY, WEEKLY, each WEEKDAY or each WEEKEND"),
    ("TIME_FLOAT", "cards that are always kept for an account are `[[owners]]` in rota.toml"),
    ("ANY_NODES LICENSE_ONLY FIRST_CORES", CARDS_ONLY),
    (
        "STATIC_ALLOC REPLACE PART_NODES",
        "a reservation keeps its cards, and replaces only those that are lost, within its Nodes",
    ),
    ("PURGE_COMP", "others borrow its idle cards, and `scontrol delete` ends it early"),
    ("NO_HOLD_JOBS_AFTER_END", "holders who leave out --reservation run on after its end"),
];

/// Flags that hold for every booking, or that only repeat what `Nodes` says.
const STANDING_FLAGS: [&str; 4] = ["MAGNETIC", "REPLACE_DOWN", "SPEC_NODES", "ALL_NODES"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Edit {
    Set,
    Add,
    Remove,
}

pub struct Setting<'a> {
    key: &'static str,
    typed: (&'a str, &'a str),
    pub edit: Edit,
    pub value: &'a str,
}

pub struct Settings<'a> {
    all: Vec<Setting<'a>>,
    /// Each flag that changes something, and whether it is set or taken away.
    flags: Vec<(&'static str, bool)>,
}

impl<'a> Settings<'a> {
    pub fn read(pairs: &'a [(String, &'a str)]) -> Result<Self, Rejection> {
        let mut settings = Settings { all: Vec::new(), flags: Vec::new() };
        for (typed, text) in pairs {
            let word = typed.trim_end_matches(['+', '-']);
            // `scontrol show` writes these for what is not set.
            let value = if ["(null)", "n/a"].contains(text) { "" } else { text };
            let edit = match &typed[word.len()..] {
                "" => Edit::Set,
                "-" => Edit::Remove,
                _ => Edit::Add,
            };
            let key = keyword(word, &KEYS.map(|(key, _)| key));
            let setting =
                Setting { key: key.unwrap_or_default(), typed: (typed, text), edit, value };
            match (key, way_out(&REFUSED_KEYS, word)) {
                (None, None) => return Err(Usage(format!("Unknown parameter {setting}"))),
                (None, Some(_)) if value.is_empty() => {}
                (None, Some(instead)) => return Err(setting.unsupported(instead)),
                (Some(key), _) if edit != Edit::Set && KEYS.contains(&(key, false)) => {
                    return Err(setting.unsupported("give the whole value after ="));
                }
                (Some("flags"), _) => settings.read_flags(&setting)?,
                (Some(_), _) => settings.all.push(setting),
            }
        }
        Ok(settings)
    }

    fn read_flags(&mut self, setting: &Setting) -> Result<(), Rejection> {
        let changing = || REPEATS.iter().map(|(flag, _)| *flag).chain(["IGNORE_JOBS"]);
        for item in split_list(setting.value) {
            let is_set = setting.edit != Edit::Remove && !item.starts_with('-');
            let word = item.trim_start_matches(['+', '-']).split('=').next().unwrap_or_default();
            let word = word.to_ascii_uppercase();
            let unsupported = |instead: &str| {
                Usage(format!("Flag {} is not supported; {instead}", printable(item)))
            };
            if let Some(flag) = changing().find(|flag| *flag == word) {
                self.flags.push((flag, is_set));
            } else if STANDING_FLAGS.contains(&&*word) {
                if !is_set {
                    return Err(unsupported("it cannot be taken away"));
                }
            } else {
                let unknown = || Usage(format!("Error parsing flags {}", printable(setting.value)));
                let instead = way_out(&REFUSED_FLAGS, &word).ok_or_else(unknown)?;
                if is_set {
                    return Err(unsupported(instead));
                }
            }
        }
        Ok(())
    }

    pub fn each(&self, key: &str) -> impl Iterator<Item = &Setting<'a>> {
        self.all.iter().filter(move |setting| setting.key == key)
    }

    /// The key's last setting, unless that is empty.
    pub fn get(&self, key: &str) -> Option<&Setting<'a>> {
        self.each(key).last().filter(|setting| !setting.value.is_empty())
    }

    pub fn value(&self, key: &str) -> Option<&'a str> {
        self.get(key).map(|setting| setting.value)
    }

    /// Whether the flag is set or taken away, if it is named.
    pub fn flag(&self, name: &str) -> Option<bool> {
        self.flags.iter().rfind(|(flag, _)| *flag == name).map(|&(_, is_set)| is_set)
    }
}

/// What to do instead of the refused key or flag that the word is or abbreviates.
fn way_out(table: &[(&str, &'static str)], word: &str) -> Option<&'static str> {
    let is_meant = |name: &str| {
        word.len() >= 3 && name.get(..word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word))
    };
    table.iter().find(|(names, _)| names.split(' ').any(is_meant)).map(|&(_, instead)| instead)
}

impl Setting<'_> {
    pub fn edit(&self, list: &mut Vec<String>, names: Vec<String>) {
        let named: std::collections::BTreeSet<&String> = names.iter().collect();
        list.retain(|name| self.edit != Edit::Set && !named.contains(name));
        if self.edit != Edit::Remove {
            list.extend(names);
        }
    }

    pub fn unsupported(&self, instead: &str) -> Rejection {
        Usage(format!("{self} is not supported; {instead}"))
    }

    pub fn invalid(&self, what: &str) -> Rejection {
        Usage(format!("Invalid {what} {self}"))
    }
}

/// As it was typed.
impl Display for Setting<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}={}", printable(self.typed.0), printable(self.typed.1))
    }
}
