//! Finds requests that sbatch accepts, but that were probably not meant as written.

use labq_core::text::count;

use super::getopt::Form;
use super::request::{GPU_OPTIONS, MEMORY_OPTIONS};
use super::shell::Command;
use super::{ParsedScript, shown, site, values};
use crate::finding::Finding;

/// Slurm's default `MaxArraySize`, less one.
const USUAL_HIGHEST_INDEX: u32 = 1000;
/// A job that asks for fewer seconds than this is a test.
const SHORTEST_REAL_JOB: f64 = 300.0;

/// Reports options whose values are probably mistakes.
pub fn bad_values(parsed: &ParsedScript<'_>) -> Vec<Finding> {
    let rules = [time_in_minutes, memory_in_megabytes, large_array, lost_signal];
    rules.iter().filter_map(|rule| rule(parsed)).collect()
}

/// Reports options that the job probably needs and does not give.
pub fn missing_options(parsed: &ParsedScript<'_>) -> Vec<Finding> {
    let rules = [no_time_limit, one_cpu, unset_variable];
    rules.iter().filter_map(|rule| rule(parsed)).collect()
}

/// Returns whether the header asks for anything. If not, it leaves that to the command line.
fn asks_for_resources(parsed: &ParsedScript<'_>) -> bool {
    let counts = ["cpus-per-task", "nodes", "ntasks", "ntasks-per-node", "exclusive"];
    GPU_OPTIONS.iter().chain(&MEMORY_OPTIONS).chain(&counts).any(|name| parsed.request().has(name))
}

fn no_time_limit(parsed: &ParsedScript<'_>) -> Option<Finding> {
    let request = parsed.request();
    let is_too_late = parsed.text[parsed.directives.end..].contains("SBATCH --time");
    if !asks_for_resources(parsed)
        || request.has("time")
        || parsed.is_left_to_caller(&["--time", "-t"])
        || is_too_late
    {
        return None;
    }
    let message = "with no --time the job gets the partition's default, which may stop it early \
                   or keep it waiting";
    let finding =
        Finding::warning("no-time-limit", message, "add a line like #SBATCH --time=3:00:00");
    Some(finding.at(parsed.directives.lines.first()?.clone()))
}

/// Reports a time such as `24:00`, which is minutes but was probably meant as hours.
fn time_in_minutes(parsed: &ParsedScript<'_>) -> Option<Finding> {
    let given = parsed.request().get("time").filter(|given| given.form == Form::Plain)?;
    let [minutes, seconds] = pattern!(r"^([0-9]+):(00|59)$").groups(given.text())?;
    let minutes = values::number(minutes)?;
    // Short tests ask for 2, 10 or 30 minutes. Nobody asks for 24.
    let is_hours = match seconds {
        "00" => minutes > 3 && !minutes.is_multiple_of(5) && minutes != 59,
        _ => (minutes + 1).is_multiple_of(12) && minutes != 59,
    };
    let message = format!("`{}` is {minutes} minutes, not hours", given.text());
    let fix = format!("write {}:00 for hours, or {minutes} for minutes", given.text());
    is_hours.then(|| Finding::warning("time-in-minutes", message, fix).at(given.span.clone()))
}

fn memory_in_megabytes(parsed: &ParsedScript<'_>) -> Option<Finding> {
    let given = MEMORY_OPTIONS.iter().find_map(|name| parsed.request().get(name))?;
    let amount = values::number(given.text()).filter(|amount| (1..100).contains(amount))?;
    let message = format!("a bare number is megabytes, so this asks for {amount} MB");
    let fix = format!("write {amount}G, or {amount}M if that is meant");
    Some(Finding::warning("memory-in-megabytes", message, fix).at(given.span.clone()))
}

fn large_array(parsed: &ParsedScript<'_>) -> Option<Finding> {
    let given = parsed.request().get("array")?;
    let highest =
        values::array(given.text())?.into_iter().filter_map(|mut r| r.next_back()).max()?;
    let message = format!("unless the site raised it, the highest index is {USUAL_HIGHEST_INDEX}");
    let fix = "see MaxArraySize in `scontrol show config`";
    (highest > USUAL_HIGHEST_INDEX)
        .then(|| Finding::note("large-array", message, fix).at(given.span.clone()))
}

/// Reports a job that has only one core to feed its GPUs.
fn one_cpu(parsed: &ParsedScript<'_>) -> Option<Finding> {
    let request = parsed.request();
    let gpus = request.gpus()?;
    let is_stated = request.has("cpus-per-task");
    // A test is over too soon for this to matter. A compiled program may well need no more than
    // the one core that was chosen for it.
    let is_test = request.time().is_some_and(|time| time.0 < SHORTEST_REAL_JOB);
    let is_compiled = |command: &Command| {
        command
            .call()
            .first()
            .is_some_and(|word| pattern!(r"/[-\w]+(\.(out|exe|x))?$").is_match(&word.text))
            && !command.program().starts_with("python")
    };
    if request.cpus() > 1
        || is_test
        || (is_stated && parsed.work().all(is_compiled))
        || request.has("exclusive")
        || request.has("ntasks-per-gpu")
        || parsed.work().next().is_none()
        || parsed.is_left_to_caller(&["--cpus-per", "-c"])
        || site::gives_cpus(parsed)
    {
        return None;
    }
    let place = request.get("cpus-per-task").or(request.get("cpus-per-gpu")).unwrap_or(gpus.given);
    let message = format!(
        "{} to feed {}, which will mostly wait for data",
        if is_stated { "there is one core" } else { "by default there is one core" },
        count(gpus.count, "GPU")
    );
    let fix = format!("ask for --cpus-per-task={}", gpus.count.saturating_mul(8));
    Some(Finding::warning("one-cpu", message, fix).at(place.span.clone()))
}

