//! Collecting the values of one file, with what was wrong in it.

use std::path::Path;

use labq_core::curve::{Curve, Curves};
use labq_core::text::count;

/// The curves in one file.
#[derive(Debug, Default)]
pub struct Values {
    pub curves: Curves,
    /// The latest step that a log has named, for the values on later lines.
    pub step: Option<f64>,
    /// How many lines could not be parsed.
    pub skipped: usize,
    /// The first metric that had two values for one step.
    pub repeated: Option<String>,
    /// The step at which it had them.
    repeated_step: f64,
    /// The first metric whose steps began again, so that all its earlier values were dropped.
    pub restarted: Option<String>,
    /// Whether rows that came with the code were left out, although the run's steps go on from them.
    pub may_lack_start: bool,
}

impl Values {
    pub fn record(&mut self, metric: &str, step: Option<f64>, value: f64) {
        let has_replaced = match self.curves.get_mut(metric) {
            Some(curve) => curve.record(step, value),
            None => self.curves.entry(metric.to_owned()).or_default().record(step, value),
        };
        if has_replaced && self.repeated.is_none() {
            (self.repeated, self.repeated_step) = (Some(metric.to_owned()), step.unwrap_or(0.0));
        }
    }

    /// Whether a curve went on after a step for which it had two values.
    pub fn has_inner_repeat(&self) -> bool {
        let curve = self.repeated.as_ref().and_then(|metric| self.curves.get(metric));
        curve.and_then(|it| it.points().last()).is_some_and(|&(last, _)| last > self.repeated_step)
    }

    /// Like [`Self::record`], for a file that outlasts an attempt. A step that goes back means that
    /// the program has resumed from there, so the values from that step on are dropped.
    pub fn record_or_rewind(&mut self, metric: &str, step: Option<f64>, value: f64) {
        if let Some((curve, step)) = self.curves.get_mut(metric).zip(step)
            && curve.rewind_to(step)
            && curve.points().is_empty()
        {
            self.restarted.get_or_insert_with(|| metric.to_owned());
        }
        self.record(metric, step, value);
    }

    /// Whether a curve here has steps before its first in `rest`, and none began again.
    pub fn leads_up_to(&self, rest: &Self) -> bool {
        let first_step = |curve: &Curve| curve.points().first().map(|&(step, _)| step);
        let starts_later = |(metric, curve): (&String, &Curve)| {
            self.curves.get(metric).and_then(first_step) < first_step(curve)
        };
        self.restarted.is_none() && self.repeated.is_none() && rest.curves.iter().any(starts_later)
    }

    /// Warns of the skipped lines, each of which has this fault.
    pub fn skipped_warning(&self, path: &Path, fault: &str) -> Option<String> {
        let (lines, path) = (count(self.skipped, "line"), path.display());
        (self.skipped > 0).then(|| format!("skipping {lines} of {path}: each {fault}"))
    }

    pub fn repeated_warning(&self, path: &Path) -> Option<String> {
        Some(format!(
            "in {}, `{}` has several values for one step, and only the later counts; let steps \
             rise, and give each kind of value a name of its own",
            path.display(),
            self.repeated.as_ref()?
        ))
    }
}
