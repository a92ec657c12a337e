//! Whether a job reads a file, writes it anew or appends to it, judged by its text.

use std::collections::HashSet;

use super::mentions::is_separator;

/// Parts of statements that write a file.
pub(super) const WRITE_MARKERS: [&str; 14] = [
    "'w'",
    "\"w\"",
    "'wb'",
    "\"wb\"",
    "save",
    "dump",
    "write",
    "to_csv",
    "to_pickle",
    "to_parquet",
    "to_json",
    "to_hdf",
    "to_feather",
    "tofile",
];
/// Parts of statements that append to a file.
const APPEND_MARKERS: [&str; 12] = [
    "tee -a",
    "O_APPEND",
    "FileHandler(",
    "append=T",
    "'a'",
    "\"a\"",
    "'a+'",
    "\"a+\"",
    "'ab'",
    "\"ab\"",
    "'at'",
    "\"at\"",
];
/// The parts of calls that write a whole file.
const OVERWRITING_CALLS: [&str; 8] = [
    "'w'",
    "\"w\"",
    ".to_csv(",
    ".to_json(",
    ".write_text(",
    ".savetxt(",
    "write.csv(",
    "CSVLogger(",
];
/// The starts of the words in the names of calls that read a file, as in `read_csv` and `loadtxt`.
const READING_WORDS: [&str; 4] = ["genfromtxt", "imread", "load", "read"];
/// The commands that only read the files that they are given.
const READING_COMMANDS: [&str; 7] = ["awk", "cat", "cut", "grep", "head", "tail", "wc"];
/// The parts of a call that reads a file, and may write it too.
const ALSO_WRITING: [&str; 10] =
    ["'w", "\"w", "'x", "\"x", "+'", "+\"", "mode=", ", mode)", "shelve", "update"];
/// The calls that only ask whether a file is there.
pub(super) const ASKING_CALLS: [&str; 3] = ["exists", "is_file", "isfile"];
/// The calls that only mention a path.
const MENTIONING_CALLS: [&str; 7] =
    ["print(", "echo ", ".info(", ".debug(", ".warning(", ".mkdir(", "makedirs("];
/// The ends of the names of calls that only make a path.
const PATH_CALLS: [&str; 9] =
    ["Path", "expanduser", "format", "gettempdir", "home", "join", "paste0", "path", "str"];
/// A bracket that is still open after this many lines lies in a string.
const LONGEST_STATEMENT: usize = 30;

/// What the statements do that name a file, or a variable that holds its path.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct FileUses {
    pub overwrites: bool,
    pub appends: bool,
    /// Whether a statement seems to write it in some other way.
    saves: bool,
    pub reads: bool,
    /// Whether a statement does anything else with it, and so may read it or write it.
    is_unclear: bool,
    /// Whether such a statement has no sign of writing.
    has_other_use: bool,
}

impl FileUses {
    pub fn may_read(self) -> bool {
        self.reads || self.is_unclear
    }

    pub fn writes(self) -> bool {
        self.overwrites || self.appends || self.saves
    }

    pub fn only_reads(self) -> bool {
        self == Self { reads: true, ..Self::default() }
    }

    /// Whether every statement seems to write it.
    pub fn only_writes(self) -> bool {
        (self.overwrites || self.saves) && !(self.appends || self.reads || self.has_other_use)
    }

    /// Whether nothing of what the file held before can last.
    pub fn only_overwrites(self) -> bool {
        self.overwrites && !self.appends && !self.may_read()
    }

    /// Adds the uses in the text of a program, or else of a shell script.
    pub(super) fn add(&mut self, file_name: &str, text: &str, is_program: bool) {
        // The start of a name may be filled in, as in `{split}_results.json`.
        let endings =
            file_name.match_indices(['_', '-']).map(|(at, _)| format!("}}{}", &file_name[at..]));
        let mut spellings = std::iter::once(file_name.to_owned()).chain(endings);
        let Some(file_name) = spellings.find(|it| text.contains(it.as_str())) else { return };
        let file_name = file_name.as_str();
        let statements = statements(text, is_program);
        let naming = statements.iter().filter(|statement| statement.contains(file_name));
        let holders: HashSet<String> = naming.filter_map(|it| holder_in(it)).collect();
        let is_named_in = |text: &str| {
            text.contains(file_name) || identifiers(text).any(|word| holders.contains(word))
        };
        for statement in statements.iter().filter(|it| is_named_in(it)) {
            let has_any = |markers: &[&str]| markers.iter().any(|it| statement.contains(it));
            let redirects = |arrow| {
                let rest = statement.split(arrow).skip(1);
                rest.filter_map(|rest| rest.split_whitespace().next()).any(is_named_in)
            };
            let is_holder = statement.contains(file_name) && holder_in(statement).is_some();
            // One that writes the file and names it again, as `cat data/x > x` does, also reads it.
            let is_whole_name =
                |it: &&str| it.rsplit('/').next() == Some(file_name) || holders.contains(*it);
            let is_named_twice =
                statement.split(is_separator).filter(is_whole_name).nth(1).is_some();
            if has_any(&APPEND_MARKERS) || redirects(">>") {
                self.appends = true;
            } else if (is_program && has_any(&OVERWRITING_CALLS)) || (!is_program && redirects(">"))
            {
                self.overwrites = true;
                self.reads |=
                    is_named_twice || has_any(&["read_", "load("]) || has_any(&ASKING_CALLS);
            } else if !is_holder
                && (!has_any(&MENTIONING_CALLS) || (is_program && calls_reader(statement)))
            {
                let reads =
                    if is_program { calls_reader(statement) } else { runs_reader(statement) };
                let saves = is_program && has_any(&WRITE_MARKERS);
                self.saves |= saves;
                if reads || (!is_program && redirects("<")) {
                    self.reads = true;
                } else {
                    self.is_unclear = true;
                    self.has_other_use |= !saves || is_named_twice;
                }
            }
        }
    }
}

