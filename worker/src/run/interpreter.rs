//! One child interpreter, and the calls to it.
//!
//! The two talk over a socket, which is the child's standard input. All numbers have 8 bytes, little-endian.
//!
//! | Message | Content |
//! | --- | --- |
//! | Call | The slot of its function, how many parts follow, their lengths, and the parts: the function unless the slot has it, the arguments, a ticket if the last input ends on the GPU, and the inputs |
//! | Reply | The lengths of two parts, a 0, and those parts: the result and nothing, or an exception and its text. In place of the 0, an exception has a 1 if the child can no longer use its GPU |
//! | Request for room | Two zeros and a length. It comes before the reply of a function that gives columns |
//! | Grant | A ticket for that much GPU memory, which the child fills with the result's end. With zeros in its place, the reply has all of the result |

use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use bytes::Bytes;
use overhand_buffer::{DeviceBuffer, DeviceMemory};
use overhand_gpu::Ticket;
use overhand_process::format_bytes;
use overhand_protocol::{Failure, code};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, waitid};

use super::context::cancelled;
use super::functions::Call;
use crate::limits::PYTHON_FUNCTION_SLOTS;

/// So often a thread that waits for its interpreter looks at the task and at the interpreter's memory.
const LOOK_INTERVAL: Duration = Duration::from_millis(50);
/// A pickled function starts with a digest of this length.
const DIGEST_BYTES: usize = 16;
pub const MODULE: &str = "overhand._interpreter";

pub struct Reply {
    /// The result, or the pickled exception.
    pub payload: Bytes,
    /// The exception's text, if there is one.
    pub fault: Bytes,
    /// What the result goes on with.
    pub end: Option<DeviceBuffer>,
    /// A kernel has failed, after which CUDA fails every call of the process.
    pub is_broken: bool,
}

/// Dropping it kills the child, with all that it has started.
pub struct Interpreter {
    child: Child,
    replies: BufReader<UnixStream>,
    /// The digests of the functions that it has, by their slots.
    functions: Vec<Bytes>,
    is_stopped: bool,
    functions_sent: usize,
    most_bytes: u64,
    measured_at: Instant,
    /// GPU memory that the child may be writing to. It is freed only once the child has answered or died.
    granted: Option<DeviceBuffer>,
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

fn ticket_for(call: &Call<'_>, buffer: &DeviceBuffer) -> io::Result<Ticket> {
    let gpu = call.context.compute.accelerator.for_dataset().map_err(io::Error::other)?;
    gpu.ticket_for(buffer).map_err(|error| io::Error::other(Failure::new(code::NO_GPU, error)))
}

impl Interpreter {
    pub fn start(program: &Path, most_bytes: u64) -> io::Result<Self> {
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
            granted: None,
        })
    }

    /// One that has died between tasks is no fault of the next.
    pub fn if_alive(self) -> Option<Self> {
        (!has_ended(self.child.id())).then_some(self)
    }

    /// Whether it keeps so much between tasks that the next would suffer.
    pub fn has_leaked(&mut self) -> bool {
        if self.measured_at.elapsed() < LOOK_INTERVAL {
            return false;
        }
        self.measured_at = Instant::now();
        resident_bytes(self.child.id()) > self.most_bytes / 2
    }

    pub fn call(&mut self, call: &Call<'_>, args: &[u8]) -> io::Result<Reply> {
        self.send_call(call, args)?;
        let (pid, most_bytes) = (self.child.id(), self.most_bytes);
        loop {
            let mut replies = Watched { socket: &mut self.replies, call, pid, most_bytes };
            let mut numbers = [[0; 8]; 3];
            replies.read_exact(numbers.as_flattened_mut())?;
            let [payload, fault, room] = numbers.map(u64::from_le_bytes);
            if room > 0 && fault == 0 {
                let ticket = self.grant(call, room as usize)?;
                Watched { socket: self.replies.get_ref(), call, pid, most_bytes }
                    .write_all(&ticket)?;
                continue;
            }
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
            let (payload, fault) = (read(payload)?, read(fault)?);
            return Ok(Reply { payload, fault, end: self.granted.take(), is_broken: room > 0 });
        }
    }

    /// Takes GPU memory for the end of the result, if there is room.
    fn grant(&mut self, call: &Call<'_>, len: usize) -> io::Result<Ticket> {
        let gpu = call.context.compute.accelerator.for_dataset().map_err(io::Error::other)?;
        self.granted = gpu.has_room().then(|| gpu.clone().allocate(len)).flatten();
        self.granted.as_ref().map_or(Ok([0; size_of::<Ticket>()]), |room| ticket_for(call, room))
    }

    fn send_call(&mut self, call: &Call<'_>, args: &[u8]) -> io::Result<()> {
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
        let ticket =
            call.end_on_device(inputs.len()).map(|end| ticket_for(call, end)).transpose()?;
        let ticket = ticket.as_ref().map_or(&[][..], |ticket| ticket);
        let parts = Vec::from_iter(
            [function, args, ticket].into_iter().chain(inputs.iter().map(|input| &input[..])),
        );
        let (pid, most_bytes) = (self.child.id(), self.most_bytes);
        let mut requests =
            BufWriter::new(Watched { socket: self.replies.get_ref(), call, pid, most_bytes });
        for number in [slot, parts.len()].into_iter().chain(parts.iter().map(|part| part.len())) {
            requests.write_all(&(number as u64).to_le_bytes())?;
        }
        parts.iter().try_for_each(|part| requests.write_all(part))?;
        requests.into_inner().map(drop).map_err(io::IntoInnerError::into_error)
    }

    /// Why a call has got no answer.
    pub fn explain(&mut self, error: io::Error) -> Failure {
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
