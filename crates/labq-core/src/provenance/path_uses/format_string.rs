//! Pairs the gaps in a format string with the expressions that fill them.

use crate::provenance::expression::Argument;

/// A gap, and the fixed text after it. The start of a string is a piece with no gap.
pub(super) struct Piece<'a> {
    /// The expression, which is empty if it is not known.
    pub value: Option<&'a str>,
    pub then: &'a str,
}

/// Splits a string as in `f"{root}/a.npy"`.
pub(super) fn with_expressions(text: &str) -> Vec<Piece<'_>> {
    let piece = |text| match str::split_once(text, '}') {
        Some((value, then)) => Piece { value: Some(value), then },
        None => Piece { value: None, then: text },
    };
    text.split('{').map(piece).collect()
}

/// Splits a string as in `"{}/a.npy".format(root)`.
pub(super) fn with_arguments<'a>(text: &'a str, arguments: &[Argument<'a>]) -> Vec<Piece<'a>> {
    let mut pieces = with_expressions(text);
    for (position, value) in pieces.iter_mut().filter_map(|it| it.value.as_mut()).enumerate() {
        let key = value.split(':').next().unwrap_or_default();
        let by_keyword = arguments.iter().find(|it| it.keyword == Some(key));
        let argument = by_keyword.or(arguments.get(key.parse().unwrap_or(position)));
        *value = argument.map_or("", |it| it.value);
    }
    pieces
}

/// Splits a string as in `"%s/a.npy" % root`.
pub(super) fn with_percents<'a>(text: &'a str, values: &[&'a str]) -> Vec<Piece<'a>> {
    let mut parts = text.split('%');
    let start = Piece { value: None, then: parts.next().unwrap_or_default() };
    let gaps = parts.enumerate().map(|(position, part)| Piece {
        value: Some(values.get(position).copied().unwrap_or_default()),
        then: part.split_once(char::is_alphabetic).map_or("", |(_, then)| then),
    });
    [start].into_iter().chain(gaps).collect()
}
