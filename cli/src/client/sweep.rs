//! Reading `--grid` and `--each`, and the checks that spare a sweep from failing after its wait.

use std::collections::{BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rota_core::job::{ArraySpec, MAX_TASKS};
use rota_core::text;
use rota_core::words::{listed, printable};

use crate::payload::sweep::{self, Axis, LINE_KEY, MAX_SWEEP_BYTES, placeholders};
use crate::payload::{CommandLine, assigned_variable, is_plain_word, shell};
use crate::sys;

/// Linux passes no longer argument to a program.
const MAX_LINE_BYTES: usize = (128 << 10) - 1;

/// Reads `lr=1e-3,1e-4`.
pub fn parse_axis(text: &str) -> Result<Axis, String> {
    let Some((key, list)) = text.split_once('=').filter(|(_, list)| !list.is_empty()) else {
        return Err("write a key and its values, as lr=1e-3,1e-4".into());
    };
    if !sweep::is_key(key) {
        return Err("a key begins with a letter, and has only letters, digits, _, - and .".into());
    }
    Ok(Axis { key: key.into(), values: split_values(list) })
}

/// A comma stays in its value after a backslash, and within brackets, as in `[64,64],[128]`.
fn split_values(list: &str) -> Vec<String> {
    let depth_after = |depth: usize, c| match c {
        '[' | '(' | '{' => depth + 1,
        ']' | ')' | '}' => depth.saturating_sub(1),
        _ => depth,
    };
    let are_brackets_closed = list.chars().fold(0, depth_after) == 0;
    let (mut values, mut value, mut depth) = (Vec::new(), String::new(), 0);
    for c in list.chars() {
        depth = depth_after(depth, c);
        if c == ',' && value.ends_with('\\') {
            value.pop();
            value.push(c);
        } else if c == ',' && (depth == 0 || !are_brackets_closed) {
            values.push(std::mem::take(&mut value));
        } else {
            value.push(c);
        }
    }
    values.push(value);
    values
}

/// The command and the axis that run each line of a file, or of standard input for `-`.
pub fn read_each(path: &Path) -> Result<(Vec<OsString>, Axis)> {
    /// UTF-16 takes two bytes for a letter.
    const MAX_FILE_BYTES: usize = 2 * MAX_SWEEP_BYTES + 2;
    let is_input = path == "-";
    let name = if is_input { "standard input".into() } else { path.display().to_string() };
    let mut bytes = Vec::new();
    let mut read =
        |from: &mut dyn Read| from.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes);
    let outcome = if is_input {
        read(&mut io::stdin())
    } else {
        File::open(path).and_then(|mut file| read(&mut file))
    };
    outcome.map_err(|error| anyhow!("cannot read {name}: {}", sys::reason(&error)))?;
    ensure!(bytes.len() <= MAX_FILE_BYTES, "{name} holds more than 14M of text; split it");
    let text =
        text::decode(bytes).with_context(|| format!("{name} is not text; save it as UTF-8"))?;
    let mut values = Vec::new();
    for (number, line) in commands(&text::plain_lines(&text)) {
        ensure!(line.len() <= MAX_LINE_BYTES, "{name}, line {number}: a command is at most 128K");
        ensure!(
            !is_continued(line),
            "{name}, line {number} ends in a backslash, but each line is a task; join the lines"
        );
        ensure!(
            values.len() < MAX_TASKS as usize,
            "{name} has more than {MAX_TASKS} commands, which is the most for an array; split it"
        );
        values.push(line.into());
    }
    ensure!(!values.is_empty(), "{name} is empty; --each needs one command on each line");
    let words = vec![shell().into(), "-c".into(), format!("{{{LINE_KEY}}}").into()];
    Ok((words, Axis { key: LINE_KEY.into(), values }))
}

