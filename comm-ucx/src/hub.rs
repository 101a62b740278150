//! A UCX worker with its channels, and the task that keeps it moving.
//!
//! Every arrival is taken off UCX's queue at once and given to its channel, or discarded, so no
//! unmatched message can pile up.
//!
//! UCX pairs two workers' endpoints by their order of creation, so closing one could break another
//! comm. A hub therefore has one endpoint for each peer, and closes it only when it has failed.

use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use overhand_comm::{Error, Frame};
use overhand_rt::{Readiness, Timer};
use parking_lot::Mutex;

use crate::channel::{Allocate, Channel};
use crate::ffi::{Endpoint, Library, Worker};
use crate::limits::{
    BUSY_SPIN, MAX_BACKOFF, MIN_BACKOFF, NAP, RETRY_SPIN_EVERY, SEQUENCE_BITS, SLICE, VAIN_WAITS,
};
use crate::profile::Profile;
use crate::transports::{self, Lanes};
use crate::{Result, UcxError, devices};

/// `None` once the last channel has gone, and the worker with it.
pub struct Hub(Mutex<Option<State>>);

pub struct State {
    // Before the worker, so that the descriptor is no longer watched when UCX closes its own.
    events: Readiness,
    worker: Worker,
    pub address: Bytes,
    channels: BTreeMap<u32, Channel>,
    channels_made: u32,
    /// The channels that may have operations in flight.
    busy: Vec<u32>,
    endpoints: HashMap<Bytes, Endpoint>,
    last_activity: Instant,
    driver: Option<Waker>,
    /// A caller has polled in a loop since the driver last looked.
    polled: bool,
    napping: bool,
    /// How many waits in a row have outlasted a spin. On busy CPUs, a spin only keeps the peer waiting.
    vain_waits: u32,
    /// The present wait has been counted.
    wait_counted: bool,
}

/// What a closed channel leaves: buffers that the peer may touch, and a worker to destroy.
pub struct Remains {
    pub buffers: Option<Arc<dyn Any + Send + Sync>>,
    pub retired: Option<State>,
}

impl Hub {
    /// A hub, and its first channel.
    pub fn start(profile: &Profile) -> Result<(Arc<Self>, u32)> {
        let _gate = Library::enter();
        devices::check_room(profile.has(transports::is_shared_memory))?;
        profile.check_room_to_pin()?;
        let mut worker = Worker::new(profile.context()?)?;
        let state = State {
            events: worker.events()?,
            address: worker.address()?,
            worker,
            channels: BTreeMap::from([(0, Channel::default())]),
            channels_made: 1,
            busy: Vec::new(),
            endpoints: HashMap::new(),
            last_activity: Instant::now(),
            driver: None,
            polled: false,
            napping: false,
            vain_waits: 0,
            wait_counted: false,
        };
        let hub = Arc::new(Self(Mutex::new(Some(state))));
        overhand_rt::spawn(drive(hub.clone())).detach();
        Ok((hub, 0))
    }

    /// Runs `call` on the hub, unless it has retired.
    pub fn with<T>(&self, call: impl FnOnce(&mut State) -> T) -> Option<T> {
        let _gate = Library::enter();
        self.0.lock().as_mut().map(|state| {
            state.worker.enter_device();
            call(state)
        })
    }

    /// A new channel, unless the hub has retired, has used up its tags, or should retire to free memory.
    pub fn open(&self) -> Option<u32> {
        self.with(|state| {
            let number = Some(state.channels_made)
                .filter(|n| *n < 1 << (64 - SEQUENCE_BITS) && !state.worker.has_stuck())?;
            state.channels_made += 1;
            state.channels.insert(number, Channel::default());
            Some(number)
        })?
    }

    pub fn close(&self, number: u32) -> Remains {
        let _gate = Library::enter();
        let mut slot = self.0.lock();
        let buffers = slot.as_mut().and_then(|state| {
            state.kick();
            state.worker.enter_device();
            state.channels.remove(&number)?.close(&mut state.worker)
        });
        Remains { buffers, retired: slot.take_if(|state| state.channels.is_empty()) }
    }
}

impl State {
    pub fn channel(&mut self, number: u32) -> &mut Channel {
        self.channels.entry(number).or_default()
    }

    pub fn connect(&mut self, number: u32, address: &Bytes, peer_number: u32) -> Result<()> {
        self.turn(None);
        let endpoint = match self.endpoints.get(address) {
            Some(endpoint) => *endpoint,
            None => self.worker.connect(address)?,
        };
        self.endpoints.insert(address.clone(), endpoint);
        self.channel(number).peer = Some((endpoint, peer_number));
        self.kick();
        Ok(())
    }

    pub fn lanes(&mut self, number: u32) -> Lanes {
        self.channel(number)
            .peer
            .map(|(endpoint, _)| self.worker.lanes(endpoint))
            .unwrap_or_default()
    }

    pub fn send(&mut self, number: u32, part: Frame) -> Result<(), Error> {
        let outcome = self.channels.entry(number).or_default().send(&mut self.worker, part);
        self.watch(number);
        outcome
    }

    pub fn take(&mut self, number: u32, allocate: Allocate<'_>) -> Result<Option<Frame>, Error> {
        let mut part = self.channels.entry(number).or_default().take(&mut self.worker, allocate);
        while matches!(part, Ok(None)) {
            self.watch(number);
            if !self.turn(Some(number)).news_for_caller {
                break;
            }
            part = self.channels.entry(number).or_default().take(&mut self.worker, allocate);
        }
        part
    }

