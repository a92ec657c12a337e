//! Tells what a list of numbers without steps is: a curve, or the scores of folds or classes.

use labq_core::authorship::words;

/// The words that name the steps of a training, or its record.
const STEP_WORDS: [&str; 10] =
    ["history", "hist", "curve", "curves", "progress", "epoch", "epochs", "step", "steps", "iter"];
/// These words say so only in the name of a file. `log_loss` is one score.
const LOG_WORDS: [&str; 3] = ["log", "logs", "training"];
/// The words that say that a list has a value for each fold.
const FOLD_WORDS: [&str; 4] = ["classwise", "fold", "folds", "kfold"];
/// These words say so only after `per`.
const GROUP_WORDS: [&str; 7] = ["case", "class", "label", "sample", "seed", "split", "subject"];

/// What the values of a list belong to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ListKind {
    Steps,
    /// They are of folds, classes or the like.
    Groups,
    Unclear,
}

impl ListKind {
    /// Goes by the name of the list itself, if that tells anything.
    pub fn of_key(name: &str) -> Option<Self> {
        let words = words(name);
        // `fold_0` is one fold, and `epoch_5` is one epoch.
        let is_numbered = |at: usize| words.get(at + 1).is_some_and(|it| it.parse::<u64>().is_ok());
        let has = |list: &[&str]| {
            (0..words.len()).any(|at| list.contains(&&*words[at]) && !is_numbered(at))
        };
        let is_per_group = |pair: &[String]| pair[0] == "per" && GROUP_WORDS.contains(&&*pair[1]);
        match (has(&STEP_WORDS), has(&FOLD_WORDS) || words.windows(2).any(is_per_group)) {
            (true, true) => Some(Self::Unclear),
            (true, false) => Some(Self::Steps),
            (false, true) => Some(Self::Groups),
            (false, false) => None,
        }
    }

    /// Goes by the name of a file, without its extension. That of `results_50epochs` tells nothing.
    pub fn of_file(name: &str) -> Self {
        let words = words(name);
        let is_counted = |at: usize| words[..at].last().is_some_and(|it| it.parse::<u64>().is_ok());
        let is_setting = |at: usize| is_counted(at) && words[at].starts_with(['e', 'i', 's']);
        let telling = (0..words.len()).filter(|at| !is_setting(*at)).map(|at| &*words[at]);
        let telling = telling.map(|word| if LOG_WORDS.contains(&word) { "history" } else { word });
        Self::of_key(&Vec::from_iter(telling).join(" ")).unwrap_or(Self::Unclear)
    }
}

#[test]
fn a_name_tells_only_if_it_speaks_of_all_folds_or_of_steps() {
    use ListKind::{Groups, Steps, Unclear};
    for (name, expected) in [
        ("acc_history", Some(Steps)),
        ("fold_losses", Some(Groups)),
        ("iou_per_class", Some(Groups)),
        ("log_loss", None),
        ("fold_1/class_loss", None),
    ] {
        assert_eq!(ListKind::of_key(name), expected, "{name}");
    }
    for (name, expected) in [
        ("fold_0_log", Steps),
        ("kfold_scores", Groups),
        ("folds_history", Unclear),
        ("results_50epochs", Unclear),
        ("results_2_classes", Unclear),
    ] {
        assert_eq!(ListKind::of_file(name), expected, "{name}");
    }
}
