//! The paths that a job may write over, move or delete.

use std::collections::BTreeSet;
use std::path::Path;

use super::path_values::PathValues;
use super::scripts::{commands_in, is_among, redirections, words_of};
use super::started;
use super::switches::is_switched_off;
use super::template::{OUT, UNKNOWN, fits};
use crate::provenance::expression::{self, Argument, Call, string};
use crate::provenance::file_uses::WRITE_MARKERS;

/// The calls that delete what is at their receiver or at their argument.
const DELETING_CALLS: &str = "delete remove rm rmtree truncate unlink";
/// The calls that replace what is at their last argument.
const COPYING_CALLS: &str = "copy copy2 copyfile copytree cp move movefile mv rename replace";
/// The calls that take what they write first, and the path second. `torch.save` is one too.
const PATH_SECOND_CALLS: &str = "dump saveRDS save_file save_image write_csv write_table";
/// The keywords by which calls take the path that they write to.
const PATH_KEYWORDS: &str = "f file filename fname fp path";
/// The commands that replace or delete what is at any of their arguments.
const REPLACING_COMMANDS: &str = "mogrify rm shred sponge truncate";
/// The commands that write to their last argument.
const COPYING_COMMANDS: &str = "convert cp ffmpeg magick mv rsync sox";

/// How well a job's text shows that it alters a file. The weaker comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    /// The text has a folder above the file, or only the end of its path.
    Vague,
    /// It has a pattern that starts with a known folder.
    Pattern,
    WholePath,
}

/// The parts of each template, from its end.
#[derive(Debug, Default)]
pub struct Alterations(BTreeSet<Vec<String>>);

impl Alterations {
    pub(super) fn find(values: &PathValues<'_>, texts: &[&str]) -> Self {
        let mut templates = Vec::new();
        for (index, statement) in values.outline.iter().enumerate() {
            let mut calls = expression::calls(&statement.text);
            // The job's own functions are judged by what they do.
            calls.retain(|it| !values.is_own_function(it));
            let targets = Vec::from_iter(calls.iter().flat_map(of_call));
            if targets.is_empty() || is_switched_off(values, index) {
                continue;
            }
            let targets = targets.into_iter().map(|it| looped_over(it, &statement.text));
            templates.extend(targets.flat_map(|it| values.templates(it, index)));
        }
        let started = started::script(values);
        let words = commands_in(&[texts, &[&started]].concat()).into_iter().flat_map(of_command);
        templates.extend(words.flat_map(|it| values.settings.variables.templates(it)));
        Self(templates.iter().filter_map(|it| parts_of(it)).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `inside` is the file's path in its data. The folders above the data's own do not count.
    pub fn evidence_on(&self, inside: &Path, file: &Path) -> Option<Evidence> {
        let path = Vec::from_iter(file.iter().rev().map(|it| it.to_str().unwrap_or_default()));
        let judge = |template: &Vec<String>| {
            let fits_from = |depth: usize| {
                template.len() <= path.len() - depth
                    && template.iter().zip(&path[depth..]).all(|(part, name)| fits(part, name))
            };
            let is_known = |part: &String| !part.contains(UNKNOWN);
            let has_known_start = template.len() > 1 && template.last().is_some_and(is_known);
            let depth =
                (0..path.len()).take(inside.iter().count() + 1).find(|depth| fits_from(*depth))?;
            Some(match (depth, has_known_start) {
                (0, true) if template.iter().all(is_known) => Evidence::WholePath,
                (0, true) => Evidence::Pattern,
                _ => Evidence::Vague,
            })
        };
        self.0.iter().filter_map(judge).max()
    }
}

/// Returns `None` for a path in the run's own folder, or one of which only the type is known.
fn parts_of(template: &str) -> Option<Vec<String>> {
    let parts = template.rsplit('/').filter(|it| !matches!(*it, "" | "."));
    let parts =
        Vec::from_iter(parts.take_while(|it| !matches!(*it, ".." | "~")).map(str::to_owned));
    let is_known = Path::new(template).with_extension("").to_str()?.contains(char::is_alphabetic);
    (is_known && !parts.is_empty() && !template.contains(OUT)).then_some(parts)
}

/// Returns the items that a comprehension gives to a variable, or else the expression itself.
fn looped_over<'a>(expression: &'a str, statement: &'a str) -> &'a str {
    let list = statement.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
    let items = list.and_then(|it| it.split_once(&format!(" for {expression} in ")));
    items.map_or(expression, |(_, items)| items)
}

/// Returns the expressions that may be a path which a call alters.
fn of_call<'a>(call: &Call<'a>) -> Vec<&'a str> {
    let (Call { receiver, name, .. }, arguments) = (*call, call.arguments());
    let positional = arguments.iter().filter(|it| it.keyword.is_none());
    let values = Vec::from_iter(positional.map(|it| it.value));
    let is_path = |it: &&Argument<'a>| it.keyword.is_some_and(|key| is_among(PATH_KEYWORDS, key));
    let path_at = |at: usize| {
        Vec::from_iter(
            arguments.iter().find(is_path).map(|it| it.value).or(values.get(at).copied()),
        )
    };
    let opens_to_write = arguments.iter().any(|it| is_altering_mode(it.value))
        || (receiver == "fileinput" && call.text.contains("inplace"));
    match name {
        "write_text" | "write_bytes" => vec![receiver],
        // These take what is written, or a piece of text.
        "write" | "writelines" | "writerow" if values.len() == 1 => Vec::new(),
        "replace" if values.len() > 1 && receiver != "os" => Vec::new(),
        _ if name.contains("load") || name.contains("read") => Vec::new(),
        _ if is_among(DELETING_CALLS, name) || opens_to_write => {
            [vec![receiver], path_at(0)].concat()
        }
        _ if is_among(COPYING_CALLS, name) => Vec::from_iter(values.last().copied()),
        _ if is_among(PATH_SECOND_CALLS, name) || (receiver, name) == ("torch", "save") => {
            path_at(1)
        }
        _ if WRITE_MARKERS.iter().any(|it| name.contains(it)) => path_at(0),
        _ => Vec::new(),
    }
}

