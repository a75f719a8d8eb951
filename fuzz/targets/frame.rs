//! Frames of the binary protocol. One that is taken must be the same when it is written and taken again.
#![cfg_attr(not(test), no_main)]

use bytes::BytesMut;
use geminga_protocol::Frame;

const SIZE_MAX: usize = 1 << 20;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // Once as it is, and once as the command of a frame whose lengths are right.
    let length = input.len() as u32;
    for bytes in [input, &[&(length + 4).to_be_bytes(), &length.to_be_bytes(), input].concat()] {
        let mut buffer = BytesMut::from(bytes);
        while let Ok(Some(frame)) = Frame::take(&mut buffer, SIZE_MAX) {
            let (mut once, mut twice) = (Vec::new(), Vec::new());
            Frame::write(&mut once, frame.command, &frame.entry);
            let again =
                Frame::take(&mut once.as_slice().into(), SIZE_MAX).expect("it is refused").expect("it is cut short");
            Frame::write(&mut twice, again.command, &again.entry);
            assert_eq!(once, twice);
        }
    }
});
