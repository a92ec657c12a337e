//! Finds the Python files that a command runs or imports.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};

use labq_store::files;

use super::PythonText;

const MOST_FILES: usize = 200;

/// Returns the project's scripts of a command that starts in `folder`, and then what they import,
/// the nearest first. It also looks into the shell scripts that the command names.
pub fn sources_of(command: &str, folder: &Path) -> Vec<(PathBuf, PythonText)> {
    let mut roots = vec![folder.to_owned(), folder.join("src")];
    let mut pending = VecDeque::from(named_in(command, &roots));
    let (mut sources, mut seen) = (Vec::new(), HashSet::new());
    while let Some(path) = pending.pop_front()
        && seen.len() < MOST_FILES
    {
        if !path.is_file() || !seen.insert(path.clone()) {
            continue;
        }
        let text = files::read_script(&path).unwrap_or_default();
        if path.extension().is_some_and(|extension| extension != "py") {
            pending.extend(named_in(&text, &roots));
            continue;
        }
        // Python imports from the folder of its script.
        if sources.is_empty() {
            roots.push(files::parent(&path).to_owned());
        }
        let text = PythonText::new(&text);
        pending.extend(text.statements().iter().flat_map(|it| imported_by(it, &path, &roots)));
        sources.push((path, text));
    }
    sources
}

/// Returns a command, and the text of the shell scripts that it names.
pub fn shell_scripts_of(command: &str, folder: &Path) -> Vec<String> {
    let mut named = named_in(command, &[folder.to_owned()]);
    named.retain(|path| path.extension().is_some_and(|extension| extension != "py"));
    let texts = named.iter().filter_map(|path| files::read_script(path));
    [command.to_owned()].into_iter().chain(texts).collect()
}

pub fn shell_words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|c: char| c.is_whitespace() || "\"';()".contains(c)).filter(|word| !word.is_empty())
}

/// Returns the modules that a file may load.
pub fn imports_of(text: &PythonText) -> Vec<String> {
    text.statements().iter().flat_map(|statement| modules_in(statement)).collect()
}

/// Returns the scripts, and the modules after `-m`, that shell code may name.
fn named_in(code: &str, roots: &[PathBuf]) -> Vec<PathBuf> {
    let words: Vec<&str> = shell_words(code).collect();
    let is_script = |word: &&&str| [".py", ".sh", ".bash"].iter().any(|end| word.ends_with(end));
    let mut paths: Vec<PathBuf> =
        words.iter().filter(is_script).map(|it| roots[0].join(it)).collect();
    for pair in words.windows(2).filter(|pair| pair[0] == "-m") {
        for module in [pair[1], &format!("{}.__main__", pair[1])] {
            paths.extend(roots.iter().flat_map(|root| files_of(module, root)));
        }
    }
    paths
}

/// Returns the modules that an `import` statement may load.
fn modules_in(statement: &str) -> Vec<String> {
    let words = statement.split(|c: char| c.is_whitespace() || ",()".contains(c));
    let words: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
    match words[..] {
        ["import", ref names @ ..] => names.iter().map(|&name| name.to_owned()).collect(),
        ["from", package, "import", ref names @ ..] => {
            let inner = names.iter().map(|name| format!("{package}.{name}"));
            [package.to_owned()].into_iter().chain(inner).collect()
        }
        _ => Vec::new(),
    }
}

/// Returns the files that an `import` statement may load.
fn imported_by(statement: &str, file: &Path, roots: &[PathBuf]) -> Vec<PathBuf> {
    let modules = modules_in(statement);
    let dots = modules.first().map_or(0, |name| name.bytes().take_while(|&it| it == b'.').count());
    let roots: Vec<&Path> = match dots {
        0 => roots.iter().map(PathBuf::as_path).collect(),
        _ => file.ancestors().nth(dots).into_iter().collect(),
    };
    modules.iter().flat_map(|name| roots.iter().flat_map(|root| files_of(name, root))).collect()
}

fn files_of(module: &str, root: &Path) -> [PathBuf; 2] {
    let path = root.join(module.trim_start_matches(['.', '/']).replace('.', "/"));
    [path.with_extension("py"), path.join("__init__.py")]
}
