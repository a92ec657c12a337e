//! Slurm's releases, which differ in their options and rules.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use labq_core::UserError;

use super::shown;
use crate::finding::{Finding, Severity};

/// A release of Slurm, as its year and month.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(pub(super) u8, pub(super) u8);

pub(super) const KNOWN: [Release; 10] = [
    Release(20, 11),
    Release(21, 8),
    Release(22, 5),
    Release(23, 2),
    Release(23, 11),
    Release(24, 5),
    Release(24, 11),
    Release(25, 5),
    Release(25, 11),
    NEWEST,
];
pub(super) const NEWEST: Release = Release(26, 5);

impl FromStr for Release {
    type Err = UserError;

    /// Parses a release, alone or as `sbatch --version` prints it. A later one than labq knows
    /// counts as the newest.
    fn from_str(text: &str) -> Result<Self, UserError> {
        let mut numbers = text.split_whitespace().last().unwrap_or_default().split('.');
        let mut next = || numbers.next()?.parse().ok();
        match next().zip(next()).map(|(year, month)| Self(year, month)) {
            Some(release) if KNOWN.contains(&release) || release > NEWEST => {
                Ok(release.min(NEWEST))
            }
            _ => Err(UserError::new(
                format!("labq knows no Slurm {}", shown(text)),
                format!("name one from {} on, as `sbatch --version` prints it", KNOWN[0]),
            )),
        }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:02}", self.0, self.1)
    }
}

/// Returns what `rule` finds in any of the releases. A finding that applies to only some of them is
/// at most a warning.
pub(super) fn across(releases: &[Release], rule: impl Fn(Release) -> Vec<Finding>) -> Vec<Finding> {
    // Two releases may refuse the same word for different reasons, so the place is the key.
    let mut places: BTreeMap<_, (Vec<Release>, Vec<Finding>)> = BTreeMap::new();
    for &release in releases {
        for finding in rule(release) {
            let place = (finding.span.as_ref().map(|span| span.start), finding.severity);
            let (affected, findings) = places.entry(place).or_default();
            if affected.last() != Some(&release) {
                affected.push(release);
                findings.clear();
            }
            findings.push(finding);
        }
    }
    let mut all = Vec::new();
    for (affected, mut findings) in places.into_values() {
        if affected.len() < releases.len() {
            for finding in &mut findings {
                finding.severity = finding.severity.min(Severity::Warning);
                finding.message = format!("in Slurm {}, {}", describe(&affected), finding.message);
                finding.fix += "; or name your release with --slurm";
            }
        }
        all.extend(findings);
    }
    all
}

/// Names the releases for a message, as a range where possible.
fn describe(releases: &[Release]) -> String {
    let is_unbroken = KNOWN.windows(releases.len().max(1)).any(|run| run == releases);
    match releases {
        [first, .., NEWEST] if is_unbroken => format!("{first} and later"),
        [first, _, .., last] if is_unbroken => format!("{first} to {last}"),
        _ => releases.iter().map(Release::to_string).collect::<Vec<_>>().join(" and "),
    }
}
