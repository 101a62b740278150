//! Connects the core to comms and to the clock. One task owns the core; it handles all waiting
//! events, then places tasks once.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use async_channel::{Receiver, Sender};

use overhand_comm::{Address, Backend, Connection, Listener, Message, Reader, Result, Writer};
use overhand_net::{Outbox, Registry};
use overhand_protocol::WorkerId;
use overhand_protocol::client::ToClient;
use overhand_protocol::hello::{Hello, Refusal, Release};
use overhand_protocol::overview::Overview;
use overhand_protocol::worker::ToWorker;
use overhand_rt::Task;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::core::{ClientId, Core, Event, Instruction};
use crate::limits::{EVENT_BATCHES, FAREWELL, HELLO_DEADLINE, IDLE_TICK, TICK};

/// How a scheduler behaves.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    /// A worker is evicted after this long without a heartbeat. 30 s.
    pub worker_ttl: Duration,
    /// Idle workers take over a worker's splits and parts once these have waited this long behind its
    /// other tasks. 1 s.
    pub steal_after: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { worker_ttl: Duration::from_secs(30), steal_after: Duration::from_secs(1) }
    }
}

/// A scheduler that listens, and has yet to run.
pub struct Scheduler {
    listener: Box<dyn Listener>,
    options: Options,
    inputs: (Sender<Input>, Receiver<Input>),
}

enum Input {
    Joined(u64, Hello, Connection),
    Events(Vec<Event>),
    /// A comm has ended, and why.
    Left(Event),
    /// The dashboard asks.
    OverviewWanted(Sender<Overview>),
}

/// The scheduler's end of a comm. Dropping it aborts the comm.
struct PeerComm<T> {
    outbox: Outbox<T>,
    /// What the core has said since the last flush.
    pending: Vec<T>,
    writing: Task<Result<()>>,
    _reading: Task<()>,
}

impl Scheduler {
    /// Starts to listen, through any backend of the registry.
    pub async fn bind(registry: &Registry, address: &Address, options: Options) -> Result<Self> {
        Ok(Self {
            listener: registry.listen(address).await?,
            options,
            inputs: async_channel::bounded(EVENT_BATCHES),
        })
    }

    /// Gives the cluster as it is whenever it is called, for as long as the scheduler runs.
    pub(crate) fn overview_source(
        &self,
    ) -> impl Fn() -> futures_lite::future::Boxed<Option<Overview>> + Send + Sync + use<> {
        let inputs = self.inputs.0.clone();
        move || {
            let (inputs, (answer, answered)) = (inputs.clone(), async_channel::bounded(1));
            Box::pin(async move {
                inputs.send(Input::OverviewWanted(answer)).await.ok()?;
                answered.recv().await.ok()
            })
        }
    }

    /// The address, with the port that was really bound.
    pub fn address(&self) -> &Address {
        self.listener.address()
    }

    /// Serves until a client shuts the cluster down. Dropping the future aborts every comm.
    pub async fn run(self) {
        let (inputs, received) = self.inputs;
        let _accepting = overhand_rt::spawn(accept(self.listener, inputs.clone()));

        let server = Server { inputs, workers: HashMap::new(), clients: HashMap::new() };
        // On the async threads, beside the comms' own tasks, nothing is handed between threads.
        overhand_rt::spawn(
            server.serve(Core::new(self.options.worker_ttl, self.options.steal_after), received),
        )
        .await;
    }
}

struct Server {
    inputs: Sender<Input>,
    workers: HashMap<WorkerId, PeerComm<ToWorker>>,
    clients: HashMap<ClientId, PeerComm<ToClient>>,
}

impl Server {
    async fn serve(mut self, mut core: Core, received: Receiver<Input>) {
        let started = Instant::now();
        let mut ticked = started;
        loop {
            let tick_at = ticked + if core.has_work() { TICK } else { IDLE_TICK };
            let first = overhand_rt::timeout(
                tick_at.saturating_duration_since(Instant::now()),
                received.recv(),
            )
            .await;
            let waiting = std::iter::from_fn(|| received.try_recv().ok()).take(EVENT_BATCHES);
            for input in first.and_then(Result::ok).into_iter().chain(waiting) {
                let now = started.elapsed();
                for event in self.on_input(input, &core) {
                    core.handle(now, event);
                }
            }
            if Instant::now() >= tick_at {
                ticked = Instant::now();
                core.handle(started.elapsed(), Event::Tick);
            }
            if !self.carry_out(core.decide()) {
                break;
            }
            overhand_rt::yield_now().await;
        }
        let workers = self.workers.into_values().map(PeerComm::close);
        let closing =
            Vec::from_iter(workers.chain(self.clients.into_values().map(PeerComm::close)));
        for comm in closing {
            comm.await;
        }
    }

