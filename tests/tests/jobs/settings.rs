//! Cluster settings come from flags, then from variables, and then from a file.

use std::fs;

use overhand_tests::process::Sandbox;
use overhand_tests::sample;

const SETTINGS: &str = r#"
scheduler-file = "cluster.json"

[scheduler]
port = 0
protocol = "tcp"
no-dashboard = true

[worker]
no-nanny = true
nthreads = 3
memory-limit = "200MiB"
resources = ["A=1", "B=2"]

[client]
connect-timeout = 100
"#;

#[test]
fn a_file_sets_up_a_cluster_and_gives_way_to_flags_and_variables() {
    let sandbox = Sandbox::default();
    sample::write(&sandbox.path("in"), 1, 10);
    fs::create_dir_all(sandbox.path(".config/overhand")).unwrap();
    fs::write(sandbox.path(".config/overhand/config.toml"), SETTINGS).unwrap();
    let scheduler = sandbox.spawn(&mut sandbox.overhand("scheduler"));
    assert!(scheduler.line().starts_with("tcp://"));
    let worker = sandbox.spawn(sandbox.command("overhand-worker").arg("--nthreads=1"));
    worker.wait_for_log(" joined ");
    let found = &sandbox.run("status --json").json(0)["workers"][0];
    assert!(
        found["nthreads"] == 1
            && found["memory_limit"] == 200 << 20
            && found["resources"]["B"] == 2,
        "{found}"
    );
    assert_eq!(sandbox.run("shuffle --on row --output out --json -- in").json(0)["workers"], 1);

    let status = |flags: &str, variables: &[(&str, &str)]| {
        let mut command = sandbox.overhand(&format!("status {flags}"));
        sandbox.spawn(command.envs(variables.iter().copied())).finish()
    };
    let absent = ("OVERHAND_SCHEDULER_FILE", "absent.json");
    assert!(status("--connect-timeout 1s", &[absent]).stderr.contains("absent.json"));
    assert!(
        status("--connect-timeout 1s --scheduler-file flagged.json", &[absent])
            .stderr
            .contains("flagged.json")
    );
    assert_eq!(status("", &[("OVERHAND_CONFIG", "")]).code, Some(2));
    let file = ("OVERHAND_SCHEDULER_FILE", ".config/overhand/cluster.json");
    assert_eq!(status("--connect-timeout 100", &[("OVERHAND_CONFIG", ""), file]).code, Some(0));
}

#[test]
fn a_local_cluster_takes_nothing_from_the_settings_of_another() {
    let sandbox = Sandbox::default();
    sample::write(&sandbox.path("in"), 1, 10);
    let settings = "[scheduler]\nstate-directory = 'state'\n[worker]\ninterface = 'absent0'";
    fs::write(sandbox.path("other.toml"), settings).unwrap();
    let mut job = sandbox.overhand("shuffle in --on row --output out");
    sandbox.spawn(job.env("OVERHAND_CONFIG", "other.toml")).finish().assert_clean();
    assert!(!sandbox.path("state").exists());
}

#[test]
fn a_bad_file_is_named_with_its_fault() {
    let sandbox = Sandbox::default();
    for (settings, cause) in [
        ("[worker]\nnthreds = 2", "\"nthreds\" in [worker]"),
        ("nthreads = 2", "outside a section"),
        ("[worker]\nnthreads = 'many'", "invalid value 'many'"),
        ("[worker]\nno-nanny = 'yes'", "neither true nor false"),
        ("scheduler = 'node1'", "scheduler-address"),
        ("\n[worker\n", "at line 2"),
    ] {
        fs::write(sandbox.path("bad.toml"), settings).unwrap();
        let ended = sandbox.run("worker --dry-run --config bad.toml");
        assert!(
            ended.code == Some(2)
                && ended.stderr.contains("bad.toml")
                && ended.stderr.contains(cause),
            "{ended:?}"
        );
    }
    assert!(
        sandbox.run("status --config absent.toml").stderr.contains("absent.toml cannot be read")
    );
    // As Windows saves it.
    fs::write(sandbox.path("good.toml"), "\u{feff}[worker]\r\nnthreads = 7\r\n").unwrap();
    assert_eq!(sandbox.run("--config good.toml worker --dry-run --json").json(0)[0]["nthreads"], 7);
}
