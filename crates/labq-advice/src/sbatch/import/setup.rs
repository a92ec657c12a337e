//! Moves the lines that only set up the environment to `env`, where labq can try them before
//! anything is queued.
//!
//! A run gets only the exported variables that those lines leave. So they stay in the command if the
//! rest of the script may need their shell's functions or its other variables.

use std::collections::{HashMap, HashSet};

use super::cautions::{inherited_variables, may_set_any_variable};
use super::paths::Named;
use super::variables::cpus_per_task;
use super::{Draft, ScriptLocation};
use crate::finding::Edit;
use crate::sbatch::shell::{Command, Terminator};
use crate::sbatch::status::stops_at_failure;
use crate::sbatch::{ParsedScript, shebang};

const MOST_LINES: usize = 200;

/// What is left of a script once its set-up has moved.
pub struct Remainder<'a> {
    pub kept: Vec<&'a Command>,
    /// The edits that take the moved lines out of the script.
    pub edits: Vec<Edit>,
}

/// Fills in the job's `env`, and returns what is left.
pub fn extract<'a>(
    parsed: &'a ParsedScript<'a>,
    location: ScriptLocation<'a>,
    named: &Named,
    draft: &mut Draft,
) -> Remainder<'a> {
    let attempt = |may_move_setup| {
        let mut extractor = Extractor::new(parsed, location, may_move_setup);
        extractor.has_changed_folder = named.chdir.is_some();
        extractor.visit_all();
        extractor
    };
    let mut extractor = attempt(true);
    match extractor.disarm_deactivations() {
        Some(edits) if !extractor.needs_startup_files() => extractor.edits.extend(edits),
        _ => extractor = attempt(false),
    }
    let remainder = extractor.finish(draft);
    // A job that has lines to run gets the variables of a login shell, as the script did.
    let has_lines = ["modules", "activate", "conda"].iter().any(|key| draft.env.has(key));
    if !has_lines && (named.has_inner_modules || needs_login(parsed)) {
        draft.env.set("activate", "true");
    }
    remainder
}

/// Returns whether the script may rely on what a login to the cluster sets up.
fn needs_login(parsed: &ParsedScript<'_>) -> bool {
    let mut commands = parsed.shell.commands.iter();
    pattern!(r" (-[a-z]*l|--login)").is_match(shebang(parsed.text))
        || may_set_any_variable(parsed)
        || !inherited_variables(parsed).is_empty()
        || parsed.expansions().any(|(name, _)| ["SCRATCH", "WORK", "PROJECT"].contains(&name))
        || commands.any(|it| it.is_conda() || it.argument() == "activate")
}

/// Goes through the commands in order, and takes out those that `env` can stand for.
struct Extractor<'a> {
    parsed: &'a ParsedScript<'a>,
    location: ScriptLocation<'a>,
    may_move_setup: bool,
    /// How often the script sets each variable.
    assigned: HashMap<&'a str, usize>,
    /// The variables that the kept commands have read so far.
    read: HashSet<&'a str>,
    /// The commands that move to `env`.
    setup: Vec<&'a Command>,
    /// The exports that move to `vars` or `secrets`. A value of `None` is the number of cores.
    exports: Vec<(&'a str, Option<&'a str>)>,
    kept: Vec<&'a Command>,
    edits: Vec<Edit>,
    /// Whether a command that may depend on the order has stayed, so nothing can move ahead of it.
    is_order_fixed: bool,
    has_changed_folder: bool,
}

impl<'a> Extractor<'a> {
    fn new(
        parsed: &'a ParsedScript<'a>,
        location: ScriptLocation<'a>,
        may_move_setup: bool,
    ) -> Self {
        let mut assigned = HashMap::new();
        for (name, _) in parsed.shell.commands.iter().flat_map(Command::assignments) {
            *assigned.entry(name).or_default() += 1;
        }
        Self {
            parsed,
            location,
            may_move_setup,
            assigned,
            read: HashSet::new(),
            setup: Vec::new(),
            exports: Vec::new(),
            kept: Vec::new(),
            edits: Vec::new(),
            is_order_fixed: false,
            has_changed_folder: false,
        }
    }

