//! Job options as someone gave them, and how they become a [`Request`].

use super::{ArraySpec, Constraint, Dependency, HostMemory, NotBefore, Pipes, Request, Warning};
use crate::job::Refusal;
use crate::prelude::*;
use crate::units::{Mib, Span, Time, TimeLimit, Vram};
use crate::words::serde_as_text;

const LONGEST_TYPE: usize = 128;
const LONGEST_REMARKS: usize = 2048;
const MAX_GRES: usize = 16;
const MAX_NODES: u32 = 256;

/// `None` and `false` mean "not given".
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobOptions {
    pub name: Option<String>,
    pub gpus: Option<Gpus>,
    pub gpus_per_node: Option<Gpus>,
    pub vram: Option<Vram>,
    pub share: bool,
    pub gpu_type: Option<String>,
    pub constraint: Option<Constraint>,
    pub gres: Option<GresList>,
    pub cpus: Option<u32>,
    pub mem: Option<Mib>,
    pub mem_per_gpu: Option<Mib>,
    pub nodes: Option<u32>,
    pub time: Option<TimeLimit>,
    pub account: Option<String>,
    pub partition: Option<String>,
    pub qos: Option<String>,
    pub array: Option<ArraySpec>,
    pub dependency: Option<Dependency>,
    pub begin: Option<Begin>,
    pub hold: bool,
    /// Only an admin can lift that hold.
    pub held_by_policy: bool,
    pub immediate: bool,
    pub no_requeue: bool,
    pub signal: Option<Warning>,
    /// It may run only on these nodes, and not on those.
    pub nodelist: Option<Vec<Name>>,
    pub exclude: Option<Vec<Name>>,
    pub exclusive: bool,
    pub comment: Option<String>,
    /// For an update: how many of the array's tasks may run at once; 0 is any number.
    pub throttle: Option<u32>,
    pub slurm: Option<crate::job::SlurmJob>,
    pub any_folder: bool,
    pub requeue: bool,
    pub pipes: Pipes,
    /// The server fills these in, for the fields of the same names in a [`super::Spec`].
    pub folder: Option<u64>,
    pub lacking_folder: Arc<[Name]>,
}

/// `2`, or `a100:2`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gpus {
    pub count: u32,
    pub kind: Option<String>,
}

/// Counted resources, as in `licence:2,scratch`. `gpu:2` and `gpu:a100:2` mean GPUs,
/// `vram:24G` and its other names the memory of each, and `shard:4` part of one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GresList {
    pub gpus: Option<Gpus>,
    pub(crate) vram: Option<Vram>,
    pub(crate) shards: Option<u32>,
    pub(crate) counts: BTreeMap<String, u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Begin {
    At(Time),
    After(Span),
}

impl JobOptions {
    /// `base` with these options laid over it.
    pub(crate) fn request(&self, base: &Request) -> Result<Request, Refusal> {
        self.check_supported()?;
        let mut request = Request { nodes: self.nodes.unwrap_or(base.nodes), ..base.clone() };
        let gpus = self.gpus(request.nodes)?;
        if gpus.as_ref().is_some_and(|gpus| gpus.count == 0) {
            (request.vram, request.gpu_type, request.share) = (None, None, false);
        }
        let kind = one_of("GPU type", [&self.gpu_type, gpus.as_ref().map_or(&None, |g| &g.kind)])?;
        request.gpu_type = kind.or(request.gpu_type);
        request.vram =
            one_of("GPU memory", [&self.vram, &self.gres.as_ref().and_then(|gres| gres.vram)])?
                .or(request.vram);
        request.exclusive |= self.exclusive;
        request.nodelist = self.nodelist.clone().unwrap_or(request.nodelist);
        request.exclude = self.exclude.clone().unwrap_or(request.exclude);
        request.share |= self.share;
        let implied = u32::from(request.vram.is_some() || request.gpu_type.is_some());
        let unsaid =
            if request.gpus.max(implied) > 0 { request.gpus.max(request.nodes) } else { 0 };
        request.gpus = gpus.map_or(unsaid, |gpus| gpus.count);
        request.cpus = self.cpus.unwrap_or(request.cpus);
        request.time_limit = self.time.map_or(request.time_limit, |limit| limit.0);
        request.constraint = self.constraint.clone().or(request.constraint);
        request.gres = self.gres.as_ref().map_or(request.gres, |gres| gres.counts.clone());
        request.gres.retain(|_, count| *count > 0);
        request.mem = match (self.mem, self.mem_per_gpu) {
            (Some(_), Some(_)) => return invalid("give --mem or --mem-per-gpu, not both"),
            (Some(Mib(0)), None) => None,
            (Some(size), None) => Some(HostMemory::PerNode(size)),
            (None, Some(_)) if request.gpus == 0 => {
                return invalid("--mem-per-gpu needs a GPU; add --gpus 1, or use --mem");
            }
            (None, Some(size)) => Some(HostMemory::PerGpu(size)),
            (None, None) => request.mem,
        };
        if request.gpus < implied {
            return invalid("--vram and --gpu-type need a GPU; leave out --gpus 0");
        }
        check_bounds(&request)?;
        Ok(request)
    }

