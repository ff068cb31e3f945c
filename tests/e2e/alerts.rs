//! The webhook and mail, and the events of nodes, cards and disks.

use std::net::TcpListener;
use std::sync::Arc;

use rota_tests::alerts::*;
use rota_tests::cards::*;
use rota_tests::cluster::Cluster;
use rota_tests::*;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

fn rules(chat: &Receiver, more: &str) -> String {
    format!("[notify]\nwebhook = '{}'\n{more}\n", chat.url)
}

fn with_sendmail(rules: &str) -> Lab {
    let mut lab = Lab::idle(&format!("{rules}\n{WORKSTATION}"));
    lab.add_sendmail();
    lab.started()
}

/// Runs the job to its end, and returns what `sbatch` warns of.
fn sbatch(lab: &Lab, options: &[&str]) -> String {
    lab.ok("slurm link bin");
    let mut sbatch = lab.command_of(lab.path("bin/sbatch"), "--wait --output /dev/null");
    Output::of(sbatch.args(options)).err
}

fn lost_card() -> String {
    ONE_CARD.replace("0 00000000:01", "15 00000000:01")
}

/// Waits until the server has stored that all events have arrived.
fn await_quiet(lab: &Lab) {
    until("nothing waits", || lab.list("notify test").iter().all(|way| way["waiting"] == 0));
}

/// Leaves out the events of [`await_quiet`].
fn real_events(chat: &Receiver) -> Vec<String> {
    chat.heard().into_iter().filter(|event| event != "test").collect()
}

#[test]
fn the_recipe_tells_a_chat_of_a_node_that_goes_silent_and_returns() {
    let page = std::fs::read_to_string(checkout().join("docs/recipes.md")).unwrap();
    let recipe = page.split("## A chat alert").nth(1).unwrap().split("```").nth(1).unwrap();
    let (chat, url) = (Receiver::start(), recipe.split('"').nth(1).unwrap());
    let mut cluster = Cluster::with(2, &recipe.replace("toml\n", "").replace(url, &chat.url));
    assert_eq!(cluster.ok("notify test"), "ok      the webhook\n");
    cluster.run("run -- false");

    cluster.kill_node("ws2");
    chat.await_heard(&["test", "node ws2 silent"]);
    assert_eq!(chat.events()[1]["text"], "Node ws2 has gone silent.");
    cluster.stop_server();
    cluster.start();
    cluster.start_node("ws2", "");
    chat.await_heard(&["test", "node ws2 silent", "node ws2 up"]);

    // Nodes are silent for a moment after each start of the server, which is no news.
    cluster.stop_server();
    cluster.start();
    cluster.await_node("ws2", "up");
    cluster.kill_node("ws2");
    cluster.await_node("ws2", "silent");
    cluster.ok("node remove ws2");
    let later = ["node ws2 silent", "node ws2 removed"];
    chat.await_heard(&[&["test", "node ws2 silent", "node ws2 up"], &later[..]].concat());
}

#[test]
fn a_lost_card_is_told_once_across_restarts_and_so_is_its_return() {
    let chat = Receiver::start();
    let mut lab = Lab::on(ONE_CARD, &rules(&chat, ""));
    lab.write("cards", lost_card());
    chat.await_heard(&["card ws1:0 unhealthy"]);
    let event = &chat.events()[0];
    assert!(event["text"].as_str().unwrap().contains("is lost") && event["uuid"] == "GPU-0");
    await_quiet(&lab);
    lab.kill_server();
    lab.start();
    await_quiet(&lab);
    lab.stop_server();
    lab.write("cards", ONE_CARD);
    lab.start();
    until("it is back", || real_events(&chat).len() >= 2);
    assert_eq!(real_events(&chat), ["card ws1:0 unhealthy", "card ws1:0 healthy"]);
}

#[test]
fn a_flapping_card_sends_few_events_and_the_last_is_true() {
    let chat = Receiver::start();
    let lab = Lab::on(&equal_cards(2), &rules(&chat, ""));
    // An idle node seldom looks at its cards.
    lab.gated("--gpus 1", "gate");
    lab.at_gate("gate");
    for _ in 0..8 {
        lab.write("cards", equal_cards(2).replace("0 00000000:02", "15 00000000:02"));
        until("the card is lost", || lab.column("state")[1] == "unhealthy");
        lab.write("cards", equal_cards(2));
        until("the card is back", || lab.column("state")[1] == "free");
    }
    until("it is known to be well", || {
        chat.heard().last().is_some_and(|it| it.ends_with(" healthy"))
    });
    assert!(chat.heard().len() <= 6, "{:?}", chat.heard());
}

