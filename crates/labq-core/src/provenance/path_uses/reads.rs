//! The paths that every run of a job reads, whatever its parameters are.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::path_values::PathValues;
use super::scripts::{commands_in, is_among, redirections};
use super::switches::is_switched_off;
use super::template::{OUT, UNKNOWN};
use super::{acts, libraries, parameters};
use crate::authorship::words;
use crate::provenance::expression::{self, Call, split};
use crate::provenance::file_uses::calls_reader;
use crate::provenance::is_named_output;

/// The calls that read what is at their first argument, besides those that [`calls_reader`] knows.
const TAKING_CALLS: &str = "copy copy2 copyfile copytree fromfile glob iglob move";
/// The commands that read all of their arguments.
const READING_COMMANDS: &str = "awk cat cut grep gunzip head jq paste sed sort tail wc zcat";
/// The commands that read all but the last.
const COPYING_COMMANDS: &str = "cp mv rsync";
/// The words of a job that downloads or unpacks files.
const FETCHING_WORDS: &str = "
    curl download extractall gdown gunzip kaggle requests tar tarfile untar unzip urlopen urlretrieve wget";
/// The words with which people name a folder for work in progress.
const WORK_WORDS: &str = "scratch temp tmp work workdir";

/// The paths that a job reads.
#[derive(Debug, Default)]
pub struct Reads {
    /// Each is a path, or a pattern in which `*` stands for any text.
    pub paths: BTreeSet<String>,
    /// Whether any of the job's text downloads or unpacks something.
    pub may_fetch: bool,
}

impl Reads {
    pub(super) fn find(values: &PathValues<'_>, texts: &[&str]) -> Self {
        let mut reads = Self::default();
        for (index, statement) in values.outline.iter().enumerate() {
            reads.may_fetch |= statement.text.contains('(') && speaks_of_fetching(&statement.text);
            let calls = expression::calls(&statement.text);
            for source in calls.iter().filter(|_| !acts::appends(statement)).flat_map(sources_of) {
                let templates = values.templates(source, index);
                if are_same_for_all(source, &templates)
                    && parameters::behind_expression(values, source, index).is_empty()
                    && !is_switched_off(values, index)
                {
                    reads.paths.extend(templates);
                }
            }
        }
        let loads_best = |text: &str| text.contains("load_best_model_at_end");
        if texts.iter().copied().chain(values.outline.iter().map(|it| &*it.text)).any(loads_best) {
            let folders = libraries::checkpoint_folders(values).concat();
            if are_same_for_all("", &folders) {
                reads.paths.extend(folders.iter().map(|it| format!("{it}/checkpoint-*")));
            }
        }
        for command in commands_in(texts) {
            reads.may_fetch |= speaks_of_fetching(command);
            for word in sources_in(command) {
                let templates = values.settings.variables.templates(word);
                if are_same_for_all(word, &templates) {
                    reads.paths.extend(templates);
                }
            }
        }
        reads
    }
}

/// Whether the end of a path is named like what runs write, and not like their data.
pub fn is_named_work(path: &Path) -> bool {
    let end = PathBuf::from_iter(path.iter().skip(path.iter().count().saturating_sub(2)));
    is_named_output(&end) || words(&end.to_string_lossy()).iter().any(|it| is_among(WORK_WORDS, it))
}

/// Whether all that is unknown in the templates is a wildcard that the text itself has.
fn are_same_for_all(text: &str, templates: &[String]) -> bool {
    let wildcards = |text: &str| text.matches(UNKNOWN).count();
    let may_hide_value = text.contains(UNKNOWN) && text.contains(['{', '%']);
    !may_hide_value
        && templates.iter().all(|it| !it.contains(OUT) && wildcards(it) == wildcards(text))
}

fn speaks_of_fetching(text: &str) -> bool {
    words(text).iter().any(|word| is_among(FETCHING_WORDS, word))
}

/// Returns the expressions that may be a path which a call reads.
fn sources_of<'a>(call: &Call<'a>) -> Vec<&'a str> {
    let is_reader = || calls_reader(&format!("{}(", call.name));
    let opens_to_write = call.arguments().iter().any(|argument| {
        expression::string(argument.value).is_some_and(|it| it.len() <= 3 && it.starts_with('w'))
    });
    match call.name {
        "exists" | "is_file" | "isfile" => Vec::new(),
        "read_text" | "read_bytes" => vec![call.receiver],
        "open" if !opens_to_write => {
            [call.receiver].into_iter().chain(call.first_value()).collect()
        }
        name if !opens_to_write && (is_among(TAKING_CALLS, name) || is_reader()) => {
            Vec::from_iter(call.first_value())
        }
        _ => Vec::new(),
    }
}

/// Returns the words of a shell command that may be paths which it reads.
fn sources_in(command: &str) -> Vec<&str> {
    // In `x=$(cat file)`, the inner command counts.
    let command = command
        .rsplit_once("$(")
        .map_or(command, |(_, inner)| inner.split_once(')').map_or(inner, |(inner, _)| inner));
    let mut words = split(split(command, ">")[0], " ");
    words.retain(|it| !matches!(*it, "" | "do" | "then" | "else"));
    let mut sources = Vec::from_iter(redirections(command, "<"));
    match &words[..] {
        [program, all @ ..] if is_among(READING_COMMANDS, program) => sources.extend(all),
        [program, from @ .., _] if is_among(COPYING_COMMANDS, program) => sources.extend(from),
        _ => {}
    }
    sources
}

#[test]
fn only_a_path_that_is_the_same_for_all_runs_counts() {
    let reads = |command: &str, program: &str| {
        let read = |_: &Path| Some(program.to_owned());
        let text = super::super::JobText::reached_from(command.into(), vec!["a.py".into()], read);
        Vec::from_iter(text.reads().paths.into_iter().filter(|it| it.starts_with("d/"))).join(" ")
    };
    let run = "python a.py --k {k} --to d/o";
    assert_eq!(reads(run, "json.load(open(os.path.join(args.to, 'x')))"), "d/o/x");
    assert_eq!(reads(run, "shutil.copy('d/x', 'd/y')\nPath('d/z').read_text()"), "d/x d/z");
    assert_eq!(reads(run, "np.load(f'd/{args.k}')\nopen('d/x', 'w')\nopen('d/y', 'a')"), "");
    assert_eq!(reads(run, "np.load('d/x' if args.k else 'd/y')\nos.path.exists('d/z')"), "");
    assert_eq!(reads("W=d/w; s=$(cat $W/x); cp d/o/* d/y; cat d/{k}", ""), "d/o/* d/w/x");
    assert_eq!(reads("t --output_dir d/o --load_best_model_at_end", ""), "d/o/checkpoint-*");
}
