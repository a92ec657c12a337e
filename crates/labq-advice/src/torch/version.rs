//! The dotted version numbers of torch, CUDA, Python and drivers.

use std::fmt;
use std::str::FromStr;

use labq_core::UserError;
use labq_core::text::printable;

/// A version number such as `2.4.1` or `470.57.02`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    numbers: Vec<u32>,
    /// The original text, which is kept because a driver's version has leading zeros.
    written: String,
}

impl Version {
    /// Returns the first two numbers.
    pub fn series(&self) -> (u32, u32) {
        let part = |position| self.numbers.get(position).copied().unwrap_or(0);
        (part(0), part(1))
    }

    /// Returns whether this version is older than `other`. Only the numbers that both have count,
    /// so a driver given as `570` is not older than 570.26.
    pub fn is_under(&self, other: &Self) -> bool {
        let shared = self.numbers.len().min(other.numbers.len());
        self.numbers[..shared] < other.numbers[..shared]
    }

    /// Parses the version at the start of a text such as `2.5.0a0+git1234`.
    pub fn at_start_of(text: &str) -> Option<Self> {
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        text[..end].trim_end_matches('.').parse().ok()
    }
}

impl FromStr for Version {
    type Err = UserError;

    fn from_str(text: &str) -> Result<Self, UserError> {
        let number = |part: &str| if part.starts_with('+') { None } else { part.parse().ok() };
        let numbers = text.split('.').map(number).collect::<Option<_>>().ok_or_else(|| {
            UserError::new(
                format!("`{}` is no version", printable(text)),
                "write numbers with dots, like 470.57 for a driver or 3.11 for Python",
            )
        })?;
        Ok(Self { numbers, written: text.to_owned() })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}
