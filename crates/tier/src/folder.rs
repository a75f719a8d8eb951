//! A folder as an object store.

use std::{
    fs::{self, DirBuilder, File},
    io::{ErrorKind, Read, Seek, SeekFrom, Write},
    ops::Range,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use bytes::Bytes;

use crate::store::{Result, Store, Upload, aside, failure};

/// Each is synced, so that a journal on the same disk never waits behind much.
const PART_BYTES: usize = 1 << 20;
const UNFINISHED: &str = "part";

pub(crate) struct Folder(pub(crate) PathBuf);

struct FileUpload {
    file: Arc<File>,
    path: PathBuf,
}

async fn on_file<T: Send + 'static>(
    action: &'static str,
    path: PathBuf,
    work: impl FnOnce(&Path) -> std::io::Result<T> + Send + 'static,
) -> Result<T> {
    let shown = path.display().to_string();
    aside(move || work(&path)).await.map_err(|error| failure(action, &shown, error))
}

fn remove(path: &Path) -> std::io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.and_then(|()| path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())),
    }
}

#[async_trait]
impl Store for Folder {
    async fn begin(self: Arc<Self>, key: &str) -> Result<Box<dyn Upload>> {
        let path = self.0.join(key);
        let create = move |path: &Path| {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
            File::create_new(path.with_extension(UNFINISHED))
        };
        Ok(Box::new(FileUpload { file: on_file("write", path.clone(), create).await?.into(), path }))
    }

    async fn read(&self, key: &str, range: Range<u64>) -> Result<Bytes> {
        on_file("read", self.0.join(key), move |path| {
            let (mut file, length) = (File::open(path)?, range.end - range.start);
            let mut bytes = Vec::with_capacity(length as usize);
            file.seek(SeekFrom::Start(range.start))?;
            file.take(length).read_to_end(&mut bytes).map(|_| bytes.into())
        })
        .await
    }

    async fn abort(&self, key: &str) -> Result<()> {
        on_file("delete", self.0.join(key).with_extension(UNFINISHED), remove).await
    }

    async fn delete(&self, key: &str) -> Result<()> {
        on_file("delete", self.0.join(key), remove).await
    }
}

#[async_trait]
impl Upload for FileUpload {
    fn part_bytes(&self) -> usize {
        PART_BYTES
    }

    async fn add(&mut self, part: Vec<u8>) -> Result<()> {
        let file = self.file.clone();
        on_file("write", self.path.clone(), move |_| (&*file).write_all(&part).and_then(|()| file.sync_data())).await
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        on_file("write", self.path, |path| {
            fs::rename(path.with_extension(UNFINISHED), path)?;
            // The folder itself may be new.
            let folders = path.ancestors().skip(1).take(2).filter(|folder| !folder.as_os_str().is_empty());
            folders.into_iter().try_for_each(|folder| File::open(folder)?.sync_all())
        })
        .await
    }
}
