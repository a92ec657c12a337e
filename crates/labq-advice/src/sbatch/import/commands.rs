//! Imports a script's commands. Lines that only set up the environment move to `env`, where labq
//! can try them before anything is queued. All else stays as it was written.

use std::collections::HashMap;
use std::ops::Range;

use labq_core::UserError;
use labq_core::text::single_quoted;

use super::{Draft, ScriptLocation};
use crate::sbatch::request::SbatchRequest;
use crate::sbatch::shell::{Command, Terminator};
use crate::sbatch::{ParsedScript, is_for_a_shell, shebang, shown};

/// Sets the command and the environment of `draft` from the script's commands.
pub fn import(
    parsed: &ParsedScript<'_>,
    location: ScriptLocation<'_>,
    draft: &mut Draft,
) -> Result<(), UserError> {
    let text = parsed.text;
    let mut lines = Vec::new();
    if !location.folder.is_empty() {
        lines.push(format!("cd {} || exit", single_quoted(location.folder)));
    }
    let body = if is_for_a_shell(text) && !shebang(text).contains("zsh") {
        if let Some([flags]) = pattern!(r" -([eux]+)\b").groups(&shebang(text).replace('l', "")) {
            lines.push(format!("set -{flags}"));
        }
        let mut extractor = SetupExtractor::new(parsed, location, draft);
        for command in &parsed.shell.commands {
            extractor.visit(command);
        }
        extractor.finish()
    } else {
        let up = if location.script.starts_with('/') {
            0
        } else {
            location.folder.split_terminator('/').count()
        };
        let path = single_quoted(&("../".repeat(up) + location.script));
        draft.cautions.push("the script is not for bash, so the job runs the file itself".into());
        format!("{} {path}", shebang(text))
    };
    if body.lines().all(|line| line.trim().is_empty() || line.trim().starts_with('#')) {
        let help = "import a script that runs a program";
        return Err(UserError::new("the script has no command for a job to run", help));
    }
    lines.extend(task_layout(parsed.request()));
    lines.extend(replace_slurm_variables(parsed, &body, draft));
    lines.push(body);
    let command = draft.escaped(&lines.join("\n"));
    let end = if command.contains('\n') { "\n" } else { "" };
    draft.job.set_code("command", &format!("{command}{end}"));
    Ok(())
}

/// Returns the lines that give `srun` and `mpirun` the tasks of a script for several nodes. labq asks
/// Slurm for one task on each node, with all of that node's cores.
fn task_layout(request: &SbatchRequest) -> Vec<String> {
    let (nodes, tasks, per_node) =
        (request.node_count(), request.tasks(), request.tasks_per_node());
    if nodes < 2 {
        return Vec::new();
    }
    let mut lines = vec![format!("export SLURM_NTASKS={tasks} SLURM_NPROCS={tasks}")];
    if per_node > 1 {
        let cpus = cpus_per_task(request);
        lines.extend([
            format!("export SLURM_NTASKS_PER_NODE={per_node} SLURM_TASKS_PER_NODE='{per_node}(x{nodes})'"),
            format!("export SLURM_CPUS_PER_TASK={cpus} SRUN_CPUS_PER_TASK={cpus} OMP_NUM_THREADS={cpus}"),
            "unset SLURM_TRES_PER_TASK".to_owned(),
        ]);
    }
    lines
}

/// Returns what `$SLURM_CPUS_PER_TASK` becomes. On one node, a run is one task with all the cores.
fn cpus_per_task(request: &SbatchRequest) -> String {
    match (request.node_count(), request.tasks_per_node()) {
        (2.., tasks @ 2..) => (request.cpus() / tasks).max(1).to_string(),
        _ => "{cpus}".to_owned(),
    }
}

