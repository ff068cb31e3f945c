use std::process::{Command, Stdio};

use rota_tests::*;

/// The user's own instance, under folders of the lab's. It is stopped on drop.
struct Own(Lab);

impl Own {
    fn new() -> Option<Own> {
        has(
            !std::path::Path::new("/etc/rota/rota.toml").exists(),
            "a machine without a system instance",
        )
        .then(|| Own(Lab::idle("")))
    }

    fn command(&self, line: &str) -> Command {
        let mut command = self.0.command(line);
        // Longer than a socket's address can be.
        let state = self.0.path(&"state/".repeat(25));
        command
            .env_remove("ROTA_HOME")
            .env_remove("ROTA_RUN")
            .env("XDG_STATE_HOME", state)
            .env("XDG_CONFIG_HOME", self.0.path("config"));
        command
    }

    fn run(&self, line: &str) -> Output {
        Output::of(&mut self.command(line))
    }
}

impl Drop for Own {
    fn drop(&mut self) {
        let _ = self.command("stop").output();
    }
}

#[test]
fn commands_that_race_start_one_server() {
    let Some(own) = Own::new() else { return };
    let racers: Vec<_> = (0..8)
        .map(|_| own.command("submit -- true").stdout(Stdio::piped()).spawn().unwrap())
        .collect();
    let mut ids: Vec<Vec<u8>> =
        racers.into_iter().map(|racer| racer.wait_with_output().unwrap().stdout).collect();
    ids.sort();
    assert_eq!(String::from_utf8(ids.concat()).unwrap(), "1\n2\n3\n4\n5\n6\n7\n8\n");
    own.run("stop").ok();
    own.run("wait 1 2 3 4 5 6 7 8").ok();
}

#[test]
fn a_server_that_cannot_start_says_why_through_the_command() {
    let Some(own) = Own::new() else { return };
    own.0.write("config/rota/rota.toml", "[scheduler]\nbakfill = \"easy\"");
    own.run("queue").fails(1, "line 2: unknown key `bakfill`; the nearest known is `backfill`");
}

#[test]
fn rota_home_starts_nothing_and_holds_one_server() {
    let mut lab = Lab::idle("");
    lab.run("queue").fails(1, "rota serve");
    lab.start();
    lab.run("serve").fails(1, "already running");
}

#[test]
fn another_declared_node_is_down_and_its_jobs_wait() {
    let lab = Lab::with(&format!(
        "{WORKSTATION}\n[nodes.ws2]\nsimulated = true\ngpus = [{{ type = \"h100\", vram = \"80G\" }}]"
    ));
    assert_eq!(lab.json("nodes")[1]["state"], "down");
    let job = lab.submit("--vram 80G -- true");
    assert_eq!(lab.json(&format!("why {job}"))["reason"], "node_unavailable");
}

#[test]
fn a_reload_takes_effect_or_keeps_the_old_rules() {
    let lab = Lab::workstation();
    lab.write("home/rota.toml", WORKSTATION.replace("cpus = 16", "cpus = many"));
    lab.run("config reload").fails(1, "line 7");
    assert_eq!(lab.json("nodes")[0]["cpus"], 16);
    lab.write(
        "home/rota.toml",
        format!("\u{feff}{}", WORKSTATION.replace("16", "32").replace('\n', "\r\n")),
    );
    lab.ok("config check");
    lab.ok("config reload");
    assert_eq!(lab.json("nodes")[0]["cpus"], 32);
}

#[test]
fn a_node_keeps_its_name_while_jobs_run_under_it() {
    let mut lab = Lab::workstation();
    lab.gated("--gpus 1", "gate");
    lab.kill_server();
    lab.run("serve --name other").fails(1, "--name ws1");
    lab.start();
}
