//! Runs programs in a folder of their own, and looks at them through `/proc`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

pub use rustix::process::Signal;
use rustix::process::{Pid, Resource, Rlimit};
use tempfile::TempDir;

use crate::{HANG, wait_for, wait_until};

/// The token of every process in a sandbox.
pub const TOKEN: &str = "a secret for tests";

/// A folder that a test's processes run in, with nothing of the user's.
pub struct Sandbox {
    folder: TempDir,
    logs: AtomicU32,
}

impl Default for Sandbox {
    fn default() -> Self {
        let sandbox = Self { folder: tempfile::tempdir().unwrap(), logs: AtomicU32::new(0) };
        ["logs", "spill"].iter().for_each(|name| fs::create_dir(sandbox.path(name)).unwrap());
        sandbox
    }
}

impl Sandbox {
    /// A path inside.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A command for one of the workspace's programs, or for an absolute path.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(built(program));
        command
            .current_dir(self.folder.path())
            .env("HOME", self.folder.path())
            .env("TMPDIR", self.path("spill"));
        command.env("OVERHAND_TOKEN", TOKEN).env("OVERHAND_TEST_SANDBOX", self.folder.path());
        // The machine's own GPUs must not change what a test starts.
        command.env("CUDA_VISIBLE_DEVICES", "").env("OVERHAND_DASHBOARD_ADDRESS", "127.0.0.1:0");
        [
            "OVERHAND_SCHEDULER",
            "OVERHAND_SCHEDULER_FILE",
            "OVERHAND_CONFIG",
            "OVERHAND_LOG",
            "XDG_CONFIG_HOME",
        ]
        .iter()
        .for_each(|name| _ = command.env_remove(name));
        command
    }

    /// `overhand` with arguments that are split at spaces.
    pub fn overhand(&self, args: &str) -> Command {
        let mut command = self.command("overhand");
        command.args(args.split_whitespace());
        command
    }

    /// Starts a command.
    pub fn spawn(&self, command: &mut Command) -> Process {
        let log = self.path(&format!("logs/{}", self.logs.fetch_add(1, Ordering::Relaxed)));
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(&log).unwrap())
            .spawn()
            .unwrap();
        let (stdout, (sender, lines)) = (child.stdout.take().unwrap(), mpsc::channel());
        std::thread::spawn(move || {
            BufReader::new(stdout)
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Process { child, lines, log }
    }

    /// Runs `overhand` to its end.
    pub fn run(&self, args: &str) -> Ended {
        self.spawn(&mut self.overhand(args)).finish()
    }

    /// The live processes that were started here, and their descendants.
    pub fn processes(&self) -> Vec<u32> {
        let mark = format!("OVERHAND_TEST_SANDBOX={}", self.folder.path().display());
        let pids = fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let marked = |pid: &u32| {
            let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            environment.split(|byte| *byte == 0).any(|variable| variable == mark.as_bytes())
        };
        pids.filter(marked).collect()
    }

    /// The names in a folder, hidden ones too, in order.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = self.path(folder).read_dir().into_iter().flatten().flatten();
        let mut names =
            Vec::from_iter(entries.map(|entry| entry.file_name().into_string().unwrap()));
        names.sort();
        names
    }

    /// Whether an output, or its hidden folder, is there.
    pub fn has_trace_of(&self, output: &str) -> bool {
        self.list(".").iter().any(|name| name == output || name.starts_with(&format!(".{output}.")))
    }
}

/// Runs `command` through a program that executes its last arguments, such as `unshare`.
pub fn wrapped(wrapper: &[&str], command: &Command) -> Command {
    let mut outer = Command::new(wrapper[0]);
    outer.args(&wrapper[1..]).arg(command.get_program()).args(command.get_args());
    command.get_current_dir().map(|folder| outer.current_dir(folder));
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => outer.env(name, value),
            None => outer.env_remove(name),
        };
    }
    outer
}

/// Whether a command, split at spaces, can be run and succeeds.
pub fn succeeds(command: &str) -> bool {
    let words = Vec::from_iter(command.split_whitespace());
    Command::new(words[0]).args(&words[1..]).output().is_ok_and(|ran| ran.status.success())
}

fn built(program: &str) -> PathBuf {
    let here = std::env::current_exe().unwrap();
    // A test lies one folder below the programs, and a benchmark beside them.
    let found = here
        .ancestors()
        .skip(1)
        .take(2)
        .map(|folder| folder.join(program))
        .find(|path| path.is_file());
    found.unwrap_or_else(|| {
        panic!("{program} is not built; run `cargo build --workspace --all-targets`")
    })
}

