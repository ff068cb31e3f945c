//! Host lists such as `gpu[01-03,08],login`.

use core::cmp::Ordering;

use crate::prelude::*;
use crate::text::split_outside_brackets;

pub const MAX_HOSTS: usize = 10_000;
const MAX_NAME_LEN: usize = 64;

/// A set of nodes, as written in a host list.
#[derive(Clone, Debug)]
pub struct Hosts(pub Vec<Name>);

impl FromStr for Hosts {
    type Err = String;

    fn from_str(list: &str) -> Result<Hosts, String> {
        let mut names = expand(list)?;
        names.sort_by(|a, b| natural_order(a, b));
        names.dedup();
        Ok(Hosts(names.iter().map(|name| Name::from(&**name)).collect()))
    }
}

/// Every name in the list, in the order written.
pub fn expand(list: &str) -> Result<Vec<String>, String> {
    let mut names = Vec::new();
    for pattern in split_outside_brackets(list) {
        let room = MAX_HOSTS - names.len();
        names.extend(expand_one(pattern.trim(), room).map_err(|why| format!("`{list}` {why}"))?);
    }
    for name in &names {
        check_node_name(name)?;
    }
    Ok(names)
}

/// The shortest usual way to write these names, in their order.
pub fn compress(names: &[impl AsRef<str>]) -> String {
    let names: Vec<Numbered> = names.iter().map(|name| Numbered::of(name.as_ref())).collect();
    let pattern = |group: &[Numbered]| {
        let ranges = group.chunk_by(Numbered::precedes).map(|run| match run {
            [first, .., last] => format!("{}-{}", first.digits, last.digits),
            _ => run[0].digits.into(),
        });
        let ranges = ranges.collect::<Vec<String>>().join(",");
        let stem = group[0].stem;
        if group.len() > 1 { format!("{stem}[{ranges}]") } else { format!("{stem}{ranges}") }
    };
    let groups =
        names.chunk_by(|a, b| a.stem == b.stem && !a.digits.is_empty() && !b.digits.is_empty());
    groups.map(pattern).collect::<Vec<_>>().join(",")
}

/// A name split before its final number, as `gpu` and `08`. Without one, `digits` is empty.
struct Numbered<'a> {
    stem: &'a str,
    digits: &'a str,
    number: u32,
}

impl Numbered<'_> {
    fn of(name: &str) -> Numbered<'_> {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let digits = &name[stem.len()..];
        match digits.parse() {
            Ok(number) => Numbered { stem, digits, number },
            Err(_) => Numbered { stem: name, digits: "", number: 0 },
        }
    }

    fn precedes(&self, next: &Self) -> bool {
        next.digits == format!("{:01$}", u64::from(self.number) + 1, self.digits.len())
    }
}

pub fn check_node_name(name: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if name.is_empty() || name.len() > MAX_NAME_LEN || !name.chars().all(allowed) {
        return Err(format!(
            "`{name}` cannot name a node; use up to {MAX_NAME_LEN} letters, digits, `-`, `_` or `.`"
        ));
    }
    Ok(())
}

fn expand_one(mut pattern: &str, room: usize) -> Result<Vec<String>, String> {
    let mut names = vec![String::new()];
    while let Some((prefix, rest)) = pattern.split_once('[') {
        let (ranges, rest) = rest.split_once(']').ok_or("has a `[` that is never closed")?;
        if names[0].len() + prefix.len() > MAX_NAME_LEN {
            return Err(format!("makes names of more than {MAX_NAME_LEN} characters"));
        }
        let numbers = numbers(ranges, room / names.len())?;
        let numbered = |name| numbers.iter().map(move |number| format!("{name}{prefix}{number}"));
        names = names.iter().flat_map(numbered).collect();
        pattern = rest;
    }
    if names.len() > room {
        return Err(too_many());
    }
    // Enough of an overlong tail is kept for `check_node_name` to refuse it.
    let tail: String = pattern.chars().take(MAX_NAME_LEN + 1).collect();
    Ok(names.into_iter().map(|name| name + &tail).collect())
}

fn numbers(ranges: &str, room: usize) -> Result<Vec<String>, String> {
    let mut numbers = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        let width = low.len();
        let (low, high) = (low.parse::<u32>().ok().zip(high.parse::<u32>().ok()))
            .filter(|(low, high)| low <= high && width <= MAX_NAME_LEN)
            .ok_or_else(|| format!("has `{range}` where a range such as 1-4 belongs"))?;
        if (high - low) as usize >= room - numbers.len() {
            return Err(too_many());
        }
        numbers.extend((low..=high).map(|number| format!("{number:0width$}")));
    }
    Ok(numbers)
}

fn too_many() -> String {
    format!("names more than {MAX_HOSTS} hosts")
}

/// Orders names as people count them: `ws2` comes before `ws10`.
pub(crate) fn natural_order(a: &str, b: &str) -> Ordering {
    fn key(name: &str) -> (&str, Option<u64>, &str) {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        (stem, name[stem.len()..].parse().ok(), name)
    }
    key(a).cmp(&key(b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_their_padding() {
        assert_eq!(expand("gpu[08-10,12],x").unwrap(), ["gpu08", "gpu09", "gpu10", "gpu12", "x"]);
        assert_eq!(expand("r[1-2]n[1-2]b").unwrap(), ["r1n1b", "r1n2b", "r2n1b", "r2n2b"]);
    }

    #[test]
    fn bad_and_huge_lists_are_refused_at_once() {
        for list in ["", "a[", "a[2-1]", "a[x]", "a]", "a b", "a[0-4000000000]", "[1-999][1-999]"] {
            assert!(expand(list).is_err(), "{list}");
        }
    }

    #[test]
    fn numbers_in_names_sort_by_value() {
        assert_eq!(natural_order("ws2", "ws10"), Ordering::Less);
    }
}
