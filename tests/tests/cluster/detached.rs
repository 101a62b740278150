//! Jobs whose client leaves, is silent, or is not the one that started them.

use overhand_client::{Output, TableJob, block_on};
use overhand_tests::cluster::Cluster;
use overhand_tests::peer::{Carrier, Rig};
use overhand_tests::process::Signal;
use overhand_tests::{sample, tables, wait_until};

use crate::trial::{Brake, Trial, brakeable, wait_for_start};

on_both_transports!(a_job_outlasts_the_silence_of_its_client_or_its_scheduler);

#[test]
fn a_detached_job_is_followed_by_its_id_or_its_name() {
    let rig = Rig::new(Carrier::Tcp);
    sample::write(&rig.sandbox.path("in"), 2, 1000);
    let mut cluster = Cluster::new(&rig, "");
    let job = "shuffle in --on row --output out --name nightly";
    let detached = rig.sandbox.run(&format!("{job} --detach --scheduler {}", cluster.address));
    assert_eq!((detached.code, detached.stdout.as_str()), (Some(0), "1\n"));
    let status = cluster.run("status nightly").json(0);
    assert!(
        status["detached"] == true && status["waiting_for"][0]["what"] == "workers",
        "{status}"
    );
    assert_eq!(status["inputs"][0], rig.sandbox.path("in").to_str().unwrap());

    assert_eq!(cluster.run(&format!("{job} --detach")).json(0)["job"], 1);
    for other in ["shuffle in --on day --output out", "shuffle in --on row --output other"] {
        assert_eq!(
            cluster.run(&format!("{other} --name nightly")).json(1)["error"]["code"],
            "name_taken"
        );
    }
    let [repeated, unnamed, interrupted] =
        [job, "shuffle in/ --on row --output out", job].map(|job| cluster.begin(job));
    for client in [&repeated, &unnamed, &interrupted] {
        client.wait_for_log("running already, as job 1");
    }
    interrupted.signal(Signal::INT);
    assert_eq!(interrupted.finish().code, Some(130));

    let waiter = cluster.begin("wait 1");
    cluster.add_workers(1, "");
    let summary = waiter.finish().json(0);
    for ended in [repeated.finish(), unnamed.finish(), cluster.run("wait nightly")] {
        assert_eq!(ended.json(0), summary);
    }
    tables::assert_shuffled(
        &tables::whole_sample(2, 1000),
        "row",
        &tables::parts(&rig.sandbox.path("out")),
    );
    assert_eq!(rig.sandbox.list("."), ["in", "logs", "out", "scheduler.json", "spill"]);
    assert_eq!(cluster.status()["jobs"].as_array().unwrap().len(), 1);
    assert_eq!(cluster.run("wait weekly").json(1)["error"]["code"], "not_found");
    assert_eq!(
        rig.sandbox.run("shuffle in --on row --output local --detach --json").json(2)["error"]["code"],
        "usage"
    );
    assert_eq!(cluster.run("shuffle in --on row --output number --name 7").code, Some(2));
}

#[test]
fn wait_ends_as_the_job_would_have() {
    let rig = Rig::new(Carrier::Tcp);
    sample::write(&rig.sandbox.path("in"), 2, 1000);
    let mut cluster = Cluster::new(&rig, "");
    let client = cluster.client();
    let detach = |name: &str| {
        let job = block_on(TableJob::shuffle(
            rig.sandbox.path("in"),
            &["row"],
            Output::new(rig.sandbox.path(name)),
        ));
        block_on(client.detach(job.unwrap().name(name))).unwrap().0
    };
    assert_eq!([detach("cancelled"), detach("changed")], [1, 2]);
    cluster.run("cancel cancelled").json(0);
    assert_eq!(cluster.run("wait cancelled").json(1)["state"], "cancelled");
    sample::write(&rig.sandbox.path("in"), 1, 5);
    cluster.add_workers(1, "");
    let failed = cluster.run("wait changed").json(1);
    assert!(failed["error"]["code"] == "input_changed" && failed["job"] == 2, "{failed}");
    wait_until("their files to go", || {
        !["cancelled", "changed"].iter().any(|name| rig.sandbox.has_trace_of(name))
    });
    detach("done");
    assert_eq!(block_on(client.wait_for_job("done")).unwrap().rows, 1005);
}

#[test]
fn large_text_and_wrong_guesses_need_no_client() {
    let rig = Rig::new(Carrier::Tcp);
    let padding = "x".repeat(1000);
    let rows = (0..40_000).map(|row| match row {
        // No sample shows that the column is not of integers.
        12_345 => format!("{row},1.5,{padding}\n"),
        _ => format!("{row},{},{padding}\n", row % 7),
    });
    std::fs::write(
        rig.sandbox.path("in.csv"),
        format!("id,amount,note\n{}", String::from_iter(rows)),
    )
    .unwrap();
    let mut cluster = Cluster::new(&rig, "");
    cluster.run("shuffle in.csv --on id --output out --detach").json(0);
    cluster.add_workers(1, "");
    let ended = cluster.run("wait 1");
    assert!(
        ended.json(0)["rows"] == 40_000 && ended.stderr.contains("not all like its samples"),
        "{ended:?}"
    );
    assert!(tables::parts(&rig.sandbox.path("out"))[0].column(1).data_type().is_floating());
}

fn a_job_outlasts_the_silence_of_its_client_or_its_scheduler(rig: &Rig) {
    let mut cluster = brakeable(rig, "--comm-timeout 1s", 1);
    cluster.add_workers(1, "--comm-timeout 1s");
    let trial = Trial::new(rig, &cluster, "shuffle in --on customer --comm-timeout 1s");

    let brake = Brake::on(rig, &cluster, 0);
    let client = trial.begin(&cluster);
    wait_for_start(&cluster);
    client.signal(Signal::STOP);
    cluster.scheduler.wait_for_log("its client is silent");
    drop(brake);
    wait_until("the output to appear", || rig.sandbox.path("troubled").exists());
    client.signal(Signal::CONT);
    trial.finish(client);

    std::fs::remove_dir_all(rig.sandbox.path("troubled")).unwrap();
    let brake = Brake::on(rig, &cluster, 0);
    let client = trial.begin(&cluster);
    wait_for_start(&cluster);
    cluster.scheduler.signal(Signal::STOP);
    client.wait_for_log("waiting for it to come back");
    cluster.workers[1].wait_for_log("lost its scheduler");
    cluster.scheduler.signal(Signal::CONT);
    drop(brake);
    trial.finish(client);
}
