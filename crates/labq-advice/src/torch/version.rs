//! The dotted numbers of torch, CUDA, Python and drivers.

use std::fmt;
use std::str::FromStr;

use labq_core::UserError;
use labq_core::text::printable;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    numbers: Vec<u32>,
    /// A driver's has leading zeros.
    written: String,
}

impl Version {
    /// The first two numbers.
    pub fn series(&self) -> (u32, u32) {
        let part = |position| self.numbers.get(position).copied().unwrap_or(0);
        (part(0), part(1))
    }

    /// Only as far as both go, so that a driver given as `570` is not held to be under 570.26.
    pub fn is_under(&self, other: &Self) -> bool {
        let both = self.numbers.len().min(other.numbers.len());
        self.numbers[..both] < other.numbers[..both]
    }

    /// Of a text such as `2.5.0a0+git1234`.
    pub fn at_start_of(text: &str) -> Option<Self> {
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        text[..end].trim_end_matches('.').parse().ok()
    }
}

impl FromStr for Version {
    type Err = UserError;

    fn from_str(text: &str) -> Result<Self, UserError> {
        let number = |part: &str| part.parse().ok().filter(|_| !part.starts_with('+'));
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
