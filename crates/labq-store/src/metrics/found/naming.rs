//! Telling files that continue each other from files that measure different things.
//!
//! `version_0/` and `version_1/` hold two attempts at one curve, and `train/` and `validation/` hold
//! two curves. So a file's *label* is its path without the parts that count or date attempts,
//! and a metric's name has the parts of its label that tell curves apart.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::LazyLock;

use labq_core::curve::{Curves, Steps};
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::{FoundCurves, keep_longer};
use crate::metrics::formats::Format;

pub type Label = Vec<String>;

/// The words that are a part of their own, so that `lr0.1_train/` has the name of `lr0.2_train/`.
const SPLITS: [&str; 6] = ["train", "val", "valid", "validation", "eval", "test"];

/// Which curve among those in a run's files is meant.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Origin {
    /// The kind of its files, or `None` for those that `metric_files` names.
    pub kind: Option<Format>,
    /// Its name inside those files.
    pub metric: String,
    pub label: Label,
}

/// For each metric, the parts of labels that tell its curves apart in any run of a job. A run that
/// has only `train/` so far thus gets the same names as one with `train/` and `validation/`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Naming(BTreeMap<String, BTreeSet<String>>);

impl Naming {
    /// Adds what the curves of one attempt need. They must be in their own order.
    pub fn learn<'a>(&mut self, origins: impl IntoIterator<Item = &'a Origin>) {
        let origins = Vec::from_iter(origins);
        let groups = origins.chunk_by(|a, b| (a.kind, &a.metric) == (b.kind, &b.metric));
        for group in groups.filter(|group| group.len() > 1) {
            let parts = differences(group.iter().map(|origin| &origin.label[..]).collect());
            self.0.entry(group[0].metric.clone()).or_default().extend(parts.concat());
        }
    }

    pub fn name(&self, Origin { metric, label, .. }: &Origin) -> String {
        let telling = self.0.get(metric);
        let parts = label.iter().filter(|part| telling.is_some_and(|all| all.contains(*part)));
        parts.map(|part| format!("{part}/")).collect::<String>() + metric
    }

    /// Names the curves of an attempt that it has learnt. Of two with one name, that of a file in
    /// `metric_files` stays, or else the longer.
    pub fn apply(&self, found: FoundCurves) -> Curves {
        let (mut all, mut named) = (Curves::new(), Curves::new());
        let of_libraries = found.keys().filter(|origin| origin.kind.is_some());
        let of_libraries = BTreeSet::from_iter(of_libraries.map(|origin| self.name(origin)));
        for (origin, mut curve) in found {
            if curve.steps == Steps::Counted {
                curve.steps = Steps::Rows;
            }
            let mut name = self.name(&origin);
            // The Trainer's `test_results.json` has the names of the validation curves.
            let is_of_test = origin.kind.is_none() && origin.label.iter().any(|it| it == "test");
            if is_of_test && of_libraries.contains(&name) && !name.contains("test") {
                name.insert_str(0, "test/");
            }
            let curves = if origin.kind.is_none() { &mut named } else { &mut all };
            keep_longer(curves, [(name, curve)]);
        }
        all.extend(named);
        all
    }
}

/// What in a name tells one attempt, or one checkpoint, from the next.
static NUMBERING: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(
        r"(?x)
          (tmp-)? (version|checkpoint|ckpt|epoch|step|iter) [-_=]? \d+
        | ^ [A-Z][a-z]{2} \d\d _ \d\d-\d\d-\d\d _ .*     # torch's default, which ends with the host
        | 20\d\d [-_.]? \d\d [-_.]? \d\d ( [-_T]? \d\d [-_:.]? \d\d ( [-_:.]? \d\d )? )?
        | ^ \d\d-\d\d-\d\d $                            # Hydra's folder for the time of day
        ",
    )
    .ok()
});

