//! Carrying over the commands. Lines that only set up the environment move to `env`, where labq
//! can try them before anything is queued. All else stays as it was written.

use std::collections::HashMap;
use std::ops::Range;

use labq_core::UserError;
use labq_core::text::single_quoted;

use super::{Draft, ScriptLocation};
use crate::sbatch::shell::{Command, Terminator};
use crate::sbatch::{Reading, is_for_a_shell, shebang, shown};

pub fn carry(
    reading: &Reading<'_>,
    place: ScriptLocation<'_>,
    draft: &mut Draft,
) -> Result<(), UserError> {
    let text = reading.text;
    let mut lines = Vec::new();
    if !place.folder.is_empty() {
        lines.push(format!("cd {} || exit", single_quoted(place.folder)));
    }
    let body = if is_for_a_shell(text) && !shebang(text).contains("zsh") {
        if let Some([flags]) = pattern!(r" -([eux]+)\b").groups(&shebang(text).replace('l', "")) {
            lines.push(format!("set -{flags}"));
        }
        let mut mover = Mover::new(reading, place, draft);
        reading.shell.commands.iter().for_each(|command| mover.take(command));
        mover.finish()
    } else {
        let up = if place.script.starts_with('/') {
            0
        } else {
            place.folder.split_terminator('/').count()
        };
        let path = single_quoted(&("../".repeat(up) + place.script));
        draft.cautions.push("the script is not for bash, so the job runs the file itself".into());
        format!("{} {path}", shebang(text))
    };
    if body.lines().all(|line| line.trim().is_empty() || line.trim().starts_with('#')) {
        let help = "import a script that runs a program";
        return Err(UserError::new("the script has no command for a job to run", help));
    }
    lines.extend(stand_ins(reading, &body, draft));
    lines.push(body);
    let command = draft.escaped(&lines.join("\n"));
    let end = if command.contains('\n') { "\n" } else { "" };
    draft.job.set_code("command", &format!("{command}{end}"));
    Ok(())
}