    /// Moves each command out of the script if it can, and otherwise keeps it.
    fn visit_all(&mut self) {
        let ParsedScript { text, shell, .. } = self.parsed;
        let mut follows_operator = false;
        for (position, command) in shell.commands.iter().enumerate() {
            let has_operator = command.terminator != Terminator::Plain;
            let is_joined = std::mem::replace(&mut follows_operator, has_operator) || has_operator;
            let later = &shell.commands[position + 1..];
            let is_checked = later.first().is_some_and(|it| self.parsed.written(it).contains("$?"));
            let is_movable =
                !is_joined && !is_checked && !command.is_nested && self.has_own_line(command);
            let is_moved = is_movable
                && (self.move_secret(command)
                    || (!self.is_order_fixed
                        && (self.is_cd_to_submit_folder(command)
                            || self.move_setup(position, later)
                            || self.move_export(command))));
            if is_moved {
                let rest = &text[command.span.end..];
                let end = command.span.end + rest.find('\n').map_or(rest.len(), |at| at + 1);
                self.edits.push(Edit { span: self.line_start(command)..end, text: String::new() });
            } else {
                self.keep(command);
            }
        }
    }

    fn line_start(&self, command: &Command) -> usize {
        self.parsed.text[..command.span.start].trim_end_matches([' ', '\t']).len()
    }

    fn has_own_line(&self, command: &Command) -> bool {
        let text = self.parsed.text;
        let before = &text[..self.line_start(command)];
        let after = &text[command.span.end..];
        (before.is_empty() || before.ends_with('\n'))
            && !after.trim_start_matches([' ', '\t']).starts_with(|next| !"#\n".contains(next))
            && !self.parsed.written(command).contains("<<")
    }

    fn variables_in(&self, command: &Command) -> impl Iterator<Item = &'a str> + use<'a> {
        let ParsedScript { text, shell, .. } = self.parsed;
        shell.expansions_in(&command.span).iter().map(|found| &text[found.name.clone()])
    }

    /// Keeps a command in the script, and notes how it affects the later ones.
    fn keep(&mut self, command: &'a Command) {
        self.has_changed_folder |= ["cd", "pushd"].contains(&command.program());
        self.is_order_fixed |= !self.ignores_setup(command)
            || command.is_nested
            || command.assignments().any(|(name, _)| affects_setup(name));
        self.read.extend(self.variables_in(command));
        self.kept.push(command);
    }

    /// Returns whether a command does the same whichever modules and environment are active.
    fn ignores_setup(&self, command: &Command) -> bool {
        let harmless =
            pattern!(r"^(|echo|printf|date|hostname|nvidia-smi|pwd|set|cd|mkdir|export|ulimit)$");
        let written = self.parsed.written(command);
        let mut substitutions = pattern!(r"\$\( *[\w./-]+|` *[\w./-]+[^`]*`").matches(written);
        (harmless.is_match(command.program()) || is_module_query(command))
            && substitutions
                .all(|it| pattern!(r"^\W+(date|hostname|pwd|whoami)").is_match(it.as_str()))
            && !self.variables_in(command).any(|name| affects_setup(name) || name == "VIRTUAL_ENV")
    }

    /// Returns whether the command is a `cd` to the submit folder. A run starts in its own copy of
    /// that folder anyway.
    fn is_cd_to_submit_folder(&self, command: &Command) -> bool {
        let folder = command.argument().trim_end_matches('/');
        let is_here = pattern!(r"^\$\{?SLURM_SUBMIT_DIR\}?$").is_match(folder)
            || self.location.spellings.iter().any(|spelling| spelling == folder);
        command.program() == "cd" && is_here && !self.has_changed_folder
    }

    /// Returns whether the command does the same when it runs before the run starts, in the
    /// project's root.
    fn can_run_early(&self, command: &Command) -> bool {
        let own = command.assignments().next().map(|(name, _)| name);
        let is_in_root = !self.has_changed_folder && self.location.folder.is_empty();
        let is_relative = |word: &str| {
            let is_path = word.starts_with('.')
                || (word.contains('/') && !command.is_module() && own.is_none())
                || (command.is_source() && word == command.argument() && word != "activate");
            is_path && !word.starts_with(['/', '~', '$'])
        };
        let is_known = |name: &str| {
            let is_moved = || self.setup.iter().any(|c| c.assignments().any(|(n, _)| n == name));
            pattern!(r"^[A-Za-z_]").is_match(name)
                && !pattern!(r"^(SLURM_|BASH_SOURCE)").is_match(name)
                && (!self.assigned.contains_key(name) || own == Some(name) || is_moved())
        };
        (is_in_root || !command.arguments().any(is_relative))
            && self.variables_in(command).all(is_known)
            && own.is_none_or(|name| !self.read.contains(name))
    }