    pub fn set_polled(&mut self, polled: bool) {
        // With other channels, the driver must not rely on a caller that may walk away.
        self.polled = polled && self.channels.len() == 1;
        if !polled && self.napping {
            self.kick();
        }
    }

    /// Hands a channel's operations in flight to the driver.
    fn watch(&mut self, number: u32) {
        if self.channel(number).is_busy() && !self.busy.contains(&number) {
            self.busy.push(number);
            self.last_activity = Instant::now();
            self.kick();
        }
    }

    fn kick(&mut self) {
        self.driver.take().into_iter().for_each(Waker::wake);
    }

    /// One round of progress. Channels with news are woken, except the caller's own.
    fn turn(&mut self, caller: Option<u32>) -> Turn {
        let Self { worker, channels, busy, endpoints, .. } = self;
        let mut turn = Turn { active: worker.progress(), ..Turn::default() };
        while let Some(arrival) = worker.probe() {
            let number = (arrival.tag >> SEQUENCE_BITS) as u32;
            match channels.get_mut(&number) {
                Some(channel) => {
                    channel.on_arrival(worker, arrival);
                    turn.tell(channel, caller == Some(number));
                }
                None => worker.discard(arrival),
            }
        }
        busy.retain(|number| {
            let Some(channel) = channels.get_mut(number) else { return false };
            let (moved, news) = channel.reap(worker);
            turn.active |= moved;
            if news {
                turn.tell(channel, caller == Some(*number));
            }
            channel.is_busy()
        });
        while let Some((failed, error)) = worker.take_failure() {
            endpoints.retain(|_, endpoint| *endpoint != failed);
            for (number, channel) in channels.iter_mut() {
                if channel.peer.is_some_and(|(endpoint, _)| endpoint == failed) {
                    channel.fail(&error);
                    turn.tell(channel, caller == Some(*number));
                }
            }
        }
        if turn.active && !self.busy.is_empty() {
            self.last_activity = Instant::now();
        }
        turn
    }

    fn fail_all(&mut self, error: &UcxError) {
        for channel in self.channels.values_mut() {
            channel.fail(error);
            channel.waker.iter().for_each(Waker::wake_by_ref);
        }
    }

    /// Works for a slice of time, and says when to come back at the latest.
    fn drive(&mut self, cx: &mut Context<'_>) -> Option<Duration> {
        self.driver = Some(cx.waker().clone());
        self.napping = false;
        let started = Instant::now();
        let (mut refusals, mut spun) = (0, false);
        loop {
            let turn = self.turn(None);
            let now = Instant::now();
            let quiet = now - self.last_activity;
            if self.busy.is_empty() && std::mem::take(&mut self.polled) {
                // Arming would cost the peer a system call for every message.
                self.napping = true;
                return Some(NAP);
            }
            if turn.active {
                self.wait_counted = false;
                self.vain_waits *= u32::from(!spun);
            }
            let pays =
                self.vain_waits < VAIN_WAITS || self.vain_waits.is_multiple_of(RETRY_SPIN_EVERY);
            spun = !turn.active
                && !self.busy.is_empty()
                && quiet < BUSY_SPIN
                && pays
                && !self.wait_counted;
            if turn.active || spun {
                if turn.woke_a_task || now - started > SLICE {
                    return Some(Duration::ZERO);
                }
                continue;
            }
            if !self.busy.is_empty() && !std::mem::replace(&mut self.wait_counted, true) {
                self.vain_waits = self.vain_waits.wrapping_add(1);
            }
            let backoff = (quiet / 4).clamp(MIN_BACKOFF, MAX_BACKOFF);
            match self.worker.arm() {
                Ok(true) if self.events.poll_readable(cx).is_pending() => {
                    return (!self.busy.is_empty() || self.worker.has_abandoned())
                        .then_some(backoff);
                }
                // Arming also takes in old events, one kind for each call.
                Ok(_) if refusals < 3 => refusals += 1,
                // UCX 1.12 and 1.13 refuse for as long as a send waits on a stalled peer.
                Ok(_) if !self.busy.is_empty() || self.worker.has_abandoned() => {
                    return Some(backoff);
                }
                Ok(_) => return Some(backoff.min(NAP)),
                Err(error) => {
                    self.fail_all(&error);
                    return Some(MAX_BACKOFF);
                }
            }
        }
    }
}

#[derive(Default)]
struct Turn {
    active: bool,
    news_for_caller: bool,
    woke_a_task: bool,
}

impl Turn {
    fn tell(&mut self, channel: &Channel, is_caller: bool) {
        self.active = true;
        if is_caller {
            self.news_for_caller = true;
        } else if let Some(waker) = &channel.waker {
            self.woke_a_task = true;
            waker.wake_by_ref();
        }
    }
}

async fn drive(hub: Arc<Hub>) {
    let mut timer = None;
    poll_fn(|cx| {
        let Some(pause) = hub.with(|state| state.drive(cx)) else { return Poll::Ready(()) };
        timer = pause.filter(|pause| !pause.is_zero()).map(Timer::after);
        if pause == Some(Duration::ZERO) || timer.as_mut().is_some_and(|timer| timer.expired(cx)) {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    })
    .await;
}
