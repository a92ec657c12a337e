//! Mean curves with their intervals.

mod axis;
mod png;
mod scene;
mod svg;
mod terminal;

use labq_core::curve::Curve;
use labq_core::run::State;
use labq_core::text::printable;
use serde::Serialize;

use crate::stats::Stats;
use crate::study::Group;
pub use png::png;
pub use scene::Page;
pub use svg::svg;

/// The colours of the lines: Okabe and Ito's, without their yellow. People with any common colour
/// blindness can tell them apart. Once they are used up, the lines are dashed.
pub const PALETTE: [[u8; 3]; 7] = [
    [0x00, 0x72, 0xB2],
    [0xD5, 0x5E, 0x00],
    [0x00, 0x9E, 0x73],
    [0xCC, 0x79, 0xA7],
    [0xE6, 0x9F, 0x00],
    [0x56, 0xB4, 0xE9],
    [0x66, 0x66, 0x66],
];
const MAX_LABEL_CHARS: usize = 60;

/// A chart of mean curves or of dots, which can be drawn as SVG, as PNG or in a terminal.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Chart {
    pub title: Option<String>,
    pub x_label: String,
    pub y_label: String,
    pub is_log: bool,
    pub is_x_log: bool,
    /// The names of the places 0, 1, 2 and so on, if the x axis has names for numbers.
    pub x_categories: Vec<String>,
    pub y_range: Option<(f64, f64)>,
    pub lines: Vec<Line>,
}

/// The mean curve of one group of runs.
#[derive(Debug, Clone, Serialize)]
pub struct Line {
    /// The line's name, without control characters.
    pub label: String,
    pub mark: Mark,
    /// The version of its runs, where the curves of their job have more than one.
    pub version: Option<u32>,
    pub points: Vec<Point>,
    /// The steps from which one of its runs has no finite value.
    pub diverged_at: Vec<f64>,
}

/// How a line's points are drawn.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Mark {
    Curve,
    Dot,
    FaintDot,
    Cross,
}

impl Chart {
    /// Returns the place in the palette of the line at a position. Among dots, each mark has its own.
    fn slot(&self, position: usize) -> usize {
        match self.lines[position].mark {
            Mark::Curve if self.lines.first().is_some_and(|it| it.mark == Mark::Curve) => position,
            Mark::Dot => 0,
            Mark::Curve => 1,
            Mark::Cross => 3,
            Mark::FaintDot => 6,
        }
    }
}

/// The mean of `n` runs at one step, with its 95% interval.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Point {
    pub step: f64,
    pub n: usize,
    pub mean: f64,
    pub ci95: Option<(f64, f64)>,
}

impl Line {
    /// Returns the line of the group's runs that count, are under way or have diverged, or
    /// `None` if there is no such run.
    pub fn of(group: &Group<'_>, metric: &str, max_points: usize) -> Option<Self> {
        let curves = group.runs().filter_map(|run| {
            let curve = run.curves.get(metric)?;
            (group.counts_ended(run) || run.state.is_live() || curve.diverged_at().is_some())
                .then_some(curve)
        });
        let curves: Vec<&Curve> = curves.collect();
        let label = group.params.to_string();
        let label = if label.is_empty() { metric } else { &label };
        if curves.is_empty() {
            return None;
        }
        let mut line = Self::through(label, &curves, max_points);
        let counted =
            group.runs().filter(|it| group.counts_ended(it) && it.curves.contains_key(metric));
        if let cancelled @ 1.. = counted.filter(|run| run.state == State::Cancelled).count() {
            line.label += &format!(" ({cancelled} cancelled)");
        }
        Some(line)
    }

    /// Returns the same line, with its version at the end of its label.
    pub fn of_version(self, version: u32) -> Self {
        Self {
            label: format!("{} (version {version})", self.label),
            version: Some(version),
            ..self
        }
    }

