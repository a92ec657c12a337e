//! Every key of `labq.toml` and `config.toml`.
//!
//! The parser rejects what is not listed here, and the JSON Schemas and the reference in the docs
//! are made from these tables.

mod project;
mod schema;
mod targets;
#[cfg(test)]
mod tests;

pub use project::*;
pub use schema::schema;
pub use targets::*;

/// The type of value that a key accepts.
#[derive(Debug, Clone, Copy)]
pub enum ValueType {
    Text,
    Flag,
    /// The literal `false`, which turns off what another table says.
    False,
    /// A whole number, with its minimum.
    Whole(u32),
    /// A whole number that may be negative.
    Integer,
    Number,
    /// A part of one GPU.
    Share,
    Percent,
    Size,
    Time,
    /// A range such as `"0..4"`.
    Range,
    /// One of these words.
    Word(&'static [&'static str]),
    /// One of these words, in any letter case.
    LooseWord(&'static [&'static str]),
    Any,
    List(&'static ValueType),
    Table(&'static Section),
    /// A table whose keys the user chooses.
    Named(&'static ValueType),
    /// The table of targets by name, in which `local` has other keys than the rest.
    Targets,
    Either(&'static [ValueType]),
}

const TEXTS: ValueType = ValueType::Either(&[ValueType::Text, ValueType::List(&ValueType::Text)]);
const TEXT_OR_FALSE: ValueType = ValueType::Either(&[ValueType::Text, ValueType::False]);

/// A configuration key, with its documentation.
#[derive(Debug, Clone, Copy)]
pub struct Key {
    pub name: &'static str,
    pub value_type: ValueType,
    pub description: &'static str,
    /// The default, in words. It is empty if leaving the key out just turns the feature off.
    pub default: &'static str,
    /// The page of the docs that says more, or an empty string.
    pub page: &'static str,
}

const fn key(name: &'static str, value_type: ValueType, meaning: &'static str) -> Key {
    Key { name, value_type, description: meaning, default: "", page: "" }
}

impl Key {
    /// Sets the default.
    const fn or(self, default: &'static str) -> Self {
        Self { default, ..self }
    }

    /// Sets the page of the docs.
    const fn see(self, page: &'static str) -> Self {
        Self { page, ..self }
    }
}

/// A kind of table, with the keys that it may have.
#[derive(Debug)]
pub struct Section {
    pub title: &'static str,
    /// The table's header, such as `[jobs.NAME]`. It is empty for the top level of a file.
    pub header: &'static str,
    /// A key that the table must have.
    pub required: Option<&'static str>,
    groups: &'static [&'static [Key]],
}

const fn section(
    title: &'static str,
    header: &'static str,
    groups: &'static [&'static [Key]],
) -> Section {
    Section { title, header, required: None, groups }
}

impl Section {
    pub fn keys(&self) -> impl Iterator<Item = &'static Key> + use<> {
        self.groups.iter().copied().flatten()
    }

    /// Returns the section's name in a schema, which is also its anchor in the reference.
    pub fn id(&self) -> String {
        self.title.to_lowercase().replace(['\'', '.'], "").replace(' ', "-")
    }

    /// Returns this section and all sections inside it, each once, with parents before their
    /// children.
    pub fn with_inner(&'static self) -> Vec<&'static Self> {
        let (mut found, mut pending) = (Vec::<&Self>::new(), vec![self]);
        while let Some(next) = pending.pop() {
            if found.iter().all(|known| known.title != next.title) {
                let inner: Vec<_> = next.keys().flat_map(|key| key.value_type.sections()).collect();
                pending.extend(inner.into_iter().rev());
                found.push(next);
            }
        }
        found
    }
}

impl ValueType {
    /// Returns the sections that a value of this type holds directly.
    pub fn sections(&self) -> Vec<&'static Section> {
        match self {
            Self::Table(section) => vec![section],
            Self::Targets => vec![&LOCAL, &LAB, &CLUSTER],
            Self::List(inner) | Self::Named(inner) => inner.sections(),
            Self::Either(types) => types.iter().flat_map(Self::sections).collect(),
            _ => Vec::new(),
        }
    }
}
