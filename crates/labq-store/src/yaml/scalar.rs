//! What an unquoted scalar means in YAML 1.1, where `no` is false, `1e-3` is text and `12:30` is
//! a number.

use labq_core::value::{Opaque, Value};

/// Returns the value of an unquoted scalar.
pub fn resolve(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::None,
        "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Value::Bool(true),
        "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            Value::Bool(false)
        }
        _ if is_timestamp(text) => Value::Opaque(Opaque::Timestamp, text.to_owned()),
        _ => integer(text).or_else(|| float(text)).unwrap_or_else(|| Value::Str(text.to_owned())),
    }
}

fn split_sign(text: &str) -> (bool, &str) {
    (text.starts_with('-'), text.strip_prefix(['-', '+']).unwrap_or(text))
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_')
}

fn starts_with_digit(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_digit())
}

fn integer(text: &str) -> Option<Value> {
    let (is_negative, body) = split_sign(text);
    if !starts_with_digit(body) {
        return None;
    }
    let in_base = |digits: &str, base| {
        let digits = digits.replace('_', "");
        if !digits.chars().all(|c| c.is_digit(base)) {
            return None;
        }
        u128::from_str_radix(&digits, base).ok()
    };
    let digits = match (body.strip_prefix("0x"), body.strip_prefix("0b")) {
        (Some(digits), _) => in_base(digits, 16)?.to_string(),
        (_, Some(digits)) => in_base(digits, 2)?.to_string(),
        _ if body.starts_with('0') => in_base(body, 8)?.to_string(),
        _ if body.contains(':') => base_sixty(body)?.to_string(),
        _ => body.replace('_', ""),
    };
    Value::integer(&format!("{}{digits}", if is_negative { "-" } else { "" }))
}

fn base_sixty(text: &str) -> Option<u128> {
    let mut parts = text.split(':');
    let first = parts.next().filter(|first| is_digits(first))?.replace('_', "").parse().ok()?;
    parts.try_fold(first, |total: u128, part| {
        let digit =
            part.parse::<u8>().ok().filter(|&d| d < 60 && part.len() <= 2 && is_digits(part))?;
        total.checked_mul(60)?.checked_add(digit.into())
    })
}

fn float(text: &str) -> Option<Value> {
    let (is_negative, body) = split_sign(text);
    let magnitude = match body {
        ".inf" | ".Inf" | ".INF" => f64::INFINITY,
        ".nan" | ".NaN" | ".NAN" if body == text => f64::NAN,
        _ => {
            let (whole, rest) = body.split_once('.')?;
            let (fraction, exponent) = rest.split_once(['e', 'E']).unwrap_or((rest, "+0"));
            let starts_well = starts_with_digit(whole)
                || (whole.is_empty() && body == text && starts_with_digit(fraction));
            if !starts_well || !is_digits(fraction) || !exponent.starts_with(['-', '+']) {
                return None;
            }
            let whole =
                if whole.contains(':') { base_sixty(whole)?.to_string() } else { whole.into() };
            format!("{whole}.{fraction}e{exponent}").replace('_', "").parse().ok()?
        }
    };
    Some(Value::Float(if is_negative { -magnitude } else { magnitude }))
}

/// Whether the text is like `2021-03-04`, alone or with a time such as `10:00:00.5+01:00`.
fn is_timestamp(text: &str) -> bool {
    let numbers = |text: &str, separator, widths: [&[usize]; 3]| {
        let parts: Vec<&str> = text.split(separator).collect();
        let fits = |(part, widths): (&&str, &[usize])| {
            widths.contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_digit())
        };
        parts.len() == 3 && parts.iter().zip(widths).all(fits)
    };
    if !starts_with_digit(text) {
        return false;
    }
    let Some((date, time)) = text.split_once(['T', 't', ' ', '\t']) else {
        return numbers(text, '-', [&[4], &[2], &[2]]);
    };
    let time = time.trim_start();
    let (clock, rest) = time.split_at(time.find(['.', ' ', 'Z', '+', '-']).unwrap_or(time.len()));
    numbers(date, '-', [&[4], &[1, 2], &[1, 2]])
        && numbers(clock, ':', [&[1, 2], &[2], &[2]])
        && rest.chars().all(|c| c.is_ascii_digit() || ".: \tZ+-".contains(c))
}

/// Spells a complex number with both parts, as labq has it from `params.py`. PyYAML leaves out a
/// part that is zero.
pub fn complex(text: &str) -> String {
    match text.strip_suffix('j').map(str::parse::<f64>) {
        // That is what Python's `-2j` comes to.
        Some(Ok(_)) if text.starts_with('-') => format!("-0.0{text}"),
        Some(Ok(_)) => format!("0.0+{text}"),
        None if text.parse::<f64>().is_ok() => format!("{text}+0.0j"),
        _ => text.to_owned(),
    }
}
