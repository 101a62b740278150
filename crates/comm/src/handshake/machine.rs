//! The handshake as a pure state machine: a record goes in, a reply comes out.
//!
//! The sides swap challenges, then proofs. The connector proves first, so a stranger learns
//! nothing from a listener, not even a proof to guess the token from.

use bytes::Bytes;

use super::record::{Kind, Record};
use super::{ChannelBinding, PeerInfo, Side};
use crate::{Error, Result, Token, decode, encode};

const PROOF_BYTES: usize = 32;
type Challenge = [u8; 32];

enum Step {
    AwaitChallenge,
    AwaitProof(Challenge),
    Done(PeerInfo),
    Failed,
}

pub struct Machine {
    side: Side,
    token: Token,
    challenge: Challenge,
    info: Bytes,
    binding: Option<ChannelBinding>,
    step: Step,
}

impl Machine {
    /// The machine, and what it says first.
    pub fn new(
        side: Side,
        token: Token,
        challenge: Challenge,
        ours: &PeerInfo,
    ) -> Result<(Self, Option<Record>)> {
        let first = (side == Side::Connector).then(|| Record::new(Kind::Challenge, &challenge));
        let info = encode(ours)?;
        Ok((
            Self { side, token, challenge, info, binding: None, step: Step::AwaitChallenge },
            first,
        ))
    }

    /// Has proofs hold only within the TLS session that gave `binding`.
    pub fn bind(&mut self, binding: Option<ChannelBinding>) {
        self.binding = binding;
    }

    /// The peer, once it has proved the token.
    pub fn peer(&self) -> Option<&PeerInfo> {
        match &self.step {
            Step::Done(peer) => Some(peer),
            _ => None,
        }
    }

    /// After an error, every later record is an error too.
    pub fn on_record(&mut self, record: Record) -> Result<Option<Record>> {
        match std::mem::replace(&mut self.step, Step::Failed) {
            Step::AwaitChallenge => {
                let theirs = Challenge::try_from(record.expect(Kind::Challenge)?)
                    .map_err(|_| Error::Protocol("a challenge has the wrong length".to_owned()))?;
                self.step = Step::AwaitProof(theirs);
                Ok(Some(match self.side {
                    Side::Connector => self.proof(&theirs),
                    Side::Listener => Record::new(Kind::Challenge, &self.challenge),
                }))
            }
            Step::AwaitProof(theirs) => {
                self.step = Step::Done(self.verify(&theirs, &record.expect(Kind::Proof)?)?);
                Ok((self.side == Side::Listener).then(|| self.proof(&theirs)))
            }
            Step::Done(_) | Step::Failed => {
                Err(Error::Protocol("a greeting came after the handshake".to_owned()))
            }
        }
    }

    fn proof(&self, theirs: &Challenge) -> Record {
        let proof = self.token.prove(&self.claim(self.side, &self.challenge, theirs, &self.info));
        Record { kind: Kind::Proof, body: [proof.as_ref(), &self.info].concat() }
    }

    fn verify(&self, theirs: &Challenge, body: &[u8]) -> Result<PeerInfo> {
        let prover = match self.side {
            Side::Connector => Side::Listener,
            Side::Listener => Side::Connector,
        };
        let (proof, info) = body.split_at(PROOF_BYTES.min(body.len()));
        if !self.token.accepts(&self.claim(prover, theirs, &self.challenge, info), proof) {
            let or_relayed = if self.binding.is_some() { ", or something relays TLS" } else { "" };
            return Err(Error::Refused(format!(
                "the cluster tokens differ{or_relayed}; give every process the same --token-file \
                 or OVERHAND_TOKEN"
            )));
        }
        let peer: PeerInfo = decode(info)?;
        if peer.limits.window_bytes == 0 || peer.limits.window_messages == 0 {
            return Err(Error::Protocol("the peer's window is empty".to_owned()));
        }
        Ok(peer)
    }

    /// What a proof covers. The side keeps it from being reflected, the challenges from being
    /// replayed, and the binding from being passed on to another TLS session.
    fn claim(&self, prover: Side, own: &Challenge, other: &Challenge, info: &[u8]) -> Vec<u8> {
        let label: &[u8] = match prover {
            Side::Connector => b"overhand C",
            Side::Listener => b"overhand L",
        };
        [label, own, other, &self.binding.unwrap_or_default(), info].concat()
    }
}
