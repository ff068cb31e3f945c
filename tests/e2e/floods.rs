//! One user meets a limit, and another is served meanwhile.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rota_tests::cluster::Cluster;
use rota_tests::*;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const HELLO: &[u8] = b"\x05\0\0\0rota\x01";

fn allow_many_files() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
}

#[test]
fn idle_connections_meet_a_limit() {
    let Some(lab) = Lab::shared(WORKSTATION) else { return };
    allow_many_files();
    let connect = |_| UnixStream::connect(lab.path("home/rota.sock")).unwrap();
    let idle: Vec<_> = (0..2010).map(connect).collect();
    lab.run("queue").fails(1, "you have 2000 commands waiting");
    lab.run_as("ann", "run -- true").ok();
    drop(idle);
    until("there is room again", || lab.run("queue").code == 0);
}

#[test]
fn half_sent_requests_take_bounded_memory() {
    let Some(lab) = Lab::shared(WORKSTATION) else { return };
    let most_of_a_frame = [HELLO, &(16u32 << 20).to_le_bytes(), &vec![0; 15 << 20]].concat();
    let send = |patience| {
        let mut client = UnixStream::connect(lab.path("home/rota.sock")).unwrap();
        client.set_write_timeout(patience).unwrap();
        (client.write_all(&most_of_a_frame).is_ok(), client)
    };
    let taken = [send(None), send(None)];
    assert!(taken.iter().all(|(is_read, _)| *is_read));
    assert!(!send(Some(Duration::from_millis(500))).0);
    lab.write("large.sh", "#".repeat(1 << 20));
    lab.submit_as("ann", "--hold ../large.sh");
    drop(taken);
    lab.submit("--hold large.sh");
}

#[test]
fn a_user_has_one_limit_on_all_nodes_together() {
    if !has_root() {
        return;
    }
    allow_many_files();
    let cluster = Cluster::with(3, "");
    let held = cluster.submit("--hold -- true");
    // Query::Watch, which is answered at once and then stays open.
    let watch = [HELLO, &[4, 0, 0, 0, 6, 5, held as u8, 0]].concat();
    let watchers: Vec<UnixStream> = (0..2000)
        .map(|nth| {
            let mut client =
                UnixStream::connect(cluster.path(&format!("ws{}/rota.sock", 2 + nth % 2))).unwrap();
            client.write_all(&watch).unwrap();
            client.read_exact(&mut [0; HELLO.len() + 4]).unwrap();
            client
        })
        .collect();
    Output::of(&mut cluster.command_on("ws2", "queue")).fails(1, "you have 2000 commands waiting");
    cluster.run_on("ws2", "queue").ok();
    drop(watchers);
}

#[test]
fn one_users_scripts_cannot_fill_the_disk() {
    let Some(mut lab) = Lab::shared(WORKSTATION) else { return };
    lab.kill_server();
    lab.server_prefix[4].insert_str(0, "mount -t tmpfs -o size=32m,mode=711 tmpfs home/state && ");
    lab.start();
    let submit = |user, nth| {
        lab.write("large.sh", format!("# {nth}\n{}", "#".repeat(1 << 20)));
        lab.run_as(user, "submit --hold ../large.sh")
    };
    let refusal = (0..20).map(|nth| submit("ann", nth)).find(|answer| answer.code != 0).unwrap();
    refusal.fails(1, "a tenth of the server's free disk");
    submit("bo", 99).ok();
    lab.run_as("bo", "run -- true").ok();
}
