//! The spool's file format, version 1.
//!
//! A file is `MAGIC`, then records: a header, a description and a body. Only a record's first byte
//! is ever rewritten, when it has left the spool.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::{Buf, BufMut};

use super::Record;
use crate::event::Key;

pub const MAGIC: &[u8; 16] = b"hookbus spool 1\n";
const MAGIC_WITHOUT_VERSION: usize = 14;

const WAITING: u8 = b'W';

/// No checksum covers the state, so the two states differ in every bit.
const GONE: u8 = !WAITING;

/// 0.1.0 wrote this for [`GONE`]. It is one bit away from [`WAITING`], so it is believed only in
/// that release's files, whose names lack [`NAME_END`].
const OLD_GONE: u8 = b'G';
pub const NAME_END: &str = "-2";

/// State, ID, time, two lengths, the content's checksum, the header's checksum.
const HEADER_BYTES: usize = 1 + 16 + 8 + 4 + 4 + 4 + 4;

#[derive(Debug, Clone, Copy)]
pub struct Header {
    pub id: Key,
    pub stored_at_ms: u64,
    description_bytes: u32,
    body_bytes: u32,
    checksum: u32,
}

impl Header {
    pub fn of(record: &Record, stored_at_ms: u64) -> Self {
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(&record.description);
        checksum.update(&record.body);
        Self {
            id: record.id,
            stored_at_ms,
            description_bytes: record.description.len() as u32,
            body_bytes: record.body.len() as u32,
            checksum: checksum.finalize(),
        }
    }

    pub fn record_bytes(&self) -> u64 {
        HEADER_BYTES as u64 + u64::from(self.description_bytes) + u64::from(self.body_bytes)
    }

    fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![WAITING];
        bytes.put_slice(&self.id.0);
        bytes.put_u64(self.stored_at_ms);
        bytes.put_u32(self.description_bytes);
        bytes.put_u32(self.body_bytes);
        bytes.put_u32(self.checksum);
        bytes.put_u32(crc32fast::hash(&bytes[1..]));
        bytes
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (mut fields, mut checksum) = bytes.get(1..HEADER_BYTES)?.split_at(HEADER_BYTES - 5);
        (crc32fast::hash(fields) == checksum.get_u32()).then(|| Self {
            id: Key(fields.get_u128().to_be_bytes()),
            stored_at_ms: fields.get_u64(),
            description_bytes: fields.get_u32(),
            body_bytes: fields.get_u32(),
            checksum: fields.get_u32(),
        })
    }
}

pub fn append(file: &mut impl Write, header: &Header, record: &Record) -> io::Result<()> {
    file.write_all(&header.encode())?;
    file.write_all(&record.description)?;
    file.write_all(&record.body)
}

#[derive(Default)]
pub struct Scan {
    /// The offset and header of each record that has not left.
    pub waiting: Vec<(u64, Header)>,
    pub bytes: u64,
    /// A header was unreadable, which a write that merely broke off does not explain.
    pub damaged: bool,
}

pub fn scan(path: &Path) -> io::Result<Scan> {
    let file = File::open(path)?;
    let mut scan = Scan { bytes: file.metadata()?.len(), ..Scan::default() };
    let mut magic = [0; MAGIC.len()];
    if file.read_exact_at(&mut magic, 0).is_ok()
        && magic != *MAGIC
        && magic.starts_with(&MAGIC[..MAGIC_WITHOUT_VERSION])
    {
        return Err(io::Error::other(format!(
            "{} was written by a later hookbus; drain it with that release",
            path.display()
        )));
    }
    let is_old = !path
        .file_stem()
        .is_some_and(|name| name.as_encoded_bytes().ends_with(NAME_END.as_bytes()));
    let mut offset = MAGIC.len() as u64;
    let mut bytes = [0; HEADER_BYTES];
    while offset + HEADER_BYTES as u64 <= scan.bytes {
        file.read_exact_at(&mut bytes, offset)?;
        let Some(header) = Header::decode(&bytes) else {
            let mut rest = vec![0; (scan.bytes - offset) as usize];
            file.read_exact_at(&mut rest, offset)?;
            // After a power cut, a file may end in zeros where its last write never arrived.
            scan.damaged |= rest.iter().any(|byte| *byte != 0);
            // One bad header must not hide the records behind it.
            let Some(skipped) = next_header(&rest) else { break };
            offset += skipped as u64;
            continue;
        };
        // A record that breaks off was never synced, so no sender was told that it is safe.
        if offset + header.record_bytes() > scan.bytes {
            break;
        }
        if bytes[0] != GONE && !(is_old && bytes[0] == OLD_GONE) {
            scan.waiting.push((offset, header));
        }
        offset += header.record_bytes();
    }
    Ok(scan)
}

fn next_header(bytes: &[u8]) -> Option<usize> {
    let is_header = |bytes: &[u8]| {
        matches!(bytes[0], WAITING | GONE | OLD_GONE) && Header::decode(bytes).is_some()
    };
    bytes.windows(HEADER_BYTES).position(is_header)
}

/// `None` if the content does not match its checksum.
pub fn read(path: &Path, offset: u64, header: &Header) -> io::Result<Option<Record>> {
    let mut body = crate::disk::read_at(
        &File::open(path)?,
        offset + HEADER_BYTES as u64,
        header.record_bytes() as usize - HEADER_BYTES,
    )?;
    if crc32fast::hash(&body) != header.checksum {
        return Ok(None);
    }
    let description = body.split_to(header.description_bytes as usize);
    Ok(Some(Record { id: header.id, description, body }))
}

/// Not synced: if the mark is lost, the ledger recognises the record on its second way through.
pub fn mark_gone(path: &Path, offset: u64) -> io::Result<()> {
    File::options().write(true).open(path)?.write_all_at(&[GONE], offset)
}
