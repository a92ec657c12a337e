//! Telling files that continue each other from files that measure different things.
//!
//! `version_0/` and `version_1/` hold two attempts at one curve, and `train/` and `validation/` hold
//! two curves. So a file's *label* is its path without the parts that count or date attempts.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::metrics::formats::Format;

pub type Label = Vec<String>;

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
            label.push(rest.to_owned());
        }
    }
    label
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

/// Names a metric under each of several labels, by the parts in which those differ.
pub fn names(metric: &str, labels: &[&Label]) -> Vec<String> {
    let mut parts: Vec<&[String]> = labels.iter().map(|label| &label[..]).collect();
    let agree = |parts: &[&[String]], end: fn(&[String]) -> Option<&String>| {
        parts.iter().all(|it| end(it).is_some() && end(it) == end(parts[0]))
    };
    while !parts.is_empty() && agree(&parts, <[String]>::first) {
        parts.iter_mut().for_each(|it| *it = &it[1..]);
    }
    while !parts.is_empty() && agree(&parts, <[String]>::last) {
        parts.iter_mut().for_each(|it| *it = &it[..it.len() - 1]);
    }
    let name =
        |own: &[String]| own.iter().map(|part| format!("{part}/")).collect::<String>() + metric;
    parts.into_iter().map(name).collect()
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
    fn a_name_has_only_what_tells_it_apart() {
        let labels = ["m/fold_0/val/summary", "m/fold_1/val/summary"]
            .map(|path| path.split('/').map(str::to_owned).collect::<Label>());
        assert_eq!(names("dice", &[&labels[0], &labels[1]]), ["fold_0/dice", "fold_1/dice"]);
        assert_eq!(names("dice", &[&labels[0]]), ["dice"]);
    }

    #[test]
    fn attempts_are_ordered_by_number_and_by_time() {
        let is_before = |a: &str, b: &str| order(Path::new(a)) < order(Path::new(b));
        assert!(is_before("version_9/metrics.csv", "version_10/metrics.csv"));
        assert!(is_before("Nov30/events.out.tfevents.17.z.1", "Dec01/events.out.tfevents.18.a.1"));
    }
}
