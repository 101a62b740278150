//! Handshakes in a storm, and with peers that are not what they should be.

use std::io::{Read, Write};
use std::net::TcpStream;

use overhand_tests::peer::{Carrier, Rig};
use overhand_tests::process::wrapped;
use overhand_tests::{HANG, on_every_carrier, scale};

on_every_carrier!(
    every_comm_of_a_storm_works,
    a_silent_peer_is_dropped_and_holds_up_nobody,
    silent_sockets_cannot_take_every_place_from_a_real_peer,
    loopback_has_three_names
);

pub const VERSION: u16 = 2;

/// A socket to a listener, with nothing said yet.
pub fn raw(address: &str) -> TcpStream {
    let socket = TcpStream::connect(address.split_once("://").unwrap().1).unwrap();
    socket.set_read_timeout(Some(HANG)).unwrap();
    socket
}

/// All that the listener says until it hangs up.
pub fn answer(mut socket: TcpStream) -> String {
    let mut answer = Vec::new();
    socket.read_to_end(&mut answer).unwrap();
    String::from_utf8_lossy(&answer).into_owned()
}

/// A greeting's record, as `docs/comm.md` describes it.
pub fn record(version: u16, kind: u16, body: &[u8]) -> Vec<u8> {
    let sizes = [body.len() as u32, crc32fast::hash(body)].map(u32::to_le_bytes).concat();
    let head = [&b"OVERHAND"[..], &version.to_le_bytes(), &kind.to_le_bytes(), &sizes].concat();
    [&head[..], &crc32fast::hash(&head).to_le_bytes(), body].concat()
}

fn every_comm_of_a_storm_works(rig: &Rig) {
    let mut peers = Vec::from_iter((0..32).map(|_| rig.peer("")));
    let addresses = Vec::from_iter(peers.iter_mut().map(|peer| peer.listen()));
    let mut silent = Vec::new();
    for round in 0..scale(1, 20) {
        silent.push(raw(&addresses[0]));
        (0..)
            .zip(&mut peers)
            .for_each(|(own, peer)| peer.begin(&format!("storm {own} {}", addresses.join(" "))));
        let (mut damaged, mut greeting) = (raw(&addresses[0]), record(VERSION, 2, &[round; 32]));
        greeting[30] ^= 1;
        damaged.write_all(&greeting).unwrap();
        let paths = Vec::from_iter(peers.iter().map(|peer| peer.answer().unwrap())).join(" ");
        // Past their limit of shared-memory comms, processes stay on the socket.
        let carried =
            paths.split(' ').filter(|path| rig.carrier != Carrier::SharedMemory || *path != "tcp");
        assert!(carried.inspect(|path| rig.assert_carried(path)).count() > 0);
    }
    peers[0].process.wait_for_log(if rig.carrier == Carrier::Tls {
        "speaks TLS"
    } else {
        "damaged"
    });
    // Its deadline is the ordinary one, which only the long form waits out.
    peers[0].process.wait_for_log(scale("", "was silent"));
    for peer in &peers {
        let expected = ["shared-memory comms", "damaged", "speaks TLS", "was silent"];
        assert!(
            peer.process.log().lines().all(|line| expected.iter().any(|text| line.contains(text))),
            "{}",
            peer.process.log()
        );
    }
}

fn a_silent_peer_is_dropped_and_holds_up_nobody(rig: &Rig) {
    let (mut patient, mut hasty) =
        (rig.peer("--handshake-ms 1000000"), rig.peer("--handshake-ms 100"));
    let _silent = raw(&patient.listen());
    rig.join(&mut rig.peer(""), &mut patient, "c");
    assert_eq!(answer(raw(&hasty.listen())), "");
    hasty.process.wait_for_log("was silent");
}

