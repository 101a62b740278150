//! A cluster's client, as calls that wait with the interpreter released, and that Ctrl-C ends.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use clap::Parser;
use overhand_client::{Error, Graph, LocalCluster, NetArgs, Output, Program, Role, Task, code};
use overhand_protocol::Kind;
use overhand_table::Work;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;

use crate::buffers::Received;
use crate::error::failed;

/// So often a call that waits lets Python handle its signals.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);
/// A smaller result is quicker to copy than to wrap.
const MIN_WRAPPED_BYTES: usize = 64 << 10;

/// A result that lies on the workers, or has yet to be computed.
#[pyclass(frozen)]
pub struct Remote(overhand_client::Remote);

type Remotes<'py> = Vec<PyRef<'py, Remote>>;

fn wrapped(remotes: Vec<overhand_client::Remote>) -> Vec<Remote> {
    remotes.into_iter().map(Remote).collect()
}

#[pymethods]
impl Remote {
    /// `pending`, `finished`, `cancelled` or `error`.
    fn status(&self) -> &'static str {
        match self.0.outcome() {
            None => "pending",
            Some(Ok(())) => "finished",
            Some(Err(error)) if error.code == code::CANCELLED => "cancelled",
            Some(Err(_)) => "error",
        }
    }
}

/// Waits for work, for up to so many `seconds`. Whatever ends the wait early drops the work.
fn wait<T: Send>(
    py: Python<'_>,
    seconds: Option<f64>,
    work: impl Future<Output = Result<T, Error>> + Send,
) -> PyResult<T> {
    let limit = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok());
    let began = std::time::Instant::now();
    let mut work = std::pin::pin!(work);
    loop {
        let step = limit.map_or(SIGNAL_INTERVAL, |limit| {
            limit.saturating_sub(began.elapsed()).min(SIGNAL_INTERVAL)
        });
        if let Some(outcome) =
            py.detach(|| overhand_rt::block_on(overhand_rt::timeout(step, work.as_mut())))
        {
            return outcome.map_err(failed);
        }
        py.check_signals()?;
        if limit.is_some_and(|limit| began.elapsed() >= limit) {
            return Err(pyo3::exceptions::PyTimeoutError::new_err(
                "the tasks have not finished in time",
            ));
        }
    }
}

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Flags {
    #[command(flatten)]
    net: NetArgs,
}

fn net_args(flags: Vec<OsString>) -> PyResult<NetArgs> {
    Ok(Flags::try_parse_from(flags).map_err(|error| failed(Error::new("usage", error)))?.net)
}

fn parse_work(json: &str) -> PyResult<Work> {
    serde_json::from_str(json).map_err(|error| failed(Error::new(code::INTERNAL, error)))
}

#[pyclass(frozen, weakref)]
pub struct Client {
    client: Mutex<Option<overhand_client::Client>>,
    /// The process that has made it. A fork has none of its threads, and must leave its cluster alone.
    pid: u32,
}

impl Drop for Client {
    fn drop(&mut self) {
        self.end();
    }
}

impl Client {
    fn new(client: overhand_client::Client) -> Self {
        Self { client: Mutex::new(Some(client)), pid: std::process::id() }
    }

    /// Another cluster has other results under the same ids.
    fn own(&self, remotes: &Remotes<'_>) -> PyResult<Vec<overhand_client::Remote>> {
        if remotes.is_empty() {
            return Ok(Vec::new());
        }
        let client = self.open()?;
        if !remotes.iter().all(|remote| client.has_made(&remote.0)) {
            return Err(failed(Error::new(
                "usage",
                "futures or datasets of two clients cannot be used together",
            )));
        }
        Ok(remotes.iter().map(|remote| remote.0.clone()).collect())
    }

    fn end(&self) {
        let client = self.client.lock().take();
        match client {
            Some(client) if self.pid == std::process::id() => overhand_rt::block_on(client.close()),
            other => std::mem::forget(other),
        }
    }

