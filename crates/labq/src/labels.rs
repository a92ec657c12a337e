//! Short labels that tell a job's runs apart.

use std::collections::HashSet;

use labq_core::inputs::{self, INPUTS};
use labq_core::inventory::Inventory;
use labq_core::text::{first_few, printable};
use labq_core::value::Params;

const FEW_PARAMETERS: usize = 3;
const MAX_CHARS: usize = 100;

/// The parameters that are worth showing for a set of configurations.
#[derive(Debug, Default)]
pub struct Labels {
    varying: HashSet<String>,
}

impl Labels {
    /// Finds the parameters that vary among these configurations.
    pub fn among<'a>(configurations: impl IntoIterator<Item = &'a Params>) -> Self {
        let mut configurations = configurations.into_iter();
        let mut labels = Self::default();
        let Some(first) = configurations.next() else { return labels };
        for params in configurations {
            labels.compare(first, params);
        }
        labels
    }

    /// Finds the parameters that vary among a job's runs.
    pub fn of_job(inventory: &Inventory, job: &str) -> Self {
        let (mut labels, mut runs) = (Self::default(), inventory.runs_of(job));
        let Some(first) = runs.next() else { return labels };
        let (params, mut number) = (first.params(), first.number);
        for found in runs {
            if std::mem::replace(&mut number, found.number) != found.number {
                labels.compare(&params, &found.params());
            }
        }
        labels
    }

    /// Adds the parameters in which two configurations differ.
    pub fn compare(&mut self, first: &Params, other: &Params) {
        for name in other.names().chain(first.names()) {
            if other.get(name) != first.get(name) && !self.varying.contains(name) {
                self.varying.insert(name.to_owned());
            }
        }
    }

    /// Returns the label of one configuration. If it has many parameters, only those that vary are
    /// shown.
    pub fn of(&self, params: &Params) -> String {
        let mut shown = params.clone();
        if params.names().count() > FEW_PARAMETERS {
            shown.retain(|name| self.varying.contains(name));
        }
        let files = inputs::batch_files(params);
        if files.len() > FEW_PARAMETERS && shown.get(INPUTS).is_some() {
            shown.retain(|name| name != INPUTS);
            return format!("{shown} {}", printable(&first_few(files, 1))).trim_start().to_owned();
        }
        let text = shown.to_string();
        match text.char_indices().nth(MAX_CHARS) {
            Some((end, _)) => format!("{}…", &text[..end]),
            None => text,
        }
    }
}
