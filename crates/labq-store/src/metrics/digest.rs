//! The digest: the curves that a supervisor has found in a run's files, in one growing file.
//!
//! The files themselves may be huge, lie on a node's own disk, or stay behind because of `fetch`.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;

use labq_core::curve::{Curve, Steps};
use serde::{Deserialize, Serialize};

use super::found::{FoundCurves, Label, Origin};

/// Keeps a line well below the longest that is read.
const POINTS_PER_LINE: usize = 4096;

/// One line of the file.
#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Line {
    /// A curve keeps so many of its points, and goes on with these. The values are text, since JSON
    /// has no NaN.
    Points {
        origin: Origin,
        steps: Steps,
        keep: usize,
        points: Vec<(f64, String)>,
    },
    Complaint {
        complaint: String,
    },
    /// The files with these labels have rows that are not the run's, so only the digest counts.
    Overruled {
        overruled: BTreeSet<Label>,
    },
}

/// What the lines of a digest add up to.
#[derive(Debug, Default)]
pub(super) struct Digest {
    pub curves: FoundCurves,
    pub complaints: Vec<String>,
    pub overruled: BTreeSet<Label>,
}

impl Digest {
    /// Applies a line. One that a power cut has torn is passed over.
    pub fn read_line(&mut self, line: &[u8]) {
        match serde_json::from_slice(line) {
            Ok(Line::Points { origin, steps, keep, points }) => {
                let curve = self.curves.entry(origin.clone()).or_default();
                curve.truncate(keep);
                for (step, value) in points {
                    curve.record(Some(step), value.parse().unwrap_or(f64::NAN));
                }
                curve.steps = steps;
                if curve.points().is_empty() {
                    self.curves.remove(&origin);
                }
            }
            Ok(Line::Complaint { complaint }) => self.complaints.push(complaint),
            Ok(Line::Overruled { overruled }) => self.overruled = overruled,
            Err(_) => {}
        }
    }
}

/// Appends to a digest what has changed. The file is made only once there is something to say.
#[derive(Debug)]
pub struct Writer {
    path: PathBuf,
    written: FoundCurves,
    has_file: bool,
}

impl Writer {
    pub fn new(path: PathBuf) -> Self {
        Self { path, written: FoundCurves::new(), has_file: false }
    }

    pub fn write(&mut self, curves: FoundCurves, complaints: Vec<String>) -> io::Result<()> {
        let mut lines = Vec::new();
        for origin in self.written.keys().filter(|origin| !curves.contains_key(*origin)) {
            lines.extend(changes(origin, self.written[origin].points(), &Curve::default()));
        }
        for (origin, curve) in &curves {
            let before = self.written.get(origin).map_or(&[][..], |curve| curve.points());
            lines.extend(changes(origin, before, curve));
        }
        lines.extend(complaints.into_iter().map(|complaint| Line::Complaint { complaint }));
        self.append(lines)?;
        self.written = curves;
        Ok(())
    }

    /// Says that the run's own files with these labels must not be read.
    pub fn overrule(&mut self, labels: BTreeSet<Label>) -> io::Result<()> {
        self.append(vec![Line::Overruled { overruled: labels }])
    }

    fn append(&mut self, lines: Vec<Line>) -> io::Result<()> {
        if lines.is_empty() {
            return Ok(());
        }
        // A write that failed may have left half a line, which this ends.
        let mut text = b"\n".to_vec();
        for line in lines {
            serde_json::to_writer(&mut text, &line)?;
            text.push(b'\n');
        }
        self.has_file = true;
        fs_err::OpenOptions::new().append(true).create(true).open(&self.path)?.write_all(&text)
    }

    pub fn delete(self) -> io::Result<()> {
        if self.has_file { crate::files::remove(&self.path) } else { Ok(()) }
    }
}

/// Returns the lines that turn one state of a curve into the next.
fn changes(origin: &Origin, before: &[(f64, f64)], curve: &Curve) -> Vec<Line> {
    let now = curve.points();
    let is_same =
        |(a, b): &(&(f64, f64), &(f64, f64))| a.0 == b.0 && a.1.to_bits() == b.1.to_bits();
    let same = before.iter().zip(now).take_while(is_same).count();
    let line = |keep: usize| {
        let points = now[keep..].iter().take(POINTS_PER_LINE);
        let points = points.map(|(step, value)| (*step, format!("{value:?}"))).collect();
        Line::Points { origin: origin.clone(), steps: curve.steps, keep, points }
    };
    if same == now.len() && same < before.len() {
        return vec![line(same)];
    }
    (same..now.len()).step_by(POINTS_PER_LINE).map(line).collect()
}