    /// Gives one option by its key in a scenario. A key of a later release is refused.
    pub(crate) fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        fn parsed<T: FromStr<Err: Display>>(value: &str) -> Result<Option<T>, String> {
            value.parse().map(Some).map_err(|error: T::Err| format!("`{value}`: {error}"))
        }
        let hosts = || value.parse().map(|crate::hostlist::Hosts(names)| Some(names));
        let flag = || parsed(value).map(|flag| flag == Some(true));
        match key {
            "gpus" => self.gpus = parsed(value)?,
            "vram" => self.vram = parsed(value)?,
            "gpu_type" => self.gpu_type = parsed(value)?,
            "constraint" => self.constraint = parsed(value)?,
            "gres" => self.gres = parsed(value)?,
            "cpus" => self.cpus = parsed(value)?,
            "mem" => self.mem = parsed(value)?,
            "mem_per_gpu" => self.mem_per_gpu = parsed(value)?,
            "nodes" => self.nodes = parsed(value)?,
            "time" => self.time = parsed(value)?,
            "account" => self.account = parsed(value)?,
            "partition" => self.partition = parsed(value)?,
            "qos" => self.qos = parsed(value)?,
            "begin" => self.begin = parsed(value)?,
            "signal" => self.signal = parsed(value)?,
            "share" => self.share = flag()?,
            "hold" => self.hold = flag()?,
            "immediate" => self.immediate = flag()?,
            "no_requeue" => self.no_requeue = flag()?,
            "requeue" => self.requeue = flag()?,
            "any_folder" => self.any_folder = flag()?,
            "exclusive" => self.exclusive = flag()?,
            "nodelist" => self.nodelist = hosts()?,
            "exclude" => self.exclude = hosts()?,
            _ => return Err(format!("`{key}` is not an option that this Rota knows")),
        }
        Ok(())
    }

    /// Advice that holds whether or not the job is accepted.
    pub fn hint(&self) -> Option<String> {
        const SMALLEST_LIKELY_CARD: Mib = Mib(6 * 1024);
        if let Some(Mib(size @ 1..100)) = self.mem.or(self.mem_per_gpu) {
            return Some(format!("that is {size}M of host memory; for gigabytes, write {size}G"));
        }
        let size = self.mem_per_gpu.filter(|_| self.vram.is_none())?;
        size.sold_as().filter(|&sold| sold >= SMALLEST_LIKELY_CARD).map(|_| {
            format!("--mem-per-gpu is host memory; for memory on the card, use --vram {size}")
        })
    }

    /// For the whole job. As in Slurm, `--gres` counts for each node.
    pub(crate) fn gpus(&self, nodes: u32) -> Result<Option<Gpus>, Refusal> {
        let in_gres = self.gres.as_ref().and_then(|gres| gres.gpus.clone());
        let [each, in_gres] = [self.gpus_per_node.clone(), in_gres]
            .map(|gpus| gpus.map(|gpus| Gpus { count: gpus.count.saturating_mul(nodes), ..gpus }));
        one_of("number of GPUs", [&self.gpus, &each, &in_gres])
    }

    fn check_supported(&self) -> Result<(), Refusal> {
        if self.requeue && self.no_requeue {
            return invalid("give --requeue or --no-requeue, not both");
        }
        if self.nodes.is_some_and(|nodes| !(1..=MAX_NODES).contains(&nodes)) {
            return invalid(&format!("--nodes lies between 1 and {MAX_NODES}"));
        }
        let remarks = self
            .slurm
            .iter()
            .flat_map(|slurm| &slurm.remarks)
            .map(|(name, value)| name.len() + value.len());
        if remarks.chain(self.comment.as_ref().map(String::len)).sum::<usize>() > LONGEST_REMARKS {
            return invalid(&format!(
                "a job's comment and other remarks have at most {LONGEST_REMARKS} bytes"
            ));
        }

        Ok(())
    }
}

fn invalid<T>(message: &str) -> Result<T, Refusal> {
    Err(Refusal::Invalid(message.into()))
}

