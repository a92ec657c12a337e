//! The paths that a job may write over, move or delete.

use std::collections::BTreeSet;
use std::path::Path;

use super::path_values::PathValues;
use super::scripts::{commands_in, is_among, redirections};
use super::switches::is_switched_off;
use super::template::{OUT, UNKNOWN, fits};
use crate::provenance::expression::{self, Call, split, string};
use crate::provenance::file_uses::WRITE_MARKERS;

/// The calls that replace or delete what is at their receiver, or at one of their arguments.
const REPLACING_CALLS: &str =
    "delete move movefile mv remove rename replace rm rmtree truncate unlink";
const COPYING_CALLS: &str = "copy copy2 copyfile copytree cp";
/// The commands that replace or delete what is at any of their arguments.
const REPLACING_COMMANDS: &str = "mogrify mv rm shred sponge tee truncate";
/// The commands that write to their last argument.
const COPYING_COMMANDS: &str = "convert cp ffmpeg install magick rsync sox";
/// The starts of the options whose value a program writes to.
const OUTPUT_OPTIONS: [&str; 4] = ["-o", "--out", "--save", "of"];

/// How well a job's text shows that it alters a file. The weaker comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    /// The text has a pattern, a folder above the file, or only the file's name.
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
            let targets =
                Vec::from_iter(expression::calls(&statement.text).iter().flat_map(of_call));
            if !targets.is_empty() && !is_switched_off(values, index) {
                templates.extend(targets.into_iter().flat_map(|it| values.templates(it, index)));
            }
        }
        let words = commands_in(texts).into_iter().flat_map(of_command);
        templates.extend(words.flat_map(|it| values.settings.variables.templates(it)));
        Self(templates.iter().filter_map(|it| parts_of(it)).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn evidence_on(&self, file: &Path) -> Option<Evidence> {
        let path = Vec::from_iter(file.iter().rev().map(|it| it.to_str().unwrap_or_default()));
        let judge = |template: &Vec<String>| {
            let fits_from = |depth: usize| {
                template.len() <= path.len() - depth
                    && template.iter().zip(&path[depth..]).all(|(part, name)| fits(part, name))
            };
            let is_whole = template.len() > 1 && !template.iter().any(|it| it.contains(UNKNOWN));
            match (0..path.len()).find(|depth| fits_from(*depth))? {
                0 if is_whole => Some(Evidence::WholePath),
                _ => Some(Evidence::Pattern),
            }
        };
        self.0.iter().filter_map(judge).max()
    }
}

/// Returns `None` for a path in the run's own folder, or one of which only the type is known.
fn parts_of(template: &str) -> Option<Vec<String>> {
    let parts = template.rsplit('/').filter(|it| !matches!(*it, "" | "."));
    let parts = parts.take_while(|it| !matches!(*it, ".." | "~")).map(str::to_owned);
    let is_known = Path::new(template).with_extension("").to_str()?.contains(char::is_alphabetic);
    (is_known && !template.contains(OUT)).then(|| parts.collect()).filter(|it| it != &[""; 0])
}

/// Returns the expressions that may be a path which a call alters.
fn of_call<'a>(call: &Call<'a>) -> Vec<&'a str> {
    let mut values = Vec::from_iter(call.arguments().iter().map(|it| it.value));
    match call.name {
        "write_text" | "write_bytes" => vec![call.receiver],
        // These take what is written, or a piece of text.
        "write" | "writelines" | "writerow" if values.len() == 1 => Vec::new(),
        "replace" if values.len() > 1 && call.receiver != "os" => Vec::new(),
        name if is_among(REPLACING_CALLS, name) => [vec![call.receiver], values].concat(),
        name if is_among(COPYING_CALLS, name) => values.into_iter().skip(1).collect(),
        name if WRITE_MARKERS.iter().any(|it| name.contains(it)) => values,
        _ if values.iter().any(|it| is_altering_mode(it)) => {
            values.truncate(1);
            [vec![call.receiver], values].concat()
        }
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
    let mut words = split(split(command, ">")[0], " ");
    words.retain(|it| !matches!(*it, "" | "do" | "then" | "else"));
    let Some((&program, arguments)) = words.split_first() else { return Vec::new() };
    let has_option = |start: &str| arguments.iter().any(|it| it.starts_with(start));
    let edits_in_place =
        matches!(program, "sed" | "perl") && (has_option("-i") || has_option("-pi"));
    let mut altered =
        Vec::from_iter(redirections(command, ">").filter(|_| !command.contains(">>")));
    if edits_in_place || (is_among(REPLACING_COMMANDS, program) && !has_option("-a")) {
        altered.extend(arguments);
    } else if is_among(COPYING_COMMANDS, program) {
        altered.extend(arguments.last());
    }
    let parts = Vec::from_iter(arguments.iter().flat_map(|it| it.split('=')));
    let is_output = |option: &str| OUTPUT_OPTIONS.iter().any(|it| option.starts_with(it));
    altered.extend(parts.windows(2).filter(|it| is_output(it[0])).map(|it| it[1]));
    altered
}

#[cfg(test)]
mod tests {
    use super::Evidence::{self, Pattern, WholePath};
    use crate::provenance::JobText;

    fn evidence(command: &str, program: &str) -> Option<Evidence> {
        let text =
            JobText::reached_from(command.into(), vec!["a.py".into()], |_| Some(program.into()));
        text.alterations().evidence_on("/p/data/raw/x.txt".as_ref())
    }

    #[test]
    fn what_a_program_alters() {
        for (program, expected) in [
            ("p = Path('data') / 'raw/x.txt'\nwith p.open('w') as f: pass", Some(WholePath)),
            ("np.savetxt(args.to, np.loadtxt(args.to))", Some(WholePath)),
            ("h5py.File('./data/raw/x.txt', mode='r+')", Some(WholePath)),
            ("os.replace(draft, 'data/raw/x.txt')", Some(WholePath)),
            ("shutil.copy(new, join(dirname(__file__), 'raw', 'x.txt'))", Some(Pattern)),
            ("for f in sorted(glob.glob('data/*/*.txt')): small(f).save(f)", Some(Pattern)),
            ("for f in Path('data').rglob('*.txt'): f.unlink()", Some(Pattern)),
            ("shutil.rmtree('data/raw')", Some(Pattern)),
            ("shutil.copy('data/raw/x.txt', there)", None),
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
            ("rm -rf data", Some(Pattern)),
            ("cp data/raw/x.txt {out}; sed 1d data/raw/x.txt > {out}/x.txt", None),
            ("echo 1 >> data/raw/x.txt; echo 2 | tee -a data/raw/x.txt", None),
        ] {
            assert_eq!(evidence(command, ""), expected, "{command}");
        }
    }
}
