//! A [`Comm`] on a greeted stream, with its frames on that stream or on a faster [`DataPath`].
//!
//! Callers move what they can themselves, which saves a hand-off between threads. A driver task
//! does the rest, so messages advance and are received while nobody calls.

mod data_path;
mod engine;
pub(crate) mod flow;
mod intake;
mod socket;
mod staging;
#[cfg(test)]
mod tests;
pub(crate) mod wire;

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake};
use std::time::Instant;

use futures_util::task::AtomicWaker;
use overhand_rt::Timer;
use parking_lot::{Mutex, MutexGuard};

pub use self::data_path::{CHUNK_BYTES, DataPath};
use self::engine::{Engine, Remains};
use crate::handshake::Greeted;
use crate::limits::{LINGER, SPIN, TICK};
use crate::{Comm, CommInfo, Connection, Message, Result};

/// Starts a comm on a greeted stream.
pub fn start(greeted: Greeted, path: Option<Box<dyn DataPath>>, info: CommInfo) -> Connection {
    let alarm = Arc::new(Alarm::default());
    let engine = Arc::new(Mutex::new(Engine::new(greeted, path, alarm.clone().into())));
    overhand_rt::spawn(drive(engine.clone(), alarm)).detach();
    Connection::new(Session { info, engine })
}

/// Wakes the driver. All I/O is polled with this one waker, whoever polls.
#[derive(Default)]
struct Alarm {
    rung: AtomicBool,
    driver: AtomicWaker,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.rung.swap(true, Ordering::AcqRel) {
            self.driver.wake();
        }
    }
}

async fn drive(engine: Arc<Mutex<Engine>>, alarm: Arc<Alarm>) {
    let mut timer: Option<Timer> = None;
    let Remains { socket, path, acknowledged } = poll_fn(|cx| {
        alarm.driver.register(cx.waker());
        alarm.rung.swap(false, Ordering::AcqRel);
        let mut engine = engine.lock();
        engine.turn();
        if timer.take_if(|timer| timer.expired(cx)).is_some() {
            engine.tick();
        }
        if engine.keep_ticking(timer.is_some())
            && timer.is_none()
            && timer.insert(Timer::after(TICK)).expired(cx)
        {
            timer = None;
            cx.waker().wake_by_ref();
        }
        engine.dismantle().map_or(Poll::Pending, Poll::Ready)
    })
    .await;
    drop(engine);
    if let Some(path) = path
        && let Some(exposed) = path.shut().await
    {
        // The peer ends its side of the socket only after it has shut its own path.
        socket.outlast_peer().await;
        drop(exposed);
    } else if acknowledged {
        // Closing a socket that has unread input resets it, which discards what is still to send.
        overhand_rt::timeout(LINGER, socket.outlast_peer()).await;
    }
}

struct Session {
    info: CommInfo,
    engine: Arc<Mutex<Engine>>,
}

impl Comm for Session {
    fn info(&self) -> &CommInfo {
        &self.info
    }

    fn poll_read(&self, cx: &mut Context<'_>) -> Poll<Result<Message>> {
        let mut engine = self.engine.lock();
        if engine.reader_must_yield() {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        if let Some(outcome) = engine.read() {
            return Poll::Ready(outcome);
        }
        if engine.start_spin() {
            let until = Instant::now() + SPIN;
            while Instant::now() < until {
                MutexGuard::unlocked(&mut engine, std::hint::spin_loop);
                if let Some(outcome) = engine.read() {
                    engine.end_spin(true);
                    return Poll::Ready(outcome);
                }
            }
            engine.end_spin(false);
        }
        engine.park_reader(cx.waker());
        Poll::Pending
    }

    fn poll_write(&self, cx: &mut Context<'_>, message: &mut Option<Message>) -> Poll<Result<()>> {
        self.engine.lock().write(cx.waker(), message)
    }

    fn poll_close(&self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.engine.lock().close(cx.waker())
    }

    fn abort(&self) {
        self.engine.lock().abort();
    }
}
