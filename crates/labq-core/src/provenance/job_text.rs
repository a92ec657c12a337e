//! The command and the programs of one job, and what their text says about the files that it uses.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::file_uses::{FileUses, WRITE_MARKERS, identifiers, statements};
use super::mentions::{is_separator, needs_quotes};
use super::outline::Outline;
use super::references::reads_variable_by_value;
use super::{Alterations, Mentions, PathUse, References, Reused, has_extension, path_uses};

/// Parts of statements that read a file.
const READ_MARKERS: [&str; 3] = ["read", "load", "open("];
/// The calls and commands that copy or pack a folder.
const COPIERS: [&str; 4] = ["copytree", "cp", "rsync", "tar"];
/// The words with which a program names the folder that it works in.
const WORKING_FOLDER: [&str; 6] = [".", "./", "$PWD", "os.getcwd", "Path.cwd", "os.curdir"];
const DATA_EXTENSIONS: [&str; 10] =
    ["csv", "h5", "jsonl", "npy", "npz", "parquet", "pkl", "pt", "pth", "tsv"];

/// How many bytes of a job's programs are taken apart, nearest to the command first.
const MOST_OUTLINED: usize = 5 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Frequency {
    Never,
    Sometimes,
    Always,
}

/// The text of a job's command, and of the programs and settings files that it leads to.
#[derive(Debug, Default)]
pub struct JobText {
    command: String,
    files: Vec<(PathBuf, String)>,
    mentioned: OnceCell<Mentions>,
    written: OnceCell<Mentions>,
    path_uses: OnceCell<Vec<PathUse>>,
    reused: OnceCell<Reused>,
    alterations: OnceCell<Alterations>,
}

impl JobText {
    /// Follows the names in a command through the `programs` of its code. A command that names none
    /// of them, such as `make`, may use any.
    pub fn reached_from(
        command: String,
        mut programs: Vec<PathBuf>,
        read: impl Fn(&Path) -> Option<String>,
    ) -> Self {
        let mut names: HashSet<String> = program_names(&command).collect();
        let mut files = Vec::new();
        loop {
            let mut reached: Vec<PathBuf> =
                programs.extract_if(.., |path| is_named(path, &names)).collect();
            if reached.is_empty() && files.is_empty() {
                reached = std::mem::take(&mut programs);
            }
            if reached.is_empty() {
                return Self { command, files, ..Self::default() };
            }
            for path in reached {
                let text = read(&path).unwrap_or_default();
                if !programs.is_empty() {
                    names.extend(program_names(&text));
                }
                files.push((path, text));
            }
        }
    }

    /// Returns what the programs take from outside the project. The command is left out, since each
    /// run has its own.
    pub fn references(&self) -> References {
        let mut references = References::default();
        for (path, text) in &self.files {
            references.add_file(path, text);
        }
        if self.files.iter().any(|(_, text)| reads_variable_by_value(text)) {
            self.files.iter().for_each(|(_, text)| references.add_quoted_capitals(text));
        }
        references
    }

    /// Returns all paths that the job mentions.
    pub fn mentioned(&self) -> &Mentions {
        self.mentioned.get_or_init(|| {
            let mut mentions = Mentions::default();
            mentions.add_command(&self.command);
            for (path, text) in &self.files {
                mentions.add_file(path, text);
            }
            mentions
        })
    }

    /// Returns the paths that the job writes to, in the statement that names them or through one
    /// variable.
    pub fn written(&self) -> &Mentions {
        self.written.get_or_init(|| self.find_written())
    }

    /// Returns the paths that the job writes to only if they are missing.
    pub fn reused(&self) -> &Reused {
        self.reused.get_or_init(|| Reused::among(self.path_uses()))
    }

    pub fn path_uses(&self) -> &[PathUse] {
        self.path_uses.get_or_init(|| path_uses::find(&self.outline(), &self.unquoted_texts()))
    }

    pub fn alterations(&self) -> &Alterations {
        self.alterations
            .get_or_init(|| path_uses::alterations(&self.outline(), &self.unquoted_texts()))
    }