/// The lines that are neither blank nor comments, with their numbers.
fn commands(text: &str) -> impl Iterator<Item = (usize, &str)> {
    // Files that were joined with `cat` have a byte order mark at each seam.
    let lines = text.lines().map(|line| line.trim_start_matches('\u{feff}').trim());
    (1..).zip(lines).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

fn is_continued(line: &str) -> bool {
    line.chars().rev().take_while(|&c| c == '\\').count() % 2 == 1
}

/// Whether a script's lines seem to be separate runs, and not the steps of one.
pub fn is_command_list(path: &Path, script: &[u8]) -> bool {
    const SHELL_WORDS: [&str; 12] =
        [".", "case", "cd", "export", "for", "if", "module", "set", "source", "wait", "while", "}"];
    let text = String::from_utf8_lossy(script);
    let lines: Vec<&str> = commands(&text).map(|(_, line)| line).collect();
    let is_step = |line: &&str| {
        let first = line.split_whitespace().next().unwrap_or_default();
        let sets_up = SHELL_WORDS.contains(&first) || line.contains(" activate ");
        is_continued(line) || sets_up && !line.contains("&&")
    };
    let programs: BTreeSet<_> =
        lines.iter().map(|line| line.split_whitespace().find(|word| !word.contains('='))).collect();
    let is_named_as_script = path.extension().is_some_and(|kind| kind == "sh" || kind == "bash");
    lines.len() > 1
        && !text.starts_with("#!")
        && !text.contains("#SBATCH")
        && !lines.iter().any(is_step)
        && !programs.contains(&None)
        && (programs.len() == 1 || !is_named_as_script)
}

/// The array that has one task for each combination.
pub fn array_of(axes: &[Axis]) -> Result<ArraySpec> {
    let Some(count @ 1..=MAX_TASKS) = sweep::task_count(axes) else {
        let counts: Vec<String> = axes.iter().map(|axis| axis.values.len().to_string()).collect();
        let counts = counts.join(" x ");
        bail!("the grid has {counts} tasks, and an array has at most {MAX_TASKS}; submit several");
    };
    format!("0-{}", count - 1).parse().map_err(anyhow::Error::msg)
}

pub fn uses(word: &OsStr, axis: &Axis) -> bool {
    placeholders(word).any(|(_, key)| key == axis.key)
}

/// Refuses a grid that does not fit its command, and returns warnings of likely slips.
pub fn check_grid(axes: &[Axis], words: &[OsString], has_script: bool) -> Result<Vec<String>> {
    if let Some(first) = words.first().filter(|word| assigned_variable(word).is_some()) {
        bail!(
            "`{}` is no command; give each key a --grid of its own, as --grid a=1,2 --grid b=3,4, or begin with `env` to set a variable",
            first.display()
        );
    }
    let mut warnings = Vec::new();
    let mut keys = BTreeSet::new();
    for Axis { key, .. } in axes {
        ensure!(
            keys.insert(&**key),
            "--grid has `{key}` twice; give its values once, as {key}=A,B"
        );
    }
    let arguments = &words[usize::from(has_script)..];
    let used: BTreeSet<&str> =
        arguments.iter().flat_map(|word| placeholders(word)).map(|(_, key)| key).collect();
    // `{print}` is awk's.
    let strays = used.difference(&keys).filter(|key| **key != "print");
    let strays = listed(strays.map(|key| format!("{{{key}}}")));
    let unquotable = sweep::unquotable_keys(words);
    for Axis { key, values } in axes {
        if !used.contains(&**key) {
            let way_out = if !strays.is_empty() {
                format!("it has {strays}")
            } else if has_script {
                format!("a script's text is not changed, so give it {{{key}}} as an argument")
            } else {
                format!("write {{{key}}} where the value goes")
            };
            bail!("the command does not use the key `{key}` of --grid; {way_out}");
        }
        if unquotable.contains(&&**key)
            && let Some(value) = values.iter().find(|value| !is_plain_word(value))
        {
            bail!(
                "the shell could take the value `{}` for code where {{{key}}} stands; pass it as \
                 an argument, as in `sh -c 'train \"$1\"' sh {{{key}}}`",
                printable(value)
            );
        }
        let mut seen = BTreeSet::new();
        let is_range = |value: &str| {
            let ends = value.split_once("..").or(value.split_once('-'));
            ends.is_some_and(|(first, last)| {
                first.parse::<u32>().is_ok() && last.parse::<u32>().is_ok()
            })
        };
        if let [only] = &values[..]
            && is_range(only)
        {
            warnings.push(format!("{key}={only} is one value; list them, as {key}=$(seq -s, 1 5)"));
        } else if values.iter().any(String::is_empty) {
            warnings.push(format!("--grid has an empty value for `{key}`"));
        } else if let Some(again) = values.iter().find(|value| !seen.insert(*value)) {
            warnings.push(format!("--grid has {key}={} more than once", printable(again)));
        }
    }
    if !strays.is_empty() {
        warnings.push(format!("--grid has no key for {strays}, so that stays as it is"));
    }
    Ok(warnings)
}

/// Whether the values alone give each task other output files than all the rest.
pub fn names_own_files(axes: &[Axis], command: &CommandLine) -> bool {
    let is_own = |pattern: &OsString| {
        let mut names = HashSet::new();
        sweep::tasks(axes).all(|params| names.insert(sweep::fill_pattern(pattern, &params)))
    };
    command.output.is_some() && command.output.iter().chain(&command.errors).all(is_own)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_part_values_unless_escaped_or_in_brackets() {
        assert_eq!(
            split_values(r"a\,b,[1,2],(3,{4,5}),,c\d"),
            ["a,b", "[1,2]", "(3,{4,5})", "", r"c\d"]
        );
        assert_eq!(split_values(":(,:["), [":(", ":["]);
    }

    #[test]
    fn a_list_of_runs_is_told_from_a_script() {
        let is_list = |name: &str, text: &str| is_command_list(name.as_ref(), text.as_bytes());
        assert!(is_list("cmds.txt", "# runs\npython a.py\n\n./b --fast\n"));
        assert!(is_list("runs.sh", "python a.py 1\nSEED=2 python a.py 2\n"));
        assert!(!is_list("job.sh", "make\n./a\n"));
        assert!(!is_list("job", "cd x\npython a.py\n"));
        assert!(!is_list("job", "N=1\npython a.py $N\n"));
        assert!(!is_list("job", "python a.py \\\n --lr 1\n"));
        assert!(!is_list("job", "#!/bin/sh\npython a.py 1\npython a.py 2\n"));
    }
}
