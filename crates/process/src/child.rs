//! A child process that ends with its handle.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{ChildStdout, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};

/// How long a released child has to exit before it is killed.
const GRACE: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_micros(500);

/// A child that has been given a [`Tether`](crate::Tether) flag. Dropping it waits for its end.
pub struct Child(std::process::Child);

impl Child {
    /// Starts the child in a process group of its own, so that Ctrl-C reaches only the parent,
    /// which stops its children in order.
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        command.stdin(Stdio::piped()).process_group(0).spawn().map(Self)
    }

    /// Its standard output, if that was piped.
    pub fn take_stdout(&mut self) -> Option<ChildStdout> {
        self.0.stdout.take()
    }

    /// Is ready when the child has ended. The future does not borrow the child.
    pub fn ended(&self) -> impl Future<Output = ()> + Send + use<> {
        let pid = Pid::from_child(&self.0);
        // The child is left to be reaped by its handle, so its id cannot be reused meanwhile.
        let wait = move || {
            rustix::process::waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)
        };
        overhand_rt::unblock(move || _ = rustix::io::retry_on_intr(wait))
    }

    /// How the child ended, if it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().ok().flatten()
    }

    /// Sends SIGTERM.
    pub fn terminate(&mut self) {
        if self.status().is_none() {
            let _ = rustix::process::kill_process(Pid::from_child(&self.0), Signal::TERM);
        }
    }

    /// Tells the child to stop, without waiting for it.
    pub fn release(&mut self) {
        self.0.stdin = None;
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.release();
        let started = Instant::now();
        while self.status().is_none() && started.elapsed() < GRACE {
            std::thread::sleep(POLL);
        }
        if self.status().is_none() {
            let _ = rustix::process::kill_process_group(Pid::from_child(&self.0), Signal::KILL);
            let _ = self.0.wait();
        }
    }
}
