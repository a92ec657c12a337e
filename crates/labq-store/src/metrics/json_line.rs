//! One line of `LABQ_METRICS`, as Python's `json` writes it.

use std::borrow::Cow;
use std::fmt;
use std::sync::LazyLock;

use labq_core::curve::STEP_KEYS;
use regex::bytes::{Captures, Regex};
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::formats::Cell;
use super::values::Values;

/// The cells of an object, with their names.
type Cells<'a> = Vec<(Cow<'a, str>, Cell)>;

/// Records each metric in a line. A line that is no JSON object counts as skipped, if it `is_whole`.
pub fn read_into(values: &mut Values, line: &[u8], is_whole: bool) {
    let line = line.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(line).trim_ascii_start();
    let mut parse = |line: &[u8]| {
        let mut parser = serde_json::Deserializer::from_slice(line);
        let found = cells(&mut parser)?;
        parser.end().ok()?;
        record(values, &found);
        Some(())
    };
    if parse(line).or_else(|| parse(&with_words_quoted(line))).is_none() && is_whole {
        values.skipped += 1;
    }
}

/// Returns the cells of an object, or `None` for anything else. Those in inner objects are named
/// like `val/loss`.
pub fn cells<'a>(object: impl Deserializer<'a>) -> Option<Cells<'a>> {
    let mut found = Cells::new();
    object.deserialize_map(Flattener { name: None, found: &mut found }).ok()?;
    Some(found)
}

/// Records the numbers of one object, at the step that is among them.
fn record(values: &mut Values, cells: &Cells<'_>) {
    let numbers = || cells.iter().filter_map(|(name, cell)| Some((name.as_ref(), cell.number()?)));
    let step = |key: &&str| numbers().find(|(name, _)| name == key).map(|(_, step)| step);
    let step = STEP_KEYS.iter().find_map(step);
    for (name, value) in numbers().filter(|(name, _)| !STEP_KEYS.contains(name)) {
        values.record(name, step, value);
    }
}

/// Puts quotes around `NaN` and `Infinity`, which Python writes although JSON lacks them.
pub fn with_words_quoted(line: &[u8]) -> Cow<'_, [u8]> {
    static STRING_OR_WORD: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r#"(?i-u)"(?:[^"\\]|\\.)*"|(-?(?:nan|infinity|inf))"#).ok());
    let quoted = |found: &Captures<'_>| match found.get(1) {
        Some(word) => [b"\"", word.as_bytes(), b"\""].concat(),
        None => found[0].to_vec(),
    };
    STRING_OR_WORD.as_ref().map_or(Cow::Borrowed(line), |words| words.replace_all(line, quoted))
}

/// Collects the cells in a value.
struct Flattener<'a, 'de> {
    name: Option<Cow<'de, str>>,
    found: &'a mut Cells<'de>,
}

impl Flattener<'_, '_> {
    fn add(self, cell: Cell) {
        self.found.extend(self.name.map(|name| (name, cell)));
    }
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> DeserializeSeed<'de> for Flattener<'_, 'de> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Flattener<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(Key(key)) = map.next_key()? {
            let name =
                self.name.as_ref().map_or(key.clone(), |outer| format!("{outer}/{key}").into());
            map.next_value_seed(Flattener { name: Some(name), found: self.found })?;
        }
        Ok(())
    }

    fn visit_f64<E>(self, value: f64) -> Result<(), E> {
        self.add(Cell::Number(value));
        Ok(())
    }

    fn visit_i64<E: serde::de::Error>(self, value: i64) -> Result<(), E> {
        self.visit_f64(value as f64)
    }

    fn visit_u64<E: serde::de::Error>(self, value: u64) -> Result<(), E> {
        self.visit_f64(value as f64)
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.add(Cell::of_json_text(text));
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<(), A::Error> {
        IgnoredAny.visit_seq(items).map(drop)
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.add(Cell::Empty);
        Ok(())
    }
}
