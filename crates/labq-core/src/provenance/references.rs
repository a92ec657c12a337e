//! What a command or a program takes from outside the project, judged by its text.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::has_extension;
use super::joined_paths::{is_start, joined_paths};
use super::mentions::{WILDCARDS, is_separator, needs_quotes};
use crate::shell;

/// The most paths that are kept. A text with more is a list of samples.
const MOST_PATHS: usize = 200;

/// What programs and settings files put before the name of a variable that they read.
const VARIABLE_READERS: [&str; 6] =
    ["environ[", "environ.get(", "getenv(", "ENV[", "get(ENV,", "oc.env:"];

/// The commands that only start the program which they are given.
const WRAPPERS: [&str; 6] = ["env", "exec", "nice", "nohup", "srun", "time"];

/// The names under which some texts refer to things outside the project.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct References {
    /// The Python packages that they import or start, in lower case.
    pub packages: BTreeSet<String>,
    /// The paths that start with `/` or `~/`, each up to its first wildcard.
    pub paths: BTreeSet<String>,
    /// The paths that start with `$NAME/`, and those with a wildcard right inside a folder that
    /// many programs use. Each wildcard is a `*`.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub patterns: BTreeSet<String>,
    /// The paths in such a folder that have no name of their own, and so also match the files of
    /// other programs. The folder itself is among them if it stands alone.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub vague_patterns: BTreeSet<String>,
    /// The environment variables that they read.
    pub variables: BTreeSet<String>,
    /// The programs that commands and shell scripts start by a bare name.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub programs: BTreeSet<String>,
}

impl References {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Adds the references of a command. Any word may start a package, as `nnUNetv2_train` does.
    pub fn add_command(&mut self, text: &str) {
        for word in text.split(is_separator) {
            for ends in [&['.'][..], &['.', '_', '-']] {
                self.add_package(word.split(ends).next().unwrap_or(word));
            }
        }
        self.add_unquoted(text);
        self.add_variable_readers(text);
        self.add_programs(text);
    }

    fn add_programs(&mut self, script: &str) {
        for call in shell::calls(script).into_iter().flatten() {
            let mut words = call.words.into_iter();
            let program = words
                .find(|it| !it.contains('=') && !it.starts_with('-') && !WRAPPERS.contains(it));
            let is_bare = |it: &&str| it.chars().all(|c| c.is_alphanumeric() || "_-.+".contains(c));
            if self.programs.len() < MOST_PATHS {
                self.programs.extend(program.filter(is_bare).map(str::to_owned));
            }
        }
    }

    /// Adds the references of a source file or a settings file.
    pub fn add_file(&mut self, path: &Path, text: &str) {
        let needs_quotes = needs_quotes(path);
        for line in text.lines().map(str::trim_start).filter(|line| !line.starts_with('#')) {
            line.split(';').for_each(|statement| self.add_import(statement.trim_start()));
            if needs_quotes {
                self.add_quoted(line);
            } else {
                self.add_unquoted(line);
            }
        }
        if needs_quotes {
            joined_paths(text).iter().for_each(|path| self.add_path(path));
        } else if has_extension(path, &["bash", "sbatch", "sh", "slurm"]) {
            self.add_programs(text);
        }
        self.add_variable_readers(text);
    }

    /// Whether the texts use a package, given by the name under which it is installed or imported.
    pub fn uses_package(&self, name: &str) -> bool {
        let name = name.to_lowercase().replace('-', "_");
        let module = match name.as_str() {
            "scikit_learn" => "sklearn",
            "scikit_image" => "skimage",
            "opencv_python" | "opencv_python_headless" => "cv2",
            "pillow" => "pil",
            "hydra_core" => "hydra",
            "biopython" => "bio",
            name => name,
        };
        self.packages.contains(module)
    }

    fn add_import(&mut self, statement: &str) {
        let Some(rest) = statement.strip_prefix("import ").or(statement.strip_prefix("from "))
        else {
            return;
        };
        for module in rest.split(" import ").next().unwrap_or(rest).split(',') {
            self.add_package(leading_name(module.trim_start()));
        }
    }

    /// Adds the paths that stand in quotes.
    fn add_quoted(&mut self, text: &str) {
        for quote in ['"', '\''] {
            // What is added to another text, as in `root + "/labels"`, is no whole path.
            let parts: Vec<&str> = text.split(quote).collect();
            for pair in parts.chunks_exact(2).filter(|pair| !pair[0].trim_end().ends_with('+')) {
                self.add_path(pair[1]);
            }
        }
    }

