//! `rota policy test`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use clap::Args;
use rota_core::config::{PolicyRules, Role};
use rota_core::job::JobOptions;
use rota_core::policy::synthetic_submission;
use rota_core::policy::{CallMode, CaseResult, Cases, Entry, Origin, Policy, PolicyHost, Question};
use rota_core::units::Time;
use rota_core::words::{counted, printable};
use serde::Serialize;

use crate::commands::{Json, sim};
use crate::policy::Workers;
use crate::sys::{self, text_file};

/// An update needs a job, which needs a node.
pub(super) const ANY_NODE: &str = "nodes.any = { simulated = true, cpus = 4096, mem = '64T', gpus = [{ type = 'gpu', vram = '1T', count = 64 }] }";
const USUAL_SCRIPT: &str = "job_submit.lua";

#[derive(Args)]
pub struct Arguments {
    /// TOML files with [[cases]], Lua files with tests, or folders of them [default: this folder]
    files: Vec<PathBuf>,
    /// The script to test [default: that of [policy], or job_submit.lua beside the tests]
    #[arg(long, value_name = "FILE")]
    script: Option<PathBuf>,
    /// Rules to lie beneath each file's own, such as the lab's rota.toml
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    format: Json,
}

#[derive(Serialize)]
pub struct Suite {
    pub file: String,
    pub cases: Vec<CaseResult>,
}

/// How much of one of a policy's files the tests have reached.
#[derive(Default, Serialize)]
struct Coverage {
    file: String,
    lines: usize,
    unreached: BTreeSet<u32>,
}

struct Runner<'a> {
    arguments: &'a Arguments,
    workers: Workers,
    /// By a file's name and text.
    coverage: BTreeMap<(String, String), Coverage>,
}

pub fn main(mut arguments: Arguments) -> Result<bool> {
    let is_policy = |file: &mut PathBuf| {
        is_lua(file)
            && !is_named_test(file)
            && text_file::read(file)
                .is_ok_and(|text| text.contains("slurm_job_modify") && !text.contains("luaunit"))
    };
    let named: Vec<PathBuf> =
        arguments.files.extract_if(.., is_policy).chain(arguments.script.take()).collect();
    ensure!(named.len() < 2, "that names {} scripts; test one at a time", named.len());
    arguments.script = named.into_iter().next();
    let beside_script =
        arguments.script.as_deref().and_then(Path::parent).filter(|folder| folder.is_dir());
    let usual = [beside_script.unwrap_or(".".as_ref()).into()];
    let places = if arguments.files.is_empty() { &usual[..] } else { &arguments.files };
    let files = places.iter().map(|place| tests_in(place)).collect::<Result<Vec<_>>>()?.concat();
    let mut runner =
        Runner { arguments: &arguments, workers: Workers::default(), coverage: BTreeMap::new() };
    let each = files.iter().map(|file| {
        let place = file.display().to_string();
        let broken = |why: Error| {
            vec![CaseResult {
                name: "loading".into(),
                place: place.clone(),
                differences: vec![format!("{why:#}")],
                lines: BTreeMap::new(),
            }]
        };
        Suite { cases: runner.run(file).unwrap_or_else(broken), file: place }
    });
    let suites: Vec<Suite> = each.collect();
    let all = || suites.iter().flat_map(|suite| &suite.cases);
    let failed = all().filter(|case| !case.differences.is_empty()).count();
    let total = all().count();
    if let Some(file) = &arguments.junit {
        ensure!(
            file.extension().is_none_or(|kind| kind != "lua" && kind != "toml"),
            "--junit would write over {}; name an .xml file",
            file.display()
        );
        sim::write(file, &super::junit::report(&suites))?;
    }
    if arguments.format.json {
        let coverage: Vec<_> = runner.coverage.values().collect();
        crate::render::print_json(
            &serde_json::json!({ "passed": total - failed, "failed": failed, "files": suites, "coverage": coverage }),
        )?;
    } else {
        print(&suites, &runner.coverage)?;
        say!("\n{} passed, {failed} failed.", total - failed);
    }
    Ok(failed == 0)
}

fn is_lua(file: &Path) -> bool {
    file.extension().is_some_and(|kind| kind.eq_ignore_ascii_case("lua"))
}

fn is_named_test(file: &Path) -> bool {
    file.file_stem().map(|stem| stem.to_string_lossy().to_lowercase()).is_some_and(|stem| {
        stem.starts_with("test")
            || ["_test", "-test", "tests", "_spec"].iter().any(|end| stem.ends_with(end))
    })
}

/// The test files in a folder and in the folders just below it. A file stands for itself.
fn tests_in(place: &Path) -> Result<Vec<PathBuf>> {
    if !place.is_dir() {
        return Ok(vec![place.into()]);
    }
    let entries = |folder: &Path| Vec::from_iter(sys::entries(folder).map(|entry| entry.path()));
    let has_cases = |file: &Path| {
        let heads_cases = |line: &str| {
            line.replace([' ', '\t'], "").to_lowercase().trim_start_matches('[').starts_with("case")
        };
        file.extension().is_some_and(|kind| kind.eq_ignore_ascii_case("toml"))
            && text_file::read(file).is_ok_and(|text| text.lines().any(heads_cases))
    };
    let all = entries(place)
        .into_iter()
        .flat_map(|path| if path.is_dir() { entries(&path) } else { vec![path] });
    let mut files: Vec<PathBuf> = all
        .filter(|file| is_lua(file) && is_named_test(file) || has_cases(file))
        .map(|file| file.strip_prefix(".").unwrap_or(&file).into())
        .collect();
    let place = place.display();
    ensure!(!files.is_empty(), "{place} has no .toml file with [[cases]], and no test*.lua");
    files.sort();
    Ok(files)
}

