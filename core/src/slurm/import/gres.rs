//! A node's generic resources: its cards, their memory, and whatever else is counted.

use super::report::{Place, Report};
use super::syntax::Field;
use super::table::{Table, inline, quoted};
use crate::config::{MAX_CARDS, is_gpu_type_name};
use crate::job::GresList;
use crate::prelude::*;
use crate::units::Vram;

const GPU: &str = "gpu";

#[derive(Clone, Debug)]
pub(super) struct Resource {
    pub at: Place,
    /// The resource's name in lower case.
    pub name: String,
    pub kind: Option<String>,
    pub amount: Amount,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Amount {
    Count(u32),
    CardMemory(Vram),
}

/// The first spelling of each GPU type, by its lower case.
#[derive(Default)]
pub(super) struct Spellings(BTreeMap<String, (String, Place)>);

impl Resource {
    /// Gives `None`, and reports why, for a resource that Rota cannot hold.
    pub fn new(
        field: &Field,
        name: &str,
        kind: Option<&str>,
        amount: &str,
        report: &mut Report,
    ) -> Option<Resource> {
        let name = name.to_lowercase();
        if name == "mps" || name == "shard" {
            let text = format!("{name}: jobs share a card with --share, with no set-up");
            report.omit(&field.at, text);
            return None;
        }
        let amount = match kind.filter(|kind| !is_gpu_type_name(kind)) {
            Some(kind) => Err(format!("`{kind}` cannot name a type")),
            None if GresList::is_gpu_memory(&name) => card_memory(amount).map(Amount::CardMemory),
            None if !GresList::is_resource_name(&name) => {
                Err(format!("`{name}` cannot name a resource"))
            }
            None => count(amount)
                .filter(|&count| name != GPU || count as usize <= MAX_CARDS)
                .map(Amount::Count)
                .ok_or_else(|| format!("`{amount}` is not a count of {name} that a node can have")),
        };
        let amount = report.checked(field, amount)?;
        Some(Resource { at: field.at.clone(), name, kind: kind.map(str::to_owned), amount })
    }

    pub fn is_gpu(&self) -> bool {
        self.name == GPU
    }

    /// The count, or the memory in MiB.
    pub fn figure(&self) -> u64 {
        match self.amount {
            Amount::Count(count) => count.into(),
            Amount::CardMemory(vram) => vram.size.0,
        }
    }

    pub fn card_memory(&self) -> Option<Vram> {
        match self.amount {
            Amount::Count(_) => None,
            Amount::CardMemory(vram) => Some(vram),
        }
    }
}

impl Spellings {
    /// Gives a GPU type the spelling that it first had.
    pub fn unify(&mut self, resource: &mut Resource, report: &mut Report) {
        let Resource { at, name, kind: Some(kind), .. } = resource else { return };
        if name != GPU {
            return;
        }
        let (first, place) =
            self.0.entry(kind.to_lowercase()).or_insert_with(|| (kind.clone(), at.clone()));
        if first != kind {
            let text =
                format!("GPU type `{kind}` is `{first}` at {place}; Rota takes them as one type");
            report.conflict(at, text);
            kind.clone_from(first);
        }
    }

