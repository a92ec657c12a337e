//! The places to which a job downloads, unpacks or copies data. Every run brings the same there.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::path_values::PathValues;
use super::scripts::{self, commands_in, is_among, redirections, words_of};
use super::template::UNKNOWN;
use crate::authorship::words;
use crate::provenance::expression::{self, Call};
use crate::provenance::is_archive;

/// The words that show a call to fetch data, in its name or in one of its keywords.
const FETCHING_CALL_WORDS: &str = "download extractall unpack unzip urlretrieve";

#[derive(Debug, Default)]
pub(super) struct Fetches {
    places: HashSet<PathBuf>,
    /// Whether the job fetches something to a place that its text does not show.
    has_unknown_place: bool,
}

impl Fetches {
    pub fn find(values: &PathValues<'_>, scripts: &[&str]) -> Self {
        let mut fetches = Self::default();
        for (index, statement) in values.outline.iter().enumerate() {
            if statement.first_word() == "def" {
                continue;
            }
            for call in expression::calls(&statement.text).into_iter().filter(is_fetching) {
                let arguments = call.arguments().into_iter();
                fetches.add(arguments.flat_map(|it| values.templates(it.value, index)).collect());
            }
        }
        for command in commands_in(scripts).into_iter().filter(|it| scripts::fetches(it)) {
            let all = words_of(command).into_iter().chain(redirections(command, ">"));
            let words = Vec::from_iter(all.filter_map(|it| it.rsplit('=').next()));
            let templates = |word: &&str| values.settings.variables.templates(word);
            match &words[..] {
                ["cp" | "ln" | "mv" | "rsync" | "scp", .., target] => {
                    fetches.places.extend(templates(target).into_iter().map(PathBuf::from));
                }
                [_, arguments @ ..] => {
                    let paths = arguments.iter().filter(|it| !it.starts_with('-'));
                    fetches.add(paths.flat_map(templates).collect());
                }
                [] => {}
            }
        }
        fetches
    }

    pub fn may_bring(&self, path: &str) -> bool {
        let path = Path::new(path.trim_start_matches("./"));
        self.has_unknown_place || path.ancestors().any(|above| self.places.contains(above))
    }

    /// Takes the templates of the arguments of one fetch.
    fn add(&mut self, mut templates: Vec<String>) {
        templates.retain(|it| !it.is_empty() && !it.contains(UNKNOWN) && !it.contains("://"));
        self.has_unknown_place |= templates.is_empty();
        for template in templates {
            let path = Path::new(template.trim_start_matches("./"));
            // An archive may be unpacked where it lies.
            let folder = path.parent().filter(|it| is_archive(path) && *it != Path::new(""));
            self.places.insert(folder.unwrap_or(path).to_owned());
        }
    }
}

fn is_fetching(call: &Call<'_>) -> bool {
    let keywords = call.arguments().into_iter().filter_map(|it| it.keyword);
    let mut all_words = keywords.chain([call.name]).flat_map(words);
    all_words.any(|word| is_among(FETCHING_CALL_WORDS, &word))
}
