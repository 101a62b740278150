//! Promises about messages on an open comm.

use std::collections::BTreeSet;

use futures_lite::future;
use futures_util::future::join_all;

use super::{Make, expect, numbered, pair, varied};
use crate::{Connection, Error, Limits, Message};

/// In both directions at once, through a window that is often full.
pub async fn messages_arrive_whole_once_and_in_order(make: Make) {
    let (a, b) =
        pair(make, Limits { window_bytes: 1 << 20, window_messages: 16, ..Limits::default() })
            .await;
    let talk = async |Connection { mut reader, mut writer }, ours: u64, theirs: u64| {
        let write = async {
            for number in ours..ours + 300 {
                writer.write(varied(number)).await.unwrap();
            }
            writer.close().await.unwrap();
        };
        let read = async {
            for number in theirs..theirs + 300 {
                expect(&mut reader, &varied(number)).await;
            }
            assert_eq!(reader.read().await, Err(Error::Closed));
        };
        future::zip(write, read).await;
    };
    future::zip(talk(a, 0, 1000), talk(b, 1000, 0)).await;
}

/// Every power of two up to 64 MiB, and its neighbours: transports change protocol at such sizes.
pub async fn frames_of_every_size_arrive_exactly(make: Make) {
    let (mut a, mut b) = pair(make, Limits::default()).await;
    let sizes = (0..=26).flat_map(|power| [(1 << power) - 1, 1 << power, (1 << power) + 1]);
    let messages = (0..).zip(sizes).map(|(number, len)| numbered(number, &[len]));
    for message in messages.chain([Message::default(), numbered(0, &[0, 0, 5, 0])]) {
        a.writer.write(message.clone()).await.unwrap();
        expect(&mut b.reader, &message).await;
    }
}

/// Some of them empty.
pub async fn a_message_may_have_ten_thousand_frames(make: Make) {
    let (mut a, mut b) = pair(make, Limits::default()).await;
    let message = numbered(1, &Vec::from_iter((0..10_000).map(|index| index % 130)));
    a.writer.write(message.clone()).await.unwrap();
    expect(&mut b.reader, &message).await;
}

/// By messages and by bytes. It goes on once the peer reads.
pub async fn a_writer_waits_at_the_window(make: Make) {
    let limits = Limits { window_bytes: 1 << 20, window_messages: 50, ..Limits::default() };
    for (len, window) in [(8, 50), (1 << 17, 8)] {
        let (mut a, mut b) = pair(make, limits).await;
        let mut written = 0;
        for round in 0..500 {
            if let Some(outcome) =
                future::poll_once(a.writer.write(numbered(written, &[len]))).await
            {
                outcome.unwrap();
                written += 1;
            }
            // The peer's backend takes its turns, though its program does not read.
            b.writer.write(Message::default()).await.unwrap();
            expect(&mut a.reader, &Message::default()).await;
            assert!(
                written <= window,
                "{written} messages of {len} bytes were admitted by round {round}"
            );
        }
        let write = async {
            for number in written..4 * window {
                a.writer.write(numbered(number, &[len])).await.unwrap();
            }
        };
        let read = async {
            for number in 0..4 * window {
                expect(&mut b.reader, &numbered(number, &[len])).await;
            }
        };
        future::zip(write, read).await;
    }
}

/// The writer hears of it, and none of the message is sent.
pub async fn a_message_past_a_limit_is_refused_and_the_comm_lives(make: Make) {
    let limits = Limits { message_bytes: 1000, header_bytes: 100, frames: 10, ..Limits::default() };
    let (mut a, mut b) = pair(make, limits).await;
    let long_header = Message { header: vec![0; 101].into(), frames: Vec::new() };
    for message in
        [numbered(0, &[1000]), numbered(0, &[500, 500]), numbered(0, &[0; 11]), long_header]
    {
        assert!(matches!(a.writer.write(message).await, Err(Error::TooLarge(_))));
    }
    let at_the_limits = numbered(1, &[0, 0, 0, 0, 0, 0, 0, 0, 0, 999]);
    a.writer.write(at_the_limits.clone()).await.unwrap();
    expect(&mut b.reader, &at_the_limits).await;
}

/// With many comms made at once between the same two sides.
pub async fn no_message_reaches_the_wrong_comm(make: Make) {
    const COMMS: u64 = 12;
    let bound = make(Limits::default()).bind().await;
    let dial = async |id: u64| {
        let mut comm = bound.connector.connect(bound.listener.address()).await.unwrap();
        for number in id * 100..id * 100 + 10 {
            comm.writer.write(varied(number)).await.unwrap();
            expect(&mut comm.reader, &varied(number)).await;
        }
        comm.writer.close().await.unwrap();
    };
    let echo = async |_| {
        let (mut comm, mut ids) = (bound.listener.accept().await.unwrap(), BTreeSet::new());
        while let Ok(message) = comm.reader.read().await {
            ids.insert(message.decode::<u64>().unwrap() / 100);
            comm.writer.write(message).await.unwrap();
        }
        Vec::from_iter(ids)
    };
    let (_, mut seen) =
        future::zip(join_all((0..COMMS).map(dial)), join_all((0..COMMS).map(echo))).await;
    seen.sort();
    assert_eq!(seen, Vec::from_iter((0..COMMS).map(|id| vec![id])));
}

/// And each knows the other's address.
pub async fn both_ends_name_the_same_transport(make: Make) {
    let bound = make(Limits::default()).bind().await;
    let (a, b) = bound.pair().await;
    assert!(!a.info().transport.is_empty());
    assert_eq!(a.info().transport, b.info().transport);
    assert_eq!(a.info().transport == "ucx", !a.info().lanes.is_empty());
    assert_eq!(
        (a.info().peer.port, a.info().local.port),
        (bound.listener.address().port, b.info().peer.port)
    );
}
