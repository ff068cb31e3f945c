//! The `#SBATCH` lines of a script.

use super::{Fault, Given, getopt};
use crate::job::SubmitCommand;
use crate::prelude::*;
use crate::words::{listed, printable};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Directives {
    /// The options by long name, in the order written, so that the last wins.
    pub options: Vec<(&'static str, String)>,
    pub warnings: Vec<String>,
}

/// Reads the directives up to the script's first command. With `with_pbs`, `#PBS` lines count too,
/// but any `#SBATCH` line overrides them.
pub fn read_directives(script: &str, with_pbs: bool) -> Result<Directives, Fault> {
    let mut all = Directives::default();
    let mut pbs = Directives::default();
    let mut has_begun = false;
    let mut end_of_document = None;
    let mut ignored: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (number, line) in (1..).zip(script.lines()) {
        let bare = line.trim_start();
        // The directives in a here-document are those of another script.
        if let Some(end) = end_of_document {
            end_of_document = (bare.trim_end() != end).then_some(end);
            continue;
        }
        let at_line = |fault: Fault| fault.in_line(number);
        let mut ignore = |why| ignored.entry(why).or_default().push(number);
        let comment = bare.strip_prefix('#').map(str::trim_start);
        match line.strip_prefix("#SBATCH") {
            Some(_) if has_begun => ignore("it comes after the first command"),
            Some(rest) => all.take(&words(rest).map_err(at_line)?, number).map_err(at_line)?,
            None if bare.starts_with("#SBATCH") => ignore("it is indented"),
            None if !has_begun && bare.strip_prefix('#').is_some_and(is_misspelt) => {
                ignore("a directive begins with exactly `#SBATCH`")
            }
            None => {}
        }
        if with_pbs
            && !has_begun
            && let Some(rest) = line.strip_prefix("#PBS")
        {
            pbs.take_pbs(&words(rest).map_err(at_line)?, number);
        }
        if comment.is_none() && !bare.is_empty() {
            has_begun = true;
            end_of_document = here_document_end(line);
        }
    }
    let ignored = ignored
        .iter()
        .map(|(why, lines)| format!("the directive in line {} is ignored: {why}", listed(lines)));
    all.warnings.extend(ignored.chain(pbs.warnings));
    if !all.options.iter().any(|(name, _)| *name == "ignore-pbs") {
        all.options.splice(..0, pbs.options);
    }
    Ok(all)
}

/// Whether what follows a `#` was meant as a directive, and is not prose or a sample command line.
fn is_misspelt(comment: &str) -> bool {
    let text = comment.trim_start().trim_start_matches('!');
    let (word, rest) = text.split_at_checked(6).unwrap_or_default();
    let is_command = word == "sbatch" && comment.starts_with(char::is_whitespace);
    let has_only_options = || {
        let parsed =
            getopt(&Given::table(SubmitCommand::Sbatch), &words(rest).ok()?, false).ok()?;
        Some(parsed.operands.is_empty() && !parsed.options.is_empty())
    };
    word.eq_ignore_ascii_case("sbatch") && !is_command && has_only_options() == Some(true)
}

/// The word that ends the here-document which this line begins.
fn here_document_end(line: &str) -> Option<&str> {
    let (_, rest) = line.split_once("<<")?;
    let rest = rest.trim_start_matches(['-', ' ', '\'', '"', '\\']);
    let word = rest.split(|c: char| !c.is_alphanumeric() && c != '_').next()?;
    word.starts_with(|c: char| !c.is_ascii_digit()).then_some(word)
}

/// Splits a line as a shell would, with no expansion, and with `#` a comment even inside a word.
fn words(line: &str) -> Result<Vec<String>, Fault> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quote = None;
    let mut read = 0;
    let mut chars = line.char_indices().peekable();
    while let Some((at, c)) = chars.next() {
        match (c, quote) {
            ('\\', _) => {
                let escaped = chars.next_if(|(_, next)| quote.is_some() || !next.is_whitespace());
                word.get_or_insert_default().extend(escaped.map(|(_, c)| c));
            }
            (_, Some(open)) if c == open => quote = None,
            ('"' | '\'', None) => (quote, word) = (Some(c), Some(word.unwrap_or_default())),
            // In Pyxis's `REGISTRY#NAME`, a `#` that nobody escaped is no comment either.
            ('#', None) if !word.as_ref().is_some_and(|word| names_image(&words, word)) => break,
            (_, None) if c.is_whitespace() => {
                words.extend(word.take());
                read = at;
            }
            _ => word.get_or_insert_default().push(c),
        }
    }
    match quote {
        Some(open) => {
            // Slurm quotes what follows the last whole word.
            Err(Fault::fatal(format!("Unmatched `{open}` in [{}]", printable(&line[read..]))))
        }
        None => Ok(words.into_iter().chain(word).collect()),
    }
}

fn names_image(before: &[String], word: &str) -> bool {
    word.starts_with("--container-image=")
        || before.last().is_some_and(|it| it == "--container-image")
}

impl Directives {
    fn take(&mut self, words: &[String], number: usize) -> Result<(), Fault> {
        let invalid = |word: &str| {
            Fault::new(255, format!("Invalid directive found in batch script: {}", printable(word)))
        };
        let dashed = words.iter().find(|word| word.starts_with(['–', '—', '−']));
        let parsed = getopt(&Given::table(SubmitCommand::Sbatch), words, false)
            .map_err(|fault| dashed.map_or(fault.clone(), |word| invalid(word).because(fault)))?;
        if let Some(word) = parsed.operands.first().map(|&at| &words[at]) {
            let is_second_job = ["hetjob", "packjob", ":"].contains(&&**word);
            if let Some((name, _)) = parsed.options.iter().find(|(_, value)| value == "=") {
                return Err(Fault::new(255, format!("Invalid --{name} specification"))
                    .because("leave out the spaces around `=`"));
            }
            return Err(if is_second_job {
                Fault::new(1, "heterogeneous jobs are not supported")
            } else {
                invalid(word)
            });
        }
        let is_placeholder = |value: &str| {
            let open = value.split_once('{');
            open.is_some_and(|(before, rest)| rest.contains('}') && !before.ends_with('$'))
        };
        for (name, value) in &parsed.options {
            if !["wrap", "comment"].contains(name) && is_placeholder(value) {
                let why = "looks like a placeholder that was never filled in";
                self.warnings.push(format!("line {number}: --{name}={} {why}", printable(value)));
            }
        }
        self.options.extend(parsed.options);
        Ok(())
    }

    fn take_pbs(&mut self, words: &[String], number: usize) {
        let name = match words.first().map(|word| &**word) {
            Some("-N") => "job-name",
            Some("-A") => "account",
            Some("-q") => "partition",
            Some("-o") => "output",
            Some("-e") => "error",
            Some("-M") => "mail-user",
            Some("-J" | "-t") => "array",
            _ => "",
        };
        match words {
            [_, value] if !name.is_empty() => self.options.push((name, value.clone())),
            [flag, value]
                if flag == "-l" && !value.contains(',') && value.starts_with("walltime=") =>
            {
                self.options.push(("time", value["walltime=".len()..].into()))
            }
            _ => self.warnings.push(format!(
                "the #PBS directive in line {number} is ignored; write it with #SBATCH"
            )),
        }
    }
}

impl Fault {
    fn in_line(mut self, number: usize) -> Fault {
        match &mut self.lines[..] {
            [reason, _] => *reason += &format!(" (line {number})"),
            [only] => *only = only.replacen("fatal: ", &format!("fatal: line {number}: "), 1),
            _ => {}
        }
        self
    }
}
