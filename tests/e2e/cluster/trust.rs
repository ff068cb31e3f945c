use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rota_tests::cluster::Cluster;
use rota_tests::*;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, Error, SignatureScheme, StreamOwned,
};

#[derive(Debug)]
struct AnyServer;

impl ServerCertVerifier for AnyServer {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ECDSA_NISTP256_SHA256]
    }
}

/// Sends these bytes inside TLS, as a node of our own making.
#[allow(deprecated, reason = "ring is the provider that Rota uses")]
fn dial(lab: &Cluster, bytes: &[u8]) -> StreamOwned<ClientConnection, TcpStream> {
    let config = ClientConfig::builder()
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(AnyServer))
        .with_no_client_auth();
    let connection = ClientConnection::new(config.into(), "rota".try_into().unwrap()).unwrap();
    let mut stream = StreamOwned::new(connection, TcpStream::connect(&lab.address).unwrap());
    stream.write_all(bytes).unwrap();
    stream
}

fn answer(mut stream: impl Read) -> String {
    let mut bytes = Vec::new();
    let _ = stream.read_to_end(&mut bytes);
    String::from_utf8_lossy(&bytes).into()
}

fn framed(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_le_bytes(), body].concat()
}

/// Version 1, and ws2's greeting with its real key.
fn as_ws2(lab: &Cluster, purpose: &[u8]) -> Vec<u8> {
    let key: Vec<u8> = serde_json::from_value(
        serde_json::from_str::<Value>(&lab.read("ws2/membership.json")).unwrap()["key"].take(),
    )
    .unwrap();
    [framed(&[1]), framed(&[b"\x03ws2", &key[..], purpose].concat())].concat()
}

#[test]
fn a_token_works_once_in_time_and_with_its_own_server() {
    let (mut lab, other) = (Cluster::with(1, ""), Cluster::with(1, ""));
    let (token, twin, expired) =
        (lab.token("ws2"), lab.token("ws2"), lab.token("ws3 --expires 0s"));
    lab.start_node("ws2", &format!("--join {token}"));
    lab.await_node("ws2", "up");
    assert_eq!(lab.node("ws2")["cpus"], std::thread::available_parallelism().unwrap().get());
    let withdrawn = lab.token("ws4");
    lab.ok("node remove ws4");
    for (options, saying) in [
        (token.clone(), "has been used"),
        (twin, "there is a node ws2 already"),
        (expired, "has expired"),
        (withdrawn, "does not know this token"),
        (token[..token.len() - 5].into(), "damaged or cut short"),
        ("hello".into(), "not a token"),
        (
            format!("{} --server {}", other.token("ws5"), lab.address),
            "its certificate is not our server's",
        ),
    ] {
        Output::of(&mut lab.command_on("new", &format!("node --join {options}"))).fails(1, saying);
    }
    Output::of(&mut lab.command_on("new", "node")).fails(1, "has joined no server");
    ["ws1", "ws2"]
        .into_iter()
        .for_each(|name| lab.run(&format!("invite {name}")).fails(1, "already"));
    Lab::workstation().run("invite ws2").fails(1, "listen = ");
    lab.kill_node("ws2");
    lab.start_node("ws2", &format!("--join {token}"));
    lab.await_node("ws2", "up");
}

#[test]
fn a_copy_of_a_node_is_kept_out_and_a_removed_one_stays_out() {
    let mut lab = Cluster::with(2, "");
    let job = lab.gated("--constraint ws2", "gate");
    let process = lab.at_gate("gate");
    lab.write("copy/membership.json", lab.read("ws2/membership.json"));
    lab.start_node("copy", "");
    until("the copy is refused", || {
        lab.read("copy.log").contains("another machine is connected as ws2")
    });
    lab.kill_node("copy");
    lab.run("node remove ws2").fails(1, "--force");
    lab.ok("node remove ws2 --force");
    assert_eq!(lab.await_exit("ws2"), Some(1));
    assert!(lab.show(job)["state"] == "node_fail" && !is_alive(process));
    Output::of(&mut lab.command_on("ws2", "node")).fails(1, "an admin has removed this node, ws2,");
    lab.join("ws2", "");
}

#[test]
fn strangers_and_nonsense_are_turned_away_while_the_others_are_served() {
    let mut lab = Cluster::with(2, "");
    let stalled: Vec<TcpStream> =
        (0..600).map(|_| TcpStream::connect(&lab.address).unwrap()).collect();
    (&stalled[599]).write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    let _half_said = dial(&lab, &[9, 0]);
    for (bytes, saying) in [
        (framed(&[9]), "speaks version 9 of the protocol"),
        (framed(&[0]), "upgrade the node"),
        (vec![255; 4], "is too large"),
        ([framed(&[1]), framed(&[255; 40])].concat(), "is garbled"),
        (
            [framed(&[1]), framed(&[b"\x03ws2", &[7; 32][..], b"\x01\x01b"].concat())].concat(),
            "does not know this key",
        ),
    ] {
        assert!(answer(dial(&lab, &bytes)).contains(saying), "{saying}");
    }
    lab.kill_node("ws2");
    lab.start_node("ws2", "");
    lab.ok("run --constraint ws2 -- true");
    assert_eq!(answer(&stalled[0]), "");
}

#[test]
fn a_node_cannot_report_on_anothers_job() {
    let mut lab = Cluster::with(2, "");
    let job = lab.gated("--constraint ws1", "gate");
    lab.kill_node("ws2");
    lab.await_node("ws2", "silent");
    // It is here with no runs; run 0 of job 1 has exited with 0; and then nonsense.
    let reports = [
        framed(&[1, 0, 1, 1, 0, 0, 0, 0]),
        framed(&[1, 1, job as u8, 0, 0, 0, 0]),
        framed(&[1, 99]),
    ];
    answer(dial(&lab, &[as_ws2(&lab, b"\x01\x01b"), reports.concat()].concat()));
    until("the server has read it all", || {
        lab.read("server.log").contains("ws2 is silent: a message is garbled")
    });
    assert_eq!(lab.show(job)["state"], "running");
}

#[test]
fn a_node_speaks_for_no_system_account_and_carries_no_rank_unless_trusted() {
    if !has_root() {
        return;
    }
    let lab = Cluster::with(3, "admins = ['61501']");
    let job = lab.submit("--hold -- true");
    Output::of(&mut lab.command_on("ws2", "submit -- true")).fails(1, "does not speak for root");
    assert!(
        !Output::of(&mut lab.command_on("ws2", &format!("show {job}"))).ok().contains("Command")
    );
    for line in [format!("cancel {job}"), "drain ws1".into(), "invite ws9".into(), "export".into()]
    {
        lab.run_on("ws2", &line).fails(1, "a node with `trusted = true`");
    }
    // A node that lies about root's uid asks to reload.
    let forged = [as_ws2(&lab, b"\x02\x04root\x7f\x7f\x00"), framed(b"rota\x01"), framed(&[1])];
    assert!(answer(dial(&lab, &forged.concat())).contains("does not speak for root"));

    let rules = lab
        .read("home/rota.toml")
        .replace("features = 'ws2'", "trusted = true")
        .replace("features = 'ws3'", "features = 'ws3', users = ['ann']");
    lab.write("home/rota.toml", rules);
    lab.ok("config reload");
    lab.run_on("ws2", &format!("cancel {job}")).ok();
    lab.run_on("ws3", "submit -- true").fails(1, "not among the `users` of ws3");
    lab.run("submit --constraint ws3 -- true").fails(1, "runs only the jobs of its `users`");
}
