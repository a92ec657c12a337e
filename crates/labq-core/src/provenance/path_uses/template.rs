//! Paths as a job writes them, in which `*` stands for what only a run can know.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::provenance::references::with_stars;
use crate::provenance::{is_document, is_named_output};

/// A part of a path of which nothing is known.
pub(super) const UNKNOWN: &str = "*";
/// The run's own folder, which is empty when it starts.
pub(super) const OUT: &str = "<out>";

/// A longer text is no path.
pub(super) const LONGEST_PATH: usize = 400;

/// Turns a text with placeholders and variables into a template.
pub(super) fn template_of(text: &str) -> String {
    let text = ["${LABQ_OUT}", "$LABQ_OUT", "{out}"]
        .iter()
        .fold(text.to_owned(), |text, it| text.replace(it, OUT));
    with_stars(&text.replace("${", "{"))
}

/// The end of a path: a name, and that of its folder.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct Ending {
    pub folder: String,
    pub name: String,
}

impl Ending {
    /// Returns `None` for a path in the run's own folder, or one that could be anything.
    pub fn of(template: &str) -> Option<Self> {
        let parts = template.rsplit('/').filter(|it| !matches!(*it, "" | "."));
        let mut parts = parts.map(|it| if matches!(it, ".." | "~") { UNKNOWN } else { it });
        let (name, folder) = (parts.next()?, parts.next().unwrap_or(UNKNOWN));
        let ending = Self { folder: with_stars(folder), name: with_stars(name) };
        let is_known = has_letters(&ending.name) || is_named_output(ending.folder.as_ref());
        Some(ending).filter(|_| is_known && !template.contains(OUT))
    }

    /// Whether only the file's type is known, as in `{name}.npy`.
    pub fn is_vague(&self) -> bool {
        let stem = self.name.rsplit_once('.').map_or(&*self.name, |(stem, _)| stem);
        self.name.contains('*') && !has_letters(stem) && !has_letters(&self.folder)
    }

    /// Whether both may be one path. Libraries add an extension, as `numpy.save` does.
    pub fn is_like(&self, other: &Self) -> bool {
        let adds_extension = |long: &Self, short: &Self| {
            long.name.rsplit_once('.').is_some_and(|(stem, _)| stem == short.name)
        };
        let has_same_name =
            self.name == other.name || adds_extension(self, other) || adds_extension(other, self);
        let is_unknown = |it: &Self| it.folder == UNKNOWN && it.is_telling();
        has_same_name && (self.folder == other.folder || is_unknown(self) || is_unknown(other))
    }

    /// Whether the name is enough to know the file by. Many folders have a `train.csv`.
    fn is_telling(&self) -> bool {
        let name = Path::new(&self.name);
        !self.name.contains('*') && name.extension().is_some() && !is_document(name)
    }

    fn matches(&self, folder: &str, name: &str) -> bool {
        fits(&self.name, name) && (self.is_telling() || fits(&self.folder, folder))
    }
}

/// Some endings, to which many paths are compared.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Endings {
    by_name: HashMap<String, BTreeSet<Ending>>,
    with_wildcard: BTreeSet<Ending>,
}

impl FromIterator<Ending> for Endings {
    fn from_iter<T: IntoIterator<Item = Ending>>(endings: T) -> Self {
        let mut all = Self::default();
        for ending in endings {
            if ending.name.contains('*') {
                all.with_wildcard.insert(ending);
            } else {
                all.by_name.entry(ending.name.clone()).or_default().insert(ending);
            }
        }
        all
    }
}

impl Endings {
    pub fn matching(&self, path: &Path) -> impl Iterator<Item = &Ending> {
        let mut parts = path.iter().rev().map(|it| it.to_str().unwrap_or_default());
        let (name, folder) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let candidates = self.by_name.get(name).into_iter().flatten().chain(&self.with_wildcard);
        candidates.filter(move |it| it.matches(folder, name))
    }

    pub fn has(&self, path: &Path) -> bool {
        self.matching(path).next().is_some()
    }
}

fn has_letters(text: &str) -> bool {
    text.contains(char::is_alphabetic)
}

pub(super) fn fits(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_prefix(start).and_then(|it| it.strip_suffix(end));
    let find = |left, piece| str::split_once(left, piece).map(|(_, after)| after);
    between.and_then(|it| middle.split('*').try_fold(it, find)).is_some()
}
