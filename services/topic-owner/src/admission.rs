//! What the topic's row says of who may publish, and of what is pending: a version byte, then protobuf.

use prost::Message;

const VERSION: u8 = 1;

#[derive(Debug, thiserror::Error)]
pub(crate) enum AdmissionError {
    #[error("who may publish to it is stored in format version {0}, and this release reads version {VERSION}")]
    Version(u8),
    #[error("the record of who may publish to it is malformed: {0}")]
    Malformed(#[from] prost::DecodeError),
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Admission {
    #[prost(bool, tag = "1")]
    pub(crate) is_terminated: bool,
    /// Of the last producer that had the topic for itself.
    #[prost(uint64, optional, tag = "2")]
    pub(crate) epoch: Option<u64>,
    /// That producer's session, until it leaves.
    #[prost(fixed64, optional, tag = "3")]
    pub(crate) holder: Option<u64>,
    /// Since when it has had no client, while a policy asks to delete inactive topics.
    #[prost(uint64, optional, tag = "4")]
    pub(crate) idle_since: Option<u64>,
    /// A compaction has been asked for, and has not succeeded yet.
    #[prost(bool, tag = "5")]
    pub(crate) owes_compaction: bool,
}

impl Admission {
    pub(crate) fn read(bytes: &[u8]) -> Result<Self, AdmissionError> {
        match bytes {
            [] => Ok(Self::default()),
            [VERSION, rest @ ..] => Ok(Self::decode(rest)?),
            [version, ..] => Err(AdmissionError::Version(*version)),
        }
    }

    pub(crate) fn to_bytes(self) -> Vec<u8> {
        [vec![VERSION], self.encode_to_vec()].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_one_still_opens_and_a_later_one_is_refused_by_name() {
        let admission = Admission { is_terminated: true, epoch: Some(0), holder: Some(7), ..Admission::default() };
        let stored = b"\x01\x08\x01\x10\0\x19\x07\0\0\0\0\0\0\0";
        assert_eq!((admission.to_bytes(), Admission::read(stored).unwrap()), (stored.to_vec(), admission));
        assert!(Admission::read(b"\x02").unwrap_err().to_string().contains("format version 2"));
    }
}
