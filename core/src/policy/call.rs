//! What passes to and from the interpreter, as JSON.

use serde_json::Value;

use super::{ClusterFacts, Fields, codes, shown};
use crate::config::{Allow, PolicyLimits, PolicyRules};
use crate::job::{JOB_OPTIONS, OptionKind};
use crate::prelude::*;
use crate::text::fnv1a;
use crate::words::{listed, printable};

/// Facts that are costly to gather, and are shown only to a script whose files have the word.
const COSTLY: [&str; 5] = ["script", "environment", "cards", "slurm.jobs", "reservations"];

/// Whatever reads scripts and runs Lua for the core: worker processes, or an interpreter at hand.
pub trait PolicyHost {
    /// Reads a script with the Lua files beside it. `path` is relative to the file `beside`.
    fn read(&self, beside: &str, path: &str) -> Result<Program, String>;

    fn run(&self, call: &Call) -> ScriptResult;
}

/// A script and the files that it may require, as they were when it was loaded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    pub main: String,
    pub files: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub struct Script {
    pub program: Program,
    /// A hash of the files.
    pub id: String,
    /// The words of [`COSTLY`] that the script may use.
    mentioned: Vec<&'static str>,
}

/// What a call asks the interpreter to do with a script.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry<'a> {
    /// Load the script, and look for both of its functions.
    Check,
    /// Run the function for a submission or an update.
    Decide,
    /// Give the lines that hold code.
    Lines,
    /// Name the tests in this file, or run one.
    List(&'a str),
    Test(&'a str, &'a str),
}

/// Whether a call is real or a dry run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallMode {
    Live,
    /// What the script writes to files is dropped.
    DryRun,
    /// As `DryRun`, and the lines that the script reaches are noted.
    Coverage,
}

/// A submission or an update, as a script is to see it.
#[derive(Clone, Debug, Default)]
pub struct Question {
    pub uid: u32,
    /// The fields of `job_desc`.
    pub job: Fields,
    /// For an update, the job as it is.
    pub record: Option<Fields>,
    pub is_batch: bool,
    pub argv: Vec<String>,
    pub script: Option<String>,
    pub environment: Arc<BTreeMap<String, String>>,
    /// The time in seconds since 1970.
    pub now: u64,
    pub lab: Arc<ClusterFacts>,
    pub answers: Answers,
}

/// What a test makes `io` and `os` find. `false` is a missing file, or a command that fails.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Answers {
    pub files: Fields,
    pub commands: Fields,
    pub env: Fields,
}

pub struct Call<'a> {
    pub rules: &'a PolicyRules,
    pub script: &'a Script,
    pub entry: Entry<'a>,
    pub question: &'a Question,
    pub mode: CallMode,
}

/// What a call of a script returned, said and changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ScriptResult {
    /// The script's return code. 0 accepts the job.
    pub code: i64,
    /// An error or an exceeded limit, led by its file and line.
    pub error: Option<String>,
    /// What the script said to the user.
    pub messages: Vec<String>,
    pub log: Vec<String>,
    /// The changed fields of `job_desc`. Here and in `environment`, null means "unset".
    pub changes: Fields,
    pub environment: Fields,
    /// The file and line at which the script last set each field.
    pub places: BTreeMap<String, String>,
    /// By file, the lines that were reached, or with [`Entry::Lines`] those that hold code.
    pub lines: BTreeMap<String, BTreeSet<u32>>,
    pub tests: Vec<String>,
}

#[derive(Serialize)]
struct Request<'a> {
    program: &'a str,
    files: Option<&'a BTreeMap<String, String>>,
    limits: PolicyLimits,
    allow: &'a Allow,
    writes: bool,
    coverage: bool,
    call: Arguments<'a>,
}

#[derive(Serialize)]
struct Arguments<'a> {
    entry: &'a str,
    main: &'a str,
    tests: Option<&'a str>,
    test: Option<&'a str>,
    codes: &'a str,
    /// `FIELD:TYPE` for each field of `job_desc` that the table of job options declares. As one text,
    /// this costs a call less than a table would.
    option_types: String,
    uid: u32,
    now: u64,
    zone: i64,
    cluster: &'a str,
    job: &'a Fields,
    record: Option<&'a Fields>,
    argv: Option<&'a [String]>,
    partitions: &'a Fields,
    script: Option<&'a str>,
    environment: Option<&'a BTreeMap<String, String>>,
    cards: Option<&'a [Value]>,
    jobs: Option<&'a [Fields]>,
    reservations: Option<&'a Fields>,
    answers: Option<&'a Answers>,
}

impl Script {
    pub fn new(program: Program, rules: &PolicyRules) -> Script {
        let texts = || program.files.iter().flat_map(|(name, text)| [name, text]);
        let id = format!("{:x}", fnv1a(texts().flat_map(|text| text.bytes().chain([0]))));
        // Code that the script reads from the host could name anything.
        let is_named =
            |word: &&str| !rules.allow.read.is_empty() || texts().any(|text| text.contains(word));
        Script { id, mentioned: COSTLY.into_iter().filter(is_named).collect(), program }
    }

