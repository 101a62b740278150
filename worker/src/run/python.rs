//! Runs Python's functions in child interpreters, one for each compute thread.
//!
//! The two talk over a socket, which is the child's standard input. All numbers have 8 bytes, little-endian.
//!
//! | Message | Content |
//! | --- | --- |
//! | Call | The slot of its function, how many parts follow, their lengths, and the parts: the function unless the slot has it, the arguments, and the inputs |
//! | Reply | The lengths of two parts, and those: the result and nothing, or an exception and its text |

use std::cell::RefCell;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use bytes::Bytes;
use overhand_process::format_bytes;
use overhand_protocol::{Failure, Kind, code};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, waitid};

use super::context::cancelled;
use super::functions::{Call, Functions};
use crate::limits::{MIN_INTERPRETER_BYTES, PYTHON_FUNCTION_SLOTS};

/// So often a thread that waits for its interpreter looks at the task and at the interpreter's memory.
const LOOK_INTERVAL: Duration = Duration::from_millis(50);
/// A pickled function starts with a digest of this length.
const DIGEST_BYTES: usize = 16;
const MODULE: &str = "overhand._interpreter";

thread_local! {
    static INTERPRETER: RefCell<Option<Interpreter>> = const { RefCell::new(None) };
}

/// Gives a worker the function that calls Python. Fails unless the `program` can run it.
pub fn add_python(
    functions: &mut Functions,
    program: PathBuf,
    memory_limit: u64,
) -> Result<(), Failure> {
    let tried = Command::new(&program).args(["-P", "-c", &format!("import {MODULE}")]).output();
    let fault = match tried {
        Ok(tried) if tried.status.success() => None,
        Ok(tried) => Some(
            String::from_utf8_lossy(&tried.stderr)
                .lines()
                .last()
                .unwrap_or("it has failed")
                .to_owned(),
        ),
        Err(error) => Some(error.to_string()),
    };
    if let Some(fault) = fault {
        let what = format!(
            "--python {} must be Python 3.11 or later, with overhand installed: {fault}",
            program.display()
        );
        return Err(Failure::new(code::CONFIG, what));
    }
    let most_bytes = memory_limit.max(MIN_INTERPRETER_BYTES);
    functions.add(Kind::PYTHON, move |call| {
        let args: Bytes = call.args()?;
        let called =
            INTERPRETER.with_borrow_mut(|idle| call_on(idle, &program, most_bytes, call, &args));
        called.map_err(|failure| call.fail_as(failure))
    });
    Ok(())
}

/// An interpreter goes back to being `idle` only if it has answered.
fn call_on(
    idle: &mut Option<Interpreter>,
    program: &Path,
    most_bytes: u64,
    call: &Call<'_>,
    args: &[u8],
) -> Result<Bytes, Failure> {
    if call.is_cancelled() {
        return Err(cancelled());
    }
    let mut interpreter = match idle.take().and_then(Interpreter::if_alive) {
        Some(interpreter) => interpreter,
        None => Interpreter::start(program, most_bytes).map_err(|error| {
            Failure::new(
                code::TASK_FAILED,
                format!("{} cannot be started: {error}", program.display()),
            )
        })?,
    };
    let [payload, fault] =
        interpreter.call(call, args).map_err(|error| interpreter.explain(error))?;
    *idle = (!interpreter.has_leaked()).then_some(interpreter);
    if fault.is_empty() {
        return Ok(payload);
    }
    Err(Failure::new(code::TASK_FAILED, String::from_utf8_lossy(&fault)).with_detail(payload))
}

/// Dropping it kills the child, with all that it has started.
struct Interpreter {
    child: Child,
    replies: BufReader<UnixStream>,
    /// The digests of the functions that it has, by their slots.
    functions: Vec<Bytes>,
    is_stopped: bool,
    functions_sent: usize,
    most_bytes: u64,
    measured_at: Instant,
}

/// A socket that is waited for only while the task is wanted, and the interpreter within its memory.
struct Watched<'a, Socket> {
    socket: Socket,
    call: &'a Call<'a>,
    pid: u32,
    most_bytes: u64,
}

impl<Socket> Watched<'_, Socket> {
    fn patiently(
        &mut self,
        mut attempt: impl FnMut(&mut Socket) -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            match attempt(&mut self.socket) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
            if self.call.is_cancelled() {
                return Err(io::Error::other(cancelled()));
            }
            // Processes that it has forked may keep the socket open.
            if has_ended(self.pid) {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            if resident_bytes(self.pid) > self.most_bytes {
                let what = format!(
                    "its Python interpreter took more than {}; raise --memory-limit",
                    format_bytes(self.most_bytes)
                );
                return Err(io::Error::other(Failure::new(code::TOO_LARGE, what)));
            }
        }
    }
}

impl<Socket: Read> Read for Watched<'_, Socket> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.patiently(|socket| socket.read(into))
    }
}

