//! Finds the paths that a script names, by following its variables and its changes of folder.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{ProjectFiles, ScriptLocation};
use crate::sbatch::shell::{self, Command, Shell};
use crate::sbatch::{ParsedScript, is_for_bash};

/// Stands for the project's root in a path that is being worked out. No script has this character.
const ROOT: &str = "\0";
/// Limits that keep the work small, whatever a script holds.
const MOST_PATHS: usize = 2000;
const MOST_FILES: usize = 30;
const LONGEST_VALUE: usize = 4096;

/// What a script names, along with the shell scripts that it starts.
#[derive(Debug, Default)]
pub struct Named {
    /// The paths in the project, from its root. A `*` stands for what is not known.
    pub paths: BTreeSet<String>,
    /// The folder of `--chdir`. If it is in the project, it is relative to the submit folder.
    pub chdir: Option<String>,
    /// The starts of the script's commands that change to a folder outside a run's copy.
    pub leaving: HashSet<usize>,
    /// The starts of those that name a relative path above the project.
    pub above: HashSet<usize>,
    /// Slurm's variables that the script reads, or a file that it names.
    pub slurm_variables: BTreeSet<String>,
    /// Those of them that such a file reads.
    pub in_other_files: BTreeSet<String>,
    /// Whether a shell script that it starts loads modules.
    pub has_inner_modules: bool,
    /// The name that Slurm gives the job.
    pub job_name: String,
}

/// Returns the names of Slurm's variables in a program's text, outside lines of comment.
pub fn slurm_variables(text: &str) -> impl Iterator<Item = &str> {
    let code = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let code = code.map(|line| line.split(" # ").next().unwrap_or(line));
    code.flat_map(|line| pattern!(r"\bSLURM_[A-Z_]*[A-Z]\b").matches(line)).map(|it| it.as_str())
}

pub fn named(
    parsed: &ParsedScript<'_>,
    location: ScriptLocation<'_>,
    files: &dyn ProjectFiles,
) -> Named {
    let submit_folder = format!("{ROOT}/{}", location.folder);
    let mut walk = Walk {
        location,
        files,
        folder: Some(location.folder.to_owned()),
        values: HashMap::from([("SLURM_SUBMIT_DIR".to_owned(), submit_folder)]),
        opened: HashSet::from([location.script.to_owned()]),
        named: Named::default(),
    };
    if let Some(chdir) = parsed.request().value("chdir") {
        let inside = walk.respelled(chdir);
        let below = inside.strip_prefix(&format!("{ROOT}/{}", location.folder));
        walk.named.chdir = Some(below.map_or(chdir.to_owned(), |rest| format!(".{rest}")));
        walk.named.chdir.take_if(|folder| [".", "./"].contains(&folder.as_str()));
        walk.folder = walk.resolve(&inside);
        walk.named.paths.extend(walk.folder.clone().filter(|folder| !folder.is_empty()));
    }
    let needs_itself = !is_for_bash(parsed.text)
        || parsed.expansions().any(|(name, _)| ["0", "BASH_SOURCE"].contains(&name));
    if needs_itself && !location.script.starts_with('/') {
        walk.named.paths.insert(location.script.to_owned());
    }
    walk.script(&parsed.shell, true);

    let mut named = walk.named;
    named.slurm_variables.extend(slurm_variables(parsed.text).map(str::to_owned));
    named.slurm_variables.extend(named.in_other_files.iter().cloned());
    let file_name = location.script.rsplit('/').next().unwrap_or_default();
    named.job_name = parsed.request().value("job-name").unwrap_or(file_name).to_owned();
    named
}

/// The state of a walk through the commands, in the order in which they are written.
struct Walk<'a> {
    location: ScriptLocation<'a>,
    files: &'a dyn ProjectFiles,
    /// The working folder from the project's root, unless it is elsewhere or not known.
    folder: Option<String>,
    values: HashMap<String, String>,
    opened: HashSet<String>,
    named: Named,
}