    /// Returns the paths and the patterns that all runs read alike.
    pub fn reads(&self) -> BTreeSet<String> {
        path_uses::reads(&self.outline(), &self.unquoted_texts())
    }

    pub fn command(&self) -> &str {
        &self.command
    }

    /// Returns the use that best shows the job to make a file only if it is missing. `inside` is the
    /// file's path from the folder that was searched.
    pub fn use_that_makes(&self, inside: &Path, path: &Path) -> Option<&PathUse> {
        let alone = |used| Reused::among(std::slice::from_ref(used));
        let all = self
            .path_uses()
            .iter()
            .filter(|it| it.role.is_made() && alone(it).may_make(inside, path));
        all.min_by_key(|it| (!alone(it).makes(inside, path), it.keys.len()))
    }

    /// Returns how often the job copies its whole working folder, as for a backup.
    pub fn copies_all_code(&self) -> Frequency {
        let mut in_shell = self.unquoted_texts().into_iter().flat_map(|it| statements(it, false));
        if in_shell.any(|it| copies_working_folder(&it)) {
            return Frequency::Always;
        }
        let outline = self.outline();
        let copying = (0..outline.len()).filter(|it| copies_working_folder(&outline[*it].text));
        let frequency =
            |it| if outline.is_conditional(it) { Frequency::Sometimes } else { Frequency::Always };
        copying.map(frequency).max().unwrap_or(Frequency::Never)
    }

    fn outline(&self) -> Outline {
        let mut outline = Outline::default();
        let mut room = MOST_OUTLINED;
        for (_, text) in self.files.iter().filter(|(path, _)| needs_quotes(path)) {
            if let Some(left) = room.checked_sub(text.len()) {
                outline.add_program(text);
                room = left;
            }
        }
        outline
    }

    /// Returns the command, the shell scripts and the settings files.
    fn unquoted_texts(&self) -> Vec<&str> {
        let is_settings = |path: &Path| has_extension(path, &["json", "toml"]);
        let files = self.files.iter().filter(|(path, _)| !needs_quotes(path) || is_settings(path));
        files.map(|(_, text)| text.as_str()).chain([self.command.as_str()]).collect()
    }

    /// Returns the words of the job by which Hugging Face's `datasets` may know a data set.
    pub fn data_set_names(&self) -> BTreeSet<String> {
        let texts = self.files.iter().map(|(_, text)| text).chain([&self.command]);
        let is_in_name = |it: char| it.is_alphanumeric() || "-_.".contains(it);
        let all = BTreeSet::from_iter(texts.flat_map(|text| text.split(|it| !is_in_name(it))));
        // `from_csv` makes a data set that is called `csv`.
        let built = all.iter().filter_map(|it| Some(it.rsplit_once(".from_")?.1));
        all.iter().copied().chain(built).map(plain_data_set_name).collect()
    }

    /// Returns the paths of the job's programs and settings files.
    pub fn scripts(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().filter(|(_, text)| !text.is_empty()).map(|(path, _)| path.as_path())
    }

    fn find_written(&self) -> Mentions {
        let mut mentions = Mentions::of_writes();
        let scripts = self.files.iter().filter(|(path, _)| !needs_quotes(path));
        for text in scripts.map(|(_, text)| text).chain([&self.command]) {
            for target in text.split('>').skip(1).filter_map(|rest| rest.split_whitespace().next())
            {
                mentions.add_command(target);
            }
        }
        for (path, text) in self.files.iter().filter(|(path, _)| needs_quotes(path)) {
            let all = statements(text, true);
            let statements = || all.iter().map(String::as_str);
            let writes = |line: &&str| WRITE_MARKERS.iter().any(|marker| line.contains(marker));
            let variables: HashSet<&str> =
                statements().filter(writes).flat_map(identifiers).collect();
            let holds_path = |line: &&str| {
                line.split_once('=').is_some_and(|(name, value)| {
                    identifiers(name).last().is_some_and(|name| variables.contains(name))
                        && !READ_MARKERS.iter().any(|call| {
                            value.split(['"', '\'']).next().is_some_and(|code| code.contains(call))
                        })
                })
            };
            for line in statements().filter(|line| writes(line) || holds_path(line)) {
                mentions.add_file(path, line);
            }
        }
        mentions
    }

