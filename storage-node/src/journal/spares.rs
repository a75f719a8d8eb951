//! Dead segments that the journal may write over.
//!
//! A new file costs a change of the file system's own records at every sync, and freeing an old one can stall them all.
//! Old groups cannot pass for new ones, since each carries its segment's number and a checksum of its blocks' headers.

use std::{collections::VecDeque, io, time::Instant};

use parking_lot::Mutex;

use crate::{disk::Disk, files::FileId};

const SPARES_MAX: usize = 8;
const SUFFIX: &str = "-spare";

/// Each with its name, and since when it is spare.
#[derive(Default)]
pub(crate) struct Spares(Mutex<VecDeque<(String, Instant)>>);

impl Spares {
    /// Those of an earlier run, which may have been partly freed.
    pub(crate) fn left_over(disk: &dyn Disk) -> io::Result<Vec<String>> {
        Ok(disk.list()?.into_iter().filter(|name| name.starts_with("journal") && name.ends_with(SUFFIX)).collect())
    }

    /// For a whole segment that nobody reads any more. Answers whether it is kept.
    pub(crate) fn offer(&self, disk: &dyn Disk, segment: FileId, now: Instant) -> io::Result<bool> {
        if self.0.lock().len() >= SPARES_MAX {
            return Ok(false);
        }
        let name = format!("{segment}{SUFFIX}");
        disk.rename(&segment.to_string(), &name)?;
        self.0.lock().push_back((name, now));
        Ok(true)
    }

    /// Gives the newest that name, so that those which are not needed grow old. Answers whether there was one.
    pub(super) fn take(&self, disk: &dyn Disk, name: &str) -> io::Result<bool> {
        let Some(spare) = self.0.lock().pop_back() else { return Ok(false) };
        disk.rename(&spare.0, name).map(|()| true).inspect_err(|_| self.0.lock().push_back(spare))
    }

    /// The caller deletes them.
    pub(crate) fn withdraw(&self, is_unwanted: impl Fn(Instant) -> bool) -> Vec<String> {
        let mut spares = self.0.lock();
        std::iter::from_fn(|| spares.pop_front_if(|(_, since)| is_unwanted(*since))).map(|(name, _)| name).collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }
}
