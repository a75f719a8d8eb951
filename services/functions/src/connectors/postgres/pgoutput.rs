//! Reads version 1 of Postgres's logical replication messages. Does no I/O.

use bytes::{Buf, TryGetError};

#[derive(Debug, thiserror::Error)]
pub(super) enum Malformed {
    #[error("a message of the slot is cut short")]
    Short(#[from] TryGetError),
    #[error("a message of the slot is not UTF-8")]
    Text(#[from] std::str::Utf8Error),
    #[error("a message of the slot has the unknown mark {0:?}")]
    Mark(char),
    #[error("a message of the slot does not fit its table")]
    Relation,
}

#[derive(Clone, Copy)]
pub(super) enum Cell<'a> {
    Null,
    /// A large value that the update has left alone, and that is therefore not in the log.
    Unchanged,
    Text(&'a str),
}

pub(super) struct Column {
    pub(super) name: String,
    pub(super) type_id: u32,
    pub(super) is_key: bool,
}

pub(super) struct Relation {
    pub(super) id: u32,
    pub(super) schema: String,
    pub(super) name: String,
    pub(super) columns: Vec<Column>,
}

pub(super) struct RowChange<'a> {
    pub(super) relation: u32,
    /// Only the key's cells count, unless `is_old_whole`.
    pub(super) old: Option<Vec<Cell<'a>>>,
    pub(super) is_old_whole: bool,
    pub(super) new: Option<Vec<Cell<'a>>>,
    pub(super) operation: &'static str,
}

pub(super) enum Message<'a> {
    /// With where its commit's record starts.
    Begin(u64),
    /// With where that ends.
    Commit(u64),
    Relation(Relation),
    Row(RowChange<'a>),
    Truncate(Vec<u32>),
    Other,
}

fn text<'a>(bytes: &mut &'a [u8], length: usize) -> Result<&'a str, Malformed> {
    let available = bytes.len();
    Ok(str::from_utf8(bytes.split_off(..length).ok_or(TryGetError { requested: length, available })?)?)
}

fn name(bytes: &mut &[u8]) -> Result<String, Malformed> {
    let name = text(bytes, bytes.iter().take_while(|byte| **byte != 0).count())?;
    Ok(bytes.try_get_u8().map(|_| name.into())?)
}

fn cells<'a>(bytes: &mut &'a [u8]) -> Result<Vec<Cell<'a>>, Malformed> {
    let count = bytes.try_get_u16()?;
    let cell = |_| match bytes.try_get_u8()? {
        b'n' => Ok(Cell::Null),
        b'u' => Ok(Cell::Unchanged),
        b't' => {
            let length = bytes.try_get_u32()?;
            text(bytes, length as usize).map(Cell::Text)
        }
        mark => Err(Malformed::Mark(mark.into())),
    };
    (0..count).map(cell).collect()
}

fn relation(bytes: &mut &[u8]) -> Result<Relation, Malformed> {
    let (id, schema, own, _identity) = (bytes.try_get_u32()?, name(bytes)?, name(bytes)?, bytes.try_get_u8()?);
    let count = bytes.try_get_u16()?;
    let column = |_| {
        let (flags, name, type_id, _modifier) =
            (bytes.try_get_u8()?, name(bytes)?, bytes.try_get_u32()?, bytes.try_get_u32()?);
        Ok(Column { name, type_id, is_key: flags & 1 == 1 })
    };
    Ok(Relation { id, schema, name: own, columns: (0..count).map(column).collect::<Result<_, Malformed>>()? })
}

fn row<'a>(operation: &'static str, mut bytes: &'a [u8]) -> Result<Message<'a>, Malformed> {
    let mut change = RowChange { relation: bytes.try_get_u32()?, old: None, is_old_whole: false, new: None, operation };
    while !bytes.is_empty() {
        match bytes.try_get_u8()? {
            b'N' => change.new = Some(cells(&mut bytes)?),
            mark @ (b'K' | b'O') => (change.old, change.is_old_whole) = (Some(cells(&mut bytes)?), mark == b'O'),
            mark => return Err(Malformed::Mark(mark.into())),
        }
    }
    Ok(Message::Row(change))
}

pub(super) fn read(mut bytes: &[u8]) -> Result<Message<'_>, Malformed> {
    Ok(match bytes.try_get_u8()? {
        b'B' => Message::Begin(bytes.try_get_u64()?),
        b'C' => {
            let (_flags, _start) = (bytes.try_get_u8()?, bytes.try_get_u64()?);
            Message::Commit(bytes.try_get_u64()?)
        }
        b'R' => Message::Relation(relation(&mut bytes)?),
        b'I' => row("insert", bytes)?,
        b'U' => row("update", bytes)?,
        b'D' => row("delete", bytes)?,
        b'T' => {
            let (count, _options) = (bytes.try_get_u32()?, bytes.try_get_u8()?);
            Message::Truncate((0..count).map(|_| bytes.try_get_u32()).collect::<Result<_, _>>()?)
        }
        // An origin, a type's name, or a program's own message.
        b'O' | b'Y' | b'M' => Message::Other,
        mark => return Err(Malformed::Mark(mark.into())),
    })
}
