//! `--image`, with the real Apptainer and an image that is made of this machine's own programs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rota_tests::cards::Bystander;
use rota_tests::cluster::Cluster;
use rota_tests::*;

/// Apptainer needs a user whom the user database knows, and every machine has this one.
const NOBODY: u32 = 65_534;

const MAKE_ROOT: &str = r#"
mkdir -p root/bin root/opt/bin root/etc root/tmp user data
for name in sh sleep cat; do
    cp -L /bin/$name root/bin
    for library in $(ldd /bin/$name | grep -o '/[^ ]*'); do cp -L --parents $library root; done
done
printf '#!/bin/sh\necho in the image "$@"\n' > root/opt/bin/tool
chmod +x root/opt/bin/tool
cp root/opt/bin/tool root/bin/only-there
echo numbers > data/set
chmod 777 . user data
"#;

/// A shell command line of an ordinary user's, with `rota` and Slurm's commands on its path.
fn shell(lab: &Lab, line: &str) -> Command {
    let mut command = lab.command_of("/bin/bash", "-c");
    command.arg(line).current_dir(lab.path("user")).env("HOME", lab.path("user"));
    command.env("PATH", format!("{0}:{0}/bin:/usr/bin:/bin", lab.path("").display()));
    command.env_remove("XDG_CACHE_HOME");
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

fn sh(lab: &Lab, line: &str) -> Output {
    Output::of(&mut shell(lab, line))
}

/// On one line, wherever the text was wrapped.
fn why(lab: &Lab, job: u64) -> String {
    lab.ok(&format!("why {job}")).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Makes `root` and `tools.tar`, and returns a registry with its address.
fn make_images(lab: &Lab) -> (Bystander, String) {
    if !lab.path("rota").exists() {
        lab.share_binary();
    }
    Output::of(&mut lab.command_of(lab.path("rota"), "slurm link bin")).ok();
    Output::of(lab.command_of("sh", "-ec").arg(MAKE_ROOT)).ok();
    let mut registry = lab.command_of("python3", "");
    let registry = registry.arg(checkout().join("tests/fixtures/registry.py")).spawn().unwrap();
    (Bystander(registry), lab.await_line("registry.address"))
}

#[test]
#[ignore = "it needs Apptainer"]
fn a_job_in_an_image_has_its_folder_environment_cards_and_status() {
    let lab = Lab::workstation();
    let _registry = make_images(&lab);
    let run = |line: &str| sh(&lab, &format!("rota run --image ../tools.tar {line}"));
    assert_eq!(run("-- tool 'a b' '$HOME'").ok(), "in the image a b $HOME\n");
    assert_eq!(run("-- sh -c 'exit 7'").code, 7);
    assert!(run("-- bash").err.contains("\"bash\": executable file not found"));
    let masks =
        "-- sh -c 'echo \"${CUDA_VISIBLE_DEVICES-unset}|$NVIDIA_VISIBLE_DEVICES|$ROTA_GPUS\"'";
    assert_eq!(run(masks).ok(), "|void|\n");
    assert!(run(&format!("--gpu-type t4 {masks}")).ok().starts_with("1|GPU-"));

    let odd = "$(id) `id` \"a\\n'\nb";
    let show = "-- sh -c 'printf \"%s|\" \"$ODD\" \"$ROTA_ODD\" $PWD $HOME $WHOSE $VIRTUAL_ENV $PYTHONPATH'";
    let line = format!("rota run --image ../tools.tar {show}");
    let mut command = shell(&lab, &line);
    command.envs([("ODD", odd), ("ROTA_ODD", odd), ("WHOSE", "host"), ("VIRTUAL_ENV", "/venv")]);
    let user = lab.path("user").display().to_string();
    assert_eq!(
        Output::of(command.env("PYTHONPATH", "/host/lib:src")).ok(),
        format!("{odd}|{odd}|{user}|{user}|image|src|")
    );
    assert_eq!(run("--export ALL,WHOSE=mine -- sh -c 'echo $WHOSE'").ok(), "mine\n");

    let mounted =
        "--mount ../data:/a --mount ../data:/b:ro -- sh -c 'cat /a/set; echo >/a/x; echo >/b/y'";
    let Output { out, err, .. } = run(mounted);
    assert!(out == "numbers\n" && err.contains("/b/y: Read-only"), "{out}{err}");
    assert!(lab.path("data/x").exists());
    assert_eq!(fs::read_dir(lab.path("user/.cache/rota/images")).unwrap().count(), 2);
}

#[test]
#[ignore = "it needs Apptainer"]
fn scripts_snapshots_terminals_and_slurms_options_run_in_the_image() {
    let lab = Lab::workstation();
    let _registry = make_images(&lab);
    let mut build = lab.command_of("apptainer", "--silent build tools.sif root");
    Output::of(build.env("HOME", lab.path(""))).ok();
    lab.write("user/job.sh", "#!/bin/sh\nonly-there \"$@\"\n");
    let output =
        |line: &str| sh(&lab, &format!("id=$({line}) && rota wait $id >&2 && rota logs $id")).ok();
    assert_eq!(output("rota submit --image ../tools.sif job.sh 1"), "in the image 1\n");
    assert_eq!(sh(&lab, "rota run --pty --image ../root -- only-there").ok(), "in the image\r\n");
    let copied = "mkdir p && cd p && git init -q && echo old > f && rota run --snapshot --image ../../root -- sh -c 'cat f; only-there $PWD'";
    let said = sh(&lab, copied).ok();
    assert!(said.starts_with("old\nin the image /") && !said.ends_with("/user/p\n"), "{said}");

    let options = "--container-image=../root --container-mounts=../data:/d --container-workdir=/d";
    lab.write("user/batch.sh", format!("#!/bin/sh\n#SBATCH {options}\nonly-there $(cat set)\n"));
    assert_eq!(output("sbatch --parsable batch.sh"), "in the image numbers\n");
    assert_eq!(output("rota submit batch.sh"), "in the image numbers\n");
    assert_eq!(sh(&lab, &format!("srun -Q -n2 {options} cat set")).ok(), "numbers\nnumbers\n");
    let step = format!("sbatch --parsable --wrap 'srun {options} only-there'");
    assert_eq!(output(&step), "in the image\n");
}

#[test]
#[ignore = "it needs Apptainer"]
fn a_job_in_an_image_gets_each_signal_once_and_leaves_nothing() {
    let lab = Cluster::with(2, "");
    let _registry = make_images(&lab);
    let script = "trap 'echo usr1 >> heard' USR1; trap 'echo term >> heard' TERM; \
                  sleep 600 & echo $! > pid; while :; do sleep 0.05; done";
    lab.write("user/job.sh", format!("#!/bin/sh\n{script}\n"));
    for (job, node) in [(1, "ws1"), (2, "ws2")] {
        sh(&lab, &format!("rm -f pid heard; rota submit -w {node} -G1 --image ../root job.sh"))
            .ok();
        let pid = lab.await_line("user/pid").parse().unwrap();
        assert_eq!(sh(&lab, &format!("rota exec {job} -- only-there")).ok(), "in the image\n");
        sh(&lab, &format!("scancel -b -s USR1 {job}")).ok();
        lab.await_line("user/heard");
        lab.ok(&format!("cancel {job}"));
        lab.await_state(job, "cancelled");
        assert_eq!((&*lab.read("user/heard"), is_alive(pid)), ("usr1\nterm\n", false));
    }
}

#[test]
#[ignore = "it needs Apptainer"]
fn an_image_is_pulled_once_for_a_sweep_while_others_have_the_cards() {
    let lab = Cluster::with(2, "");
    let (_registry, address) = make_images(&lab);
    lab.write("registry.gate", "");
    let image = format!("{address}#lab/tools:1");
    sh(&lab, &format!("rota submit -G2 --image {image} --grid n=1,2,3,4,5,6 -- tool {{n}}")).ok();
    lab.await_line("registry.log");
    until("both nodes wait for it", || why(&lab, 1).matches("pulling the image").count() == 2);
    lab.ok("run --immediate --nodes 2 --gpus 4 -- true");
    lab.open("registry.gate");
    lab.ok("wait 1");
    assert_eq!(lab.read("registry.log"), "layer\n");
    assert_eq!(lab.show(6)["runs"].as_array().unwrap().len(), 1);
    let both = format!("rota run --nodes 2 --image docker://{address}/lab/tools:1 -- tool");
    assert!(sh(&lab, &both).ok().contains("in the image"));

    for nodes in [1, 2] {
        let missing = format!("rota run -N{nodes} -G2 --image {address}/lab/none:1 -- tool");
        sh(&lab, &missing).fails(1, "manifest unknown");
    }
    assert_eq!(lab.column("state"), ["free"; 4]);
}

#[test]
fn a_node_without_apptainer_is_passed_over_until_it_has_one() {
    let mut lab = Cluster::idle(2, &format!("{}:7682", cluster::own_loopback()), "");
    lab.node_env = vec![("PATH", lab.path("tools").into())];
    lab.start();
    lab.join("ws2", "");
    lab.write("root/bin/sh", "");
    let job = lab.submit("-w ws2 -G1 --image root -- only-there");
    until("why says so", || why(&lab, job).contains("it has no Apptainer"));
    assert_eq!(lab.column("state"), ["free"; 4]);
    lab.write("stand-in", "#!/bin/sh\necho \"$@\"\n");
    fs::set_permissions(lab.path("stand-in"), fs::Permissions::from_mode(0o755)).unwrap();
    fs::create_dir(lab.path("tools")).unwrap();
    lab.install(lab.path("stand-in"), "tools/apptainer");
    lab.ok(&format!("wait {job}"));
    let words = lab.ok(&format!("logs {job}"));
    assert!(words.contains(" --nv ") && words.ends_with("/root only-there\n"), "{words}");
}

#[test]
fn a_bad_image_or_mount_is_refused_with_its_cause() {
    let lab = Lab::workstation();
    lab.write("root/bin/sh", "");
    lab.write("notes.txt", "words");
    for (options, cause) in [
        ("--image gone.sif", "cannot read the image"),
        ("--image notes.txt", "is no image; make one with"),
        ("--image ./home", "since it has no bin"),
        ("--image https://host/a", "is no image; name a SIF file"),
        ("--mount root", "name an image too"),
        ("--image root --mount root --mount gone", "cannot mount"),
        ("--image root --mount root:relative", "is no mount"),
        ("--image root --mount root:/", "would hide the image"),
    ] {
        lab.run(&format!("submit {options} -- true")).fails(1, cause);
    }
    let job = lab.submit("--hold --image ubuntu:24.04 -- true");
    assert_eq!(lab.show(job)["options"]["image"], "docker://ubuntu:24.04");
    lab.run(&format!("update {job} --image debian")).fails(1, "cannot be changed");
}
