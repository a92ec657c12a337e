//! What labq must know of the files that list Python packages. Installing is left to pip and uv.

use std::collections::BTreeMap;

use toml::de::{DeTable, DeValue};

use crate::UserError;

/// A path that a `requirements.txt` names.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reference<'a> {
    /// Another such file, relative to this one.
    Include(&'a str),
    /// A package's folder or archive, relative to the project.
    Local(&'a str),
}

/// Returns the paths that the text of a `requirements.txt` names.
pub fn references(text: &str) -> Vec<Reference<'_>> {
    text.split(['\n', '\r']).filter_map(reference).collect()
}

fn reference(line: &str) -> Option<Reference<'_>> {
    let line = line.split(" #").next()?.split("\t#").next()?.trim();
    let value = |options: &[&str]| {
        let rest = options.iter().find_map(|option| line.strip_prefix(option))?;
        Some(rest.trim_start_matches([' ', '=', '\t']))
    };
    if let Some(path) = value(&["--requirement", "--constraint", "-r", "-c"]) {
        return if path.contains("://") { None } else { Some(Reference::Include(path)) };
    }
    let editable = value(&["--editable", "-e"]);
    let path = editable.unwrap_or(line).split(['[', ';']).next()?.trim();
    let is_path = editable.is_some() || path.starts_with('.') || path.contains('/');
    let is_local = is_path && !path.starts_with(['-', '#', '/']) && !path.contains([':', '@']);
    is_local.then_some(Reference::Local(path))
}

fn parse<'a>(name: &str, text: &'a str) -> Result<DeTable<'a>, UserError> {
    let document = DeTable::parse(text).map_err(|error| {
        UserError::new(format!("cannot read {name}: {}", error.message()), "correct that file")
    })?;
    Ok(document.into_inner())
}

fn get<'a>(table: &'a DeTable<'a>, key: &str) -> Option<&'a DeValue<'a>> {
    table.iter().find(|(name, _)| name.get_ref() == key).map(|(_, value)| value.get_ref())
}

/// Returns the `project.dependencies` of a `pyproject.toml`, or `None` if only a build can tell
/// them.
pub fn dependencies(text: &str) -> Result<Option<Vec<String>>, UserError> {
    let document = parse("pyproject.toml", text)?;
    let Some(project) = get(&document, "project").and_then(DeValue::as_table) else {
        return Ok(None);
    };
    let texts = |key: &str| -> Option<Vec<String>> {
        let items = get(project, key)?.as_array()?.iter();
        Some(items.filter_map(|item| Some(item.get_ref().as_str()?.to_owned())).collect())
    };
    let is_dynamic = texts("dynamic").unwrap_or_default().iter().any(|key| key == "dependencies");
    if is_dynamic {
        return Ok(None);
    }
    Ok(Some(texts("dependencies").unwrap_or_default()))
}

/// Returns the versions in a `uv.lock`, as constraints for pip. A package that is locked at several
/// versions, for several platforms, gets the range between them.
pub fn locked_versions(text: &str) -> Result<Vec<String>, UserError> {
    let document = parse("uv.lock", text)?;
    let packages = get(&document, "package").and_then(DeValue::as_array);
    let mut versions: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for package in packages.iter().flat_map(|all| all.iter()) {
        let Some(package) = package.get_ref().as_table() else { continue };
        let text = |key: &str| get(package, key)?.as_str();
        let source = get(package, "source").and_then(DeValue::as_table);
        let (Some(name), Some(version)) = (text("name"), text("version")) else { continue };
        if source.is_some_and(|source| ["git", "url"].iter().any(|k| get(source, k).is_some())) {
            return Err(UserError::new(
                format!("uv.lock takes {name} from a URL, which only uv can follow"),
                "install uv there, or use the file from `uv export` as `requirements`",
            ));
        } else if source.is_some_and(|source| get(source, "registry").is_some()) {
            // A wheelhouse has its own suffix, as in `2.4.0+computecanada`.
            versions.entry(name).or_default().extend(version.split('+').next());
        }
    }
    let constraint = |(name, versions): (&str, Vec<&str>)| match versions[..] {
        [first, .., last] if first != last => Some(format!("{name}>={first},<={last}")),
        _ => Some(format!("{name}=={}", versions.first()?)),
    };
    Ok(versions.into_iter().filter_map(constraint).collect())
}

#[cfg(test)]
mod tests {
    use super::Reference::{Include, Local};
    use super::*;

    #[test]
    fn a_requirements_file_names_other_files_and_folders() {
        let text = "-r base.txt # all\r\ntorch==2\n-e .[dev]\n./libs/x\n# a/b\n\
                    -e git+https://h/x\ny @ https://h/y\n--find-links wheels/\n-cpins.txt";
        let expected = [Include("base.txt"), Local("."), Local("./libs/x"), Include("pins.txt")];
        assert_eq!(references(text), expected);
    }

    #[test]
    fn only_static_dependencies_are_known() {
        let listed = dependencies("[project]\ndependencies = ['a>1']").unwrap();
        assert_eq!(listed.unwrap(), ["a>1"]);
        assert_eq!(dependencies("[project]\ndynamic = ['dependencies']").unwrap(), None);
        assert_eq!(dependencies("[tool.poetry]").unwrap(), None);
    }

    #[test]
    fn a_lock_becomes_constraints() {
        let entry = |name, version, source| {
            format!("[[package]]\nname = '{name}'\nversion = '{version}'\nsource.{source} = 'x'\n")
        };
        let lock = [("a", "1+cu1", "registry"), ("b", "1", "registry"), ("b", "2", "registry")];
        let lock = lock.map(|(n, v, s)| entry(n, v, s)).concat() + &entry("me", "0", "editable");
        assert_eq!(locked_versions(&lock).unwrap(), ["a==1", "b>=1,<=2"]);
        assert!(locked_versions(&entry("c", "1", "git")).is_err());
    }
}
