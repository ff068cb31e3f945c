//! The values of `--gpus`, `--gres` and `--begin`.

use crate::job::NotBefore;
use crate::prelude::*;
use crate::units::{Span, Time, Vram};
use crate::words::serde_as_text;

const MAX_GRES: usize = 16;

/// `2`, or `a100:2`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gpus {
    pub count: u32,
    pub kind: Option<String>,
}

/// Counted resources, as in `licence:2,scratch`. `gpu:2` and `gpu:a100:2` mean GPUs,
/// `vram:24G` and its other names the memory of each, and `shard:4` or `shard:a100:4` part of one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GresList {
    pub gpus: Option<Gpus>,
    pub(crate) vram: Option<Vram>,
    pub(crate) shards: Option<u32>,
    pub(crate) counts: BTreeMap<String, u32>,
}

/// When a job may start at the earliest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Begin {
    At(Time),
    After(Span),
}

impl Begin {
    /// The start time, unless it has already come.
    pub(crate) fn pending_at(self, now: Time) -> Option<NotBefore> {
        let not_before = match self {
            Begin::At(time) => NotBefore { time, relative: false, is_pause: false },
            Begin::After(span) => NotBefore { time: now + span, relative: true, is_pause: false },
        };
        (not_before.time > now).then_some(not_before)
    }

    /// Reads `now`, `now+1h` and `+1h`. A bare number there is in seconds, as in Slurm.
    pub fn parse_delay(text: &str) -> Option<Result<Begin, String>> {
        if text == "now" {
            return Some(Ok(Begin::After(Span::ZERO)));
        }
        let delay = text.strip_prefix("now").unwrap_or(text).strip_prefix('+')?;
        let secs = delay.parse::<u32>().map(|secs| Span::from_secs(secs.into()));
        Some(secs.or_else(|_| delay.parse()).map(Begin::After))
    }
}

/// In a scenario, a plain duration counts from the start of the simulation.
impl FromStr for Begin {
    type Err = String;

    fn from_str(text: &str) -> Result<Begin, String> {
        Begin::parse_delay(text).unwrap_or_else(|| Ok(Begin::At(Time(0) + text.parse()?)))
    }
}

impl FromStr for Gpus {
    type Err = String;

    fn from_str(text: &str) -> Result<Gpus, String> {
        let (kind, count) = text.rsplit_once(':').map_or((None, text), |(k, n)| (Some(k), n));
        match count.parse() {
            Ok(count) if kind != Some("") => Ok(Gpus { count, kind: kind.map(Into::into) }),
            _ => Err(format!("`{text}` is not a number of GPUs")),
        }
    }
}

impl Display for Gpus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(kind) = &self.kind {
            write!(f, "{kind}:")?;
        }
        self.count.fmt(f)
    }
}

impl GresList {
    pub(crate) fn is_gpu_memory(name: &str) -> bool {
        ["vram", "gpumem", "gpumemory", "vmem"].iter().any(|known| known.eq_ignore_ascii_case(name))
    }

    pub(crate) fn is_resource_name(name: &str) -> bool {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        // `gres:2` would read as a resource named 2.
        (1..=64).contains(&name.len()) && name.chars().all(allowed) && name != "gres"
    }
}

impl FromStr for GresList {
    type Err = String;

    fn from_str(text: &str) -> Result<GresList, String> {
        let mut list = GresList::default();
        let mut shards_kind = None;
        if text.eq_ignore_ascii_case("none") {
            return Ok(list);
        }
        for part in text.split(',').map(str::trim) {
            let invalid = || format!("`{part}` is not a counted resource; write NAME:COUNT");
            let bare = part.strip_prefix("gres/").or(part.strip_prefix("gres:")).unwrap_or(part);
            let (name, count) = bare.split_once([':', '=']).unwrap_or((bare, "1"));
            let repeated = if name == "gpu" {
                if count.split(':').any(GresList::is_gpu_memory) {
                    return Err(format!(
                        "`{part}` has a colon where a comma belongs, as in gpu:1,vram:24G"
                    ));
                }
                list.gpus.replace(typed_count(count)?).is_some()
            } else if GresList::is_gpu_memory(name) {
                list.vram.replace(count.trim_start_matches("no_consume:").parse()?).is_some()
            } else if name == "shard" {
                let shards = typed_count(count).ok().filter(|shards| shards.count > 0);
                let Gpus { count, kind } = shards.ok_or_else(invalid)?;
                shards_kind = kind;
                list.shards.replace(count).is_some()
            } else if GresList::is_resource_name(name) {
                list.counts.insert(name.into(), count.parse().map_err(|_| invalid())?).is_some()
            } else {
                return Err(invalid());
            };
            if repeated || list.counts.len() > MAX_GRES {
                return Err(format!("name each resource once, and at most {MAX_GRES} in all"));
            }
        }
        if let Some(kind) = shards_kind {
            let gpus = list.gpus.get_or_insert(Gpus { count: 1, kind: None });
            if *gpus.kind.get_or_insert(kind.clone()) != kind {
                return Err(format!("`{text}` names two types of GPU"));
            }
        }
        Ok(list)
    }
}

/// `2`, `a100:2`, or `a100` for one of that type.
fn typed_count(text: &str) -> Result<Gpus, String> {
    let is_type_alone = text.contains(char::is_alphabetic) && !text.contains(':');
    if is_type_alone { format!("{text}:1").parse() } else { text.parse() }
}

impl Display for GresList {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut parts: Vec<String> = self.gpus.iter().map(|gpus| format!("gpu:{gpus}")).collect();
        parts.extend(self.vram.map(|vram| format!("vram:{vram}")));
        parts.extend(self.shards.map(|count| format!("shard:{count}")));
        parts.extend(self.counts.iter().map(|(name, count)| format!("{name}:{count}")));
        if parts.is_empty() { f.write_str("none") } else { f.write_str(&parts.join(",")) }
    }
}

serde_as_text!(GresList);

impl Display for Begin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Begin::At(time) => (time - Time(0)).fmt(f),
            Begin::After(span) => write!(f, "now+{span}"),
        }
    }
}
