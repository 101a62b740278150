//! A peer's death is noticed, and harms no other comm.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use overhand_tests::peer::{Carrier, Peer, Rig};
use overhand_tests::process::{Signal, descriptors};
use overhand_tests::{HANG, on_every_carrier, scale, wait_until};

use crate::greeting::raw;

on_every_carrier!(
    a_peer_killed_in_mid_transfer_is_lost_and_others_carry_on,
    a_killed_or_stopped_sender_blocks_nobody_else
);

fn a_peer_killed_in_mid_transfer_is_lost_and_others_carry_on(rig: &Rig) {
    kill_in_mid_transfer(rig, 64 << 20);
}

/// Kills senders and receivers in turn.
fn kill_in_mid_transfer(rig: &Rig, len: usize) {
    let (mut survivor, mut third) = (rig.peer(""), rig.peer(""));
    rig.join(&mut third, &mut survivor, "other");
    for round in 0..scale(2, 20) {
        let mut victim = rig.peer("");
        rig.join(&mut victim, &mut survivor, "c");
        if round % 2 == 0 {
            victim.ok(&format!("stream c {len}"));
            survivor.ok("receive c");
            survivor.begin("drain c");
        } else {
            survivor.begin(&format!("flood c {len}"));
            victim.ok("receive c");
            victim.ok("sink c");
        }
        drop(victim);
        let died = Instant::now();
        let error = survivor.answer().unwrap_err();
        assert!(
            error.starts_with("PeerLost") && died.elapsed() < Duration::from_secs(2),
            "{error} after {:?}",
            died.elapsed()
        );
        third.ok("send other 3000000");
        survivor.ok("receive other");
    }
    survivor.exit_cleanly();
}

fn a_killed_or_stopped_sender_blocks_nobody_else(rig: &Rig) {
    let (mut receiver, mut third) = (rig.peer(""), rig.peer(""));
    rig.join(&mut third, &mut receiver, "other");
    let mut random = fastrand::Rng::with_seed(3);
    for round in 0..scale(20, 200) {
        let mut victim = rig.peer("");
        rig.join(&mut victim, &mut receiver, "c");
        victim.ok(&format!("stream c {}", random.choice([8, 8000, 1 << 20]).unwrap()));
        (0..random.usize(1..20)).for_each(|_| drop(receiver.ok("receive c")));
        receiver.ok("sink c");
        victim.process.signal(if round % 2 == 0 { Signal::KILL } else { Signal::STOP });
        for len in ["8", "1000000"] {
            third.ok(&format!("send other {len}"));
            assert_eq!(receiver.ok("receive other"), len, "round {round}");
        }
    }
}

/// Sites set these for other programs. Each changes what UCX does when it aborts a transfer.
#[test]
#[cfg_attr(not(feature = "ucx"), ignore = "built without UCX")]
fn a_peer_killed_in_mid_transfer_is_lost_whatever_the_sites_settings() {
    let settings = [
        ("UCX_MEM_MMAP_HOOK_MODE", "reloc"),
        ("UCX_MEM_EVENTS", "n"),
        ("UCX_RNDV_THRESH", "1"),
        ("UCX_RNDV_SCHEME", "put_zcopy"),
        ("UCX_PROTO_ENABLE", "n"),
    ];
    for (name, value) in settings {
        for mut rig in [Carrier::SharedMemory, Carrier::UcxTcp].map(Rig::new) {
            eprintln!("{name}={value} on {:?}", rig.carrier);
            rig.variables.push((name, value.to_owned()));
            kill_in_mid_transfer(&rig, 4 << 20);
        }
    }
}

#[test]
#[cfg_attr(not(feature = "ucx"), ignore = "built without UCX")]
fn a_peer_killed_in_the_handshake_over_shared_memory() {
    kill_at_every_step_of_the_handshake(&Rig::new(Carrier::SharedMemory));
}

#[test]
#[cfg_attr(not(feature = "ucx"), ignore = "built without UCX")]
fn a_peer_killed_in_the_handshake_over_ucx_tcp() {
    kill_at_every_step_of_the_handshake(&Rig::new(Carrier::UcxTcp));
}

fn kill_at_every_step_of_the_handshake(rig: &Rig) {
    let mut survivor = rig.peer("--max-shm-comms 100");
    let (address, pid) = (survivor.listen(), survivor.process.pid());
    let sockets = || descriptors(pid).iter().filter(|what| what.starts_with("socket:")).count();
    let idle_sockets = sockets();
    for round in 0..scale(2, 20) {
        // With another comm on the network, the UCX worker outlives the failed handshakes.
        let mut third = (round % 2 == 1).then(|| rig.peer(""));
        if let Some(third) = &mut third {
            rig.join(&mut survivor, third, "other");
        }
        // The offer, the seat, the address, the endpoint and the first probe.
        for step in 2..7 {
            for signal in [Signal::KILL, Signal::STOP] {
                fail_in_the_handshake(rig.peer(""), &address, step, signal);
            }
        }
        if let Some(mut third) = third {
            third.ok("send other 3000000");
            survivor.ok("receive other");
            survivor.ok("drop other");
        }
        wait_until("the survivor to let go of its UCX workers", || {
            assert!(!survivor.process.has_ended(), "the survivor died in round {round}");
            sockets() == idle_sockets
        });
    }
    rig.join(&mut survivor, &mut rig.peer(""), "c");
    survivor.begin("exit");
    assert_eq!(survivor.process.finish().code, Some(0));
}

/// Relays a handshake, and signals the victim once it has sent its record of this step. The
/// survivor does the whole of the next step before it sees the socket end.
fn fail_in_the_handshake(mut victim: Peer, survivor: &str, step: usize, signal: Signal) {
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    victim.begin(&format!("connect c ucx://{}", relay.local_addr().unwrap()));
    let (mut to_victim, mut to_survivor) = (relay.accept().unwrap().0, raw(survivor));
    to_victim.set_read_timeout(Some(HANG)).unwrap();
    for _ in 0..step {
        to_survivor.write_all(&read_record(&mut to_victim)).unwrap();
        to_victim.write_all(&read_record(&mut to_survivor)).unwrap();
    }
    let last_words = read_record(&mut to_victim);
    victim.process.signal(signal);
    to_survivor.write_all(&last_words).unwrap();
    read_record(&mut to_survivor);
    // A survivor whose step has failed starts a comm on the socket, which is silent until this end.
    let _ = to_survivor.shutdown(Shutdown::Write);
    let _ = to_survivor.read(&mut [0]);
}

fn read_record(socket: &mut TcpStream) -> Vec<u8> {
    let mut record = vec![0; 24];
    socket.read_exact(&mut record).unwrap();
    let body_bytes = u32::from_le_bytes(record[12..16].try_into().unwrap());
    socket.take(body_bytes.into()).read_to_end(&mut record).unwrap();
    record
}
