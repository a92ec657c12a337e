//! The paths outside the project that a program puts together, as in `Path.home() / ".cache" / "x"`.

use std::collections::HashMap;

use super::file_uses::{assigned_name, statements};

/// What programs write for a folder that many others use too, and that folder.
const SHARED_FOLDERS: [(&str, &str); 7] = [
    ("Path.home()", "~"),
    ("\"~\"", "~"),
    ("\"~/.cache\"", "~/.cache"),
    ("\"/tmp\"", "/tmp"),
    ("\"/dev/shm\"", "/dev/shm"),
    ("gettempdir()", "$TMPDIR"),
    ("user_cache_dir", "$XDG_CACHE_HOME"),
];

/// How Python code begins to look up an environment variable.
const LOOKUPS: [&str; 3] = ["environ[\"", "environ.get(\"", "getenv(\""];

// With these limits, the time grows only as the text does.
const MOST_FOLDER_NAMES: usize = 20;
const LONGEST_EXPRESSION: usize = 300;

/// What the statements of a program have given names to so far.
#[derive(Default)]
struct Names {
    /// The names of shared folders, as in `home = Path.home()`.
    folders: Vec<(String, String)>,
    /// The names of plain texts, as in `FILE = "features.pkl"`.
    texts: HashMap<String, String>,
}

/// Returns the paths that a program joins onto a shared folder or onto an environment variable.
/// Those of a variable start with `$NAME`, and `{}` stands for a part that is worked out.
pub(super) fn joined_paths(text: &str) -> Vec<String> {
    let text = text.replace('\'', "\"");
    let mut starts = SHARED_FOLDERS.iter().map(|(spelling, _)| *spelling).chain(LOOKUPS);
    if !starts.any(|start| text.contains(start)) {
        return Vec::new();
    }
    let (mut names, mut paths) = (Names::default(), Vec::new());
    for statement in statements(&text, true) {
        let commas_join =
            ["join", "Path(", "user_cache_dir"].iter().any(|it| statement.contains(it));
        let starts = names.starts_in(&statement);
        let joined = starts.into_iter().map(|(folder, rest)| names.join(folder, rest, commas_join));
        let found: Vec<String> = joined.collect();
        names.learn(&statement, &found);
        paths.extend(found);
    }
    paths
}

impl Names {
    /// Returns each folder that a path in a statement starts at, with the text that follows it.
    fn starts_in<'a>(&self, statement: &'a str) -> Vec<(String, &'a str)> {
        let lookups = LOOKUPS.into_iter().flat_map(|lookup| statement.split(lookup).skip(1));
        let mut starts: Vec<_> = lookups.filter_map(variable_and_rest).collect();
        let own = self.folders.iter().map(|(name, folder)| (name.as_str(), folder.as_str()));
        for (spelling, folder) in SHARED_FOLDERS.into_iter().chain(own) {
            for (at, _) in statement.match_indices(spelling) {
                let rest = &statement[at + spelling.len()..];
                if !statement[..at].ends_with(is_in_name) && !rest.starts_with(is_in_name) {
                    starts.push((folder.to_owned(), rest));
                }
            }
        }
        starts
    }

    fn learn(&mut self, statement: &str, paths: &[String]) {
        let Some(name) = assigned_name(statement) else { return };
        let value = statement.split_once('=').map_or("", |(_, value)| value.trim());
        if let Some((text, "")) = quoted(value) {
            self.texts.insert(name.clone(), text.to_owned());
        }
        for folder in paths.iter().filter(|path| is_start(path)) {
            if self.folders.len() < MOST_FOLDER_NAMES {
                self.folders.push((name.clone(), folder.clone()));
            }
        }
    }

    /// Joins onto a folder the parts that `rest` begins with.
    fn join(&self, mut path: String, rest: &str, commas_join: bool) -> String {
        let end = rest.char_indices().nth(LONGEST_EXPRESSION).map_or(rest.len(), |(at, _)| at);
        let rest = rest[..end].replace(".expanduser()", "").replace(").joinpath(", ",");
        if let Some(inside) = rest.strip_prefix("}/") {
            return format!("{path}/{}", inside.split('"').next().unwrap_or_default());
        }
        let mut rest = rest.trim_start_matches(')').trim_start_matches(".joinpath");
        // After a `/` or a `+`, a comma begins the next argument of some other call.
        let mut commas_join = commas_join;
        loop {
            let past_brackets = rest.trim_start_matches([' ', ')']);
            let (glue, after) = if let Some(after) = past_brackets.strip_prefix(['/', '+']) {
                commas_join = false;
                (if past_brackets.starts_with('/') { "/" } else { "" }, after)
            } else if commas_join && let Some(after) = rest.trim_start().strip_prefix([',', '(']) {
                ("/", after)
            } else {
                return path;
            };
            let Some((part, after)) = self.part(after.trim_start()) else { return path };
            (path, rest) = (format!("{path}{glue}{part}"), after);
        }
    }

    /// Splits off the quoted text or the name that `text` begins with. A call or an index ends the path.
    fn part<'a>(&'a self, text: &'a str) -> Option<(&'a str, &'a str)> {
        quoted(text).or_else(|| {
            let rest = text.trim_start_matches(|it| is_in_name(it) || it == '.');
            let name = &text[..text.len() - rest.len()];
            if name.is_empty() || rest.starts_with('=') {
                None
            } else if rest.starts_with(['(', '[']) {
                Some(("{}", ""))
            } else {
                Some((self.texts.get(name).map_or("{}", String::as_str), rest))
            }
        })
    }
}

