//! A cluster of real processes on this machine, which ends with its client.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use overhand_comm::{Address, Role, Token};
use overhand_net::{NetArgs, Registry};
use overhand_process::{Child, Tether};

use crate::{Error, Result, code};

/// The client reports fallbacks itself, once for the whole cluster.
const LOG_LEVELS: &str = "warn,overhand_net::backend=error";

/// A program, and the arguments that come before its flags.
#[derive(Debug, Clone)]
pub struct Program {
    path: PathBuf,
    args: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
}

impl Program {
    /// A program that takes the flags at once, as a binary made with `overhand_worker::main` does.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), args: Vec::new(), variables: Vec::new() }
    }

    /// Adds an argument.
    pub fn arg(mut self, arg: impl Into<OsString>) -> Self {
        self.args.push(arg.into());
        self
    }

    #[doc(hidden)]
    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// The `overhand` beside this program or one folder up, or else the one on the `PATH`.
    fn overhand() -> Self {
        let here = std::env::current_exe().unwrap_or_default();
        let near = here
            .ancestors()
            .skip(1)
            .take(2)
            .map(|folder| folder.join("overhand"))
            .find(|path| path.is_file());
        Self::new(near.unwrap_or("overhand".into()))
    }
}

/// How to start a local cluster.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LocalCluster {
    /// By default one for every four CPUs, and from two to eight.
    pub workers: usize,
    /// `ucx`, `tcp` or `tls`. By default `ucx`, or `tls` if `net` has certificates.
    pub protocol: Option<String>,
    /// The comms' settings. Without a token file, the cluster gets a token of its own.
    pub net: NetArgs,
    /// By default `overhand scheduler`.
    pub scheduler: Program,
    /// By default `overhand worker`. Further flags, such as `--nthreads=2`, are its arguments.
    pub worker: Program,
    /// Its token, for a client that lets other processes join it.
    #[doc(hidden)]
    pub secret: Option<String>,
}

impl Default for LocalCluster {
    fn default() -> Self {
        Self {
            workers: (overhand_process::cpus() / 4).clamp(2, 8),
            protocol: None,
            net: NetArgs::default(),
            scheduler: Program::overhand().arg("scheduler"),
            worker: Program::overhand().arg("worker"),
            secret: None,
        }
    }
}

/// The running processes. The launcher stops first, so that no worker misses its scheduler.
pub(crate) struct Processes {
    _launcher: Child,
    _scheduler: Child,
    pub launcher_ended: Shared<BoxFuture<'static, ()>>,
}

impl LocalCluster {
    pub(crate) async fn start(&self) -> Result<(Processes, Registry, Address)> {
        let secret = self.secret.clone().map_or_else(Token::generate, Ok)?;
        let settings = match self.net.token_file {
            Some(_) => self.net.settings()?,
            None => self.net.settings_with(Token::new(&secret)?)?,
        };
        let spawn = |program: &Program, flags: &[&str], stdout: Stdio| {
            let mut command = Command::new(&program.path);
            command
                .args(&program.args)
                .args(flags)
                .args(self.net.to_flags())
                .arg(Tether::Client.flag());
            command.envs(program.variables.iter().cloned());
            command.env("OVERHAND_TOKEN", &secret).stdout(stdout);
            // The settings of another cluster are not for this one.
            command.env(overhand_process::CONFIG, "").env_remove(overhand_process::SCHEDULER_FILE);
            command.envs(
                overhand_process::logs_json().then_some((overhand_process::LOG_FORMAT, "json")),
            );
            command
                .env("OVERHAND_LOG", std::env::var_os("OVERHAND_LOG").unwrap_or(LOG_LEVELS.into()));
            Child::spawn(&mut command).map_err(|error| {
                Error::new(
                    code::CONFIG,
                    format!("{} cannot be started: {error}", program.path.display()),
                )
            })
        };
        let protocol = self.protocol.as_deref().unwrap_or(self.net.default_protocol());
        let mut scheduler = spawn(
            &self.scheduler,
            &["--port=0", "--no-dashboard", "--protocol", protocol],
            Stdio::piped(),
        )?;
        let stdout = scheduler.take_stdout();
        let line = overhand_rt::unblock(move || BufReader::new(stdout?).lines().next()?.ok()).await;
        let line = line.ok_or(Error::new(
            code::CONFIG,
            "the local scheduler did not start; its reason is on standard error",
        ))?;
        // What tasks print must not mix with the client's results.
        let launcher = spawn(
            &self.worker,
            &[&line, "--nworkers", &self.workers.to_string()],
            std::io::stderr().into(),
        )?;
        let launcher_ended = launcher.ended().boxed().shared();
        let processes = Processes { _launcher: launcher, _scheduler: scheduler, launcher_ended };
        Ok((processes, Registry::new(Role::Client, &settings), line.parse()?))
    }
}
