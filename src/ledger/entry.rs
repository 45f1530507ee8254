//! The envelope of everything in the ledger, in its stored form, version 1.
//!
//! An entry is a version, an expiry, flags, a kind and a payload. The module that owns a kind reads
//! its payload. Unknown flags and bytes after the known fields are ignored, so that the next release
//! can add to an entry while this one shares the ledger.

use anyhow::{Context, bail, ensure};
use bytes::{Buf, BufMut, Bytes};

const VERSION: u8 = 1;

#[derive(Debug, Clone, PartialEq)]
pub struct Entry(Bytes);

#[derive(Debug, Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Kind {
    /// The first three are a delivery's. A store can list the claimed ones without reading all.
    Open = b'o',
    Claimed = b'p',
    Done = b'd',
    Text = b'f',
    /// The replica that does a job for all, such as polling a sender.
    Leader = b'h',
    Checkpoint = b'r',
}

impl Kind {
    const ALL: [Self; 6] =
        [Self::Open, Self::Claimed, Self::Done, Self::Text, Self::Leader, Self::Checkpoint];
}

impl Entry {
    pub fn new(
        kind: Kind,
        flags: u8,
        expires_at_ms: u64,
        write_payload: impl FnOnce(&mut Vec<u8>),
    ) -> Self {
        let mut bytes = Vec::with_capacity(96);
        bytes.put_u8(VERSION);
        bytes.put_u64(expires_at_ms);
        bytes.put_slice(&[flags, kind as u8]);
        write_payload(&mut bytes);
        Self(bytes.into())
    }

    pub fn text(text: &str, expires_at_ms: u64) -> Self {
        Self::new(Kind::Text, 0, expires_at_ms, |bytes| put_text(bytes, text))
    }

    pub fn from_bytes(bytes: Bytes) -> Self {
        Self(bytes)
    }

    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    /// The kind, the flags and the payload.
    pub fn parts(&self) -> anyhow::Result<(Kind, u8, &[u8])> {
        let bytes = &mut &self.0[..];
        let version = bytes.try_get_u8()?;
        ensure!(
            version == VERSION,
            "the ledger holds an entry of version {version}, which only a later hookbus can read"
        );
        let (_expiry, flags, tag) =
            (bytes.try_get_u64()?, bytes.try_get_u8()?, bytes.try_get_u8()?);
        let kind = Kind::ALL.into_iter().find(|kind| *kind as u8 == tag);
        Ok((
            kind.with_context(|| format!("the ledger holds an entry of kind {tag}"))?,
            flags,
            bytes,
        ))
    }

    pub fn kind(&self) -> Option<Kind> {
        self.parts().ok().map(|(kind, ..)| kind)
    }

    pub fn is_claim(&self) -> bool {
        self.kind() == Some(Kind::Claimed)
    }

    /// The payload, if the entry is of this kind.
    pub fn payload(&self, wanted: Kind) -> Option<&[u8]> {
        self.parts().ok().filter(|(kind, ..)| *kind == wanted).map(|(.., payload)| payload)
    }

    pub fn as_text(&self) -> Option<&str> {
        get_text(&mut self.payload(Kind::Text)?).ok()
    }

    pub fn expires_at_ms(&self) -> u64 {
        expiry_of(&self.0)
    }
}

/// An entry of a version that this release cannot read never expires.
pub fn expiry_of(mut bytes: &[u8]) -> u64 {
    let is_known = bytes.try_get_u8() == Ok(VERSION);
    bytes.try_get_u64().ok().filter(|_| is_known).unwrap_or(u64::MAX)
}

pub fn put_text(bytes: &mut Vec<u8>, text: &str) {
    bytes.put_u16(text.len() as u16);
    bytes.put_slice(text.as_bytes());
}

pub fn get_text<'a>(bytes: &mut &'a [u8]) -> anyhow::Result<&'a str> {
    let length = usize::from(bytes.try_get_u16()?);
    let Some(text) = bytes.split_off(..length) else { bail!("a ledger entry breaks off") };
    Ok(str::from_utf8(text)?)
}
