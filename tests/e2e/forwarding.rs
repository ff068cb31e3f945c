//! Forwarding to a real Slurm, through `sh -c` without accounting and through sshd with it.

use rota_tests::campus::Campus;
use rota_tests::people::{RENDER_GID, uid};
use rota_tests::{Lab, Output, WORKSTATION, json, until};

struct Both<'a> {
    lab: Lab,
    campus: &'a Campus,
    /// Cuts the cluster off, or brings it back.
    set_reachable: &'a dyn Fn(bool),
}

#[test]
fn through_a_shell_to_a_cluster_without_accounting() {
    let Some(campus) = Campus::up(false) else { return };
    campus.write("down", "");
    let set_reachable =
        |is_up| if is_up { campus.remove("down") } else { campus.write("down", "") };
    Both::new(&campus, &["sh".into(), "-c".into()], &set_reachable)
        .go_through_all("Unable to contact");
}

#[test]
fn through_sshd_and_a_control_master() {
    let Some(mut campus) = Campus::up(true) else { return };
    let via = campus.start_sshd();
    let set_reachable = |is_up| if is_up { campus.log_in() } else { campus.log_out() };
    Both::new(&campus, &via, &set_reachable).go_through_all("`ssh -fN campus`");
}

#[test]
fn via_runs_as_the_jobs_user() {
    let via = r#"["sh", "-c", "echo $(id -u) $(id -G) $USER $SECRET is refused >&2"]"#;
    let Some(mut lab) =
        Lab::shared(&format!("{WORKSTATION}[partitions.campus]\nforward.via = {via}"))
    else {
        return;
    };
    lab.stop_server();
    lab.server_env.push(("SECRET", "roots".into()));
    lab.start();
    let job = lab.submit_as("ann", "-p campus -- true");
    until("the call has failed", || {
        lab.json(&format!("why {job}"))["reason"] == "node_unavailable"
    });
    let text = lab.json(&format!("why {job}"))["text"].to_string();
    assert!(text.contains(&format!("{0} {0} {RENDER_GID} ann is refused", uid("ann"))), "{text}");
    // It has not left, so it can still be changed.
    lab.run_as("ann", &format!("update {job} -p default")).ok();
    lab.await_state(job, "completed");
}

#[test]
fn a_call_has_the_newest_credentials_and_does_not_wait_for_what_via_leaves_running() {
    let mut lab = Lab::idle("");
    let tunnel = format!(
        "cd {}; ({}) >&2 & echo no agent at $SSH_AUTH_SOCK >&2",
        lab.path("").display(),
        lab.gate("tunnel")
    );
    lab.write(
        "home/rota.toml",
        format!("{WORKSTATION}[partitions.campus]\nforward.via = ['sh', '-c', {tunnel:?}]"),
    );
    lab.start();
    for (socket, partition) in [("/old", "campus"), ("/new", "default")] {
        Output::of(
            lab.command(&format!("submit -p {partition} -- true")).env("SSH_AUTH_SOCK", socket),
        )
        .ok();
        until("the call has it", || {
            lab.json("why 1")["text"].to_string().contains(&format!("no agent at {socket}"))
        });
    }
}

#[test]
fn a_passing_refusal_is_tried_again_and_another_fails_the_job() {
    let mut lab = Lab::idle("");
    let here = lab.path("").display().to_string();
    let setup = format!("cd {here}; PATH={here}/bin:$PATH");
    let via = format!("['env', 'HOME={here}', 'sh', '-c']");
    let forward =
        format!("[partitions.campus.forward]\nvia = {via}\nsetup = {setup:?}\npoll = '1s'");
    lab.write("home/rota.toml", format!("{WORKSTATION}{forward}"));
    lab.write("squeue", "#!/bin/sh\n");
    lab.write("sbatch", format!("#!/bin/sh\ncat {here}/refusal >&2; exit 1\n"));
    Output::of(lab.command_of("/bin/sh", "-c").arg("mkdir bin; install squeue sbatch bin")).ok();
    let refuse = |lab: &Lab, words: &str| {
        lab.write("next", format!("sbatch: error: Batch job submission failed: {words}"));
        std::fs::rename(lab.path("next"), lab.path("refusal")).unwrap();
    };
    let passing = [
        "Rate limit exceeded, please retry momentarily",
        "Unable to create job record, try again",
        "Required partition not available (inactive or drain)",
    ];
    refuse(&lab, passing[0]);
    lab.start();
    let job = lab.submit("-p campus -- true");
    for words in passing {
        refuse(&lab, words);
        until(words, || lab.json(&format!("why {job}"))["text"].to_string().contains(words));
        assert_eq!(lab.show(job)["state"], "pending");
    }
    refuse(&lab, "Invalid account; name yours and try again");
    lab.await_state(job, "failed");
}

