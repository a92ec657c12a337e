//! Recognises what the commands of a script are meant to do.

use super::syntax::{Chain, Command, Kind, List, Pipeline};

/// Programs whose exit code is an answer, as in `grep -q x log && echo found`.
pub const QUESTIONS: [&str; 14] = [
    "[", "test", "grep", "egrep", "fgrep", "cmp", "diff", "command", "which", "type", "hash",
    "pgrep", "kill", "read",
];
/// The words that begin a decision.
const DECISIONS: [&str; 9] = ["if", "elif", "case", "[", "[[", "((", "test", "exit", "return"];
/// Parts of the names of programs that exit with an error when their reader has had enough.
const INTERPRETERS: [&str; 8] = ["python", ".py", "pip", "uv", "rscript", "node", "java", "julia"];

/// Whether the script's exit code is that of its only step. The shell then becomes that program.
pub fn is_one_program(list: &List<'_>) -> bool {
    let [chain] = list.as_slice() else { return list.is_empty() };
    chain.ampersand.is_none() && only_command(chain).is_some_and(is_plain)
}

pub fn only_command<'a, 'b>(chain: &'b Chain<'a>) -> Option<&'b Command<'a>> {
    let [pipeline] = chain.pipelines.as_slice() else { return None };
    let [command] = pipeline.stages.as_slice() else { return None };
    Some(command)
}

fn is_plain(command: &Command<'_>) -> bool {
    matches!(command.kind, Kind::Simple(_)) && command.substitutions.is_empty()
}

/// The words of a simple command from its program on, without what only starts that program.
pub fn call<'a, 'b>(command: &'b Command<'a>) -> &'b [&'a str] {
    let Kind::Simple(words) = &command.kind else { return &[] };
    let is_prefix = |word: &&&str| {
        word.contains('=') || ["env", "exec", "nice", "nohup", "setsid"].contains(*word)
    };
    &words[words.iter().take_while(is_prefix).count()..]
}

pub fn is_question(pipeline: &Pipeline<'_>) -> bool {
    let Some(last) = pipeline.stages.last() else { return false };
    match call(last) {
        // A variable that holds `true` or `false`.
        [only] if only.trim_start_matches('"').starts_with('$') => true,
        [program, ..] => QUESTIONS.contains(program),
        [] => matches!(last.kind, Kind::Test | Kind::Arithmetic),
    }
}

/// Whether these only steer the script, as after `ls last.pt && RESUME=1` or `download && break`.
/// What comes before them is then a condition.
pub fn only_steers(pipelines: &[Pipeline<'_>]) -> bool {
    pipelines.iter().all(|pipeline| {
        let [command] = pipeline.stages.as_slice() else { return false };
        let is_assignment = |word: &&str| word.contains('=');
        match &command.kind {
            Kind::Simple(words) if command.substitutions.is_empty() => {
                words.iter().all(is_assignment) || matches!(words[..], ["break" | "continue", ..])
            }
            _ => false,
        }
    })
}

/// Whether it may be a program that exits with an error when its reader has had enough.
pub fn may_be_interpreter(script: &str, stage: &Command<'_>) -> bool {
    let names = |text: &str| INTERPRETERS.iter().any(|name| text.to_lowercase().contains(name));
    match call(stage) {
        [program, ..] if program.contains('/') && !program.starts_with('/') => true,
        ["timeout" | "srun" | "stdbuf" | "conda", ..] | [] => names(&script[stage.span.clone()]),
        [program, ..] => names(program),
    }
}

/// Whether a chain acts on the exit code of the one before: by `if [ $? = 0 ]`, or by `code=$?` and
/// a later `exit $code`. One that only prints it does not.
pub fn acts_on_exit_code(script: &str, chain: &Chain<'_>) -> bool {
    let Some(first) = chain.pipelines.first() else { return false };
    let mut statements = script[first.span.start..].split([';', '\n']);
    let opening = statements.next().unwrap_or_default();
    let is_decision = |statement: &str| {
        let keyword =
            statement.split_whitespace().find(|word| !["then", "else", "do"].contains(word));
        keyword.is_some_and(|word| DECISIONS.contains(&word)) || statement.contains(" exit ")
    };
    if !opening.contains("$?") && !opening.contains("PIPESTATUS") {
        return false;
    } else if is_decision(opening) {
        return true;
    }
    let name = opening.split_once('=').and_then(|(before, _)| before.split_whitespace().last());
    let Some(name) = name else { return false };
    let references = [format!("${name}"), format!("${{{name}"), format!("(( {name}")];
    statements.any(|later| is_decision(later) && references.iter().any(|to| later.contains(to)))
}
