//! `--snapshot` and `rota fetch`.

mod nodes;
mod python;
mod sklearn;
mod storage;

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use rota_tests::*;

/// A command in a folder of the lab, for a user whose home is in the lab too.
fn within(lab: &Lab, folder: &str, mut command: Command) -> Output {
    fs::create_dir_all(lab.path("user")).unwrap();
    command
        .current_dir(lab.path(folder))
        .env("HOME", lab.path("user"))
        .env_remove("XDG_CACHE_HOME");
    Output::of(command.env("GIT_CONFIG_NOSYSTEM", "1").env_remove("VIRTUAL_ENV"))
}

fn rota(lab: &Lab, line: &str) -> Output {
    within(lab, "project", lab.command(line))
}

#[track_caller]
fn submit(lab: &Lab, line: &str) -> u64 {
    rota(lab, &format!("submit --snapshot {line}")).ok().trim().parse().unwrap()
}

#[track_caller]
fn shell(lab: &Lab, script: &str) -> String {
    let mut sh = lab.command_of("sh", "-ec");
    let git = "git() { command git -c user.name=u -c user.email=u@localhost \"$@\"; }";
    sh.arg(format!("{git}\n{script}"));
    within(lab, "project", sh).ok()
}

#[track_caller]
fn output_of(lab: &Lab, job: u64) -> String {
    let waited = lab.run(&format!("wait {job}"));
    let output = lab.ok(&format!("logs {job}"));
    assert_eq!(waited.code, 0, "{}{output}", waited.err);
    output
}

/// A repository with one commit, in which `data` and `results` are ignored.
fn make_project(lab: &Lab) -> Option<()> {
    has(Command::new("git").arg("--version").output().is_ok(), "git").then_some(())?;
    lab.write("project/.gitignore", "data/\nresults/\n.env\n");
    lab.write("project/code", "committed\n");
    lab.write("project/data/set", "data\n");
    shell(lab, "git init -q; git add .; git commit -qm first");
    Some(())
}

fn with_project() -> Option<Lab> {
    let lab = Lab::workstation();
    make_project(&lab).map(|()| lab)
}

/// Every file and link below the folder, without following links.
fn files_in(lab: &Lab, folder: &str) -> Vec<String> {
    let found = shell(lab, &format!("cd {}; find . ! -type d | sort", lab.path(folder).display()));
    found.lines().map(|line| line[2..].to_owned()).collect()
}

#[test]
fn a_job_runs_the_code_as_it_was_and_reaches_ignored_files_in_place() {
    let Some(lab) = with_project() else { return };
    shell(
        &lab,
        "echo edited >code; mkdir -p new/deep empty results; echo new >new/deep/file; echo old >.env",
    );
    shell(&lab, "printf '#!/bin/sh\\necho tool\\n' >tool; chmod +x tool; ln -s $PWD/code alias");
    lab.write("shared/set", "beside\n");
    let commit = shell(&lab, "git rev-parse HEAD");
    let script = "cat code alias new/deep/file data/set .env ../shared/set; ./tool; ls -d empty; \
        test ! -e later; git rev-parse HEAD; echo 1 >results/one";
    let job = submit(&lab, &format!("--hold :: {script}"));
    shell(&lab, "echo later >code; touch later; rm -r new tool; git add .; git commit -qm second");
    shell(&lab, "echo grown >data/set; echo secret >.env");
    lab.ok(&format!("release {job}"));
    let expected = format!("edited\nedited\nnew\ngrown\nsecret\nbeside\ntool\nempty\n{commit}");
    assert_eq!(output_of(&lab, job), expected);
    assert_eq!(lab.read(&format!("project/rota-{job}.out")), expected);
    assert_eq!(lab.read("project/results/one"), "1\n");
    assert_eq!(shell(&lab, "git status --porcelain"), format!("?? rota-{job}.out\n"));

    let shown = lab.show(job);
    assert_eq!(shown["snapshot"]["commit"], commit.trim());
    assert_eq!(shown["snapshot"]["modified"], true);
    let copy = shown["snapshot"]["copies"]["ws1"].as_str().unwrap();
    let text = lab.ok(&format!("show {job}"));
    assert!(text.contains(commit.trim()) && text.contains(copy), "{text}");
}

