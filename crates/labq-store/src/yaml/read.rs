//! Reading parameters from YAML as PyYAML does.

use std::borrow::Cow;
use std::collections::HashMap;

use labq_core::encoding::decode;
use labq_core::text::printable;
use labq_core::value::{Opaque, Params, Value};
use saphyr_parser::{Event, Parser, ScalarStyle, StrInput, Tag};

use super::scalar;

/// Aliases can describe a value that no memory would hold.
const MAX_VALUES: usize = 1_000_000;
const MAX_DEPTH: usize = 64;

/// Reads a file in one of the encodings that PyYAML reads. A guess at another could give a wrong
/// value.
pub fn read_saved(content: &[u8]) -> Result<Params, String> {
    let file = decode(content);
    if file.has_errors {
        return Err("it is not UTF-8; save it so".to_owned());
    }
    read(&file.text)
}

/// Reads a mapping of parameters, or says why it cannot.
pub fn read(text: &str) -> Result<Params, String> {
    let text = without_indented_breaks(text)?;
    mapping(&text).map_err(|cause| {
        if text.contains(":\u{a0}") {
            format!("{cause}; retype the no-break space after a colon")
        } else {
            cause
        }
    })
}

/// Removes the indentation after Unicode line separators. PyYAML takes these for ends of lines and
/// indents what follows, but to the parser they are letters.
fn without_indented_breaks(text: &str) -> Result<Cow<'_, str>, String> {
    const BREAKS: [char; 3] = ['\u{85}', '\u{2028}', '\u{2029}'];
    if !text.contains(BREAKS) {
        return Ok(text.into());
    }
    if text.lines().any(|line| line.starts_with(BREAKS) || line.ends_with(BREAKS)) {
        return Err("a line starts or ends with a Unicode line separator; write that as \\u2028, \
                    \\u2029 or \\x85, in double quotes"
            .to_owned());
    }
    let pieces = text.split_inclusive(BREAKS).enumerate();
    Ok(pieces
        .map(|(at, piece)| if at == 0 { piece } else { piece.trim_start_matches(' ') })
        .collect())
}

fn mapping(text: &str) -> Result<Params, String> {
    let parser = Parser::new_from_str(text);
    let mut reader = Reader { parser, anchors: HashMap::new(), values: 0 };
    let Some(Value::Dict(pairs)) = reader.value(0)? else {
        return Err("it is not a mapping of names to values".to_owned());
    };
    let named = |(key, value)| match key {
        Value::Str(name) => Ok((name, value)),
        other => Err(format!("the key {other} is not a name")),
    };
    pairs.into_iter().map(named).collect()
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    /// The value of each anchor, with the number of values in it.
    anchors: HashMap<usize, (Value, usize)>,
    values: usize,
}

impl Reader<'_> {
    /// Reads the next value, or returns `None` at the end of a collection or of the text.
    fn value(&mut self, depth: usize) -> Result<Option<Value>, String> {
        let before = self.values;
        self.values += 1;
        if depth > MAX_DEPTH || self.values > MAX_VALUES {
            return Err("it is too large or too deeply nested".to_owned());
        }
        let Some(next) = self.parser.next() else { return Ok(None) };
        let (value, anchor) = match next.map_err(|error| error.to_string())?.0 {
            Event::StreamStart | Event::DocumentStart(..) => return self.value(depth),
            Event::Alias(anchor) => {
                let (value, size) = self.anchors.get(&anchor).ok_or("a value contains itself")?;
                self.values += size;
                return Ok(Some(value.clone()));
            }
            Event::Scalar(text, style, anchor, tag) => {
                (tagged_scalar(&text, style, &tag_name(tag.as_deref()))?, anchor)
            }
            Event::SequenceStart(anchor, tag) => {
                let items = self.items(depth)?;
                match tag_name(tag.as_deref()).as_str() {
                    "" | "seq" | "python/list" => (Value::List(items), anchor),
                    "python/tuple" => (Value::Tuple(items), anchor),
                    other => return Err(unknown_tag(other)),
                }
            }
            Event::MappingStart(anchor, tag) => {
                let mut items = self.items(depth)?.into_iter();
                let pairs = std::iter::from_fn(|| items.next().zip(items.next()));
                match tag_name(tag.as_deref()).as_str() {
                    "" | "map" | "python/dict" => (Value::Dict(pairs.collect()), anchor),
                    "set" => (Value::Set(pairs.map(|(key, _)| key).collect()), anchor),
                    other => return Err(unknown_tag(other)),
                }
            }
            _ => return Ok(None),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, (value.clone(), self.values - before));
        }
        Ok(Some(value))
    }

    fn items(&mut self, depth: usize) -> Result<Vec<Value>, String> {
        std::iter::from_fn(|| self.value(depth + 1).transpose()).collect()
    }
}

fn tag_name(tag: Option<&Tag>) -> String {
    let full = tag.map(|tag| format!("{}{}", tag.handle, tag.suffix)).unwrap_or_default();
    full.trim_start_matches("tag:yaml.org,2002:").to_owned()
}

fn unknown_tag(tag: &str) -> String {
    format!("it has a value of the type {tag}, which cannot be compared")
}

fn tagged_scalar(text: &str, style: ScalarStyle, tag: &str) -> Result<Value, String> {
    Ok(match tag {
        "" if style == ScalarStyle::Plain => scalar::resolve(text),
        "" | "str" | "python/str" | "python/unicode" => Value::Str(text.to_owned()),
        "null" | "bool" | "int" | "timestamp" | "python/long" => scalar::resolve(text),
        "float" => text.parse().map_or_else(|_| scalar::resolve(text), Value::Float),
        "binary" => opaque(Opaque::Bytes, text.split_whitespace().collect(), "+/=")?,
        "python/complex" => opaque(Opaque::Complex, scalar::complex(text), "+-.()")?,
        _ => match tag.strip_prefix("python/name:") {
            Some(name) => opaque(Opaque::Name, name.to_owned(), "._")?,
            None => return Err(unknown_tag(tag)),
        },
    })
}

/// Makes an opaque value. Its text is written back as it is, so besides letters and digits it may
/// have only `signs`.
fn opaque(kind: Opaque, text: String, signs: &str) -> Result<Value, String> {
    if text.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c)) {
        Ok(Value::Opaque(kind, text))
    } else {
        Err(format!("`{}` does not fit the type in its tag", printable(&text)))
    }
}
