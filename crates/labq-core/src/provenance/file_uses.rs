//! Whether a job reads a file, writes it anew or appends to it, judged by its text.

use std::collections::HashSet;

/// Parts of statements that append to a file, and of those that write or read one.
const APPEND_MARKERS: [&str; 10] =
    ["tee -a", "append=T", "'a'", "\"a\"", "'a+'", "\"a+\"", "'ab'", "\"ab\"", "'at'", "\"at\""];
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
pub(super) const READ_MARKERS: [&str; 3] = ["read", "load", "open("];

/// What the statements do that name a file, or a variable that holds its path.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct FileUses {
    pub writes: bool,
    pub appends: bool,
    /// Whether a statement does anything else with it, such as testing whether it exists.
    pub reads: bool,
}

impl FileUses {
    /// Whether nothing of what the file held before can last.
    pub fn only_overwrites(self) -> bool {
        self.writes && !self.appends && !self.reads
    }

    /// Whether one run may write the file for the next to read.
    pub fn is_cache(self) -> bool {
        self.writes && !self.appends && self.reads
    }

    /// Adds the uses in the text of a program, or else of a shell script.
    pub(super) fn add(&mut self, file_name: &str, text: &str, is_program: bool) {
        let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
        let statements: Vec<&str> = lines.flat_map(|line| line.split([';', '|', '&'])).collect();
        let naming = statements.iter().filter(|statement| statement.contains(file_name));
        let holders: HashSet<String> = naming.filter_map(|it| holder_in(it)).collect();
        let names_it =
            |text: &str| text.contains(file_name) || words(text).any(|word| holders.contains(word));
        for statement in statements.into_iter().filter(|it| names_it(it)) {
            let has_any = |markers: &[&str]| markers.iter().any(|it| statement.contains(it));
            let redirects = |arrow| {
                let rest = statement.split(arrow).skip(1);
                rest.filter_map(|rest| rest.split_whitespace().next()).any(names_it)
            };
            let writes = if is_program { has_any(&WRITE_MARKERS) } else { redirects(">") };
            if has_any(&APPEND_MARKERS) || redirects(">>") {
                self.appends = true;
            } else if statement.contains(file_name) && holder_in(statement).is_some() {
                continue;
            } else if is_program && has_any(&["read", "load", "exists", "is_file", "isfile"]) {
                self.reads = true;
            } else if writes {
                self.writes = true;
            } else {
                self.reads |= !has_any(&["print(", "echo "]);
            }
        }
    }
}

/// Returns the variable or the option that a statement gives a path to, if that is all it does.
fn holder_in(statement: &str) -> Option<String> {
    if let Some((_, option)) = statement.split_once("add_argument(") {
        let name = option.split_once("--")?.1.split(['"', '\'']).next()?;
        return Some(name.replace('-', "_"));
    }
    let (name, value) = statement.split_once('=')?;
    let is_assignment = !name.contains(['(', '>', '-']);
    let makes_path = ["Path(", "path", "paste", "format("].iter().any(|it| value.contains(it));
    let opens = READ_MARKERS.iter().any(|call| value.contains(call))
        || (value.contains(['(', '`']) && !makes_path);
    let name = words(name.split(':').next()?).last()?;
    (is_assignment && !opens).then(|| name.to_owned())
}

pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

#[test]
fn a_file_is_followed_through_one_variable() {
    let uses = |text: &str, is_program| {
        let mut uses = FileUses::default();
        uses.add("a.csv", text, is_program);
        (uses.only_overwrites(), uses.is_cache(), uses.appends)
    };
    let (anew, cache, appended) =
        ((true, false, false), (false, true, false), (false, false, true));
    assert_eq!(uses("table.to_csv('a.csv', index=False)", true), anew);
    assert_eq!(
        uses("p.add_argument('--log-to', default='a.csv')\nopen(a.log_to, 'w')", true),
        anew
    );
    assert_eq!(uses("path: str = 'a.csv'\nprint(path)\nt.to_csv(path, mode='a')", true), appended);
    assert_eq!(uses("old = read_csv('a.csv')\nconcat(old).to_csv('a.csv')", true), cache);
    assert_eq!(uses("F=data/a.csv; [ -e $F ] || prepare > $F", false), cache);
    assert_eq!(uses("echo x > a.csv; echo 1 >> a.csv", false), appended);
}
