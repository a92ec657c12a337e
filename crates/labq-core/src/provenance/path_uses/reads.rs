//! The paths that every run of a job reads, whatever its parameters are.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::alterations::outputs_among;
use super::fetches::Fetches;
use super::path_values::PathValues;
use super::scripts::{IDLE_COMMANDS, commands_in, is_among, redirections, words_of};
use super::switches::is_switched_off;
use super::template::{LONGEST_PATH, OUT, UNKNOWN};
use super::{libraries, parameters, started};
use crate::provenance::expression::{self, Call};
use crate::provenance::file_uses::calls_reader;
use crate::provenance::is_named_work;

/// The calls that read what is at their first argument, besides those that [`calls_reader`] knows.
const TAKING_CALLS: &str = "copy copy2 copyfile copytree fromfile glob iglob listdir move";
/// The commands that read all of their arguments.
const READING_COMMANDS: &str = "awk cat cut grep gunzip head jq paste sed sort tail wc zcat";
/// The commands that read all of their arguments but the last.
const TAKING_COMMANDS: &str = "cp mv rsync";
/// What makes a trainer load its best checkpoint, each with that checkpoint's name.
const LOADING_MARKERS: [(&str, &str); 4] = [
    ("load_best_model_at_end", "checkpoint-*"),
    ("ckpt_path=\"best\"", "*.ckpt"),
    ("ckpt_path='best'", "*.ckpt"),
    (".best_model_path", "*.ckpt"),
];

/// Returns paths, and patterns in which `*` stands for any text. What the job only fetches is left out.
pub(super) fn find(values: &PathValues<'_>, texts: &[&str]) -> BTreeSet<String> {
    let mut paths = in_programs(values);
    let started = started::script(values);
    paths.extend(in_script(values, &started).into_iter().filter(|it| !it.contains(UNKNOWN)));
    paths.extend(texts.iter().flat_map(|text| in_script(values, text)));
    let all_text = || texts.iter().copied().chain(values.outline.iter().map(|it| &*it.text));
    for (marker, name) in LOADING_MARKERS {
        if all_text().any(|text| text.contains(marker)) {
            let folders = libraries::checkpoint_folders(values).into_iter();
            let folders = folders.filter(|it| are_same_for_all("", it)).flatten();
            paths.extend(folders.map(|folder| format!("{folder}/{name}")));
        }
    }
    let fetches = Fetches::find(values, &[texts, &[&started]].concat());
    paths.retain(|path| is_named_work(path.as_ref()) || !fetches.may_bring(path));
    paths
}

fn in_programs(values: &PathValues<'_>) -> BTreeSet<String> {
    let mut paths = BTreeSet::new();
    for (index, statement) in values.outline.iter().enumerate() {
        for source in expression::calls(&statement.text).iter().flat_map(sources_of) {
            let templates = values.templates(source, index);
            if are_same_for_all(source, &templates)
                && parameters::behind_expression(values, source, index).is_empty()
                && !is_switched_off(values, index)
            {
                paths.extend(templates);
            }
        }
    }
    paths
}

/// Besides what well-known commands read, any program reads a file that an earlier command was given,
/// or whose folder it was given.
fn in_script(values: &PathValues<'_>, script: &str) -> BTreeSet<String> {
    let (mut paths, mut given) = (BTreeSet::new(), HashSet::<PathBuf>::new());
    let mut folder = PathBuf::new();
    for command in commands_in(&[script]) {
        let fixed = |word: &str| {
            let mut templates = values.settings.variables.templates(word);
            if !are_same_for_all(word, &templates) {
                templates.clear();
            }
            let paths = templates.iter().map(|it| folder.join(it).display().to_string());
            Vec::from_iter(paths.filter(|it| it.len() <= LONGEST_PATH))
        };
        // In `x=$(cat file)`, the inner command counts.
        let inner = command.rsplit_once("$(").and_then(|(_, inner)| inner.split(')').next());
        let command = inner.unwrap_or(command);
        paths.extend(redirections(command, "<").flat_map(fixed));
        let words = words_of(command);
        let all = |words: &[&str]| {
            Vec::from_iter(words.iter().filter_map(|it| it.rsplit('=').next()).flat_map(fixed))
        };
        match &words[..] {
            // A folder that is not known is mostly that of the script, or the project's.
            ["cd", target] => folder = fixed(target).pop().unwrap_or_default().into(),
            [program, files @ ..] if is_among(READING_COMMANDS, program) => {
                paths.extend(all(files))
            }
            [program, files @ .., _] if is_among(TAKING_COMMANDS, program) => {
                paths.extend(all(files))
            }
            [program, arguments @ ..] if !is_among(IDLE_COMMANDS, program) => {
                let (outputs, arguments) = (all(&outputs_among(arguments)), all(arguments));
                let is_handed_on = |file: &Path| {
                    file.extension().is_some()
                        && file.ancestors().take(2).any(|it| given.contains(it))
                };
                let inputs = arguments.iter().filter(|it| !outputs.contains(it));
                paths.extend(inputs.filter(|it| is_handed_on(it.as_ref())).cloned());
                given.extend(arguments.into_iter().map(PathBuf::from));
            }
            _ => {}
        }
    }
    paths
}