#[test]
fn an_outside_process_is_told_and_its_killing_is_audited() {
    let (chat, outsider) = (Receiver::start(), Bystander::start());
    let lab = Lab::on(ONE_CARD, &rules(&chat, "[cards]\nkill_outside_after = '1s'"));
    let pid = outsider.0.id();
    lab.write("cards", format!("{ONE_CARD}process GPU-0 C {pid} 900\n"));
    until("it has been ended", || !is_alive(pid));
    lab.write("cards", ONE_CARD);
    lab.await_cards(&["free"]);
    until("it is told", || !chat.events().is_empty());
    assert_eq!(chat.heard()[0], "outside ws1:0 outside");
    assert_eq!(chat.events()[0]["processes"][0]["pid"], pid);
    let audit = lab.list("audit");
    assert!(audit.len() == 1 && audit[0]["action"] == "kill", "{audit:?}");
    assert!(audit[0]["what"].as_str().unwrap().contains(&format!("process {pid} (sleep) of")));
}

#[test]
fn a_disk_that_runs_low_and_fills_is_told_and_so_is_new_room() {
    if !has_root() {
        return;
    }
    let chat = Receiver::start();
    let mut lab = Lab::idle(&(rules(&chat, "") + WORKSTATION));
    let mounted = "mkdir home/state; mount -t tmpfs -o size=200m none home/state; exec \"$@\"";
    lab.server_prefix = ["unshare", "--mount", "sh", "-ec", mounted, "sh"].map(Into::into).into();
    lab.start();
    let filler = format!("/proc/{}/root{}", lab.server_pid(), lab.path("home/state/x").display());
    let leave = |free_mib: u64| {
        let file = std::fs::File::create(&filler).unwrap();
        let disk = rustix::fs::fstatvfs(&file).unwrap();
        let size = disk.f_bavail * disk.f_frsize - (free_mib << 20);
        rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, size).unwrap();
    };
    leave(15);
    chat.await_heard(&["disk ws1 low"]);
    leave(1);
    lab.run("submit -- true").fails(1, "is full");
    chat.await_heard(&["disk ws1 low", "disk ws1 full"]);
    std::fs::remove_file(&filler).unwrap();
    chat.await_heard(&["disk ws1 low", "disk ws1 full", "disk ws1 ok"]);
}

#[test]
fn a_nodes_disk_is_watched_too_and_a_rename_is_no_news() {
    if !has_root() {
        return;
    }
    let chat = Receiver::start();
    let mut lab = Cluster::with(1, &rules(&chat, ""));
    let mounted = "mkdir -p ws2/state; mount -t tmpfs -o size=100m none ws2/state; \
                   fallocate -l 95m ws2/state/x; (until [ -e free ]; do sleep 0.1; \
                   [ -e /proc/$$ ] || exit; done; rm ws2/state/x) & exec \"$@\"";
    let prefix = ["unshare", "--mount", "sh", "-ec", mounted, "sh"];
    lab.prefixes.insert("ws2".into(), prefix.map(Into::into).into());
    lab.join("ws2", "");
    chat.await_heard(&["disk ws2 low"]);
    lab.ok("node rename ws2 owl");
    lab.write("free", "");
    chat.await_heard(&["disk ws2 low", "disk owl ok"]);

    lab.kill_node("ws2");
    lab.prefixes.clear();
    chat.await_heard(&["disk ws2 low", "disk owl ok", "node owl silent"]);
    lab.ok("node rename owl hawk");
    lab.stop_server();
    lab.start();
    lab.start_node("ws2", "");
    chat.await_heard(&["disk ws2 low", "disk owl ok", "node owl silent", "node hawk up"]);
}

