//! Parsers for the values of flags.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    ops::RangeInclusive,
    time::Duration,
};

use bytesize::ByteSize;
use geminga_protocol::{NameError, check_label, check_word};
use geminga_topic_owner::KeyAssignment;

pub(crate) const MIB: u64 = 1 << 20;

pub(crate) fn size_in(range: RangeInclusive<u64>) -> impl Fn(&str) -> Result<u64, String> + Clone {
    move |text| match text.parse() {
        Err(_) => Err("expected a size, such as 4096, 64KiB or 2GiB".into()),
        Ok(ByteSize(bytes)) if bytes < *range.start() => Err(format!("the least is {}", ByteSize(*range.start()))),
        Ok(ByteSize(bytes)) if bytes > *range.end() => Err(format!("the most is {}", ByteSize(*range.end()))),
        Ok(ByteSize(bytes)) => Ok(bytes),
    }
}

pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    const LONGEST: Duration = Duration::from_hours(24 * 366 * 100);
    let duration = humantime::parse_duration(text).ok().filter(|it| !it.is_zero() && *it <= LONGEST);
    duration.ok_or("expected a time with its unit, such as 90s, 1h or 30d, of at most 100 years")
}

pub(crate) fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let addresses = text.to_socket_addrs().ok().and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    addresses.ok_or("expected a host and a port, such as 127.0.0.1:8080")
}

/// An address for others to reach, so its host need not be known here.
pub(crate) fn host_and_port(text: &str) -> Result<String, &'static str> {
    let authority =
        text.parse::<axum::http::uri::Authority>().ok().filter(|it| it.port().is_some() && !text.contains('@'));
    authority.map(|_| text.into()).ok_or("expected a host and a port, such as broker.example:6650")
}

pub(crate) fn key_assignment(text: &str) -> Result<KeyAssignment, &'static str> {
    match text {
        "ring" => Ok(KeyAssignment::Ring),
        "ranges" => Ok(KeyAssignment::Ranges),
        _ => Err("expected ring or ranges"),
    }
}

pub(crate) fn property(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("expected NAME=VALUE")
}

pub(crate) fn role(text: &str) -> Result<String, NameError> {
    check_label("role", text).map(|()| text.into())
}

pub(crate) fn cluster(text: &str) -> Result<String, NameError> {
    check_word("cluster", text).map(|()| text.into())
}

pub(crate) fn group(text: &str) -> Result<String, NameError> {
    check_word("group", text).map(|()| text.into())
}

pub(crate) fn rack(text: &str) -> Result<String, NameError> {
    check_label("rack", text).map(|()| text.into())
}

/// Not resolved here, since only others need to be able to.
pub(crate) fn advertised(text: &str) -> Result<String, &'static str> {
    let is_host =
        |host: &str| !host.is_empty() && host.chars().all(|it| it.is_ascii_alphanumeric() || ".-_[]:".contains(it));
    let is_address =
        text.rsplit_once(':').is_some_and(|(host, port)| is_host(host) && port.parse().is_ok_and(|it: u16| it > 0));
    is_address.then(|| text.into()).ok_or("expected a host and a port, such as node-1.internal:6670")
}