impl Walk<'_> {
    fn script(&mut self, shell: &Shell, is_own: bool) {
        let mut earlier_folder = self.folder.clone();
        // These are the variables of the loops over relative paths.
        let mut over_relative_paths = HashSet::new();
        // A change of folder in a subshell or a branch is taken to end with it.
        let mut outer_folder: Option<Option<String>> = None;
        for command in &shell.commands {
            if command.is_nested {
                outer_folder.get_or_insert_with(|| self.folder.clone());
            } else if let Some(folder) = outer_folder.take() {
                self.folder = folder;
            }
            for (name, value) in command.assignments() {
                let value = self.expand(value);
                self.values.insert(name.to_owned(), value);
            }
            let is_above = self.note_paths(command);
            let mut is_leaving = false;
            match (command.program(), command.argument()) {
                ("popd", _) | ("cd", "-") => std::mem::swap(&mut self.folder, &mut earlier_folder),
                ("cd" | "pushd", written) => {
                    let target = if written.is_empty() { "~".into() } else { self.expand(written) };
                    let [variable] = pattern!(r"^\$\{?(\w+)").groups(written).unwrap_or_default();
                    is_leaving = target.starts_with(['/', '~', '*'])
                        && !["0", "BASH_SOURCE"].contains(&variable)
                        && !over_relative_paths.contains(variable);
                    let folder = self.resolve(&self.respelled(&target));
                    earlier_folder = std::mem::replace(&mut self.folder, folder);
                }
                ("for", variable) => {
                    self.values.remove(variable);
                    let mut items = command.arguments().map(|item| self.expand(item));
                    if !items.any(|item| item.starts_with(['/', '~']) || item.starts_with("*/")) {
                        over_relative_paths.insert(variable);
                    }
                }
                _ => {}
            }
            if is_own {
                self.named.above.extend(is_above.then_some(command.span.start));
                self.named.leaving.extend(is_leaving.then_some(command.span.start));
            } else {
                self.named.has_inner_modules |= command.is_module();
            }
        }
    }

    /// Notes the paths in a command, and returns whether one of them lies above the project.
    fn note_paths(&mut self, command: &Command) -> bool {
        let prints = ["echo", "printf"].contains(&command.program());
        let is_setup = command.is_module() || (command.is_conda() && !command.is_work);
        let mut is_above = false;
        let mut is_written_to = false;
        for word in command.texts() {
            let follows_arrow = std::mem::replace(&mut is_written_to, word.ends_with('>'));
            let is_redirected = follows_arrow || pattern!(r"^[0-9&]?>").is_match(word);
            if is_setup || (prints && !is_redirected && !word.contains("$(") && !word.contains('`'))
            {
                continue;
            }
            let expanded = self.expand(word);
            let is_gap = |c: char| c.is_whitespace() || "=:,;|<>()\"'`".contains(c);
            for token in expanded.split(is_gap).chain([expanded.as_str()]) {
                let path = self.resolve(token);
                is_above |= path.is_none()
                    && self.folder.is_some()
                    && token.contains("..")
                    && !token.starts_with(['/', '~', '*']);
                // A change of folder may have been in a branch or a subshell, or hard to follow.
                let from_start = resolve(Some(self.location.folder), token);
                for path in path.into_iter().chain(from_start) {
                    // A run writes a file of its own, and needs only the folder for it.
                    let path = match (is_redirected, path.rsplit_once('/')) {
                        (false, _) => &path,
                        (true, parts) => parts.map_or("", |(folder, _)| folder),
                    };
                    let is_start = ["", self.location.folder].contains(&path);
                    if !is_start && !token.is_empty() && self.named.paths.len() < MOST_PATHS {
                        self.named.paths.insert(path.to_owned());
                        self.open(path, command);
                    }
                }
            }
        }
        is_above
    }

    /// Reads a program that the script names. A shell script is walked through too.
    fn open(&mut self, path: &str, command: &Command) {
        let is_shell = command.is_source() || pattern!(r"\.(ba)?sh$").is_match(path);
        let is_program = is_shell || pattern!(r"\.(py|[Rr]|jl|m|pl)$").is_match(path);
        if !is_program || self.opened.len() > MOST_FILES || self.opened.contains(path) {
            return;
        }
        let Some(text) = self.files.text(path).filter(|_| !path.ends_with("/activate")) else {
            return;
        };
        self.opened.insert(path.to_owned());
        self.named.in_other_files.extend(slurm_variables(&text).map(str::to_owned));
        if is_shell {
            let folder = self.folder.clone();
            self.script(&shell::read(&text), false);
            if !command.is_source() {
                self.folder = folder;
            }
        }
    }

    /// Fills in the variables of a word. One whose value is not known becomes `*`.
    fn expand(&self, word: &str) -> String {
        let variable = pattern!(r"\$\(pwd\)|`pwd`|\$\w+|\$\{[^{}]*\}|\{[^{}]*(,|\.\.)[^{}]*\}|\?");
        let mut result = String::new();
        let mut taken = 0;
        for found in variable.matches(word).take(100) {
            let [name, fallback] = pattern!(r"^\$\{?(\w+)(?:\}?$|:?[-=](.*)\}$)")
                .groups(found.as_str())
                .unwrap_or(if found.as_str().contains("pwd") { ["PWD", ""] } else { ["", ""] });
            let value = match (name, self.values.get(name), &self.folder) {
                ("PWD", _, Some(folder)) => format!("{ROOT}/{folder}"),
                ("HOME", ..) => "~".to_owned(),
                (_, Some(value), _) => value.clone(),
                // Neither of these is outside the run's own folders.
                ("SLURM_TMPDIR" | "TMPDIR", ..) => format!("{ROOT}/.labq/tmp"),
                _ if !fallback.is_empty() => self.expand(fallback),
                _ => "*".to_owned(),
            };
            result.extend([&word[taken..found.start()], &value]);
            taken = found.end();
        }
        result += &word[taken..];
        if result.len() > LONGEST_VALUE { "*".to_owned() } else { result }
    }

    /// Writes a path from [`ROOT`], if it starts with the submit folder's name in full.
    fn respelled(&self, path: &str) -> String {
        let inside = self.location.spellings.iter().find_map(|spelling| {
            let rest = path.strip_prefix(spelling.as_str())?;
            (rest.is_empty() || rest.starts_with('/')).then_some(rest)
        });
        inside.map_or(path.to_owned(), |rest| format!("{ROOT}/{}{rest}", self.location.folder))
    }

    fn resolve(&self, path: &str) -> Option<String> {
        resolve(self.folder.as_deref(), path)
    }
}

/// Returns a path in `folder` from the project's root, or `None` if it is not in a run's copy.
fn resolve(folder: Option<&str>, path: &str) -> Option<String> {
    let (start, rest) = match path.strip_prefix(ROOT) {
        Some(rest) => ("", rest),
        None if pattern!(r"^([/~]|\*+(/|$))").is_match(path) => return None,
        None => (folder?, path),
    };
    let mut parts = Vec::new();
    for part in start.split('/').chain(rest.split('/')) {
        match part {
            "" | "." => {}
            ".." => parts.truncate(parts.len().checked_sub(1)?),
            _ => parts.push(part),
        }
    }
    Some(parts.join("/"))
}