    /// Adds the paths and the `$NAME`s of text in which a path needs no quotes.
    fn add_unquoted(&mut self, text: &str) {
        self.add_quoted(text);
        // What follows the output of a command, as in `$(pwd)/data`, is no whole path.
        let text = without_closing_quotes(text).replace(")/", ")*/");
        for word in text.split(is_separator) {
            self.add_path(word);
        }
        for rest in text.split('$').skip(1) {
            let name = leading_name(rest.trim_start_matches('{'));
            self.add_variable(name);
            // A path may go on after a default, as in `${TMPDIR:-/tmp}/a`.
            let braced = rest.strip_prefix('{').and_then(|it| Some(it.split_once('}')?.1));
            let path = braced.and_then(|after| after.split(is_separator).next());
            self.add_path(&format!("${name}{}", path.unwrap_or_default()));
        }
    }

    fn add_variable_readers(&mut self, text: &str) {
        for reader in VARIABLE_READERS.into_iter().filter(|reader| text.contains(reader)) {
            for rest in text.split(reader).skip(1) {
                let rest = rest.trim_start_matches([' ', '\n', '\\', '"', '\'']);
                let after =
                    rest[leading_name(rest).len()..].trim_start_matches(['"', '\'', ']', ' ']);
                let is_assigned = after.starts_with('=') && !after.starts_with("==");
                if !is_assigned {
                    self.add_variable(rest);
                }
            }
        }
    }

    /// Takes each quoted word in capitals for a variable, which a helper function may look up.
    pub(super) fn add_quoted_capitals(&mut self, text: &str) {
        let is_capitals =
            |it: &&str| it.len() > 1 && leading_name(it) == *it && !it.contains(char::is_lowercase);
        for name in text.split(['"', '\'']).filter(is_capitals) {
            if self.variables.len() < MOST_PATHS {
                self.add_variable(name);
            }
        }
    }

    fn add_variable(&mut self, text: &str) {
        let name = leading_name(text);
        if name.starts_with(|first: char| first.is_ascii_alphabetic()) {
            self.variables.insert(name.to_owned());
        }
    }

    fn add_package(&mut self, name: &str) {
        if !name.is_empty() && leading_name(name) == name {
            self.packages.insert(name.to_lowercase());
        }
    }

    /// Adds a text that may be a path.
    pub fn add_path(&mut self, word: &str) {
        let alone = (word == "$TMPDIR").then_some((word, ""));
        let Some((start, rest)) = word.split_once('/').or(alone) else { return };
        let start = match start.strip_prefix('$').map(|name| name.trim_matches(['{', '}'])) {
            Some("HOME") => "~".to_owned(),
            Some(name) if leading_name(name) == name => format!("${name}"),
            // What follows `https:` starts with two slashes.
            None if start == "~" || (start.is_empty() && !rest.starts_with('/')) => {
                start.to_owned()
            }
            _ => return,
        };
        let fixed = rest.split('/').take_while(|part| !part.contains(WILDCARDS));
        let fixed = Vec::from_iter([start.as_str()].into_iter().chain(fixed)).join("/");
        let fixed = fixed.trim_end_matches('/');
        let (set, path) = if is_start(fixed) {
            let pattern = format!("{start}/{}", with_stars(rest));
            if is_telling(&pattern, fixed) {
                (&mut self.patterns, Some(pattern))
            } else {
                (&mut self.vague_patterns, Some(pattern).filter(|it| it != "~/"))
            }
        } else if start.starts_with('$') {
            (&mut self.patterns, Some(fixed.to_owned()))
        } else {
            (&mut self.paths, Some(fixed.to_owned()).filter(|it| !it.is_empty()))
        };
        if set.len() < MOST_PATHS {
            set.extend(path);
        }
    }
}

/// Whether a program looks up a variable whose name it has been given, as in `getenv(name)`.
pub(super) fn reads_variable_by_value(text: &str) -> bool {
    let after = |reader| text.split(reader).skip(1).map(str::trim_start);
    let mut lookups = ["environ[", "environ.get(", "getenv("].into_iter().flat_map(after);
    lookups.any(|rest| !rest.starts_with(['"', '\'']) && !rest.starts_with("f\""))
}