    pub fn mentions(&self, word: &str) -> bool {
        self.mentioned.contains(&word)
    }
}

impl Call<'_> {
    /// An interpreter needs a script's files only once, so later calls can leave them out.
    pub fn to_json(&self, with_files: bool) -> String {
        let Call { script, question, .. } = *self;
        let lab = &question.lab;
        let (entry, tests, test) = match self.entry {
            Entry::Check => ("check", None, None),
            Entry::Decide => ("judge", None, None),
            Entry::Lines => ("lines", None, None),
            Entry::List(file) => ("list", Some(file), None),
            Entry::Test(file, name) => ("test", Some(file), Some(name)),
        };
        let request = Request {
            program: &script.id,
            files: with_files.then_some(&script.program.files),
            limits: self.rules.limits,
            allow: &self.rules.allow,
            writes: self.mode == CallMode::Live,
            coverage: self.mode == CallMode::Coverage,
            call: Arguments {
                entry,
                main: &script.program.main,
                tests,
                test,
                codes: codes::TABLE,
                option_types: option_types(),
                uid: question.uid,
                now: question.now,
                zone: lab.zone,
                cluster: &lab.name,
                job: &question.job,
                record: question.record.as_ref(),
                argv: Some(&question.argv[..]).filter(|words| !words.is_empty()),
                partitions: &lab.partitions,
                script: if script.mentions("script") { question.script.as_deref() } else { None },
                environment: script.mentions("environment").then_some(&*question.environment),
                cards: script.mentions("cards").then_some(&lab.cards[..]),
                jobs: script.mentions("slurm.jobs").then_some(&lab.jobs[..]),
                reservations: script.mentions("reservations").then_some(&lab.reservations),
                answers: Some(&question.answers).filter(|&answers| *answers != Answers::default()),
            },
        };
        serde_json::to_string(&request).expect("a call is plain data")
    }
}

impl ScriptResult {
    pub fn failed(why: impl Display) -> ScriptResult {
        ScriptResult { error: Some(why.to_string()), ..ScriptResult::default() }
    }

    pub fn from_json(text: &[u8]) -> ScriptResult {
        serde_json::from_slice(text)
            .unwrap_or_else(|why| ScriptResult::failed(format!("its answer makes no sense: {why}")))
    }

    /// The result with text that is safe to print, and with no changes unless it accepts the job.
    pub(super) fn sanitized(mut self) -> ScriptResult {
        for texts in [&mut self.messages, &mut self.log] {
            let lines = texts.iter().flat_map(|text| text.lines());
            *texts = lines.map(|line| printable(&line.replace('\t', " "))).collect();
        }
        self.error = self.error.map(|why| printable(&why.replace(['\n', '\t'], " ")));
        if self.code != 0 || self.error.is_some() {
            self.changes.clear();
            self.environment.clear();
        }
        // A Lua table cannot hold nil, so the runtime says "unset" with `false`.
        for value in self.changes.values_mut().chain(self.environment.values_mut()) {
            if *value == false {
                *value = Value::Null;
            }
        }
        self
    }

    /// `accepted`, `refused` or `error`.
    pub fn verdict(&self) -> &'static str {
        match (&self.error, self.code) {
            (Some(_), _) => "error",
            (None, 0) => "accepted",
            _ => "refused",
        }
    }

    /// Whether the job fares the same. Wording does not count.
    pub fn agrees_with(&self, other: &ScriptResult) -> bool {
        (self.verdict(), &self.changes, &self.environment)
            == (other.verdict(), &other.changes, &other.environment)
    }

    /// `accepted with time_limit = 60`, or `refused: give a time limit`.
    pub fn summary(&self) -> String {
        let variables = self.environment.keys().map(|name| format!("a new ${name}"));
        let fields = self.changes.iter().map(|(name, value)| format!("{name} = {}", shown(value)));
        let changes = listed(fields.chain(variables));
        match (&self.error, self.code) {
            (Some(why), _) => format!("error: {why}"),
            (None, 0) if changes.is_empty() => "accepted as it is".into(),
            (None, 0) => format!("accepted with {changes}"),
            (None, code) if self.messages.is_empty() => {
                format!("refused ({})", codes::code_name(code))
            }
            _ => format!("refused: {}", self.messages.join(" ")),
        }
    }
}

fn option_types() -> String {
    let mut text = String::new();
    for option in JOB_OPTIONS {
        let Some(field) = option.policy_field else { continue };
        let lua_type = match option.kind {
            OptionKind::Flag => ":boolean ",
            OptionKind::Count => ":number ",
            OptionKind::Text | OptionKind::Parsed => ":string ",
        };
        text.extend([field, lua_type]);
    }
    text
}
