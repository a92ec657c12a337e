//! Reading values as numbers, and formatting numbers with as many digits as are meaningful.

use labq_core::value::Value;

/// Returns a value as a float, if it is a number.
pub fn as_number(value: &Value) -> Option<f64> {
    match value {
        Value::Int(number) => Some(*number as f64),
        Value::Float(number) => Some(*number),
        Value::BigInt(digits) => digits.parse().ok(),
        _ => None,
    }
}

/// A number format. A whole column shares one, so that its decimal points line up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Decimals(usize),
    Scientific(usize),
}

impl Style {
    /// Picks a format that shows four digits of a typical value, or more where two digits of
    /// `spread` need them.
    pub fn for_values(values: impl Iterator<Item = f64>, spread: Option<f64>) -> Self {
        let mut sizes: Vec<f64> = values.map(f64::abs).filter(|size| size.is_normal()).collect();
        sizes.sort_by(f64::total_cmp);
        let typical = sizes.get(sizes.len() / 2).map_or(0, |&size| magnitude(size));
        let last_digit = spread.filter(|spread| spread.is_normal()).map_or(i32::MAX, magnitude) - 1;
        let digits = typical.saturating_sub(last_digit).clamp(3, 6);
        match typical {
            -4..=6 => Self::Decimals((digits - typical).max(0) as usize),
            _ => Self::Scientific(digits as usize),
        }
    }

    pub fn show(self, value: f64) -> String {
        match self {
            _ if value.is_nan() => "nan".to_owned(),
            // Without this case, the best loss of a column could show as zero.
            Self::Decimals(decimals)
                if value != 0.0 && magnitude(value.abs()) < -(decimals as i32) =>
            {
                format!("{value:.1e}")
            }
            Self::Decimals(decimals) if value.abs() < 1e9 => format!("{value:.decimals$}"),
            Self::Decimals(_) => format!("{value:.2e}"),
            Self::Scientific(decimals) => format!("{value:.decimals$e}"),
        }
    }
}

/// Formats one value by itself.
pub fn short(value: f64) -> String {
    Style::for_values([value].into_iter(), None).show(value)
}

/// Returns the power of ten of a positive number's first digit.
pub fn magnitude(size: f64) -> i32 {
    size.log10().floor() as i32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_follow_the_size_and_the_spread() {
        let shown = [0.91234, 123.456, 0.0, 3e-7, 2e30, f64::NEG_INFINITY].map(short);
        assert_eq!(shown, ["0.9123", "123.5", "0.000", "3.000e-7", "2.000e30", "-inf"]);
        assert_eq!(Style::for_values([0.9].into_iter(), Some(0.00012)).show(0.912_367), "0.91237");
    }
}
