//! Workers whose packets are lost, on hosts of their own.

use overhand_tests::cluster::Cluster;
use overhand_tests::network::Network;
use overhand_tests::peer::{Carrier, Rig};
use overhand_tests::{skip, wait_until};

use crate::trial::{JOBS, Trial, wait_for_start};

on_both_transports!(a_job_works_around_a_cut_link, a_job_outlives_a_workers_network);

fn three_hosts<'a>(rig: &'a Rig, worker_flags: &str) -> Option<(Cluster<'a>, Trial<'a>)> {
    let Some(network) = Network::new() else {
        skip("it needs iproute2 and the right to make network namespaces");
        return None;
    };
    let mut cluster = Cluster::on(Some(network), rig, "--worker-ttl 5s");
    cluster.add_workers(3, worker_flags);
    let trial = Trial::new(rig, &cluster, JOBS[1]);
    assert_eq!(trial.calm["transport"], rig.scheme());
    cluster.network.as_ref()?.cut(0, 1);
    Some((cluster, trial))
}

fn a_job_works_around_a_cut_link(rig: &Rig) {
    let Some((cluster, trial)) = three_hosts(rig, "--comm-timeout 4s") else { return };
    let summary = trial.finish(trial.begin(&cluster));
    assert!(summary["workers"] == 2 && summary["workers_lost"] == 1, "{summary}");
    assert!(
        cluster.scheduler.log().contains("cannot reach worker")
            && !cluster.scheduler.log().contains(" left")
    );
}

fn a_job_outlives_a_workers_network(rig: &Rig) {
    // The cut link holds the job until the whole host has gone.
    let Some((cluster, trial)) = three_hosts(rig, "--comm-timeout 10m") else { return };
    let (client, network) = (trial.begin(&cluster), cluster.network.as_ref().unwrap());
    wait_for_start(&cluster);
    network.set_plugged(1, false);
    assert_eq!(trial.finish(client)["workers_lost"], 1);
    assert!(cluster.scheduler.log().contains("worker w1 left during a job: it was silent"));
    network.set_plugged(1, true);
    wait_until("it to join again", || cluster.workers[1].log().matches(" joined ").count() == 2);
    trial.assert_same_files();
}

#[test]
#[cfg_attr(not(feature = "ucx"), ignore = "built without UCX")]
fn a_job_that_sends_nothing_names_the_workers_transport_and_not_the_clients() {
    let rig = Rig::new(Carrier::SharedMemory);
    let mut cluster = Cluster::with_workers(&rig, 2);
    drop(cluster.workers.pop());
    cluster.scheduler.wait_for_log("worker w1 left");
    cluster.address = cluster.address.replace("ucx:", "tcp:");
    let summary = Trial::new(&rig, &cluster, JOBS[0]).calm;
    assert!(summary["bytes_sent"] == 0 && summary["transport"] == "ucx", "{summary}");
}
