//! What an import left out, what it changed and what contradicts itself, in the order of the files.

use super::syntax::Field;
use super::table::host_list;
use crate::prelude::*;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    /// The file's place in the order of reading.
    nth: usize,
    file: Name,
    /// 0 stands for the whole file.
    line: usize,
}

/// What is said at each place, with the nodes that it is said of. Saying it twice adds nothing.
type Entries = BTreeMap<(Place, String), Vec<String>>;

#[derive(Default)]
pub(super) struct Report {
    files: usize,
    /// The first file, as a whole.
    conf: Option<Place>,
    left_out: Entries,
    changed: Entries,
    contradictions: Entries,
    /// The fields that only matter to Slurm's daemons, by key in lower case.
    plumbing: BTreeMap<String, (Place, String)>,
}

impl Place {
    pub fn on_line(&self, line: usize) -> Place {
        Place { line, ..self.clone() }
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.line {
            0 => f.write_str(&self.file),
            line => write!(f, "{}, line {line}", self.file),
        }
    }
}

impl Report {
    /// The first line of the next file.
    pub fn open(&mut self, name: &str) -> Place {
        self.files += 1;
        let first = Place { nth: self.files, file: name.into(), line: 1 };
        self.conf.get_or_insert_with(|| first.on_line(0));
        first
    }

    pub fn omit(&mut self, at: &Place, text: impl Display) {
        self.left_out.entry((at.clone(), text.to_string())).or_default();
    }

    pub fn omit_field(&mut self, field: &Field, why: impl Display) {
        self.omit(&field.at, format!("{field}: {why}"));
    }

    /// Notes a field that only matters to Slurm's daemons. All such fields make one entry.
    pub fn plumbing(&mut self, field: &Field) {
        let first = || (field.at.clone(), field.key.clone());
        self.plumbing.entry(field.key.to_lowercase()).or_insert_with(first);
    }

    pub fn changed(&mut self, at: &Place, text: impl Display) {
        self.changed.entry((at.clone(), text.to_string())).or_default();
    }

    pub fn changed_in(&mut self, field: &Field, how: impl Display) {
        self.changed(&field.at, format!("{field}: {how}"));
    }

    /// Nodes that change alike share an entry.
    pub fn changed_on(&mut self, node: &str, at: &Place, text: impl Display) {
        self.changed.entry((at.clone(), text.to_string())).or_default().push(node.into());
    }

    /// Notes a change that follows from what `slurm.conf` does not say.
    pub fn by_default(&mut self, text: impl Display) {
        if let Some(conf) = self.conf.clone() {
            self.changed(&conf, text);
        }
    }

    pub fn conflict(&mut self, at: &Place, text: impl Display) {
        self.contradictions.entry((at.clone(), text.to_string())).or_default();
    }

    pub fn conflict_in(&mut self, field: &Field, why: impl Display) {
        self.conflict(&field.at, format!("{field}: {why}"));
    }

    /// Nodes that have the same fault share an entry.
    pub fn conflict_on(&mut self, node: &str, at: &Place, text: impl Display) {
        self.contradictions.entry((at.clone(), text.to_string())).or_default().push(node.into());
    }

    /// The value, or `None` once its error has been reported.
    pub fn checked<T>(&mut self, field: &Field, value: Result<T, String>) -> Option<T> {
        value.map_err(|why| self.conflict_in(field, why)).ok()
    }

    pub fn left_out(&self) -> Vec<String> {
        let mut keys: Vec<_> = self.plumbing.values().collect();
        // A key may be needless on one line, and lost on another.
        keys.retain(|(_, key)| {
            let start = format!("{key}=");
            self.left_out.keys().all(|(_, text)| !text.starts_with(&start))
        });
        keys.sort();
        let summary = keys.first().map(|(at, _)| {
            let keys: Vec<&str> = keys.iter().map(|(_, key)| key.as_str()).collect();
            format!("{at}: settings that Rota does not need: {}", keys.join(", "))
        });
        worded(&self.left_out).chain(summary).map(printable).collect()
    }

    pub fn changes(&self) -> Vec<String> {
        worded(&self.changed).map(printable).collect()
    }

    pub fn contradictions(&self) -> Vec<String> {
        worded(&self.contradictions).map(printable).collect()
    }
}

fn worded(entries: &Entries) -> impl Iterator<Item = String> {
    entries.iter().map(|((at, text), nodes)| match &nodes[..] {
        [] => format!("{at}: {text}"),
        _ => format!("{at}: {}: {text}", host_list(nodes)),
    })
}

/// Entries quote the input, and go to a terminal.
fn printable(text: String) -> String {
    text.replace(char::is_control, " ")
}
