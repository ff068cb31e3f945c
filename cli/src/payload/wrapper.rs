//! Command lines that Rota writes on a user's behalf, and how they are recognised later.

use std::ffi::{OsStr, OsString};
use std::path::Path;

/// The verbs of the commands that start a service.
pub const JUPYTER: &str = "jupyter";
pub const KERNEL: &str = "kernel";

/// Runs the image's own copy of the shell whose path follows, or else one that the image has.
const SHELL_IN_IMAGE: [&str; 3] =
    ["/bin/sh", "-c", r#"exec "$(command -v "${0##*/}" || command -v bash || echo /bin/sh)""#];

pub fn shell_in_image(shell: OsString) -> Vec<OsString> {
    SHELL_IN_IMAGE.into_iter().map(Into::into).chain([shell]).collect()
}

pub fn service(verb: &str, folder: &str, program: &Path) -> Vec<OsString> {
    vec![script_name(verb), folder.into(), program.into()]
}

/// The job's private folder, if these are the words of that service.
pub fn service_folder<'a>(verb: &str, words: &'a [impl AsRef<OsStr>]) -> Option<&'a Path> {
    match words {
        [name, folder, _] if name.as_ref() == script_name(verb) => Some(Path::new(folder)),
        _ => None,
    }
}

/// The words without Rota's own, which would tell a person nothing.
pub fn unwrapped<T: AsRef<OsStr>>(words: &[T]) -> &[T] {
    match words {
        [wrapper @ .., _] if wrapper.iter().map(T::as_ref).eq(SHELL_IN_IMAGE) => {
            &words[wrapper.len()..]
        }
        _ if [JUPYTER, KERNEL].iter().any(|verb| service_folder(verb, words).is_some()) => {
            &words[..1]
        }
        _ => words,
    }
}

fn script_name(verb: &str) -> OsString {
    format!("rota-{verb}").into()
}
