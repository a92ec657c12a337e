//! Sizes and time spans as people write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::UserError;

/// A number of bytes. Units are powers of 1024, as in Slurm.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default, Serialize, Deserialize)]
pub struct Size(pub u64);

const SIZE_UNITS: [char; 4] = ['K', 'M', 'G', 'T'];

impl FromStr for Size {
    type Err = UserError;

    fn from_str(text: &str) -> Result<Self, UserError> {
        let refuse = |why: &str| {
            UserError::new(
                format!("`{text}` {why}"),
                "write a size like \"512M\", \"32G\" or \"1.5T\"",
            )
        };
        let (amount, unit) = leading_number(text.trim()).ok_or_else(|| refuse("is not a size"))?;
        let unit = unit.trim().to_uppercase();
        if unit.is_empty() {
            return Err(refuse("has no unit"));
        }
        let prefix = unit.strip_suffix("IB").or_else(|| unit.strip_suffix('B')).unwrap_or(&unit);
        let position = SIZE_UNITS
            .iter()
            .position(|letter| prefix.chars().eq([*letter]))
            .ok_or_else(|| refuse("has an unknown unit"))?;
        match (amount * 1024f64.powi(position as i32 + 1)) as u64 {
            0 => Err(refuse("is not above zero")),
            u64::MAX => Err(refuse("is too large")),
            bytes => Ok(Self(bytes)),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut amount, mut unit) = (self.0 as f64, 'B');
        for larger in SIZE_UNITS {
            if amount >= 1024.0 {
                amount /= 1024.0;
                unit = larger;
            }
        }
        write!(f, "{}{unit}", (amount * 10.0).round() / 10.0)
    }
}

/// A length of time, stored in seconds.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Seconds(pub f64);

const TEN_YEARS: f64 = 3650.0 * 86_400.0;

impl Seconds {
    pub fn duration(self) -> Duration {
        Duration::try_from_secs_f64(self.0.min(TEN_YEARS)).unwrap_or_default()
    }
}

impl FromStr for Seconds {
    type Err = UserError;

    fn from_str(text: &str) -> Result<Self, UserError> {
        let refuse = |why: &str| {
            let help = "write a time like \"90s\", \"2h30m\", \"3d\" or \"1-12:00:00\"";
            UserError::new(format!("`{text}` {why}"), help)
        };
        let lower = text.trim().to_lowercase();
        if leading_number(&lower).is_some_and(|(_, unit)| unit.is_empty()) {
            return Err(refuse("has no unit"));
        }
        if !lower.contains('-') && lower.matches(':').count() == 1 {
            return Err(refuse("could be hours and minutes, or minutes and seconds"));
        }
        let seconds =
            if lower.contains([':', '-']) { clock_seconds(&lower) } else { unit_seconds(&lower) };
        match seconds {
            None => Err(refuse("is not a time")),
            Some(seconds) if seconds <= 0.0 => Err(refuse("is not above zero")),
            Some(seconds) if seconds > TEN_YEARS => Err(refuse("is over ten years")),
            Some(seconds) => Ok(Self(seconds)),
        }
    }
}

/// Parses Slurm's `H:M:S`, `D-H`, `D-H:M` and `D-H:M:S` into seconds.
fn clock_seconds(text: &str) -> Option<f64> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let mut seconds = f64::from(days.parse::<u32>().ok()?) * 86_400.0;
    let mut weights = [3600.0, 60.0, 1.0].into_iter();
    for field in clock.split(':') {
        seconds += f64::from(field.parse::<u32>().ok()?) * weights.next()?;
    }
    Some(seconds)
}

/// Parses a time with units, such as `2h30m`, into seconds.
fn unit_seconds(mut text: &str) -> Option<f64> {
    let mut seconds = 0.0;
    while !text.is_empty() {
        let (amount, rest) = leading_number(text)?;
        let rest = rest.trim_start();
        let end = rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(rest.len());
        seconds += amount
            * match &rest[..end] {
                "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
                "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
                "h" | "hr" | "hrs" | "hour" | "hours" => 3600.0,
                "d" | "day" | "days" => 86_400.0,
                "w" | "week" | "weeks" => 604_800.0,
                _ => return None,
            };
        text = rest[end..].trim_start();
    }
    Some(seconds)
}