fn silent_sockets_cannot_take_every_place_from_a_real_peer(rig: &Rig) {
    let flags = "--handshake-ms 1000000";
    let few_descriptors = ["prlimit", "--nofile=128"];
    for mut listener in [
        rig.peer(&format!("{flags} --pending-handshakes 8")),
        rig.adopt(&mut wrapped(&few_descriptors, &rig.command("comm-peer", flags))),
    ] {
        let address = listener.listen();
        let mut silent = Vec::from_iter((0..200).map(|_| raw(&address)));
        // Beginning a greeting earns a stranger nothing.
        for socket in &mut silent[190..] {
            socket.write_all(if rig.carrier == Carrier::Tls { b"\x16" } else { b"O" }).ok();
        }
        rig.join(&mut rig.peer(""), &mut listener, "c");
        assert_eq!(answer(silent.swap_remove(0)), "");
    }
}

fn loopback_has_three_names(rig: &Rig) {
    for host in ["127.0.0.1", "localhost", "[::1]"] {
        if host == "[::1]" && std::net::TcpListener::bind("[::1]:0").is_err() {
            return overhand_tests::skip("this machine has no IPv6 loopback");
        }
        let (mut a, mut b) = (rig.peer(""), rig.peer(""));
        let address = b.ok(&format!("listen {}://{host}:0", rig.scheme()));
        let port = address.rsplit_once(':').unwrap().1;
        rig.assert_carried(&a.ok(&format!("connect c {}://{host}:{port}", rig.scheme())));
        b.ok("accept c");
        a.ok("send c 2000000");
        assert_eq!(b.ok("receive c"), "2000000");
    }
}

#[test]
fn strangers_are_told_why_they_are_refused_and_the_listener_lives() {
    let rig = Rig::new(Carrier::Tcp);
    let mut listener = rig.peer("");
    let mut damaged = record(VERSION, 2, &[0; 32]);
    damaged[8] ^= 2;
    for (greeting, told, logged) in [
        (
            record(7, 2, &[0; 32]),
            "protocol version 7 cannot talk to version 2",
            "protocol version 7",
        ),
        (b"GET / HTTP/1.0\r\n\r\n".to_vec(), "HTTP/1.0 400", "speaks HTTP"),
        (
            b"SSH-2.0-OpenSSH_9.2\r\n".to_vec(),
            "does not speak Overhand's protocol",
            "does not speak",
        ),
        (damaged, "checksum is wrong", "damaged"),
        (
            record(VERSION, 2, &vec![0; 70_000])[..24].to_vec(),
            "past the limit of 65536",
            "70000 bytes",
        ),
    ] {
        let mut socket = raw(&listener.listen());
        socket.write_all(&greeting).unwrap();
        let answer = answer(socket);
        assert!(answer.contains(told), "{answer}");
        listener.process.wait_for_log(logged);
    }
    rig.join(&mut rig.peer(""), &mut listener, "c");
}

#[test]
fn past_its_limit_of_handshakes_a_listener_says_so_and_connectors_retry() {
    let rig = Rig::new(Carrier::Tcp);
    let (mut listener, mut connector) = (rig.peer("--pending-handshakes 2"), rig.peer(""));
    let address = listener.listen();
    // One comm waits in the listener's queue, and two more in their places.
    for name in ["a", "b", "c"] {
        connector.ok(&format!("connect {name} {address}"));
    }
    connector.begin(&format!("connect d {address}"));
    assert!(answer(raw(&address)).contains("limit of 2 unfinished handshakes"));
    listener.ok("accept a");
    assert_eq!(connector.answer().unwrap(), "tcp");
}

#[test]
fn a_connect_is_retried_until_its_deadline_and_gives_the_cause() {
    let rig = Rig::new(Carrier::Tcp);
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (mut connector, address) = (rig.peer("--patience-ms 2000"), server.local_addr().unwrap());
    connector.begin(&format!("connect c tcp://{address}"));
    // Each attempt is hung up on, so a third proves two retries.
    (0..3).for_each(|_| drop(server.accept().unwrap()));
    drop(server);
    let error = connector.answer().unwrap_err();
    assert!(error.starts_with("Unreachable") && error.contains("gave up after"), "{error}");
}
