//! The time as the user's clock shows it.

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

/// Returns a time in this machine's time zone.
pub fn local(at: Timestamp) -> ZonedDateTime {
    at.to_zoned_datetime(zone())
}

/// Returns this machine's time zone. It avoids [`TimeZone::system`] where it can, since that lists
/// every zone on the disk to find this one's name, which nothing needs.
fn zone() -> TimeZone {
    if std::env::var_os("TZ").is_none()
        && let Ok(tzif) = std::fs::read("/etc/localtime")
        && let Ok(zone) = TimeZone::tzif("local", &tzif)
    {
        return zone;
    }
    TimeZone::system()
}