#[test]
fn events_wait_for_a_receiver_that_is_down_outlive_a_crash_and_delay_no_other() {
    let chat = Receiver::start();
    let mut lab = with_sendmail(&rules(&chat, "events = 'end'\nmail = ['ann', 'bo']"));
    chat.answer_with(503);
    lab.write("down-ann", "");
    for _ in 0..3 {
        lab.ok("run -- true");
    }
    assert!(lab.await_letters(3).iter().all(|letter| letter.arguments == "-i bo"));
    until("it has been tried again", || chat.refusals() >= 2);
    lab.stop_server();
    lab.start();
    lab.ok("run -- true");
    lab.kill_server();
    chat.answer_with(200);
    lab.open("down-ann");
    lab.start();
    chat.await_heard(&["end 1", "end 2", "end 3", "end 4"]);
    let to_ann = || lab.letters().into_iter().filter(|letter| letter.arguments == "-i ann");
    until("ann has all", || to_ann().count() >= 4);
    let jobs: Vec<String> = to_ann().map(|letter| letter.body[..5].into()).collect();
    assert_eq!(jobs, ["Job 1", "Job 2", "Job 3", "Job 4"]);
}

#[test]
fn a_webhook_that_hangs_delays_nothing_and_a_corrected_one_gets_its_events() {
    let (hung, chat) = (TcpListener::bind("127.0.0.1:0").unwrap(), Receiver::start());
    let url = format!("http://{}/", hung.local_addr().unwrap());
    let more = "events = 'end'\ncommand = 'cat >> events'";
    let lab = Lab::with(&rules(&chat, more).replace(&chat.url, &url));
    lab.ok("run -- true");
    lab.ok("run -- true");
    until("the command has both", || lab.read("home/events").lines().count() == 2);
    drop(hung);
    lab.write("home/rota.toml", rules(&chat, more));
    lab.ok("config reload");
    chat.await_heard(&["end 1", "end 2"]);

    // One event that is refused does not hold up the rest.
    chat.answer_with(400);
    lab.ok("run -- true");
    until("it is refused", || chat.refusals() == 1);
    chat.answer_with(200);
    lab.ok("run -- true");
    chat.await_heard(&["end 1", "end 2", "end 4"]);
}

#[test]
fn a_restart_repeats_no_start_and_no_idleness() {
    let chat = Receiver::start();
    let more = "events = ['start', 'idle', 'end']\n[cards]\nidle_after = '3s'";
    let mut lab = Lab::on(ONE_CARD, &rules(&chat, more));
    let job = lab.gated("--gpus 1", "gate");
    chat.await_heard(&["start 1", "idle 1"]);
    lab.stop_server();
    lab.start();
    until("it is seen to be idle", || lab.column("idle") == [true]);
    lab.open("gate");
    lab.ok(&format!("wait {job}"));
    chat.await_heard(&["start 1", "idle 1", "end 1"]);
}

#[test]
fn a_jobs_name_stays_text_in_a_chat_and_in_mail() {
    let chat = Receiver::start();
    let lab = with_sendmail(&rules(&chat, "events = 'end'\nmail = 'pat@example.edu'"));
    let name = "`<!channel> @all [x](http://a.example) =?UTF-8?B?eA==?= & é";
    Output::of(lab.command("run --name").args([name, "--", "true"])).ok();
    chat.await_heard(&["end 1"]);
    let event = &chat.events()[0];
    let text = event["text"].as_str().unwrap();
    let shown = "Job 1 `'&lt;!channel&gt; @all [x](http://a.example) =?UTF-8?B?eA==?= &amp; é` of";
    assert!(text.replace('\u{200b}', "").starts_with(shown), "{text}");
    assert!(!["@all", "](", "://"].iter().any(|markup| text.contains(markup)), "{text}");
    assert_eq!(event["job"]["name"], name);

    let letter = &lab.await_letters(1)[0];
    assert_eq!(letter.arguments, "-i pat@example.edu");
    assert!(letter.headers.is_ascii() && !letter.headers.contains("eA==?= "), "{letter:?}");
    assert!(letter.body.contains(&name[1..]), "{letter:?}");
}