#[test]
fn whole_paths_and_scripts_lead_into_the_copy_from_any_folder_of_the_project() {
    let Some(lab) = with_project() else { return };
    lab.write(
        "project/jobs/run.sh",
        "cat ../code \"$(dirname \"$0\")/../code\" \"$1\" \"${2#*=}\"\ntool\n",
    );
    shell(&lab, "mkdir bin; echo 'echo tool' >bin/tool; chmod +x bin/tool");
    symlink(lab.path("project"), lab.path("alias")).unwrap();
    let code = lab.path("project/code").display().to_string();
    let by_link = lab.path("alias/code").display().to_string();
    let mut command =
        lab.command(&format!("submit --snapshot --hold run.sh {code} --config={by_link}"));
    command.env(
        "PATH",
        format!("{}:{}", lab.path("project/bin").display(), std::env::var("PATH").unwrap()),
    );
    within(&lab, "project/jobs", command).ok();
    // An ignored folder can be a job's own too.
    within(&lab, "project/data", lab.command("submit --snapshot --hold -- cat set ../code")).ok();
    shell(&lab, "echo later >code; echo 'echo later' >bin/tool");
    lab.ok("release 1 2");
    assert_eq!(output_of(&lab, 1), "committed\n".repeat(4) + "tool\n");
    assert_eq!(output_of(&lab, 2), "data\ncommitted\n");
}

#[test]
fn code_that_would_come_from_outside_the_snapshot_gets_a_warning() {
    let Some(lab) = with_project() else { return };
    lab.write("project/data/tool.py", "");
    let root = lab.path("project").canonicalize().unwrap().display().to_string();
    let warning = |line: &str| rota(&lab, &format!("submit --snapshot --hold {line}")).err;
    assert!(warning("-- cat data/tool.py").contains("does not hold it"));
    assert!(warning(&format!(":: cd {root}; cat code")).contains("live project"));
    assert!(warning(&format!(":: cat {root}/code")).contains("live project"));
    for line in
        [":: cd ~/../project", ":: cat $HOME/../project/code", &format!("-- env -C {root} true")]
    {
        assert!(warning(line).contains("live project"), "{line}");
    }
    shell(&lab, "cp /bin/true data/built");
    assert!(warning("-- ./data/built").contains("does not hold it"));
    assert_eq!(warning(&format!(":: cat code {root}/data/set")), "");
}

#[test]
fn a_nested_repository_and_a_folder_of_ignored_files_follow_their_own_rules() {
    let Some(lab) = with_project() else { return };
    shell(&lab, "mkdir lib; cd lib; git init -q; echo big >.gitignore; echo a >code; echo a >big");
    shell(
        &lab,
        "printf 'runs/*\\n!.gitkeep\\n*.pt\\n' >>.gitignore; mkdir runs new; touch runs/.gitkeep runs/0",
    );
    shell(
        &lab,
        "echo a >new/code; echo a >new/model.pt; mkdir venv; touch venv/pyvenv.cfg; echo a >venv/x",
    );
    let job =
        submit(&lab, "--hold :: cat lib/code lib/big new/code new/model.pt venv/x; touch runs/1");
    shell(&lab, "echo b | tee lib/code lib/big new/code new/model.pt venv/x");
    lab.ok(&format!("release {job}"));
    assert_eq!(output_of(&lab, job), "a\nb\na\nb\nb\n");
    assert!(lab.path("project/runs/1").exists());
}

#[test]
fn outside_git_the_folder_is_taken_up_to_its_limit() {
    let lab = Lab::workstation();
    lab.write("project/code", "plain\n");
    let job = submit(&lab, "--hold -- cat code");
    for (name, size) in [("weights.pt", 200 << 20), ("more/images.tar", 100 << 20)] {
        lab.write(&format!("project/{name}"), "");
        let file = fs::File::options().write(true).open(lab.path("project").join(name));
        file.unwrap().set_len(size).unwrap();
    }
    let refusal = "at most 256M. The largest files are weights.pt (200M), more/images.tar (100M)";
    rota(&lab, "submit --snapshot -- true").fails(1, refusal);
    fs::remove_dir_all(lab.path("project")).unwrap();
    lab.ok(&format!("release {job}"));
    assert_eq!(output_of(&lab, job), "plain\n");
    assert_eq!(lab.list("history").len(), 1);
}

