//! Tells what a list of numbers without steps is: a curve, or the scores of folds or classes.

use std::collections::HashSet;

use labq_core::authorship::words;

/// The words that name the record of a training.
const RECORD_WORDS: [&str; 5] = ["curve", "curves", "hist", "history", "progress"];
/// These words say so only in the name of a file. `log_loss` is one score.
const LOG_WORDS: [&str; 2] = ["log", "logs"];
/// The words that name its steps.
const STEP_WORDS: [&str; 5] = ["epoch", "epochs", "iter", "step", "steps"];
/// The words that say that a list has a value for each fold.
const FOLD_WORDS: [&str; 4] = ["classwise", "fold", "folds", "kfold"];
/// These words say so only after `per`.
const GROUP_WORDS: [&str; 7] = ["case", "class", "label", "sample", "seed", "split", "subject"];
/// The columns of scikit-learn's `cross_validate`, which gives a row for each fold.
const CROSS_VALIDATION_TITLES: [&str; 2] = ["fit_time", "score_time"];

/// The columns of a table that has neither steps nor labels.
pub struct Lists {
    is_from_cross_validate: bool,
    of_file: ListKind,
    /// The lengths of the lists of losses. In a history, a list of another length may be of classes.
    loss_lengths: HashSet<usize>,
}

impl Lists {
    pub fn new(
        file: &str,
        has_column: impl Fn(&str) -> bool,
        loss_lengths: HashSet<usize>,
    ) -> Self {
        let is_from_cross_validate = CROSS_VALIDATION_TITLES.into_iter().all(has_column);
        Self { is_from_cross_validate, of_file: ListKind::of_file(file), loss_lengths }
    }

    pub fn kind_of(&self, name: &str, length: usize) -> ListKind {
        if self.is_from_cross_validate {
            ListKind::CrossValidation
        } else if length == 1 {
            ListKind::Steps
        } else if let Some(kind) = ListKind::of_key(name) {
            kind
        } else if self.loss_lengths.is_empty() || self.loss_lengths.contains(&length) {
            self.of_file
        } else {
            ListKind::Unclear
        }
    }
}

/// What the values of a list belong to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ListKind {
    Steps,
    /// They are of folds, classes or the like.
    Groups,
    /// They are of the folds of scikit-learn's `cross_validate`.
    CrossValidation,
    Unclear,
}

impl ListKind {
    /// Goes by the name of the list itself, if that tells anything.
    pub fn of_key(name: &str) -> Option<Self> {
        Self::of_words(&words(name), &[])
    }

    /// Goes by the name of a file, without its extension.
    fn of_file(name: &str) -> Self {
        Self::of_words(&words(name), &LOG_WORDS).unwrap_or(Self::Unclear)
    }

    fn of_words(words: &[String], log_words: &[&str]) -> Option<Self> {
        let is_number = |word: Option<&String>| word.is_some_and(|it| it.parse::<u64>().is_ok());
        let (mut has_steps, mut has_groups, mut has_cv) = (false, false, false);
        for (at, word) in words.iter().map(String::as_str).enumerate() {
            let (before, after) = (words[..at].last(), words.get(at + 1));
            // `50epochs` is a setting, `epoch_5` is one epoch, and `fold_0` is one fold.
            has_steps |= RECORD_WORDS.contains(&word) || log_words.contains(&word);
            has_steps |= STEP_WORDS.contains(&word) && !is_number(before) && !is_number(after);
            has_groups |= FOLD_WORDS.contains(&word) && !is_number(after);
            has_groups |= GROUP_WORDS.contains(&word) && before.is_some_and(|it| it == "per");
            // Some people call their validation set that.
            has_cv |= word == "cv";
        }
        match (has_steps, has_groups, has_cv) {
            (false, false, false) => None,
            (true, false, false) => Some(Self::Steps),
            (false, true, _) => Some(Self::Groups),
            _ => Some(Self::Unclear),
        }
    }
}

#[test]
fn a_name_tells_only_if_it_speaks_of_all_folds_or_of_steps() {
    use ListKind::{Groups, Steps, Unclear};
    for (name, expected) in [
        ("acc_history", Some(Steps)),
        ("fold_losses", Some(Groups)),
        ("iou_per_class", Some(Groups)),
        ("cv_accuracy", Some(Unclear)),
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
        ("training_results", Unclear),
    ] {
        assert_eq!(ListKind::of_file(name), expected, "{name}");
    }
}