impl<Socket: Write> Write for Watched<'_, Socket> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.patiently(|socket| socket.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The child is not reaped, so that its id stays its own until it is dropped.
fn has_ended(pid: u32) -> bool {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    Pid::from_raw(pid.cast_signed())
        .is_none_or(|pid| !matches!(waitid(WaitId::Pid(pid), options), Ok(None)))
}

fn resident_bytes(pid: u32) -> u64 {
    let sizes = std::fs::read_to_string(format!("/proc/{pid}/statm")).unwrap_or_default();
    let pages = sizes.split(' ').nth(1).and_then(|pages| pages.parse::<u64>().ok());
    pages.unwrap_or(0) * rustix::param::page_size() as u64
}

impl Interpreter {
    fn start(program: &Path, most_bytes: u64) -> io::Result<Self> {
        let (own, childs) = UnixStream::pair()?;
        own.set_read_timeout(Some(LOOK_INTERVAL))?;
        own.set_write_timeout(Some(LOOK_INTERVAL))?;
        let mut command = Command::new(program);
        command.args(["-P", "-u", "-m", MODULE]).stdin(OwnedFd::from(childs)).process_group(0);
        Ok(Self {
            child: command.spawn()?,
            replies: BufReader::new(own),
            functions: vec![Bytes::new(); PYTHON_FUNCTION_SLOTS],
            functions_sent: 0,
            is_stopped: false,
            most_bytes,
            measured_at: Instant::now(),
        })
    }

    /// One that has died between tasks is no fault of the next.
    fn if_alive(self) -> Option<Self> {
        (!has_ended(self.child.id())).then_some(self)
    }

    /// Whether it keeps so much between tasks that the next would suffer.
    fn has_leaked(&mut self) -> bool {
        if self.measured_at.elapsed() < LOOK_INTERVAL {
            return false;
        }
        self.measured_at = Instant::now();
        resident_bytes(self.child.id()) > self.most_bytes / 2
    }

    fn call(&mut self, call: &Call<'_>, args: &[u8]) -> io::Result<[Bytes; 2]> {
        let (function, inputs) = call.inputs().split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let digest = function.get(..DIGEST_BYTES).ok_or(io::ErrorKind::InvalidInput)?;
        let (slot, function) = match self.functions.iter().position(|known| known == digest) {
            Some(slot) => (slot, &[][..]),
            None => {
                let slot = self.functions_sent % PYTHON_FUNCTION_SLOTS;
                self.functions[slot] = Bytes::copy_from_slice(digest);
                self.functions_sent += 1;
                (slot, &function[DIGEST_BYTES..])
            }
        };
        let parts = Vec::from_iter(
            [function, args].into_iter().chain(inputs.iter().map(|input| &input[..])),
        );
        let (pid, most_bytes) = (self.child.id(), self.most_bytes);
        let mut requests =
            BufWriter::new(Watched { socket: self.replies.get_ref(), call, pid, most_bytes });
        for number in [slot, parts.len()].into_iter().chain(parts.iter().map(|part| part.len())) {
            requests.write_all(&(number as u64).to_le_bytes())?;
        }
        parts.iter().try_for_each(|part| requests.write_all(part))?;
        requests.into_inner().map_err(io::IntoInnerError::into_error)?;

        let mut replies = Watched { socket: &mut self.replies, call, pid, most_bytes };
        let mut lengths = [[0; 8]; 2];
        replies.read_exact(lengths.as_flattened_mut())?;
        let [payload, fault] = lengths.map(u64::from_le_bytes);
        if payload.saturating_add(fault) > most_bytes {
            let what = format!(
                "its result has more than {}; raise --memory-limit",
                format_bytes(most_bytes)
            );
            return Err(io::Error::other(Failure::new(code::TOO_LARGE, what)));
        }
        let mut read = |len: u64| {
            let mut part = vec![0; len as usize];
            replies.read_exact(&mut part).map(|()| Bytes::from(part))
        };
        Ok([read(payload)?, read(fault)?])
    }

    /// Why a call has got no answer.
    fn explain(&mut self, error: io::Error) -> Failure {
        error.downcast::<Failure>().unwrap_or_else(|_| {
            // The socket ends a moment before the process, and a kill would hide its own status.
            let began = Instant::now();
            while !has_ended(self.child.id()) && began.elapsed() < 20 * LOOK_INTERVAL {
                std::thread::sleep(Duration::from_millis(1));
            }
            let status =
                self.stop().map_or_else(|error| error.to_string(), |status| status.to_string());
            Failure::new(code::INTERPRETER_DIED, format!("its Python interpreter died ({status})"))
        })
    }

    fn stop(&mut self) -> io::Result<std::process::ExitStatus> {
        if !std::mem::replace(&mut self.is_stopped, true) {
            let _ = rustix::process::kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.kill();
        }
        self.child.wait()
    }
}

impl Drop for Interpreter {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}
