//! Conditions on parameters, such as `lr<0.1` and `model=a,b`.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::str::FromStr;

use labq_core::UserError;
use labq_core::text::printable;
use labq_core::value::{Params, Value, split_values};

use crate::number::as_number;

/// A condition on one parameter.
#[derive(Debug, Clone)]
pub struct Condition {
    pub name: String,
    test: Test,
}

#[derive(Debug, Clone)]
enum Test {
    /// The value is one of those that the user typed, or none of them if `is_wanted` is false.
    Among { typed: Vec<String>, is_wanted: bool },
    /// Comparing the value with the number gives one of these orderings.
    Bound(&'static [Ordering], f64),
}

impl FromStr for Condition {
    type Err = UserError;

    fn from_str(text: &str) -> Result<Self, UserError> {
        let refuse = |why: &str| {
            let help = "write it like lr=0.1,0.01 or model!=big, or in quotes like 'lr<0.1'";
            UserError::new(format!("`{}` {why}", printable(text)), help)
        };
        let start = text.find(['=', '!', '<', '>']).ok_or_else(|| refuse("is no condition"))?;
        let (name, rest) = text.split_at(start);
        let (sign, value) = rest.split_at(if rest[1..].starts_with('=') { 2 } else { 1 });
        let bound = |orders| value.trim().parse().map(|bound| Test::Bound(orders, bound));
        let test = match sign {
            "=" | "==" | "!=" => {
                let typed = split_values(value.trim()).into_iter().map(|v| v.to_string()).collect();
                Ok(Test::Among { typed, is_wanted: sign != "!=" })
            }
            "<" => bound(&[Less]),
            "<=" => bound(&[Less, Equal]),
            ">" => bound(&[Greater]),
            ">=" => bound(&[Greater, Equal]),
            _ => return Err(refuse("is no condition")),
        };
        let test = test.map_err(|_| refuse("compares with something that is no number"))?;
        Ok(Self { name: name.trim().to_owned(), test })
    }
}

impl Condition {
    /// Returns whether the parameters meet the condition.
    pub fn holds(&self, params: &Params) -> bool {
        let value = params.get(&self.name);
        match &self.test {
            Test::Among { typed, is_wanted } => {
                let is_equal = |typed: &String| {
                    let identity = Value::from_typed(typed).identity();
                    value.is_some_and(|value| {
                        value.identity() == identity || value.to_string() == *typed
                    })
                };
                typed.iter().any(is_equal) == *is_wanted
            }
            Test::Bound(orders, bound) => {
                let order = value.and_then(as_number).and_then(|number| number.partial_cmp(bound));
                order.is_some_and(|order| orders.contains(&order))
            }
        }
    }
}