/// Replaces those of Slurm's variables that a run would lack, or see with other values. Returns the
/// lines that must run before the commands.
fn replace_slurm_variables(
    parsed: &ParsedScript<'_>,
    body: &str,
    draft: &mut Draft,
) -> Vec<String> {
    let request = parsed.request();
    let code = if is_for_a_shell(parsed.text) { body } else { parsed.text };
    let mut found: Vec<&str> = pattern!(r"SLURM_\w+").matches(code).map(|m| m.as_str()).collect();
    found.sort_unstable();
    found.dedup();
    let mut lines = Vec::new();
    let mut others = Vec::new();
    for name in found {
        match name {
            "SLURM_CPUS_PER_TASK" => draft.vars.set(name, cpus_per_task(request)),
            "SLURM_CPUS_ON_NODE" => draft.vars.set(name, "{cpus}"),
            "SLURM_GPUS_ON_NODE" => draft.vars.set(name, "{gpus}"),
            "SLURM_JOB_NAME" if request.has("job-name") => {
                draft.vars.set(name, draft.escaped(request.value("job-name").unwrap_or_default()));
            }
            "SLURM_SUBMIT_DIR" => lines.push("export SLURM_SUBMIT_DIR=$PWD".to_owned()),
            // If this were empty, `rm -r $SLURM_TMPDIR/*` would start at the root. Each run gets
            // its own folder, since runs may share a Slurm job.
            "SLURM_TMPDIR" => lines.extend([
                "export SLURM_TMPDIR=$(mktemp -d \"${SLURM_TMPDIR:-${TMPDIR:-/tmp}}/run.XXXXXX\")"
                    .to_owned(),
                "trap \"rm -rf '${SLURM_TMPDIR:?}'\" EXIT".to_owned(),
            ]),
            "SLURM_ARRAY_TASK_ID"
            | "SLURM_ARRAY_TASK_COUNT"
            | "SLURM_ARRAY_TASK_MIN"
            | "SLURM_ARRAY_TASK_MAX" => {}
            // A run that spans nodes has a Slurm job's nodes to itself.
            _ if request.node_count() > 1
                && pattern!(r"NODE|TASKS|PROC|LOCALID").is_match(name) => {}
            _ => others.push(format!("${name}")),
        }
    }
    if !others.is_empty() {
        draft.left_out.push(format!(
            "{}: off a cluster there is none, and on one it describes a Slurm job that runs may \
             share; $LABQ_RUN names a run, and {{out}} is its own folder",
            labq_core::text::first_few(others, 6)
        ));
    }
    lines
}

/// Goes through the commands in order, and takes out those that `env` can stand for.
struct SetupExtractor<'a, 'b> {
    parsed: &'a ParsedScript<'a>,
    location: ScriptLocation<'a>,
    draft: &'b mut Draft,
    /// How often the script sets each variable.
    assigned: HashMap<&'a str, usize>,
    /// The commands that move to `env`.
    setup: Vec<&'a Command>,
    /// The spans of the script that the job's command leaves out.
    removed: Vec<Range<usize>>,
    /// Whether a command that may depend on the order has stayed, so nothing can move ahead of it.
    is_order_fixed: bool,
    has_changed_folder: bool,
    /// Whether the previous command ended in an operator such as `&&` or `|`.
    follows_operator: bool,
}

impl<'a, 'b> SetupExtractor<'a, 'b> {
    fn new(
        parsed: &'a ParsedScript<'a>,
        location: ScriptLocation<'a>,
        draft: &'b mut Draft,
    ) -> Self {
        let mut assigned = HashMap::new();
        for (name, _) in parsed.shell.commands.iter().flat_map(Command::assignments) {
            *assigned.entry(name).or_default() += 1;
        }
        Self {
            parsed,
            location,
            draft,
            assigned,
            setup: Vec::new(),
            removed: Vec::new(),
            is_order_fixed: false,
            has_changed_folder: false,
            follows_operator: false,
        }
    }

