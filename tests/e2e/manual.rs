//! The commands of the README and the manual, typed as they stand there.
//!
//! Each page gets throwaway machines (`tests/machine`), whose cards are the stand-in driver's. Every
//! line of its `sh` blocks is run in order and must succeed, unless `NOT_RUN` says why not. A line
//! that begins with `sudo` is root's, one whose comment begins `on ws2` is typed there, and one
//! whose comment is `as bo` is typed by that user. The walk-throughs also show output, in a `text`
//! block after the commands, and that is compared with what the commands print.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use rota_tests::cards::equal_cards;
use rota_tests::network::Hosts;
use rota_tests::*;

/// How a line begins, and why it is not run here.
const NOT_RUN: &[(&str, &str)] = &[
    ("make", "it builds from source, as the run of these tests has"),
    ("cargo install ", "it builds from source; tests/installed-sweep.sh does that"),
    ("ROTA_SEEDS=", "it builds a test that `make test` runs with other seeds"),
    ("tests/planted_bugs.py", "it builds from source, once for each bug"),
    ("sudo apt install ./rota_", "it needs a release; tests/dist.sh types it"),
    ("sudo tar -xf rota-", "it needs a release; tests/dist.sh types it"),
    ("mkdir -p ~/.local && tar ", "it needs a release; tests/dist.sh types it"),
    ("uv tool install ./rota-", "it needs a release; tests/dist.sh types it"),
    ("pip install ./rota-", "it needs a release; tests/dist.sh types it"),
    ("sacctmgr dump ", "it is for the Slurm that the reader is leaving"),
    ("sacctmgr -P show qos >>", "it is for the Slurm that the reader is leaving"),
    ("journalctl ", "it needs systemd"),
];

/// Lines that run until Ctrl-C, and a command that succeeds once they are at work.
const LASTING: &[(&str, &str)] = &[
    ("sudo rota serve", "test -S /var/lib/rota/rota.sock"),
    (
        "rota play --listen",
        "exec 3<>/dev/tcp/10.0.0.1/7680; printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3; grep -qi '<html' <&3",
    ),
];

/// What a page takes for granted, and what it promises.
#[derive(Clone, Copy)]
struct Story {
    machines: usize,
    cards: u32,
    reader: &'static str,
    /// Root's script, in the reader's home, which has the page's other blocks as `1.toml`, `2.lua`...
    before: &'static str,
    /// The reader's, likewise.
    after: &'static str,
    output: Shown,
}

/// How a page's `text` blocks must agree with the output of the `sh` block before each.
#[derive(Clone, Copy, PartialEq)]
enum Shown {
    /// They are not output.
    Unchecked,
    /// Their words are all printed, in that order. A page may leave some output out.
    Exactly,
    /// Likewise, apart from times and measured memory, which differ from run to run.
    ApartFromMeasures,
}

const PLAIN: Story =
    Story { machines: 1, cards: 2, reader: "ann", before: "", after: "", output: Shown::Unchecked };

