//! The token, TLS, and which ports are open.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use futures_lite::{future, io};
use overhand_comm::handshake::Side;
use overhand_tests::cluster::Cluster;
use overhand_tests::peer::{Carrier, Rig};
use overhand_tests::process::{TOKEN, socket_addresses};
use overhand_tests::{certificates, on_every_carrier};

use crate::greeting::{VERSION, answer, raw, record};

on_every_carrier!(a_wrong_token_is_refused_at_once, a_cluster_on_loopback_opens_no_other_port);

fn a_wrong_token_is_refused_at_once(rig: &Rig) {
    let cluster = Cluster::with_workers(rig, 1);
    let worker = cluster.status()["workers"][0]["address"].as_str().unwrap().to_owned();
    for args in [
        format!("shutdown --scheduler {} --connect-timeout 1h", cluster.address),
        format!("doctor {worker}"),
        format!("worker {}", cluster.address),
    ] {
        let ended = rig
            .sandbox
            .spawn(rig.command("overhand", &args).env("OVERHAND_TOKEN", "another secret"))
            .finish();
        assert!(
            ended.code == Some(1) && ended.stderr.contains("the cluster tokens differ"),
            "{ended:?}"
        );
        assert!(!ended.stderr.contains("another secret"));
    }
    assert_eq!(cluster.status()["workers"].as_array().unwrap().len(), 1);
    assert!(
        cluster
            .shut_down()
            .iter()
            .all(|ended| ended.stderr.contains("tokens differ") && !ended.stderr.contains(TOKEN))
    );
}

fn a_cluster_on_loopback_opens_no_other_port(rig: &Rig) {
    overhand_tests::sample::write(&rig.sandbox.path("in"), 2, 100);
    let cluster = Cluster::with_workers(rig, 2);
    cluster.run("shuffle in --on customer --partitions 4 --output out").assert_clean();
    for process in cluster.workers.iter().chain([&cluster.scheduler]) {
        let addresses = socket_addresses(process.pid(), false);
        let on_loopback = |address: &String| {
            address.starts_with("0100007F:") || address.starts_with(&format!("{:024}01000000:", 0))
        };
        assert!(addresses.len() >= 3 && addresses.iter().all(on_loopback), "{addresses:?}");
        // UCX's own ports have no token, so shared memory must open none.
        let listening = socket_addresses(process.pid(), true);
        let dashboard = usize::from(process.pid() == cluster.scheduler.pid());
        assert_eq!(
            listening.len(),
            1 + dashboard + usize::from(rig.carrier == Carrier::UcxTcp),
            "{listening:?}"
        );
    }
}

#[test]
fn a_stranger_gets_a_challenge_and_a_refusal_and_nothing_else() {
    let rig = Rig::new(Carrier::SharedMemory);
    let mut listener = rig.peer("");
    let mut socket = raw(&listener.listen());
    socket
        .write_all(&[record(VERSION, 2, &[1; 32]), record(VERSION, 3, &[2; 100])].concat())
        .unwrap();
    std::io::Read::read_exact(&mut socket, &mut [0; 24 + 32 + 24]).unwrap();
    assert_eq!(
        answer(socket),
        "the cluster tokens differ; give every process the same --token-file or OVERHAND_TOKEN"
    );
    assert!(
        !std::fs::read_to_string(format!("/proc/{}/maps", listener.process.pid()))
            .unwrap()
            .contains("libuc")
    );
}

#[cfg(feature = "ucx")]
#[test]
fn without_rdma_ucx_leaves_the_c_library_as_it_is() {
    if std::fs::read_dir("/sys/class/infiniband").is_ok_and(|all| all.count() > 0) {
        return overhand_tests::skip("this machine has RDMA devices, which need UCX's hooks");
    }
    let rig = Rig::new(Carrier::SharedMemory);
    let (mut peer, mut other) = (rig.peer(""), rig.peer(""));
    rig.join(&mut peer, &mut other, "c");
    let maps = std::fs::read_to_string(format!("/proc/{}/smaps", peer.process.pid())).unwrap();
    let mut mapping = "";
    let copied = Vec::from_iter(maps.lines().filter_map(|line| {
        if line.contains(" /") || line.contains("p 0") {
            mapping = line;
        }
        line.strip_prefix("Anonymous:")
            .filter(|_| mapping.contains("r-xp") && mapping.contains("/libc.so"))
    }));
    assert!(!copied.is_empty() && copied.iter().all(|size| size.trim() == "0 kB"), "{copied:?}");
}

#[test]
fn processes_that_start_together_agree_on_a_new_private_token() {
    let rig = Rig::new(Carrier::Tcp);
    let mut peers = Vec::from_iter(
        (0..16).map(|_| rig.adopt(rig.command("comm-peer", "").env_remove("OVERHAND_TOKEN"))),
    );
    let mut first = peers.remove(0);
    peers.iter_mut().for_each(|peer| rig.join(peer, &mut first, "c"));
    let path = rig.sandbox.path(".config/overhand/token");
    assert_eq!(
        (
            path.metadata().unwrap().permissions().mode() & 0o777,
            rig.sandbox.list(".config/overhand").len()
        ),
        (0o600, 1)
    );
    // The flag wins over the variable, and the variable over the default file.
    rig.join(&mut rig.peer("--token-file .config/overhand/token"), &mut first, "c");
    assert!(
        rig.peer("")
            .ask(&format!("connect c {}", first.listen()))
            .unwrap_err()
            .contains("tokens differ")
    );
}

