//! How two versions of `rota.toml` differ, table by table. Layout, order and comments do not count.

use std::collections::{BTreeMap, BTreeSet};

use rota_core::text::plain_lines;
use rota_core::words::printable;
use toml_edit::{DocumentMut, Item, TableLike, Value};

/// The sections that have a table for each of several things, and what one such thing is called.
const NOUNS: [(&str, &str); 7] = [
    ("accounts", "account"),
    ("bookings", "booking"),
    ("nodes", "node"),
    ("owners", "owner"),
    ("partitions", "partition"),
    ("qos", "qos"),
    ("users", "user"),
];
/// These bound the size of an entry in the audit log.
const MAX_TABLES: usize = 30;
const MAX_CHARS: usize = 600;
const NOT_SET: &str = "not set";

/// A table's values by their dotted keys.
type Settings = BTreeMap<String, Setting>;

#[derive(PartialEq)]
enum Setting {
    One(String),
    List(Vec<String>),
}

/// One table that was added, removed or changed.
pub struct Difference {
    pub section: String,
    /// Which of the section's tables it is, if there are several.
    name: Option<String>,
    before: Option<Settings>,
    after: Option<Settings>,
}

/// Both texts have been in force, so both are TOML.
pub fn between(before: &str, after: &str) -> Vec<Difference> {
    between_layers([before], [after])
}

/// The same for texts that lie over each other, as those of a [`rota_core::config::Source`] do.
pub fn between_layers<'a>(
    before: impl IntoIterator<Item = &'a str>,
    after: impl IntoIterator<Item = &'a str>,
) -> Vec<Difference> {
    let (mut old, mut new) = (tables(before), tables(after));
    let all: BTreeSet<_> = old.keys().chain(new.keys()).cloned().collect();
    let each = all.into_iter().map(|key| {
        let (before, after) = (old.remove(&key), new.remove(&key));
        Difference { section: key.0, name: key.1, before, after }
    });
    each.filter(|one| one.before != one.after).collect()
}

pub fn worded(all: &[Difference]) -> String {
    let mut each: Vec<String> = all.iter().take(MAX_TABLES).map(Difference::text).collect();
    if all.len() > MAX_TABLES {
        each.push(format!("and {} more", all.len() - MAX_TABLES));
    }
    printable(&each.join("; "))
}

impl Difference {
    pub fn name_in(&self, section: &str) -> Option<&String> {
        self.name.as_ref().filter(|_| self.section == section)
    }

    pub fn is_removal(&self) -> bool {
        self.after.is_none()
    }

    pub fn noun(&self) -> &str {
        noun_for(&self.section).unwrap_or(&self.section)
    }

    /// Each key that differs, in full, with its old and its new value.
    pub fn rows(&self) -> Vec<[String; 3]> {
        let table = match &self.name {
            Some(name) => format!("{}.{name}", self.section),
            None => self.section.clone(),
        };
        let sides = [&self.before, &self.after];
        let keys: BTreeSet<&String> =
            sides.into_iter().flatten().flat_map(Settings::keys).collect();
        if keys.is_empty() {
            let [was, is] = sides.map(|side| if side.is_some() { "set" } else { NOT_SET }.into());
            return vec![[table, was, is]];
        }
        let row = |key: &String| {
            let [old, new] = sides.map(|side| side.as_ref()?.get(key));
            let [was, is] = [(old, new), (new, old)]
                .map(|(own, other)| own.map_or(NOT_SET.into(), |own| shortened(own.beside(other))));
            (old != new).then(|| [format!("{table}.{key}"), was, is])
        };
        keys.into_iter().filter_map(row).collect()
    }

    fn text(&self) -> String {
        let was = self.quoted(self.before.as_ref(), self.after.as_ref());
        let is = self.quoted(self.after.as_ref(), self.before.as_ref());
        let noun = self.noun();
        // A user's or a node's table only holds settings: they exist without it.
        let is_made_by_its_table = !["users", "nodes"].contains(&&*self.section);
        match (&self.name, &self.before, &self.after) {
            (Some(name), None, _) if is_made_by_its_table => format!("add {noun} {name}: {is}"),
            (Some(name), _, None) if is_made_by_its_table => {
                format!("remove {noun} {name}: was {was}")
            }
            (Some(name), ..) => format!("{noun} {name}: was {was}, is {is}"),
            (None, ..) => format!("{noun}: was {was}, is {is}"),
        }
    }

    /// The settings of one version that the other lacks, after their table's heading.
    fn quoted(&self, own: Option<&Settings>, other: Option<&Settings>) -> String {
        let differing = own.into_iter().flatten().filter_map(|(key, value)| {
            let theirs = other.and_then(|other| other.get(key));
            (theirs != Some(value)).then(|| format!("{key} = {}", value.beside(theirs)))
        });
        let settings = shortened(differing.collect::<Vec<_>>().join(", "));
        if settings.is_empty() && (own.is_none() || other.is_some()) {
            return NOT_SET.into();
        }
        let heading = match (&*self.section, &self.name) {
            (section @ ("bookings" | "owners"), _) => format!("[[{section}]]"),
            (section, Some(name)) => format!("[{section}.{name}]"),
            (section, None) => format!("[{section}]"),
        };
        format!("`{}`", format!("{heading} {settings}").trim_end())
    }
}