/// Whether an argument is a mode such as `"w"` or `"rb+"`.
fn is_altering_mode(argument: &str) -> bool {
    let mode = string(argument).unwrap_or_default();
    matches!(mode.replace(['b', 't'], "").as_str(), "w" | "w+" | "r+")
}

/// Returns the words of a shell command that may be paths which it alters.
fn of_command(command: &str) -> Vec<&str> {
    let words = words_of(command);
    let Some((&program, arguments)) = words.split_first() else { return Vec::new() };
    let has_flag = |letter: char| {
        let letters = arguments.iter().filter_map(|it| it.strip_prefix('-'));
        letters.filter(|it| !it.starts_with('-')).any(|it| it.contains(letter))
    };
    let replaces = match program {
        "sed" | "perl" => has_flag('i') || command.contains("--in-place"),
        "find" => arguments.contains(&"-delete") || arguments.contains(&"rm"),
        "tee" => !has_flag('a'),
        _ => is_among(REPLACING_COMMANDS, program),
    };
    let appended = Vec::from_iter(redirections(command, ">>"));
    let mut altered =
        Vec::from_iter(redirections(command, ">").filter(|it| !appended.contains(it)));
    if replaces {
        altered.extend(arguments);
    } else if is_among(COPYING_COMMANDS, program) {
        altered.extend(arguments.last());
    }
    altered.extend(outputs_among(arguments));
    altered
}

/// Returns the values of options such as `-o` and `--output`.
pub(super) fn outputs_among<'a>(words: &[&'a str]) -> Vec<&'a str> {
    let parts = Vec::from_iter(words.iter().flat_map(|it| it.split('=')));
    let is_output = |it: &str| matches!(it, "-o" | "of") || it.starts_with("--out");
    parts.windows(2).filter(|it| is_output(it[0])).map(|it| it[1]).collect()
}

