//! How job options become a [`Request`], and the combinations that are refused.

use crate::job::{Gpus, HostMemory, JobOptions, MAX_RERUNS, NO_BOOKING, Refusal, Request};
use crate::prelude::*;
use crate::units::{Mib, Span};

const MAX_TYPE_LEN: usize = 128;
const MAX_REMARKS_LEN: usize = 2048;
const MAX_IMAGE_LEN: usize = 4096;
const MAX_NODES: u32 = 256;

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
        let in_gres = self.gres.as_ref().and_then(|gres| gres.vram);
        request.vram = one_of("GPU memory", [&self.vram, &in_gres])?.or(request.vram);
        request.exclusive |= self.exclusive;
        request.nodelist = self.nodelist.clone().unwrap_or(request.nodelist);
        request.exclude = self.exclude.clone().unwrap_or(request.exclude);
        request.share |= self.share;
        if let Some(name) = self.booking.as_deref() {
            request.booking = (!name.is_empty() && name != NO_BOOKING).then(|| name.into());
        }
        let implied = u32::from(request.vram.is_some() || request.gpu_type.is_some());
        let default_gpus =
            if request.gpus.max(implied) > 0 { request.gpus.max(request.nodes) } else { 0 };
        request.gpus = gpus.map_or(default_gpus, |gpus| gpus.count);
        request.cpus = self.cpus.unwrap_or(request.cpus);
        request.time_limit = self.time.map_or(request.time_limit, |limit| limit.0);
        request.constraint = self.constraint.clone().or(request.constraint);
        request.prefer = self.prefer.clone().or(request.prefer);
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

    /// Advice that holds whether or not the job is accepted.
    pub fn hint(&self) -> Option<String> {
        const MIN_LIKELY_CARD: Mib = Mib(6 * 1024);
        if let Some(Mib(size @ 1..100)) = self.mem.or(self.mem_per_gpu) {
            return Some(format!("that is {size}M of host memory; for gigabytes, write {size}G"));
        }
        let size = self.mem_per_gpu?;
        let vram = self.vram.or(self.gres.as_ref().and_then(|gres| gres.vram));
        let looks_like_vram = vram.is_none() && size.sold_as()? >= MIN_LIKELY_CARD;
        looks_like_vram.then(|| {
            format!("--mem-per-gpu is host memory; for memory on the card, use --vram {size}")
        })
    }

    /// The GPUs of the whole job. As in Slurm, `--gres` counts for each node.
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
        if self.retries.max(self.resume) > Some(MAX_RERUNS) {
            return invalid(&format!("--retries and --resume are at most {MAX_RERUNS}"));
        }
        if self.nodes.is_some_and(|nodes| !(1..=MAX_NODES).contains(&nodes)) {
            return invalid(&format!("--nodes lies between 1 and {MAX_NODES}"));
        }
        if [&self.image, &self.mount].into_iter().flatten().any(|text| text.len() > MAX_IMAGE_LEN) {
            return invalid(&format!(
                "--image and --mount have at most {MAX_IMAGE_LEN} bytes each"
            ));
        }
        let remarks = self.slurm.iter().flat_map(|slurm| &slurm.remarks);
        let length: usize = remarks.map(|(name, value)| name.len() + value.len()).sum();
        if length + self.comment.as_ref().map_or(0, String::len) > MAX_REMARKS_LEN {
            return invalid(&format!(
                "a job's comment and other remarks have at most {MAX_REMARKS_LEN} bytes"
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
    let unusable = |kind: &String| kind.len() > MAX_TYPE_LEN || kind.contains(char::is_control);
    let is_matching_or = |text: String| text.contains('[') && text.contains('|');
    let constraint = request.constraint.as_ref();
    if request.cpus == 0 {
        invalid("--cpus must be at least 1")
    } else if (1..request.nodes as usize).contains(&request.nodelist.len()) {
        invalid(
            "--nodelist has all the nodes that the job may use, so it must name at least --nodes",
        )
    } else if request.nodes > 1 && constraint.map(ToString::to_string).is_some_and(is_matching_or) {
        invalid(
            "[a|b] asks for the same feature on every node, which Rota cannot; name one, or write (a|b)",
        )
    } else if request.share && request.vram.is_none() {
        invalid("--share needs --vram, to say how much of a card the job takes")
    } else if (1..request.nodes).contains(&request.gpus) {
        invalid("--gpus counts the whole job, and each node needs one; see --gpus-per-node")
    } else if request.gpu_type.as_ref().is_some_and(unusable) {
        invalid(&format!("a GPU type is at most {MAX_TYPE_LEN} bytes of plain text"))
    } else if request.host_memory() > Some(Mib::MAX) {
        invalid("that is more host memory than any machine has")
    } else if request.vram.is_some_and(|vram| vram.size > Mib::MAX) {
        invalid("that is more GPU memory than any card has")
    } else if request.time_limit.is_some_and(|span| span == Span::ZERO || span > Span::MAX) {
        invalid("a time limit lies between 1ms and 100 years")
    } else {
        Ok(())
    }
}