/// The value that several options may give, as long as they agree.
fn one_of<T: Clone + PartialEq + Display, const N: usize>(
    what: &str,
    options: [&Option<T>; N],
) -> Result<Option<T>, Refusal> {
    let mut given = options.into_iter().flatten();
    let Some(first) = given.next() else { return Ok(None) };
    match given.find(|&other| other != first) {
        Some(other) => invalid(&format!("the {what} is both {first} and {other}; give it once")),
        None => Ok(Some(first.clone())),
    }
}

fn check_bounds(request: &Request) -> Result<(), Refusal> {
    let unusable = |kind: &String| kind.len() > LONGEST_TYPE || kind.contains(char::is_control);
    if request.cpus == 0 {
        invalid("--cpus must be at least 1")
    } else if (1..request.nodes as usize).contains(&request.nodelist.len()) {
        invalid(
            "--nodelist has all the nodes that the job may use, so it must name at least --nodes",
        )
    } else if request.nodes > 1
        && request
            .constraint
            .as_ref()
            .is_some_and(|wanted| ['[', '|'].iter().all(|&mark| wanted.to_string().contains(mark)))
    {
        invalid(
            "[a|b] asks for the same feature on every node, which Rota cannot; name one, or write (a|b)",
        )
    } else if request.share && request.vram.is_none() {
        invalid("--share needs --vram, to say how much of a card the job takes")
    } else if (1..request.nodes).contains(&request.gpus) {
        invalid("--gpus counts the whole job, and each node needs one; see --gpus-per-node")
    } else if request.gpu_type.as_ref().is_some_and(unusable) {
        invalid(&format!("a GPU type is at most {LONGEST_TYPE} bytes of plain text"))
    } else if request.host_memory() > Some(Mib::LARGEST) {
        invalid("that is more host memory than any machine has")
    } else if request.vram.is_some_and(|vram| vram.size > Mib::LARGEST) {
        invalid("that is more GPU memory than any card has")
    } else if request.time_limit.is_some_and(|span| span == Span::ZERO || span > Span::LONGEST) {
        invalid("a time limit lies between 1ms and 100 years")
    } else {
        Ok(())
    }
}

impl Begin {
    /// The start time, unless it has already come.
    pub(crate) fn pending_at(self, now: Time) -> Option<NotBefore> {
        let not_before = match self {
            Begin::At(time) => NotBefore { time, relative: false },
            Begin::After(span) => NotBefore { time: now + span, relative: true },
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
        let count = count.parse().ok().filter(|_| kind != Some(""));
        let count = count.ok_or_else(|| format!("`{text}` is not a number of GPUs"))?;
        Ok(Gpus { count, kind: kind.map(Into::into) })
    }
}

impl Display for Gpus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.kind.iter().try_for_each(|kind| write!(f, "{kind}:"))?;
        self.count.fmt(f)
    }
}

impl GresList {
    pub fn without_gpus(self) -> GresList {
        GresList { gpus: None, ..self }
    }

    pub fn without_vram(self) -> GresList {
        GresList { vram: None, ..self }
    }

    fn is_gpu_memory(name: &str) -> bool {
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
        for part in text.split(',').map(str::trim).filter(|_| text != "none") {
            let invalid = || format!("`{part}` is not a counted resource; write NAME:COUNT");
            let bare = part.strip_prefix("gres/").or(part.strip_prefix("gres:")).unwrap_or(part);
            let (name, count) = bare.split_once([':', '=']).unwrap_or((bare, "1"));
            let repeated = if name == "gpu" {
                if count.split(':').any(GresList::is_gpu_memory) {
                    return Err(format!(
                        "`{part}` has a colon where a comma belongs, as in gpu:1,vram:24G"
                    ));
                }
                let typed_only = count.contains(char::is_alphabetic) && !count.contains(':');
                let gpus = if typed_only { format!("{count}:1").parse() } else { count.parse() };
                list.gpus.replace(gpus?).is_some()
            } else if GresList::is_gpu_memory(name) {
                list.vram.replace(count.trim_start_matches("no_consume:").parse()?).is_some()
            } else if name == "shard" {
                list.shards
                    .replace(count.parse().ok().filter(|&count| count > 0).ok_or_else(invalid)?)
                    .is_some()
            } else {
                let count = count.parse().ok().filter(|_| GresList::is_resource_name(name));
                list.counts.insert(name.into(), count.ok_or_else(invalid)?).is_some()
            };
            if repeated || list.counts.len() > MAX_GRES {
                return Err(format!("name each resource once, and at most {MAX_GRES} in all"));
            }
        }
        Ok(list)
    }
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
