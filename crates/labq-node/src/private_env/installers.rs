//! Whether a command installs packages, as far as its words and the scripts that it starts tell.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use labq_store::snapshot;

const MAX_FILES: usize = 50;
const MAX_FILE_BYTES: u64 = 1 << 20;

/// How many words after a tool are searched for its verb, since options may stand between them.
const WORDS_TO_VERB: usize = 4;

const PIP_VERBS: [&str; 4] = ["install", "uninstall", "sync", "develop"];
const MANAGER_VERBS: [&str; 7] = ["run", "sync", "install", "add", "remove", "update", "venv"];

/// The package installers that a command may call.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Installers {
    /// Whether it calls pip, which installs into whichever Python is active.
    pub pip: bool,
    pub poetry: bool,
    /// Whether it calls uv or a similar tool, which keeps a virtual environment in the project.
    pub manager: bool,
}

impl Installers {
    pub fn any(self) -> bool {
        self != Self::default()
    }

    /// Finds the installers that any Python file in a copy of the code calls, since a run may
    /// import that file.
    pub fn in_modules(work: &Path) -> Self {
        let is_module = |path: &PathBuf| {
            path.extension().is_some_and(|extension| extension == "py")
                && !path.ends_with("setup.py")
        };
        let calls =
            snapshot::source_files(work).filter(is_module).filter_map(|path| commands_in(&path));
        Self::default().scan(calls.collect(), work)
    }

    /// Adds the installers that a command calls.
    pub fn with_command(self, argv: &[String], cwd: &Path) -> Self {
        self.scan(vec![argv.join(" ")], cwd)
    }

    /// Adds the installers that these texts call, and follows the scripts that they start.
    fn scan(self, mut texts: Vec<String>, cwd: &Path) -> Self {
        let mut found = self;
        let mut seen = HashSet::new();
        while let Some(text) = texts.pop() {
            let is_part = |c: char| c.is_alphanumeric() || "._-/".contains(c);
            let words: Vec<&str> = text.split(|c| !is_part(c)).filter(|w| !w.is_empty()).collect();
            for (at, word) in words.iter().enumerate() {
                found.record(word, &words[at + 1..words.len().min(at + 1 + WORDS_TO_VERB)]);
                if let Some(script) = script_behind(word, cwd)
                    && seen.len() < MAX_FILES
                    && seen.insert(script.clone())
                {
                    texts.extend(commands_in(&script));
                }
            }
        }
        found
    }

    /// Records an installer if `word` names one and a verb of it is among the `next` words.
    fn record(&mut self, word: &str, next: &[&str]) {
        let has_verb = |verbs: &[&str]| next.iter().any(|word| verbs.contains(word));
        let name = word.rsplit('/').next().unwrap_or(word);
        match name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
            "pip" | "setup.py" => self.pip |= has_verb(&PIP_VERBS),
            "poetry" => self.poetry |= has_verb(&MANAGER_VERBS),
            "uv" | "pdm" | "pipenv" | "rye" | "hatch" => self.manager |= has_verb(&MANAGER_VERBS),
            _ => {}
        }
    }
}

/// Returns the script in the copy that a word of a command may start.
fn script_behind(word: &str, cwd: &Path) -> Option<PathBuf> {
    let name = match word {
        "make" => "Makefile",
        "just" => "justfile",
        _ => word,
    };
    let is_script = Path::new(name).extension().map_or_else(
        || name != word || name.contains('/'),
        |extension| ["sh", "bash", "py"].iter().any(|known| extension == *known),
    );
    // `$HERE/train.sh` is most likely the copy's too.
    let inside = Path::new(name).strip_prefix(cwd).unwrap_or(name.trim_start_matches('/').as_ref());
    let path = cwd.join(inside);
    let is_small =
        || path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_FILE_BYTES);
    (is_script && is_small()).then_some(path)
}

/// Returns the lines of a script that may start a program. Much Python code only advises the user
/// to `pip install`.
fn commands_in(script: &Path) -> Option<String> {
    let text = std::fs::read_to_string(script).ok()?;
    let has_argument_list =
        ["\"pip\",", "'pip',", "\"uv\",", "'uv',"].iter().any(|word| text.contains(word));
    let is_all_commands =
        has_argument_list || script.extension().is_none_or(|extension| extension != "py");
    let may_start = |line: &&str| {
        let is_call = line.contains("system(") || line.contains("subprocess.");
        line.starts_with("#!")
            || (!line.trim_start().starts_with('#') && (is_all_commands || is_call))
    };
    Some(text.lines().filter(may_start).collect::<Vec<_>>().join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_installer_is_found_in_the_scripts_of_a_command_and_not_in_advice() {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("Makefile", "all:\n\tsh outer.sh"),
            ("outer.sh", "# poetry run\nuv --quiet run x; sh outer.sh"),
            ("advice.py", "raise ImportError('pip install numpy')"),
            ("call.py", "check_call([\n sys.executable, '-m',\n 'pip',\n 'install', 'x'])"),
        ] {
            std::fs::write(folder.path().join(name), text).unwrap();
        }
        let find = |command: &str| {
            Installers::default().with_command(&[command.to_owned()], folder.path())
        };
        assert_eq!(find("make"), Installers { manager: true, ..Installers::default() });
        assert!(find("python call.py").pip && find(".venv/bin/pip3.12 -q install .").pip);
        assert!(!find("python advice.py").any() && !find("pip freeze").any());
    }
}
