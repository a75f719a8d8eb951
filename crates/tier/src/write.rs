//! Writes a ledger's blocks as an object.

use geminga_protocol::{Block, Object, ObjectLayout, Timestamp};

use crate::{
    Tier,
    index::Index,
    read::read_index,
    store::{Result, Upload},
};

pub struct ObjectWriter<'a> {
    tier: &'a Tier,
    object: Object,
    upload: Box<dyn Upload>,
    index: Index,
    part: Vec<u8>,
}

impl Tier {
    /// An earlier attempt must have been aborted, and have had the same blocks.
    pub async fn write(&self, object: &Object) -> Result<ObjectWriter<'_>> {
        let upload = self.store(object)?.begin(&object.key).await?;
        Ok(ObjectWriter { tier: self, object: object.clone(), upload, index: Index::default(), part: Vec::new() })
    }
}

impl ObjectWriter<'_> {
    /// Blocks come in order, and without gaps.
    pub async fn add(&mut self, block: &Block) -> Result<()> {
        let (part_bytes, mut rest) = (self.upload.part_bytes(), &block.bytes()[..]);
        self.index.add(block.header());
        // Some stores want all parts but the last to be of one size.
        while let Some(filling) = rest.split_off(..part_bytes - self.part.len()) {
            self.part.extend_from_slice(filling);
            self.upload.add(std::mem::replace(&mut self.part, Vec::with_capacity(part_bytes))).await?;
        }
        self.part.extend_from_slice(rest);
        Ok(())
    }

    /// Answers once the store has shown that it holds the object.
    pub async fn finish(self) -> Result<Object> {
        let Self { tier, object, mut upload, index, part } = self;
        let encoded = index.to_bytes();
        let layout = ObjectLayout { block_bytes: index.block_bytes, index_bytes: encoded.len() as u64 };
        for part in [part.as_slice(), &encoded, &encoded].concat().chunks(upload.part_bytes()) {
            upload.add(part.to_vec()).await?;
        }
        upload.finish().await?;
        let object = Object { layout: Some(layout), since: Timestamp::now(), ..object };
        read_index(&*tier.store(&object)?, &object).await.map(|_| object)
    }
}
