//! A real folder.

use std::{
    fs::{self, File, OpenOptions},
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{Access, AlignedBuffer, Capacity, Disk, DiskFile, PAGE, is_full, read_range};

#[cfg(target_os = "linux")]
const DIRECT_FLAG: i32 = rustix::fs::OFlags::DIRECT.bits().cast_signed();
#[cfg(not(target_os = "linux"))]
const DIRECT_FLAG: i32 = 0;

pub struct Folder {
    path: PathBuf,
    direct: bool,
}

impl Folder {
    /// Creates the folder if it is missing.
    pub fn open(path: &Path) -> io::Result<Self> {
        fs::create_dir_all(path)?;
        let path = path.canonicalize()?;
        // A folder that vanished with the power would take its synced files along.
        for parent in path.ancestors().skip(1).take(2) {
            if let Err(error) = File::open(parent).and_then(|parent| parent.sync_all()) {
                tracing::debug!(%error, ?parent, "could not sync a parent folder");
            }
        }
        let mut folder = Self { path, direct: true };
        // Some file systems accept the flag and fail later, so only a real write tells.
        if let Err(error) = folder.probe() {
            folder.direct = false;
            if !is_full(&error) {
                tracing::info!(%error, "direct I/O does not work here; using the page cache");
            }
        }
        match folder.remove("probe") {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(folder),
        }
    }

    pub fn has_direct_io(&self) -> bool {
        self.direct
    }

    fn probe(&self) -> io::Result<()> {
        let file = self.create("probe", Access::Direct)?;
        file.write_at(0, AlignedBuffer::default().slice(PAGE))?;
        read_range(&*file, 0, PAGE).map(drop)
    }

    fn open_with(&self, options: &mut OpenOptions, name: &str, access: Access) -> io::Result<Arc<dyn DiskFile>> {
        let flags = if self.direct && access == Access::Direct { DIRECT_FLAG } else { 0 };
        Ok(Arc::new(options.read(true).write(true).mode(0o600).custom_flags(flags).open(self.path.join(name))?))
    }
}

impl Disk for Folder {
    fn create(&self, name: &str, access: Access) -> io::Result<Arc<dyn DiskFile>> {
        self.open_with(OpenOptions::new().create(true).truncate(true), name, access)
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Arc<dyn DiskFile>> {
        self.open_with(&mut OpenOptions::new(), name, access)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?.map(|file| Ok(file?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn sync(&self) -> io::Result<()> {
        File::open(&self.path)?.sync_all()
    }

    fn capacity(&self) -> io::Result<Capacity> {
        let stat = rustix::fs::statvfs(&self.path)?;
        Ok(Capacity { total: stat.f_blocks * stat.f_frsize, free: stat.f_bavail * stat.f_frsize })
    }
}

impl DiskFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn extend(&self, from: u64, size: u64) -> io::Result<()> {
        match rustix::fs::fallocate(self, rustix::fs::FallocateFlags::empty(), from, size - from) {
            Err(rustix::io::Errno::OPNOTSUPP) => {
                self.write_all_at(AlignedBuffer::default().slice((size - from) as usize), from)
            }
            result => Ok(result?),
        }
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            // A regular file reads short only at its end, and a direct read could not resume off a page boundary.
            match FileExt::read_at(self, buffer, offset) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result,
            }
        }
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn forget_cached(&self) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        rustix::fs::fadvise(self, 0, None, rustix::fs::Advice::DontNeed)?;
        Ok(())
    }
}
