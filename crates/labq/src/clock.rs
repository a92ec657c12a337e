//! The time as the user's clock shows it.

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

pub fn local(at: Timestamp) -> ZonedDateTime {
    at.to_zoned_datetime(zone())
}

/// [`TimeZone::system`] lists every zone on the disk to find this one's name, which nothing needs.
fn zone() -> TimeZone {
    let of_machine = || TimeZone::tzif("local", &std::fs::read("/etc/localtime").ok()?).ok();
    std::env::var_os("TZ").is_none().then(of_machine).flatten().unwrap_or_else(TimeZone::system)
}