/// Gives the commands those of Slurm's variables that a run would lack, or see otherwise.
fn stand_ins(reading: &Reading<'_>, body: &str, draft: &mut Draft) -> Vec<String> {
    let request = reading.request();
    let code = if is_for_a_shell(reading.text) { body } else { reading.text };
    let mut found: Vec<&str> = pattern!(r"SLURM_\w+").matches(code).map(|m| m.as_str()).collect();
    found.sort_unstable();
    found.dedup();
    let (mut lines, mut others) = (Vec::new(), Vec::new());
    for name in found {
        match name {
            "SLURM_CPUS_PER_TASK" | "SLURM_CPUS_ON_NODE" => draft.vars.set(name, "{cpus}"),
            "SLURM_GPUS_ON_NODE" => draft.vars.set(name, "{gpus}"),
            "SLURM_JOB_NAME" if request.has("job-name") => {
                draft.vars.set(name, draft.escaped(request.value("job-name").unwrap_or_default()));
            }
            "SLURM_SUBMIT_DIR" => lines.push("export SLURM_SUBMIT_DIR=$PWD".to_owned()),
            // Were it empty, `rm -r $SLURM_TMPDIR/*` would start at the root. Runs may share a job.
            "SLURM_TMPDIR" => lines.extend([
                "export SLURM_TMPDIR=$(mktemp -d \"${SLURM_TMPDIR:-${TMPDIR:-/tmp}}/run.XXXXXX\")"
                    .to_owned(),
                "trap \"rm -rf '${SLURM_TMPDIR:?}'\" EXIT".to_owned(),
            ]),
            "SLURM_ARRAY_TASK_ID"
            | "SLURM_ARRAY_TASK_COUNT"
            | "SLURM_ARRAY_TASK_MIN"
            | "SLURM_ARRAY_TASK_MAX" => {}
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
struct Mover<'a, 'b> {
    reading: &'a Reading<'a>,
    place: ScriptLocation<'a>,
    draft: &'b mut Draft,
    /// How often the script sets each variable.
    assigned: HashMap<&'a str, usize>,
    setup: Vec<&'a Command>,
    removed: Vec<Range<usize>>,
    /// Once a command may depend on the order, nothing more can move ahead of it.
    is_settled: bool,
    has_moved_away: bool,
    follows_link: bool,
}

impl<'a, 'b> Mover<'a, 'b> {
    fn new(reading: &'a Reading<'a>, place: ScriptLocation<'a>, draft: &'b mut Draft) -> Self {
        let mut assigned = HashMap::new();
        for (name, _) in reading.shell.commands.iter().flat_map(Command::assignments) {
            *assigned.entry(name).or_default() += 1;
        }
        let (setup, removed) = (Vec::new(), Vec::new());
        Self {
            reading,
            place,
            draft,
            assigned,
            setup,
            removed,
            is_settled: false,
            has_moved_away: false,
            follows_link: false,
        }
    }

    fn written(&self, command: &Command) -> &'a str {
        &self.reading.text[command.span.clone()]
    }

    fn take(&mut self, command: &'a Command) {
        let is_linked = command.ending != Terminator::Plain;
        let is_free = !std::mem::replace(&mut self.follows_link, is_linked) && !is_linked;
        let is_free = is_free && !command.is_nested && self.has_own_line(command);
        let is_moved = is_free
            && (self.keep_secret(command)
                || (!self.is_settled
                    && (self.goes_nowhere(command)
                        || self.move_setup(command)
                        || self.move_export(command))));
        if is_moved {
            let rest = &self.reading.text[command.span.end..];
            let end = command.span.end + rest.find('\n').map_or(rest.len(), |at| at + 1);
            self.removed.push(self.line_start(command)..end);
        } else {
            self.stay(command);
        }
    }

    fn line_start(&self, command: &Command) -> usize {
        self.reading.text[..command.span.start].trim_end_matches([' ', '\t']).len()
    }

    fn has_own_line(&self, command: &Command) -> bool {
        let text = self.reading.text;
        let (before, after) = (&text[..self.line_start(command)], &text[command.span.end..]);
        (before.is_empty() || before.ends_with('\n'))
            && !after.trim_start_matches([' ', '\t']).starts_with(|next| !"#\n".contains(next))
            && !self.written(command).contains("<<")
    }

    fn stay(&mut self, command: &'a Command) {
        let program = command.program();
        self.draft.cautions.extend(caution(command, self.written(command)));
        if program == "srun" {
            self.drop_srun(command);
        }
        self.has_moved_away |= ["cd", "pushd"].contains(&program);
        let is_idle =
            pattern!(r"^(|echo|printf|date|hostname|nvidia-smi|pwd|set|cd|mkdir|export|ulimit)$");
        self.is_settled |= !is_idle.is_match(program)
            || command.is_nested
            || command.assignments().any(|(name, _)| steers_setup(name));
    }

    /// A run starts in its own copy of the folder that this would go to.
    fn goes_nowhere(&self, command: &Command) -> bool {
        let folder = command.argument().trim_end_matches('/');
        let is_here = pattern!(r"^\$\{?SLURM_SUBMIT_DIR\}?$").is_match(folder)
            || self.place.spellings.iter().any(|spelling| spelling == folder);
        command.program() == "cd" && is_here && !self.has_moved_away
    }

    /// For one task it adds nothing, and without it the job runs off a cluster too.
    fn drop_srun(&mut self, command: &Command) {
        let is_idle = pattern!(
            r"(?x)^( -u | -l | --unbuffered | --label | -[nN]1 | -c[0-9$].* | --(ntasks|nodes)=1
            | --(cpus-per-task|cpu[-_]bind|kill-on-bad-exit)=.* )$"
        );
        let call = command.call();
        let program = call.iter().skip(1).find(|word| !is_idle.is_match(&word.text));
        match call.first().zip(program) {
            Some((srun, program))
                if !program.text.starts_with('-') && self.reading.request().tasks() == 1 =>
            {
                self.removed.push(srun.span.start..program.span.start);
            }
            _ => self.draft.cautions.push(format!(
                "{} stays, so the job needs Slurm, and srun has only one task to start",
                shown(self.written(command))
            )),
        }
    }

    /// Whether it gives the same before the run starts, in the project's root.
    fn stands_alone(&self, command: &Command) -> bool {
        let own = command.assignments().next().map(|(name, _)| name);
        pattern!(r"\$\{?\w+").matches(self.written(command)).all(|variable| {
            let name = variable.as_str().trim_start_matches(['$', '{']);
            let is_moved = || self.setup.iter().any(|c| c.assignments().any(|(n, _)| n == name));
            !name.starts_with("SLURM_")
                && !name.starts_with(|first: char| first.is_ascii_digit())
                && (!self.assigned.contains_key(name) || own == Some(name) || is_moved())
        })
    }

    fn move_setup(&mut self, command: &'a Command) -> bool {
        let is_setup = match command.program() {
            "module" | "ml" => true,
            "source" | "." => {
                pattern!(r"(activate|conda\.sh|mamba\.sh|bashrc|profile|modules\.sh|lmod\.sh)$")
                    .is_match(command.argument())
                    && ((!self.has_moved_away && self.place.folder.is_empty())
                        || pattern!(r"^([/~$]|activate$)").is_match(command.argument()))
            }
            "eval" => pattern!(r"shell[. ].*hook").is_match(self.written(command)),
            "export" => {
                command.assignments().next().is_some_and(|(name, _)| steers_setup(name))
                    && !pattern!(r"(?i)pwd").is_match(self.written(command))
            }
            _ => command.is_conda() && ["activate", "deactivate"].contains(&command.argument()),
        };
        let is_moved = is_setup && self.setup.len() < 200 && self.stands_alone(command);
        self.setup.extend(is_moved.then_some(command));
        is_moved
    }

    fn move_export(&mut self, command: &Command) -> bool {
        let Some((name, value)) = only_export(command) else { return false };
        let written = self.written(command);
        let value = match value {
            _ if self.assigned.get(name) != Some(&1) || steers_setup(name) => return false,
            "$SLURM_CPUS_PER_TASK" | "${SLURM_CPUS_PER_TASK}" if !written.contains('\'') => {
                "{cpus}".to_owned()
            }
            _ if written.contains(['$', '`', '~', '\\', '(', '>', '<']) => return false,
            _ => self.draft.escaped(value),
        };
        self.draft.set_variable(name, &value);
        true
    }

    fn keep_secret(&mut self, command: &Command) -> bool {
        let secret = only_export(command).filter(|(name, value)| is_secret(name, value));
        secret.inspect(|(name, value)| self.draft.set_variable(name, value)).is_some()
    }

    /// Fills in `env`, and gives what is left of the commands.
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
        let packages = setup.last().and_then(|last| packages(last));
        let lines = setup[..setup.len() - usize::from(packages.is_some())].iter();
        let lines: Vec<&str> = lines.map(|command| self.written(command)).collect();
        for (key, list) in [("modules", modules), ("activate", lines)] {
            if !list.is_empty() {
                self.draft.env.set(key, list);
            }
        }
        packages.into_iter().for_each(|(key, name)| self.draft.env.set(key, name));

        let Reading { text, directives, shell, .. } = self.reading;
        let late = shell.comments.iter().filter(|at| text[(*at).clone()].starts_with("#SBATCH"));
        self.removed.extend(late.cloned());
        self.removed.sort_by_key(|span| span.start);
        let (mut body, mut taken) = (String::new(), directives.end);
        for span in self.removed.iter().filter(|span| span.end > directives.end) {
            body += &text[taken..span.start.max(taken)];
            taken = taken.max(span.end);
        }
        (body + &text[taken..]).trim().to_owned()
    }
}

