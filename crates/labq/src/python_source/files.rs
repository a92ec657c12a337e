//! Finds the Python files that a command runs or imports.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};

use labq_store::files;

use super::PythonText;

const MOST_FILES: usize = 200;

/// Returns the scripts of a command that starts in `folder`, and then what they import, the nearest
/// first. It also looks into the shell scripts that the command names. If the project has none of
/// these, the program may be a package that is installed beside `python`.
pub fn sources_of(
    command: &str,
    folder: &Path,
    python: Option<&Path>,
) -> Vec<(PathBuf, PythonText)> {
    let roots = vec![folder.to_owned(), folder.join("src")];
    let own = with_imports(named_in(command, &roots), roots, &|_| true);
    match python {
        Some(python) if own.is_empty() => installed_sources(command, files::parent(python)),
        _ => own,
    }
}

/// Returns the sources of the installed package that a command starts, by `-m` or by a script in `bin`.
fn installed_sources(command: &str, bin: &Path) -> Vec<(PathBuf, PythonText)> {
    let versions = files::entries(&files::parent(bin).join("lib")).unwrap_or_default();
    let roots: Vec<PathBuf> = versions.iter().map(|it| it.path().join("site-packages")).collect();
    if roots.is_empty() {
        return Vec::new();
    }
    let mut entries = named_in(command, &roots);
    for script in command.split_whitespace().map(|word| bin.join(word)) {
        let text = files::read_script(&script).unwrap_or_default();
        if text.lines().next().is_some_and(|line| line.starts_with("#!")) {
            entries.extend(text.lines().flat_map(|line| imported_by(line, &script, &roots)));
        }
    }
    // The libraries that the package uses have options of their own, which are not the program's.
    let package_of = |path: &Path| {
        let is_top = |above: &&Path| roots.iter().any(|root| Some(&**root) == above.parent());
        path.ancestors().find(is_top).map(Path::to_owned)
    };
    let packages: HashSet<_> = entries.iter().filter_map(|path| package_of(path)).collect();
    let is_own = |path: &Path| package_of(path).is_some_and(|it| packages.contains(&it));
    with_imports(entries, roots.clone(), &is_own)
}

fn with_imports(
    entries: Vec<PathBuf>,
    mut roots: Vec<PathBuf>,
    is_own: &dyn Fn(&Path) -> bool,
) -> Vec<(PathBuf, PythonText)> {
    let mut pending = VecDeque::from(entries);
    let (mut sources, mut seen) = (Vec::new(), HashSet::new());
    while let Some(path) = pending.pop_front()
        && seen.len() < MOST_FILES
    {
        if !is_own(&path) || !path.is_file() || !seen.insert(path.clone()) {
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

/// Returns the scripts, and the modules after `-m`, that shell code may name.
fn named_in(code: &str, roots: &[PathBuf]) -> Vec<PathBuf> {
    let words = code.split(|c: char| c.is_whitespace() || "\"';()".contains(c));
    let words: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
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

/// Returns the files that an `import` statement may load.
fn imported_by(statement: &str, file: &Path, roots: &[PathBuf]) -> Vec<PathBuf> {
    let words = statement.split(|c: char| c.is_whitespace() || ",()".contains(c));
    let words: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
    let modules: Vec<String> = match words[..] {
        ["import", ref names @ ..] => names.iter().map(|&name| name.to_owned()).collect(),
        ["from", package, "import", ref names @ ..] => {
            let inner = names.iter().map(|name| format!("{package}.{name}"));
            [package.to_owned()].into_iter().chain(inner).collect()
        }
        _ => return Vec::new(),
    };
    let dots = words.get(1).map_or(0, |name| name.bytes().take_while(|&it| it == b'.').count());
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
