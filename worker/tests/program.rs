//! The worker's own program. Having this test also makes Cargo build it for the others.

#[test]
fn a_worker_with_no_scheduler_exits_at_its_death_timeout() {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_overhand-worker"));
    command.args(["--scheduler-file", "/no/such.json", "--death-timeout", "200ms"]);
    let ran = command.env("OVERHAND_TOKEN", "test").output().unwrap();
    assert_eq!(ran.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&ran.stderr).contains("/no/such.json cannot be read"));
}
