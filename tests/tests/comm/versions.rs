//! Other versions of UCX.

use std::process::Command;

use overhand_tests::peer::{Carrier, Rig};
use overhand_tests::skip;

#[test]
fn an_unsupported_version_is_named_and_refused() {
    let rig = Rig::new(Carrier::SharedMemory);
    let (source, library) = (rig.sandbox.path("old.c"), rig.sandbox.path("libold.so"));
    std::fs::write(
        &source,
        "void ucp_get_version(unsigned *a, unsigned *b, unsigned *c) { *a = 1; *b = 11; *c = 2; }",
    )
    .unwrap();
    assert!(
        Command::new("cc")
            .args(["-shared", "-fPIC", "-o"])
            .args([&library, &source])
            .status()
            .unwrap()
            .success()
    );
    let old =
        |flags: &str| rig.peer_with(flags, &[("OVERHAND_UCX_LIB", library.to_str().unwrap())]);
    crate::fallback::assert_falls_back(&rig, old, "UCX 1.11.2 at");
}

#[test]
fn any_two_versions_talk_and_different_ones_say_why_they_fall_back() {
    let Ok(libraries) = std::env::var("OVERHAND_TEST_UCX_LIBS") else {
        return skip("it needs several versions of UCX; run scripts/test-ucx");
    };
    let libraries = Vec::from_iter(libraries.split(':'));
    for rig in [Carrier::SharedMemory, Carrier::UcxTcp].map(Rig::new) {
        for (first, second) in
            libraries.iter().flat_map(|first| libraries.iter().map(move |second| (first, second)))
        {
            let [mut a, mut b] =
                [first, second].map(|library| rig.peer_with("", &[("OVERHAND_UCX_LIB", library)]));
            let path = a.ok(&format!("connect c {}", b.listen()));
            eprintln!("{first} to {second}: {path}");
            if first == second {
                rig.assert_carried(&path);
            } else {
                assert!(path.starts_with("tcp one side has UCX 1."), "{path}");
            }
            b.ok("accept c");
            for len in ["4", "84165", "20000000"] {
                a.ok(&format!("send c {len}"));
                b.ok(&format!("send c {len}"));
                assert_eq!([a.ok("receive c"), b.ok("receive c")], [len, len]);
            }
            a.ok("close c");
            b.ok("close c");
        }
    }
}
