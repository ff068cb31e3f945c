//! Telling from the end of a failed run's output that it ran out of memory.
//!
//! A library that cannot allocate raises an error, often before any sample of the card is taken, and
//! the exit code is that of any other error. Only the kind of memory leaves the supervisor.

use rota_core::job::Memory;

/// How much of the output's end is read. torchrun and XLA print long reports after the error.
pub const TAIL_BYTES: usize = 32 << 10;

/// In lower case: PyTorch's errors for each vendor, then those of CUDA's own libraries and CuPy.
const OF_GPU: [&str; 10] = [
    "cuda out of memory",
    "hip out of memory",
    "xpu out of memory",
    "torch.outofmemoryerror",
    "cuda.outofmemoryerror",
    "cuda error: out of memory",
    "cuda_error_out_of_memory",
    "cudaerrormemoryallocation",
    "cublas_status_alloc_failed",
    "cupy.cuda.memory.outofmemoryerror",
];
/// JAX and TensorFlow share this status with gRPC, which also has it for a spent quota.
const EXHAUSTED: [&str; 2] = ["resource_exhausted", "resourceexhaustederror"];
const OF_ALLOCATION: [&str; 3] = ["memory", "allocat", " oom "];
const OF_HOST: [&str; 3] = ["defaultcpuallocator: ", "_arraymemoryerror", "std::bad_alloc"];

/// The memory that the last such error in the output is about.
pub fn lacked(tail: &[u8]) -> Option<Memory> {
    String::from_utf8_lossy(tail).to_ascii_lowercase().lines().rev().find_map(|line| {
        let has_any = |words: &[&str]| words.iter().any(|word| line.contains(word));
        if has_any(&OF_GPU) || has_any(&EXHAUSTED) && has_any(&OF_ALLOCATION) {
            Some(Memory::Gpu)
        } else {
            (has_any(&OF_HOST) || line.starts_with("memoryerror")).then_some(Memory::Host)
        }
    })
}

#[cfg(test)]
#[test]
fn only_a_failed_allocation_counts() {
    for (line, memory) in [
        (
            "[rank1]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB",
            Some(Memory::Gpu),
        ),
        (
            "XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate",
            Some(Memory::Gpu),
        ),
        ("errors_impl.ResourceExhaustedError: OOM when allocating tensor", Some(Memory::Gpu)),
        ("MemoryError", Some(Memory::Host)),
        ("ClientError: 429 RESOURCE_EXHAUSTED. You exceeded your current quota", None),
        ("    except MemoryError:", None),
    ] {
        assert_eq!(lacked(format!("epoch 1\r\n{line}\r\ndone").as_bytes()), memory, "{line}");
    }
}
