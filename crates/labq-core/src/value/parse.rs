//! Values typed on the command line.

use std::collections::HashMap;

use super::Value;

/// Brackets that nest deeper than this are taken for plain text.
const MAX_DEPTH: usize = 16;

impl Value {
    /// Reads a number, a boolean, `None`, a tuple or a list. Anything else is a string, and so
    /// is a number with a leading zero, such as the id `007`.
    pub fn from_typed(text: &str) -> Self {
        match sequence(text, 0) {
            Some((value, "")) => value,
            _ => scalar(text),
        }
    }
}

/// Splits `A,B,C` into its values as typed. A comma belongs to its value after a backslash, inside
/// brackets of any kind, and in a value that has quotes around it.
pub fn split_values(text: &str) -> Vec<String> {
    let closers = closing_brackets(text);
    let mut values = Vec::new();
    let mut start = 0;
    while start <= text.len() {
        let mut end = start + literal_length(&text[start..]).unwrap_or(0);
        while end < text.len() && (text.as_bytes()[end] != b',' || text[..end].ends_with('\\')) {
            end = closers.get(&end).unwrap_or(&end) + 1;
        }
        values.push(text[start..end].replace("\\,", ","));
        start = end + 1;
    }
    values
}

/// Returns the length of the first value, if all of it is a tuple, a list or a quoted string.
fn literal_length(text: &str) -> Option<usize> {
    let rest = match text.chars().next()? {
        quote @ ('\'' | '"') => text[1..].split_once(quote)?.1,
        _ => sequence(text, 0)?.1,
    };
    (rest.is_empty() || rest.starts_with(',')).then_some(text.len() - rest.len())
}

/// Maps the position of each opening bracket to that of the bracket that closes it. Any kind closes
/// any other, as in `[0,1)`.
fn closing_brackets(text: &str) -> HashMap<usize, usize> {
    let mut open = Vec::new();
    let mut closers = HashMap::new();
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            b'(' | b'[' | b'{' => open.push(at),
            b')' | b']' | b'}' => {
                if let Some(opener) = open.pop() {
                    closers.insert(opener, at);
                }
            }
            _ => {}
        }
    }
    closers
}

fn scalar(text: &str) -> Value {
    match text {
        "true" | "True" => Value::Bool(true),
        "false" | "False" => Value::Bool(false),
        "None" => Value::None,
        _ => number(text).unwrap_or_else(|| Value::Str(text.to_owned())),
    }
}

fn number(text: &str) -> Option<Value> {
    match text.strip_prefix('-').unwrap_or(text).as_bytes() {
        [b'0', b'0'..=b'9', ..] => None,
        [b'0'..=b'9' | b'.', ..] => Value::integer(text).or_else(|| {
            // A short commit hash such as 123e456 overflows, and is better kept as text.
            text.parse().ok().filter(|number: &f64| number.is_finite()).map(Value::Float)
        }),
        _ => None,
    }
}

/// Parses a leading `(…)` or `[…]` of literals. Returns it with the text after it.
fn sequence(text: &str, depth: usize) -> Option<(Value, &str)> {
    let close = match text.as_bytes().first()? {
        b'(' if depth < MAX_DEPTH => ')',
        b'[' if depth < MAX_DEPTH => ']',
        _ => return None,
    };
    let mut items = Vec::new();
    let mut rest = text[1..].trim_start();
    while !rest.starts_with(close) {
        let (item, after) = sequence(rest, depth + 1).or_else(|| literal(rest, close))?;
        items.push(item);
        rest = after.trim_start();
        if !rest.starts_with(close) {
            rest = rest.strip_prefix(',')?.trim_start();
        }
    }
    Some((if close == ')' { Value::Tuple(items) } else { Value::List(items) }, &rest[1..]))
}

/// Parses one item of a sequence that ends at `close`. Returns it with the text after it.
fn literal(text: &str, close: char) -> Option<(Value, &str)> {
    if let Some(quote) = text.chars().next().filter(|c| matches!(c, '\'' | '"')) {
        let (content, rest) = text[1..].split_once(quote)?;
        return Some((Value::Str(content.to_owned()), rest));
    }
    let end = text.find([',', close])?;
    let value = scalar(text[..end].trim_end());
    (!matches!(value, Value::Str(_))).then_some((value, &text[end..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typed_text_gets_its_natural_type() {
        assert_eq!(Value::from_typed("1e-3"), Value::Float(0.001));
        assert_eq!(Value::from_typed("-4"), Value::Int(-4));
        let pair = Value::Tuple(vec![Value::Str("pca".into()), Value::Int(3)]);
        assert_eq!(Value::from_typed("('pca', 3)"), pair);
        for text in ["007", "nan", "1.2.3", "123e456", "(a)", "[1", "", "none"] {
            assert_eq!(Value::from_typed(text), Value::Str(text.into()));
        }
    }

    #[test]
    fn commas_split_unless_escaped_or_bracketed() {
        assert_eq!(split_values("a,b\\,c,,d\\e"), ["a", "b,c", "", "d\\e"]);
        assert_eq!(split_values("(8,),(8, 4),[x,y]"), ["(8,)", "(8, 4)", "[x,y]"]);
        assert_eq!(
            split_values("f(a,[b,é]),{a:1,b:2},'c,d'"),
            ["f(a,[b,é])", "{a:1,b:2}", "'c,d'"]
        );
        assert_eq!(split_values("(,it's,that's"), ["(", "it's", "that's"]);
        assert_eq!(split_values(""), [""]);
    }
}
