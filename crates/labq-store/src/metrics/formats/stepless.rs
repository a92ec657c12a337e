//! Telling what a list of numbers without steps is: a curve, or the scores of folds or classes.

use labq_core::authorship::words;

/// The words that name the steps of a training, or its record.
const STEP_WORDS: [&str; 12] = [
    "history",
    "hist",
    "log",
    "curve",
    "curves",
    "progress",
    "epoch",
    "epochs",
    "step",
    "steps",
    "iter",
    "iteration",
];
/// The words that say that a list has a value for each fold.
const FOLD_WORDS: [&str; 5] = ["cv", "crossval", "fold", "folds", "kfold"];
/// The words that say the like after `per` or `by`, or in the plural.
const GROUP_WORDS: [&str; 7] = ["case", "class", "label", "sample", "seed", "split", "subject"];
/// The words that make a loss another one than that of the training.
const HELD_OUT_WORDS: [&str; 6] = ["dev", "eval", "test", "val", "valid", "validation"];

/// What the values of a list belong to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ListKind {
    /// They are a curve, whose last value is the result.
    Steps,
    /// They are of folds, classes or the like, and their mean is the result.
    Groups,
    Unclear,
}

impl ListKind {
    /// Goes by the words in the names of a list and of its file, if they have any that tell.
    pub fn named(names: &str) -> Option<Self> {
        let words = words(names);
        let has_steps = words.iter().any(|word| STEP_WORDS.contains(&word.as_str()));
        let has_groups = (0..words.len()).any(|at| names_groups(&words, at));
        match (has_steps, has_groups) {
            (true, true) => Some(Self::Unclear),
            (true, false) => Some(Self::Steps),
            (false, true) => Some(Self::Groups),
            (false, false) => None,
        }
    }
}

fn names_groups(words: &[String], at: usize) -> bool {
    let word = words[at].as_str();
    let follows_per = words[..at].last().is_some_and(|it| it == "per" || it == "by");
    // `fold_0` is one fold, which has a curve of its own.
    let is_numbered = words.get(at + 1).is_some_and(|it| it.starts_with(char::is_numeric));
    let is_group = |group: &&str| match word.strip_prefix(group) {
        Some("") => follows_per,
        Some(ending) => ["s", "es", "wise"].contains(&ending),
        None => false,
    };
    !is_numbered && (FOLD_WORDS.contains(&word) || GROUP_WORDS.iter().any(is_group))
}

/// Whether a name is such as `loss` or `train_losses`, which programs note at every step.
pub fn is_training_loss(name: &str) -> bool {
    let words = words(name);
    words.iter().any(|word| word.contains("loss"))
        && !words.iter().any(|word| HELD_OUT_WORDS.contains(&word.as_str()))
}

#[test]
fn a_name_tells_only_if_it_speaks_of_all_folds_or_of_steps() {
    for (names, expected) in [
        ("history acc", Some(ListKind::Steps)),
        ("fold_0_log acc", Some(ListKind::Steps)),
        ("cv_results loss", Some(ListKind::Groups)),
        ("results iou_per_class", Some(ListKind::Groups)),
        ("results classwise_f1", Some(ListKind::Groups)),
        ("cv_history acc", Some(ListKind::Unclear)),
        ("results fold_1/class_loss", None),
    ] {
        assert_eq!(ListKind::named(names), expected, "{names}");
    }
}