#[test]
fn mail_type_needs_no_rules_and_an_address_stays_an_address() {
    let lab = with_sendmail("");
    for bad in ["-C/tmp/x", "|cat", "/tmp/x", "a@example.edu\nBcc: b@example.edu", "a b"] {
        let to = format!("--mail-user={bad}");
        let warning = sbatch(&lab, &["--mail-type=END", &to, "--wrap", "true"]);
        assert!(warning.contains("is not one mail address"), "{bad}: {warning}");
    }
    let to = "--mail-user=ann@example.edu,bo";
    sbatch(&lab, &["--mail-type=FAIL", to, "--wrap", "true"]);
    assert_eq!(sbatch(&lab, &["--mail-type=BEGIN,FAIL", to, "--wrap", "exit 3"]), "");
    let letters = lab.await_letters(2);
    assert!(letters.iter().all(|letter| letter.arguments == "-i ann@example.edu bo"));
    assert!(letters[0].headers.contains("Subject: [rota] Job 7 `wrap` of"), "{letters:?}");
    assert!(letters[0].body.contains("has started") && letters[1].body.contains("exit code 3"));
}

#[test]
fn an_array_is_one_job_to_mail_type_and_a_few_events_to_a_chat() {
    let chat = Receiver::start();
    let lab = with_sendmail(&rules(&chat, "events = ['failure']"));
    let some_fail = "exit $((SLURM_ARRAY_TASK_ID > 3))";
    sbatch(&lab, &["--mail-type=ALL", "--array=1-30", "--wrap", some_fail]);
    sbatch(&lab, &["--mail-type=END,ARRAY_TASKS", "--array=1-2", "--wrap", "true"]);
    let bodies: Vec<String> = lab.await_letters(4).into_iter().map(|letter| letter.body).collect();
    let summary = "has ended: 3 tasks completed and 27 tasks failed.";
    assert!(bodies[0].contains("has started") && bodies[1].contains(summary), "{bodies:?}");
    assert!(bodies[2..].iter().all(|body| body.starts_with("Job 32_")), "{bodies:?}");
    until("the chat has the end", || chat.events().len() >= 6);
    assert_eq!(chat.events()[5]["tasks"], json!({ "completed": 3, "failed": 27 }));
}

#[test]
fn a_command_alone_keeps_job_mail_and_hears_only_of_jobs() {
    let mut lab = Lab::idle_on(ONE_CARD, "notify.command = 'cat >> events'", &[]);
    lab.add_sendmail();
    lab.start();
    lab.write("cards", lost_card());
    lab.await_cards(&["unhealthy"]);
    assert_eq!(sbatch(&lab, &["--mail-type=BEGIN", "--mail-user=ann", "--wrap", "true"]), "");
    until("the job has ended", || lab.read("home/events").contains("\"event\":\"end\""));
    let first: Value =
        serde_json::from_str(lab.read("home/events").lines().next().unwrap()).unwrap();
    assert_eq!([&first["event"], &first["mail"]], ["start", "ann"]);
    assert!(lab.letters().is_empty());
}

#[test]
fn notify_test_reports_each_way_and_nothing_shows_the_url() {
    let (chat, lab) = (Receiver::start(), with_sendmail(""));
    lab.run("notify test").fails(1, "no `webhook`, `mail` or `command`");
    let more = "events = 'end'\nmail = 'pat'\ncommand = 'exit 3'";
    lab.write("home/rota.toml", rules(&chat, more) + WORKSTATION);
    lab.ok("config reload");
    chat.answer_with(404);
    let report = lab.run("notify test");
    let expected = "FAILED  the notify command failed (exit status: 3)\n\
                    FAILED  the webhook answered 404 Not Found\nok      mail to pat\n";
    assert_eq!((report.code, &*report.out), (1, expected));
    lab.ok("run -- true");
    until("the failure is logged", || lab.read("server.log").contains("the webhook answered 404"));

    lab.ok("sim --history --html page.html");
    let mut shown = vec![lab.read("page.html"), lab.run("doctor").out];
    for url in [chat.url.replace("http", "htp"), chat.url.replace("http", "https")] {
        lab.write("home/rota.toml", format!("notify.webhook = '{url}'\n{WORKSTATION}"));
        shown.push(lab.run("config reload").err);
    }
    lab.write("home/rota.toml", WORKSTATION);
    lab.ok("config reload");
    shown.extend([lab.ok("audit --json"), lab.read("server.log")]);
    assert!(!shown.concat().contains(HOOK_KEY), "{:?}", &shown[1..]);
    assert_eq!(lab.ok("audit --json").matches("[notify] has changed").count(), 3);
}