impl Setting {
    /// A list leaves out what its other version has too, so that one new user in a class shows.
    fn beside(&self, other: Option<&Setting>) -> String {
        let own = match self {
            Setting::One(value) => return value.clone(),
            Setting::List(own) => own,
        };
        let mut shown: Vec<&str> = own.iter().map(String::as_str).collect();
        if let Some(Setting::List(theirs)) = other
            && let theirs = BTreeSet::from_iter(theirs.iter().map(String::as_str))
            && theirs != BTreeSet::from_iter(shown.iter().copied())
        {
            shown.retain(|item| !theirs.contains(item));
            if shown.len() < own.len() {
                shown.insert(0, "…");
            }
        }
        format!("[{}]", shown.join(", "))
    }
}

fn shortened(mut text: String) -> String {
    if let Some((cut, _)) = text.char_indices().nth(MAX_CHARS) {
        text.replace_range(cut.., "…");
    }
    text
}

/// Tables merge; any other value replaces the old one.
fn merge(into: &mut dyn TableLike, from: &dyn TableLike) {
    for (key, item) in from.iter() {
        match (into.get_mut(key).and_then(Item::as_table_like_mut), item.as_table_like()) {
            (Some(old), Some(new)) => merge(old, new),
            _ => drop(into.insert(key, item.clone())),
        }
    }
}

fn noun_for(section: &str) -> Option<&'static str> {
    NOUNS.iter().find(|(known, _)| *known == section).map(|&(_, noun)| noun)
}

/// Every table by its section and, in a section of several, its name.
fn tables<'a>(
    layers: impl IntoIterator<Item = &'a str>,
) -> BTreeMap<(String, Option<String>), Settings> {
    let mut document = DocumentMut::new();
    for text in layers {
        let mut layer: DocumentMut = plain_lines(text).parse().unwrap_or_default();
        // A scenario's workload is no rule.
        layer.retain(|key, _| !["jobs", "actions", "lesson", "cases"].contains(&key));
        merge(document.as_table_mut(), layer.as_table());
    }
    let mut all = BTreeMap::new();
    for (section, item) in document.iter() {
        let mut add = |mut name: Option<String>, table: &dyn TableLike| {
            // Two entries of a list may have one name.
            while all.contains_key(&(section.to_owned(), name.clone())) {
                name.get_or_insert_default().push('\'');
            }
            let settings = settings(table);
            if name.is_some() || !settings.is_empty() {
                all.insert((section.to_owned(), name), settings);
            }
        };
        match (item.as_table_like(), item.clone().into_array_of_tables()) {
            (Some(several), _) if noun_for(section).is_some() => {
                for (name, table) in several.iter() {
                    if let Some(table) = table.as_table_like() {
                        add(Some(name.into()), table);
                    }
                }
            }
            (Some(table), _) => add(None, table),
            (_, Ok(list)) => {
                for table in &list {
                    let names = ["name", "account", "node"].map(|key| table.get(key)?.as_str());
                    let name = match names {
                        [Some(name), ..] => name.to_owned(),
                        _ => names.into_iter().flatten().collect::<Vec<_>>().join(" on "),
                    };
                    add(Some(name), table);
                }
            }
            _ => {}
        }
    }
    all
}

fn settings(table: &dyn TableLike) -> Settings {
    let mut all = Settings::new();
    for (key, item) in table.iter() {
        if let Some(inner) = item.as_table_like() {
            all.extend(
                settings(inner).into_iter().map(|(rest, value)| (format!("{key}.{rest}"), value)),
            );
        } else if let Ok(value) = Item::into_value(item.clone()) {
            all.insert(key.into(), setting(&value));
        }
    }
    all
}

fn setting(value: &Value) -> Setting {
    match value {
        Value::Array(list) => {
            Setting::List(list.iter().map(|one| setting(one).beside(None)).collect())
        }
        Value::InlineTable(table) => {
            let each = settings(table).into_iter();
            let each = each.map(|(key, value)| format!("{key} = {}", value.beside(None)));
            Setting::One(format!("{{ {} }}", each.collect::<Vec<_>>().join(", ")))
        }
        Value::String(text) => Setting::One(format!("{:?}", text.value())),
        other => Setting::One(other.clone().decorated("", "").to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn told(before: &str, after: &str) -> String {
        worded(&between(before, after))
    }

    #[test]
    fn layout_and_comments_are_no_difference() {
        let dotted = "\u{feff}accounts.a = { users = ['ann'], limits.total.gpus = 2 }\r\nowners = [{ account = 'a' }]";
        let spread = "[limits]\n[[owners]]\naccount = \"a\"\n[accounts.a] # ours\nusers = [\n\"ann\",\n]\n[accounts.a.limits]\ntotal = { gpus = 2 } # two";
        assert_eq!(told(dotted, spread), "");
    }

    #[test]
    fn an_entry_of_a_list_goes_by_its_name() {
        let booking =
            |name: &str, gpus: u32| format!("[[bookings]]\nname = '{name}'\ngpus = {gpus}\n");
        let (one, both) = (booking("b", 4), booking("a", 4) + &booking("b", 4));
        assert_eq!(told(&one, &both), r#"add booking a: `[[bookings]] gpus = 4, name = "a"`"#);
        assert_eq!(
            told(&both, &one),
            r#"remove booking a: was `[[bookings]] gpus = 4, name = "a"`"#
        );
        assert_eq!(
            told(&both, &(booking("a", 4) + &booking("b", 2))),
            "booking b: was `[[bookings]] gpus = 4`, is `[[bookings]] gpus = 2`"
        );
    }

    #[test]
    fn one_newcomer_shows_in_a_long_list() {
        let class = |size: u32| {
            let users: Vec<String> = (0..size).map(|nth| format!("s{nth}")).collect();
            format!("accounts.class.users = {users:?}")
        };
        assert_eq!(
            told(&class(300), &class(301)),
            r#"account class: was `[accounts.class] users = […]`, is `[accounts.class] users = […, "s300"]`"#
        );
    }
}
