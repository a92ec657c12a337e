//! Typed access to a TOML document that keeps the position of every key and value.

use std::ops::Range;
use std::str::FromStr;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::ConfigError;
use super::keys::Section;
use crate::UserError;
use crate::text::{count, suggest};
use crate::value::Value;

/// The most keys that a table may have. Keys are looked up one by one, so the time for a table
/// grows with the square of its size.
const MAX_KEYS: usize = 5000;
const MAX_KEY_BYTES: usize = 4096;

/// Parses a TOML document, and checks that no table or key is too large.
pub fn parse(text: &str) -> Result<Spanned<DeTable<'_>>, ConfigError> {
    let document = parse_syntax(text)?;
    check_size(document.get_ref())?;
    Ok(document)
}

fn check_size(table: &DeTable<'_>) -> Result<(), ConfigError> {
    if let Some(key) = table.keys().nth(MAX_KEYS) {
        let message = format!("a table may have at most {}", count(MAX_KEYS, "key"));
        let help = "use a `grid` for many similar jobs, and a file of its own for data";
        return Err(ConfigError { span: key.span(), error: UserError::new(message, help) });
    }
    if let Some(key) = table.keys().find(|key| key.get_ref().len() > MAX_KEY_BYTES) {
        let message = format!("a key may have at most {}", count(MAX_KEY_BYTES, "byte"));
        return Err(ConfigError { span: key.span(), error: UserError::new(message, "shorten it") });
    }
    let mut pending: Vec<&Spanned<DeValue<'_>>> = table.values().collect();
    while let Some(value) = pending.pop() {
        match value.get_ref() {
            DeValue::Table(inner) => check_size(inner)?,
            DeValue::Array(items) => pending.extend(items.iter()),
            _ => {}
        }
    }
    Ok(())
}

fn parse_syntax(text: &str) -> Result<Spanned<DeTable<'_>>, ConfigError> {
    DeTable::parse(text).map_err(|error| {
        let span = error.span().unwrap_or(0..0);
        let before = text.get(..span.start).unwrap_or_default();
        let line = text[before.rfind('\n').map_or(0, |end| end + 1)..].lines().next().unwrap_or("");
        let help = if line.contains(['“', '”', '‘', '’']) {
            "this line has typographic quotes; retype them as \" or '"
        } else if line.contains('\u{a0}') {
            "this line has a no-break space, as text from a web page does; retype its spaces"
        } else if line.contains('\r') {
            "the lines of this file end in CR alone; save it with LF or CRLF"
        } else if line.starts_with("```") {
            "this line is Markdown; remove it"
        } else if error.message().contains("unquoted key") {
            "put a name that has accents or other signs in quotes, as in \"année\" = 1"
        } else if error.message().contains("escape") {
            "inside \"…\" a backslash starts an escape; use '…' to keep it as it is"
        } else if error.message().contains("duplicate") {
            "keep one of the two"
        } else {
            "in TOML, text goes in quotes (time = \"2h\") and a list in brackets (lr = [0.1, 0.01])"
        };
        ConfigError { span, error: UserError::new(error.message(), help) }
    })
}

/// A TOML table. Its getters return `None` for a missing key, and an error for a wrong value.
#[derive(Clone, Copy)]
pub struct Table<'a>(&'a DeTable<'a>);

impl<'a> Table<'a> {
    /// Returns the document's top-level table.
    pub fn top(document: &'a Spanned<DeTable<'a>>) -> Self {
        Self(document.get_ref())
    }

    pub fn fields(&self) -> impl Iterator<Item = Field<'a>> + use<'a> {
        self.0.iter().map(|(key, value)| Field { name: key.get_ref(), key: key.span(), value })
    }

