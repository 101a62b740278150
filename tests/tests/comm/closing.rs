//! Nothing is lost when a process closes and exits.

use overhand_tests::peer::Rig;
use overhand_tests::process::Signal;
use overhand_tests::{on_every_carrier, scale, skip};

on_every_carrier!(
    a_sender_may_exit_at_once_after_its_close,
    both_sides_may_close_and_exit_together,
    a_close_to_a_stopped_peer_waits_then_gives_up,
    a_frame_may_exceed_four_gibibytes,
);

fn a_sender_may_exit_at_once_after_its_close(rig: &Rig) {
    let mut reader = rig.peer("");
    for (len, times) in [(0, scale(10, 1000)), (84_165, scale(10, 1000)), (64 << 20, scale(1, 5))] {
        for _ in 0..times {
            let mut sender = rig.peer("");
            rig.join(&mut sender, &mut reader, "c");
            sender.ok(&format!("send c {len}"));
            sender.begin("close-and-exit c");
            // The slowest reader there is: it starts when the sender has gone.
            sender.process.finish().assert_clean();
            assert_eq!(
                (reader.ok("receive c"), reader.ask("receive c")),
                (len.to_string(), Err("Closed".to_owned()))
            );
        }
    }
    reader.exit_cleanly();
}

fn both_sides_may_close_and_exit_together(rig: &Rig) {
    for round in 0..scale(10, 200) {
        let mut peers = [rig.peer(""), rig.peer("")];
        let [a, b] = &mut peers;
        rig.join(a, b, "c");
        peers
            .iter_mut()
            .for_each(|peer| drop(peer.ok(&format!("send c {}", [0, 84_165][round % 2]))));
        // A side that left before the other's message had come would rightly fail the other's close.
        peers.iter_mut().for_each(|peer| drop(peer.ok("receive c")));
        peers.iter_mut().for_each(|peer| peer.begin("close-and-exit c\nexit"));
        for peer in peers {
            let ended = peer.process.finish();
            ended.assert_clean();
            assert_eq!(ended.stdout, "", "round {round}");
        }
    }
}

fn a_close_to_a_stopped_peer_waits_then_gives_up(rig: &Rig) {
    let (mut sender, mut reader) = (rig.peer("--comm-timeout 1s"), rig.peer(""));
    rig.join(&mut sender, &mut reader, "c");
    reader.process.signal(Signal::STOP);
    sender.ok("send c 3000000");
    let error = sender.ask("close c").unwrap_err();
    assert!(
        error.starts_with("Stalled") && error.contains("1 messages and the close undelivered"),
        "{error}"
    );
    reader.process.signal(Signal::CONT);
    assert!(reader.ask("drain c").is_err());
    rig.join(&mut sender, &mut reader, "next");
}

fn a_frame_may_exceed_four_gibibytes(rig: &Rig) {
    if scale(true, false) {
        return skip("it needs 8 GiB of memory; run scripts/test --long");
    }
    static ALONE: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _alone = ALONE.lock();
    let (mut sender, mut reader, len) = (rig.peer(""), rig.peer(""), (4usize << 30) + 4099);
    rig.join(&mut sender, &mut reader, "c");
    sender.ok(&format!("send c {len}"));
    assert_eq!(reader.ok("receive c"), len.to_string());
}
