//! Collecting the values of one file, with what was wrong in it.

use std::path::Path;

use labq_core::curve::Curves;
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
}

impl Values {
    pub fn record(&mut self, metric: &str, step: Option<f64>, value: f64) {
        let has_replaced = match self.curves.get_mut(metric) {
            Some(curve) => curve.record(step, value),
            None => self.curves.entry(metric.to_owned()).or_default().record(step, value),
        };
        if has_replaced && self.repeated.is_none() {
            self.repeated = Some(metric.to_owned());
        }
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
