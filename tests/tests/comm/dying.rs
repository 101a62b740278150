//! A peer's death is noticed, and harms no other comm.

use std::time::{Duration, Instant};

use overhand_tests::peer::Rig;
use overhand_tests::process::Signal;
use overhand_tests::{on_every_carrier, scale};

on_every_carrier!(
    a_peer_killed_in_mid_transfer_is_lost_and_others_carry_on,
    a_killed_or_stopped_sender_blocks_nobody_else
);

fn a_peer_killed_in_mid_transfer_is_lost_and_others_carry_on(rig: &Rig) {
    const LEN: usize = 64 << 20;
    let (mut survivor, mut third) = (rig.peer(""), rig.peer(""));
    rig.join(&mut third, &mut survivor, "other");
    for round in 0..scale(2, 20) {
        let mut victim = rig.peer("");
        rig.join(&mut victim, &mut survivor, "c");
        if round % 2 == 0 {
            victim.ok(&format!("stream c {LEN}"));
            survivor.ok("receive c");
            survivor.begin("drain c");
        } else {
            survivor.begin(&format!("flood c {LEN}"));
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
