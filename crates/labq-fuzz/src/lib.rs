//! What each of labq's parsers must keep to, whatever it is given.
//!
//! A check panics where that is broken, and otherwise says whether the input was accepted.
//! `scripts/fuzz` drives the checks with libFuzzer, starting from the files in `seeds/`.

#![expect(clippy::unwrap_used, reason = "a panic is how a check reports")]

mod answers;
mod saved;
mod scripts;
mod typed;

use std::fmt::Debug;
use std::sync::LazyLock;

use labq_core::UserError;
use serde::Serialize;
use serde::de::DeserializeOwned;

type Check = fn(&[u8]) -> bool;

const CHECKS: [(&str, Check); 22] = [
    ("batch-script", scripts::batch_script),
    ("description", |input| saved::config(&text(input))),
    ("filter", |input| each_line(input, typed::filter)),
    ("frame", answers::frame),
    ("job-text", |input| scripts::job_text(&text(input))),
    ("journal", saved::journal),
    ("lease-notes", |input| answers::lease_notes(&text(input))),
    ("log", saved::log),
    ("machine", |input| answers::machine(&text(input))),
    ("manifest", saved::manifest),
    ("metric-files", saved::metric_files),
    ("metrics", saved::metrics),
    ("names", |input| each_line(input, typed::names)),
    ("param-option", |input| each_line(input, typed::param_option)),
    ("report-screen", |input| each_line(input, typed::report_screen)),
    ("requirements", |input| saved::requirements(&text(input))),
    ("series", saved::series),
    ("shell", |input| scripts::command(&text(input))),
    ("slurm-listing", |input| answers::slurm(&text(input))),
    ("torch", |input| each_line(input, typed::torch)),
    ("units", |input| each_line(input, typed::units)),
    ("yaml", |input| saved::yaml(&text(input))),
];

/// Runs the check that `LABQ_FUZZ_PARSER` names.
pub fn check_chosen(input: &[u8]) {
    static CHOSEN: LazyLock<Check> = LazyLock::new(|| {
        let chosen = std::env::var("LABQ_FUZZ_PARSER").unwrap();
        CHECKS.iter().find(|(name, _)| *name == chosen).unwrap().1
    });
    CHOSEN(input);
}

fn text(input: &[u8]) -> String {
    String::from_utf8_lossy(input).into_owned()
}

/// Whether every line was accepted.
fn each_line(input: &[u8], check: fn(&str) -> bool) -> bool {
    text(input).lines().filter(|line| !check(line)).count() == 0
}

/// For a parser with several inputs. A line of `%%` parts them.
fn parts<const N: usize>(text: &str) -> [&str; N] {
    let mut parts = text.splitn(N, "\n%%\n");
    [(); N].map(|()| parts.next().unwrap_or_default())
}

/// A refusal has a cause and a next step.
fn accepted<T>(result: Result<T, UserError>) -> Option<T> {
    let check = |refusal: &UserError| {
        assert!(!refusal.message.is_empty() && !refusal.help.is_empty(), "{refusal:?}");
    };
    result.inspect_err(check).ok()
}

/// What is accepted gets stored or sent, and must come back. Text is compared, for NaN's sake.
fn assert_storable<T: Serialize + DeserializeOwned + Debug>(value: &T) {
    let json = serde_json::to_string(value).unwrap();
    let back = serde_json::from_str::<T>(&json).map_err(|error| error.to_string());
    assert_eq!(back.map(|back| serde_json::to_string(&back).unwrap()), Ok(json), "{value:?}");
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    const CUTS: usize = 25;

    #[test]
    fn each_seed_is_accepted_and_its_pieces_break_no_rule() {
        let seeds = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds");
        assert_eq!(fs::read_dir(&seeds).unwrap().count(), CHECKS.len());
        for (name, check) in CHECKS {
            let seed = fs::read(seeds.join(name)).unwrap();
            assert!(check(&seed), "{name} refuses its seed");
            for cut in (0..seed.len()).step_by(seed.len().div_ceil(CUTS)) {
                check(&seed[..cut]);
                check(&seed[cut..]);
            }
        }
    }
}
