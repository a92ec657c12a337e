//! Makes every step of a script count, by putting a check after each.
//!
//! `set -eo pipefail` would not do. It misses `a && b`, `echo $(a)` and `a &`, it fails
//! `yes | head`, it names no step, and it reaches into the files that a script sources.

use std::collections::HashSet;
use std::ops::Range;

use super::idioms::{
    TEST_PROGRAMS, acts_on_exit_code, call_words, is_one_program, is_only_control_flow, is_test,
    may_be_interpreter, only_command,
};
use super::syntax::{self, Chain, Command, Compound, Kind, List, Operator, Pipeline};
use crate::text::single_quoted;

/// The variable that names the file in which a script notes the step that failed.
pub const REPORT_VARIABLE: &str = "LABQ_FAILED_STEP";

const FUNCTIONS: &str = include_str!("steps.sh");
/// Turns on `pipefail`. An old dash has none, and there only the report tells of a failed stage.
const PIPEFAIL: &str = "command set -o pipefail 2>/dev/null || :;";
const MAX_NAME_CHARS: usize = 120;

/// The step at which a script has stopped.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FailedStep {
    pub code: i32,
    pub text: String,
}

impl FailedStep {
    /// Parses the file that [`REPORT_VARIABLE`] names. Only its first line counts, since later
    /// failures follow from the first.
    pub fn from_report(report: &str) -> Option<Self> {
        let (code, text) = report.lines().next()?.split_once(' ')?;
        Some(Self { code: code.parse().ok()?, text: text.to_owned() })
    }

    /// Whether its exit code may only mean "no", as when `grep` finds nothing.
    pub fn may_be_an_answer(&self) -> bool {
        let program = self.text.split(' ').next().unwrap_or_default();
        self.code == 1 && (program == "[[" || TEST_PROGRAMS.contains(&program))
    }
}

/// Returns a script that stops at its first failed step. `show` turns a step's text into its name.
pub fn check_steps(script: &str, show: impl Fn(&str) -> String) -> String {
    let Some(list) = syntax::parse(script) else {
        return format!("set -e; {PIPEFAIL} {script}");
    };
    if is_one_program(&list) {
        return script.to_owned();
    }
    // A function may be defined before the call that shows that it may fail, so the walk is
    // repeated until it finds no more of those.
    let mut checker = Checker::new(script, HashSet::new());
    loop {
        let known = checker.allowed_to_fail.len();
        checker.walk_list(&list, Mode::Checked);
        if checker.allowed_to_fail.len() == known {
            break;
        }
        checker = Checker::new(script, checker.allowed_to_fail);
    }

    let functions = FUNCTIONS.lines().map(str::trim).filter(|line| !line.starts_with('#'));
    let mut text = functions.collect::<Vec<_>>().join(" ");
    for (number, span) in checker.steps.into_iter().enumerate() {
        let name = show(&script[span]).replace("\\\n", " ");
        let name = name.split_whitespace().collect::<Vec<_>>().join(" ");
        let name: String = name.chars().take(MAX_NAME_CHARS).collect();
        text += &format!(" labq_{number}={};", single_quoted(&name));
    }
    text.push(' ');
    checker.insertions.sort_by_key(|(at, _)| *at);
    let mut copied = 0;
    for (at, insertion) in &checker.insertions {
        text.extend([&script[copied..*at], insertion]);
        copied = *at;
    }
    text + &script[copied..]
}

/// Whether a failure at some place in the script stops it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Mode {
    Checked,
    /// The script itself handles a failure here.
    MayFail,
}

/// The checks that `set +e` and `set +o pipefail` have turned off.
#[derive(Debug, Clone, Copy, Default)]
struct DisabledChecks {
    steps: bool,
    pipes: bool,
}

/// Walks a parsed script, and collects the text to insert into it.
struct Checker<'a> {
    script: &'a str,
    insertions: Vec<(usize, String)>,
    steps: Vec<Range<usize>>,
    /// The programs and functions that are allowed to fail somewhere.
    allowed_to_fail: HashSet<&'a str>,
    disabled: DisabledChecks,
    is_in_background: bool,
    /// Whether the script's own `set -e` is kept from acting, since it would exit before the step
    /// is named. That is safe only if all the shell code that it would guard has checks.
    preempts_errexit: bool,
}

impl<'a> Checker<'a> {
    fn new(script: &'a str, allowed_to_fail: HashSet<&'a str>) -> Self {
        let unchecked = ["source ", "eval ", "ERR", "()", "function "];
        Self {
            script,
            insertions: Vec::new(),
            steps: Vec::new(),
            allowed_to_fail,
            disabled: DisabledChecks::default(),
            is_in_background: false,
            preempts_errexit: script.contains("set -e")
                && !unchecked.iter().any(|sign| script.contains(sign))
                && !script.split([';', '\n', '&']).any(|step| step.trim_start().starts_with(". ")),
        }
    }

