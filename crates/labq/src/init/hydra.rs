//! Recognises a Hydra application, and reads the keys of its main configuration file.

use std::path::Path;

use labq_store::files;

use labq_node::python_source::{PythonText, plain_string};

/// Returns the dotted keys that have plain values, each with its value, or `None` if the script does
/// not use Hydra. `folder` holds the script.
pub fn keys(text: &PythonText, folder: &Path) -> Option<Vec<(String, String)>> {
    let call = text.calls("hydra.main").into_iter().next()?;
    let argument = |name: &str, position: usize| {
        plain_string(call.keyword(name).or(call.positional.get(position).copied())?)
    };
    let yaml = argument("config_name", 1).and_then(|name| {
        let folder = folder.join(argument("config_path", 0).unwrap_or_default());
        files::read_script(&folder.join(format!("{}.yaml", name.trim_end_matches(".yaml"))))
    });
    Some(plain_keys(&yaml.unwrap_or_default()))
}

/// Reads only lines of the form `key: value`, and the mappings that they lie in.
fn plain_keys(yaml: &str) -> Vec<(String, String)> {
    let mut keys = Vec::new();
    let mut parents: Vec<(usize, &str)> = Vec::new();
    for line in yaml.lines() {
        let content = line.split('#').next().unwrap_or_default();
        let Some((key, value)) = content.trim().split_once(':') else { continue };
        let indent = content.len() - content.trim_start().len();
        parents.retain(|&(outer, _)| outer < indent);
        parents.push((indent, key));
        let path = parents.iter().map(|&(_, key)| key).collect::<Vec<_>>().join(".");
        if !value.is_empty() && labq_core::template::is_name(&path) {
            keys.push((path, value.trim().to_owned()));
        }
    }
    keys
}
