//! Which files a command or a program could open, judged by the paths in its text.
//!
//! This tells a `prompt.md` that a job reads from a table that was saved beside the code.

use std::collections::HashSet;
use std::path::Path;

/// The extensions of notes, tables, pictures and logs. No tool loads these unless it is told to.
const DOCUMENT_EXTENSIONS: [&str; 30] = [
    "bak", "bib", "csv", "docx", "eps", "err", "gif", "htm", "html", "ipynb", "jpeg", "jpg",
    "json", "jsonl", "log", "md", "mp4", "out", "pdf", "png", "pptx", "rst", "svg", "swo", "swp",
    "tex", "tsv", "txt", "xlsx", "zip",
];

/// Words in the names of files that tools find by themselves, as in `config.json`.
const TOOL_WORDS: [&str; 4] = ["config", "package", "requirements", "CMakeLists"];

/// Files that packaging files and comments often name, although no run reads them for that reason.
const BOILERPLATE_NAMES: [&str; 4] = ["README", "LICENSE", "CHANGELOG", "CITATION"];

/// The extensions of files in which a path needs no quotes. The empty one is for names like
/// `Makefile`.
const UNQUOTED_EXTENSIONS: [&str; 10] =
    ["", "bash", "cfg", "conf", "ini", "sbatch", "sh", "slurm", "yaml", "yml"];

/// The prefixes of paths that lead out of the code.
const OUTSIDE_PREFIXES: [&str; 5] = ["{out}", "$LABQ_OUT", "${LABQ_OUT}", "{data.", "{after."];

/// The characters that stand for text that is filled in, as in `*.png`, `{name}.png`, `$name.png`
/// and `%d.png`.
pub(super) const WILDCARDS: [char; 6] = ['*', '?', '{', '}', '$', '%'];

/// Whether a file counts only for the runs that mention it.
pub fn is_document(path: &Path) -> bool {
    let name = name_of(path);
    let is_for_tools = TOOL_WORDS.iter().any(|word| name.contains(word));
    let extension = extension_of(name).to_lowercase();
    (DOCUMENT_EXTENSIONS.contains(&extension.as_str()) && !is_for_tools)
        || (is_boilerplate(name) && extension.is_empty())
        || name.ends_with('~')
}

/// Whether the paths in a file stand in quotes, as they do in a program.
pub(super) fn needs_quotes(path: &Path) -> bool {
    !is_document(path) && !UNQUOTED_EXTENSIONS.contains(&extension_of(name_of(path)))
}

/// The paths that some commands and files mention.
#[derive(Debug, Clone, Default)]
pub struct Mentions {
    /// The last part of each path.
    has_name_of: HashSet<String>,
    /// Those of the names that may stand for a whole folder.
    folders: HashSet<String>,
    /// The folders that paths lead through.
    parents: HashSet<String>,
    patterns: HashSet<Pattern>,
    /// Whether a name such as `scores_{seed}` counts, to which a library may add the extension.
    takes_stems: bool,
}

/// A file name with a wildcard. An empty part matches anything.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Pattern {
    folder: String,
    start: String,
    extension: String,
    /// Whether it finds files that exist, and does not put a name together.
    is_glob: bool,
}

impl Pattern {
    fn matches(&self, path: &Path) -> bool {
        let name = name_of(path);
        last_word(name).starts_with(&self.start)
            && (self.extension.is_empty() || self.extension == extension_of(name))
            && (self.folder.is_empty() || folder_names(path).any(|folder| folder == self.folder))
    }
}

impl Mentions {
    /// Makes one for statements that are known to write files.
    pub(super) fn of_writes() -> Self {
        Self { takes_stems: true, ..Self::default() }
    }

    /// Adds the paths in a command or in the value of a parameter, where any word may be a path.
    pub fn add_command(&mut self, text: &str) {
        for word in text.split(is_separator) {
            self.add_word(word, true);
        }
    }

    /// Adds the paths that the text of a file mentions.
    pub fn add_file(&mut self, path: &Path, text: &str) {
        let needs_quotes = needs_quotes(path);
        let is_comment = |line: &str| !is_document(path) && line.trim_start().starts_with('#');
        for line in text.lines().filter(|line| !is_comment(line)) {
            let mut follows_quote = false;
            for token in line.split_inclusive(is_separator) {
                let word = token.trim_end_matches(is_separator);
                let ends_in_quote = token.ends_with(['"', '\'']);
                if !is_boilerplate(word) {
                    self.add_word(word, !needs_quotes || follows_quote || ends_in_quote);
                }
                follows_quote = ends_in_quote;
            }
        }
    }