/// Reports a use of `$SLURM_CPUS_PER_TASK`, which Slurm sets only if the option is given.
fn unset_variable(parsed: &ParsedScript<'_>) -> Option<Finding> {
    const NAME: &str = "SLURM_CPUS_PER_TASK";
    let request = parsed.request();
    let sets_it = ["cpus-per-task", "cpus-per-gpu", "tres-per-task"];
    if !asks_for_resources(parsed)
        || sets_it.iter().any(|name| request.has(name))
        || parsed.is_left_to_caller(&["--cpus-per", "-c"])
        || (request.gpus().is_some() && site::gives_cpus(parsed))
    {
        return None;
    }
    let mut unguarded = None;
    for command in &parsed.shell.commands {
        let uses = parsed.shell.expansions_in(&command.span).iter();
        let mut uses = uses.filter(|found| parsed.text[found.name.clone()] == *NAME);
        let Some(found) = uses.find(|found| !found.has_fallback) else { continue };
        match command.program() {
            "[" | "[[" | "test" => return None,
            "echo" | "printf" => {}
            _ => unguarded = unguarded.or(Some(found)),
        }
    }
    let message = format!("without --cpus-per-task, ${NAME} is empty");
    let fix = format!("add #SBATCH --cpus-per-task, or write ${{{NAME}:-1}}");
    Some(Finding::warning("unset-variable", message, fix).at(unguarded?.name.clone()))
}

/// Reports a `--signal` that never reaches the program.
fn lost_signal(parsed: &ParsedScript<'_>) -> Option<Finding> {
    let given = parsed.request().get("signal")?;
    let last = parsed.work().next_back()?;
    let is_for_shell = pattern!(r"(?i)^R?BR?:").is_match(given.text());
    let has_steps = ["srun", "mpi"].iter().any(|word| parsed.mentions(word));
    // Another script may hold the trap or the srun.
    let is_handed_on = last.texts().any(|word| word == "exec" || word.ends_with(".sh"));
    let (message, fix) = match (is_for_shell, parsed.calls("trap").next()) {
        _ if is_handed_on && (is_for_shell || last.texts().next() != Some("exec")) => return None,
        (false, _) if !has_steps => (
            "without B: only programs that srun starts get the signal, and there are none",
            "start the program with srun, or write B: before the signal and trap it",
        ),
        (true, None) if !parsed.mentions("source") => (
            "with B: only the shell gets the signal, and it has no trap to pass it on",
            "start the program with exec, or trap the signal",
        ),
        (true, Some(_)) if parsed.calls("wait").next().is_none() => (
            "the shell runs its trap only once the program in the foreground has ended",
            "start the program with &, and `wait` for it",
        ),
        _ => return None,
    };
    Some(Finding::warning("lost-signal", message, fix).at(given.span.clone()))
}

/// Reports text from a template that was never filled in.
pub fn placeholders<'a>(parsed: &'a ParsedScript<'_>) -> impl Iterator<Item = Finding> + 'a {
    let in_value = pattern!(
        r"(?ix) <[a-z][-\w\ .@]*> | \{\{.*\}\} | ^\{[a-z] | \bpath/to/
        | \b(change|replace)[-_]?me\b | \bx{3,}\b
        | \byour[-_.]?(e?mail|account|user|name|project|netid|group|partition|allocation)
        | \bsome(user|prof|group)\b | @example\.(com|org|edu)$"
    );
    let in_command =
        pattern!(r"(?i)(^|=)/?path/to/|<(your|path|insert)[-_\w]*>|\bchange_?me\b|/your_");
    let given = parsed.requests.iter().flat_map(|request| &request.given);
    let values = given.filter(|given| in_value.is_match(given.text()) && given.name != "wrap");
    let commands = parsed.shell.commands.iter().filter(|command| {
        !["echo", "printf", "sed", "grep", "[", "[["].contains(&command.program())
    });
    let words = commands.flat_map(|command| &command.words);
    let words = words.filter(|word| in_command.is_match(&word.text));
    let found = values.map(|given| (given.text(), &given.span));
    found.chain(words.map(|word| (word.text.as_str(), &word.span))).map(|(text, span)| {
        let message = format!("{} looks like a template's placeholder", shown(text));
        Finding::warning("placeholder", message, "fill in your own").at(span.clone())
    })
}
