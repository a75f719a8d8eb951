//! Writes JSON straight into a frame, since serde would be most of the cost of a small message.

const REASON_BYTES_MAX: usize = 500;

/// Pulsar's numbers for what went wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Code {
    BadJson = 3,
    BadField = 7,
    Broker = 8,
}

pub(crate) struct Refusal {
    pub(crate) code: Code,
    pub(crate) reason: String,
}

impl Code {
    pub(crate) fn because(self, reason: impl ToString) -> Refusal {
        Refusal { code: self, reason: reason.to_string() }
    }
}

/// Appends text as a JSON string.
pub(crate) fn push_string(frame: &mut String, text: &str) {
    // With no early exit, this check compiles to vector instructions.
    if text.bytes().fold(true, |is_plain, byte| is_plain & (byte >= b' ') & (byte != b'"') & (byte != b'\\')) {
        frame.extend(["\"", text, "\""]);
    } else {
        frame.push_str(&serde_json::Value::from(text).to_string());
    }
}

/// Appends a field to an object that has one already.
pub(crate) fn push_field(frame: &mut String, name: &str, text: Option<&str>) {
    if let Some(text) = text {
        frame.extend([",\"", name, "\":"]);
        push_string(frame, text);
    }
}

/// Opens an object that reports an error. The reason may quote the client at length, so its middle is cut out.
pub(crate) fn open_error(frame: &mut String, kind: &str, code: Code, reason: &str) {
    frame.push_str(&format!("{{\"result\":\"{kind}:{}\"", code as u8));
    if reason.len() <= REASON_BYTES_MAX {
        return push_field(frame, "errorMsg", Some(reason));
    }
    let head = &reason[..reason.floor_char_boundary(REASON_BYTES_MAX / 2)];
    let tail = &reason[reason.ceil_char_boundary(reason.len() - REASON_BYTES_MAX / 2)..];
    push_field(frame, "errorMsg", Some(&format!("{head}...{tail}")));
}
