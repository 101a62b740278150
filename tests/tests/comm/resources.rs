//! Memory, descriptors and CPU time stay bounded.

use std::time::Duration;

use overhand_tests::cluster::Cluster;
use overhand_tests::peer::Rig;
use overhand_tests::process::{cpu_time, descriptors, memory, shared_segments};
use overhand_tests::{on_every_carrier, scale, wait_until};

on_every_carrier!(
    connects_and_closes_leave_nothing_behind,
    a_cluster_starts_and_stops_without_a_complaint,
    waiting_and_idle_processes_use_no_cpu_and_no_more_memory,
    one_buffer_reaches_many_peers_unaided_and_uncopied,
);

fn connects_and_closes_leave_nothing_behind(rig: &Rig) {
    let (mut a, mut b) = (rig.peer("--max-shm-comms 100"), rig.peer("--max-shm-comms 100"));
    let pids = [a.process.pid(), b.process.pid()];
    let mut churn = |times: usize| {
        for round in 0..times {
            rig.join(&mut a, &mut b, "c");
            a.ok("send c 100000");
            match round % 3 {
                0 => drop(a.ok("close c")),
                1 => drop((b.ok("receive c"), b.ok("close c"), a.ok("close c"))),
                _ => {}
            }
            let (first, second) = if round % 2 == 0 { (&mut a, &mut b) } else { (&mut b, &mut a) };
            first.ok("drop c");
            second.ok("drop c");
        }
    };
    let open = || {
        pids.map(|pid| {
            (
                descriptors(pid).iter().filter(|what| what.starts_with("socket:")).count(),
                shared_segments(pid),
            )
        })
    };
    // UCX's context and the allocator's arenas come with the first comms, and stay.
    churn(30);
    wait_until("the first comms to be gone", || open() == [(0, 0), (1, 0)]);
    let before = pids.map(|pid| (descriptors(pid).len(), memory(pid, "VmRSS")));
    churn(scale(100, 2000));
    wait_until("all sockets and segments to be gone", || open() == [(0, 0), (1, 0)]);
    for (pid, (open, resident)) in pids.into_iter().zip(before) {
        wait_until("the descriptors to be as before", || descriptors(pid).len() <= open);
        assert!(
            memory(pid, "VmRSS") < resident + (24 << 20),
            "{resident} bytes have become {}",
            memory(pid, "VmRSS")
        );
    }
    a.exit_cleanly();
    b.exit_cleanly();
}

fn a_cluster_starts_and_stops_without_a_complaint(rig: &Rig) {
    overhand_tests::sample::write(&rig.sandbox.path("in"), 2, 100);
    for _ in 0..scale(3, 20) {
        let cluster = Cluster::with_workers(rig, 2);
        cluster
            .run("shuffle in --on customer --partitions 4 --output out --overwrite")
            .assert_clean();
        cluster.shut_down().iter().for_each(|ended| ended.assert_clean());
        assert_eq!(
            (rig.sandbox.processes(), rig.sandbox.path("scheduler.json").exists()),
            (vec![], false)
        );
    }
}

fn waiting_and_idle_processes_use_no_cpu_and_no_more_memory(rig: &Rig) {
    let [mut writer, mut deaf, mut left_alone, mut leaver] = [(); 4].map(|()| rig.peer(""));
    rig.join(&mut leaver, &mut left_alone, "c");
    rig.join(&mut left_alone, &mut deaf, "idle");
    drop(leaver);
    rig.join(&mut writer, &mut deaf, "c");
    let cluster = Cluster::with_workers(rig, 1);
    let resident = memory(deaf.process.pid(), "VmRSS");
    writer.ok("stream c 100");
    let pids = [
        &writer.process,
        &deaf.process,
        &left_alone.process,
        &cluster.scheduler,
        &cluster.workers[0],
    ]
    .map(|process| process.pid());
    // The writer stops at the window, which the reader's memory then holds.
    wait_until("the writer to wait", || {
        let before = cpu_time(pids[0]);
        std::thread::sleep(Duration::from_millis(300));
        cpu_time(pids[0]) == before
    });
    let (span, before) = (Duration::from_secs(scale(3, 10)), pids.map(cpu_time));
    std::thread::sleep(span);
    let used = Vec::from_iter(
        pids.into_iter().zip(before).map(|(pid, before)| cpu_time(pid).saturating_sub(before)),
    );
    assert!(used.iter().all(|used| *used < span / 100), "in {span:?}, the processes used {used:?}");
    assert!(memory(pids[1], "VmRSS") < resident + (16 << 20));
    (0..5000).for_each(|_| assert_eq!(deaf.ok("receive c"), "100"));
}

fn one_buffer_reaches_many_peers_unaided_and_uncopied(rig: &Rig) {
    const LEN: u64 = 32 << 20;
    for count in [3, 16] {
        let (mut sender, mut peers) =
            (rig.peer(""), Vec::from_iter((0..count).map(|_| rig.peer(""))));
        (0..)
            .zip(&mut peers)
            .for_each(|(name, peer)| rig.join(&mut sender, peer, &format!("{name}")));
        sender.ok(&format!("make {LEN}"));
        let peak = memory(sender.process.pid(), "VmHWM");
        // Each write returns at once, and then the sender's thread blocks on its input.
        (0..count).for_each(|name| drop(sender.ok(&format!("send {name} {LEN}"))));
        (0..).zip(&mut peers).for_each(|(name, peer)| {
            assert_eq!(peer.ok(&format!("receive {name}")), LEN.to_string())
        });
        // Each peer's shared-memory queue is mapped too, which is 4 MiB at most.
        let grown = memory(sender.process.pid(), "VmHWM") - peak;
        assert!(
            grown < (count * (4 << 20)).max(LEN),
            "the sender grew by {grown} bytes for {count} peers"
        );
    }
}
