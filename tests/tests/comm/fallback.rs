//! When UCX cannot work, a comm goes on as TCP and says why, or fails under `--no-fallback`.

use overhand_tests::peer::{Carrier, Peer, Rig};
use overhand_tests::process::Signal;
use overhand_tests::skip;

/// Connects in both directions, twice, and checks the reason, the one warning and the refusal.
pub fn assert_falls_back(rig: &Rig, broken: impl Fn(&str) -> Peer, reason: &str) {
    let (mut a, mut b) = (broken(""), rig.peer(""));
    for round in 0..4 {
        let (from, to) = if round % 2 == 0 { (&mut a, &mut b) } else { (&mut b, &mut a) };
        for answer in [from.ok(&format!("connect c {}", to.listen())), to.ok("accept c")] {
            assert!(answer.starts_with("tcp ") && answer.contains(reason), "{answer}");
        }
        from.ok("send c 2000000");
        assert_eq!(to.ok("receive c"), "2000000");
    }
    for peer in [&a, &b] {
        assert_eq!(
            peer.process.log().matches("warning: using TCP instead of UCX").count(),
            1,
            "{}",
            peer.process.log()
        );
    }
    for (mut from, mut to) in
        [(broken("--no-fallback"), rig.peer("")), (broken(""), rig.peer("--no-fallback"))]
    {
        let error = from.ask(&format!("connect c {}", to.listen())).unwrap_err();
        assert!(
            error.starts_with("Refused")
                && error.contains("--no-fallback")
                && error.contains(reason),
            "{error}"
        );
    }
}

#[test]
fn with_no_library_on_one_side() {
    let rig = Rig::new(Carrier::SharedMemory);
    assert_falls_back(
        &rig,
        |flags| rig.peer_with(flags, &[("OVERHAND_UCX_LIB", "/no/libucp.so")]),
        "/no/libucp.so",
    );
}

#[test]
fn with_an_unusable_choice_of_transports() {
    let rig = Rig::new(Carrier::SharedMemory);
    assert_falls_back(&rig, |flags| rig.peer_with(flags, &[("UCX_TLS", "nonsense")]), "nonsense");
}

#[test]
fn with_a_full_dev_shm() {
    let rig = Rig::new(Carrier::SharedMemory);
    if !std::process::Command::new("unshare")
        .args(["--mount", "true"])
        .output()
        .is_ok_and(|ran| ran.status.success())
    {
        return skip("it needs the right to make a mount namespace");
    }
    let broken = |flags: &str| {
        let script = "mount -t tmpfs -o size=4k none /dev/shm && head -c 4096 /dev/zero > /dev/shm/full && exec \"$@\"";
        let mut command = rig.sandbox.command("/usr/bin/env");
        command
            .args(["unshare", "--mount", "sh", "-c", script, "sh"])
            .arg(rig.command("comm-peer", "").get_program());
        rig.adopt(command.args(flags.split_whitespace()))
    };
    assert_falls_back(&rig, broken, "/dev/shm");
}

#[test]
fn with_no_descriptors_to_spare() {
    let rig = Rig::new(Carrier::SharedMemory);
    let broken = |flags: &str| {
        let mut command = rig.sandbox.command("/usr/bin/env");
        command
            .args(["sh", "-c", "ulimit -n 24 && exec \"$@\"", "sh"])
            .arg(rig.command("comm-peer", "").get_program());
        rig.adopt(command.args(flags.split_whitespace()))
    };
    assert_falls_back(&rig, broken, "ulimit -n");
}

#[test]
fn with_a_peer_that_uses_tcp_which_never_loads_ucx() {
    let rig = Rig::new(Carrier::SharedMemory);
    let (mut plain, mut other) = (rig.peer(""), rig.peer(""));
    let address = plain.ok("listen tcp://127.0.0.1:0").replace("tcp:", "ucx:");
    assert_eq!(other.ok(&format!("connect c {address}")), "tcp the peer uses tcp://");
    assert_eq!(plain.ok("accept c"), "tcp");
    assert!(
        rig.peer("--no-fallback")
            .ask(&format!("connect c {address}"))
            .unwrap_err()
            .contains("--no-fallback")
    );
    assert!(
        !std::fs::read_to_string(format!("/proc/{}/maps", plain.process.pid()))
            .unwrap()
            .contains("libuc")
    );
}

#[test]
fn past_the_limit_of_shared_memory_comms_until_one_has_ended() {
    let rig = Rig::new(Carrier::SharedMemory);
    let (mut a, mut b) = (rig.peer(""), rig.peer(""));
    (0..16).for_each(|name| rig.join(&mut a, &mut b, &name.to_string()));
    let address = b.listen();
    assert!(
        a.ok(&format!("connect c {address}")).starts_with("tcp the process is at its limit of 16")
    );
    b.ok("accept c");
    a.ok("drop 0");
    overhand_tests::wait_until("a place to be free", || {
        a.ok(&format!("connect c {address}"));
        b.ok("accept c").starts_with("ucx/")
    });
}

#[test]
fn ucx_leaves_signals_and_standard_output_alone() {
    let rig = Rig::new(Carrier::SharedMemory);
    let (mut a, mut b) = (rig.peer_with("", &[("UCX_LOG_LEVEL", "info")]), rig.peer(""));
    rig.join(&mut a, &mut b, "c");
    a.process.wait_for_log("info: UCX: ");
    a.process.signal(Signal::HUP);
    let ended = a.process.finish();
    assert_eq!((ended.code, ended.stdout.as_str()), (None, ""));
}
