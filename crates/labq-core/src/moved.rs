//! Corrects the paths that were stored before a project was renamed.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Where a folder was, and where it is now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Move {
    pub from: PathBuf,
    pub to: PathBuf,
}

impl Move {
    pub fn path(&self, path: &Path) -> PathBuf {
        match path.strip_prefix(&self.from) {
            Ok(inside) => self.to.iter().chain(inside).collect(),
            Err(_) => path.to_owned(),
        }
    }

    /// Corrects a path, or a list of paths such as `PATH`.
    pub fn text(&self, text: &str) -> String {
        let corrected = |part: &str| self.path(part.as_ref()).to_string_lossy().into_owned();
        if Path::new(text).starts_with(&self.from) && !text.contains(":/") {
            return corrected(text);
        }
        text.split(':').map(corrected).collect::<Vec<_>>().join(":")
    }

    /// Corrects every path in a stored value.
    pub fn apply<T: Serialize + DeserializeOwned>(&self, value: &mut T) {
        let Ok(mut json) = serde_json::to_value(&*value) else { return };
        self.apply_to_json(&mut json);
        if let Ok(corrected) = serde_json::from_value(json) {
            *value = corrected;
        }
    }

    fn apply_to_json(&self, json: &mut Value) {
        match json {
            Value::String(text) => *text = self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.apply_to_json(item)),
            Value::Object(object) => object.values_mut().for_each(|it| self.apply_to_json(it)),
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_paths_in_the_folder_change() {
        let moved = Move { from: "/a/old".into(), to: "/b/new".into() };
        assert_eq!(moved.text("/a/old:/a/older/x::/a/old/bin"), "/b/new:/a/older/x::/b/new/bin");
        assert_eq!(moved.text("https://x/a/old"), "https://x/a/old");
    }
}
