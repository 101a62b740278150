//! Drives two handshake machines through loss, repeats, reordering, reflection and damage.

use fastrand::Rng;

use super::machine::Machine;
use super::record::{HEAD_BYTES, Head, Kind, Record};
use super::*;
use crate::{Limits, Role};

fn info(role: Role) -> PeerInfo {
    PeerInfo::new(role, Limits::default(), true)
}

fn machine(side: Side, secret: &str, random: &mut Rng) -> (Machine, Option<Record>) {
    let role = if side == Side::Connector { Role::Client } else { Role::Worker };
    Machine::new(
        side,
        Token::new(secret).unwrap(),
        std::array::from_fn(|_| random.u8(..)),
        &info(role),
    )
    .unwrap()
}

/// The four records of an undisturbed handshake, or those until it failed.
fn transcript(secrets: [&str; 2], random: &mut Rng) -> (Vec<Record>, [Machine; 2], Result<()>) {
    let ((connector, mut next), (listener, _)) =
        (machine(Side::Connector, secrets[0], random), machine(Side::Listener, secrets[1], random));
    let (mut machines, mut records) = ([connector, listener], Vec::new());
    while let Some(record) = next {
        records.push(record.clone());
        next = match machines[records.len() % 2].on_record(record) {
            Ok(reply) => reply,
            Err(error) => return (records, machines, Err(error)),
        };
    }
    (records, machines, Ok(()))
}

#[test]
fn each_side_learns_the_others_info() {
    let (records, [connector, listener], outcome) =
        transcript(["a", " a\n"], &mut Rng::with_seed(1));
    assert_eq!((records.len(), outcome), (4, Ok(())));
    assert_eq!(
        (connector.peer(), listener.peer()),
        (Some(&info(Role::Worker)), Some(&info(Role::Client)))
    );
}

#[test]
fn a_wrong_token_gets_nothing_but_a_challenge() {
    let (records, machines, outcome) = transcript(["a", "b"], &mut Rng::with_seed(1));
    assert!(matches!(outcome, Err(Error::Refused(why)) if why.contains("tokens differ")));
    assert_eq!(
        Vec::from_iter(records.iter().map(|record| record.kind)),
        [Kind::Challenge, Kind::Challenge, Kind::Proof]
    );
    assert!(machines.iter().all(|machine| machine.peer().is_none()));
}

/// A side may finish only on exactly the two records that its true peer sent, in their order.
#[test]
fn no_disturbance_makes_a_side_accept_anything_else() {
    let mut finished = [0; 2];
    for seed in 0..20_000 {
        let random = &mut Rng::with_seed(seed);
        let (mut known, ..) = transcript(["a", "a"], random);
        let ((connector, first), (listener, _)) =
            (machine(Side::Connector, "a", random), machine(Side::Listener, "a", random));
        let mut machines = [connector, listener];
        let (mut sent, mut heard) = ([Vec::from_iter(first), Vec::new()], [Vec::new(), Vec::new()]);
        for _ in 0..random.usize(..12) {
            let side = random.usize(..2);
            known.extend(sent.concat());
            let due = sent[1 - side].get(heard[side].len()).cloned();
            let Some(mut record) =
                (if random.u8(..5) == 0 { random.choice(known.clone()) } else { due })
            else {
                continue;
            };
            if random.u8(..12) == 0 {
                let place = random.usize(..record.body.len());
                record.body[place] ^= 1 << random.u8(..8);
            }
            heard[side].push(record.clone());
            sent[side].extend(machines[side].on_record(record).unwrap_or_default());
            if machines[side].peer().is_some() {
                assert_eq!(heard[side], sent[1 - side], "seed {seed}");
                finished[side] += 1;
            }
        }
    }
    assert!(finished.iter().all(|count| *count > 500), "too few runs got to the end: {finished:?}");
}

#[test]
fn every_flipped_bit_is_reported_as_damage() {
    let bytes = Record::new(Kind::Challenge, &[7; 32]).to_bytes();
    for bit in 0..bytes.len() * 8 {
        let mut damaged = bytes.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        let (head, body) = damaged.split_first_chunk::<HEAD_BYTES>().unwrap();
        let error = Head::parse(head).and_then(|head| head.with_body(body.to_vec())).unwrap_err();
        assert!(error.to_string().contains("damaged"), "bit {bit}: {error}");
    }
}

#[test]
fn an_oversized_greeting_is_refused_by_its_head() {
    let bytes =
        Record::new(Kind::Proof, &vec![0; crate::limits::MAX_GREETING_BYTES + 1]).to_bytes();
    assert!(
        Head::parse(bytes.first_chunk().unwrap())
            .err()
            .unwrap()
            .to_string()
            .contains("past the limit")
    );
}
