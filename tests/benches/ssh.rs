//! A copy of 1 GB through `ssh rota-JOB` to another node and back, beside plain ssh on loopback.
//! Every process runs on this machine, so all of Rota's hops share its cores.

use std::fs;
use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rota_tests::cluster::Cluster;
use rota_tests::measure::{megabytes, summary, time_ms};
use rota_tests::sshd::{Sshd, has_openssh};

const MEGABYTES: usize = 1000;
const ROUNDS: usize = 3;
const MAX_MEMORY_MB: f64 = 100.0;

struct Copy {
    seconds: f64,
    /// The peak memory of ssh's proxy, if it has one.
    proxy_mb: f64,
    answers_ms: Vec<f64>,
}

fn main() {
    if !has_openssh() {
        return;
    }
    let lab = Cluster::with(2, "");
    let _sshd = Sshd::start(&lab);
    lab.write("config", lab.ok("ssh-config"));
    let job = lab.gated("--constraint ws2", "gate");
    let supervisor = parent(lab.at_gate("gate"));
    let at_rest = summary((0..50).map(|_| time_ms(&mut lab.command("queue"))).collect());

    let (mut answers_ms, mut proxy_mb, mut shares) = (Vec::new(), 0f64, Vec::new());
    for (direction, is_upload) in [("to the job", true), ("from the job", false)] {
        let (mut plain, mut through) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            plain.push(copy(&lab, lab.command_of("ssh", "-F login lab"), is_upload).seconds);
            let one =
                copy(&lab, lab.command_of("ssh", &format!("-F config rota-{job}")), is_upload);
            through.push(one.seconds);
            answers_ms.extend(one.answers_ms);
            proxy_mb = proxy_mb.max(one.proxy_mb);
        }
        let [plain, through] = [plain, through].map(|times| MEGABYTES as f64 / summary(times).0);
        let share = through / plain * 100.0;
        println!(
            "1 GB {direction}: {through:.0} MB/s, or {share:.0}% of plain ssh's {plain:.0} MB/s"
        );
        shares.push(share);
    }
    let peaks = [
        ("server", megabytes(lab.server_pid(), "VmHWM")),
        ("node", megabytes(parent(parent(supervisor)), "VmHWM")),
        ("supervisor", megabytes(supervisor, "VmHWM")),
        ("proxy", proxy_mb),
    ];
    for (process, peak) in peaks {
        println!("the {process}'s peak memory: {peak:.0} MB");
    }
    for (when, (median, slow)) in [("at rest", at_rest), ("meanwhile", summary(answers_ms))] {
        println!("`rota queue` {when}: median {median:.1} ms, 95th percentile {slow:.1} ms");
    }
    assert!(shares.iter().all(|&share| share >= 50.0), "slower than half of plain ssh");
    assert!(peaks.iter().all(|&(_, peak)| peak < MAX_MEMORY_MB), "memory grows with the copy");
}

/// The far end waits for a last line, so that the proxy is still there to be measured.
fn copy(lab: &Cluster, mut ssh: Command, is_upload: bool) -> Copy {
    let size = MEGABYTES * 1_000_000;
    let script = if is_upload {
        format!("dd bs=128K count={size} iflag=count_bytes,fullblock of=/dev/null status=none")
    } else {
        format!("dd bs=128K count={size} iflag=count_bytes if=/dev/zero status=none")
    };
    ssh.arg(format!("echo; read go; {script} && echo && read end"));
    let mut ssh = ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) = (ssh.stdin.take().unwrap(), ssh.stdout.take().unwrap());
    output.read_exact(&mut [0]).unwrap();
    let copying = std::thread::spawn(move || {
        let (began, mut megabyte) = (Instant::now(), vec![0; 1_000_000]);
        input.write_all(b"\n").unwrap();
        for _ in 0..MEGABYTES {
            if is_upload { input.write_all(&megabyte) } else { output.read_exact(&mut megabyte) }
                .unwrap();
        }
        output.read_exact(&mut [0]).unwrap();
        (began.elapsed().as_secs_f64(), input)
    });
    let mut answers_ms = Vec::new();
    while !copying.is_finished() {
        answers_ms.push(time_ms(&mut lab.command("queue")));
        std::thread::sleep(Duration::from_millis(100));
    }
    let (seconds, mut input) = copying.join().unwrap();
    let proxy = fs::read_to_string(format!("/proc/{0}/task/{0}/children", ssh.id())).unwrap();
    let proxy_mb = proxy.trim().parse().map_or(0.0, |pid| megabytes(pid, "VmHWM"));
    input.write_all(b"\n").unwrap();
    assert!(ssh.wait().unwrap().success());
    Copy { seconds, proxy_mb, answers_ms }
}

fn parent(pid: u32) -> u32 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap().trim().parse().unwrap()
}