    fn written(&self, command: &Command) -> &'a str {
        &self.parsed.text[command.span.clone()]
    }

    /// Moves a command out of the script if it can, and otherwise keeps it.
    fn visit(&mut self, command: &'a Command) {
        let has_operator = command.terminator != Terminator::Plain;
        let is_joined = self.follows_operator || has_operator;
        self.follows_operator = has_operator;
        let is_movable = !is_joined && !command.is_nested && self.has_own_line(command);
        let is_moved = is_movable
            && (self.move_secret(command)
                || (!self.is_order_fixed
                    && (self.is_cd_to_submit_folder(command)
                        || self.move_setup(command)
                        || self.move_export(command))));
        if is_moved {
            let rest = &self.parsed.text[command.span.end..];
            let end = command.span.end + rest.find('\n').map_or(rest.len(), |at| at + 1);
            self.removed.push(self.line_start(command)..end);
        } else {
            self.keep(command);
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
            && !self.written(command).contains("<<")
    }

    /// Keeps a command in the script, and notes how it affects the job and the later commands.
    fn keep(&mut self, command: &'a Command) {
        let program = command.program();
        self.draft.cautions.extend(caution(command, self.written(command)));
        if program == "srun" && self.parsed.request().node_count() == 1 {
            self.drop_srun(command);
        }
        self.has_changed_folder |= ["cd", "pushd"].contains(&program);
        let harmless =
            pattern!(r"^(|echo|printf|date|hostname|nvidia-smi|pwd|set|cd|mkdir|export|ulimit)$");
        self.is_order_fixed |= !harmless.is_match(program)
            || command.is_nested
            || command.assignments().any(|(name, _)| affects_setup(name));
    }

    /// Returns whether the command is a `cd` to the submit folder. A run starts in its own copy of
    /// that folder anyway.
    fn is_cd_to_submit_folder(&self, command: &Command) -> bool {
        let folder = command.argument().trim_end_matches('/');
        let is_here = pattern!(r"^\$\{?SLURM_SUBMIT_DIR\}?$").is_match(folder)
            || self.location.spellings.iter().any(|spelling| spelling == folder);
        command.program() == "cd" && is_here && !self.has_changed_folder
    }

    /// Removes `srun` from a command, or adds a caution if it must stay. For one task it adds
    /// nothing, and without it the job runs off a cluster too.
    fn drop_srun(&mut self, command: &Command) {
        let harmless = pattern!(
            r"(?x)^( -u | -l | --unbuffered | --label | -[nN]1 | -c[0-9$].* | --(ntasks|nodes)=1
            | --(cpus-per-task|cpu[-_]bind|kill-on-bad-exit)=.* )$"
        );
        let call = command.call();
        let program = call.iter().skip(1).find(|word| !harmless.is_match(&word.text));
        match call.first().zip(program) {
            Some((srun, program))
                if !program.text.starts_with('-') && self.parsed.request().tasks() == 1 =>
            {
                self.removed.push(srun.span.start..program.span.start);
            }
            _ => self.draft.cautions.push(format!(
                "{} stays, so the job needs Slurm, and srun has only one task to start",
                shown(self.written(command))
            )),
        }
    }

    /// Returns whether the command does the same when it runs before the run starts, in the
    /// project's root.
    fn can_run_early(&self, command: &Command) -> bool {
        let own = command.assignments().next().map(|(name, _)| name);
        pattern!(r"\$\{?\w+").matches(self.written(command)).all(|variable| {
            let name = variable.as_str().trim_start_matches(['$', '{']);
            let is_moved = || self.setup.iter().any(|c| c.assignments().any(|(n, _)| n == name));
            !name.starts_with("SLURM_")
                && !name.starts_with(|first: char| first.is_ascii_digit())
                && (!self.assigned.contains_key(name) || own == Some(name) || is_moved())
        })
    }

    /// Moves a command that sets up the environment to `env`, and returns whether it did.
    fn move_setup(&mut self, command: &'a Command) -> bool {
        let is_setup = match command.program() {
            "module" | "ml" => true,
            "source" | "." => {
                pattern!(r"(activate|conda\.sh|mamba\.sh|bashrc|profile|modules\.sh|lmod\.sh)$")
                    .is_match(command.argument())
                    && ((!self.has_changed_folder && self.location.folder.is_empty())
                        || pattern!(r"^([/~$]|activate$)").is_match(command.argument()))
            }
            "eval" => pattern!(r"shell[. ].*hook").is_match(self.written(command)),
            "export" => {
                command.assignments().next().is_some_and(|(name, _)| affects_setup(name))
                    && !pattern!(r"(?i)pwd").is_match(self.written(command))
            }
            _ => command.is_conda() && ["activate", "deactivate"].contains(&command.argument()),
        };
        let is_moved = is_setup && self.setup.len() < 200 && self.can_run_early(command);
        if is_moved {
            self.setup.push(command);
        }
        is_moved
    }

    /// Moves an export of a fixed value to the job's variables, and returns whether it did.
    fn move_export(&mut self, command: &Command) -> bool {
        let Some((name, value)) = single_export(command) else { return false };
        let written = self.written(command);
        let value = match value {
            _ if self.assigned.get(name) != Some(&1) || affects_setup(name) => return false,
            "$SLURM_CPUS_PER_TASK" | "${SLURM_CPUS_PER_TASK}" if !written.contains('\'') => {
                cpus_per_task(self.parsed.request())
            }
            _ if written.contains(['$', '`', '~', '\\', '(', '>', '<']) => return false,
            _ => self.draft.escaped(value),
        };
        self.draft.set_variable(name, &value);
        true
    }

    /// Moves an export of a secret to the job's `secrets`, and returns whether it did.
    fn move_secret(&mut self, command: &Command) -> bool {
        let secret = single_export(command).filter(|(name, value)| is_secret(name, value));
        let Some((name, value)) = secret else { return false };
        self.draft.set_variable(name, value);
        true
    }

    /// Fills in `env`, and returns what is left of the commands.
    fn finish(mut self) -> String {
        let mut setup = &self.setup[..];
        let mut modules = Vec::new();
        while let [first, rest @ ..] = setup
            && first.program() == "module"
            && ["load", "add"].contains(&first.argument())
            && !self.written(first).contains(['$', '>', '`'])
            && !first.arguments().any(|word| word.starts_with('-'))
        {
            modules.extend(first.arguments().skip(1));
            setup = rest;
        }
        let activation = setup.last().and_then(|last| activation(last));
        let lines = setup[..setup.len() - usize::from(activation.is_some())].iter();
        let lines: Vec<&str> = lines.map(|command| self.written(command)).collect();
        for (key, list) in [("modules", modules), ("activate", lines)] {
            if !list.is_empty() {
                self.draft.env.set(key, list);
            }
        }
        if let Some((key, name)) = activation {
            self.draft.env.set(key, name);
        }

        let ParsedScript { text, directives, shell, .. } = self.parsed;
        let late = shell.comments.iter().filter(|at| text[(*at).clone()].starts_with("#SBATCH"));
        self.removed.extend(late.cloned());
        self.removed.sort_by_key(|span| span.start);
        let mut body = String::new();
        let mut taken = directives.end;
        for span in self.removed.iter().filter(|span| span.end > directives.end) {
            body += &text[taken..span.start.max(taken)];
            taken = taken.max(span.end);
        }
        (body + &text[taken..]).trim().to_owned()
    }
}

