//! Connects the core to comms and to the clock. One task owns the core; it handles all waiting
//! events, then places tasks once.

use std::collections::HashMap;
use std::time::{Duration, Instant, SystemTime};

use async_channel::{Receiver, Sender};

use overhand_comm::{
    Address, Backend, Connection, Error, Listener, Message, Reader, Result, Writer,
};
use overhand_net::{Outbox, Registry};
use overhand_process::ProcessIdentity;
use overhand_protocol::WorkerId;
use overhand_protocol::client::ToClient;
use overhand_protocol::hello::{Hello, Refusal, Release};
use overhand_protocol::overview::Overview;
use overhand_protocol::table_job::Submission;
use overhand_protocol::worker::ToWorker;
use overhand_rt::Task;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::core::{ClientId, Core, Event, Instruction, Record};
use crate::journal::{Journal, fence_by_clock};
use crate::limits::{
    AFTER_STALL, EVENT_BATCHES, FAREWELL, HELLO_DEADLINE, IDLE_TICK, MAX_CLOCK_STEP, SILENT_CLIENT,
    TICK,
};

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
        // Only a state directory can fail it.
        let _ = self.serve(None).await;
    }

    /// The same, going on with the jobs of a state directory. It fails if that cannot be written.
    pub(crate) async fn serve(self, state: Option<(Journal, Vec<Record>)>) -> anyhow::Result<()> {
        let mut core = Core::new(self.options.worker_ttl, self.options.steal_after);
        let (journal, records) = state.unzip();
        core.set_wall_clock(wall_clock());
        core.set_start(
            journal.as_ref().map_or_else(fence_by_clock, Journal::first_fence),
            journal.is_some(),
        );
        let has_exited = |job: &Submission| {
            job.client.as_ref().and_then(ProcessIdentity::has_ended) == Some(true)
        };
        core.restore(records.unwrap_or_default(), has_exited);

        let (inputs, received) = self.inputs;
        let _accepting = overhand_rt::spawn(accept(self.listener, inputs.clone()));

        let server = Server {
            inputs,
            workers: HashMap::new(),
            clients: HashMap::new(),
            journal,
            stalled_until: None,
        };
        // On the async threads, beside the comms' own tasks, nothing is handed between threads.
        overhand_rt::spawn(server.serve(core, received)).await
    }
}

fn wall_clock() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

struct Server {
    inputs: Sender<Input>,
    workers: HashMap<WorkerId, PeerComm<ToWorker>>,
    clients: HashMap<ClientId, PeerComm<ToClient>>,
    journal: Option<Journal>,
    /// When the scheduler itself last came out of a stop.
    stalled_until: Option<Instant>,
}

impl Server {
    async fn serve(mut self, mut core: Core, received: Receiver<Input>) -> anyhow::Result<()> {
        let mut now = Duration::ZERO;
        let mut woken = Instant::now();
        let mut ticked = woken;
        loop {
            let tick_at = ticked + if core.has_work() { TICK } else { IDLE_TICK };
            let first = overhand_rt::timeout(
                tick_at.saturating_duration_since(Instant::now()),
                received.recv(),
            )
            .await;
            let slept = std::mem::replace(&mut woken, Instant::now()).elapsed();
            now += slept.min(MAX_CLOCK_STEP);
            if slept > MAX_CLOCK_STEP {
                self.stalled_until = Some(woken);
            }
            core.set_wall_clock(wall_clock());
            let waiting = std::iter::from_fn(|| received.try_recv().ok()).take(EVENT_BATCHES);
            for input in first.and_then(Result::ok).into_iter().chain(waiting) {
                for event in self.on_input(input, &core) {
                    core.handle(now, event);
                }
            }
            if Instant::now() >= tick_at {
                ticked = Instant::now();
                core.handle(now, Event::Tick);
            }
            let instructions = core.decide();
            self.save(core.take_records()).await?;
            if !self.carry_out(instructions) {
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
        Ok(())
    }

    /// Nobody may hear of a change that a crash could still undo, so all else waits for this.
    async fn save(&mut self, records: Vec<Record>) -> anyhow::Result<()> {
        if let Some(mut journal) = self.journal.take_if(|_| !records.is_empty()) {
            self.journal =
                Some(overhand_rt::unblock(move || journal.save(records).map(|()| journal)).await?);
        }
        Ok(())
    }

    /// Keeps the comms in step with what has come, and gives the events for the core.
    fn on_input(&mut self, input: Input, core: &Core) -> Vec<Event> {
        match input {
            Input::OverviewWanted(answer) => {
                let _ = answer.try_send(core.overview());
                Vec::new()
            }
            Input::Events(events) => events,
            // The client may have given up a silent scheduler, and is then dialling it again.
            Input::Left(Event::ClientLeft(id))
                if self.stalled_until.is_some_and(|at| at.elapsed() < AFTER_STALL) =>
            {
                self.clients.remove(&id);
                let inputs = self.inputs.clone();
                let unless_it_returns = async move {
                    overhand_rt::sleep(SILENT_CLIENT).await;
                    let _ = inputs.send(Input::Events(vec![Event::ClientLeft(id)])).await;
                };
                overhand_rt::spawn(unless_it_returns).detach();
                vec![Event::ClientCutOff(id)]
            }
            Input::Left(event) => {
                match &event {
                    Event::WorkerLeft { worker, .. } => drop(self.workers.remove(worker)),
                    Event::ClientLeft(id) | Event::ClientCutOff(id) => {
                        drop(self.clients.remove(id))
                    }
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
                    move |cause, _| Event::WorkerLeft { worker, cause: cause.to_string() },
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
                    move |cause, silence| {
                        if matches!(cause, Error::Stalled(_)) || silence >= SILENT_CLIENT {
                            Event::ClientCutOff(client)
                        } else {
                            Event::ClientLeft(client)
                        }
                    },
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

/// Passes on a peer's messages. At its end, `left` is told why, and how long the peer had been silent.
async fn read<T: DeserializeOwned>(
    mut reader: Reader,
    inputs: Sender<Input>,
    event: impl Fn(T) -> Event,
    left: impl FnOnce(Error, Duration) -> Event,
) {
    let mut heard = Instant::now();
    let cause = loop {
        let events = match reader.read().await.and_then(|message| message.decode::<Vec<T>>()) {
            Ok(messages) => messages.into_iter().map(&event).collect(),
            Err(error) => break error,
        };
        heard = Instant::now();
        if inputs.send(Input::Events(events)).await.is_err() {
            return;
        }
    };
    let _ = inputs.send(Input::Left(left(cause, heard.elapsed()))).await;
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
