//! The calls into NVML. The library is loaded at run time, so one binary serves machines with and
//! without it. `nvml-wrapper` has only the newest version of each call, and so its raw bindings are
//! used: an old driver has only the older ones.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_uint, c_ulong};
use std::mem::zeroed;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use nvml_wrapper_sys::bindings::{
    NvmlLib, nvmlDevice_t, nvmlMemory_t, nvmlMemory_v2_t, nvmlPciInfo_t, nvmlProcessInfo_t,
    nvmlProcessInfo_v1_t, nvmlProcessInfo_v2_t, nvmlUtilization_t,
};

use crate::sys::locked;

const LIBRARY: &str = "libnvidia-ml.so.1";
const MAX_PROCESSES: c_uint = 1 << 16;
const MAX_QUICK_HANDLE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error(pub c_uint);

pub const NOT_SUPPORTED: Error = Error(3);
const INSUFFICIENT_SIZE: Error = Error(7);
pub const DRIVER_NOT_LOADED: Error = Error(9);
pub const LIBRARY_NOT_FOUND: Error = Error(12);
const FUNCTION_NOT_FOUND: Error = Error(13);
pub const GPU_IS_LOST: Error = Error(15);
pub const RESET_REQUIRED: Error = Error(16);
pub const BLOCKED: Error = Error(17);
pub const VERSION_MISMATCH: Error = Error(18);
/// Rota's own code, above all of NVML's: the library's file is there, and cannot be loaded.
pub const LIBRARY_DAMAGED: Error = Error(1000);

pub const PROHIBITED_MODE: u32 = 2;
pub const EXCLUSIVE_PROCESS_MODE: u32 = 3;

type Result<T> = std::result::Result<T, Error>;
type SetLimits = unsafe extern "C" fn(nvmlDevice_t, *const Limits) -> c_uint;

/// `nvmlSetMemoryLimits_v1_t`, which is newer than the bindings.
#[repr(C)]
struct Limits {
    cgroup: *const c_char,
    soft_bytes: u64,
    hard_bytes: u64,
}

pub struct Nvml {
    calls: NvmlLib,
    set_limits: Option<SetLimits>,
    /// The addresses of the handles that were slow to get, by index.
    slow_handles: Mutex<BTreeMap<u32, usize>>,
}

#[derive(Clone, Copy)]
pub struct Device<'a> {
    nvml: &'a Nvml,
    handle: nvmlDevice_t,
}

/// A card's memory.
#[derive(serde::Serialize)]
pub struct Bytes {
    pub total: u64,
    /// All that is not free.
    pub taken: u64,
    /// The part of `taken` that the driver has reserved.
    pub reserved: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum List {
    Compute,
    Graphics,
    Mps,
}

macro_rules! call {
    ($nvml:expr, $name:ident($($argument:expr),*)) => {
        match &$nvml.calls.$name {
            // SAFETY: the bindings give the function its type in nvml.h. Each use passes handles from
            // this library, and pointers to live values with the room that it states.
            Ok(function) => check(unsafe { function($($argument),*) }),
            Err(_) => Err(FUNCTION_NOT_FOUND),
        }
    };
}

/// Makes a call whose last argument receives a value of this type.
macro_rules! get {
    ($nvml:expr, $name:ident($($argument:expr),*) -> $type:ty) => {{
        // SAFETY: the type is one of NVML's plain C types, for which zeros are valid.
        let mut value: $type = unsafe { zeroed() };
        call!($nvml, $name($($argument,)* &raw mut value)).map(|()| value)
    }};
}

/// The list can grow between two calls, so there is always room to spare.
macro_rules! processes {
    ($device:expr, $name:ident, $type:ty) => {{
        let mut count: c_uint = 32;
        loop {
            count = count.saturating_mul(2).clamp(64, MAX_PROCESSES);
            // SAFETY: the type is a plain C structure, for which zeros are valid.
            let mut found = vec![unsafe { zeroed::<$type>() }; count as usize];
            let room = count;
            match call!($device.nvml, $name($device.handle, &raw mut count, found.as_mut_ptr())) {
                Err(INSUFFICIENT_SIZE) if room < MAX_PROCESSES => count = count.max(room),
                answer => {
                    let each = found.iter().take(count as usize);
                    break answer.map(|()| {
                        each.map(|one| {
                            (one.pid, Some(one.usedGpuMemory).filter(|&bytes| bytes != u64::MAX))
                        })
                        .collect()
                    });
                }
            }
        }
    }};
}

fn check(status: c_uint) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(Error(status)) }
}

/// Falls back on an older version of a call.
fn or_older<T>(newer: Result<T>, older: impl FnOnce() -> Result<T>) -> Result<T> {
    match newer {
        Err(FUNCTION_NOT_FOUND) => older(),
        answer => answer,
    }
}

fn text(buffer: &[c_char]) -> String {
    let bytes: Vec<u8> =
        buffer.iter().map(|c| c.to_ne_bytes()[0]).take_while(|&byte| byte != 0).collect();
    String::from_utf8_lossy(&bytes).into()
}

