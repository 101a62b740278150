//! Networks on which Overhand's sockets work and UCX's own connections do not.

use overhand_tests::cluster::Cluster;
use overhand_tests::network::Network;
use overhand_tests::peer::{Carrier, Rig};
use overhand_tests::process::succeeds;
use overhand_tests::skip;
use serde_json::Value;

use crate::trial::{JOBS, Trial};

/// Each worker has a host to itself, so all can have the same port.
const WORKER_PORT: u16 = 9000;

fn network() -> Option<Network> {
    let network = Network::new().filter(|_| succeeds("nft --version"));
    if network.is_none() {
        skip("it needs iproute2, nftables and the right to make network namespaces");
    }
    network
}

fn port_of(address: &str) -> u16 {
    address.rsplit_once(':').unwrap().1.parse().unwrap()
}

#[track_caller]
fn assert_fell_back(summary: &Value, words: &str) {
    let fallbacks = summary["fallbacks"].as_array().unwrap();
    let says_so = |fallback: &Value| fallback["reason"].as_str().unwrap().contains(words);
    assert!(fallbacks.iter().any(says_so), "{summary}");
    assert_eq!(summary["workers_lost"], 0, "{summary}");
}

#[test]
fn status_and_a_job_fall_back_within_the_default_timeouts() {
    for verdict in ["drop", "reject with tcp reset"] {
        let Some(network) = network() else { return };
        let rig = Rig::new(Carrier::UcxTcp);
        let mut cluster = Cluster::on(Some(network), &rig, "");
        let open_ports = [port_of(&cluster.address), WORKER_PORT];
        cluster.network.as_mut().unwrap().filter_other_ports(&open_ports, verdict);
        cluster.add_workers(2, &format!("--worker-port {WORKER_PORT}"));
        overhand_tests::sample::write(&rig.sandbox.path("in"), 4, 1000);
        let mut run_on_new_host = |args: &str| {
            let args = format!("{args} --json --scheduler {}", cluster.address);
            let network = cluster.network.as_mut().unwrap();
            rig.sandbox.spawn(&mut network.on_new_host(&rig.command("overhand", &args))).finish()
        };
        let status = run_on_new_host("status");
        assert_eq!(status.json(0)["workers"].as_array().unwrap().len(), 2);
        assert!(status.stderr.contains("a firewall may block"), "{status:?}");
        let summary =
            run_on_new_host("shuffle in --on customer --partitions 4 --output out").json(0);
        assert_eq!((&summary["transport"], &summary["rows"]), (&"tcp".into(), &4000.into()));
        assert_fell_back(&summary, "a firewall may block");
        for ended in cluster.shut_down() {
            assert_eq!(ended.code, Some(0), "{ended:?}");
        }
    }
}

#[test]
fn a_host_that_ucx_did_not_reach_is_not_probed_again_and_others_are() {
    let Some(mut network) = network() else { return };
    let rig = Rig::new(Carrier::UcxTcp);
    let mut listener = rig.adopt(&mut network.on_hub(&rig.command("comm-peer", "")));
    let address = listener.ok(&format!("listen ucx://{}:0", Network::HUB_ADDRESS));
    let [mut early, mut late] =
        [(); 2].map(|()| rig.adopt(&mut network.on_new_host(&rig.command("comm-peer", ""))));
    // The small probe passes, and the large one does not.
    network.filter_other_ports(&[port_of(&address)], "meta length gt 1000 drop");
    let blocked = early.ok(&format!("connect c {address}"));
    assert!(blocked.starts_with("tcp a probe did not arrive"), "{blocked}");
    listener.ok("accept c");
    network.filter_other_ports(&[port_of(&address)], "accept");
    assert_eq!(early.ok(&format!("connect c {address}")), blocked);
    listener.ok("accept c");
    rig.assert_carried(&late.ok(&format!("connect c {address}")));
}

#[test]
fn a_link_on_which_ucx_stalls_in_mid_job_is_dialled_again_over_tcp() {
    let Some(network) = network() else { return };
    let rig = Rig::new(Carrier::UcxTcp);
    let mut cluster = Cluster::on(Some(network), &rig, "");
    // The first worker is the one to notice.
    cluster.add_workers(1, &format!("--worker-port {WORKER_PORT} --comm-timeout 3s"));
    cluster.add_workers(1, &format!("--worker-port {WORKER_PORT} --comm-timeout 15s"));
    let trial = Trial::new(&rig, &cluster, JOBS[0]);
    assert_eq!(trial.calm["transport"], "ucx");
    // UCX carries about half of that worker's shards, and from then on only small packets.
    let bytes = trial.calm["bytes_sent"].as_u64().unwrap() / 4;
    let [first, second] = [0, 1].map(Network::address_of);
    let rule = format!(
        "ip saddr {first} ip daddr {second} meta length gt 1000 quota over {bytes} bytes drop"
    );
    cluster.network.as_mut().unwrap().filter_other_ports(&[WORKER_PORT], &rule);
    let summary = trial.finish(trial.begin(&cluster));
    assert_eq!(summary["transport"], "mixed", "{summary}");
    assert_fell_back(&summary, "UCX stalled on an earlier link");
}
