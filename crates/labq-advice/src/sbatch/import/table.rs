//! Writes TOML in the order and layout that a person would choose.

use toml_writer::{ToTomlKey, ToTomlValue, TomlStringBuilder};

/// A TOML table, as its keys and values in their written form.
#[derive(Debug, Default)]
pub struct Table(Vec<(String, String)>);

impl Table {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.iter().any(|(other, _)| other == key)
    }

    pub fn set(&mut self, key: &str, value: impl ToTomlValue) {
        self.put(key.to_toml_key(), value.to_toml_value());
    }

    /// Sets a key to shell code, keeping backslashes and quotes as they stand where TOML allows it.
    pub fn set_code(&mut self, key: &str, code: &str) {
        let builder = TomlStringBuilder::new(code);
        let literal = if code.contains('\n') { builder.as_ml_literal() } else { None };
        self.set(key, literal.unwrap_or_else(|| builder.as_default()));
    }

    /// Adds an inner table: on one line if that is short, or else with a dotted key for each entry.
    pub fn nest(&mut self, key: &str, inner: Self) {
        let line = inner.lines().collect::<Vec<_>>().join(", ");
        match line.len() {
            0 => {}
            ..80 if !line.contains('\n') => self.put(key.to_owned(), format!("{{ {line} }}")),
            _ => self.0.extend(inner.0.into_iter().map(|(k, value)| (format!("{key}.{k}"), value))),
        }
    }

    fn put(&mut self, key: String, value: String) {
        self.0.retain(|(other, _)| *other != key);
        self.0.push((key, value));
    }

    fn lines(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(key, value)| format!("{key} = {value}"))
    }

    /// Returns the table as TOML, under the header that `path` names.
    pub fn to_toml(&self, path: &[&str]) -> String {
        let path: Vec<String> = path.iter().map(|key| key.to_toml_key()).collect();
        let lines: String = self.lines().map(|line| line + "\n").collect();
        format!("[{}]\n{lines}", path.join("."))
    }
}
