//! A program with its arguments and environment, ready for a forked child to become.

use std::ffi::{CString, OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use crate::payload::{Environment, shell};

/// If the environment has this, the process's own id is put in.
const PID_VARIABLE: &str = "SLURM_TASK_PID";

pub struct Image {
    program: CString,
    /// Runs a script that names no interpreter.
    shell: CString,
    words: Vec<CString>,
    variables: Vec<CString>,
    pid_entry: Option<[u8; 32]>,
    /// Room for both lists of pointers. As numbers, they may pass between threads.
    pointers: Vec<usize>,
}

impl Image {
    pub fn new(
        program: &OsStr,
        words: &[OsString],
        environment: &Environment,
    ) -> io::Result<Image> {
        let settable =
            environment.iter().filter(|(name, _)| !name.is_empty() && name != PID_VARIABLE);
        let entry = |(name, value): &(OsString, OsString)| {
            CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())
        };
        let c_words = words.iter().map(|word| CString::new(word.as_bytes()));
        Ok(Image {
            program: CString::new(program.as_bytes())?,
            shell: CString::new(shell().as_bytes())?,
            words: c_words.collect::<Result<_, _>>()?,
            variables: settable.map(entry).collect::<Result<_, _>>()?,
            pid_entry: environment.iter().any(|(name, _)| name == PID_VARIABLE).then_some([0; 32]),
            pointers: Vec::with_capacity(words.len() + environment.len() + 3),
        })
    }

    /// Returns only if it fails. It allocates nothing, so a forked child may call it.
    pub fn execute(&mut self) -> io::Error {
        if let Some(entry) = &mut self.pid_entry {
            let _ = write!(&mut entry[..31], "{PID_VARIABLE}={}", std::process::id());
        }
        let address = |text: &CString| text.as_ptr().expose_provenance();
        // The pointers of an earlier call would dangle if the image has moved since.
        self.pointers.clear();
        self.pointers.push(address(&self.shell));
        self.pointers.extend(self.words.iter().map(address));
        self.pointers.push(0);
        self.pointers.extend(self.variables.iter().map(address));
        if let Some(entry) = &self.pid_entry {
            self.pointers.push(entry.as_ptr().expose_provenance());
        }
        self.pointers.push(0);
        let (words, variables) = self.pointers.split_at_mut(self.words.len() + 2);
        let execute = |program: &CString, words: &[usize]| {
            let [words, variables] = [words, variables].map(|list| list.as_ptr().cast());
            // SAFETY: both lists end in null, and point to strings that end in 0 and outlive the call.
            unsafe { libc::execve(program.as_ptr(), words, variables) };
            io::Error::last_os_error()
        };
        match execute(&self.program, &words[1..]) {
            error if error.raw_os_error() == Some(libc::ENOEXEC) => {
                words[1] = address(&self.program);
                execute(&self.shell, words)
            }
            error => error,
        }
    }
}