/// Whether all that is unknown in the templates is a wildcard that the text itself has.
fn are_same_for_all(text: &str, templates: &[String]) -> bool {
    let wildcards = |text: &str| text.matches(UNKNOWN).count();
    let may_hide_value = text.contains(UNKNOWN) && text.contains(['{', '%']);
    !may_hide_value
        && templates.iter().all(|it| !it.contains(OUT) && wildcards(it) == wildcards(text))
}

/// Returns the expressions that may be a path which a call reads.
fn sources_of<'a>(call: &Call<'a>) -> Vec<&'a str> {
    let is_writing_mode = |text: &str| text.len() <= 3 && text.starts_with(['a', 'w', 'x']);
    let mut strings = call.arguments().into_iter().filter_map(|it| expression::string(it.value));
    match call.name {
        "exists" | "is_file" | "isfile" => Vec::new(),
        "read_text" | "read_bytes" => vec![call.receiver],
        _ if strings.any(is_writing_mode) => Vec::new(),
        "open" => [call.receiver].into_iter().chain(call.first_value()).collect(),
        name if is_among(TAKING_CALLS, name) || calls_reader(&format!("{name}(")) => {
            Vec::from_iter(call.first_value())
        }
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use crate::provenance::JobText;

    fn reads(command: &str, program: &str) -> String {
        let text =
            JobText::reached_from(command.into(), vec!["a.py".into()], |_| Some(program.into()));
        Vec::from_iter(text.reads().into_iter().filter(|it| it.starts_with("d/"))).join(" ")
    }

    #[test]
    fn only_a_path_that_is_the_same_for_all_runs_counts() {
        let run = "python a.py --k {k} --to d/o";
        assert_eq!(reads(run, "json.load(open(os.path.join(args.to, 'x')))"), "d/o/x");
        assert_eq!(reads(run, "shutil.copy('d/x', 'd/y')\nPath('d/z').read_text()"), "d/x d/z");
        assert_eq!(reads(run, "np.load(f'd/{args.k}')\nopen('d/x', 'w')\nopen('d/y', 'a')"), "");
        assert_eq!(reads(run, "np.load('d/x' if args.k else 'd/y')\nos.path.exists('d/z')"), "");
        assert_eq!(reads("W=d/w; s=$(cat $W/x); cp d/o/* d/y; cat d/{k}", ""), "d/o/* d/w/x");
        assert_eq!(reads("sim d/o --log d/a.txt; rate --in=d/o/x.json", ""), "d/o/x.json");
        assert_eq!(reads("cd d/o; sim; cat x", ""), "d/o/x");
        assert_eq!(reads(run, "check_output(['cat', 'd/x', f'd/{args.k}'])"), "d/x");
        assert_eq!(reads("t --output_dir d/o --load_best_model_at_end", ""), "d/o/checkpoint-*");
    }

    #[test]
    fn only_a_download_to_its_place_explains_a_file() {
        for (first, expected) in [
            ("urlretrieve(url, 'd/a/x')", ""),
            ("zip.extractall('d')", ""),
            ("CIFAR10(root, download=True)", ""),
            ("os.system('wget -P d/a ' + url)", ""),
            ("urlretrieve(url, 'd/other.txt')", "d/a/x"),
            ("def loss(pred, tar): print('download it')", "d/a/x"),
        ] {
            assert_eq!(reads("a.py", &format!("{first}\nopen('d/a/x')")), expected, "{first}");
        }
        for first in ["tar xzf d/all.tgz", "rsync -a /far/ d/", "cd d; curl -O $URL"] {
            assert_eq!(reads(&format!("{first}; cat d/a/x"), ""), "", "{first}");
        }
        assert_eq!(reads("echo download it; cat d/a/x", ""), "d/a/x");
    }
}
