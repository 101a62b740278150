//! Tells the scheduler that the worker lives, and how full it is.

use std::time::Duration;

use overhand_net::Outbox;
use overhand_protocol::overview::Vitals;
use overhand_protocol::worker::FromWorker;

use crate::links::Links;
use crate::store::Store;

/// A scheduler cannot ask for more heartbeats than this allows.
const MIN_INTERVAL: Duration = Duration::from_millis(10);

/// Goes on until it is dropped. Vitals are sent only when they have changed. Each beat also looks for idle links and slabs,
/// and calls `on_beat`.
pub async fn send_heartbeats<Never>(
    interval: Duration,
    outbox: &Outbox<FromWorker>,
    store: &Store,
    links: &Links,
    mut on_beat: impl FnMut(),
) -> Never {
    let mut last_sent = (0, 0);
    loop {
        overhand_rt::sleep(interval.max(MIN_INTERVAL)).await;
        outbox.push(FromWorker::Heartbeat { bytes_held: store.bytes_in_memory() });
        on_beat();
        links.release_idle();
        store.slabs().free_idle();
        let vitals = Vitals {
            bytes_on_disk: store.bytes_on_disk(),
            is_short_of_room: store.is_short_of_room(),
            bytes_on_device: store.bytes_on_device(),
            links: links.transfers.take_changed(links.own_id()),
        };
        let sizes = (vitals.bytes_on_disk, vitals.bytes_on_device);
        if sizes != last_sent || !vitals.links.is_empty() {
            last_sent = sizes;
            outbox.push(FromWorker::Vitals(Box::new(vitals)));
        }
    }
}
