//! Kills a peer while two endpoints connect over UCX's TCP, with each side's progress counted out.
//!
//! A hub makes progress when it likes, so a test of whole comms meets most of these orders only by chance.

use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use bytes::Bytes;

use crate::ffi::{Library, Sending, Worker};
use crate::profile::{Hardware, Profile, Reach};

/// Makes the test the victim, and says how often that makes progress.
const VICTIM_VARIABLE: &str = "OVERHAND_TEST_VICTIM_TURNS";
/// Which side gives way when both dial depends on their ports, which are random.
const REPEATS: usize = 4;
const HANG: Duration = Duration::from_secs(30);

#[test]
fn a_peer_killed_at_any_turn_of_the_wireup_fails_only_its_endpoint() {
    use_the_bundled_ucx_last();
    let profile = Profile::new(&Reach::Network("lo".to_owned()), &Hardware::default()).unwrap();
    let _gate = Library::enter();
    let new_worker = || Worker::new(profile.context().unwrap()).unwrap();
    if let Ok(turns) = env::var(VICTIM_VARIABLE) {
        return be_the_victim(new_worker(), turns.parse().unwrap());
    }
    for (victims_turns, survivors_turns) in (0..3).flat_map(|a| (0..3).map(move |b| (a, b))) {
        for _ in 0..REPEATS {
            let mut survivor = new_worker();
            let address = kill_a_peer_that_dials(&mut survivor, victims_turns);
            (0..survivors_turns).for_each(|_| _ = survivor.progress());
            expect_a_failure(survivor, &address);
        }
    }
}

/// A test's program does not lie beside Cargo's `build` folder, where others find the bundled UCX.
fn use_the_bundled_ucx_last() {
    let builds = env::current_exe().unwrap().parent().unwrap().with_file_name("build");
    let folders = builds.read_dir().unwrap().map(|build| build.unwrap().path().join("out/lib"));
    folders.filter(|folder| folder.join("libucp.so.0").exists()).for_each(crate::look_last_in);
}

/// Gives the address that the peer had.
fn kill_a_peer_that_dials(survivor: &mut Worker, turns: usize) -> Vec<u8> {
    let (mut socket, victims_end) = UnixStream::pair().unwrap();
    socket.set_read_timeout(Some(HANG)).unwrap();
    let mut victim = Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()])
        .env(VICTIM_VARIABLE, turns.to_string())
        .stdin(OwnedFd::from(victims_end))
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    write_address(&mut socket, survivor);
    let address = read_address(&mut socket);
    victim.kill().unwrap();
    victim.wait().unwrap();
    address
}

fn be_the_victim(mut worker: Worker, turns: usize) {
    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned().unwrap());
    worker.connect(&read_address(&mut socket)).unwrap();
    (0..turns).for_each(|_| _ = worker.progress());
    write_address(&mut socket, &mut worker);
    // Waits to be killed.
    let _ = socket.read(&mut [0]);
}

fn expect_a_failure(mut worker: Worker, address: &[u8]) {
    let Ok(endpoint) = worker.connect(address) else { return };
    let mut sending = Sending::default();
    // The send may fail at once, or later with its endpoint.
    let _ = worker.send(endpoint, 0, Bytes::from_static(b"probe").into(), &mut sending);
    let started = Instant::now();
    let failed = loop {
        assert!(started.elapsed() < HANG, "the endpoint of a dead peer has not failed");
        worker.progress();
        if let Some((failed, _)) = worker.take_failure() {
            break failed;
        }
    };
    assert_eq!(failed, endpoint);
    worker.abandon(sending, None);
}

fn write_address(socket: &mut UnixStream, worker: &mut Worker) {
    let address = worker.address().unwrap();
    socket.write_all(&address.len().to_le_bytes()).unwrap();
    socket.write_all(&address).unwrap();
}

fn read_address(socket: &mut UnixStream) -> Vec<u8> {
    let mut len = [0; size_of::<usize>()];
    socket.read_exact(&mut len).unwrap();
    let mut address = vec![0; usize::from_le_bytes(len)];
    socket.read_exact(&mut address).unwrap();
    address
}