    /// Averages curves into a line. At each step, a run that has got so far counts with the value
    /// interpolated between its own two nearest steps.
    pub fn through(label: &str, curves: &[&Curve], max_points: usize) -> Self {
        let runs: Vec<Vec<(f64, f64)>> =
            curves.iter().map(|curve| curve.finite().collect()).collect();
        let mut steps: Vec<f64> = runs.iter().flatten().map(|&(step, _)| step).collect();
        steps.sort_by(f64::total_cmp);
        steps.dedup();
        let stride = steps.len().div_ceil(max_points.max(1)).max(1);
        // The last step is kept even where the stride skips it.
        let skips_last = !steps.len().saturating_sub(1).is_multiple_of(stride);
        let last = if skips_last { steps.last() } else { None };
        let point = |&step: &f64| {
            let values: Vec<f64> = runs.iter().filter_map(|run| value_at(run, step)).collect();
            let stats = Stats::of(&values).filter(|stats| stats.mean.is_finite())?;
            Some(Point { step, n: stats.n, mean: stats.mean, ci95: stats.ci95() })
        };
        let mut label = printable(label);
        if let Some((end, _)) = label.char_indices().nth(MAX_LABEL_CHARS) {
            label = format!("{}…", &label[..end]);
        }
        Self {
            label,
            mark: Mark::Curve,
            version: None,
            points: steps.iter().step_by(stride).chain(last).filter_map(point).collect(),
            diverged_at: curves.iter().filter_map(|curve| curve.diverged_at()).collect(),
        }
    }

    /// Returns the line's entry in the legend.
    pub fn legend(&self) -> String {
        match self.diverged_at.len() {
            0 => self.label.clone(),
            runs => format!("{} (× {runs} diverged)", self.label),
        }
    }

    /// Returns where the mark of each divergence goes: at its step, level with the line's last
    /// point before it.
    fn divergence_marks(&self) -> impl Iterator<Item = (f64, f64)> {
        self.diverged_at.iter().map(|&step| {
            let before = self.points.iter().rfind(|point| point.step <= step);
            (step, before.map_or(f64::INFINITY, |point| point.mean))
        })
    }
}

fn value_at(run: &[(f64, f64)], step: f64) -> Option<f64> {
    let next = run.partition_point(|&(known, _)| known < step);
    let (after, high) = *run.get(next)?;
    if after == step {
        return Some(high);
    }
    let (before, low) = run[next.checked_sub(1)?];
    Some(low + (high - low) * (step - before) / (after - before))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn curve(points: impl IntoIterator<Item = (f64, f64)>) -> Curve {
        let mut curve = Curve::default();
        for (step, value) in points {
            curve.record(Some(step), value);
        }
        curve
    }

    #[test]
    fn runs_with_other_steps_are_interpolated_and_never_extended() {
        let long = curve([(0.0, 0.0), (4.0, 8.0)]);
        let short = curve([(1.0, 4.0), (2.0, f64::NAN)]);
        let line = Line::through("a", &[&long, &short], 99);
        let points: Vec<_> =
            line.points.iter().map(|point| (point.step, point.n, point.mean)).collect();
        assert_eq!(
            (points, line.diverged_at),
            (vec![(0.0, 1, 0.0), (1.0, 2, 3.0), (4.0, 1, 8.0)], vec![2.0])
        );
    }

    #[test]
    fn a_long_curve_is_thinned_and_keeps_its_end() {
        let line = Line::through("a", &[&curve((0..10_000).map(|at| (at.into(), 1.0)))], 100);
        assert_eq!((line.points.len(), line.points[100].step), (101, 9999.0));
    }

    #[test]
    fn any_values_can_be_drawn() {
        let odd = [0.0, -1.0, 1e-320, f64::MAX, f64::MIN, f64::NAN, 1.0 + f64::EPSILON, 1.0];
        for (a, b, is_log) in odd.iter().flat_map(|&a| odd.map(|b| (a, b, a < b))) {
            let curves = [curve([(a, a), (b, b)]), curve([(a, b)])];
            let lines = vec![Line::through("<&>", &[&curves[0], &curves[1]], 9)];
            let chart = Chart { lines, is_log, ..Chart::default() };
            let page = Page { width: 2.0, height: 1.5 };
            let (charts, image) = ([chart.clone()], svg(std::slice::from_ref(&chart), page));
            assert!(!image.contains("NaN") && image.contains("&lt;&amp;&gt;"));
            assert!(png(&charts, page, 20.0).is_some() && chart.text(30, 8).contains("<&>"));
        }
    }
}
