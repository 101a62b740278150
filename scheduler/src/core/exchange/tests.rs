use overhand_protocol::worker::OwnersSource;
use overhand_protocol::worker::ToWorker;
use overhand_protocol::{
    Epoch, ExchangeId, HandOverId, JobId, Keep, PartitionId, PieceId, Role, RunId, TaskId,
    TaskSpec, WorkerId,
};

use super::Exchange;
use crate::core::cluster::Cluster;
use crate::core::events::Instruction;
use crate::core::testing::{cluster, task};

const PIECES: [PieceId; 2] = [PieceId(0), PieceId(1)];

/// Its splits are the tasks 100 and 101, and each assemble has its partition's number.
fn exchange(partitions: u32, cluster: &Cluster) -> Exchange {
    let exchange = ExchangeId(0);
    let with_role = |id, role| TaskSpec { role, ..task(id, &[], Keep::Nothing) };
    let splits = PIECES.map(|piece| with_role(100 + piece.0, Role::Split { exchange, piece }));
    let assembles = (0..partitions)
        .map(|id| with_role(id, Role::Assemble { exchange, partition: PartitionId(id) }));
    let tasks = Vec::from_iter(splits.into_iter().chain(assembles));
    let mut exchange = Exchange::of_graph(JobId(1), &tasks, &[partitions]).unwrap().remove(0);
    assign(&mut exchange, cluster);
    exchange
}

fn assign(exchange: &mut Exchange, cluster: &Cluster) {
    for partition in 0..exchange.partitions.len() as u32 {
        exchange.request(PartitionId(partition));
    }
    let balancer = exchange.balancer(cluster.workers()).unwrap();
    exchange.assign_owners(balancer, cluster);
}

fn deliver_all(exchange: &mut Exchange) {
    for piece in PIECES {
        exchange.on_delivered(piece, exchange.epoch());
    }
    exchange.check();
}

#[test]
fn owners_get_partitions_in_proportion_to_their_threads() {
    let exchange = exchange(8, &cluster(&[1, 3]));
    let owned_by_first = exchange.movable(|_| false).filter(|(_, owner)| *owner == WorkerId(1));
    assert_eq!(owned_by_first.count(), 2);
}

#[test]
fn assembles_can_run_once_the_last_piece_is_delivered() {
    let mut exchange = exchange(2, &cluster(&[1]));
    assert_eq!(exchange.on_delivered(PIECES[0], Epoch(1)), []);
    assert!(!exchange.is_complete(PartitionId(0)) && exchange.needs(PIECES[1]));
    assert_eq!(exchange.on_delivered(PIECES[1], Epoch(1)), [TaskId(1), TaskId(0)]);
    assert!(exchange.is_complete(PartitionId(0)));
}

#[test]
fn after_a_loss_each_piece_sends_only_the_lost_partitions() {
    let mut cluster = cluster(&[1, 1]);
    let mut exchange = exchange(2, &cluster);
    deliver_all(&mut exchange);
    cluster.remove(WorkerId(1));
    assert_eq!(exchange.on_member_left(WorkerId(1), "lost"), [TaskId(1)]);
    assign(&mut exchange, &cluster);
    assert!(exchange.is_complete(PartitionId(0)) && !exchange.is_complete(PartitionId(1)));

    let delivered = exchange.start_split(PIECES[0], false).delivered;
    let Some(OwnersSource::Scheduler(owners)) = exchange.owners_to_send(WorkerId(2), &cluster)
    else {
        panic!("the first worker gets the owners from the scheduler")
    };
    assert_eq!(Vec::from_iter(owners.destinations(delivered)), [u32::MAX, 0]);
    assert!(exchange.owners_to_send(WorkerId(2), &cluster).is_none());
    deliver_all(&mut exchange);
    assert!(exchange.is_complete(PartitionId(1)));
}

#[test]
fn a_partition_does_not_wait_for_the_pieces_that_a_later_loss_has_made_due() {
    let mut cluster = cluster(&[1, 1]);
    let mut exchange = exchange(2, &cluster);
    exchange.on_delivered(PIECES[0], Epoch(1));
    cluster.remove(WorkerId(1));
    exchange.on_member_left(WorkerId(1), "lost");
    assign(&mut exchange, &cluster);
    exchange.on_delivered(PIECES[1], Epoch(2));
    assert!(exchange.is_complete(PartitionId(0)) && !exchange.is_complete(PartitionId(1)));
}

#[test]
fn a_hand_over_waits_for_earlier_splits_and_loses_its_partitions_if_it_fails() {
    for succeeded in [true, false] {
        let mut cluster = cluster(&[1, 1]);
        let mut exchange = exchange(2, &cluster);
        deliver_all(&mut exchange);
        let (partition, from, to) = (PartitionId(0), WorkerId(2), WorkerId(1));
        let balancer = exchange.balancer(cluster.worker(to).into_iter()).unwrap();
        exchange.start_moves(vec![(partition, from)], balancer, &cluster);
        assert!(exchange.is_moving_from(from) && !exchange.is_complete(partition));

        exchange.order_hand_overs(Some(cluster.last_run()), &mut cluster);
        assert!(cluster.take_instructions().is_empty());
        exchange.order_hand_overs(Some(RunId(cluster.last_run().0 + 1)), &mut cluster);
        let sent = cluster.take_instructions();
        assert!(matches!(sent[..], [Instruction::Worker(id, ToWorker::HandOver(_))] if id == from));

        assert_eq!(exchange.on_handed_over(HandOverId(1), succeeded), [TaskId(0)]);
        assert_eq!(exchange.owner(partition), succeeded.then_some(to));
        assert_eq!(exchange.is_complete(partition), succeeded);
    }
}
