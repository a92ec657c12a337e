//! The lines that nnU-Net's trainer prints, like `2026-01-31 14:05:09.123: val_loss -0.4567`.

use crate::metrics::number;
use crate::metrics::values::Values;

/// What every nnU-Net command prints at its start.
pub const BANNER: &str = "Please cite the following paper when using nnU-Net";

const METRICS: [(&str, &str); 3] = [
    ("train_loss ", "train_loss"),
    ("val_loss ", "val_loss"),
    ("Mean Validation Dice: ", "mean_validation_dice"),
];

pub fn read_line(values: &mut Values, line: &[u8]) {
    let line = String::from_utf8_lossy(line);
    let Some((_, text)) = line.split_once(": ") else { return };
    if let Some(epoch) = text.strip_prefix("Epoch ").and_then(|rest| rest.trim().parse().ok()) {
        values.step = Some(epoch);
    } else if let Some(classes) = text.strip_prefix("Pseudo dice [") {
        // A class that is in no patch has NaN, and nnU-Net leaves it out of its own mean too.
        let scores = classes.split(", ").filter_map(|score| number::in_output(score.as_bytes()));
        let scores: Vec<f64> = scores.filter(|score| !score.is_nan()).collect();
        let mean = scores.iter().sum::<f64>() / scores.len() as f64;
        values.record("pseudo_dice", values.step, mean);
    }
    for (label, metric) in METRICS {
        if let Some(value) =
            text.strip_prefix(label).and_then(|rest| number::in_output(rest.as_bytes()))
        {
            values.record(metric, values.step, value);
        }
    }
}