/// Whether a statement of a program has a call that reads a file.
pub(super) fn calls_reader(statement: &str) -> bool {
    let calls = statement.split('(').rev().skip(1).filter_map(|before| identifiers(before).last());
    let reads = |word: &str| word == "open" || READING_WORDS.iter().any(|it| word.starts_with(it));
    let mut calls = calls.filter(|call| {
        ASKING_CALLS.contains(call) || *call == "from_pretrained" || call.split('_').any(reads)
    });
    calls.next().is_some() && !ALSO_WRITING.iter().any(|part| statement.contains(part))
}

/// Whether a statement of a shell script is a command that reads files.
fn runs_reader(statement: &str) -> bool {
    statement.split_whitespace().next().is_some_and(|it| READING_COMMANDS.contains(&it))
}

/// Splits a text into statements.
pub(super) fn statements(text: &str, is_program: bool) -> Vec<String> {
    if !is_program {
        let parts = code_lines(text).flat_map(|line| line.split([';', '|', '&']));
        return parts.map(str::to_owned).collect();
    }
    logical_lines(text).iter().flat_map(|line| line.split(';')).map(str::to_owned).collect()
}

/// Returns the lines of a program. One goes on until its brackets are closed.
pub(super) fn logical_lines(text: &str) -> Vec<String> {
    let (mut lines, mut open) = (Vec::new(), Vec::new());
    let mut depth = 0;
    for line in code_lines(text) {
        open.push(line);
        depth = (depth + line.matches(['(', '[']).count())
            .saturating_sub(line.matches([')', ']']).count());
        if depth == 0 || open.len() == LONGEST_STATEMENT {
            lines.push(open.join(" "));
            (open, depth) = (Vec::new(), 0);
        }
    }
    lines.extend(open.into_iter().map(str::to_owned));
    lines
}

fn code_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter(|line| !line.trim_start().starts_with('#'))
}

/// Returns the variable or the option that a statement gives a path to, if that is all it does.
fn holder_in(statement: &str) -> Option<String> {
    let value = statement.split_once('=').map_or("", |(_, value)| value);
    let makes_path = |call: &str| PATH_CALLS.iter().any(|it| call.ends_with(it));
    let only_names = value.split('(').rev().skip(1).all(makes_path) && !value.contains('`');
    assigned_name(statement).filter(|_| only_names || statement.contains("add_argument("))
}

/// Returns the variable or the option that a statement gives a value to.
pub(super) fn assigned_name(statement: &str) -> Option<String> {
    if let Some((_, option)) = statement.split_once("add_argument(") {
        let name = option.split_once("--")?.1.split(['"', '\'']).next()?;
        return Some(name.replace('-', "_"));
    }
    let (name, _) = statement.split_once('=').filter(|(it, _)| !it.contains(['(', '>', '-']))?;
    identifiers(name.split(':').next()?).last().map(str::to_owned)
}

pub(super) fn identifiers(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

#[test]
fn a_file_is_followed_through_one_variable() {
    let uses = |text: &str, is_program| {
        let mut uses = FileUses::default();
        uses.add("a.csv", text, is_program);
        (uses.only_overwrites(), uses.appends)
    };
    let (anew, unclear, appended) = ((true, false), (false, false), (false, true));
    assert_eq!(uses("table.to_csv(\n  'a.csv', index=False\n)\nlog.info('see a.csv')", true), anew);
    assert_eq!(
        uses("p.add_argument('--log-to', default='a.csv')\nopen(a.log_to, 'w')", true),
        anew
    );
    assert_eq!(uses("path: str = 'a.csv'\nt.to_csv(path,\n mode='a')", true), appended);
    assert_eq!(uses("old = read_csv('a.csv')\nconcat(old).to_csv('a.csv')", true), unclear);
    assert_eq!(uses("write_log('a.csv', row)", true), unclear);
    assert_eq!(uses("F=data/a.csv; [ -e $F ] || prepare > $F", false), unclear);
    assert_eq!(uses("sort data/a.csv > a.csv", false), unclear);
    assert_eq!(uses("echo x > a.csv; echo 1 >> a.csv", false), appended);
}

#[test]
fn a_file_is_only_read_if_every_statement_shows_that() {
    let only_reads = |text: &str, is_program| {
        let mut uses = FileUses::default();
        uses.add("a.csv", text, is_program);
        uses.only_reads()
    };
    assert!(only_reads("path = '/d/a.csv'\nprint(path)\nrows = pd.read_csv(path)", true));
    assert!(only_reads("p = root / 'a.csv'\nassert p.exists()\nnp.loadtxt(p)", true));
    assert!(only_reads("for line in open('a.csv'): pass", true));
    assert!(only_reads("cat a.csv >> all; sort < a.csv", false));
    assert!(!only_reads("open('a.csv', 'r+').read", true));
    assert!(!only_reads("download(url, 'a.csv')\nnp.loadtxt('a.csv')", true));
    assert!(!only_reads("sed -i 1d a.csv; cat a.csv", false));
}