    /// Adds one word. `may_be_path` is false for a word of a program that is more likely a
    /// variable.
    fn add_word(&mut self, word: &str, may_be_path: bool) {
        if OUTSIDE_PREFIXES.iter().any(|start| word.starts_with(start)) {
            return;
        }
        let mut parts: Vec<&str> = word.split('/').filter(|part| !part.is_empty()).collect();
        let Some(name) = parts.pop() else { return };
        parts.retain(|part| !part.contains(WILDCARDS) && !matches!(*part, "." | ".."));
        self.has_name_of.insert(name.to_owned());
        self.parents.extend(parts.iter().map(|&part| part.to_owned()));
        if !may_be_path && !word.contains('/') {
            return;
        }
        self.folders.insert(name.to_owned());

        // A bare `.png` is the end of a name that is put together.
        let wildcard = if name.starts_with('.') { Some(0) } else { name.find(WILDCARDS) };
        let Some(wildcard) = wildcard else { return };
        // A bracket cuts a word short, as in `{sys.argv[1]}`.
        let is_cut_short = name.rfind('{') > name.rfind('}');
        let extension = if is_cut_short { "" } else { extension_of(name) };
        let pattern = Pattern {
            folder: parts.pop().unwrap_or_default().to_owned(),
            start: name[..wildcard].to_owned(),
            extension: if extension.contains(WILDCARDS) { "" } else { extension }.to_owned(),
            is_glob: name.contains(['*', '?']),
        };
        let is_stem = self.takes_stems && pattern.start.ends_with(['_', '-']);
        let has_start = (pattern.is_glob || is_stem) && !pattern.start.is_empty();
        if has_start || !pattern.folder.is_empty() || !pattern.extension.is_empty() {
            self.patterns.insert(pattern);
        }
    }

    /// Whether the text has the file's own name.
    pub fn has_name_of(&self, path: &Path) -> bool {
        self.has_name_of.contains(last_word(name_of(path)))
    }

    /// Whether the text has a name as it is, as a file's or as a folder's.
    pub fn has_part(&self, name: &str) -> bool {
        self.has_name_of.contains(last_word(name)) || self.parents.contains(last_word(name))
    }

    /// Whether the text has the file's name, a folder above it, or a pattern that matches it.
    pub fn reaches(&self, path: &Path) -> bool {
        self.has_name_of(path)
            || (!is_boilerplate(name_of(path))
                && (folder_names(path).any(|folder| self.folders.contains(folder))
                    || self.has_pattern_for(path)))
    }

    /// Whether the text has the file's name, or puts it together as in `{split}.npy`.
    pub fn spells_out(&self, path: &Path) -> bool {
        let mut names = self.patterns.iter().filter(|it| !it.is_glob);
        self.has_name_of(path) || names.any(|pattern| pattern.matches(path))
    }

    /// Whether the text has a pattern such as `*.csv` that finds the file.
    pub fn finds(&self, path: &Path) -> bool {
        self.patterns.iter().any(|pattern| pattern.is_glob && pattern.matches(path))
    }

    /// Whether any pattern fits the file, be it a glob or a name that is put together.
    pub fn has_pattern_for(&self, path: &Path) -> bool {
        self.patterns.iter().any(|pattern| pattern.matches(path))
    }

    /// Whether the text reaches this path or, if it is a folder, any file in it.
    pub fn reaches_into(&self, path: &Path) -> bool {
        let name = last_word(name_of(path));
        self.folders.contains(name)
            || self.parents.contains(name)
            || ((path.extension().is_some() || !self.has_name_of(path)) && self.reaches(path))
    }
}

pub(super) fn is_separator(character: char) -> bool {
    character.is_whitespace() || "\"'`,;:=()[]<>|&\\@".contains(character)
}

/// Returns the last word of a name. Text is cut into words, so `my prompt.md` is known by
/// `prompt.md`.
fn last_word(name: &str) -> &str {
    name.rsplit(is_separator).find(|word| !word.is_empty()).unwrap_or(name)
}

fn folder_names(path: &Path) -> impl Iterator<Item = &str> {
    path.ancestors().skip(1).map(|folder| last_word(name_of(folder)))
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn extension_of(name: &str) -> &str {
    name.rsplit_once('.').map_or("", |(_, extension)| extension)
}

fn is_boilerplate(name: &str) -> bool {
    BOILERPLATE_NAMES.iter().any(|start| name.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILES: [&str; 6] =
        ["README.md", "my prompt.md", "table.txt", "masks/a.png", "masks/b.txt", "results/t.csv"];

    fn reached(file: &str, text: &str) -> Vec<&'static str> {
        let mut mentions = Mentions::default();
        mentions.add_file(Path::new(file), text);
        FILES.into_iter().filter(|path| mentions.reaches(Path::new(path))).collect()
    }

    #[test]
    fn a_name_a_folder_or_a_pattern_reaches_a_file() {
        assert_eq!(reached("a.py", "open('my prompt.md')"), ["my prompt.md"]);
        assert_eq!(reached("a.py", "Path('masks').iterdir()"), ["masks/a.png", "masks/b.txt"]);
        assert_eq!(reached("a.py", "load(f'masks/{name}.png')"), ["masks/a.png"]);
        assert_eq!(reached("a.py", "open(name + '.md')"), ["my prompt.md"]);
        assert_eq!(reached("a.sh", "cat tab* ./masks/b.txt"), ["table.txt", "masks/b.txt"]);
        assert_eq!(reached("a.yaml", "folder: results"), ["results/t.csv"]);
    }

    #[test]
    fn variables_comments_and_outputs_reach_nothing() {
        let program = "results = get().csv * 2\n# See table.txt.\nprint(f'{results}', 'README.md')";
        assert!(reached("a.py", program).is_empty());
        assert!(reached("a.sh", "date > $LABQ_OUT/table.txt").is_empty());
    }

    #[test]
    fn a_folder_is_reached_by_a_path_through_it_and_not_by_a_variable() {
        let reaches = |text: &str| {
            let mut mentions = Mentions::default();
            mentions.add_file(Path::new("a.py"), text);
            mentions.reaches_into(Path::new("data"))
        };
        assert!(reaches("open('data/a.csv')") && reaches("root / 'data'"));
        assert!(!reaches("data = 1"));
    }
}