fn leading_number(text: &str) -> Option<(f64, &str)> {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    Some((text[..end].parse().ok()?, &text[end..]))
}

/// Shows the two largest units: `0.4s`, `2m 5s`, `3d 4h`.
impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 < 10.0 {
            return write!(f, "{}s", (self.0.max(0.0) * 10.0).round() / 10.0);
        }
        let whole = self.0.round() as u64;
        let (large, small) = match whole {
            ..60 => return write!(f, "{whole}s"),
            60..3600 => ((whole / 60, 'm'), (whole % 60, 's')),
            3600..86_400 => ((whole / 3600, 'h'), (whole / 60 % 60, 'm')),
            _ => ((whole / 86_400, 'd'), (whole / 3600 % 24, 'h')),
        };
        write!(f, "{}{}", large.0, large.1)?;
        if small.0 > 0 { write!(f, " {}{}", small.0, small.1) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::samples::seeded())]

        #[test]
        fn a_size_is_exact_in_every_spelling_and_is_shown_within_a_twentieth(
            quarters in 1..4_000_000u64,
            power in 1..=4usize,
            gap in " ?",
            is_lower: bool,
            end in "(?i)(i?b)?",
        ) {
            let letter = if is_lower { ["k", "m", "g", "t"] } else { ["K", "M", "G", "T"] }[power - 1];
            let text = format!("{}{gap}{letter}{end}", quarters as f64 / 4.0);
            let size = Size(quarters << (10 * power - 2));
            prop_assert_eq!(text.parse(), Ok(size));
            let shown = Size(size.0.max(1024));
            let back: Size = shown.to_string().parse().unwrap();
            prop_assert!(back.0.abs_diff(shown.0) <= shown.0 / 20);
        }

        #[test]
        fn a_time_is_the_same_in_units_and_on_a_clock(
            (d, h, m, s) in (0..3000u32, 0..24u32, 0..60u32, 1..60u32),
            units in ("(?i) ?(d|day) ?", "(?i) ?(h|hr|hour) ?", "(?i) ?(m|min|minute) ?", " ?(s|S|secs)"),
        ) {
            let span = Seconds(f64::from(((d * 24 + h) * 60 + m) * 60 + s));
            let (days, hours, minutes, seconds) = units;
            let spellings = [
                format!("{d}{days}{h}{hours}{m}{minutes}{s}{seconds}"),
                format!("{d}-{h:02}:{m:02}:{s:02}"),
                format!("{}:{m}:{s}", d * 24 + h),
            ];
            for text in spellings {
                prop_assert_eq!(text.parse(), Ok(span));
            }
            // It is shown in its two largest units.
            let lost = span.0 - span.to_string().parse::<Seconds>().unwrap().0;
            let second_unit = if d > 0 { 3600.0 } else if h > 0 { 60.0 } else { 1.0 };
            prop_assert!((0.0..second_unit).contains(&lost));
        }

        #[test]
        fn a_number_without_a_unit_is_never_guessed_at(text in r"[0-9]{1,6}(\.[0-9]|:[0-9]{2})?") {
            prop_assert!(text.parse::<Size>().is_err() && text.parse::<Seconds>().is_err());
        }
    }

    #[test]
    fn sizes_are_powers_of_1024_in_any_case() {
        for text in ["32G", "32g", "32 GB", "32GiB", "32768m"] {
            assert_eq!(text.parse(), Ok(Size(32 << 30)), "{text}");
        }
        assert_eq!("1.5G".parse::<Size>().unwrap().to_string(), "1.5G");
        for text in ["32", "G", "0G", "-1G", "3X", "1.2.3G", "99999999T", ""] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn times_take_units_or_slurm_clocks() {
        let cases = [
            ("90s", 90.0),
            ("2H 30Min", 9000.0),
            ("1.5h", 5400.0),
            ("01:00:30", 3630.0),
            ("1-12", 129_600.0),
            ("1-00:01:01", 86_461.0),
        ];
        for (text, seconds) in cases {
            assert_eq!(text.parse(), Ok(Seconds(seconds)), "{text}");
        }
        for text in ["60", "24:00", "0s", "-1", "1:2:3:4", "2 fortnights", "999999d", ""] {
            assert!(text.parse::<Seconds>().is_err(), "{text}");
        }
        assert_eq!(Seconds(9000.0).to_string(), "2h 30m");
    }
}
