//! Keeps room on the disk for the acknowledgements and the clean-up that empty it.
//!
//! Messages are refused while less than the headroom is free. If another program takes the headroom too, a ballast
//! file is given up.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;

use crate::disk::{Access, Disk};

pub(crate) const SEGMENT_BYTES_MAX: u64 = 64 << 20;
const SEGMENT_BYTES_MIN: u64 = 1 << 20;
const HEADROOM_SEGMENTS: u64 = 4;
const BALLAST: &str = "ballast";
const BALLAST_BYTES_MAX: u64 = 8 << 20;

pub(crate) struct Space {
    disk: Arc<dyn Disk>,
    pub(crate) segment_bytes: u64,
    low: AtomicBool,
    free: AtomicU64,
    has_ballast: Mutex<bool>,
}

impl Space {
    pub(crate) fn new(disk: Arc<dyn Disk>) -> io::Result<Self> {
        let share = (disk.capacity()?.total / 64).next_power_of_two();
        let segment_bytes = share.clamp(SEGMENT_BYTES_MIN, SEGMENT_BYTES_MAX);
        let has_ballast = Mutex::new(disk.list()?.iter().any(|name| name == BALLAST));
        let space = Self { disk, segment_bytes, low: AtomicBool::new(false), free: AtomicU64::new(0), has_ballast };
        space.refresh()?;
        Ok(space)
    }

    pub(crate) fn is_low(&self) -> bool {
        self.low.load(Relaxed)
    }

    /// What was spare at the last refresh.
    pub(crate) fn free(&self) -> u64 {
        self.free.load(Relaxed)
    }

    /// How much is free beyond the headroom.
    pub(crate) fn spare(&self) -> io::Result<u64> {
        Ok(self.disk.capacity()?.free.saturating_sub(HEADROOM_SEGMENTS * self.segment_bytes))
    }

    pub(crate) fn refresh(&self) -> io::Result<()> {
        let mut has_ballast = self.has_ballast.lock();
        let ballast_bytes = (2 * self.segment_bytes).min(BALLAST_BYTES_MAX);
        if *has_ballast && self.disk.capacity()?.free < ballast_bytes {
            self.disk.remove(BALLAST)?;
            *has_ballast = false;
        } else if !*has_ballast && self.spare()? > ballast_bytes {
            *has_ballast = true;
            self.disk.create(BALLAST, Access::Cached)?.extend(0, ballast_bytes)?;
        }
        self.free.store(self.spare()?, Relaxed);
        let low = self.free() == 0;
        match (self.low.swap(low, Relaxed), low) {
            (false, true) => tracing::warn!("the disk is nearly full: publishing is refused until space is freed"),
            (true, false) => tracing::info!("the disk has room again"),
            _ => {}
        }
        Ok(())
    }
}