    /// Returns what the job visibly does with the files that have this one's name.
    pub fn uses_of(&self, path: &Path) -> FileUses {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let mut uses = FileUses::default();
        for (path, text) in &self.files {
            uses.add(&name, text, needs_quotes(path));
        }
        uses.add(&name, &self.command, false);
        uses
    }

    /// Returns what the programs visibly do with the value of an option, as `args.labels`.
    pub fn uses_of_option(&self, option: &str) -> FileUses {
        let attribute = format!(".{}", option.replace('-', "_"));
        let mut uses = FileUses::default();
        for (_, text) in self.files.iter().filter(|(path, _)| needs_quotes(path)) {
            uses.add(&attribute, text, true);
        }
        uses
    }
}

/// Returns a data set's name without its owner, its case and the marks between its words.
pub fn plain_data_set_name(name: &str) -> String {
    name.rsplit("___").next().unwrap_or(name).replace(['_', '-'], "").to_lowercase()
}

fn copies_working_folder(statement: &str) -> bool {
    let is_working_folder = |argument: &str| WORKING_FOLDER.contains(&argument);
    let parts = Vec::from_iter(statement.split(is_separator).filter(|it| !it.is_empty()));
    let is_copier = |part: &&str| COPIERS.contains(&part.trim_start_matches("shutil."));
    let mut arguments = parts.iter().copied().skip_while(|it| !is_copier(it));
    // A copy names its source first, and `tar` last.
    if arguments.next() != Some("tar") {
        return arguments.find(|it| !it.starts_with('-')).is_some_and(is_working_folder);
    }
    arguments.last().is_some_and(is_working_folder) && !parts.contains(&"-C")
}

/// Returns the words by which a text may lead to a program. `train.csv` does not lead to `train.py`.
fn program_names(text: &str) -> impl Iterator<Item = String> {
    let dotted = text.split(|it: char| !it.is_alphanumeric() && !"._".contains(it));
    let is_data =
        |word: &str| word.rsplit_once('.').is_some_and(|it| DATA_EXTENSIONS.contains(&it.1));
    dotted.filter(move |it| !is_data(it)).flat_map(identifiers).map(str::to_owned)
}

/// Whether a file's name is among some words. A package's own files go by the package's name.
fn is_named(path: &Path, names: &HashSet<String>) -> bool {
    let is_packages = path.ends_with("__init__.py") || path.ends_with("__main__.py");
    let named = if is_packages { path.parent().unwrap_or(path) } else { path };
    let stem = named.file_stem().unwrap_or_default().to_string_lossy();
    identifiers(&stem).all(|word| names.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRAIN: &str = r#"
from lib import rows
cache = Path("data/train.csv").with_suffix(".pkl")
table = pd.read_csv("data/val.csv")
pickle.dump(table, open(cache, "wb"))
torch.save(table, f"data/{split}_features.pt")
"#;

    fn text_of(command: &str) -> JobText {
        let files = [
            ("train.py", TRAIN),
            ("lib/rows.py", "open('/data/rows')"),
            ("plot.py", "savefig('/figures/loss.png')"),
        ];
        let read =
            |path: &Path| Some(files.iter().find(|it| path == Path::new(it.0))?.1.to_owned());
        JobText::reached_from(command.into(), files.map(|it| it.0.into()).to_vec(), read)
    }

    #[test]
    fn only_the_programs_that_a_command_leads_to_count() {
        assert_eq!(Vec::from_iter(text_of("python train.py").references().paths), ["/data/rows"]);
        assert_eq!(text_of("python train.py plot.csv").references().paths.len(), 1);
        assert_eq!(text_of("make").references().paths.len(), 2);
    }

    #[test]
    fn a_file_that_is_only_read_is_not_written() {
        let text = text_of("python train.py data/in.txt > data/log.txt");
        let names = ["train.pkl", "val.csv", "a_features.pt", "in.txt", "log.txt"];
        let is_written = names.map(|name| text.written().spells_out(&Path::new("data").join(name)));
        assert_eq!(is_written, [true, false, true, false, true]);
    }
}