#[test]
fn an_edit_that_keeps_the_size_and_the_time_is_seen() {
    let Some(lab) = with_project() else { return };
    for text in ["a", "b", "c"] {
        shell(&lab, &format!("echo {text} >code; touch -d 2020-01-01 code"));
        for _ in 0..2 {
            assert_eq!(rota(&lab, "run --snapshot -- cat code").ok(), format!("{text}\n"));
        }
    }
}

#[test]
fn an_ignored_folder_that_the_job_makes_is_in_the_project_for_its_dependents() {
    let Some(lab) = with_project() else { return };
    shell(&lab, "mkdir runs; touch runs/.gitkeep; printf 'runs/*\\n!.gitkeep\\n' >>.gitignore");
    let script =
        "mkdir -p results; echo $ROTA_JOB_ID | tee -a results/$ROTA_JOB_ID runs/$ROTA_JOB_ID";
    let sweep = submit(&lab, &format!("--array 0-1 --hold :: {script}"));
    let other = submit(&lab, &format!("--hold :: {script}"));
    let clash =
        submit(&lab, &format!("--hold -d afterok:{sweep} :: mkdir results; echo clash >results/2"));
    let gather =
        rota(&lab, &format!("submit -d afterok:{sweep}:{other}:{clash} :: cat results/* runs/*"))
            .ok();
    lab.ok(&format!("release {sweep} {other} {clash}"));
    assert_eq!(output_of(&lab, gather.trim().parse().unwrap()), "2\n3\n4\n".repeat(2));
    assert_eq!(
        lab.ok(&format!("fetch {sweep}")) + &lab.ok(&format!("fetch {clash}")),
        "results/2.5\n"
    );
    // A rerun still finds its files.
    lab.ok(&format!("requeue {other}"));
    lab.ok(&format!("wait {other}"));
    assert_eq!(lab.read("project/results/4"), "4\n4\n");
}

#[test]
fn git_in_a_copy_shows_the_changes_that_were_submitted() {
    let Some(lab) = with_project() else { return };
    let job = submit(&lab, "--hold -- git status --porcelain");
    lab.write("project/code", "edited\n");
    let edited = submit(&lab, "--hold -- git status --porcelain");
    shell(&lab, "git commit -qam second");
    lab.ok(&format!("release {job} {edited}"));
    assert_eq!((&*output_of(&lab, job), &*output_of(&lab, edited)), ("", " M code\n"));
}

#[test]
fn fetch_goes_on_past_a_file_that_it_cannot_write_and_tells_of_a_deleted_copy() {
    let Some(lab) = with_project() else { return };
    let job = submit(&lab, ":: mkdir a; touch a/x z");
    assert!(lab.run(&format!("wait {job}")).err.contains("`rota fetch 1`"));
    lab.write("project/a", "");
    let fetched = lab.run(&format!("fetch {job}"));
    assert_eq!((fetched.code, &*fetched.out, fetched.err.contains("a/x")), (1, "z\n", true));
    until("the copy is deleted", || {
        let _ = fs::remove_dir_all(lab.path("project/.rota"));
        !lab.path("project/.rota").exists()
    });
    lab.run(&format!("fetch {job}")).fails(1, "has been deleted");
}

#[test]
fn a_user_who_holds_the_lock_on_the_copies_keeps_no_card() {
    let Some(lab) = with_project() else { return };
    lab.write("project/.rota/lock", "");
    let lock = fs::File::open(lab.path("project/.rota/lock")).unwrap();
    lock.lock().unwrap();
    let job = submit(&lab, "--gpus 4 -- cat code");
    lab.ok("run --gpus 4 -- true");
    drop(lock);
    assert_eq!(output_of(&lab, job), "committed\n");
}

