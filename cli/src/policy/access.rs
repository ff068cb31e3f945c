//! What `io` and `os` may do on this machine, by `[policy.allow]`.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};

use rota_core::config::Allow;
use serde_json::{Value, json};

const MAX_READ_BYTES: u64 = 4 << 20;
/// In `run`, this entry lets the shell have any line.
const ANYTHING: &str = "*";
const HARMLESS_REDIRECTIONS: [&str; 5] =
    ["2>/dev/null", "2> /dev/null", "2>&1", ">/dev/null", "> /dev/null"];

/// Without `writes`, a write that is allowed is dropped.
pub fn perform(allow: &Allow, writes: bool, verb: &str, target: &str, data: &str) -> Value {
    let is_below = |roots: &[String]| {
        let mut roots = roots.iter().filter_map(|root| resolved(root.as_ref()));
        resolved(target.as_ref()).is_some_and(|path| roots.any(|root| path.starts_with(root)))
    };
    let listed = |names: &[String], name: &str| {
        names.iter().any(|allowed| allowed == name || allowed == ANYTHING)
    };
    let (key, is_allowed) = match verb {
        "read" => ("read", is_below(&allow.read)),
        "env" => ("env", listed(&allow.env, target)),
        "run" => (
            "run",
            listed(&allow.run, ANYTHING)
                || programs(target)
                    .is_some_and(|all| all.iter().all(|program| listed(&allow.run, program))),
        ),
        _ => ("write", is_below(&allow.write)),
    };
    if !is_allowed {
        let is_complex = verb == "run" && programs(target).is_none();
        let why = if is_complex { ": it is more than programs joined by |" } else { "" };
        return json!({ "fault": format!("policy.allow.{key} does not allow `{target}`{why}") });
    }
    let done = match verb {
        "read" => File::open(target).and_then(text).map(|data| json!({ "data": data })),
        "env" => Ok(json!({ "data": std::env::var(target).ok() })),
        "run" => run(target),
        _ if !writes => Ok(json!({})),
        "remove" => fs::remove_file(target).map(|()| json!({})),
        _ => {
            let file = File::options()
                .create(true)
                .write(true)
                .append(verb == "append")
                .truncate(verb == "write")
                .open(target);
            file.and_then(|mut file| file.write_all(data.as_bytes())).map(|()| json!({}))
        }
    };
    done.unwrap_or_else(|error| json!({ "failure": crate::sys::reason(&error) }))
}

fn text(from: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    match from.take(MAX_READ_BYTES + 1).read_to_end(&mut bytes)? as u64 {
        ..=MAX_READ_BYTES => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        _ => Err(io::Error::other("it holds more than 4M")),
    }
}

fn run(line: &str) -> io::Result<Value> {
    let mut child = Command::new("/bin/sh")
        .args(["-c", line])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()?;
    let output = child.stdout.take().map(text).transpose();
    let status = child.wait()?;
    Ok(json!({ "data": output?, "status": status.code().unwrap_or(1) }))
}

/// An absolute path, with links followed as far as it exists.
fn resolved(path: &Path) -> Option<PathBuf> {
    let existing = path.ancestors().find(|part| part.symlink_metadata().is_ok())?;
    let rest = path.strip_prefix(existing).ok()?;
    if !path.is_absolute() || rest.components().any(|part| part == Component::ParentDir) {
        return None;
    }
    Some(existing.canonicalize().ok()?.join(rest))
}

/// The programs of a plain pipeline. A script pastes job names into its commands, so any other use of
/// the shell is refused.
fn programs(line: &str) -> Option<Vec<String>> {
    let mut stages = vec![String::new()];
    let mut quote = None;
    let mut rest = line.trim();
    while let Some(c) = rest.chars().next() {
        let is_word_start = quote.is_none() && stages.last()?.ends_with(' ');
        let ends_word = |after: &&str| after.is_empty() || after.starts_with([' ', '|']);
        let after = |known: &&str| rest.strip_prefix(known).filter(ends_word);
        if is_word_start && let Some(after) = HARMLESS_REDIRECTIONS.iter().find_map(after) {
            rest = after;
            continue;
        }
        let mut length = c.len_utf8();
        if c == '\\' && quote != Some('\'') {
            length += rest[1..].chars().next()?.len_utf8();
        }
        match (c, quote) {
            (_, Some(open)) if c == open => quote = None,
            ('\'' | '"', None) => quote = Some(c),
            ('$' | '`', None | Some('"'))
            | (';' | '&' | '<' | '>' | '(' | ')' | '\n' | '#', None) => return None,
            ('|', None) => stages.push(String::new()),
            _ => {}
        }
        if (c, quote) != ('|', None) {
            stages.last_mut()?.push_str(&rest[..length]);
        }
        rest = &rest[length..];
    }
    stages.iter().map(|stage| shlex::split(stage)?.into_iter().next()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_pipeline_has_programs() {
        for (line, expected) in [
            ("id -Gn ann", Some("id")),
            ("getent group 'a;b' 2>/dev/null | cut -d: -f4", Some("getent cut")),
            (r#"grep "a|b" x 2>&1"#, Some("grep")),
            (r"id a\;b", Some("id")),
            ("id a; reboot", None),
            ("id $(reboot)", None),
            ("id \"`reboot`\"", None),
            ("id a >/dev/nullx", None),
            ("id a\nreboot", None),
            ("id a || reboot", None),
            ("id #'\nreboot #'", None),
            ("id 'a", None),
        ] {
            assert_eq!(programs(line).map(|all| all.join(" ")).as_deref(), expected, "{line}");
        }
    }

    #[test]
    fn a_path_cannot_leave_what_is_allowed() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name).display().to_string();
        fs::create_dir(path("open")).unwrap();
        fs::write(path("secret"), "x").unwrap();
        std::os::unix::fs::symlink(path("secret"), path("open/link")).unwrap();
        let allow = Allow { read: vec![path("open")], ..Allow::default() };
        for name in ["secret", "open/link", "open/../secret", "open/none/../../secret", "opener"] {
            assert!(perform(&allow, true, "read", &path(name), "")["fault"].is_string(), "{name}");
        }
        assert!(perform(&allow, true, "read", &path("open/none"), "")["failure"].is_string());
        assert!(perform(&allow, true, "write", &path("open/new"), "")["fault"].is_string());
    }
}