/// Whether a pattern below a shared folder has a name of its own. One such as `/tmp/*.csv` or
/// `~/*/model.pt` would also find the files of other programs and projects.
fn is_telling(pattern: &str, folder: &str) -> bool {
    let inside = pattern.strip_prefix(folder).unwrap_or_default().trim_start_matches('/');
    let name = if folder == "~" { inside.split('/').next().unwrap_or_default() } else { inside };
    Path::new(name).with_extension("").to_string_lossy().matches(char::is_alphabetic).count() > 2
}

/// Writes a `*` for each text that is filled in, such as `{name}`, `$NAME` or `%d`.
pub(super) fn with_stars(mut text: &str) -> String {
    let mut pattern = String::new();
    while let Some(at) = text.find(WILDCARDS) {
        pattern += &text[..at];
        if !pattern.ends_with('*') {
            pattern.push('*');
        }
        let (wildcard, rest) = text[at..].split_at(1);
        text = match wildcard {
            "{" => rest.split_once('}').map_or("", |(_, after)| after),
            "$" if rest.starts_with('(') => rest.split_once(')').map_or("", |(_, after)| after),
            "$" => &rest[leading_name(rest).len()..],
            "%" => {
                let letter_on =
                    rest.trim_start_matches(|it: char| it.is_ascii_digit() || it == '.');
                letter_on.get(1..).unwrap_or_default()
            }
            _ => rest,
        };
    }
    pattern + text
}

/// Drops each quote that closes within a path, as in `"$WORK"/a`.
fn without_closing_quotes(text: &str) -> String {
    let join = |before: String, after: &str| {
        let closes = before.ends_with(|last: char| last.is_alphanumeric() || ")}".contains(last));
        before + if closes { "/" } else { "\"/" } + after
    };
    let mut parts = text.split("\"/");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, join)
}

/// Returns the letters, digits and underscores that a text starts with.
fn leading_name(text: &str) -> &str {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn joined(references: &References) -> [String; 3] {
        let References { packages, paths, variables, .. } = references;
        [packages, paths, variables].map(|set| Vec::from_iter(set.iter().cloned()).join(" "))
    }

    #[test]
    fn a_program_refers_to_its_imports_quoted_paths_and_variables() {
        let program = r#"
import os, torch.nn as nn
from sklearn.metrics import f1_score, roc_curve
# open("/old/place")
half = total /2
rows = load(f"/data/my scans/{name}.csv", 'https://example.org/a', "~/sets/a/")
size = int(os.environ.get("BATCH", 8)) + int(os.getenv('WIDTH')) + len("$5")
os.environ["PYTHONHASHSEED"] = "0"; import mylib
"#;
        let mut references = References::default();
        references.add_file(Path::new("train.py"), program);
        assert_eq!(
            joined(&references),
            ["mylib os sklearn torch", "/data/my scans ~/sets/a", "BATCH WIDTH"]
        );
        assert!(references.uses_package("scikit-learn") && !references.uses_package("numpy"));
    }

    #[test]
    fn a_command_refers_to_its_words() {
        let mut references = References::default();
        references.add_command("nnUNetv2_train --in=/data/raw/*.nii ${EPOCHS:-3} $1 > {out}/log");
        references.add_command(r#"cd "$(dirname "$0")/.."; ls $(pwd)/data "$(pwd)"/labels"#);
        assert_eq!(joined(&references)[1..], ["/data/raw", "EPOCHS"]);
        assert!(references.uses_package("nnunetv2"));
    }

    #[test]
    fn a_path_in_a_shared_folder_is_a_pattern_and_vague_without_a_name_of_its_own() {
        let mut references = References::default();
        references.add_command(r#"cat "$WORK"/a.npy ${TMPDIR:-.}/b ${HOME}/c/$N /tmp/{x}.csv"#);
        references.add_command("cat /tmp/feats_${N}_%d.pt ~/.cache/{set}/vocab.json ~/.cache/$N");
        references.add_command("cat ~/{project}/model.pt");
        assert_eq!(joined(&references)[1], "~/c");
        assert_eq!(
            Vec::from_iter(references.patterns),
            ["$TMPDIR/b", "$WORK/a.npy", "/tmp/feats_*_*.pt", "~/.cache/*/vocab.json"]
        );
        assert_eq!(
            Vec::from_iter(references.vague_patterns),
            ["/tmp/*.csv", "~/*/model.pt", "~/.cache/*"]
        );
    }
}
