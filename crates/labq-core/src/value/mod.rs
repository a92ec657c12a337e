//! Parameter values, and when two of them are the same.
//!
//! The types are those that Ludwig's `param2val.yaml` can hold, and equality is Python's.

mod json;
mod params;
mod parse;

use std::fmt::{self, Write};

pub use params::{Params, RESERVED_KEYS};
pub use parse::split_values;

/// The value of a parameter.
#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    None,
    Bool(bool),
    Int(i64),
    /// The decimal digits of an integer beyond 64 bits.
    BigInt(String),
    Float(f64),
    Str(String),
    Tuple(Vec<Value>),
    List(Vec<Value>),
    Set(Vec<Value>),
    Dict(Vec<(Value, Value)>),
    /// A Python value that labq only carries and compares, in the text that PyYAML gives it.
    Opaque(Opaque, String),
}

/// The Python type of a [`Value::Opaque`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Opaque {
    /// Bytes, in base64.
    Bytes,
    /// A date, or a date and a time.
    Timestamp,
    Complex,
    /// The dotted name of an importable function or class.
    Name,
}

impl Opaque {
    const ALL: [Self; 4] = [Self::Bytes, Self::Timestamp, Self::Complex, Self::Name];

    fn tag(self) -> &'static str {
        match self {
            Self::Bytes => "$bytes",
            Self::Timestamp => "$timestamp",
            Self::Complex => "$complex",
            Self::Name => "$name",
        }
    }
}

impl Value {
    /// Returns text that is the same for two values exactly when Python finds them equal, except
    /// that NaN equals NaN. Seeds derive from it, so it must not change between releases.
    pub fn identity(&self) -> String {
        let mut key = String::new();
        self.write_identity(&mut key);
        key
    }

    fn write_identity(&self, key: &mut String) {
        let ordered =
            |items: &[Self]| items.iter().map(Self::identity).collect::<Vec<_>>().join(",");
        let unordered = |mut keys: Vec<String>| {
            keys.sort();
            keys.join(",")
        };
        // Writing to a `String` cannot fail.
        let _ = match self {
            Self::None => write!(key, "None"),
            Self::Bool(flag) => write!(key, "{}", u8::from(*flag)),
            Self::Int(number) => write!(key, "{number}"),
            Self::BigInt(digits) => write!(key, "{digits}"),
            // Adding zero turns -0.0 into 0.0.
            Self::Float(number) if number.fract() == 0.0 => write!(key, "{:.0}", number + 0.0),
            Self::Float(number) => write!(key, "{}", float_repr(*number)),
            Self::Str(text) => write!(key, "s{}:{text}", text.len()),
            Self::Tuple(items) => write!(key, "({})", ordered(items)),
            Self::List(items) => write!(key, "[{}]", ordered(items)),
            Self::Set(items) => {
                write!(key, "<{}>", unordered(items.iter().map(Self::identity).collect()))
            }
            Self::Dict(pairs) => {
                let pair = |(k, v): &(Self, Self)| format!("{}:{}", k.identity(), v.identity());
                write!(key, "{{{}}}", unordered(pairs.iter().map(pair).collect()))
            }
            Self::Opaque(kind, text) => write!(key, "{}{}:{text}", kind.tag(), text.len()),
        };
    }

    /// Whether equal values also have the same types throughout: `1` and `1.0` do not.
    pub fn same_types(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Tuple(ours), Self::Tuple(theirs)) | (Self::List(ours), Self::List(theirs)) => {
                ours.iter().zip(theirs).all(|(a, b)| a.same_types(b))
            }
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }

    /// Parses an integer of any size, from decimal digits with an optional minus sign.
    pub fn integer(text: &str) -> Option<Self> {
        let digits = text.strip_prefix('-').unwrap_or(text);
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        Some(text.parse().map_or_else(|_| Self::BigInt(text.to_owned()), Self::Int))
    }
}

/// Writes the text that a command receives for this value.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("None"),
            Self::Bool(flag) => write!(f, "{flag}"),
            Self::Int(number) => write!(f, "{number}"),
            Self::Float(number) => f.write_str(&float_repr(*number)),
            Self::BigInt(text) | Self::Str(text) | Self::Opaque(_, text) => f.write_str(text),
            Self::Tuple(_) | Self::List(_) | Self::Set(_) | Self::Dict(_) => {
                write!(f, "{}", self.to_plain_json())
            }
        }
    }
}

/// Formats a float as Python's `repr` does.
pub fn float_repr(number: f64) -> String {
    if number.is_nan() {
        return "nan".to_owned();
    }
    // Rust switches to an exponent where Python does, but neither signs nor pads it.
    let text = format!("{number:?}");
    match text
        .split_once('e')
        .and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)))
    {
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use super::Value::{BigInt, Bool, Dict, Float, Int, List, Str, Tuple};
    use super::*;

    #[test]
    fn identity_is_python_equality() {
        let same = |a: Value, b: Value| a.identity() == b.identity();
        assert!(same(Int(1), Float(1.0)) && same(Int(1), Bool(true)));
        assert!(same(Float(-0.0), Int(0)) && same(Float(f64::NAN), Float(f64::NAN)));
        assert!(same(Float(1e20), BigInt("100000000000000000000".into())));
        assert!(!same(Float(2f64.powi(53)), Int((1 << 53) + 1)));
        assert!(!same(Int(1), Str("1".into())));
        assert!(!same(Tuple(vec![Int(1)]), List(vec![Int(1)])));
        let (a, b) = ((Int(1), Int(2)), (Int(3), Int(4)));
        assert!(same(Dict(vec![a.clone(), b.clone()]), Dict(vec![b, a])));
    }

    #[test]
    fn floats_print_as_in_python() {
        let cases = [(0.0001, "0.0001"), (1e-5, "1e-05"), (1e16, "1e+16"), (1.5e300, "1.5e+300")];
        for (number, text) in cases {
            assert_eq!(float_repr(number), text);
        }
        assert_eq!(float_repr(1e15), "1000000000000000.0");
        assert_eq!(float_repr(f64::NEG_INFINITY), "-inf");
    }
}