    fn open(&self) -> PyResult<overhand_client::Client> {
        if self.pid != std::process::id() {
            return Err(failed(Error::new(code::CONFIG, "a client cannot be used after a fork")));
        }
        self.client
            .lock()
            .clone()
            .ok_or_else(|| failed(Error::new(code::CANCELLED, "the client has been closed")))
    }
}

#[pymethods]
impl Client {
    /// Joins a cluster by its address, or by its scheduler file.
    #[staticmethod]
    fn connect(
        py: Python<'_>,
        contact: &str,
        is_file: bool,
        net_flags: Vec<OsString>,
        seconds: f64,
    ) -> PyResult<Self> {
        let net = net_args(net_flags)?;
        let patience = Duration::try_from_secs_f64(seconds).unwrap_or_default();
        let client = wait(py, None, async {
            let registry = net.registry(Role::Client)?;
            match is_file {
                true => {
                    overhand_client::Client::connect_file(&registry, contact.as_ref(), patience)
                        .await
                }
                false => {
                    overhand_client::Client::connect(&registry, &contact.parse()?, patience).await
                }
            }
        })?;
        Ok(Self::new(client))
    }

    /// Starts a cluster that has this `secret`. Its workers get more flags, and a path for Python's modules.
    #[staticmethod]
    fn local(
        py: Python<'_>,
        program_and_secret: (PathBuf, String),
        workers_and_protocol: (Option<usize>, Option<String>),
        worker_flags_and_python_path: (Vec<OsString>, OsString),
        net_flags: Vec<OsString>,
    ) -> PyResult<Self> {
        let ((program, secret), (workers, protocol)) = (program_and_secret, workers_and_protocol);
        let (worker_flags, python_path) = worker_flags_and_python_path;
        let mut cluster = LocalCluster::default();
        cluster.workers = workers.unwrap_or(cluster.workers);
        (cluster.protocol, cluster.net, cluster.secret) =
            (protocol, net_args(net_flags)?, Some(secret));
        cluster.scheduler = Program::new(&program).arg("scheduler");
        let worker = Program::new(program).arg("worker").env("PYTHONPATH", python_path);
        cluster.worker = worker_flags.into_iter().fold(worker, Program::arg);
        wait(py, None, overhand_client::Client::local(&cluster)).map(Self::new)
    }

    /// Ends all that waits, and a local cluster.
    fn close(&self, py: Python<'_>) {
        py.detach(|| self.end());
    }

    fn address(&self) -> PyResult<String> {
        Ok(self.open()?.comm().peer.to_string())
    }

    /// The cluster's workers and jobs, as JSON, once it has so many workers.
    fn status(&self, py: Python<'_>, workers: usize) -> PyResult<String> {
        let client = self.open()?;
        wait(py, None, async {
            client.wait_for_workers(workers).await?;
            serde_json::to_string(&client.status().await?)
                .map_err(|error| Error::new(code::INTERNAL, error))
        })
    }

    /// A result that the scheduler can make again on any worker.
    fn constant(&self, py: Python<'_>, bytes: &[u8]) -> PyResult<Remote> {
        wait(py, None, self.open()?.submit(Task::constant(Bytes::copy_from_slice(bytes))))
            .map(Remote)
    }

    fn scatter(&self, py: Python<'_>, bytes: &[u8], broadcast: bool) -> PyResult<Remote> {
        let (client, bytes) = (self.open()?, Bytes::copy_from_slice(bytes));
        let spread = async {
            if broadcast { client.broadcast(bytes).await } else { client.scatter(bytes).await }
        };
        wait(py, None, spread).map(Remote)
    }

