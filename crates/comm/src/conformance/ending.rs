//! Promises about closing and aborting.

use futures_lite::future;

use super::{Make, expect, numbered, pair};
use crate::{Connection, Error, Limits};

/// The reader does nothing until then, so the messages must move and be held without its help.
pub async fn what_was_closed_stays_readable_after_the_writer_has_gone(make: Make) {
    let bound = make(Limits::default()).bind().await;
    for sizes in [&[][..], &[0], &[84_165], &[8, 84_165, 32 << 20]] {
        let (mut a, mut b) = bound.pair().await;
        let messages =
            Vec::from_iter((0..).zip(sizes).map(|(number, len)| numbered(number, &[*len])));
        for message in &messages {
            a.writer.write(message.clone()).await.unwrap();
        }
        a.writer.close().await.unwrap();
        drop(a);
        for message in &messages {
            expect(&mut b.reader, message).await;
        }
        assert_eq!(
            (b.reader.read().await, b.reader.read().await),
            (Err(Error::Closed), Err(Error::Closed))
        );
    }
}

/// It cannot write any more, and may close again.
pub async fn a_closing_side_keeps_receiving(make: Make) {
    let (Connection { mut reader, mut writer }, mut b) = pair(make, Limits::default()).await;
    writer.close().await.unwrap();
    assert_eq!(writer.write(numbered(0, &[])).await, Err(Error::Closed));
    writer.close().await.unwrap();
    drop(writer);
    assert_eq!(b.reader.read().await, Err(Error::Closed));
    let reply = numbered(1, &[3 << 20]);
    b.writer.write(reply.clone()).await.unwrap();
    b.writer.close().await.unwrap();
    expect(&mut reader, &reply).await;
    assert_eq!(reader.read().await, Err(Error::Closed));
}

/// Each drops its end as soon as its own close is done, and both closes succeed.
pub async fn both_sides_may_close_together(make: Make) {
    let bound = make(Limits::default()).bind().await;
    for round in 0..12 {
        let (mut a, mut b) = bound.pair().await;
        let len = [0, 84_165, 3 << 20][round % 3];
        a.writer.write(numbered(1, &[len])).await.unwrap();
        b.writer.write(numbered(2, &[len])).await.unwrap();
        let leave = async |mut comm: Connection| comm.writer.close().await;
        assert_eq!(future::zip(leave(a), leave(b)).await, (Ok(()), Ok(())), "round {round}");
    }
}

/// By `abort`, by dropping the writer, or by dropping both halves. Nobody sees `Closed`.
pub async fn an_abort_fails_pending_calls_on_both_sides(make: Make) {
    let bound = make(Limits { window_messages: 1, ..Limits::default() }).bind().await;
    for way in 0..3 {
        let (a, mut b) = bound.pair().await;
        b.writer.write(numbered(0, &[])).await.unwrap();
        let pending = future::zip(b.reader.read(), b.writer.write(numbered(1, &[])));
        let end = async {
            let Connection { mut reader, mut writer } = a;
            match way {
                0 => {
                    writer.abort();
                    assert_eq!(
                        (writer.write(numbered(2, &[])).await, writer.close().await),
                        (Err(Error::Aborted), Err(Error::Aborted))
                    );
                }
                1 => drop(writer),
                _ => return,
            }
            assert_eq!(reader.read().await, Err(Error::Aborted));
        };
        let (outcomes, ()) = future::zip(pending, end).await;
        assert!(
            matches!(outcomes, (Err(Error::PeerLost(_)), Err(Error::PeerLost(_)))),
            "{outcomes:?}"
        );
    }
    let (mut a, _b) = bound.pair().await;
    assert_eq!(
        future::zip(a.reader.read(), async { a.writer.abort() }).await.0,
        Err(Error::Aborted)
    );
}

/// `Ok` would claim that the peer holds the message.
pub async fn a_close_fails_if_the_peer_has_gone(make: Make) {
    let (mut a, b) = pair(make, Limits::default()).await;
    drop(b);
    let outcome = async {
        a.writer.write(numbered(0, &[100])).await?;
        a.writer.close().await
    };
    assert!(matches!(outcome.await, Err(Error::PeerLost(_))));
}

/// Even when it is aborted with messages under way in both directions.
pub async fn ending_one_comm_leaves_the_others(make: Make) {
    let bound = make(Limits::default()).bind().await;
    let (mut a, mut b) = bound.pair().await;
    for round in 0..6 {
        let (mut c, mut d) = bound.pair().await;
        c.writer.write(numbered(0, &[4 << 20])).await.unwrap();
        d.writer.write(numbered(0, &[4 << 20])).await.unwrap();
        let message = numbered(round, &[2 << 20]);
        a.writer.write(message.clone()).await.unwrap();
        if round % 2 == 0 {
            c.writer.close().await.unwrap();
        }
        drop(c);
        while d.reader.read().await.is_ok() {}
        expect(&mut b.reader, &message).await;
        (a, b) = (b, a);
    }
}