    /// Moves a command that sets up the environment to `env`, and returns whether it did.
    fn move_setup(&mut self, position: usize, later: &[Command]) -> bool {
        let commands = &self.parsed.shell.commands;
        let command = &commands[position];
        let written = self.parsed.written(command);
        let is_setup = match command.assignments().next() {
            // A later module may set such a variable too, and must then win.
            Some((name, _)) if command.program() == "export" => {
                let may_be_replaced = pattern!(r"(^CC|^CXX|^FC|_HOME|_ROOT|PATH)$").is_match(name)
                    && later.iter().take(MOST_LINES).any(Command::is_module);
                (affects_setup(name) || may_be_replaced)
                    && !pattern!(r"(?i)pwd|\$\(|`").is_match(written)
            }
            // Under `set -e`, the first command in such a file that fails ends the script.
            _ if is_startup_file(command) => !stops_at_failure(self.parsed, &commands[..position]),
            _ => sets_up(command, written),
        };
        let is_moved = is_setup
            && self.may_move_setup
            && self.setup.len() < MOST_LINES
            && self.can_run_early(command);
        if is_moved {
            self.setup.push(command);
        }
        is_moved
    }

    /// Moves an export of a fixed value to the job's variables, and returns whether it did.
    fn move_export(&mut self, command: &'a Command) -> bool {
        let Some((name, value)) = single_export(command) else { return false };
        let written = self.parsed.written(command);
        let value = match value {
            _ if self.assigned.get(name) != Some(&1) || affects_setup(name) => return false,
            _ if self.read.contains(name) || name.starts_with("SLURM_") => return false,
            // The job's command sets these for its tasks, and the script's value must come after.
            _ if name.starts_with("SRUN_") => return false,
            "$SLURM_CPUS_PER_TASK" | "${SLURM_CPUS_PER_TASK}" if !written.contains('\'') => None,
            _ if written.contains(['$', '`', '~', '\\', '(', '>', '<']) => return false,
            _ => Some(value),
        };
        self.exports.push((name, value));
        true
    }

    /// Moves an export of a secret to the job's `secrets`, and returns whether it did.
    fn move_secret(&mut self, command: &'a Command) -> bool {
        let secret = single_export(command).filter(|(name, value)| is_secret(name, value));
        self.exports.extend(secret.map(|(name, value)| (name, Some(value))));
        secret.is_some()
    }

    /// Returns the edits that turn each deactivation at the script's end into a command that does
    /// nothing. Returns `None` if the script enters or leaves an environment before its end.
    fn disarm_deactivations(&self) -> Option<Vec<Edit>> {
        let activates = |command: &&Command| {
            command.argument().ends_with("activate") && (command.is_conda() || command.is_source())
        };
        let mut switches = self.kept.iter().map(|it| activates(it) || it.program() == "deactivate");
        let first = switches.position(|is_switch| is_switch).filter(|_| !self.setup.is_empty());
        let Some(first) = first else { return Some(Vec::new()) };
        let has_activated = self.setup.iter().any(activates);
        // A module is a function that runs inherit, and `source` needs none.
        let needs_function = |it: &&Command| it.is_conda() || it.program() == "deactivate";
        if !has_activated && !self.kept[first..].iter().any(needs_function) {
            return Some(Vec::new());
        }
        let mut edits = Vec::new();
        for command in &self.kept[first..] {
            let is_deactivation = [command.program(), command.argument()].contains(&"deactivate");
            if is_deactivation && has_activated && !command.is_nested {
                let start = command.span.start;
                edits.push(Edit { span: start..start, text: ": ".to_owned() });
            } else if !self.ignores_setup(command) && !tidies_up(command) {
                return None;
            }
        }
        Some(edits)
    }

    /// Returns whether the kept commands may use a function or a variable that a moved start-up file
    /// defines for its own shell alone.
    fn needs_startup_files(&self) -> bool {
        let may_be_function = |command: &&Command| {
            let known = pattern!(
                r"/|^(python[0-9.]*|torchrun|accelerate|Rscript|julia|srun|mpirun|(ba)?sh)$"
            );
            command.is_work
                && command.call().first().is_some_and(|word| !known.is_match(&word.text))
        };
        self.setup.iter().any(|command| is_startup_file(command))
            && (self.kept.iter().any(may_be_function)
                || self.kept.iter().any(|command| command.is_in_function)
                || self
                    .parsed
                    .expansions()
                    .any(|(name, found)| found.has_fallback && !name.starts_with("SLURM_"))
                || !inherited_variables(self.parsed).is_empty())
    }