/// Returns a caution for a command that stays, if it will not do what it did under sbatch.
fn caution(command: &Command, written: &str) -> Option<String> {
    if command.assignments().any(|(name, value)| is_secret(name, value)) {
        return Some("a secret stays in the command; remove it, and name it in `secrets`".into());
    }
    let has_arguments = pattern!(r"\$\{?[1-9@]").is_match(written) && !written.contains('\'');
    let why = match (command.program(), command.argument()) {
        ("cd", folder) if folder.starts_with(['/', '~', '$']) && !folder.contains("SLURM_") => {
            "leaves the run's copy of the code, so labq records neither code nor files"
        }
        _ if pattern!(r#"(^|[\s="'])\.\.(/|\s|$)"#).is_match(written) => {
            "reaches above the project, which is empty in a run's copy; declare it as [data.NAME]"
        }
        ("module" | "ml", _) | ("conda" | "mamba" | "micromamba", "activate") => {
            "stays in the command, where it may not be defined; move it to `env` by hand"
        }
        ("sbatch", _) | ("scontrol", "requeue") => "bypasses labq; see `after` and `resume`",
        _ if has_arguments && !command.is_in_function => {
            "reads the script's arguments, and a job has none; write {NAME} for a parameter"
        }
        _ => return None,
    };
    Some(format!("{} {why}", shown(written)))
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