#[test]
fn only_an_admin_tests_the_ways_and_nobody_else_reads_the_url() {
    let chat = Receiver::start();
    let Some(lab) = Lab::shared(&(rules(&chat, "") + WORKSTATION)) else { return };
    lab.run_as("bo", "notify test").fails(1, "admin");
    let mode = std::fs::metadata(lab.path("home/rota.toml")).unwrap().permissions();
    assert_eq!(std::os::unix::fs::PermissionsExt::mode(&mode) & 0o044, 0);
    lab.run_as("bo", "config check").fails(1, "secret; run `sudo rota config check`");
    let by_name = format!("config check {}", lab.path("home/rota.toml").display());
    lab.run_as("bo", &by_name).fails(1, "sudo rota config check");
    assert!(chat.events().is_empty());
}

#[test]
fn a_wrong_setting_is_refused_with_its_line() {
    for (setting, saying) in [
        ("webhook = 'chat.example.edu/hooks/x'", "does not begin with https://"),
        ("webhook = 'ftp://chat.example.edu/x'", "does not begin with https://"),
        ("webhook = 'https://'", "names no host"),
        ("webhook = 'https://…'", "must be %-encoded"),
        ("webhook = 'https://chat.example.edu/a b'", "has a space"),
        ("webhook = 'https://chat.example.edu:99999/x'", "its port"),
        ("webhook = 7", "is not a URL"),
        ("webhook = ['https://chat.example.edu/x']", "expected a string"),
        ("webook = 'https://chat.example.edu/x'", "the nearest known is `webhook`"),
        ("mail = ['pat@example.edu, bo@example.edu']", "is not one mail address"),
        ("mail = '-oQ/tmp'", "is not one mail address"),
        ("mail = 'pat'\nsendmail = false", "no mail can be sent"),
        ("events = ['nodes']\nmail = 'pat'", "is not one of"),
        ("events = ['node']", "nobody would hear"),
        ("command = []", "names no program"),
    ] {
        let output = Lab::idle(&format!("\n[notify]\n{setting}")).run("config check");
        assert!(output.err.contains("line 3") && !output.err.contains("edu/x"), "{}", output.err);
        output.fails(1, saying);
    }
    let lab = Lab::idle("notify = { webhook = 'HTTP://a:b@[::1]:8/x?y', sendmail = './gone' }");
    let output = lab.run("config check");
    assert!(output.code == 0 && output.err.contains("no mail can be sent"), "{}", output.err);
}

#[test]
#[allow(deprecated, reason = "ring is the provider that Rota uses")]
fn an_https_webhook_needs_a_certificate_that_the_host_trusts() {
    let mut lab = Lab::idle("");
    if !has(lab.command_of("openssl", "version").output().is_ok(), "openssl") {
        return;
    }
    for name in ["own", "other"] {
        let line = format!(
            "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={name} -addext \
             subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -keyout {name}.key -out {name}.pem"
        );
        Output::of(&mut lab.command_of("openssl", &line)).ok();
    }
    let certificate = CertificateDer::from_pem_file(lab.path("own.pem")).unwrap();
    let key = PrivateKeyDer::from_pem_file(lab.path("own.key")).unwrap();
    let tls = rustls::ServerConfig::builder().with_no_client_auth();
    let tls = Arc::new(tls.with_single_cert(vec![certificate], key).unwrap());
    let chat = Receiver::behind("https", move |client| {
        rustls::StreamOwned::new(rustls::ServerConnection::new(tls.clone()).unwrap(), client)
    });
    lab.write("home/rota.toml", rules(&chat, ""));
    lab.write("roots.pem", lab.read("other.pem"));
    lab.server_env.push(("SSL_CERT_FILE", lab.path("roots.pem").into()));
    lab.start();
    let report = lab.run("notify test").out;
    assert!(report.contains("certificate") && !report.contains(HOOK_KEY), "{report}");
    lab.write("roots.pem", lab.read("own.pem"));
    lab.ok("notify test");
    assert_eq!(chat.heard(), ["test"]);
}