    fn insert(&mut self, at: usize, text: impl Into<String>) {
        self.insertions.push((at, text.into()));
    }

    /// Closes the braces around a step. The last argument keeps `$_` as the step left it.
    fn end_step(&mut self, span: &Range<usize>) {
        let number = self.steps.len();
        self.steps.push(span.clone());
        if self.preempts_errexit {
            self.insert(span.end, " && : \"${_-}\"");
        }
        self.insert(span.end, format!("; labq_step \"$labq_{number}\" \"${{_-}}\"; }}"));
    }

    fn walk_list(&mut self, list: &List<'a>, mode: Mode) {
        for (position, chain) in list.iter().enumerate() {
            let is_handled =
                list.get(position + 1).is_some_and(|next| acts_on_exit_code(self.script, next));
            let was_in_background = self.is_in_background;
            self.is_in_background |= chain.ampersand.is_some();
            let is_left_alone = self.disabled.steps
                || self.needs_own_pid(chain)
                || (is_handled && self.script.contains("PIPESTATUS"));
            self.walk_chain(chain, if is_left_alone { Mode::MayFail } else { mode }, is_handled);
            self.is_in_background = was_in_background;
        }
    }

    /// Walks a list whose `set` commands do not outlast it.
    fn walk_inner_list(&mut self, list: &List<'a>, mode: Mode) {
        let outer = self.disabled;
        self.walk_list(list, mode);
        self.disabled = outer;
    }

    /// Whether a background chain must stay unchecked. A check would put a shell between the
    /// program and a script that signals it, or waits for it by its pid. It would also make an idle
    /// `sleep` look like the start of work.
    fn needs_own_pid(&self, chain: &Chain<'a>) -> bool {
        let (Some(ampersand), [pipeline]) = (chain.ampersand, chain.pipelines.as_slice()) else {
            return false;
        };
        let has_own_shell = match only_command(chain).map(|command| &command.kind) {
            Some(Kind::Compound(_)) => true,
            Some(Kind::Subshell(list)) => list.len() > 1,
            _ => false,
        };
        let until_next_job = self.script[ampersand..].replace("&&", "");
        let until_next_job = until_next_job.split(" &").next().unwrap_or_default();
        let is_managed = until_next_job.contains("$!")
            || ["jobs -p", "kill %", "pkill ", "killall "].iter().any(|w| self.script.contains(w));
        let is_sleep = matches!(pipeline.stages.as_slice(), [only] if call_words(only).first() == Some(&"sleep"));
        is_sleep || (is_managed && !has_own_shell)
    }

    /// Adds the checks of a chain. `is_handled` says that the script goes on to act on its exit
    /// code.
    fn walk_chain(&mut self, chain: &Chain<'a>, mode: Mode, is_handled: bool) {
        let is_or = |pipeline: &Pipeline<'_>| pipeline.followed_by == Some(Operator::Or);
        let last_or = chain.pipelines.iter().rposition(is_or);
        for (position, pipeline) in chain.pipelines.iter().enumerate() {
            let is_condition = pipeline.followed_by.is_some()
                && (is_test(pipeline) || is_only_control_flow(&chain.pipelines[position + 1..]));
            let has_fallback = is_handled || last_or.is_some_and(|last| position <= last);
            let is_pipe = pipeline.stages.len() > 1 && !self.disabled.pipes;
            let span = &pipeline.span;
            if mode == Mode::MayFail
                || pipeline.is_negated
                || is_condition
                || (has_fallback && !is_pipe)
            {
                for stage in &pipeline.stages {
                    self.walk_command(stage, Mode::MayFail);
                }
            } else if has_fallback {
                self.insert(span.start, format!("( labq_excused=1; {PIPEFAIL} "));
                self.check_pipe(pipeline);
                self.insert(span.end, " )");
            } else if is_pipe {
                self.insert(span.start, format!("{{ ( {PIPEFAIL} "));
                self.check_pipe(pipeline);
                self.insert(span.end, " )");
                self.end_step(span);
            } else if let [only] = pipeline.stages.as_slice() {
                self.check_step(only);
            } else {
                self.insert(span.start, "{ ");
                self.end_step(span);
            }
        }
    }

    /// Checks each stage of a pipeline.
    fn check_pipe(&mut self, pipeline: &Pipeline<'a>) {
        let outer = self.disabled;
        let mut follows_interpreter = false;
        for (position, stage) in pipeline.stages.iter().enumerate() {
            let is_interpreter = may_be_interpreter(self.script, stage);
            let role = match (position + 1 == pipeline.stages.len(), is_interpreter) {
                (true, _) => "{ ",
                (false, true) => "{ labq_writer=interpreter; ",
                (false, false) => "{ labq_writer=program; ",
            };
            self.insert(stage.span.start, role);
            self.check_step(stage);
            self.insert(
                stage.span.end,
                if follows_interpreter { "; labq_drain; }" } else { "; }" },
            );
            follows_interpreter |= is_interpreter;
            self.disabled = outer;
        }
    }