    pub fn has(&self, kind: &str) -> bool {
        self.0.contains_key(&kind.to_lowercase())
    }
}

/// The value of `Gres=`: a list of `NAME[:TYPE][:no_consume][:COUNT]`.
pub(super) fn parse(field: &Field, report: &mut Report) -> Vec<Resource> {
    let mut resources = Vec::new();
    if field.says(&["(null)", "none"]) {
        return resources;
    }
    for item in field.items() {
        let is_flag = |word: &str| word.eq_ignore_ascii_case("no_consume");
        let words: Vec<&str> = item.split(':').filter(|word| !is_flag(word)).collect();
        let parts: Vec<&[&str]> = words.chunk_by(|a, b| !begins_resource(a, b)).collect();
        if parts.len() > 1 {
            let meant = parts.iter().map(|part| part.join(":")).collect::<Vec<_>>().join(",");
            report.conflict_in(field, format!("a colon where a comma belongs; read as {meant}"));
        }
        for part in parts {
            let (name, kind, amount) = match *part {
                [name] => (name, None, "1"),
                [name, amount] if is_amount(amount) => (name, None, amount),
                [name, kind] => (name, Some(kind), "1"),
                [name, kind, amount] => (name, Some(kind), amount),
                _ => {
                    report.conflict_in(field, format!("`{item}` is not NAME:TYPE:COUNT"));
                    continue;
                }
            };
            let is_memory = GresList::is_gpu_memory(name);
            if is_memory && !part.last().is_some_and(|word| is_amount(word)) {
                report.conflict_in(field, format!("{name} has no size"));
            } else if !is_memory && item.split(':').any(is_flag) && words.len() == part.len() {
                report.omit(&field.at, format!("{item}: make what is never used up a feature"));
            } else {
                if is_memory && !item.split(':').any(is_flag) {
                    let text = format!(
                        "jobs used up {name} as one amount for the node; Rota takes it as the size of each card"
                    );
                    report.changed(&field.at, text);
                }
                resources.extend(Resource::new(field, name, kind, amount, report));
            }
        }
    }
    resources
}

/// Whether `word` is a name that should have had a comma before it.
fn begins_resource(before: &str, word: &str) -> bool {
    GresList::is_gpu_memory(word) || (is_amount(before) && !is_amount(word))
}

fn is_amount(word: &str) -> bool {
    let unit = word.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let units = ["", "k", "m", "g", "t", "kb", "mb", "gb", "tb", "mib", "gib"];
    unit.len() < word.len() && units.contains(&&*unit.to_ascii_lowercase())
}

/// To Slurm this is only a count, so `40K` is 40960, which a site means as M.
fn card_memory(text: &str) -> Result<Vram, String> {
    match count(text) {
        Some(count) if text.ends_with(['k', 'K']) => count.to_string().parse(),
        _ => text.parse(),
    }
}

/// Reads a count. Each suffix is a power of 1024.
fn count(text: &str) -> Option<u32> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit = text[digits.len()..].to_ascii_lowercase();
    let power = ["", "k", "m", "g"].iter().position(|known| *known == unit)?;
    digits.parse::<u32>().ok()?.checked_mul(1 << (10 * power))
}

/// Writes a node's `gpus` and `gres`.
pub(super) fn write(node: &str, resources: &[Resource], table: &mut Table, report: &mut Report) {
    table.set_array("gpus", cards(node, resources, report));
    let mut counts: BTreeMap<&str, u32> = BTreeMap::new();
    for resource in resources.iter().filter(|resource| !resource.is_gpu()) {
        let (Amount::Count(count), name) = (resource.amount, &*resource.name) else { continue };
        if let Some(kind) = &resource.kind {
            report.omit(&resource.at, format!("the type `{kind}` of {name}: only GPUs have types"));
        }
        let total = counts.entry(name).or_default();
        *total = total.saturating_add(count);
        let list: Vec<String> = counts.iter().map(|(name, n)| format!("{name}:{n}")).collect();
        if let Err(why) = list.join(",").parse::<GresList>() {
            report.omit(&resource.at, format!("{name}: {why}"));
            counts.remove(name);
        }
    }
    if !counts.is_empty() {
        table.set("gres", inline(counts.iter().map(|(name, count)| (*name, count.to_string()))));
    }
}

fn cards(node: &str, resources: &[Resource], report: &mut Report) -> Vec<String> {
    let gpus: Vec<&Resource> = resources.iter().filter(|r| r.is_gpu() && r.figure() > 0).collect();
    let sizes: Vec<&Resource> = resources.iter().filter(|r| r.card_memory().is_some()).collect();
    if gpus.iter().map(|gpu| gpu.figure()).sum::<u64>() > MAX_CARDS as u64 {
        report.conflict_on(node, &gpus[0].at, format!("a node has at most {MAX_CARDS} cards"));
        return Vec::new();
    }
    for size in &sizes {
        let name = &size.name;
        let first = sizes.iter().find(|other| other.kind == size.kind).unwrap_or(size);
        if gpus.is_empty() {
            report.conflict_on(node, &size.at, format!("there is {name}, but no GPU"));
        } else if first.figure() != size.figure() {
            report.conflict_on(node, &size.at, "the cards have two sizes; the first is kept");
        } else if size.kind.is_none() && gpus.iter().any(|gpu| gpu.kind != gpus[0].kind) {
            report.conflict_on(node, &size.at, format!("one {name} stands for cards of two types"));
        }
    }
    let card = |kind: &Option<String>, count: u64| {
        let lower = |kind: &Option<String>| kind.as_ref().map(|kind| kind.to_lowercase());
        let typed = sizes.iter().find(|size| lower(&size.kind) == lower(kind));
        let size = typed.or_else(|| sizes.iter().find(|size| size.kind.is_none()));
        let vram = size.and_then(|size| size.card_memory()).map(|vram| ("vram", quoted(vram)));
        let kind = ("type", quoted(kind.as_deref().unwrap_or(GPU)));
        inline([kind].into_iter().chain(vram).chain([("count", count.to_string())]))
    };
    let alike = gpus.chunk_by(|a, b| a.kind == b.kind);
    alike.map(|run| card(&run[0].kind, run.iter().map(|gpu| gpu.figure()).sum())).collect()
}
