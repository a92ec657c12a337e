//! Values as JSON. Records and the Python shim use an exact form, in which whatever JSON lacks
//! is an object with one `$` key. People and their scripts get a plain form.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::{Value as Json, json};

use super::{Opaque, Value, float_repr};

impl Value {
    /// Returns the plain form, in which tuples and sets become arrays, and whatever else JSON lacks
    /// becomes a string.
    pub fn to_plain_json(&self) -> Json {
        match self {
            Self::None => Json::Null,
            Self::Bool(flag) => json!(flag),
            Self::Int(number) => json!(number),
            Self::Float(number) if number.is_finite() => json!(number),
            Self::Float(_) | Self::BigInt(_) | Self::Str(_) | Self::Opaque(..) => {
                Json::String(self.to_string())
            }
            Self::Tuple(items) | Self::List(items) | Self::Set(items) => {
                items.iter().map(Self::to_plain_json).collect()
            }
            Self::Dict(pairs) => Json::Object(
                pairs.iter().map(|(k, v)| (k.to_string(), v.to_plain_json())).collect(),
            ),
        }
    }

    fn to_exact_json(&self) -> Json {
        let all = |items: &[Self]| items.iter().map(Self::to_exact_json).collect::<Json>();
        match self {
            Self::Float(number) if !number.is_finite() => json!({ "$float": float_repr(*number) }),
            Self::None | Self::Bool(_) | Self::Int(_) | Self::Float(_) | Self::Str(_) => {
                self.to_plain_json()
            }
            Self::BigInt(digits) => json!({ "$int": digits }),
            Self::List(items) => all(items),
            Self::Tuple(items) => json!({ "$tuple": all(items) }),
            Self::Set(items) => json!({ "$set": all(items) }),
            Self::Dict(pairs) => json!({ "$dict": pairs }),
            Self::Opaque(kind, text) => json!({ kind.tag(): text }),
        }
    }

    fn from_exact_json(json: Json) -> Option<Self> {
        let all =
            |items: Vec<Json>| items.into_iter().map(Self::from_exact_json).collect::<Option<_>>();
        Some(match json {
            Json::Null => Self::None,
            Json::Bool(flag) => Self::Bool(flag),
            Json::Number(number) if number.is_f64() => Self::Float(number.as_f64()?),
            Json::Number(number) => Self::Int(number.as_i64()?),
            Json::String(text) => Self::Str(text),
            Json::Array(items) => Self::List(all(items)?),
            Json::Object(fields) => {
                let (tag, content) = fields.into_iter().next()?;
                match (tag.as_str(), content) {
                    ("$tuple", Json::Array(items)) => Self::Tuple(all(items)?),
                    ("$set", Json::Array(items)) => Self::Set(all(items)?),
                    ("$dict", pairs) => Self::Dict(serde_json::from_value(pairs).ok()?),
                    ("$int", Json::String(digits)) => Self::integer(&digits)?,
                    ("$float", Json::String(text)) => Self::Float(text.parse().ok()?),
                    (tag, Json::String(text)) => {
                        Self::Opaque(Opaque::ALL.into_iter().find(|kind| kind.tag() == tag)?, text)
                    }
                    _ => return None,
                }
            }
        })
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_exact_json().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_exact_json(Json::deserialize(deserializer)?)
            .ok_or_else(|| de::Error::custom("not a parameter value"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_exact_form_keeps_every_type() {
        let value = Value::Tuple(vec![
            Value::Float(1.0),
            Value::Float(f64::INFINITY),
            Value::Int(1),
            Value::BigInt("-99999999999999999999".into()),
            Value::List(vec![Value::None, Value::Set(vec![Value::Bool(true)])]),
            Value::Dict(vec![(Value::Str("$tuple".into()), Value::List(vec![]))]),
            Value::Opaque(Opaque::Name, "math.sqrt".into()),
        ]);
        let text = serde_json::to_string(&value).unwrap();
        assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), value);
    }
}