fn story(page: &str) -> Story {
    match page {
        "README.md" => Story {
            cards: 1,
            before: "sed -i 's/24576/8188/' ../ws1.cards",
            after: "rota wait 1 2; grep -x 'python train.py on 0' rota-2.out; test ! -e /etc/rota",
            ..PLAIN
        },
        "docs/train.md" => Story {
            before: r#"mv 1.python train.py; ln -sf /usr/bin/python3 /usr/local/bin/python
                install -D /run/program .venv/bin/python
                printf '%s\n' '[nodes.ws1]' 'simulated = true' \
                  'gpus = [{ type = "rtx3090", vram = "24G" }, { type = "a100", vram = "80G" }]' >ws1
                install -D ws1 /etc/rota/rota.toml; rota install
                as bo rota submit --name pretrain --vram 40G --time 4h -- sleep 4h"#,
            after: "grep -x 'epoch 3' rota-4.out; grep -x 2 checkpoint-7",
            output: Shown::ApartFromMeasures,
            ..PLAIN
        },
        "docs/run-a-lab.md" => Story {
            reader: "pat",
            before: r#"mv ./*.toml rules.toml
                printf '%s\n' '[nodes.ws1]' 'simulated = true' \
                  'gpus = [{ type = "rtx4090", vram = "24G", count = 4 }]' >ws1
                install -D ws1 /etc/rota/rota.toml"#,
            after: r#"rota show 22 --json | grep '"state": "running"'; test -s backup.jsonl
                      rota nodes 2>&1 | grep 'maintenance.*new fan'"#,
            output: Shown::ApartFromMeasures,
            ..PLAIN
        },
        "docs/teach.md" => {
            Story { before: "mv ./*.toml lesson.toml", output: Shown::Exactly, ..PLAIN }
        }
        "docs/courses.md" => Story {
            before: r#"mv 1.toml course.toml; mkdir answers
                echo '{"rota_answers": 1, "course": "Scheduling, week 1", "student": "Ann Lee",
                  "saved": "2027-01-04T10:00:00Z", "answers": {}}' >answers/ann.json"#,
            after: "grep '^Ann Lee,0,3,' marks.csv; rota sim packed.toml",
            ..PLAIN
        },
        "docs/install.md" => Story {
            machines: 3,
            before: "as ann rota run -- true",
            after: "rota nodes --json | grep -c '\"state\": \"up\"' | grep -x 2
                    rota history --json | grep -c '\"state\": \"completed\"' | grep -x 2
                    rota config check 1.toml; test -s backup.jsonl
                    rota doctor --json | grep 'your own server from before'",
            ..PLAIN
        },
        "docs/lab.md" => {
            Story { after: "rota run -- id -un | grep -x ann; test ! -e .local", ..PLAIN }
        }
        "docs/recipes.md" => Story {
            reader: "cora",
            cards: 4,
            before: "install -D 3.toml /etc/rota/rota.toml; rota install
                     as ann rota submit --gpus 4 --time 1h --array 1-1000 -- sleep 600
                     as bo rota submit --gpus 4 -- true",
            after: "rota audit | grep promote",
            ..PLAIN
        },
        "docs/bookings.md" => {
            Story { cards: 4, before: "rota install", after: "rota bookings | grep class", ..PLAIN }
        }
        "docs/policy.md" => Story {
            before: "mv 1.lua job_submit.lua; rm ./*.toml
                     head -9 $CHECKOUT/examples/policies/require-time/cases.toml >cases.toml
                     as ann rota run -- true",
            ..PLAIN
        },
        "docs/simulator.md" => Story {
            before: "echo 'limits.per_user.gpus = 1' >new.toml; as ann rota run --gpus 2 -- true",
            ..PLAIN
        },
        "docs/import-slurm.md" => Story {
            before: "rm -rf /etc/slurm; cp -r $CHECKOUT/core/tests/sites/lab /etc/slurm
                     cp /etc/slurm/accounts.dump lab.dump",
            after: "sinfo | grep special; rota account | grep optics",
            ..PLAIN
        },
        "docs/slurm.md" => Story { after: "bin/srun true", ..PLAIN },
        // The whole trace takes minutes in a debug build, and is not in the checkout.
        "docs/figures.md" => Story {
            before: "printf '%s\\n' timestamp,duration,num_gpus,cluster 0,60,1,a 5,60,1,b >philly-three-clusters.csv",
            ..PLAIN
        },
        _ => PLAIN,
    }
}

const PRELUDE: &str = r#"
sudo() { "$@"; }
as() { HOME=$LAB/$1 setpriv --reuid "$1" --regid "$1" --init-groups env -C "$LAB/$1" "${@:2}"; }
"#;

/// The reader's own programs.
const PROGRAMS: &str = r#"
printf '#!/bin/sh\necho ${0##*/} "$@" on $CUDA_VISIBLE_DEVICES\n' >/run/program
for name in python torchrun uv conda nvidia-smi; do install /run/program /usr/local/bin/$name; done
ln -s $LAB/rota /usr/local/bin/rota
"#;

fn pages() -> Vec<(String, String)> {
    let docs = fs::read_dir(checkout().join("docs")).unwrap();
    let docs = docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    let names = docs.filter(|name| name.ends_with(".md")).chain(["README.md".into()]);
    names.map(|name| (name.clone(), fs::read_to_string(checkout().join(name)).unwrap())).collect()
}

/// Each block's language and text.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

fn lines_of(block: &str) -> Vec<String> {
    let text = block.replace("\\\n", " ");
    let lines = text.lines().map(str::trim);
    lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(String::from).collect()
}

fn commands(page: &str) -> Vec<String> {
    let blocks = blocks(page).filter(|&(language, _)| language == "sh");
    blocks.flat_map(|(_, text)| lines_of(text)).collect()
}

/// Whether the word is a time or a size in megabytes, such as `3s/4h`, `09:43` or `10M`.
fn is_measure(word: &str) -> bool {
    word.starts_with(|first: char| first.is_ascii_digit())
        && word.contains(['s', 'm', 'h', ':', 'M'])
}