    /// Keeps the comms in step with what has come, and gives the events for the core.
    fn on_input(&mut self, input: Input, core: &Core) -> Vec<Event> {
        match input {
            Input::OverviewWanted(answer) => {
                let _ = answer.try_send(core.overview());
                Vec::new()
            }
            Input::Events(events) => events,
            Input::Left(event) => {
                match &event {
                    Event::WorkerLeft { worker, .. } => drop(self.workers.remove(worker)),
                    Event::ClientLeft(id) => drop(self.clients.remove(id)),
                    _ => {}
                }
                vec![event]
            }
            Input::Joined(number, Hello { worker: Some(info), .. }, connection) => {
                let worker = WorkerId(number);
                let reading = read(
                    connection.reader,
                    self.inputs.clone(),
                    move |message| Event::Worker(worker, message),
                    move |cause| Event::WorkerLeft { worker, cause },
                );
                self.workers.insert(worker, PeerComm::new(connection.writer, reading));
                vec![Event::WorkerJoined(worker, info)]
            }
            Input::Joined(number, Hello { worker: None, .. }, connection) => {
                let client = ClientId(number);
                let reading = read(
                    connection.reader,
                    self.inputs.clone(),
                    move |message| Event::Client(client, message),
                    move |_| Event::ClientLeft(client),
                );
                self.clients.insert(client, PeerComm::new(connection.writer, reading));
                Vec::new()
            }
        }
    }

    /// Says whether to go on.
    fn carry_out(&mut self, instructions: Vec<Instruction>) -> bool {
        let mut workers = Vec::new();
        let mut clients = Vec::new();
        let mut go_on = true;
        for instruction in instructions {
            match instruction {
                Instruction::Worker(id, message) => {
                    queue(&mut self.workers, &mut workers, id, message)
                }
                Instruction::Client(id, message) => {
                    queue(&mut self.clients, &mut clients, id, message)
                }
                Instruction::Disconnect(id) => {
                    if let Some(comm) = self.workers.remove(&id) {
                        comm.close().detach();
                    }
                }
                Instruction::Exit => go_on = false,
            }
        }
        flush(&mut self.workers, &workers);
        flush(&mut self.clients, &clients);
        go_on
    }
}

fn flush<Id: std::hash::Hash + Eq, T: Serialize + Send + Sync + 'static>(
    comms: &mut HashMap<Id, PeerComm<T>>,
    touched: &[Id],
) {
    for id in touched {
        if let Some(comm) = comms.get_mut(id) {
            comm.flush();
        }
    }
}

/// Holds a message for its peer until the next flush, and notes which peers have any.
fn queue<Id: std::hash::Hash + Eq, T>(
    comms: &mut HashMap<Id, PeerComm<T>>,
    touched: &mut Vec<Id>,
    id: Id,
    message: T,
) {
    if let Some(comm) = comms.get_mut(&id) {
        if comm.pending.is_empty() {
            touched.push(id);
        }
        comm.pending.push(message);
    }
}

impl<T: Serialize + Send + Sync + 'static> PeerComm<T> {
    fn new(writer: Writer, reading: impl Future<Output = ()> + Send + 'static) -> Self {
        let (outbox, writing) = Outbox::new(writer);
        Self {
            outbox,
            pending: Vec::new(),
            writing: overhand_rt::spawn(writing),
            _reading: overhand_rt::spawn(reading),
        }
    }

    fn flush(&mut self) {
        self.outbox.extend(self.pending.drain(..));
    }

    fn close(mut self) -> Task<()> {
        self.flush();
        self.outbox.close();
        overhand_rt::spawn(async move {
            let comm = self;
            overhand_rt::timeout(FAREWELL, comm.writing).await;
        })
    }
}

async fn read<T: DeserializeOwned>(
    mut reader: Reader,
    inputs: Sender<Input>,
    event: impl Fn(T) -> Event,
    left: impl FnOnce(String) -> Event,
) {
    let cause = loop {
        let events = match reader.read().await.and_then(|message| message.decode::<Vec<T>>()) {
            Ok(messages) => messages.into_iter().map(&event).collect(),
            Err(error) => break error,
        };
        if inputs.send(Input::Events(events)).await.is_err() {
            return;
        }
    };
    let _ = inputs.send(Input::Left(left(cause.to_string()))).await;
}

async fn accept(listener: Box<dyn Listener>, inputs: Sender<Input>) {
    let mut number = WorkerId::first(fastrand::u64(..)).0;
    while let Ok(mut connection) = listener.accept().await {
        number += 1;
        let inputs = inputs.clone();
        let introduce = async move {
            match overhand_rt::timeout(HELLO_DEADLINE, read_hello(&mut connection)).await {
                Some(Ok(Some(hello))) => {
                    let _ = inputs.send(Input::Joined(number, hello, connection)).await;
                }
                Some(Ok(None)) => {}
                outcome => {
                    tracing::debug!("{} did not say hello: {outcome:?}", connection.info().peer);
                }
            }
        };
        overhand_rt::spawn(introduce).detach();
    }
}

/// Gives `None` for a process of another release, once that has been told so.
async fn read_hello(connection: &mut Connection) -> Result<Option<Hello>> {
    let message = overhand_net::first_message(connection).await?;
    let Some(refusal) = message.decode::<Release>()?.refusal() else {
        return message.decode().map(Some);
    };
    let Refusal::Refused(why) = &refusal;
    tracing::warn!("refused {}: {why}", connection.info().peer);
    connection.writer.write(Message::new(&[refusal], Vec::new())?).await?;
    connection.writer.close().await?;
    Ok(None)
}
