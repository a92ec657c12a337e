//! Reads when the user's Kerberos ticket expires, which may end access to a network home folder.

use std::process::Command;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::subprocess;

/// Returns when the user's Kerberos ticket expires, if they have one.
pub fn ticket_end() -> Option<Timestamp> {
    let mut klist = Command::new(which::which("klist").ok()?);
    klist.env("LC_ALL", "C").env("TZ", "UTC");
    let (_, listing) = subprocess::ask(klist, Duration::from_secs(5)).ok()?;
    listing.lines().filter(|line| line.contains("krbtgt/")).find_map(expiry)
}

/// Parses the expiry time from a line of `klist`. MIT's columns are the start and the end, each as
/// a date and a time, and then the service.
pub fn expiry(line: &str) -> Option<Timestamp> {
    let [_, _, date, time, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
    let format = if date.len() > 8 { "%m/%d/%Y %H:%M:%S" } else { "%m/%d/%y %H:%M:%S" };
    TimeZone::UTC.to_timestamp(DateTime::strptime(format, format!("{date} {time}")).ok()?).ok()
}