    /// Checks one command, and the steps inside it.
    fn check_step(&mut self, command: &Command<'a>) {
        let span = &command.span;
        match (&command.kind, call_words(command)) {
            // The exit code of these is a value, or that of a test inside them.
            (Kind::Arithmetic | Kind::Function { .. }, _) | (_, ["let", ..]) => {
                self.walk_command(command, Mode::Checked);
            }
            (Kind::Compound(compound), _)
                if compound.end == span.end && command.substitutions.is_empty() =>
            {
                self.walk_command(command, Mode::Checked);
            }
            // Only its redirections and substitutions are left to check.
            (Kind::Compound(compound), _) => {
                self.insert(span.start, "{ { ");
                self.walk_command(command, Mode::Checked);
                self.insert(compound.end, "; :; }");
                self.end_step(span);
            }
            (_, words) => {
                self.insert(span.start, "{ ");
                self.walk_command(command, Mode::Checked);
                // A bare `wait` fails only when a trap interrupts it.
                if words == ["wait"] {
                    self.insert(span.end, " || :");
                }
                self.end_step(span);
            }
        }
    }

    /// Walks what is inside a command.
    fn walk_command(&mut self, command: &Command<'a>, mode: Mode) {
        for substitution in &command.substitutions {
            let Some(first) = substitution.list.first().and_then(|chain| chain.pipelines.first())
            else {
                continue;
            };
            // `$(< file)` reads the file only if nothing else stands there.
            if self.script[first.span.clone()].starts_with('<') {
                continue;
            }
            if substitution.is_piped && mode == Mode::Checked {
                let start = self.script[..first.span.start].rfind("<(").map_or(0, |at| at + 2);
                self.insert(start, "labq_writer=program; ");
            }
            self.walk_inner_list(&substitution.list, mode);
        }
        match &command.kind {
            Kind::Simple(_) => self.record_call(call_words(command), mode),
            Kind::Test | Kind::Arithmetic => {}
            Kind::Subshell(list) => self.walk_inner_list(list, mode),
            Kind::Compound(compound) => {
                if self.is_in_background && mode == Mode::Checked {
                    self.stop_loop_with_script(command.span.start, compound);
                }
                for condition in &compound.conditions {
                    self.walk_list(condition, Mode::MayFail);
                }
                for body in &compound.bodies {
                    self.walk_list(body, mode);
                }
            }
            Kind::Function { name, body } => {
                // Another shell has none of the functions that a check calls.
                let is_exported = ["export -f", "declare -f", "typeset -f"]
                    .iter()
                    .any(|words| self.script.contains(words));
                let may_fail = is_exported || self.allowed_to_fail.contains(name);
                let outer = self.disabled;
                self.walk_command(body, if may_fail { Mode::MayFail } else { mode });
                self.disabled = outer;
            }
        }
    }

    /// Makes an endless loop in the background, which is a monitor, stop once the script has ended.
    fn stop_loop_with_script(&mut self, start: usize, compound: &Compound<'a>) {
        let condition = compound.conditions.first().and_then(|list| only_command(list.first()?));
        let is_always_true = condition
            .is_some_and(|command| matches!(call_words(command), ["true" | ":" | "sleep", ..]));
        let can_end = ["break", "exit", "return"]
            .iter()
            .any(|w| self.script[start..compound.end].contains(w));
        if compound.keyword == "while" && is_always_true && !can_end {
            self.insert(start + "while".len(), " kill -0 $$ 2>/dev/null &&");
        }
    }

    /// Records a program that is allowed to fail, and the checks that a `set` turns on or off.
    fn record_call(&mut self, words: &[&'a str], mode: Mode) {
        let [program, arguments @ ..] = words else { return };
        if mode == Mode::MayFail {
            self.allowed_to_fail.insert(program);
        }
        if *program != "set" {
            return;
        }
        for (position, flags) in arguments.iter().enumerate() {
            if *flags == "--" {
                break;
            } else if !flags.starts_with(['+', '-']) {
                continue;
            }
            let option = if flags.ends_with('o') { arguments.get(position + 1) } else { None };
            if flags.contains('e') || option == Some(&"errexit") {
                self.disabled.steps = flags.starts_with('+');
            }
            if option == Some(&"pipefail") {
                self.disabled.pipes = flags.starts_with('+');
            }
        }
    }
}

#[cfg(test)]
mod tests;
