//! The commands around a job, and the flags that shape a cluster.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use overhand_tests::cluster::Cluster;
use overhand_tests::peer::{Carrier, Rig};
use overhand_tests::process::{Sandbox, Signal, send_signal};
use overhand_tests::{on_every_carrier, sample, tables, wait_for};
use serde_json::{Value, json};

on_every_carrier!(doctor_tests_the_path_to_a_scheduler_and_a_worker);

fn doctor_tests_the_path_to_a_scheduler_and_a_worker(rig: &Rig) {
    let cluster = Cluster::with_workers(rig, 1);
    let worker = cluster.status()["workers"][0]["address"].as_str().unwrap().to_owned();
    for (address, role) in [(&cluster.address, "scheduler"), (&worker, "worker")] {
        let report = rig
            .sandbox
            .spawn(&mut rig.command("overhand", &format!("doctor {address} --json")))
            .finish()
            .json(0);
        let peer = &report["peer"];
        assert!(
            peer["role"] == role
                && peer["transport"] == rig.scheme()
                && peer["round_trip_us"].as_f64() > Some(0.0),
            "{report}"
        );
        assert_eq!(
            report["advice"].to_string().contains("its own TCP transport"),
            rig.carrier == Carrier::UcxTcp
        );
    }
    cluster.shut_down().iter().for_each(|ended| ended.assert_clean());
}

#[test]
#[cfg_attr(not(feature = "ucx"), ignore = "built without UCX")]
fn outside_cargo_the_bundled_ucx_is_found_and_without_any_the_job_says_why() {
    let sandbox = Sandbox::default();
    let report = sandbox
        .spawn(sandbox.overhand("doctor --json").env_remove("LD_LIBRARY_PATH"))
        .finish()
        .json(0);
    assert!(
        report["ucx"]["version"].as_str().unwrap().starts_with("1.") && report["gpus"].is_array(),
        "{report}"
    );
    assert!(std::path::Path::new(report["ucx"]["path"].as_str().unwrap()).is_file());
    assert!(report["ucx"]["transports"].as_array().unwrap().contains(&json!("sysv")));

    sample::write(&sandbox.path("in"), 2, 100);
    let without = |args: &str| {
        sandbox.spawn(sandbox.overhand(args).env("OVERHAND_UCX_LIB", "/no/libucp.so")).finish()
    };
    assert_eq!(without("doctor --json").json(0)["ucx"], Value::Null);
    let ended = without("shuffle in --on row --partitions 4 --output out --json");
    assert!(
        ended.json(0)["transport"] == "tcp"
            && ended.json(0)["fallbacks"][0]["reason"].to_string().contains("/no/libucp.so")
    );
    assert!(
        ended.stderr.lines().count() == 1 && ended.stderr.contains("using TCP instead of UCX"),
        "{ended:?}"
    );
    assert_eq!(
        without("shuffle in --on row --output other --no-fallback --json").json(1)["error"]["code"],
        "refused"
    );
}

#[test]
#[cfg_attr(not(feature = "ucx"), ignore = "built without UCX")]
fn a_link_on_another_lane_makes_the_job_mixed_or_fails_it_before_data_moves() {
    let rig = Rig::new(Carrier::SharedMemory);
    sample::write(&rig.sandbox.path("in"), 6, 100);
    let mut cluster = Cluster::with_workers(&rig, 2);
    let job = "shuffle in --on row --partitions 6 --output out --overwrite";
    assert_eq!(
        cluster.run(&format!("{job} --require-lanes sysv,posix,cma")).json(0)["transport"],
        "ucx"
    );
    cluster.add_workers(1, "--protocol tcp");
    let summary = cluster.run(job).json(0);
    assert!(
        summary["transport"] == "mixed" && summary["bytes_by_lane"]["tcp"].as_u64() > Some(0),
        "{summary}"
    );
    let error = &cluster.run(&format!("{job} --require-lanes sysv,posix,cma")).json(1)["error"];
    assert!(
        error["code"] == "lanes" && error["message"].as_str().unwrap().contains("uses tcp"),
        "{error}"
    );
    assert_eq!(cluster.wait_for_job(|job| job["state"] == "failed")["bytes_sent"], 0);
}

