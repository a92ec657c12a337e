//! Every key of `labq.toml` and `config.toml`.
//!
//! The parser refuses what is not listed here, and the JSON Schemas and the reference in the docs
//! are made from these tables.

mod project;
mod schema;
mod targets;
#[cfg(test)]
mod tests;

pub use project::*;
pub use schema::schema;
pub use targets::*;

/// What a value may be.
#[derive(Debug, Clone, Copy)]
pub enum ValueType {
    Text,
    Flag,
    /// Turns off what another table says.
    False,
    /// With the least.
    Whole(u32),
    Number,
    Percent,
    Size,
    Time,
    /// As in `"0..4"`.
    Range,
    Word(&'static [&'static str]),
    /// The same, in any letter case.
    LooseWord(&'static [&'static str]),
    Any,
    List(&'static ValueType),
    Table(&'static Section),
    /// A table whose keys the user chooses.
    Named(&'static ValueType),
    /// The same, of targets: `local` is not like the others.
    Targets,
    Either(&'static [ValueType]),
}

const TEXTS: ValueType = ValueType::Either(&[ValueType::Text, ValueType::List(&ValueType::Text)]);
const TEXT_OR_FALSE: ValueType = ValueType::Either(&[ValueType::Text, ValueType::False]);

#[derive(Debug, Clone, Copy)]
pub struct Key {
    pub name: &'static str,
    pub shape: ValueType,
    pub meaning: &'static str,
    /// In words. Empty if leaving it out simply does without.
    pub default: &'static str,
    /// The page of the docs that says more, or nothing.
    pub page: &'static str,
}

const fn key(name: &'static str, shape: ValueType, meaning: &'static str) -> Key {
    Key { name, shape, meaning, default: "", page: "" }
}

impl Key {
    const fn or(self, default: &'static str) -> Self {
        Self { default, ..self }
    }

    const fn see(self, page: &'static str) -> Self {
        Self { page, ..self }
    }
}

/// A kind of table.
#[derive(Debug)]
pub struct Section {
    pub title: &'static str,
    /// Its header, as in `[jobs.NAME]`. Empty for the top of a file.
    pub header: &'static str,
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

    /// Its name in a schema, and its anchor in the reference.
    pub fn id(&self) -> String {
        self.title.to_lowercase().replace(['\'', '.'], "").replace(' ', "-")
    }

    /// It and the tables inside it, each once and before its own.
    pub fn with_inner(&'static self) -> Vec<&'static Self> {
        let (mut found, mut pending) = (Vec::<&Self>::new(), vec![self]);
        while let Some(next) = pending.pop() {
            if found.iter().all(|known| known.title != next.title) {
                let inner: Vec<_> = next.keys().flat_map(|key| key.shape.sections()).collect();
                pending.extend(inner.into_iter().rev());
                found.push(next);
            }
        }
        found
    }
}

impl ValueType {
    pub fn sections(&self) -> Vec<&'static Section> {
        match self {
            Self::Table(section) => vec![section],
            Self::Targets => vec![&LOCAL, &LAB, &CLUSTER],
            Self::List(inner) | Self::Named(inner) => inner.sections(),
            Self::Either(shapes) => shapes.iter().flat_map(Self::sections).collect(),
            _ => Vec::new(),
        }
    }
}
