//! The bytes of the handshake's records. This layout is the same in every protocol version, so
//! that any two versions can tell each other why they differ.

use bytes::{Buf, BufMut};

use crate::limits::MAX_GREETING_BYTES;
use crate::{Error, Result};

const MAGIC: &[u8; 8] = b"OVERHAND";
const VERSION: u16 = 2;
pub const START_BYTES: usize = 4;
pub const HEAD_BYTES: usize = 24;
pub const SPEAKS_HTTP: &str = "the peer speaks HTTP, not Overhand's protocol";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Refusal = 0,
    Busy = 1,
    Challenge = 2,
    Proof = 3,
    Swap = 4,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    pub kind: Kind,
    pub body: Vec<u8>,
}

impl Record {
    pub fn new(kind: Kind, body: &[u8]) -> Self {
        Self { kind, body: body.to_vec() }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.put_u16_le(VERSION);
        bytes.put_u16_le(self.kind as u16);
        bytes.put_u32_le(self.body.len() as u32);
        bytes.put_u32_le(crc32fast::hash(&self.body));
        bytes.put_u32_le(crc32fast::hash(&bytes));
        bytes.put_slice(&self.body);
        bytes
    }

    /// The body, if the record is of the kind that is due.
    pub fn expect(self, due: Kind) -> Result<Vec<u8>> {
        let text = || String::from_utf8_lossy(&self.body).chars().take(500).collect::<String>();
        match self.kind {
            kind if kind == due => Ok(self.body),
            Kind::Refusal => Err(Error::Refused(format!("refused by the peer: {}", text()))),
            Kind::Busy => Err(Error::Unreachable(text())),
            kind => Err(Error::Protocol(format!("the peer sent {kind:?} where {due:?} was due"))),
        }
    }
}

/// Names the protocol of a peer whose first bytes are not ours.
pub fn check_start(start: &[u8]) -> Result<()> {
    const HTTP: [&[u8]; 9] =
        [b"GET ", b"HEAD", b"POST", b"PUT ", b"DELE", b"OPTI", b"CONN", b"PRI ", b"HTTP"];
    let reason = match start {
        _ if MAGIC.starts_with(start) => return Ok(()),
        _ if HTTP.contains(&start) => SPEAKS_HTTP,
        [0x15 | 0x16, 0x03, ..] => "one side speaks TLS and the other does not; use tls:// on both",
        _ => "the peer does not speak Overhand's protocol, or its greeting is damaged",
    };
    Err(Error::Refused(reason.to_owned()))
}

pub struct Head {
    kind: Kind,
    pub body_bytes: usize,
    body_checksum: u32,
}

impl Head {
    pub fn parse(head: &[u8; HEAD_BYTES]) -> Result<Self> {
        // The checksum comes first, so that damage is never reported as another version.
        let (covered, mut checksum) = head.split_at(HEAD_BYTES - 4);
        if crc32fast::hash(covered) != checksum.get_u32_le() || !head.starts_with(MAGIC) {
            return Err(damaged());
        }
        let mut fields = &covered[MAGIC.len()..];
        let kind = match (fields.get_u16_le(), fields.get_u16_le()) {
            (_, 0) => Kind::Refusal,
            (_, 1) => Kind::Busy,
            (VERSION, 2) => Kind::Challenge,
            (VERSION, 3) => Kind::Proof,
            (VERSION, 4) => Kind::Swap,
            (VERSION, kind) => {
                return Err(Error::Protocol(format!("a greeting is of the unknown kind {kind}")));
            }
            (version, _) => {
                return Err(Error::Refused(format!(
                    "protocol version {version} cannot talk to version {VERSION}; \
                     run the same release of Overhand everywhere"
                )));
            }
        };
        let body_bytes = fields.get_u32_le() as usize;
        if body_bytes > MAX_GREETING_BYTES {
            return Err(Error::Protocol(format!(
                "a greeting of {body_bytes} bytes is past the limit of {MAX_GREETING_BYTES}"
            )));
        }
        Ok(Self { kind, body_bytes, body_checksum: fields.get_u32_le() })
    }

    pub fn with_body(self, body: Vec<u8>) -> Result<Record> {
        if crc32fast::hash(&body) != self.body_checksum {
            return Err(damaged());
        }
        Ok(Record { kind: self.kind, body })
    }
}

fn damaged() -> Error {
    Error::Protocol("a greeting was damaged: its checksum is wrong".to_owned())
}
