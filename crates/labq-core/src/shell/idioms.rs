//! Recognises what the commands of a script are meant to do.

use super::syntax::{Chain, Command, Kind, List, Pipeline};

/// Programs whose exit code is an answer, as in `grep -q x log && echo found`.
pub const TEST_PROGRAMS: [&str; 14] = [
    "[", "test", "grep", "egrep", "fgrep", "cmp", "diff", "command", "which", "type", "hash",
    "pgrep", "kill", "read",
];
/// The words that begin a statement which can act on an exit code.
const BRANCH_WORDS: [&str; 9] = ["if", "elif", "case", "[", "[[", "((", "test", "exit", "return"];
/// Parts of the names of programs that exit with an error when their reader closes the pipe.
const INTERPRETERS: [&str; 8] = ["python", ".py", "pip", "uv", "rscript", "node", "java", "julia"];

/// Whether the script's exit code is that of its only step. The shell then execs that program.
pub fn is_one_program(list: &List<'_>) -> bool {
    let [chain] = list.as_slice() else { return list.is_empty() };
    chain.ampersand.is_none() && only_command(chain).is_some_and(is_plain)
}

/// Returns the chain's command, if it has exactly one.
pub fn only_command<'a, 'b>(chain: &'b Chain<'a>) -> Option<&'b Command<'a>> {
    let [pipeline] = chain.pipelines.as_slice() else { return None };
    let [command] = pipeline.stages.as_slice() else { return None };
    Some(command)
}

fn is_plain(command: &Command<'_>) -> bool {
    matches!(command.kind, Kind::Simple(_)) && command.substitutions.is_empty()
}

/// Returns the words of a simple command from its program on, without assignments and wrappers such
/// as `env`.
pub fn call_words<'a, 'b>(command: &'b Command<'a>) -> &'b [&'a str] {
    let Kind::Simple(words) = &command.kind else { return &[] };
    let is_prefix = |word: &&&str| {
        word.contains('=') || ["env", "exec", "nice", "nohup", "setsid"].contains(*word)
    };
    &words[words.iter().take_while(is_prefix).count()..]
}

/// Whether the pipeline's exit code is an answer, and not a sign of failure.
pub fn is_test(pipeline: &Pipeline<'_>) -> bool {
    let Some(last) = pipeline.stages.last() else { return false };
    match call_words(last) {
        // A variable alone is taken to hold `true` or `false`.
        [only] if only.trim_start_matches('"').starts_with('$') => true,
        [program, ..] => TEST_PROGRAMS.contains(program),
        [] => matches!(last.kind, Kind::Test | Kind::Arithmetic),
    }
}

/// Whether the pipelines only assign variables or leave a loop, as after `ls last.pt && RESUME=1`
/// or `download && break`. What comes before them is then a condition.
pub fn is_only_control_flow(pipelines: &[Pipeline<'_>]) -> bool {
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

/// Whether a stage may be a program that exits with an error when its reader closes the pipe.
pub fn may_be_interpreter(script: &str, stage: &Command<'_>) -> bool {
    let names_interpreter =
        |text: &str| INTERPRETERS.iter().any(|name| text.to_lowercase().contains(name));
    match call_words(stage) {
        [program, ..] if program.contains('/') && !program.starts_with('/') => true,
        ["timeout" | "srun" | "stdbuf" | "conda", ..] | [] => {
            names_interpreter(&script[stage.span.clone()])
        }
        [program, ..] => names_interpreter(program),
    }
}

/// Whether a chain acts on the exit code of the one before: by `if [ $? = 0 ]`, or by `code=$?` and
/// a later `exit $code`. One that only prints it does not.
pub fn acts_on_exit_code(script: &str, chain: &Chain<'_>) -> bool {
    let Some(first) = chain.pipelines.first() else { return false };
    let mut statements = script[first.span.start..].split([';', '\n']);
    let first_statement = statements.next().unwrap_or_default();
    let is_branch = |statement: &str| {
        let keyword =
            statement.split_whitespace().find(|word| !["then", "else", "do"].contains(word));
        keyword.is_some_and(|word| BRANCH_WORDS.contains(&word)) || statement.contains(" exit ")
    };
    if !first_statement.contains("$?") && !first_statement.contains("PIPESTATUS") {
        return false;
    } else if is_branch(first_statement) {
        return true;
    }
    let name =
        first_statement.split_once('=').and_then(|(before, _)| before.split_whitespace().last());
    let Some(name) = name else { return false };
    let references = [format!("${name}"), format!("${{{name}"), format!("(( {name}")];
    statements.any(|later| is_branch(later) && references.iter().any(|to| later.contains(to)))
}
