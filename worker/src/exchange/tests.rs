//! Exchanges on one worker, with a real store and no scheduler.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use overhand_comm::{Frame, Role, Token};
use overhand_net::{Registry, Settings};
use overhand_protocol::peer::Origin;
use overhand_protocol::worker::{AssembleStep, Members};
use overhand_protocol::{
    Epoch, ExchangeId, Failure, JobId, PartitionId, Peer, PieceId, WorkerId, code,
};
use overhand_rt::block_on;
use overhand_table::{Parcel, Shard};
use parking_lot::Mutex;

use super::{Coordinator, Endpoint, Holdings, PieceSender, Receiver};
use crate::limits::LISTED_SHARDS;
use crate::links::Links;
use crate::store::{Budget, JobStore, SpillFolder, Store};

const OWN_ID: WorkerId = WorkerId(1);
const PARTITIONS: u32 = 4;
const ORIGIN: Origin =
    Origin { job: JobId(1), exchange: ExchangeId(0), piece: PieceId(0), epoch: Epoch(1) };

/// Notes the causes of withdrawals, in a job with no other member.
struct Alone(Arc<Mutex<Vec<Failure>>>);

impl Coordinator for Alone {
    fn on_withdrawal(&self, cause: Failure) {
        self.0.lock().push(cause);
    }

    fn on_cluster_full(&self, cause: Failure) {
        panic!("nobody has refused a loan: {cause}");
    }

    fn on_lending(&self) {
        panic!("there is nobody to lend to");
    }

    fn members(&self) -> BoxFuture<'static, Members> {
        Box::pin(async { Members::default() })
    }
}

/// An endpoint that spills every shard, with the causes of its withdrawals.
fn endpoint(folder: &Path, spill_limit: Option<u64>) -> (Arc<Endpoint>, Arc<Mutex<Vec<Failure>>>) {
    let registry = Registry::new(
        Role::Worker,
        &Settings::new(Token::new(&Token::generate().unwrap()).unwrap()),
    );
    let budget = Budget { kept_bytes: 0, ..Budget::new(1 << 30, 1) };
    let folder = SpillFolder::new(Some(folder.into()), spill_limit);
    let store = Store::new(budget, folder, None, registry.clone()).unwrap();
    let withdrawals = Arc::new(Mutex::new(Vec::new()));
    let links = Arc::new(Links::new(
        Peer { id: OWN_ID, address: "node".parse().unwrap() },
        "own".into(),
        &registry,
    ));
    let coordinator = Arc::new(Alone(withdrawals.clone()));
    let receiver = Receiver::new(Holdings::new(
        ORIGIN.job,
        JobStore::new(store),
        links.clone(),
        coordinator,
        1,
    ));
    (
        Arc::new(Endpoint {
            links,
            lanes: Default::default(),
            sharing: Default::default(),
            waits: Default::default(),
            receiver,
        }),
        withdrawals,
    )
}

/// Sends a piece to the worker itself. Each shard has one row, which is its batch's number. Says
/// whether all of it was kept.
fn send(endpoint: &Arc<Endpoint>, batches: impl Iterator<Item = u32>) -> bool {
    let own = Arc::new(Peer { id: OWN_ID, address: "node".parse().unwrap() });
    let partitions = (0..PARTITIONS).map(PartitionId).collect();
    let mut sender = PieceSender::new(endpoint, ORIGIN, [(own, partitions)]);
    for batch in batches {
        let frame = Frame::Host(batch.to_le_bytes().repeat(PARTITIONS as usize).into());
        let shards = (0..PARTITIONS).map(|partition| Shard { partition, rows: 1, bytes: 4 });
        let parcel = Parcel { group: 0, frame, shards: shards.collect() };
        block_on(sender.send(batch, vec![parcel])).unwrap();
    }
    block_on(sender.finish()).unwrap().unreachable.is_empty()
}

#[test]
fn indexed_shards_come_back_in_order_and_once() {
    let folder = tempfile::tempdir().unwrap();
    let (endpoint, _) = endpoint(folder.path(), None);
    let batches = LISTED_SHARDS as u32 / 2;
    assert!(send(&endpoint, (0..batches).rev()) && send(&endpoint, 0..batches));
    assert_eq!(endpoint.receiver.indexed_exchanges(), 1);
    let Origin { exchange, epoch, .. } = ORIGIN;
    let step = AssembleStep { exchange, partition: PartitionId(2), pieces: 1, epoch };
    let shards = block_on(endpoint.receiver.take(step)).unwrap();
    let contents = shards.iter().map(|named| named.shard.load().map_err(Failure::from).unwrap());
    assert!(contents.eq((0..batches).map(|batch| Bytes::from(batch.to_le_bytes().to_vec()))));
}

#[test]
fn an_owner_with_no_room_withdraws_once_and_vouches_for_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (endpoint, withdrawals) = endpoint(folder.path(), Some(40));
    assert!(send(&endpoint, 0..2));
    assert!(!send(&endpoint, 2..5) && !send(&endpoint, 0..0));
    let codes = Vec::from_iter(withdrawals.lock().iter().map(|cause| cause.code.clone()));
    assert_eq!(codes, [code::NO_ROOM]);
}