impl Nvml {
    pub fn start() -> Result<Nvml> {
        // SAFETY: it is the driver's own library, made to be loaded into any program.
        let library = unsafe { libloading::Library::new(LIBRARY) }.map_err(|error| {
            // The loader gives a path only for a file that it has found.
            let is_there = error.to_string().contains(&format!("/{LIBRARY}"));
            if is_there { LIBRARY_DAMAGED } else { LIBRARY_NOT_FOUND }
        })?;
        // SAFETY: this is the function's type in nvml.h, and `calls` keeps the library loaded.
        let set_limits = unsafe { library.get::<SetLimits>(b"nvmlDeviceSetMemoryLimits_v1\0") }
            .ok()
            .map(|function| *function);
        // SAFETY: the bindings are those of this library.
        let calls = unsafe { NvmlLib::from_library(library) }.map_err(|_| LIBRARY_DAMAGED)?;
        let nvml = Nvml { calls, set_limits, slow_handles: Mutex::default() };
        call!(nvml, nvmlInit_v2()).map(|()| nvml)
    }

    pub fn can_cap(&self) -> bool {
        self.set_limits.is_some()
    }

    pub fn driver_version(&self) -> Result<String> {
        let mut buffer = [0; 80];
        call!(self, nvmlSystemGetDriverVersion(buffer.as_mut_ptr(), 80)).map(|()| text(&buffer))
    }

    pub fn count(&self) -> Result<u32> {
        get!(self, nvmlDeviceGetCount_v2() -> c_uint)
    }

    /// This wakes the card. A handle is valid until NVML ends, so a slow one is not asked for again.
    pub fn device(&self, index: u32) -> Result<Device<'_>> {
        if let Some(&address) = locked(&self.slow_handles).get(&index) {
            return Ok(Device {
                nvml: self,
                handle: std::ptr::with_exposed_provenance_mut(address),
            });
        }
        let began = Instant::now();
        let handle = get!(self, nvmlDeviceGetHandleByIndex_v2(index) -> nvmlDevice_t)?;
        if began.elapsed() > MAX_QUICK_HANDLE {
            locked(&self.slow_handles).insert(index, handle.expose_provenance());
        }
        Ok(Device { nvml: self, handle })
    }
}

impl<'a> Device<'a> {
    pub fn name(self) -> Result<String> {
        let mut buffer = [0; 96];
        call!(self.nvml, nvmlDeviceGetName(self.handle, buffer.as_mut_ptr(), 96))
            .map(|()| text(&buffer))
    }

    pub fn uuid(self) -> Result<String> {
        let mut buffer = [0; 96];
        call!(self.nvml, nvmlDeviceGetUUID(self.handle, buffer.as_mut_ptr(), 96))
            .map(|()| text(&buffer))
    }

    pub fn bus_id(self) -> Result<String> {
        get!(self.nvml, nvmlDeviceGetPciInfo_v3(self.handle) -> nvmlPciInfo_t)
            .map(|pci| text(&pci.busId))
    }

    pub fn minor(self) -> Result<u32> {
        get!(self.nvml, nvmlDeviceGetMinorNumber(self.handle) -> c_uint)
    }

    pub fn memory(self) -> Result<Bytes> {
        let version = size_of::<nvmlMemory_v2_t>() as c_uint | 2 << 24;
        let mut memory = nvmlMemory_v2_t { version, total: 0, reserved: 0, free: 0, used: 0 };
        match call!(self.nvml, nvmlDeviceGetMemoryInfo_v2(self.handle, &raw mut memory)) {
            Ok(()) => Ok(Bytes {
                total: memory.total,
                taken: memory.used.saturating_add(memory.reserved),
                reserved: Some(memory.reserved),
            }),
            Err(newer) => get!(self.nvml, nvmlDeviceGetMemoryInfo(self.handle) -> nvmlMemory_t)
                .map(|memory| Bytes { total: memory.total, taken: memory.used, reserved: None })
                .map_err(|older| if older == FUNCTION_NOT_FOUND { newer } else { older }),
        }
    }

    /// Each process's id, and its bytes if they are known.
    pub fn processes(self, list: List) -> Result<Vec<(u32, Option<u64>)>> {
        macro_rules! newest {
            ($v3:ident, $v2:ident, $v1:ident) => {
                or_older(processes!(self, $v3, nvmlProcessInfo_t), || {
                    or_older(processes!(self, $v2, nvmlProcessInfo_v2_t), || {
                        processes!(self, $v1, nvmlProcessInfo_v1_t)
                    })
                })
            };
        }
        match list {
            List::Compute => newest!(
                nvmlDeviceGetComputeRunningProcesses_v3,
                nvmlDeviceGetComputeRunningProcesses_v2,
                nvmlDeviceGetComputeRunningProcesses
            ),
            List::Graphics => newest!(
                nvmlDeviceGetGraphicsRunningProcesses_v3,
                nvmlDeviceGetGraphicsRunningProcesses_v2,
                nvmlDeviceGetGraphicsRunningProcesses
            ),
            List::Mps => newest!(
                nvmlDeviceGetMPSComputeRunningProcesses_v3,
                nvmlDeviceGetMPSComputeRunningProcesses_v2,
                nvmlDeviceGetMPSComputeRunningProcesses
            ),
        }
    }