/// A running program. Dropping it kills it.
pub struct Process {
    child: Child,
    lines: Receiver<String>,
    log: PathBuf,
}

/// What a program left.
#[derive(Debug)]
pub struct Ended {
    /// Its exit status, unless a signal killed it.
    pub code: Option<i32>,
    /// What it printed, apart from lines that were already read.
    pub stdout: String,
    /// What it logged.
    pub stderr: String,
}

impl Ended {
    /// The one JSON value that it printed, after it exited with `code`.
    #[track_caller]
    pub fn json(&self, code: i32) -> serde_json::Value {
        assert_eq!(self.code, Some(code), "{self:#?}");
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }

    /// Checks that it exited with 0, and logged no warning or error.
    #[track_caller]
    pub fn assert_clean(&self) {
        assert!(
            self.code == Some(0) && self.stderr.lines().all(|line| line.contains(" info: ")),
            "{self:#?}"
        );
    }
}

impl Process {
    /// Its id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The next line that it prints.
    #[track_caller]
    pub fn line(&self) -> String {
        self.lines
            .recv_timeout(HANG)
            .unwrap_or_else(|error| panic!("no line came ({error}); it logged:\n{}", self.log()))
    }

    /// Gives it a line.
    pub fn type_line(&mut self, line: &str) {
        // In one write, since the first of several lines may end the program.
        self.child.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// What it has logged so far.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// Waits until it has logged this text.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("the log to say {text:?}"), || self.log().contains(text));
    }

    /// Signals it. After SIGSTOP, it waits until the process has really stopped.
    pub fn signal(&self, signal: Signal) {
        send_signal(self.pid(), signal);
    }

    /// Has the kernel kill it as soon as it writes more to a file than its log may still need.
    pub fn doom_at_first_file(&self) {
        let pid = Some(Pid::from_child(&self.child));
        for (resource, most) in
            [(Resource::Core, 0), (Resource::Fsize, self.log().len() as u64 + 2048)]
        {
            rustix::process::prlimit(
                pid,
                resource,
                Rlimit { current: Some(most), maximum: Some(most) },
            )
            .unwrap();
        }
    }

    /// Whether it has ended.
    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits for its end.
    #[track_caller]
    pub fn finish(mut self) -> Ended {
        let status = wait_for("a process to end", || self.child.try_wait().unwrap());
        let stdout = std::iter::from_fn(|| self.lines.recv_timeout(HANG).ok())
            .map(|line| line + "\n")
            .collect();
        Ended { code: status.code(), stdout, stderr: self.log() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("process {} logged:\n{}", self.pid(), self.log());
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Signals a process that the test started. After SIGSTOP, it waits until all its threads have stopped.
pub fn send_signal(pid: u32, signal: Signal) {
    rustix::process::kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
    let stopped = |task: fs::DirEntry| {
        fs::read_to_string(task.path().join("stat")).map_or(true, |stat| stat.contains(") T "))
    };
    wait_until("a process to stop", || {
        signal != Signal::STOP
            || fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten().all(stopped)
    });
}

/// A figure in kB from a process's status, such as `VmRSS`, in bytes.
pub fn memory(pid: u32, field: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() << 10
}

/// The CPU time of a process's live threads.
pub fn cpu_time(pid: u32) -> Duration {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let nanos = tasks.filter_map(|task| {
        fs::read_to_string(task.path().join("schedstat"))
            .ok()?
            .split(' ')
            .next()?
            .parse::<u64>()
            .ok()
    });
    Duration::from_nanos(nanos.sum())
}

/// What a process's descriptors refer to.
pub fn descriptors(pid: u32) -> Vec<String> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    entries
        .filter_map(|entry| Some(fs::read_link(entry.path()).ok()?.display().to_string()))
        .collect()
}

/// How many shared-memory segments a process has mapped.
pub fn shared_segments(pid: u32) -> usize {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    maps.lines().filter(|line| line.contains("/SYSV") || line.contains("/dev/shm/")).count()
}

/// The local addresses of a process's TCP and UDP sockets, in the kernel's hexadecimal.
pub fn socket_addresses(pid: u32, only_listening: bool) -> Vec<String> {
    let own = descriptors(pid);
    let tables = ["tcp", "tcp6", "udp", "udp6"]
        .map(|kind| fs::read_to_string(format!("/proc/{pid}/net/{kind}")).unwrap_or_default());
    let rows = tables
        .iter()
        .flat_map(|table| table.lines().skip(1))
        .map(|row| Vec::from_iter(row.split_whitespace()));
    rows.filter(|row| {
        own.contains(&format!("socket:[{}]", row[9])) && (!only_listening || row[3] == "0A")
    })
    .map(|row| row[1].to_owned())
    .collect()
}
