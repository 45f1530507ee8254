//! What the ledger knows of one delivery, and how that is stored.
//!
//! The bus comes last in the stored form, because 0.1.0 did not write it and ignores it.

use anyhow::bail;
use bytes::{Buf, BufMut};

use crate::event::Position;
use crate::ledger::{Entry, Kind, get_text, put_text};
use crate::sink::BusId;

const IN_DOUBT: u8 = 1;
const HELD: u8 = 2;
const TO_QUARANTINE: u8 = 4;
const DISCARDED: u8 = 8;

#[derive(Debug, Clone, PartialEq)]
pub struct Record {
    pub state: State,
    /// The bus that the state and `is_held` are about.
    pub bus: BusId,
    /// An earlier attempt may have landed, so the next message must be marked.
    pub in_doubt: bool,
    /// A copy is in quarantine, whatever is being tried now.
    pub is_held: bool,
    /// An operator has discarded a copy from quarantine.
    pub was_discarded: bool,
    pub expires_at_ms: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub enum State {
    /// Nobody is publishing it, and it is not known to be on the bus.
    Open,
    Claimed(Lease),
    /// The broker confirmed it.
    Done(Position),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Lease {
    pub replica: u64,
    /// Tells two claims of one replica apart.
    pub nonce: u32,
    pub until_ms: u64,
    /// The message, if it was written, is at or after this position.
    pub place: Position,
    pub to_quarantine: bool,
}

impl Record {
    pub fn new(state: State, bus: BusId, expires_at_ms: u64) -> Self {
        Self { state, bus, in_doubt: false, is_held: false, was_discarded: false, expires_at_ms }
    }

    pub fn lease(&self) -> Option<&Lease> {
        match &self.state {
            State::Claimed(lease) => Some(lease),
            _ => None,
        }
    }

    pub fn encode(&self) -> Entry {
        let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
        let flags = flag(self.in_doubt, IN_DOUBT)
            | flag(self.is_held, HELD)
            | flag(self.lease().is_some_and(|lease| lease.to_quarantine), TO_QUARANTINE)
            | flag(self.was_discarded, DISCARDED);
        let kind = match self.state {
            State::Open => Kind::Open,
            State::Claimed(_) => Kind::Claimed,
            State::Done(_) => Kind::Done,
        };
        Entry::new(kind, flags, self.expires_at_ms, |bytes| {
            match &self.state {
                State::Open => {}
                State::Claimed(lease) => {
                    bytes.put_u64(lease.replica);
                    bytes.put_u32(lease.nonce);
                    bytes.put_u64(lease.until_ms);
                    put_position(bytes, &lease.place);
                }
                State::Done(position) => put_position(bytes, position),
            }
            bytes.put_u64(self.bus.0);
        })
    }

    /// An entry that names no bus, as those of 0.1.0 do not, is taken to be about `first_bus`.
    pub fn decode(entry: &Entry, first_bus: BusId) -> anyhow::Result<Self> {
        let (kind, flags, mut payload) = entry.parts()?;
        let bytes = &mut payload;
        let state = match kind {
            Kind::Open => State::Open,
            Kind::Claimed => State::Claimed(Lease {
                replica: bytes.try_get_u64()?,
                nonce: bytes.try_get_u32()?,
                until_ms: bytes.try_get_u64()?,
                place: get_position(bytes)?,
                to_quarantine: flags & TO_QUARANTINE != 0,
            }),
            Kind::Done => State::Done(get_position(bytes)?),
            other => bail!("the ledger holds an entry of kind {other:?} under a delivery's key"),
        };
        Ok(Self {
            state,
            bus: bytes.try_get_u64().map_or(first_bus, BusId),
            in_doubt: flags & IN_DOUBT != 0,
            is_held: flags & HELD != 0,
            was_discarded: flags & DISCARDED != 0,
            expires_at_ms: entry.expires_at_ms(),
        })
    }
}

fn put_position(bytes: &mut Vec<u8>, position: &Position) {
    put_text(bytes, &position.log);
    bytes.put_u32(position.partition);
    bytes.put_u64(position.offset);
}

fn get_position(bytes: &mut &[u8]) -> anyhow::Result<Position> {
    Ok(Position {
        log: get_text(bytes)?.into(),
        partition: bytes.try_get_u32()?,
        offset: bytes.try_get_u64()?,
    })
}