    pub fn get(&self, name: &str) -> Option<Field<'a>> {
        self.fields().find(|field| field.name == name)
    }

    /// Fails if the table has a key that `section` does not list.
    pub fn check_keys(&self, section: &Section) -> Result<(), ConfigError> {
        self.check_names(&section.keys().map(|key| key.name).collect::<Vec<_>>())
    }

    /// Fails if the table has a key that is not in `known`.
    pub fn check_names(&self, known: &[&str]) -> Result<(), ConfigError> {
        let Some(field) = self.fields().find(|field| !known.contains(&field.name)) else {
            return Ok(());
        };
        let help = suggest(field.name, known.iter().copied());
        Err(field.key_error(format!("unknown key `{}`", field.name), help))
    }

    pub fn subtable(&self, name: &str) -> Result<Option<Self>, ConfigError> {
        self.get(name).map(|field| field.table()).transpose()
    }

    pub fn string(&self, name: &str) -> Result<Option<String>, ConfigError> {
        self.get(name).map(|field| field.string().map(str::to_owned)).transpose()
    }

    /// Reads one string, or a list of strings.
    pub fn strings(&self, name: &str) -> Result<Option<Vec<String>>, ConfigError> {
        let texts = |field: Field<'_>| {
            field.one_or_more().iter().map(|item| Ok(item.string()?.to_owned())).collect()
        };
        self.get(name).map(texts).transpose()
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>, ConfigError> {
        let read = |field: Field<'_>| {
            field.value.get_ref().as_bool().ok_or_else(|| field.wrong_type("true or false", "true"))
        };
        self.get(name).map(read).transpose()
    }

    /// Reads a whole number that is at least `min`.
    pub fn number(&self, name: &str, min: u32) -> Result<Option<u32>, ConfigError> {
        let read = |field: Field<'_>| match field.to_value()? {
            Value::Int(number) if (i64::from(min)..=i64::from(u32::MAX)).contains(&number) => {
                Ok(number as u32)
            }
            _ => Err(field.error(
                format!("`{name}` must be a whole number, {min} or more"),
                format!("write it like {name} = 2, with no quotes"),
            )),
        };
        self.get(name).map(read).transpose()
    }

    /// Reads a size or a time. A bare number goes to the parser too, which asks for its unit.
    pub fn parsed<T: FromStr<Err = UserError>>(
        &self,
        name: &str,
    ) -> Result<Option<T>, ConfigError> {
        let read = |field: Field<'_>| {
            field.to_value()?.to_string().parse().map_err(|error| field.wrap_error(error))
        };
        self.get(name).map(read).transpose()
    }
}

/// A key and its value, each with its position in the file.
#[derive(Clone)]
pub struct Field<'a> {
    pub name: &'a str,
    key: Range<usize>,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Field<'a> {
    /// Makes `error` point at this field's value.
    pub fn wrap_error(&self, error: UserError) -> ConfigError {
        ConfigError { span: self.value.span(), error }
    }

    /// Makes `error` point at this field's key.
    pub fn wrap_key_error(&self, error: UserError) -> ConfigError {
        ConfigError { span: self.key.clone(), error }
    }

    /// Returns a new error that points at this field's value.
    pub fn error(&self, message: impl Into<String>, help: impl Into<String>) -> ConfigError {
        self.wrap_error(UserError::new(message, help))
    }

    /// Returns a new error that points at this field's key.
    pub fn key_error(&self, message: impl Into<String>, help: impl Into<String>) -> ConfigError {
        self.wrap_key_error(UserError::new(message, help))
    }

    fn wrong_type(&self, expected: &str, example: &str) -> ConfigError {
        let found = self.value.get_ref().type_str();
        let article = if found.starts_with(['a', 'i']) { "an" } else { "a" };
        self.error(
            format!("`{}` must be {expected}, not {article} {found}", self.name),
            format!("write it like {} = {example}", self.name),
        )
    }

    pub fn is_false(&self) -> bool {
        self.value.get_ref().as_bool() == Some(false)
    }

    pub fn is_list(&self) -> bool {
        self.value.get_ref().is_array()
    }

    pub fn string(&self) -> Result<&'a str, ConfigError> {
        self.value.get_ref().as_str().ok_or_else(|| self.wrong_type("text", "\"…\""))
    }

    pub fn table(&self) -> Result<Table<'a>, ConfigError> {
        let table = self.value.get_ref().as_table().map(Table);
        table.ok_or_else(|| self.wrong_type("a table", "{ key = value }"))
    }

    /// Returns the items of a list, each under this field's key.
    pub fn items(&self) -> Result<Vec<Self>, ConfigError> {
        let array =
            self.value.get_ref().as_array().ok_or_else(|| self.wrong_type("a list", "[…]"))?;
        Ok(array.iter().map(|value| Self { value, ..self.clone() }).collect())
    }

    /// Returns the items of a list, or else the field itself as the only item.
    pub fn one_or_more(&self) -> Vec<Self> {
        self.items().unwrap_or_else(|_| vec![self.clone()])
    }

    pub fn to_value(&self) -> Result<Value, ConfigError> {
        let unreadable = || self.error("this number cannot be read", "put it in quotes");
        Ok(match self.value.get_ref() {
            DeValue::String(text) => Value::Str(text.to_string()),
            DeValue::Boolean(flag) => Value::Bool(*flag),
            DeValue::Datetime(time) => Value::Str(time.to_string()),
            DeValue::Float(number) => {
                Value::Float(number.as_str().parse().map_err(|_| unreadable())?)
            }
            DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix())
                .ok()
                .and_then(|number| Value::integer(&number.to_string()))
                .ok_or_else(unreadable)?,
            DeValue::Array(_) => {
                Value::List(self.items()?.iter().map(Self::to_value).collect::<Result<_, _>>()?)
            }
            DeValue::Table(table) => {
                let pair = |field: Self| Ok((Value::Str(field.name.to_owned()), field.to_value()?));
                Value::Dict(Table(table).fields().map(pair).collect::<Result<_, ConfigError>>()?)
            }
        })
    }
}
