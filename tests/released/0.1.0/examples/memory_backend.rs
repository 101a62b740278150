//! A third backend, `memory://`, written outside Overhand's crates. It passes the conformance suite,
//! and carries a whole cluster inside one process.
//!
//! Run it with `cargo run --example memory_backend`, and test it with `cargo test --examples`.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use overhand_buffer::BufferMut;
use overhand_client::{Client, Output, Summary, TableJob};
use overhand_comm::{
    Address, Backend, Comm, CommInfo, Connection, Connector, Error, Frame, Limits, Listener,
    Message, Result, Role, async_trait,
};
use overhand_net::Registry;
use overhand_worker::{Functions, Worker};
use parking_lot::Mutex;

/// One direction of a comm.
#[derive(Default)]
struct Pipe {
    messages: VecDeque<Message>,
    bytes: u64,
    closed: bool,
    /// Its writer's side has aborted, or gone.
    abandoned: bool,
}

#[derive(Default)]
struct Shared {
    /// By the side that writes.
    pipes: [Pipe; 2],
    /// The reader and the writer of each side.
    waiting: [Option<Waker>; 4],
}

impl Shared {
    fn wake_all(&mut self) {
        self.waiting.iter_mut().filter_map(Option::take).for_each(Waker::wake);
    }

    fn wait<T>(&mut self, slot: usize, cx: &Context<'_>) -> Poll<T> {
        self.waiting[slot] = Some(cx.waker().clone());
        Poll::Pending
    }
}

struct End {
    info: CommInfo,
    side: usize,
    limits: Limits,
    shared: Arc<Mutex<Shared>>,
}

fn lost() -> Error {
    Error::PeerLost("it dropped its end".to_owned())
}

/// Frames are passed by reference, unless they are not aligned as receivers may expect.
fn aligned(frame: Frame) -> Result<Frame> {
    let is_aligned = frame.as_ptr().addr().is_multiple_of(overhand_buffer::ALIGNMENT_BYTES);
    let Some(bytes) = frame.as_host().filter(|_| !is_aligned) else { return Ok(frame) };
    let mut copy = BufferMut::new(bytes.len())?;
    copy.copy_from_slice(bytes);
    Ok(copy.freeze().into())
}

impl Comm for End {
    fn info(&self) -> &CommInfo {
        &self.info
    }

    fn poll_read(&self, cx: &mut Context<'_>) -> Poll<Result<Message>> {
        let mut shared = self.shared.lock();
        let [ours, theirs] = shared.pipes.get_disjoint_mut([self.side, 1 - self.side]).unwrap();
        Poll::Ready(match theirs.messages.pop_front() {
            _ if ours.abandoned => Err(Error::Aborted),
            Some(message) => {
                theirs.bytes -= message.bytes();
                shared.wake_all();
                Ok(message)
            }
            None if theirs.closed => Err(Error::Closed),
            None if theirs.abandoned => Err(lost()),
            None => return shared.wait(self.side, cx),
        })
    }

    fn poll_write(&self, cx: &mut Context<'_>, slot: &mut Option<Message>) -> Poll<Result<()>> {
        let mut shared = self.shared.lock();
        let [ours, theirs] = shared.pipes.get_disjoint_mut([self.side, 1 - self.side]).unwrap();
        let ends = [
            (ours.abandoned, Error::Aborted),
            (ours.closed, Error::Closed),
            (theirs.abandoned, lost()),
        ];
        if let Some((_, error)) = ends.into_iter().find(|(ended, _)| *ended) {
            return Poll::Ready(Err(error));
        }
        let bytes = slot.as_ref().map_or(Ok(0), |message| message.check(&self.limits))?;
        if ours.messages.len() as u64 >= self.limits.window_messages
            || ours.bytes >= self.limits.window_bytes
        {
            return shared.wait(2 + self.side, cx);
        }
        let Message { header, frames } = slot.take().unwrap_or_default();
        ours.messages.push_back(Message {
            header,
            frames: frames.into_iter().map(aligned).collect::<Result<_>>()?,
        });
        ours.bytes += bytes;
        shared.wake_all();
        Poll::Ready(Ok(()))
    }

    /// A message is in the peer's memory as soon as it is written, so there is nothing to wait for.
    fn poll_close(&self, _: &mut Context<'_>) -> Poll<Result<()>> {
        let mut shared = self.shared.lock();
        let [ours, theirs] = shared.pipes.get_disjoint_mut([self.side, 1 - self.side]).unwrap();
        if ours.abandoned || !ours.closed && theirs.abandoned && !theirs.closed {
            return Poll::Ready(Err(if ours.abandoned { Error::Aborted } else { lost() }));
        }
        ours.closed = true;
        shared.wake_all();
        Poll::Ready(Ok(()))
    }

