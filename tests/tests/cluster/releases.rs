//! Processes of two releases refuse each other, and name both.

use overhand_comm::{Backend, Message, Role};
use overhand_net::Registry;
use overhand_protocol::client::ToClient;
use overhand_protocol::hello::{RELEASE, Refusal, Release};
use overhand_rt::block_on;
use overhand_tests::HANG;
use overhand_tests::cluster::Cluster;
use overhand_tests::peer::{Carrier, Rig};
use serde_json::json;

#[test]
fn a_scheduler_refuses_a_caller_of_another_release() {
    let rig = Rig::new(Carrier::Tcp);
    let cluster = Cluster::new(&rig, "");
    let answer: Vec<ToClient> = block_on(async {
        let registry = Registry::new(Role::Worker, &rig.settings());
        let mut comm = registry.connect(&cluster.address.parse().unwrap(), HANG).await.unwrap();
        // All but the release may have a form that this scheduler does not know.
        let hello = json!({ "release": "9.9.9", "worker": ["of", "tomorrow"] });
        comm.writer.write(Message::new(&hello, Vec::new()).unwrap()).await.unwrap();
        overhand_net::first_message(&mut comm).await.unwrap().decode().unwrap()
    });
    let [ToClient::Refused(why)] = &answer[..] else { panic!("{answer:?}") };
    assert!(
        why.contains("Overhand 9.9.9") && why.contains(&format!("Overhand {RELEASE}")),
        "{why}"
    );
    cluster.scheduler.wait_for_log(why);
    assert_eq!(cluster.status()["workers"], json!([]));
}

#[test]
fn a_refused_worker_or_client_exits_with_the_reason() {
    let rig = Rig::new(Carrier::Tcp);
    let registry = Registry::new(Role::Scheduler, &rig.settings());
    let listener = block_on(registry.listen(&"tcp://127.0.0.1:0".parse().unwrap())).unwrap();
    for command in ["worker --no-nanny", "worker", "status --scheduler"] {
        let args = format!("{command} {}", listener.address());
        let caller = rig.sandbox.spawn(&mut rig.command("overhand", &args));
        block_on(async {
            let mut comm = listener.accept().await.unwrap();
            let hello = overhand_net::first_message(&mut comm).await.unwrap();
            assert_eq!(hello.decode::<Release>().unwrap().release, RELEASE);
            let refusal = [Refusal::Refused("the scheduler is Overhand 9.9.9".to_owned())];
            comm.writer.write(Message::new(&refusal, Vec::new()).unwrap()).await.unwrap();
            // The caller may be gone before it has confirmed the close.
            let _ = comm.writer.close().await;
        });
        let ended = caller.finish();
        assert!(ended.code != Some(0) && ended.stderr.contains("Overhand 9.9.9"), "{ended:?}");
    }
}