    pub fn utilisation(self) -> Result<u32> {
        get!(self.nvml, nvmlDeviceGetUtilizationRates(self.handle) -> nvmlUtilization_t)
            .map(|rates| rates.gpu)
    }

    /// An `nvmlComputeMode_t`.
    pub fn compute_mode(self) -> Result<u32> {
        get!(self.nvml, nvmlDeviceGetComputeMode(self.handle) -> c_uint)
    }

    /// The memory errors that ECC could not correct since the card was last reset.
    pub fn uncorrected_errors(self) -> Result<u64> {
        const UNCORRECTED: c_uint = 1;
        const VOLATILE: c_uint = 0;
        get!(self.nvml, nvmlDeviceGetTotalEccErrors(self.handle, UNCORRECTED, VOLATILE) -> u64)
    }

    /// Whether a faulty row of memory could not be replaced. One that only waits for a reset to be
    /// replaced is out of use meanwhile, and harms no job.
    pub fn has_failed_remapping(self) -> Result<bool> {
        let (mut corrected, mut uncorrected, mut pending) = (0, 0, 0);
        get!(self.nvml, nvmlDeviceGetRemappedRows(
            self.handle, &raw mut corrected, &raw mut uncorrected, &raw mut pending
        ) -> c_uint)
        .map(|failed| failed != 0)
    }

    /// Only a card whose memory the kernel manages, as a GH200, is a NUMA node.
    pub fn numa_node(self) -> Result<u32> {
        get!(self.nvml, nvmlDeviceGetNumaNodeId(self.handle) -> c_uint)
    }

    /// `None` unless the card is in MIG mode.
    pub fn slices(self) -> Option<Vec<Device<'a>>> {
        let Device { nvml, handle } = self;
        let mut mode = 0;
        get!(nvml, nvmlDeviceGetMigMode(handle, &raw mut mode) -> c_uint).ok()?;
        if mode != 1 {
            return None;
        }
        let count = get!(nvml, nvmlDeviceGetMaxMigDeviceCount(handle) -> c_uint).unwrap_or(0);
        let handles = (0..count.min(64)).filter_map(|index| {
            get!(nvml, nvmlDeviceGetMigDeviceHandleByIndex(handle, index) -> nvmlDevice_t).ok()
        });
        Some(handles.map(|handle| Device { handle, ..self }).collect())
    }

    /// A slice's GPU instance and compute instance.
    pub fn instances(self) -> Result<(u32, u32)> {
        Ok((
            get!(self.nvml, nvmlDeviceGetGpuInstanceId(self.handle) -> c_uint)?,
            get!(self.nvml, nvmlDeviceGetComputeInstanceId(self.handle) -> c_uint)?,
        ))
    }

    /// The bus id at the end of each active NVLink; `None` for a switch.
    pub fn link_ends(self) -> Vec<Option<String>> {
        const MAX_LINKS: u32 = 36;
        const SWITCH: c_uint = 2;
        let Device { nvml, handle } = self;
        let mut ends = Vec::new();
        for link in 0..MAX_LINKS {
            if get!(nvml, nvmlDeviceGetNvLinkState(handle, link) -> c_uint) != Ok(1) {
                continue;
            }
            if get!(nvml, nvmlDeviceGetNvLinkRemoteDeviceType(handle, link) -> c_uint) == Ok(SWITCH)
            {
                ends.push(None);
            } else if let Ok(pci) =
                get!(nvml, nvmlDeviceGetNvLinkRemotePciInfo_v2(handle, link) -> nvmlPciInfo_t)
            {
                ends.push(Some(text(&pci.busId)));
            }
        }
        ends
    }

    /// An `nvmlGpuTopologyLevel_t`.
    pub fn common_ancestor(self, other: Device) -> Result<u32> {
        get!(self.nvml, nvmlDeviceGetTopologyCommonAncestor(self.handle, other.handle) -> c_uint)
    }

    pub fn near_cpus(self) -> Result<Vec<u32>> {
        const WORDS: u32 = 16;
        let mut mask: [c_ulong; WORDS as usize] = [0; WORDS as usize];
        call!(self.nvml, nvmlDeviceGetCpuAffinity(self.handle, WORDS, mask.as_mut_ptr()))?;
        Ok((0..WORDS * c_ulong::BITS)
            .filter(|cpu| mask[(cpu / c_ulong::BITS) as usize] >> (cpu % c_ulong::BITS) & 1 == 1)
            .collect())
    }

    /// A soft limit would have to be cleared before the cgroup is removed, so none is set.
    pub fn cap(self, cgroup: &CStr, hard_bytes: u64) -> Result<()> {
        let function = self.nvml.set_limits.ok_or(FUNCTION_NOT_FOUND)?;
        let limits = Limits { cgroup: cgroup.as_ptr(), soft_bytes: 0, hard_bytes };
        // SAFETY: the handle is this library's, and the structure and its string outlive the call.
        check(unsafe { function(self.handle, &raw const limits) })
    }
}
