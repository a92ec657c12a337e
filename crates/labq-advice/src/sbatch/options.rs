//! Which options sbatch has, and how `getopt_long` finds one by its name.

use std::sync::LazyLock;

use super::release::{KNOWN, NEWEST, Release};

/// Whether an option takes a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Takes {
    Nothing,
    Value,
    /// The value is optional, and must be joined to the option.
    MaybeValue,
}

/// One option of sbatch, with the first and the last release that have it.
#[derive(Debug)]
pub struct Spec {
    pub name: &'static str,
    pub letter: Option<char>,
    pub takes: Takes,
    pub first: Release,
    pub last: Release,
}

impl Spec {
    /// Returns the name that all spellings of the option share.
    pub fn canonical_name(&self) -> &'static str {
        match self.name {
            "cluster" => "clusters",
            "tasks-per-node" => "ntasks-per-node",
            "ntasks-per-tres" => "ntasks-per-gpu",
            name => name,
        }
    }
}

pub static ALL: LazyLock<Vec<Spec>> = LazyLock::new(|| {
    let spec = |line: &'static str| {
        let fields: Vec<&str> = line.split_whitespace().collect();
        let [name, letter, takes, first, last] = fields[..] else { return None };
        Some(Spec {
            name,
            letter: letter.chars().next().filter(char::is_ascii_alphabetic),
            takes: match takes {
                "yes" => Takes::Value,
                "maybe" => Takes::MaybeValue,
                _ => Takes::Nothing,
            },
            first: first.parse().unwrap_or(KNOWN[0]),
            last: last.parse().unwrap_or(NEWEST),
        })
    };
    let lines = include_str!("options.txt").lines();
    lines.filter(|line| !line.starts_with('#')).filter_map(spec).collect()
});

/// Returns the options that `release` has.
pub fn of(release: Release) -> impl Iterator<Item = &'static Spec> + Clone {
    ALL.iter().filter(move |spec| (spec.first..=spec.last).contains(&release))
}

/// Returns the option named `typed`, or else all options whose names start with it.
pub fn matching(typed: &str, release: Release) -> Vec<&'static Spec> {
    let longer: Vec<_> = of(release).filter(|spec| spec.name.starts_with(typed)).collect();
    longer.iter().find(|spec| spec.name == typed).map_or(longer.clone(), |&exact| vec![exact])
}
