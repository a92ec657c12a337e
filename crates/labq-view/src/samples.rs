//! The parameters that only draw another sample, such as a fold or a seed. Their values are not
//! ranked against each other.

use labq_core::value::Value;

use crate::words::{is_among, words};

/// The words that may follow the noun, as in `fold_id`.
const NUMBERING: &str = "id idx index i no nr num number name value";
const REPEATS: &str = "rep repeat repetition replicate replication replica trial run restart";
const PARTS: &str = "fold kfold split";
/// The words that may come before a part or a repeat. Others make the name a setting, as in
/// `min_samples_split`.
const KINDS: &str = "cv k data dataset outer inner train val valid validation test eval random";
/// The words that make the name a setting when they come before `seed`, as in `num_seed`.
const SETTINGS: &str = "n num use fix same";

/// What a parameter draws anew.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sample {
    /// The parameter draws new random numbers. Any seed is as good as another.
    Seed,
    /// The parameter picks a part of the data. Some parts are harder, so only means over the same
    /// parts compare.
    Part,
}

impl Sample {
    /// Returns what a parameter of this name draws, or `None` for an ordinary parameter.
    pub fn named(parameter: &str) -> Option<Self> {
        let mut words = words(parameter);
        while words.last().is_some_and(|last| is_among(last, NUMBERING)) {
            words.pop();
        }
        let (noun, before) = words.split_last()?;
        let qualifier = before.last().map(String::as_str);
        let is_plain = qualifier.is_none_or(|word| is_among(word, KINDS))
            || parameter.to_lowercase().ends_with(&format!(".{noun}"));
        if noun == "seed" && qualifier.is_none_or(|word| !is_among(word, SETTINGS))
            || noun == "state" && qualifier == Some("random")
            || is_plain && is_among(noun, REPEATS)
        {
            Some(Self::Seed)
        } else if is_plain && is_among(noun, PARTS) {
            Some(Self::Part)
        } else {
            None
        }
    }
}

/// Returns whether the value of such a parameter is one of several that are alike, so that a mean
/// over them makes sense. A fraction is not, and nor is a word such as `test` or `scaffold`.
pub fn can_be_pooled(value: &Value) -> bool {
    match value {
        Value::Float(number) => number.fract() == 0.0,
        Value::Bool(_) => false,
        Value::Str(text) => text.chars().count() == 1 || text.contains(char::is_numeric),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_are_told_from_settings() {
        let seeds = "seed SEED init_seed trainer.seed randomSeed random_state run_id repeat";
        let parts = "fold cv_fold foldIdx data.fold split_id kfold";
        let settings = "n_folds num_seed seed_size min_samples_split unfold state id dry_run";
        for (names, expected) in
            [(seeds, Some(Sample::Seed)), (parts, Some(Sample::Part)), (settings, None)]
        {
            for name in names.split_whitespace() {
                assert_eq!(Sample::named(name), expected, "{name}");
            }
        }
    }
}
