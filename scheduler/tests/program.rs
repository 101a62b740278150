//! The scheduler's own program. Having this test also makes Cargo build it for the others.

#[test]
fn a_port_that_is_taken_is_named() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_overhand-scheduler"));
    let ran = command.args(["--port", &port]).env("OVERHAND_TOKEN", "test").output().unwrap();
    assert_eq!(ran.status.code(), Some(1));
    assert!(
        String::from_utf8_lossy(&ran.stderr)
            .contains(&format!("cannot listen on ucx://127.0.0.1:{port}"))
    );
}