/// For a command that stays, and will not do what it did.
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

fn only_export(command: &Command) -> Option<(&str, &str)> {
    let is_one = command.words.len() == 2 && command.program() == "export";
    command.assignments().next().filter(|(name, _)| is_one && !name.ends_with('+'))
}

/// Modules and activation read or change these, so their order among them matters.
fn steers_setup(name: &str) -> bool {
    pattern!(r"^(|PYTHON|LD_LIBRARY_|LIBRARY_|MODULE|C)PATH$|^(CONDA|MAMBA|LMOD)_").is_match(name)
}

pub fn is_secret(name: &str, value: &str) -> bool {
    pattern!(r"(?i)(^|_)(API_?KEY|ACCESS_KEY|TOKEN|SECRET|PASSWORD)$").is_match(name)
        // As in MAX_TOKEN=512.
        && value.parse::<u16>().is_err()
        && !value.is_empty()
        && !value.contains(['$', '`'])
}

/// The key of `env` that does what this activation does.
fn packages(command: &Command) -> Option<(&'static str, &str)> {
    match command.arguments().collect::<Vec<_>>()[..] {
        _ if command.texts().any(|word| word.contains("$(") || word.contains('`')) => None,
        ["activate", name] if command.is_conda() && !name.contains('$') => Some(("conda", name)),
        [script]
            if !pattern!(r"conda|forge|mamba").is_match(script)
                && ["source", "."].contains(&command.program()) =>
        {
            // `venv` takes a variable only as a whole part of its path.
            let is_plain = |part: &str| pattern!(r"^([^$]*|\$\w+|\$\{\w+\})$").is_match(part);
            Some(("venv", script.strip_suffix("/bin/activate")?))
                .filter(|_| script.split('/').all(is_plain))
        }
        _ => None,
    }
}