    /// Calls a pickled function with each of the pickled arguments, and their inputs.
    fn submit(
        &self,
        py: Python<'_>,
        function: &Remote,
        calls: Vec<(PyBackedBytes, Remotes<'_>)>,
        resources: BTreeMap<String, u32>,
    ) -> PyResult<Vec<Remote>> {
        let mut graph = Graph::new();
        for (args, inputs) in calls {
            let task = Task::new(Kind::PYTHON, &Bytes::copy_from_slice(&args)).input(&function.0);
            let task = task.inputs(&self.own(&inputs)?);
            let node = graph.add(
                resources.iter().fold(task, |task, (name, amount)| task.resource(name, *amount)),
            );
            graph.keep(node);
        }
        wait(py, None, self.open()?.submit_graph(graph)).map(wrapped)
    }

    fn gather<'py>(
        &self,
        py: Python<'py>,
        remotes: Remotes<'_>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let results = wait(py, None, self.open()?.gather_bytes(&self.own(&remotes)?))?;
        let to_python = |bytes: Bytes| match bytes.len() {
            ..MIN_WRAPPED_BYTES => Ok(PyBytes::new(py, &bytes).into_any()),
            _ => Ok(Bound::new(py, Received(bytes))?.into_any()),
        };
        results.into_iter().map(to_python).collect()
    }

    /// The places of those that have ended, well or not, once there is one.
    fn first_ended(
        &self,
        py: Python<'_>,
        remotes: Remotes<'_>,
        seconds: Option<f64>,
    ) -> PyResult<Vec<usize>> {
        wait(py, seconds, self.open()?.first_ended(&self.own(&remotes)?))
    }

    fn cancel(&self, py: Python<'_>, remotes: Remotes<'_>) -> PyResult<()> {
        let client = self.open()?;
        client.cancel(&self.own(&remotes)?);
        // The scheduler answers in order, so the tasks' news has come by then.
        wait(py, None, client.status()).map(drop)
    }

    fn read_dataset(&self, py: Python<'_>, work: &str) -> PyResult<Vec<Remote>> {
        wait(py, None, self.open()?.read_dataset(parse_work(work)?)).map(wrapped)
    }

    fn make_dataset(
        &self,
        py: Python<'_>,
        work: &str,
        sides: Vec<Option<Remotes<'_>>>,
    ) -> PyResult<Vec<Remote>> {
        let sides = sides.iter().map(|side| side.as_ref().map(|side| self.own(side)).transpose());
        let sides = sides.collect::<PyResult<Vec<_>>>()?;
        wait(py, None, self.open()?.make_dataset(parse_work(work)?, &sides)).map(wrapped)
    }

    fn shuffle_on_gpus(
        &self,
        py: Python<'_>,
        inputs: Remotes<'_>,
        keys: Vec<String>,
        partitions: u32,
    ) -> PyResult<Vec<Remote>> {
        wait(py, None, self.open()?.shuffle_on_gpus(&self.own(&inputs)?, keys, partitions))
            .map(wrapped)
    }

    fn write_dataset(
        &self,
        py: Python<'_>,
        work: &str,
        partitions: Remotes<'_>,
        path: PathBuf,
        overwrite: bool,
    ) -> PyResult<u64> {
        let mut output = Output::new(path);
        output.overwrite = overwrite;
        wait(
            py,
            None,
            self.open()?.write_dataset(parse_work(work)?, self.own(&partitions)?, output),
        )
    }

    /// The rows of all partitions, and the schema that fits them all, in Arrow's encoding.
    fn describe(&self, py: Python<'_>, partitions: Remotes<'_>) -> PyResult<(u64, Received)> {
        let described = wait(py, None, self.open()?.describe(&self.own(&partitions)?))?;
        let rows = described.iter().map(overhand_table::Described::rows).sum();
        let empty = overhand_table::empty_buffer(described);
        Ok((rows, Received(empty.map_err(crate::error::table_failed)?)))
    }
}

/// Says where the wheel has its UCX.
#[pyfunction]
pub fn look_for_ucx_last_in(folder: PathBuf) {
    overhand_net::look_for_ucx_last_in(folder);
}
