//! Collecting the values of one file, with what was wrong in it.

use std::collections::HashMap;
use std::path::Path;

use labq_core::curve::{Curve, Curves, Steps};
use labq_core::text::count;

use super::evaluations::Evaluations;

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
    /// The latest values under `eval/` in an event file, which may have followed a training.
    pub evaluations: Evaluations,
    /// The values at step 0 that were added to the end of their curves, and may yet begin new ones.
    stepless: HashMap<String, f64>,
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

    /// Like [`Self::record_or_rewind`], for an event file. There a value without a step has step 0,
    /// so only the next value tells whether the curve has begun again.
    pub fn record_event(&mut self, metric: &str, step: f64, value: f64) {
        if step == 0.0
            && let Some(curve) = self.curves.get_mut(metric)
        {
            if matches!(curve.points(), [(0.0, _)]) {
                curve.steps = Steps::Counted;
            }
            curve.record(None, value);
            self.stepless.insert(metric.to_owned(), value);
            return;
        }
        if !self.stepless.is_empty()
            && let Some(first) = self.stepless.remove(metric)
            && let Some(curve) = self.curves.get_mut(metric)
            && curve
                .points()
                .last()
                .is_some_and(|&(last, _)| step < last || curve.steps == Steps::Counted)
        {
            let had_steps = curve.steps == Steps::Given;
            curve.truncate(0);
            curve.record(Some(0.0), first);
            if had_steps {
                self.restarted.get_or_insert_with(|| metric.to_owned());
            }
        }
        self.record_or_rewind(metric, Some(step), value);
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

#[test]
fn a_value_at_step_0_is_the_last_one_or_a_new_start() {
    let read = |steps: &[u8]| {
        let mut values = Values::default();
        for (value, step) in (1..).zip(steps) {
            values.record_event("loss", f64::from(*step), f64::from(value));
        }
        let points = values.curves["loss"].points().iter().map(|it| (it.0 as u8, it.1 as u8));
        (Vec::from_iter(points), values.restarted.is_some())
    };
    assert_eq!(read(&[0, 0, 0]), (vec![(0, 1), (1, 2), (2, 3)], false));
    assert_eq!(read(&[0, 1, 0]), (vec![(0, 1), (1, 2), (2, 3)], false));
    assert_eq!(read(&[0, 1, 2, 0, 1]), (vec![(0, 4), (1, 5)], true));
    assert_eq!(read(&[0, 0, 0, 1]), (vec![(0, 3), (1, 4)], false));
}
