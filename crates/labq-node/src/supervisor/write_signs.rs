//! Judges whether a run has changed a path outside the project, or someone else has meanwhile.

use std::path::Path;

use labq_core::provenance::{
    ExternalHashes, FileUses, JobText, Write, is_model, is_named_output, is_script,
};
use labq_store::Store;
use labq_store::fingerprints::external::ExternalListing;

/// What a run's text says about one path that it names, and about the files in it.
pub struct WriteSigns<'a> {
    pub text: &'a JobText,
    /// The path.
    pub root: &'a Path,
    /// The options and parameters through which the run gets it.
    pub options: Vec<&'a str>,
}

impl WriteSigns<'_> {
    /// Whether the path, or an option that gives it, is named like an output.
    pub fn is_for_outputs(&self) -> bool {
        let name = self.root.file_name().unwrap_or_default();
        is_named_output(name.as_ref()) || self.options.iter().any(|it| is_named_output(it.as_ref()))
    }

    /// Whether the job visibly loads a file or a folder, as with `from_pretrained`.
    pub fn is_loaded(&self, file: &Path) -> bool {
        self.uses_of(file).any(|uses| uses.reads)
    }

    /// Whether the job visibly writes a file, which is given by its path from the root.
    pub fn is_written(&self, file: &Path) -> bool {
        let path = self.root.join(file);
        if self.text.mentioned().has_name_of(&path) || file == "" {
            self.uses_of(file).any(FileUses::writes)
        } else {
            self.text.written().spells_out(&path)
        }
    }

    /// Whether a pattern in the job's text, such as `*.png`, finds a file. Scripts are no data, and are
    /// looked for only to be backed up.
    pub fn is_globbed(&self, file: &Path) -> bool {
        !is_script(file) && self.text.mentioned().finds(&self.root.join(file))
    }

    /// Returns what happened to a file or a folder between two listings. It is `None` if the run
    /// has surely not written it. A touch is no write.
    pub fn write_between(
        &self,
        file: &Path,
        (before, after): (&ExternalListing, &ExternalListing),
        store: &Store,
    ) -> Option<Write> {
        if before.id() == after.id() {
            return None;
        } else if before.is_empty() {
            return Some(Write::Created);
        }
        let is_touched =
            before.known_hashes(store).is_some_and(|it| Some(it) == after.hashes(store));
        let is_file = labq_store::files::under(self.root, file).is_file();
        if is_file && self.is_written(file) {
            Some(Write::Changed)
        } else if is_touched {
            None
        } else if !is_file || is_named_output(file) || self.is_for_outputs() {
            Some(Write::Changed)
        } else if !is_model(&self.root.join(file)) && self.uses_of(file).any(FileUses::only_reads) {
            None
        } else {
            Some(Write::Unexplained)
        }
    }

    /// Returns what the job does with a file under its name, and as the value of each option.
    fn uses_of(&self, file: &Path) -> impl Iterator<Item = FileUses> {
        let options = if file == "" { &self.options[..] } else { &[] };
        let by_option = options.iter().map(|option| self.text.uses_of_option(option));
        by_option.chain([self.text.uses_of(&self.root.join(file))])
    }
}

/// Returns the name and the value of each `--name value` and `name=value` in a command.
pub fn options_in(command: &str) -> Vec<(String, String)> {
    let words = command.split(|c: char| c.is_whitespace() || "\"';&|".contains(c));
    let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
    let spaced = words.windows(2).filter(|it| it[0].starts_with('-')).map(|it| (it[0], it[1]));
    let all = spaced.chain(words.iter().filter_map(|word| word.split_once('=')));
    all.map(|(name, value)| (name.trim_start_matches('-').to_owned(), value.to_owned())).collect()
}

/// Returns the hashes of a state that may be gone. If its files were never read, no later state has
/// these hashes.
pub fn past_hashes(listing: &ExternalListing, store: &Store) -> ExternalHashes {
    let unique = || ExternalHashes { content: listing.id(), times: listing.id() };
    listing.known_hashes(store).unwrap_or_else(unique)
}
