//! The paths outside the project that a program puts together, as in `Path.home() / ".cache" / "x"`.

use super::file_uses::{statements, words};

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

/// What programs put before the name of an environment variable.
const VARIABLE_READERS: [&str; 3] = ["environ[\"", "environ.get(\"", "getenv(\""];

/// The most names that are followed, so that the time grows only with the text.
const MOST_NAMES: usize = 20;

/// Returns the paths that a program joins onto a shared folder or onto an environment variable.
/// Those of a variable start with `$NAME`.
pub(super) fn joined_paths(text: &str) -> Vec<String> {
    let starts = SHARED_FOLDERS.iter().map(|(spelling, _)| *spelling).chain(VARIABLE_READERS);
    let text = text.replace('\'', "\"");
    if !starts.into_iter().any(|start| text.contains(start)) {
        return Vec::new();
    }
    // The program's own names for such folders, as in `home = Path.home()`.
    let (mut names, mut paths) = (Vec::<(String, String)>::new(), Vec::new());
    for statement in statements(&text, true) {
        let own = names.iter().map(|(name, folder)| (name.as_str(), folder.as_str()));
        let mut found = of_variables(&statement);
        for (spelling, folder) in SHARED_FOLDERS.into_iter().chain(own) {
            found.extend(rests_after(&statement, spelling).map(|rest| join(folder, rest)));
        }
        let assigned = statement.split_once('=').and_then(|(name, _)| words(name).next());
        if let Some((name, folder)) = assigned.zip(found.first())
            && is_folder(folder)
            && names.len() < MOST_NAMES
        {
            names.push((name.to_owned(), folder.clone()));
        }
        paths.extend(found);
    }
    paths
}

/// Whether a path is one onto which more must be joined before it is the program's own.
fn is_folder(path: &str) -> bool {
    SHARED_FOLDERS.iter().any(|(_, folder)| *folder == path)
        || (path.starts_with('$') && !path.contains('/'))
}

fn of_variables(statement: &str) -> Vec<String> {
    let rests = VARIABLE_READERS.into_iter().flat_map(|reader| statement.split(reader).skip(1));
    let path = |rest: &str| {
        // This passes over a default value.
        let ((name, _), (_, rest)) = (rest.split_once('"')?, rest.split_once([']', ')'])?);
        Some(join(&if name == "HOME" { "~".to_owned() } else { format!("${name}") }, rest))
    };
    rests.filter_map(path).collect()
}

/// Returns what follows each place where `spelling` stands as a whole.
fn rests_after<'a>(statement: &'a str, spelling: &'a str) -> impl Iterator<Item = &'a str> {
    let is_inside = |c: char| c.is_alphanumeric() || c == '_';
    statement.match_indices(spelling).filter_map(move |(at, _)| {
        let rest = &statement[at + spelling.len()..];
        (!statement[..at].ends_with(is_inside) && !rest.starts_with(is_inside)).then_some(rest)
    })
}

/// Joins the quoted names that `rest` starts with onto a folder, while one operator links them.
fn join(folder: &str, rest: &str) -> String {
    if let Some(inside) = rest.strip_prefix("}/") {
        return format!("{folder}/{}", inside.split('"').next().unwrap_or_default());
    }
    let rest = rest.trim_start_matches([' ', ')']).trim_start_matches(".expanduser()");
    let rest = rest.trim_start().trim_start_matches(".joinpath");
    let (mut path, mut operator) = (folder.to_owned(), None);
    for pair in Vec::from_iter(rest.split('"')).chunks_exact(2) {
        let link = pair[0].trim().trim_end_matches(['f', 'r']).trim_end().replace('(', ",");
        if !["/", ",", "+"].contains(&link.as_str())
            || *operator.get_or_insert(link.clone()) != link
        {
            break;
        }
        path = format!("{path}{}{}", if link == "+" { "" } else { "/" }, pair[1]);
    }
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_found_however_it_is_joined() {
        for (program, path) in [
            ("open(Path.home() / '.cache' / 'a.pkl', 'rb')", "~/.cache/a.pkl"),
            ("open(os.path.join(os.path.expanduser('~'), 'a', 'b'), 'rb')", "~/a/b"),
            ("Path('~/.cache').expanduser().joinpath('a', name, 'b')", "~/.cache/a"),
            ("load(f'{tempfile.gettempdir()}/a.npy')", "$TMPDIR/a.npy"),
            ("os.environ['HOME'] + '/a'", "~/a"),
            ("Path(os.getenv('WORK', '/tmp/w')) / 'a.pt'", "$WORK/a.pt"),
            ("platformdirs.user_cache_dir('a')", "$XDG_CACHE_HOME/a"),
            ("home = Path.home()\nroot = home / '.cache'\nat = root / 'a'", "~/.cache/a"),
            ("home = Path.home()\nother_home / 'a'", "~"),
        ] {
            assert_eq!(joined_paths(program).last().map(String::as_str), Some(path), "{program}");
        }
    }
}