    /// Fills in `env`, and returns what is left of the commands.
    fn finish(self, draft: &mut Draft) -> Remainder<'a> {
        for (name, value) in self.exports {
            let cpus = || cpus_per_task(self.parsed.request());
            draft.set_variable(name, &value.map_or_else(cpus, |value| draft.escaped(value)));
        }
        let mut setup = &self.setup[..];
        let mut modules = Vec::new();
        while let [first, rest @ ..] = setup
            && first.program() == "module"
            && ["load", "add"].contains(&first.argument())
            && !self.parsed.written(first).contains(['$', '>', '`'])
            && !first.arguments().any(|word| word.starts_with('-'))
        {
            modules.extend(first.arguments().skip(1).map(str::to_owned));
            setup = rest;
        }
        let activation = setup.last().and_then(|last| activation(last));
        // A start-up file often ends in a test that fails, which does not stop a script.
        let line = |command: &&Command| {
            let end = if is_startup_file(command) { " || true" } else { "" };
            format!("{}{end}", self.parsed.written(command))
        };
        let lines = setup[..setup.len() - usize::from(activation.is_some())].iter().map(line);
        for (key, list) in [("modules", modules), ("activate", lines.collect())] {
            if !list.is_empty() {
                draft.env.set(key, list);
            }
        }
        if let Some((key, name)) = activation {
            draft.env.set(key, name);
        }
        Remainder { kept: self.kept, edits: self.edits }
    }
}

/// Returns whether a command loads modules, or sets up or enters an environment.
fn sets_up(command: &Command, written: &str) -> bool {
    match command.program() {
        "module" | "ml" => !is_module_query(command),
        "source" | "." => pattern!(r"(activate|conda\.sh|mamba\.sh|modules\.sh|lmod\.sh)$")
            .is_match(command.argument()),
        "eval" => pattern!(r"shell[. ].*hook").is_match(written),
        _ => command.is_conda() && ["activate", "deactivate"].contains(&command.argument()),
    }
}

/// Returns whether a command is one of those that end a script, and need no environment.
fn tidies_up(command: &Command) -> bool {
    command.is_module() || ["exit", "cp", "mv", "rm", "rsync"].contains(&command.program())
}

/// Returns whether a command only prints something about modules.
fn is_module_query(command: &Command) -> bool {
    let queries = ["", "list", "li", "avail", "av", "show", "spider"];
    command.is_module() && queries.contains(&command.argument())
}

/// Returns whether a command reads a file such as `~/.bashrc`.
pub fn is_startup_file(command: &Command) -> bool {
    command.is_source() && pattern!(r"(bashrc|profile)$").is_match(command.argument())
}

/// Returns the name and the value, if the command does nothing but export one variable.
fn single_export(command: &Command) -> Option<(&str, &str)> {
    let is_one = command.words.len() == 2 && command.program() == "export";
    command.assignments().next().filter(|(name, _)| is_one && !name.ends_with('+'))
}

/// Returns whether modules and activation read or change this variable, so that its order among
/// them matters.
fn affects_setup(name: &str) -> bool {
    pattern!(r"^(|PYTHON|LD_LIBRARY_|LIBRARY_|MODULE|C)PATH$|^(CONDA|MAMBA|LMOD)_").is_match(name)
}

/// Returns whether a variable looks like a secret that is written out.
pub fn is_secret(name: &str, value: &str) -> bool {
    pattern!(r"(?i)(^|_)(API_?KEY|ACCESS_KEY|TOKEN|SECRET|PASSWORD)$").is_match(name)
        // A small number, as in MAX_TOKEN=512, is not a secret.
        && value.parse::<u16>().is_err()
        && !value.is_empty()
        && !value.contains(['$', '`'])
}

/// Returns the key of `env`, and its value, that do what this activation does.
fn activation(command: &Command) -> Option<(&'static str, &str)> {
    match command.arguments().collect::<Vec<_>>()[..] {
        _ if command.texts().any(|word| word.contains("$(") || word.contains('`')) => None,
        ["activate", name] if command.is_conda() && !name.contains('$') => Some(("conda", name)),
        [script]
            if !pattern!(r"conda|forge|mamba").is_match(script)
                && ["source", "."].contains(&command.program()) =>
        {
            // `venv` takes a variable only as a whole part of its path.
            let is_plain = |part: &str| pattern!(r"^([^$]*|\$\w+|\$\{\w+\})$").is_match(part);
            let venv = script.strip_suffix("/bin/activate")?;
            script.split('/').all(is_plain).then_some(("venv", venv))
        }
        _ => None,
    }
}
