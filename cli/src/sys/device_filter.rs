//! The BPF program with which cgroup v2 keeps processes from opening devices.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

const PROG_LOAD: libc::c_int = 5;
const PROG_ATTACH: libc::c_int = 8;
const PROG_DETACH: libc::c_int = 9;
const PROG_GET_FD_BY_ID: libc::c_int = 13;
const OBJ_GET_INFO_BY_FD: libc::c_int = 15;
const PROG_QUERY: libc::c_int = 16;
const PROG_TYPE_CGROUP_DEVICE: u32 = 15;
const ATTACH_CGROUP_DEVICE: u32 = 6;
const ALLOW_MULTI: u32 = 2;
const CHARACTER_DEVICE: u32 = 2;
const GET_CURRENT_UID_GID: u32 = 15;
/// The kernel's bound on the programs of one kind on one cgroup.
const MAX_ATTACHED: usize = 64;

const LOAD_WORD: u8 = 0x61;
const AND: u8 = 0x57;
const JUMP_UNLESS_EQUAL: u8 = 0x55;
const MOVE: u8 = 0xb7;
const COPY: u8 = 0xbf;
const COPY_LOW_HALF: u8 = 0xbc;
const CALL: u8 = 0x85;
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
    unused: [u32; 6],
    name: [u8; 16],
}

#[repr(C)]
struct Attach {
    cgroup: i32,
    program: i32,
    kind: u32,
    flags: u32,
}

/// Newer kernels write a revision among the later fields, whatever size they are given.
#[repr(C)]
#[derive(Default)]
struct Query {
    cgroup: i32,
    kind: u32,
    flags: [u32; 2],
    ids: u64,
    count: u32,
    unused: [u32; 9],
}

#[repr(C)]
struct GetInfo {
    program: i32,
    size: u32,
    info: u64,
}

/// The first fields of `bpf_prog_info`.
#[repr(C)]
#[derive(Default)]
struct Info {
    unused: [u64; 8],
    name: [u8; 16],
}

/// A program that denies the character devices with these major and minor numbers, and no others.
pub fn denying(devices: &[(u32, u32)]) -> io::Result<OwnedFd> {
    load(devices, false, "")
}

/// As [`denying`], but root is spared, also under `sudo`. The name has at most 15 letters, digits or `_`.
pub fn denying_users(devices: &[(u32, u32)], name: &str) -> io::Result<OwnedFd> {
    load(devices, true, name)
}

fn padded(name: &str) -> [u8; 16] {
    std::array::from_fn(|nth| *name.as_bytes().get(nth).unwrap_or(&0))
}

fn load(devices: &[(u32, u32)], spares_root: bool, name: &str) -> io::Result<OwnedFd> {
    let op = |code, to: u8, from: u8, offset, value| {
        let registers =
            if cfg!(target_endian = "little") { from << 4 | to } else { to << 4 | from };
        Instruction { code, registers, offset, value }
    };
    let verdict = |allowed| [op(MOVE, 0, 0, 0, allowed), op(EXIT, 0, 0, 0, 0)];
    // Register 1 points to the kind of device and access, the major number and the minor. A call
    // overwrites it, and leaves register 6 alone.
    let mut program = vec![op(COPY, 6, 1, 0, 0)];
    if spares_root {
        program.extend([
            op(CALL, 0, 0, 0, GET_CURRENT_UID_GID),
            op(COPY_LOW_HALF, 0, 0, 0, 0),
            op(JUMP_UNLESS_EQUAL, 0, 0, 2, 0),
        ]);
        program.extend(verdict(1));
    }
    program.extend([
        op(LOAD_WORD, 2, 6, 0, 0),
        op(AND, 2, 0, 0, 0xffff),
        op(LOAD_WORD, 3, 6, 4, 0),
        op(LOAD_WORD, 4, 6, 8, 0),
    ]);
    for &(major, minor) in devices {
        program.extend([
            op(JUMP_UNLESS_EQUAL, 2, 0, 4, CHARACTER_DEVICE),
            op(JUMP_UNLESS_EQUAL, 3, 0, 3, major),
            op(JUMP_UNLESS_EQUAL, 4, 0, 2, minor),
        ]);
        program.extend(verdict(0));
    }
    program.extend(verdict(1));
    let mut load = Load {
        kind: PROG_TYPE_CGROUP_DEVICE,
        count: program.len() as u32,
        instructions: program.as_ptr() as u64,
        licence: c"MIT".as_ptr() as u64,
        unused: [0; 6],
        name: padded(name),
    };
    // SAFETY: `load` points to the program and the licence, which outlive the call. The result is a
    // new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(bpf(PROG_LOAD, &mut load)?) })
}

/// The program replaces any earlier one, and lasts as long as the cgroup.
pub fn attach(program: &OwnedFd, cgroup: &File) -> io::Result<()> {
    change(PROG_ATTACH, program, cgroup, 0)
}

/// The program joins any earlier ones. Unlike [`attach`], this lets the groups below have their own.
pub fn add(program: &OwnedFd, cgroup: &File) -> io::Result<()> {
    change(PROG_ATTACH, program, cgroup, ALLOW_MULTI)
}

pub fn detach(program: &OwnedFd, cgroup: &File) -> io::Result<()> {
    change(PROG_DETACH, program, cgroup, 0)
}

fn change(command: libc::c_int, program: &OwnedFd, cgroup: &File, flags: u32) -> io::Result<()> {
    let (cgroup, program) = (cgroup.as_raw_fd(), program.as_raw_fd());
    // SAFETY: the attributes hold two open descriptors and no pointer.
    unsafe { bpf(command, &mut Attach { cgroup, program, kind: ATTACH_CGROUP_DEVICE, flags }) }
        .map(drop)
}

/// The programs of this name on the cgroup itself.
pub fn attached(cgroup: &File, name: &str) -> io::Result<Vec<OwnedFd>> {
    let mut ids = [0u32; MAX_ATTACHED];
    let mut query = Query {
        cgroup: cgroup.as_raw_fd(),
        kind: ATTACH_CGROUP_DEVICE,
        ids: ids.as_mut_ptr() as u64,
        count: MAX_ATTACHED as u32,
        ..Query::default()
    };
    // SAFETY: the kernel writes to `query`, and at most `count` ids to `ids`.
    unsafe { bpf(PROG_QUERY, &mut query) }?;
    let mut found = Vec::new();
    for mut id in ids.into_iter().take(query.count as usize) {
        // SAFETY: the attributes are a number. The result is a new descriptor, which nothing else owns.
        let program = unsafe { OwnedFd::from_raw_fd(bpf(PROG_GET_FD_BY_ID, &mut id)?) };
        let mut info = Info::default();
        let (size, address) = (size_of::<Info>() as u32, (&raw mut info) as u64);
        let mut request = GetInfo { program: program.as_raw_fd(), size, info: address };
        // SAFETY: the kernel writes at most `size` bytes to `info`, whose zeros ask for nothing more.
        unsafe { bpf(OBJ_GET_INFO_BY_FD, &mut request) }?;
        if info.name == padded(name) {
            found.push(program);
        }
    }
    Ok(found)
}

/// # Safety
///
/// The attributes must have every field that the command writes, and any address among them must be
/// valid for what the command does there.
unsafe fn bpf<T>(command: libc::c_int, attributes: &mut T) -> io::Result<i32> {
    // SAFETY: the attributes' size is given, and the caller vouches for the rest.
    match unsafe {
        libc::syscall(libc::SYS_bpf, command, std::ptr::from_mut(attributes), size_of::<T>())
    } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}