#[test]
fn workers_and_a_job_may_start_before_their_scheduler() {
    let sandbox = Sandbox::default();
    sample::write(&sandbox.path("in"), 2, 100);
    std::fs::write(sandbox.path("s.json"), "").unwrap();
    let launcher =
        sandbox.spawn(&mut sandbox.overhand(
            "worker --scheduler-file s.json --nworkers 2 --name node --memory-limit 1GiB",
        ));
    let client = sandbox.spawn(&mut sandbox.overhand(
        "shuffle in --on row --output out --scheduler-file s.json --wait-for-workers 2 --json",
    ));
    let scheduler = sandbox
        .spawn(&mut sandbox.overhand("scheduler --port 0 --interface lo --scheduler-file s.json"));
    let address = scheduler.line();
    assert_eq!(client.finish().json(0)["workers"], 2);
    let file: Value =
        serde_json::from_slice(&std::fs::read(sandbox.path("s.json")).unwrap()).unwrap();
    let dashboard = file["dashboard"].as_str().unwrap();
    assert!(dashboard.starts_with("http://127.0.0.1:"), "{file}");
    assert_eq!(file, json!({ "address": address, "dashboard": dashboard }));

    let status = || {
        sandbox
            .spawn(sandbox.overhand("status --json").env("OVERHAND_SCHEDULER", &address))
            .finish()
            .json(0)
    };
    let pid_of = |name: &str| {
        status()["workers"].as_array()?.iter().find(|worker| worker["name"] == name)?["pid"]
            .as_u64()
    };
    assert!(
        status()["jobs"][0]["state"] == "done"
            && status()["jobs"][0]["progress"] == 1.0
            && status()["workers"][0]["device"].is_null()
    );
    let killed = pid_of("node-1").unwrap();
    send_signal(killed as u32, Signal::KILL);
    wait_for("the worker to be restarted", || pid_of("node-1").filter(|pid| *pid != killed));

    sandbox.run("shutdown --scheduler-file s.json").assert_clean();
    assert_eq!(
        (launcher.finish().code, scheduler.finish().code, sandbox.processes()),
        (Some(0), Some(0), vec![])
    );
    assert!(!sandbox.path("s.json").exists());
}

/// Passes each connection on to a port, and adds the bytes of both directions to `relayed`.
fn relay(proxy: TcpListener, port: u16, relayed: Arc<AtomicU64>) {
    for outside in proxy.incoming() {
        let (outside, inside) =
            (outside.unwrap(), TcpStream::connect(("127.0.0.1", port)).unwrap());
        for ends in [[&outside, &inside], [&inside, &outside]] {
            let [mut from, mut to] = ends.map(|socket| socket.try_clone().unwrap());
            let relayed = relayed.clone();
            std::thread::spawn(move || {
                let mut buffer = [0; 4096];
                while let Ok(len @ 1..) = from.read(&mut buffer) {
                    relayed.fetch_add(len as u64, Ordering::Relaxed);
                    if to.write_all(&buffer[..len]).is_err() {
                        break;
                    }
                }
                let _ = to.shutdown(Shutdown::Write);
            });
        }
    }
}

#[test]
fn a_worker_takes_a_free_port_of_its_range_and_is_reached_at_its_contact_address() {
    let rig = Rig::new(Carrier::Tcp);
    sample::write(&rig.sandbox.path("in"), 4, 100);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let first = taken.local_addr().unwrap().port();
    let last = first.saturating_add(200);
    let mut cluster = Cluster::with_workers(&rig, 0);
    let relayed = Arc::new(AtomicU64::new(0));
    // Either worker may dial the comm that the two share, so both are behind a proxy.
    for worker in 0..2 {
        let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
        let contact = format!("tcp://{}", proxy.local_addr().unwrap());
        cluster.add_workers(
            1,
            &format!("--interface lo --worker-port {first}:{last} --contact-address {contact}"),
        );
        assert_eq!(cluster.status()["workers"][worker]["address"], contact);
        let log = cluster.workers[worker].log();
        let (_, rest) = log.split_once("listens on tcp://127.0.0.1:").unwrap();
        let port: u16 = rest.split(' ').next().unwrap().parse().unwrap();
        assert!(first < port && port <= last);
        let relayed = relayed.clone();
        std::thread::spawn(move || relay(proxy, port, relayed));
    }
    assert_eq!(
        cluster.run("shuffle in --on row --partitions 4 --output out").json(0)["workers_lost"],
        0
    );
    assert!(relayed.load(Ordering::Relaxed) > 1000);
    cluster.shut_down();
    let ended = rig.sandbox.run("scheduler --interface nothing0");
    assert!(
        ended.code == Some(1) && ended.stderr.contains("no interface \"nothing0\""),
        "{ended:?}"
    );
}

#[test]
fn head_prints_the_first_rows_as_harmless_text() {
    let sandbox = Sandbox::default();
    let texts = arrow_array::StringArray::from(vec![
        Some("\x1b[2Jtwo\nlines"),
        None,
        Some("日本"),
        Some("unseen"),
    ]);
    let batch =
        arrow_array::RecordBatch::try_from_iter([("text", std::sync::Arc::new(texts) as _)])
            .unwrap();
    tables::write(&sandbox.path("in/a.parquet"), &batch.slice(0, 2), 1);
    tables::write(&sandbox.path("in/b.parquet"), &batch.slice(2, 2), 1);
    assert_eq!(
        sandbox.run("head in -n 3").stdout,
        "text\nUtf8\n\\u{1b}[2Jtwo\\nlines\nnull\n日本\n"
    );
}

#[test]
fn a_dry_run_divides_the_machine_among_the_workers() {
    let sandbox = Sandbox::default();
    let [one, four] = [1, 4].map(|count| {
        sandbox.run(&format!("worker --dry-run --json --name w --nworkers {count}")).json(0)
    });
    assert_eq!((&one[0]["name"], &four[3]["name"]), (&json!("w"), &json!("w-3")));
    assert_eq!(four[0]["memory_limit"], one[0]["memory_limit"].as_u64().unwrap() / 4);
    assert_eq!(sandbox.run("worker").code, Some(2));
}
