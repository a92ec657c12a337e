//! The last evaluation of Hugging Face's Trainer, as it prints it: `{'eval_loss': '0.02', 'epoch': '3'}`.
//!
//! By default the Trainer saves its last checkpoint first, so `trainer_state.json` lacks those values.

use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use serde::Deserialize;

use crate::files;
use crate::metrics::json_line::with_words_quoted;
use crate::metrics::number;
use crate::metrics::values::Values;

/// How much of the end of a log is searched.
const SEARCHED_BYTES: u64 = 4 << 20;
/// The start of the line with which a training ends.
const SUMMARY: &str = "{'train_runtime': ";
/// How far a printed number may be from the stored one, as a share of it.
const ROUNDING: f64 = 0.001;

/// Where in its training a checkpoint was saved.
#[derive(Deserialize)]
struct Progress {
    epoch: f64,
    global_step: f64,
}

/// Adds the evaluation that followed the checkpoint with the file `state`, if the training ended there.
pub fn add_last_evaluation(values: &mut Values, state: &Path, log: &Path) -> Option<()> {
    let log = end_of(log).ok()?;
    let (training, _) = log.rsplit_once(SUMMARY)?;
    let state = files::read_limited(state, files::limits::RESULT).ok()?;
    let Progress { epoch, global_step } =
        serde_json::from_slice(&with_words_quoted(&state)).ok()?;
    let is_near = |printed: f64, stored: f64| (printed - stored).abs() <= stored.abs() * ROUNDING;
    let lines = training.rsplit(['\n', '\r']).filter_map(printed_values);
    let is_evaluation = |line: &Vec<(&str, f64)>| {
        line.iter().any(|&(name, value)| name == "epoch" && is_near(value, epoch))
            && line.iter().any(|(name, _)| name.starts_with("eval_"))
    };
    // There is a line for each data set. One that the checkpoint has comes from an earlier step.
    for mut line in lines.take_while(is_evaluation) {
        line.retain(|(name, _)| name.starts_with("eval_"));
        let last = |metric: &str| values.curves.get(metric)?.points().last().copied();
        let is_stored =
            |&(metric, value): &(&str, f64)| last(metric).is_some_and(|it| is_near(value, it.1));
        let has_step =
            |(metric, _): &(&str, f64)| last(metric).is_some_and(|it| it.0 >= global_step);
        if !line.iter().all(is_stored) && !line.iter().any(has_step) {
            line.into_iter()
                .for_each(|(metric, value)| values.record(metric, Some(global_step), value));
        }
    }
    Some(())
}

fn printed_values(line: &str) -> Option<Vec<(&str, f64)>> {
    let (entries, _) = line.split_once("{'")?.1.split_once('}')?;
    let pairs = entries.split(", '").filter_map(|entry| entry.split_once("': "));
    let numbers = pairs.filter_map(|(name, it)| {
        Some((name, number::in_output(it.trim_matches('\'').as_bytes())?))
    });
    Some(numbers.collect())
}

fn end_of(log: &Path) -> io::Result<String> {
    let mut file = files::open_at_once(log)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(SEARCHED_BYTES)))?;
    let mut bytes = Vec::new();
    file.take(SEARCHED_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