#[test]
fn a_local_clusters_token_is_on_no_command_line() {
    let sandbox = Rig::new(Carrier::Tcp).sandbox;
    overhand_tests::sample::write(&sandbox.path("in"), 1, 10);
    let _held = sandbox.spawn(
        &mut sandbox.overhand("shuffle in --on row --output out --workers 1 --wait-for-workers 2"),
    );
    let pids = overhand_tests::wait_for("the cluster", || {
        Some(sandbox.processes()).filter(|pids| pids.len() == 4)
    });
    let read =
        |pid: &u32, what: &str| std::fs::read_to_string(format!("/proc/{pid}/{what}")).unwrap();
    for environment in pids.iter().map(|pid| read(pid, "environ")) {
        let token = environment
            .split('\0')
            .find_map(|variable| variable.strip_prefix("OVERHAND_TOKEN="))
            .unwrap();
        assert!(pids.iter().all(|pid| !read(pid, "cmdline").contains(token)));
    }
}

#[test]
fn tls_refuses_other_authorities_and_plain_peers() {
    let (rig, plain) = (Rig::new(Carrier::Tls), Rig::new(Carrier::Tcp));
    let (mut secure, mut open) = (rig.peer(""), plain.peer(""));
    let (secure_address, open_address) = (secure.listen(), open.listen());
    let foreign = certificates::flags(&plain.sandbox.path("logs"), "foreign");
    let trusted_authority = rig.command("comm-peer", "").get_args().next().unwrap().to_owned();
    let mut strangers = [
        plain.adopt(plain.command("comm-peer", "").args(&foreign)),
        plain.adopt(plain.command("comm-peer", "").arg(trusted_authority).args(&foreign[1..])),
    ];
    for stranger in &mut strangers {
        let error = stranger.ask(&format!("connect c {secure_address}")).unwrap_err();
        assert!(error.starts_with("Refused") && error.contains("TLS failed"), "{error}");
    }
    assert!(
        open.ask(&format!("connect c {}", secure_address.replace("tls:", "tcp:")))
            .unwrap_err()
            .contains("use tls:// on both")
    );
    assert!(
        secure
            .ask(&format!("connect c {}", open_address.replace("tcp:", "tls:")))
            .unwrap_err()
            .contains("use tls:// on both")
    );
    assert!(
        secure.ask(&format!("connect c {open_address}")).unwrap_err().contains("is not encrypted")
    );
    assert!(
        open.ask(&format!("connect c {secure_address}"))
            .unwrap_err()
            .contains("needs --tls-ca-file")
    );
}

#[test]
fn a_relay_with_a_certificate_and_no_token_cannot_pass_the_proofs_on() {
    let rig = Rig::new(Carrier::Tls);
    let (mut connector, mut listener) = (rig.peer(""), rig.peer(""));
    let target = listener.listen().replace("tls://", "").parse().unwrap();
    let relay = overhand_rt::TcpListener::from(std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    connector.begin(&format!("connect c tls://{}", relay.local_addr().unwrap()));
    let tls = rig.settings().tls.unwrap();
    let _relaying = overhand_rt::spawn(async move {
        let near = tls.secure(relay.accept().await.unwrap(), Side::Listener).await.unwrap();
        let far = overhand_rt::TcpStream::connect(target).await.unwrap();
        let far = tls.secure(far, Side::Connector).await.unwrap();
        let ((from_near, to_near), (from_far, to_far)) = (io::split(near), io::split(far));
        future::zip(io::copy(from_near, to_far), io::copy(from_far, to_near)).await
    });
    let error = connector.answer().unwrap_err();
    assert!(error.starts_with("Refused") && error.contains("something relays TLS"), "{error}");
    rig.join(&mut connector, &mut listener, "c");
}

#[cfg(feature = "ucx")]
#[test]
fn a_site_wide_list_of_devices_opens_none_for_shared_memory() {
    let mut rig = Rig::new(Carrier::SharedMemory);
    rig.variables.push(("UCX_NET_DEVICES", "lo".to_owned()));
    let (mut connector, mut listener) = (rig.peer(""), rig.peer(""));
    rig.join(&mut connector, &mut listener, "c");
    assert_eq!(socket_addresses(connector.process.pid(), true), [""; 0]);
}

#[test]
fn a_tls_cluster_has_no_worker_outside_tls() {
    let rig = Rig::new(Carrier::Tls);
    let cluster = Cluster::new(&rig, "");
    for flags in ["--protocol tcp", "--protocol ucx", "--contact-address tcp://127.0.0.1:1"] {
        let ended = rig
            .sandbox
            .spawn(&mut rig.command("overhand-worker", &format!("{} {flags}", cluster.address)))
            .finish();
        assert!(ended.code == Some(1) && ended.stderr.contains("is not encrypted"), "{ended:?}");
    }
}
