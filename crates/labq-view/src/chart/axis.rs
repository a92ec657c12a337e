//! What an axis spans, and where its ticks are.

use super::{Chart, Mark};
use crate::number::magnitude;

/// The largest value on an axis. Beyond it, differences overflow.
const LARGEST: f64 = 1e300;

/// The range and the scale of one axis of a chart.
#[derive(Debug, Clone, Copy)]
pub struct Axis {
    /// The lower end. On a logarithmic axis, both ends are exponents.
    low: f64,
    high: f64,
    is_log: bool,
}

impl Chart {
    pub(super) fn x_axis(&self) -> Axis {
        let steps = self.lines.iter().flat_map(|line| {
            line.points.iter().map(|point| point.step).chain(line.diverged_at.iter().copied())
        });
        if !self.x_categories.is_empty() {
            return Axis { low: -0.5, high: self.x_categories.len() as f64 - 0.5, is_log: false };
        }
        let axis = Axis::over(steps, self.is_x_log);
        let has_dots = self.lines.iter().any(|line| line.mark != Mark::Curve);
        let margin = if has_dots { 0.03 * (axis.high - axis.low) } else { 0.0 };
        Axis { low: axis.low - margin, high: axis.high + margin, ..axis }
    }

    /// Returns roughly `about` ticks of the x axis, or one for each category.
    pub(super) fn x_ticks(&self, about: usize) -> Vec<(f64, String)> {
        let axis = self.x_axis();
        if self.x_categories.is_empty() {
            return axis.ticks(about);
        }
        (0..)
            .zip(&self.x_categories)
            .map(|(at, name)| (axis.place(at.into()), name.clone()))
            .collect()
    }

    /// Returns the y axis, whose range mostly follows the means. A band over two runs is huge, and
    /// so is a run's value just before it diverges.
    pub(super) fn y_axis(&self) -> Axis {
        if let Some((low, high)) = self.y_range {
            return Axis::over([low, high].into_iter(), self.is_log);
        }
        let is_any_sound = self.lines.iter().any(|line| line.diverged_at.is_empty());
        let sound = self.lines.iter().filter(|line| line.diverged_at.is_empty() || !is_any_sound);
        let means =
            Axis::over(sound.flat_map(|line| &line.points).map(|point| point.mean), self.is_log);
        let span = means.high - means.low;
        let points = self.lines.iter().flat_map(|line| &line.points);
        let all =
            points.flat_map(|p| p.ci95.into_iter().flat_map(<[f64; 2]>::from).chain([p.mean]));
        let all = Axis::over(all, self.is_log);
        let low = all.low.clamp(means.low - 0.15 * span, means.low) - 0.03 * span;
        let high = all.high.clamp(means.high, means.high + 0.15 * span) + 0.03 * span;
        Axis { low, high, ..means }
    }
}

impl Axis {
    /// Returns the axis that spans the finite values.
    fn over(values: impl Iterator<Item = f64>, is_log: bool) -> Self {
        let scaled = values.map(|value| if is_log { value.log10() } else { value });
        let finite =
            scaled.filter(|value| value.is_finite()).map(|value| value.clamp(-LARGEST, LARGEST));
        let ends = finite.fold(None, |ends, v| {
            Some(ends.map_or((v, v), |(a, b): (f64, f64)| (a.min(v), b.max(v))))
        });
        let (low, high) = ends.unwrap_or((0.0, 1.0));
        let is_flat = high - low <= (1e-9 * high.abs()).max(1.0 / LARGEST);
        let margin = if !is_flat {
            0.0
        } else if low.abs() > 1e-200 {
            0.1 * low.abs()
        } else {
            1.0
        };
        Self { low: low - margin, high: high + margin, is_log }
    }

    /// Returns a value's position, which is from 0 to 1 inside the axis. What lies far outside is
    /// drawn a little outside, and cut off there.
    pub fn place(&self, value: f64) -> f64 {
        let scaled = if self.is_log { value.max(0.0).log10() } else { value };
        ((scaled - self.low) / (self.high - self.low)).clamp(-20.0, 20.0)
    }

    /// Returns roughly `about` ticks, each as its position and its label.
    pub fn ticks(&self, about: usize) -> Vec<(f64, String)> {
        let labelled = |(value, step): (f64, f64)| (self.place(value), label(value, step));
        let ticks = if !self.is_log {
            linear_ticks(self.low, self.high, about)
        } else if self.high - self.low >= 0.8 {
            self.log_ticks(about)
        } else {
            linear_ticks(10f64.powf(self.low), 10f64.powf(self.high).min(LARGEST), about)
        };
        ticks
            .into_iter()
            .map(labelled)
            .filter(|(place, _)| (-1e-6..=1.0 + 1e-6).contains(place))
            .collect()
    }

    fn log_ticks(&self, about: usize) -> Vec<(f64, f64)> {
        let decades = self.high - self.low;
        let factors: &[f64] =
            if decades * 3.0 <= about as f64 + 2.0 { &[1.0, 2.0, 5.0] } else { &[1.0] };
        let exponents =
            (self.low.floor().max(-300.0) as i32)..=(self.high.ceil().min(300.0) as i32);
        let powers = exponents.step_by((decades / about.max(1) as f64).ceil().max(1.0) as usize);
        powers
            .map(|exponent| 10f64.powi(exponent))
            .flat_map(|p| factors.iter().map(move |f| (f * p, p)))
            .collect()
    }
}

/// Returns ticks at multiples of 1, 2 or 5 times a power of ten, each with that step.
fn linear_ticks(low: f64, high: f64, about: usize) -> Vec<(f64, f64)> {
    let rough = (high - low) / about.max(1) as f64;
    if !rough.is_normal() {
        return Vec::new();
    }
    let power = 10f64.powi(magnitude(rough));
    let step =
        power * [1.0, 2.0, 5.0].into_iter().find(|f| f * power >= 0.75 * rough).unwrap_or(10.0);
    let first = (low / step - 1e-6).ceil();
    (0..2 * about + 2).map(|at| ((first + at as f64) * step + 0.0, step)).collect()
}

fn label(value: f64, step: f64) -> String {
    let last_digit = magnitude(step * 1.001);
    match last_digit {
        _ if value == 0.0 => "0".to_owned(),
        3..=5 if value.abs() < 1e7 && value.abs() >= 1e3 && step >= 5e3 => {
            format!("{:.0}k", value / 1e3)
        }
        -4..=5 => format!("{value:.*}", (-last_digit).max(0) as usize),
        _ => format!(
            "{value:.*e}",
            (magnitude(value.abs() * 1.001) - last_digit).clamp(0, 9) as usize
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round() {
        let labels = |low, high, is_log| {
            let ticks = Axis::over([low, high].into_iter(), is_log).ticks(5);
            ticks.into_iter().map(|(_, label)| label).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(labels(-0.03, 1.02, false), "0 0.2 0.4 0.6 0.8 1.0");
        assert_eq!(labels(1.0, 1e5, false), "20k 40k 60k 80k 100k");
        assert_eq!(labels(2e-6, 0.05, true), "1e-5 0.0001 0.001 0.01");
        assert_eq!(labels(0.15, 3.0, true), "0.2 0.5 1 2");
    }
}
