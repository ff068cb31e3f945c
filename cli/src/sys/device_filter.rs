//! The BPF program with which cgroup v2 keeps processes from opening devices.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

const PROG_LOAD: libc::c_int = 5;
const PROG_ATTACH: libc::c_int = 8;
const PROG_TYPE_CGROUP_DEVICE: u32 = 15;
const ATTACH_CGROUP_DEVICE: u32 = 6;
const CHARACTER_DEVICE: u32 = 2;

const LOAD_WORD: u8 = 0x61;
const AND: u8 = 0x57;
const JUMP_UNLESS_EQUAL: u8 = 0x55;
const MOVE: u8 = 0xb7;
const EXIT: u8 = 0x95;

#[repr(C)]
struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    value: u32,
}

/// The first fields of `bpf_attr` for each command. The kernel takes the rest as zero.
#[repr(C)]
struct Load {
    kind: u32,
    count: u32,
    instructions: u64,
    licence: u64,
}

#[repr(C)]
struct Attach {
    cgroup: i32,
    program: i32,
    kind: u32,
    flags: u32,
}

/// A program that denies the character devices with these major and minor numbers, and no others.
pub fn denying(devices: &[(u32, u32)]) -> io::Result<OwnedFd> {
    let op = |code, to: u8, from: u8, offset, value| {
        let registers =
            if cfg!(target_endian = "little") { from << 4 | to } else { to << 4 | from };
        Instruction { code, registers, offset, value }
    };
    // Register 1 points to the kind of device and access, the major number and the minor.
    let mut program = vec![
        op(LOAD_WORD, 2, 1, 0, 0),
        op(AND, 2, 0, 0, 0xffff),
        op(LOAD_WORD, 3, 1, 4, 0),
        op(LOAD_WORD, 4, 1, 8, 0),
    ];
    let verdict = |allowed| [op(MOVE, 0, 0, 0, allowed), op(EXIT, 0, 0, 0, 0)];
    for &(major, minor) in devices {
        program.extend([
            op(JUMP_UNLESS_EQUAL, 2, 0, 4, CHARACTER_DEVICE),
            op(JUMP_UNLESS_EQUAL, 3, 0, 3, major),
            op(JUMP_UNLESS_EQUAL, 4, 0, 2, minor),
        ]);
        program.extend(verdict(0));
    }
    program.extend(verdict(1));
    let load = Load {
        kind: PROG_TYPE_CGROUP_DEVICE,
        count: program.len() as u32,
        instructions: program.as_ptr() as u64,
        licence: c"MIT".as_ptr() as u64,
    };
    // SAFETY: `load` points to the program and the licence, which outlive the call. The result is a
    // new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(bpf(PROG_LOAD, &load)?) })
}

/// The program replaces any earlier one, and lasts as long as the cgroup.
pub fn attach(program: &OwnedFd, cgroup: &std::fs::File) -> io::Result<()> {
    let attach = Attach {
        cgroup: cgroup.as_raw_fd(),
        program: program.as_raw_fd(),
        kind: ATTACH_CGROUP_DEVICE,
        flags: 0,
    };
    // SAFETY: `attach` holds two open descriptors and no pointer.
    unsafe { bpf(PROG_ATTACH, &attach) }.map(drop)
}

/// # Safety
///
/// The command must only read its attributes, and any address among those must be valid.
unsafe fn bpf<T>(command: libc::c_int, attributes: &T) -> io::Result<i32> {
    // SAFETY: the attributes' size is given, and the caller vouches for the rest.
    match unsafe {
        libc::syscall(libc::SYS_bpf, command, std::ptr::from_ref(attributes), size_of::<T>())
    } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}
