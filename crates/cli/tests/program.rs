//! The `overhand` program. Having this test also makes Cargo build it for the others.

#[test]
fn wrong_usage_is_json_too_when_that_is_asked_for() {
    let ran = std::process::Command::new(env!("CARGO_BIN_EXE_overhand"))
        .args(["shuffle", "in", "--json"])
        .output()
        .unwrap();
    let printed: serde_json::Value = serde_json::from_slice(&ran.stdout).unwrap();
    assert_eq!((ran.status.code(), &printed["error"]["code"]), (Some(2), &"usage".into()));
    assert!(printed["error"]["message"].as_str().unwrap().contains("--on"));
}