/// Reads a lookup from its variable's name on. Returns the folder, and what follows the lookup.
fn variable_and_rest(text: &str) -> Option<(String, &str)> {
    let (name, _) = text.split_once('"')?;
    // A default value may have brackets of its own.
    let mut depth = 1;
    let (end, _) = text.char_indices().take(LONGEST_EXPRESSION).find(|(_, it)| {
        depth += i32::from("([".contains(*it)) - i32::from(")]".contains(*it));
        depth == 0
    })?;
    Some((if name == "HOME" { "~".to_owned() } else { format!("${name}") }, &text[end + 1..]))
}

/// Splits off the quoted text that `text` begins with.
fn quoted(text: &str) -> Option<(&str, &str)> {
    text.trim_start_matches(['f', 'r']).strip_prefix('"')?.split_once('"')
}

/// Whether more must be joined onto a path before it is the program's own.
pub(super) fn is_start(path: &str) -> bool {
    SHARED_FOLDERS.iter().any(|(_, folder)| *folder == path)
        || (path.starts_with('$') && !path.contains('/'))
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_found_however_it_is_joined() {
        for (program, path) in [
            ("open(Path.home() / '.cache' / 'a.pkl', 'rb')", "~/.cache/a.pkl"),
            ("open(os.path.join(os.path.expanduser('~'), 'a', 'b'), 'rb')", "~/a/b"),
            ("Path('~/.cache').expanduser().joinpath('a', name, 'b')", "~/.cache/a/{}/b"),
            ("load(f'{tempfile.gettempdir()}/a.npy')", "$TMPDIR/a.npy"),
            ("FILE = 'a.pt'\nos.path.join(gettempdir(), FILE)", "$TMPDIR/a.pt"),
            ("os.environ['HOME'] + '/a'", "~/a"),
            ("Path(os.getenv('WORK', pick())) / 'a.pt'", "$WORK/a.pt"),
            ("Path(os.getenv('ROOT', Path.home() / '.cache')) / 'a'", "~/.cache/a"),
            ("platformdirs.user_cache_dir('a')", "$XDG_CACHE_HOME/a"),
            ("self.home = Path.home()\nroot = self.home / '.cache'\nroot / 'a'", "~/.cache/a"),
            ("add_argument('--my-dir', default=Path.home())\nargs.my_dir / 'a'", "~/a"),
            ("home = Path.home()\nother_home / 'a'", "~"),
            ("{'root': '~', 'data': 'cifar'}", "~"),
        ] {
            assert_eq!(joined_paths(program).last().map(String::as_str), Some(path), "{program}");
        }
    }
}