#[test]
fn doctor_shows_each_forwarding_partition() {
    let forwards = "partitions.campus.forward.via = ['sh', '-c']\npartitions.far.forward.via = ['no-such-ssh']";
    let lab = Lab::idle(forwards);
    let findings: Vec<serde_json::Value> =
        serde_json::from_str(&lab.run("doctor --json").out).unwrap();
    let shown = findings.iter().filter(|finding| finding["check"] == "forward");
    let shown: Vec<String> =
        shown.map(|one| format!("{} {}", one["verdict"], one["text"])).collect();
    assert_eq!(shown.len(), 2, "{findings:?}");
    assert_eq!(
        shown[0],
        r#""ok" "partition campus sends its jobs to another cluster with `sh -c`""#
    );
    assert!(shown[1].starts_with(r#""fault""#) && shown[1].contains("no-such-ssh"), "{shown:?}");
}

impl<'a> Both<'a> {
    fn new(campus: &'a Campus, via: &[String], set_reachable: &'a dyn Fn(bool)) -> Both<'a> {
        let mut lab = Lab::idle("");
        let (here, setup) = (lab.path("").display().to_string(), campus.setup());
        lab.write("home/rota.toml", format!(
            "{WORKSTATION}features = ['nvme']\n[partitions.campus.forward]\nvia = {via:?}\nsetup = {setup:?}\noptions = ['-p', 'main']\npoll = '1s'\n\
             wait = '10m'\ngpus = [{{ vram = '80G' }}]\nfolders = {{ {here:?} = '~/work' }}"
        ));
        lab.start();
        Both { lab, campus, set_reachable }
    }

    /// One cluster serves them all, since it takes a while to start.
    fn go_through_all(mut self, advice: &str) {
        self.a_job_waits_for_the_cluster(advice);
        self.values_arrive_as_they_are();
        self.a_snapshot_goes_along_and_its_results_come_back();
        self.ends_and_dependencies_come_back();
        self.a_cancel_reaches_the_cluster();
        self.a_refusal_is_in_the_clusters_words();
        self.a_job_leaves_only_if_the_lab_is_full();
        self.an_outage_loses_nothing();
        self.a_kill_around_sbatch_submits_once();
    }

    fn await_why(&self, job: u64, words: &str) {
        until(&format!("`why {job}` says {words}"), || {
            self.lab.json(&format!("why {job}"))["text"].to_string().contains(words)
        });
    }

    fn calls_for(&self, job: u64) -> usize {
        self.campus.read("calls").matches(&format!("--comment=rota-{job}-")).count()
    }

    /// It runs until the file `gate` is removed from the cluster's folder.
    fn gated(&self, options: &str, then: &str) -> u64 {
        self.campus.write("home/work/gate", "");
        let job = self.lab.submit(&format!(
            "-p campus {options} :: echo begun; while [ -e gate ]; do sleep 0.05; done; {then}"
        ));
        self.lab.await_state(job, "running");
        job
    }

    fn a_job_waits_for_the_cluster(&self, advice: &str) {
        let lab = &self.lab;
        let job = lab.submit("-p campus --vram 48G --time 90s -c 2 :: echo $CUDA_VISIBLE_DEVICES $SLURM_CPUS_PER_TASK; pwd");
        self.await_why(job, advice);
        assert_eq!(lab.show(job)["reason"], "node_unavailable");
        (self.set_reachable)(true);
        let shown = lab.await_state(job, "completed");
        assert_eq!(
            (&shown["exit_code"], &shown["runs"][0]["nodes"]),
            (&json!(0), &json!(["campus/node1"]))
        );
        assert_eq!(
            lab.ok(&format!("logs {job}")),
            format!("0 2\n{}\n", self.campus.path("home/work").display())
        );
        assert!(self.campus.read("calls").contains("--time=2 "));
        assert!(lab.ok("history").contains("campus/node1"));
    }

    fn a_snapshot_goes_along_and_its_results_come_back(&self) {
        let lab = &self.lab;
        lab.write("my project/it's code", "submitted\n");
        lab.write("my project/venv/pyvenv.cfg", "the lab's\n");
        self.campus.write("home/work/my project/venv/pyvenv.cfg", "the cluster's\n");
        let script = "cat *code venv/*; mkdir -p out; cp -p *code out/$ROTA_ARRAY_INDEX";
        let mut submit =
            lab.command(&format!("submit -p campus --snapshot --array 0-1 --hold :: {script}"));
        submit.current_dir(lab.path("my project")).env("XDG_CACHE_HOME", lab.path("cache"));
        let job = Output::of(&mut submit).ok().trim().to_owned();
        lab.write("my project/it's code", "later\n");
        lab.ok(&format!("release {job}"));
        lab.ok(&format!("wait {job}"));
        assert_eq!(lab.ok(&format!("logs {job}_1")), "submitted\nthe cluster's\n");
        assert_eq!(lab.json(&format!("fetch {job}"))["new"].as_array().unwrap().len(), 4);
        assert_eq!(
            lab.read("my project/out/0") + &lab.read("my project/out/1"),
            "submitted\n".repeat(2)
        );
    }

    fn values_arrive_as_they_are(&self) {
        let odd = "a'b\"c $(touch hit) `touch hit`; \\ %j\n*";
        self.lab.write("odd.sh", "#!/bin/sh\nprintf '%s|' \"$1\" \"$ASKED\" \"$SECRET\" \"$SLURM_JOB_NAME\" '\r' $ROTA_ARRAY_INDEX\n");
        let mut submit = self.lab.command("submit -p campus --array 7 --export ALL,ASKED -o");
        submit
            .args(["o'u t/$(touch hit)%%j.txt", "-J", "$(touch hit)'", "odd.sh", odd])
            .envs([("ASKED", odd), ("SECRET", "kept")]);
        let job = Output::of(&mut submit).ok().trim().to_owned();
        self.lab.ok(&format!("wait {job}"));
        let expected = format!("{odd}|{odd}||$(touch hit)'|\r|7|");
        assert_eq!(self.campus.read("home/work/o'u t/$(touch hit)%j.txt"), expected);
        assert_eq!(self.lab.ok(&format!("logs {job}")), expected);
        assert!(!["home/hit", "home/work/hit"].iter().any(|file| self.campus.path(file).exists()));
        let mut sweep = self.lab.command("submit -p campus -o {n}.txt --grid n=1,2 --grid");
        let job =
            Output::of(sweep.args([&format!("v={odd}"), "--", "printf", "%s", "{n}{v}"])).ok();
        self.lab.ok(&format!("wait {job}"));
        assert_eq!(self.campus.read("home/work/2.txt"), format!("2{odd}"));
        assert_eq!(self.lab.ok(&format!("logs {job} --tail 1")), "**");
    }

    fn ends_and_dependencies_come_back(&self) {
        let lab = &self.lab;
        let first = lab.submit("--hold -- true");
        let failing = lab.submit(&format!("-p campus -d afterok:{first} :: exit 3"));
        let [never, after] = ["afterok", "afternotok"]
            .map(|when| lab.submit(&format!("-d {when}:{failing} -- true")));
        assert_eq!(lab.show(failing)["reason"], "dependency");
        lab.ok(&format!("release {first}"));
        assert_eq!(lab.await_state(failing, "failed")["exit_code"], 3);
        lab.await_state(after, "completed");
        lab.await_state(never, "cancelled");
        let attached = lab.run("run -p campus :: echo far; exit 5");
        assert_eq!((attached.code, &*attached.out), (5, "far\n"), "{}", attached.err);
    }

    fn a_cancel_reaches_the_cluster(&self) {
        let (lab, running) = (&self.lab, self.gated("--gpus 4", "true"));
        let waiting = lab.submit("-p campus --gpus 1 -- true");
        self.await_why(waiting, "for the reason Resources");
        assert!(lab.ok("queue").contains("resources on campus"));
        until("its output shows", || lab.ok(&format!("logs {running}")) == "begun\n");
        lab.run(&format!("hold {waiting}")).fails(1, "can only be cancelled");
        lab.ok(&format!("cancel {waiting}"));
        assert_eq!(lab.await_state(waiting, "cancelled")["runs"], json!([]));
        lab.ok(&format!("cancel {running}"));
        lab.await_state(running, "cancelled");
        assert_eq!(self.campus.run("squeue -h").ok(), "");
    }

    fn a_refusal_is_in_the_clusters_words(&self) {
        let job = self.lab.submit("-p campus -C nowhere -- true");
        let note = self.lab.await_state(job, "failed")["note"].to_string();
        assert!(
            note.contains("campus refused it: sbatch: error:")
                && note.contains("Invalid feature specification"),
            "{note}"
        );
        let job = self.lab.submit("-p campus -D /nowhere -- true");
        assert!(
            self.lab.await_state(job, "failed")["note"]
                .to_string()
                .contains("there is no folder /nowhere")
        );
    }

    fn a_job_leaves_only_if_the_lab_is_full(&self) {
        let lab = &self.lab;
        let full = lab.gated("--gpus 4 --time 5m", "full");
        let stays = lab.submit("-p default,campus --gpus 4 --time 1h -- true");
        let leaves = lab.submit("-p default,campus --gpus 4 -- true");
        assert_eq!(lab.await_state(leaves, "completed")["partition"], "campus");
        let refused = lab.submit("-p default,campus --gpus 1 -C nvme --time 1h -- true");
        self.await_why(refused, "which refused it: sbatch: error:");
        lab.open("full");
        for job in [full, stays, refused] {
            assert_eq!(lab.await_state(job, "completed")["runs"][0]["nodes"], json!(["ws1"]));
        }
    }

    fn an_outage_loses_nothing(&self) {
        let (lab, job) = (&self.lab, self.gated("", "exit 4"));
        (self.set_reachable)(false);
        self.await_why(job, "cannot be reached");
        lab.run(&format!("logs {job}")).fails(1, "cannot be reached");
        let [later, dropped] = [(); 2].map(|()| lab.submit("-p campus -- true"));
        lab.ok(&format!("cancel {dropped}"));
        assert_eq!(lab.show(dropped)["state"], "cancelled");
        self.campus.remove("home/work/gate");
        let id = &lab.show(job)["forwarded"]["id"];
        until("Slurm has forgotten it", || {
            self.campus.run(&format!("scontrol show job {id}")).code != 0
        });
        (self.set_reachable)(true);
        assert_eq!(lab.await_state(job, "failed")["exit_code"], 4);
        lab.await_state(later, "completed");
        assert_eq!([job, later, dropped].map(|job| self.calls_for(job)), [1, 1, 0]);
    }

    fn a_kill_around_sbatch_submits_once(&mut self) {
        for gate in ["before", "after"] {
            self.campus.write(gate, "");
            let job = self.lab.submit(&format!("-p campus :: echo ran >>{gate}.txt"));
            until("sbatch is at the gate", || {
                self.campus.path(&format!("{gate}.reached")).exists()
            });
            self.lab.kill_server();
            self.lab.start();
            if gate == "before" {
                self.await_why(job, "an earlier sbatch may still go through");
                self.campus.remove(gate);
            }
            self.lab.await_state(job, "completed");
            assert_eq!(
                (self.calls_for(job), &*self.campus.read(&format!("home/work/{gate}.txt"))),
                (1, "ran\n")
            );
        }
        self.campus.remove("after");
    }
}
