//! Puts the job's command together. What does not move to `env` stays as it was written, but for
//! a few edits.

use labq_core::UserError;
use labq_core::text::single_quoted;

use super::paths::Named;
use super::{Draft, ScriptLocation, cautions, setup, variables};
use crate::finding::Edit;
use crate::sbatch::shell::{Command, Terminator};
use crate::sbatch::{ParsedScript, is_for_bash, shebang, shown};

/// The variable that stands for `$0` in the job's command.
const OWN_PATH: &str = "BATCH_SCRIPT";

/// Sets the command and the environment of `draft` from the script's commands.
pub fn import(
    parsed: &ParsedScript<'_>,
    location: ScriptLocation<'_>,
    named: &Named,
    draft: &mut Draft,
) -> Result<(), UserError> {
    let mut lines = Vec::new();
    if !location.folder.is_empty() {
        lines.push(format!("cd {} || exit", single_quoted(location.folder)));
    }
    let is_inline = is_for_bash(parsed.text);
    let mut edits = Vec::new();
    if is_inline {
        lines.extend(shell_options(parsed.text, draft));
        let moved = setup::extract(parsed, location, named, draft);
        for command in &moved.kept {
            edits.extend(drop_srun(parsed, command, draft));
        }
        cautions::add(parsed, &moved.kept, named, draft);
        edits.extend(moved.edits);
        let own_path = own_path_edits(parsed);
        if !own_path.is_empty() {
            lines.push(format!("{OWN_PATH}={}", script_path(location, "\"$PWD\"/")));
            draft.cautions.push(format!(
                "$0 becomes ${OWN_PATH}, which is {} itself and not Slurm's copy of it",
                shown(location.script)
            ));
        }
        edits.extend(own_path);
    }
    let body = if is_inline {
        edited(parsed, edits)
    } else {
        draft.cautions.push("the script is not for bash, so the job runs the file itself".into());
        let start = if named.chdir.is_some() { "\"$OLDPWD\"/" } else { "" };
        format!("{} {}", shebang(parsed.text), script_path(location, start))
    };
    if body.lines().all(|line| line.trim().is_empty() || line.trim().starts_with('#')) {
        let help = "import a script that runs a program";
        return Err(UserError::new("the script has no command for a job to run", help));
    }
    lines.extend(variables::replace(parsed, &body, named, draft));
    lines.extend(named.chdir.iter().map(|folder| format!("cd {} || exit", single_quoted(folder))));
    lines.push(body);
    let command = draft.escaped(&lines.join("\n"));
    let end = if command.contains('\n') { "\n" } else { "" };
    draft.job.set_code("command", &format!("{command}{end}"));
    Ok(())
}

/// Returns the script's path as a word. `start` is what leads to the submit folder.
fn script_path(location: ScriptLocation<'_>, start: &str) -> String {
    if location.script.starts_with('/') {
        return single_quoted(location.script);
    }
    let up = "../".repeat(location.folder.split_terminator('/').count());
    format!("{start}{}", single_quoted(&(up + location.script)))
}

/// Returns the `set` line for the options after `#!`. A login shell is a matter for `env`.
fn shell_options(text: &str, draft: &mut Draft) -> Option<String> {
    let [options] = pattern!(r"sh\s+(.*)").groups(shebang(text))?;
    let mut kept = Vec::new();
    for word in options.split_whitespace().filter(|word| !["--login", "-l", "-"].contains(word)) {
        if pattern!(r"^-[aefluvxCE]*o?$").is_match(word) {
            kept.push(word.replace('l', ""));
        } else if kept.last().is_some_and(|flags| flags.starts_with('-') && flags.ends_with('o')) {
            kept.push(word.to_owned());
        } else {
            let why = "a run's shell reads no ~/.bashrc, and takes only the options of `set`";
            draft.left_out.push(format!("{} after #!: {why}", shown(word)));
        }
    }
    (!kept.is_empty()).then(|| format!("set {}", kept.join(" ")))
}

/// Returns the edits that replace `$0`, which would name bash.
fn own_path_edits(parsed: &ParsedScript<'_>) -> Vec<Edit> {
    let own = parsed.expansions().filter(|(name, _)| ["0", "BASH_SOURCE"].contains(name));
    let edit = |span: std::ops::Range<usize>| {
        let has_braces = !parsed.text[..span.start].ends_with('$');
        let text = if has_braces { OWN_PATH.to_owned() } else { format!("{{{OWN_PATH}}}") };
        Edit { span, text }
    };
    own.map(|(_, found)| edit(found.name.clone())).collect()
}

/// Returns the edit that removes `srun` from a command, or adds a caution if it must stay. For one
/// task it adds nothing, and without it the job runs off a cluster too.
fn drop_srun(parsed: &ParsedScript<'_>, command: &Command, draft: &mut Draft) -> Option<Edit> {
    let request = parsed.request();
    if command.program() != "srun" || request.node_count() > 1 {
        return None;
    }
    let harmless = pattern!(
        r"(?x)^( -u | --unbuffered | -[nN]\ ?1 | -c\ ?[0-9$].* | --(ntasks|nodes)[=\ ]1
        | --(cpus-per-task|cpu[-_]bind)[=\ ].* | --kill-on-bad-exit=.* )$"
    );
    let (srun, mut rest) = command.call().split_first()?;
    loop {
        rest = match rest {
            [option, later @ ..] if harmless.is_match(&option.text) => later,
            [option, value, later @ ..]
                if harmless.is_match(&format!("{} {}", option.text, value.text)) =>
            {
                later
            }
            _ => break,
        };
    }
    // A variable may hold options. Steps in the background take turns, as programs would not.
    let program =
        rest.first().filter(|word| !pattern!(r"(?i)^(-|\$.*(arg|opt|flag))").is_match(&word.text));
    if let Some(program) = program
        && request.tasks() == 1
        && command.terminator != Terminator::Background
    {
        return Some(Edit { span: srun.span.start..program.span.start, text: String::new() });
    }
    let caution = format!("{} stays, so the job needs Slurm", shown(parsed.written(command)));
    draft.cautions.push(caution);
    None
}

/// Returns the script's commands with these edits, and without the directives that came too late.
fn edited(parsed: &ParsedScript<'_>, mut edits: Vec<Edit>) -> String {
    let ParsedScript { text, directives, shell, .. } = parsed;
    let late = shell.comments.iter().filter(|at| text[(*at).clone()].starts_with("#SBATCH"));
    edits.extend(late.map(|span| Edit { span: span.clone(), text: String::new() }));
    edits.sort_by_key(|edit| edit.span.start);
    let mut body = String::new();
    let mut taken = directives.end;
    for Edit { span, text: new } in edits {
        if span.start >= taken {
            body.extend([&text[taken..span.start], &new]);
        }
        taken = taken.max(span.end);
    }
    (body + &text[taken..]).trim().to_owned()
}
