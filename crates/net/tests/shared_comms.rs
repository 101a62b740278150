//! Two pools that share their comms, over real sockets.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use futures_lite::future;
use overhand_comm::{Address, Backend, Role, Token};
use overhand_net::{Duplex, Pool, Registry, Settings};
use overhand_rt::{Task, block_on, spawn};

/// It greets with its address, and any other request is echoed.
struct End {
    address: Address,
    pool: Arc<Pool<String, String>>,
    open_comms: Arc<AtomicUsize>,
    _accepting: Task<()>,
}

async fn echo(mut comm: Duplex<String, String>, open_comms: Arc<AtomicUsize>) {
    while let Ok((request, _, replier)) = comm.next().await {
        replier.reply(request, Vec::new()).await;
    }
    open_comms.fetch_sub(1, SeqCst);
}

impl End {
    fn new(token: &str, yields: bool) -> Self {
        let registry = Registry::new(Role::Worker, &Settings::new(Token::new(token).unwrap()));
        let listener = block_on(registry.listen(&Address::new("tcp", "127.0.0.1", 0))).unwrap();
        let address = listener.address().clone();
        let open_comms = Arc::new(AtomicUsize::new(0));
        let (own, count) = (address.to_string(), open_comms.clone());
        let pool =
            Arc::new(Pool::new(registry, Duration::from_secs(60)).sharing(move |connection, _| {
                let (own, count) = (own.clone(), count.clone());
                Box::pin(async move {
                    let mut comm = Duplex::new(connection);
                    let link = comm.link(comm.info().clone()).unwrap();
                    link.tell(own, Vec::new()).await?;
                    count.fetch_add(1, SeqCst);
                    spawn(echo(comm, count)).detach();
                    Ok(link)
                })
            }));
        let (adopter, count) = (pool.clone(), open_comms.clone());
        let accepting = spawn(async move {
            while let Ok(connection) = listener.accept().await {
                let mut comm = Duplex::<String, String>::accept(connection).await.unwrap();
                let peer = comm.next().await.unwrap().0.parse().unwrap();
                adopter.adopt(&peer, comm.link(comm.info().clone()).unwrap(), yields);
                count.fetch_add(1, SeqCst);
                spawn(echo(comm, count.clone())).detach();
            }
        });
        Self { address, pool, open_comms, _accepting: accepting }
    }

    async fn call(&self, other: &End) {
        let link = self.pool.get(&other.address).await.unwrap();
        assert_eq!(link.ask("ping".to_owned(), Vec::new()).await.unwrap().0, "ping");
    }
}

#[track_caller]
fn wait_for_comms(ends: &[End; 2], count: usize) {
    let started = Instant::now();
    while ends.iter().any(|end| end.open_comms.load(SeqCst) != count) {
        assert!(started.elapsed() < Duration::from_secs(60), "there are not {count} comms");
        std::thread::yield_now();
    }
}

#[test]
fn a_pair_ends_up_with_one_comm_which_closes_once_both_are_idle() {
    let token = Token::generate().unwrap();
    let ends = [End::new(&token, false), End::new(&token, true)];
    for round in 0..20 {
        let (first, second) = (&ends[round % 2], &ends[1 - round % 2]);
        if round % 4 < 2 {
            block_on(future::zip(first.call(second), second.call(first)));
        } else {
            block_on(first.call(second));
            block_on(second.call(first));
        }
        wait_for_comms(&ends, 1);

        // One end's idleness cuts nothing off, and nor does a link that is held.
        let held = block_on(second.pool.get(&first.address)).unwrap();
        ends.iter().for_each(|end| end.pool.release_idle(Duration::ZERO));
        assert!(Arc::ptr_eq(&held, &block_on(second.pool.get(&first.address)).unwrap()));
        block_on(second.call(first));
        drop(held);
        second.pool.release_idle(Duration::ZERO);
        wait_for_comms(&ends, 0);
    }
}
