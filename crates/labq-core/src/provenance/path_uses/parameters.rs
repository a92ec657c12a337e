//! Traces which of a job's parameters go into some statements.

use std::collections::{BTreeSet, HashSet, VecDeque};

use super::definitions::Source;
use super::path_values::PathValues;
use crate::provenance::file_uses::identifiers;

/// How many variables lie at most between a parameter and a statement.
const MOST_HOPS: usize = 4;
/// The most expressions that one trace looks at.
const MOST_SOURCES: usize = 200;

pub(super) fn behind(
    values: &PathValues<'_>,
    statements: impl Iterator<Item = usize>,
) -> BTreeSet<String> {
    trace(values, statements.map(|index| Source { text: &values.outline[index].text, index }))
}

/// Traces one expression of the statement at `index`.
pub(super) fn behind_expression<'a>(
    values: &PathValues<'a>,
    text: &'a str,
    index: usize,
) -> BTreeSet<String> {
    trace(values, std::iter::once(Source { text, index }))
}

fn trace<'a>(
    values: &PathValues<'a>,
    starts: impl Iterator<Item = Source<'a>>,
) -> BTreeSet<String> {
    let PathValues { outline, definitions, settings, .. } = values;
    let mut pending = VecDeque::from_iter(starts.take(MOST_SOURCES).map(|it| (it, 0)));
    let (mut parameters, mut seen) = (BTreeSet::new(), HashSet::new());
    while let Some((Source { text, index }, hops)) = pending.pop_front() {
        parameters.extend(settings.parameters_in(text));
        if hops == MOST_HOPS || seen.len() >= MOST_SOURCES {
            continue;
        }
        let variables = identifiers(text)
            .filter_map(|text| definitions.variable(outline, Source { text, index }));
        let attributes = text.split('.').skip(1).filter_map(|rest| identifiers(rest).next());
        let fields = attributes.flat_map(|name| definitions.field(name)).copied();
        let sources =
            variables.flatten().chain(fields).filter(|it| seen.insert((it.index, it.text)));
        pending.extend(sources.take(MOST_SOURCES).map(|it| (it, hops + 1)));
    }
    parameters
}