/// The first word that the page shows and the commands did not print in its place.
fn not_printed<'a>(shown: &'a str, printed: &str, how: Shown) -> Option<&'a str> {
    let mut printed = printed.split_whitespace();
    let mut words =
        shown.split_whitespace().filter(|word| how == Shown::Exactly || !is_measure(word));
    words.find(|&word| !printed.any(|other| other == word))
}

fn entry(list: &[(&str, &'static str)], line: &str) -> Option<&'static str> {
    list.iter().find(|(start, _)| line.starts_with(start)).map(|&(_, rest)| rest)
}

struct Machines {
    /// Each lasts until its standard input closes, and takes its processes with it.
    booted: Vec<Child>,
    lasting: Vec<Child>,
    lab: Lab,
    _hosts: Hosts,
}

impl Machines {
    fn boot(story: Story) -> Option<Machines> {
        let (hosts, lab) = (Hosts::new(story.machines)?, Lab::idle(""));
        lab.share_binary();
        lab.compile("nvml.c", "libnvidia-ml.so.1", &[]);
        let boot = |nth: usize| {
            let name = format!("ws{}", nth + 1);
            let cards = equal_cards(story.cards).replace("GPU-", &format!("GPU-{name}-"));
            lab.write(&format!("{name}.cards"), cards);
            let mut boot = Command::new("nsenter");
            boot.arg(&hosts.prefix(nth)[1]).arg(checkout().join("tests/machine/boot.sh"));
            boot.arg(name).arg(lab.path("")).args(["sh", "-c", "echo up; cat"]);
            let mut machine = boot.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            let said = BufReader::new(machine.stdout.as_mut().unwrap()).lines().next();
            assert_eq!(said.map(Result::unwrap).as_deref(), Some("up"));
            machine
        };
        let booted = (0..story.machines).map(boot).collect();
        let machines = Machines { booted, lasting: Vec::new(), lab, _hosts: hosts };
        for nth in 0..story.machines {
            Output::of(&mut machines.shell(nth, "root", story.reader, PROGRAMS)).ok();
        }
        Some(machines)
    }

    fn shell(&self, machine: usize, user: &str, home: &str, script: &str) -> Command {
        let (pid, lab) = (self.booted[machine].id(), self.lab.path(""));
        let mut shell = Command::new("nsenter");
        shell.args([format!("--target={pid}"), format!("--pid=/proc/{pid}/ns/pid_for_children")]);
        shell.args(["--mount", "--uts", "--net", "setpriv", "--init-groups"]);
        shell.args(["--reuid", user, "--regid", user, "env", "-C"]).arg(self.lab.path(home));
        shell.args(["timeout", "--foreground", "90", "bash", "-eo", "pipefail", "-c"]);
        shell.arg(format!("{PRELUDE}{script}")).stdin(Stdio::null()).env_clear();
        shell.env("PATH", "/usr/local/bin:/usr/bin:/bin").env("HOME", self.lab.path(user));
        shell.env("CHECKOUT", checkout()).env("LAB", &lab).env("LD_LIBRARY_PATH", &lab);
        shell.env("FAKE_NVML", self.lab.path(&format!("ws{}.cards", machine + 1)));
        shell.env("ROTA_SYSTEM_ROOT", self.lab.path("system"));
        shell
    }
}

impl Drop for Machines {
    fn drop(&mut self) {
        self.booted.iter_mut().chain(&mut self.lasting).for_each(|child| drop(child.wait()));
    }
}

fn follow(name: &str, page: &str) {
    let (story, is_run) = (story(name), |line: &String| entry(NOT_RUN, line).is_none());
    if !commands(page).iter().any(is_run) {
        return;
    }
    let Some(mut machines) = Machines::boot(story) else { return };
    let Story { reader, .. } = story;
    for (nth, (language, text)) in blocks(page).filter(|block| block.0 != "sh").enumerate() {
        machines.lab.write(&format!("{reader}/{}.{language}", nth + 1), text);
    }
    machines.lab.write(&format!("{reader}/train.py"), "");
    machines.lab.write(&format!("{reader}/train.sh"), "python train.py\n");
    let succeed = |mut command: Command, what: &str| {
        let Output { code, out, err } = Output::of(&mut command);
        assert_eq!(code, 0, "{name}: {what}\n{out}{err}");
        println!("{name}: {what}\n{out}{err}");
        out
    };

    succeed(machines.shell(0, "root", reader, story.before), story.before);
    let mut last_output = String::new();
    let mut type_line = |line: &str| {
        let host = line.split_once("# on ws").and_then(|(_, rest)| rest[..1].parse::<usize>().ok());
        let person = line.split_once("# as ").map_or(reader, |(_, person)| person);
        let user = if line.starts_with("sudo ") { "root" } else { person };
        let mut typed = line.replace("TOKEN", last_output.trim());
        if story.output != Shown::Unchecked {
            // A terminal shows both streams.
            typed.insert_str(0, "exec 2>&1; ");
        }
        let mut command = machines.shell(host.unwrap_or(1) - 1, user, person, &typed);
        let Some(check) = entry(LASTING, line) else {
            last_output = succeed(command, line);
            return last_output.clone();
        };
        if line.starts_with("rota play") && !has(checkout().join("web/dist").exists(), "the site") {
            return String::new();
        }
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        until(&format!("`{line}` is at work"), || {
            assert!(child.try_wait().unwrap().is_none(), "{name}: `{line}` has ended");
            Output::of(&mut machines.shell(0, "root", reader, check)).code == 0
        });
        machines.lasting.push(child);
        String::new()
    };
    let mut printed = String::new();
    for (language, text) in blocks(page) {
        if language == "sh" {
            printed =
                lines_of(text).into_iter().filter(is_run).map(|line| type_line(&line)).collect();
        } else if language == "text" && story.output != Shown::Unchecked {
            let word = not_printed(text, &printed, story.output);
            assert_eq!(word, None, "{name} shows\n{text}\nbut the commands print\n{printed}");
        }
    }
    succeed(machines.shell(0, reader, reader, story.after), story.after);
}

#[test]
fn every_command_block_runs() {
    pages().iter().for_each(|(name, page)| follow(name, page));
}

#[test]
fn no_block_escapes_and_no_excuse_is_stale() {
    let pages = pages();
    for (name, page) in &pages {
        for (language, text) in blocks(page) {
            let is_known = ["sh", "toml", "lua", "python", "json", "text"].contains(&language);
            let has_commands = text.lines().any(|line| {
                let line = line.trim_start_matches(['$', ' ']);
                line.starts_with("sudo ") || line.starts_with("rota ") && line.is_ascii()
            });
            assert!(is_known && (language == "sh" || !has_commands), "{name}: mark `sh`:\n{text}");
        }
    }
    let lines: Vec<String> = pages.iter().flat_map(|(_, page)| commands(page)).collect();
    for (start, _) in NOT_RUN.iter().chain(LASTING) {
        assert!(lines.iter().any(|line| line.starts_with(start)), "no page has `{start}`");
    }
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &str) -> Vec<String> {
    let headings = page.split("```").step_by(2).flat_map(str::lines);
    let titles = headings.filter_map(|line| line.strip_prefix('#'));
    let anchor = |title: &str| {
        let title = title.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.replace(|sign: char| !sign.is_alphanumeric() && sign != '-', "")
    };
    titles.map(anchor).collect()
}

#[test]
fn every_link_to_a_section_finds_it() {
    for (name, page) in pages() {
        let path = checkout().join(&name);
        for link in page.split("](").skip(1).filter_map(|rest| rest.split(')').next()) {
            let Some((file, anchor)) = link.split_once('#') else { continue };
            if file.contains("://") {
                continue;
            }
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let target = fs::read_to_string(target).unwrap_or_default();
            assert!(anchors(&target).iter().any(|known| known == anchor), "{name}: {link}");
        }
    }
}

#[test]
fn every_command_in_the_prose_exists_with_its_options() {
    let lab = Lab::idle("");
    let mut helps = std::collections::BTreeMap::new();
    for (name, page) in pages() {
        let prose: String = page.split("```").step_by(2).collect();
        for span in prose.split('`').skip(1).step_by(2) {
            let words = span.split_whitespace().skip_while(|&word| word == "sudo");
            let words: Vec<&str> = words.take_while(|&word| word != "--").collect();
            let ["rota", command, rest @ ..] = &words[..] else { continue };
            if *command == "COMMAND" {
                continue;
            }
            let nests = ["config", "policy", "slurm", "account", "node"].contains(command);
            let below = rest.first().filter(|word| nests && !word.starts_with('-'));
            let asked = format!("{command} {} --help", below.unwrap_or(&""));
            let help = helps.entry(asked).or_insert_with_key(|asked| lab.run(asked).out);
            assert!(!help.is_empty(), "{name}: there is no `{span}`");
            for option in rest.iter().filter(|word| word.starts_with("--")) {
                assert!(help.split_whitespace().any(|word| word == *option), "{name}: `{span}`");
            }
        }
    }
}