pub fn label(relative: &Path, format: Format) -> Label {
    // An event file's own name says only when and where it was written.
    let path = match format {
        Format::Events => relative.with_file_name(""),
        _ => relative.with_extension(""),
    };
    let mut label = Label::new();
    for part in path.iter().map(|part| part.to_string_lossy()) {
        let rest = NUMBERING.as_ref().map_or(part.clone(), |it| it.replace_all(&part, ""));
        let rest = rest.trim_matches(['-', '_', '.', ' ']);
        // `add_hparams` names its folder by the time in seconds.
        if rest.contains('.') && rest.parse().is_ok_and(|time: f64| time > 1e9) {
            label.push("hparams".to_owned());
        } else if !rest.is_empty() {
            label.extend(apart_from_split(rest).into_iter().map(str::to_owned));
        }
    }
    label
}

/// Cuts a word such as `train` off either end of a name.
fn apart_from_split(name: &str) -> Vec<&str> {
    let at_end = name.rsplit_once(['_', '-']).filter(|(_, last)| SPLITS.contains(last));
    let at_start = || name.split_once(['_', '-']).filter(|(first, _)| SPLITS.contains(first));
    at_end.or_else(at_start).map_or(vec![name], |(first, last)| vec![first, last])
}

/// Returns a key that puts files in the order of their attempts. Numbers are compared by value, and
/// the first one in an event file's name is the time at which it was begun.
pub fn order(relative: &Path) -> (u64, Vec<(String, u64)>) {
    let text = relative.to_string_lossy();
    let begun = text.rsplit_once(".tfevents.").and_then(|(_, rest)| rest.split('.').next());
    let mut parts = Vec::new();
    let mut rest = &*text;
    while !rest.is_empty() {
        let (word, after) =
            rest.split_at(rest.find(|c: char| c.is_ascii_digit()).unwrap_or(rest.len()));
        rest = after.trim_start_matches(|c: char| c.is_ascii_digit());
        parts.push((word.to_owned(), after[..after.len() - rest.len()].parse().unwrap_or(0)));
    }
    (begun.and_then(|time| time.parse().ok()).unwrap_or(0), parts)
}

/// Returns the labels without the start and the end that all of them share.
fn differences(mut parts: Vec<&[String]>) -> Vec<&[String]> {
    let agree = |parts: &[&[String]], end: fn(&[String]) -> Option<&String>| {
        parts.iter().all(|it| end(it).is_some() && end(it) == end(parts[0]))
    };
    while !parts.is_empty() && agree(&parts, <[String]>::first) {
        parts.iter_mut().for_each(|it| *it = &it[1..]);
    }
    while !parts.is_empty() && agree(&parts, <[String]>::last) {
        parts.iter_mut().for_each(|it| *it = &it[..it.len() - 1]);
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn attempts_share_a_label_and_splits_do_not() {
        let of = |path: &str| label(Path::new(path), Format::Events).join("/");
        assert_eq!(of("lightning_logs/version_12/e"), "lightning_logs");
        assert_eq!(of("out/runs/Dec31_04-00-00_node2/e"), "out/runs");
        assert_eq!(of("outputs/2026-12-31/04-00-00/tb/e"), "outputs/tb");
        assert_eq!(of("logs/20261231-040000/validation/e"), "logs/validation");
        assert_eq!(of("tb/1798693005.6701176/e"), "tb/hparams");
        assert_eq!(of("20261231_val/fold_1/e"), "val/fold_1");
    }

    #[test]
    fn a_name_has_only_what_tells_curves_apart_in_some_run() {
        let origin = |path: &str| {
            let label = label(Path::new(path), Format::Json);
            Origin { kind: None, metric: "dice".into(), label }
        };
        let (mut naming, lone) = (Naming::default(), origin("other/fold_1/val/summary.json"));
        naming.learn([&lone]);
        assert_eq!(naming.name(&lone), "dice");
        naming.learn(&["m/fold_0/val/summary.json", "m/fold_1/val/summary.json"].map(origin));
        assert_eq!(naming.name(&lone), "fold_1/dice");
    }

    #[test]
    fn attempts_are_ordered_by_number_and_by_time() {
        let is_before = |a: &str, b: &str| order(Path::new(a)) < order(Path::new(b));
        assert!(is_before("version_9/metrics.csv", "version_10/metrics.csv"));
        assert!(is_before("Nov30/events.out.tfevents.17.z.1", "Dec01/events.out.tfevents.18.a.1"));
    }
}