#[test]
fn fetch_brings_what_the_job_wrote_and_overwrites_nothing() {
    let Some(lab) = with_project() else { return };
    let script = "echo changed >code; mkdir -p out/__pycache__; touch out/__pycache__/x; \
        echo $ROTA_ARRAY_INDEX >out/$ROTA_ARRAY_INDEX.txt; ln -sf 0.txt out/best; ln -sf /etc out/away";
    let job = submit(&lab, &format!("--array 0-1%1 --hold :: {script}"));
    lab.run(&format!("fetch {job}")).fails(1, "has not run");
    lab.ok(&format!("release {job}"));
    lab.ok(&format!("wait {job}"));
    assert!(!lab.path("project/out").exists());
    lab.write("project/out/1.txt", "mine\n");

    let fetched = lab.run(&format!("fetch {job}"));
    assert!(fetched.err.contains("out/1.txt is here with other contents"), "{}", fetched.err);
    assert_eq!(fetched.ok(), "out/0.txt\nout/best\ncode.1\nout/1.1.txt\n");
    assert_eq!(
        shell(&lab, "cat code code.1 out/best out/1.txt out/1.1.txt"),
        "committed\nchanged\n0\nmine\n1\n"
    );
    assert_eq!(lab.json(&format!("fetch {job}"))["same"], 4);
    lab.ok(&format!("fetch {job} elsewhere"));
    assert_eq!(files_in(&lab, "elsewhere"), ["code", "out/0.txt", "out/1.txt", "out/best"]);

    let plain = lab.submit("-- true");
    lab.run(&format!("fetch {plain}")).fails(1, "has no snapshot");
    lab.run(&format!("update {job} --snapshot")).fails(1, "--snapshot");
}

#[test]
fn a_job_that_is_submitted_from_a_copy_finds_the_code_there() {
    let Some(lab) = with_project() else { return };
    let outer = submit(
        &lab,
        ":: $ROTA submit --hold -- cat code; $ROTA submit --snapshot --hold -- cat code",
    );
    assert_eq!(output_of(&lab, outer), "2\n3\n");
    // A later copy is pruned later, so the first one's time has passed by then.
    let later = submit(&lab, "-- true");
    lab.ok(&format!("wait {later}"));
    let copy = lab.show(later)["snapshot"]["copies"]["ws1"].as_str().unwrap().to_owned();
    until("the later copy is pruned", || !std::path::Path::new(&copy).exists());
    lab.ok("release 2 3");
    assert_eq!(output_of(&lab, 2) + &output_of(&lab, 3), "committed\n".repeat(2));
}

#[test]
fn a_copy_is_made_by_a_process_of_the_users_and_not_by_a_thread_of_the_server() {
    let Some(lab) = Lab::shared(WORKSTATION) else { return };
    lab.run_as("ann", "run --snapshot -- true").ok();
    let lock = fs::File::open(lab.path("ann/.rota/lock")).unwrap();
    lock.lock().unwrap();
    let job = lab.submit_as("ann", "--snapshot -- true");
    let is_anns = |task: &std::path::Path| {
        let status = fs::read_to_string(task.join("status")).unwrap_or_default();
        status.contains(&format!("Uid:\t{}", people::uid("ann")))
    };
    let threads = || fs::read_dir(format!("/proc/{}/task", lab.server_pid())).unwrap().flatten();
    let has_lock_open = |process: std::path::PathBuf| {
        let mut files = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
        is_anns(&process)
            && files.any(|file| {
                fs::read_link(file.path()).is_ok_and(|to| to == lab.path("ann/.rota/lock"))
            })
    };
    until("the job waits for the lock", || {
        lab.show(job)["snapshot"]["copies"]["ws1"].is_string()
            && fs::read_dir("/proc").unwrap().flatten().any(|entry| has_lock_open(entry.path()))
    });
    until("no thread is the user's", || !threads().any(|task| is_anns(&task.path())));
    assert_eq!(lab.show(job)["state"], "running");
    drop(lock);
    lab.ok(&format!("wait {job}"));
}

#[test]
fn only_its_owner_has_a_snapshot_and_its_files() {
    let Some(lab) = Lab::shared(WORKSTATION) else { return };
    lab.write("ann/code", "private\n");
    let job = lab.submit_as("ann", "--snapshot :: id -u; cat code; echo result >out");
    lab.run_as("ann", &format!("wait {job}")).ok();
    assert_eq!(
        lab.read(&format!("ann/rota-{job}.out")),
        format!("{}\nprivate\n", people::uid("ann"))
    );
    lab.run_as("bo", &format!("fetch {job}")).fails(1, "only its owner");
    lab.run(&format!("fetch {job}")).fails(1, "only its owner");
    assert!(!lab.run_as("bo", &format!("show {job} --json")).ok().contains(".rota"));
    let mut grep = lab.command_as("bo", "");
    let searched =
        Output::of(grep.args(["run", "--", "grep", "-rls", "private"]).arg(lab.path("home/state")));
    assert_eq!(searched.out, "");
    assert_eq!(lab.run_as("ann", &format!("fetch {job}")).ok(), "out\n");
}