    fn abort(&self) {
        let mut shared = self.shared.lock();
        shared.pipes[self.side].abandoned = true;
        shared.wake_all();
    }
}

/// The backend. Its clones share one set of ports.
#[derive(Clone, Default)]
struct Memory {
    limits: Limits,
    ports: Arc<Mutex<HashMap<u16, async_channel::Sender<Connection>>>>,
}

struct Port {
    address: Address,
    incoming: async_channel::Receiver<Connection>,
}

#[async_trait]
impl Listener for Port {
    fn address(&self) -> &Address {
        &self.address
    }

    async fn accept(&self) -> Result<Connection> {
        self.incoming.recv().await.map_err(|_| Error::Aborted)
    }
}

#[async_trait]
impl Connector for Memory {
    async fn connect(&self, address: &Address) -> Result<Connection> {
        let nobody = || Error::Unreachable("nobody listens there".to_owned());
        let listener = self.ports.lock().get(&address.port).cloned().ok_or_else(nobody)?;
        let (addresses, shared) = (
            [Address { port: 0, ..address.clone() }, address.clone()],
            Arc::<Mutex<Shared>>::default(),
        );
        let [ours, theirs] = [0, 1].map(|side| {
            let info = CommInfo::new(
                "memory",
                addresses[side].clone(),
                addresses[1 - side].clone(),
                Role::Other,
            );
            Connection::new(End { info, side, limits: self.limits, shared: shared.clone() })
        });
        listener.send(theirs).await.map(|()| ours).map_err(|_| nobody())
    }
}

#[async_trait]
impl Backend for Memory {
    async fn listen(&self, address: &Address) -> Result<Box<dyn Listener>> {
        let (mut ports, (sender, incoming)) = (self.ports.lock(), async_channel::bounded(64));
        let port = ports.len() as u16 + 1;
        ports.insert(port, sender);
        Ok(Box::new(Port { address: Address { port, ..address.clone() }, incoming }))
    }
}

/// Shuffles `folder/in` into `folder/out` on a scheduler and three workers that have no socket.
async fn shuffle(folder: &std::path::Path) -> Result<Summary, overhand_client::Error> {
    let mut registry = Registry::default();
    registry.register("memory", Memory::default());
    let scheduler = overhand_scheduler::Scheduler::bind(
        &registry,
        &"memory://here:0".parse()?,
        Default::default(),
    )
    .await?;
    let address = scheduler.address().clone();
    let mut running = vec![overhand_rt::spawn(scheduler.run())];
    for number in 0..3 {
        let mut options =
            overhand_worker::Options::new(overhand_worker::Scheduler::Address(address.clone()));
        (options.name, options.nthreads) = (format!("worker-{number}"), 1);
        let worker = Worker::new(registry.clone(), Functions::new(), options)?;
        running.push(overhand_rt::spawn(async move { worker.run().await.unwrap() }));
    }
    let client = Client::connect(&registry, &address, Duration::from_secs(60)).await?;
    let mut output = Output::new(folder.join("out"));
    output.partitions = Some(6);
    let job = TableJob::shuffle(folder.join("in"), &["customer"], output).await?;
    let summary = client.run(job.wait_for_workers(3, Duration::from_secs(60))).await?;
    client.shutdown().await?;
    futures_util::future::join_all(running).await;
    Ok(summary)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    overhand_tests::sample::write(&folder.path().join("in"), 4, 10_000);
    let summary = overhand_rt::block_on(shuffle(folder.path()))?;
    println!(
        "{} rows, with {} bytes sent over {}",
        summary.rows, summary.bytes_sent, summary.transport
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use overhand_tests::tables::{assert_shuffled, parts, whole_sample};

    use super::*;

    overhand_comm::conformance_tests!(|limits| {
        let memory = Memory { limits, ..Memory::default() };
        overhand_comm::conformance::Subject::new(memory.clone(), memory, "memory://here:0")
    });

    #[test]
    fn it_carries_a_cluster() {
        let folder = tempfile::tempdir().unwrap();
        overhand_tests::sample::write(&folder.path().join("in"), 4, 1000);
        let summary = overhand_rt::block_on(shuffle(folder.path())).unwrap();
        assert_eq!((summary.transport.as_str(), summary.workers), ("memory", 3));
        assert_shuffled(&whole_sample(4, 1000), "customer", &parts(&folder.path().join("out")));
    }
}