impl Runner<'_> {
    fn run(&mut self, file: &Path) -> Result<Vec<CaseResult>> {
        let mut rules = sim::source_or_default(self.arguments.config.as_deref())?;
        if !is_lua(file) {
            rules.overlay(&file.display().to_string(), &text_file::read(file)?);
        }
        crate::client::groups::declare_or_warn(&mut rules, &Default::default());
        let mut cases = Cases::read(&rules)?;
        if cases.config.nodes.is_empty() && cases.has_updates() {
            rules.overlay("", ANY_NODE);
            cases = Cases::read(&rules)?;
        }
        let policy = self.policy_for(file, &cases)?;
        let results = if is_lua(file) {
            self.run_lua(file, &policy, &cases)?
        } else {
            cases.run(&policy, &self.workers, CallMode::Coverage)
        };
        const LUA_TESTS: &str = "global function or table whose name begins with `test`";
        let tests = if is_lua(file) { LUA_TESTS } else { "[[cases]]" };
        ensure!(!results.is_empty(), "{} has no {tests}", file.display());
        self.cover(&policy, &results, file);
        Ok(results)
    }

    fn policy_for(&self, file: &Path, cases: &Cases) -> Result<Policy> {
        let rules = &cases.config.policy;
        let load =
            |rules: &PolicyRules| Policy::load_for_cases(rules, &self.workers, &cases.answers());
        let with_script =
            |script: &Path| load(&super::only(script, rules)).map_err(|why| anyhow!(why.message));
        if let Some(script) = &self.arguments.script {
            return with_script(script);
        }
        if rules.scripts.contains_key(&Role::Main) {
            return Ok(load(rules)?);
        }
        let whole = std::path::absolute(file).unwrap_or_default();
        let mut nearby = whole.ancestors().skip(1).take(2).map(|folder| folder.join(USUAL_SCRIPT));
        let script = nearby.find(|script| script.exists()).with_context(|| {
            let file = file.display();
            format!(
                "{file} names no script, and there is no {USUAL_SCRIPT} beside it; give --script"
            )
        })?;
        with_script(&script)
    }

    /// Each test is a call of its own, with the policy and the file loaded afresh.
    fn run_lua(&self, file: &Path, policy: &Policy, cases: &Cases) -> Result<Vec<CaseResult>> {
        let mut tests = self.workers.read("", &file.display().to_string()).map_err(Error::msg)?;
        let program = policy.scripts[&Role::Main].program.clone();
        let own = tests.files.remove_entry(&tests.main);
        tests.files.extend(program.files.into_iter().chain(own));
        let name = std::mem::replace(&mut tests.main, program.main);
        let policy = policy.with_only(tests);
        let origin = Origin::synthetic(&"user".into(), true);
        let lab = cases.idle_lab();
        let question =
            synthetic_submission(&lab, &policy, Time(0), &origin, &JobOptions::default());
        let script = &policy.scripts[&Role::Main];
        let run =
            |entry| self.workers.run(&policy.call(script, entry, &question, CallMode::Coverage));
        let listing = run(Entry::List(&name));
        if let Some(why) = listing.error {
            bail!("{} does not load: {}", file.display(), printable(&why));
        }
        let each = listing.tests.iter().map(|test| {
            let result = run(Entry::Test(&name, test));
            CaseResult {
                name: test.clone(),
                place: file.display().to_string(),
                differences: result.error.into_iter().collect(),
                lines: result.lines,
            }
        });
        Ok(each.collect())
    }

    /// A file beside the script counts once something has loaded it.
    fn cover(&mut self, policy: &Policy, results: &[CaseResult], tests: &Path) {
        let Some(script) = policy.scripts.get(&Role::Main) else { return };
        let question = Question::default();
        let code =
            self.workers.run(&policy.call(script, Entry::Lines, &question, CallMode::DryRun)).lines;
        for (name, reached) in
            results.iter().flat_map(|case| &case.lines).filter(|(name, _)| !tests.ends_with(name))
        {
            if let Some((text, lines)) = script.program.files.get(name).zip(code.get(name)) {
                let shown = Some(tests.with_file_name(name))
                    .filter(|path| path.exists())
                    .map_or(name.clone(), |path| path.display().to_string());
                let fresh =
                    || Coverage { file: shown, lines: lines.len(), unreached: lines.clone() };
                let entry = self.coverage.entry((name.clone(), text.clone()));
                entry.or_insert_with(fresh).unreached.retain(|line| !reached.contains(line));
            }
        }
    }
}

fn print(suites: &[Suite], coverage: &BTreeMap<(String, String), Coverage>) -> Result<()> {
    const MAX_SHOWN: usize = 20;
    for Suite { file, cases } in suites {
        say!("{}", printable(file));
        for CaseResult { name, place, differences, .. } in cases {
            if differences.is_empty() {
                say!("  ok      {}", printable(name));
            } else {
                say!("  FAILED  {} ({})", printable(name), printable(place));
            }
            for difference in differences {
                say!("            {}", printable(difference));
            }
        }
    }
    for ((_, text), Coverage { file, lines, unreached }) in coverage {
        let reached = lines - unreached.len();
        let end = if unreached.is_empty() { "." } else { ". No case reaches:" };
        say!("\n{}: {reached} of {} reached{end}", printable(file), counted(*lines, "line"));
        for (number, line) in
            (1..).zip(text.lines()).filter(|(number, _)| unreached.contains(number)).take(MAX_SHOWN)
        {
            say!("{number:>6}  {}", printable(line.trim()));
        }
        if unreached.len() > MAX_SHOWN {
            let rest: Vec<u32> = unreached.iter().skip(MAX_SHOWN).copied().collect();
            say!("        and lines {}", rota_core::slurm::ranges(&rest));
        }
    }
    Ok(())
}