#[cfg(test)]
mod tests {
    use super::Evidence::{self, Pattern, Vague, WholePath};
    use crate::provenance::JobText;

    fn evidence(command: &str, program: &str) -> Option<Evidence> {
        let text =
            JobText::reached_from(command.into(), vec!["a.py".into()], |_| Some(program.into()));
        text.alterations().evidence_on("raw/x.txt".as_ref(), "/p/data/raw/x.txt".as_ref())
    }

    #[test]
    fn what_a_program_alters() {
        for (program, expected) in [
            ("p = Path('data') / 'raw/x.txt'\nwith p.open('w') as f: pass", Some(WholePath)),
            ("np.savetxt(args.to, np.loadtxt(args.to))", Some(WholePath)),
            ("h5py.File('./data/raw/x.txt', mode='r+')", Some(WholePath)),
            ("os.replace(draft, 'data/raw/x.txt')", Some(WholePath)),
            ("shutil.copy(new, join(dirname(__file__), 'raw', 'x.txt'))", Some(Vague)),
            ("for f in sorted(glob.glob('data/*/*.txt')): small(f).save(f)", Some(Pattern)),
            ("for f in Path('data').rglob('*.txt'): f.unlink()", Some(Pattern)),
            ("shutil.rmtree('data/raw')", Some(Vague)),
            (
                "for top, _, names in os.walk('data'):\n  for n in names: os.remove(join(top, n))",
                Some(Vague),
            ),
            ("for i, p in enumerate(Path('data/raw').iterdir()): p.write_text('')", Some(Pattern)),
            (
                "all = [p for p in glob('data/raw/*') if p]\n[os.remove(p) for p in all]",
                Some(Pattern),
            ),
            ("def clean(p): open(p, 'w')\npool.map(clean, glob('data/raw/*'))", Some(Pattern)),
            ("d = 'data/raw'\nos.system(f'cd . && rm -rf {d}')", Some(Vague)),
            ("subprocess.run(['sed', '-i', '1d', 'data/raw/x.txt'])", Some(WholePath)),
            ("for line in fileinput.input('data/raw/x.txt', inplace=True): pass", Some(WholePath)),
            ("shutil.copy('data/raw/x.txt', there)\nshutil.move('data/raw/x.txt', there)", None),
            ("torch.save(model, 'data/raw/x.txt')", Some(WholePath)),
            ("all = glob('data/raw/*')\njson.dump(all, f)\nnp.save('split', all)", None),
            ("def save(what, to): dump(what, to)\nsave(glob('data/raw/*'), 'split')", None),
            ("load_saved('data/raw/x.txt')\nshutil.rmtree('p')", None),
            ("open('data/raw/x.txt', 'a').write('data/raw/x.txt')", None),
            ("open('out/raw/x.txt', 'w')\nsave(f'{name}.txt')", None),
            ("name = 'data/raw/x.txt'.replace('.txt', '')", None),
        ] {
            assert_eq!(evidence("python a.py --to data/raw/x.txt", program), expected, "{program}");
        }
    }

    #[test]
    fn what_a_command_alters() {
        for (command, expected) in [
            ("F=data/raw/x.txt; sort $F > $F", Some(WholePath)),
            ("sort -o data/raw/x.txt in", Some(WholePath)),
            ("convert --output=data/raw/x.txt", Some(WholePath)),
            ("head in > t && mv t data/raw/x.txt", Some(WholePath)),
            ("for f in data/raw/*.txt; do sed -i 1d \"$f\"; done", Some(Pattern)),
            ("rm -rf data", Some(Vague)),
            ("find data -size 0 -delete", Some(Vague)),
            ("sed -Ei 1d data/raw/x.txt", Some(WholePath)),
            ("make > data/raw/x.txt 2>> log", Some(WholePath)),
            ("cp data/raw/x.txt {out}; sed 1d data/raw/x.txt > {out}/x.txt", None),
            ("echo 1 >> data/raw/x.txt; echo 2 | tee -a data/raw/x.txt", None),
        ] {
            assert_eq!(evidence(command, ""), expected, "{command}");
        }
    }
}
