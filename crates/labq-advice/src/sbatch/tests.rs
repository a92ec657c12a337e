use std::collections::BTreeSet;

use labq_core::slurm::ClusterConfig;
use labq_core::slurm::options::{SbatchOptions, write_time};
use labq_core::units::Seconds;
use proptest::prelude::*;

use super::*;
use crate::sites;

const ANYWHERE: ScriptContext<'static> = ScriptContext {
    release: None,
    site: None,
    is_folder: &|_| false,
    ask_bash: &|_| String::new(),
};

/// Fragments that mean something to one of the parsers, and so reach further than random bytes.
const PIECES: &str = "\n#SBATCH |\n#SBATCH -|\n#SBATCH --|\nSBATCH -|\n  #sbatch -|\n#PBS -|\
    \n#BSUB -|\n|\r\n|\r| |\t|=|-|--|:|,|%|#|'|\"|\\|`|$|$(|$((|${|(|)|{|}|<<|<<E\n|\nE\n|&|&&|;|\
    –|—|“|”|’|é|\u{a0}|\u{feff}|\u{200b}|time|mem|gres=gpu|gpus|array|output|ntasks|signal|\
    hetjob|c|J|N|o|l|0|1|24|99999999999999999999|18446744073709551615|G|a100|if |fi|for |done|\
    case |function |srun |wait|exit|python a|echo |export A=|module load |conda activate |\
    source a/bin/activate|{out}|$SLURM_TMPDIR|$0|$A|cd |../|deactivate|else |then |>|# labq: allow crlf";

fn scripts() -> impl Strategy<Value = Vec<u8>> {
    let known = prop::sample::select(PIECES.split('|').collect::<Vec<_>>());
    let piece = prop_oneof![
        30 => known.prop_map(|piece| piece.as_bytes().to_vec()),
        1 => Just(b"|".to_vec()),
        1 => (1u8..).prop_map(|byte| vec![byte]),
    ];
    let start =
        prop::sample::select(vec!["#!/bin/bash\n#SBATCH ", "#!/bin/sh\n", "!/bin/sh\n", ""]);
    (start, prop::collection::vec(piece, 0..40))
        .prop_map(|(start, pieces)| [start.as_bytes().to_vec(), pieces.concat()].concat())
}

fn given(header: &str, name: &str) -> Option<String> {
    let text = format!("#!/bin/sh\n{header}\n./a\n");
    ParsedScript::of(&text, ANYWHERE).request().value(name).map(str::to_owned)
}

proptest! {
    #[test]
    fn findings_of_any_file_are_well_formed(bytes in scripts()) {
        let narval = ClusterConfig { site: Some("narval".into()), ..ClusterConfig::default() };
        let site = sites::profile(&narval).unwrap();
        let script = Script::new(bytes);
        for finding in script.check(ScriptContext { site: Some(&site), ..ANYWHERE }) {
            prop_assert!(codes::all().any(|code| code == finding.code));
            prop_assert!(script.text().get(finding.span.clone().unwrap()).is_some(), "{finding:?}");
            prop_assert!(!finding.fix.is_empty());
            prop_assert!(!(finding.message + &finding.fix).contains(char::is_control));
        }
    }

    #[test]
    fn fixing_twice_changes_nothing_more(bytes in scripts()) {
        let (fixed, _) = Script::new(bytes).fixed(ANYWHERE);
        prop_assert_eq!(fixed.fixed(ANYWHERE), (fixed.clone(), Vec::new()));
    }

    #[test]
    fn any_file_is_imported_or_refused_for_its_own_faults(bytes in scripts()) {
        let location = import::ScriptLocation { script: "job.sh", folder: "", spellings: &[] };
        if let Err(refusal) = import::job(&Script::new(bytes), location, &import::NoFiles, ANYWHERE, None) {
            prop_assert!(!refusal.message.contains("labq cannot take"), "{refusal:?}");
        }
    }

    #[test]
    fn a_directive_that_labq_writes_reads_back(value in "[ -~é]{1,20}") {
        let mut options = SbatchOptions::default();
        options.set("comment", &value);
        let header = format!("#SBATCH {}", options.directives()[0]);
        prop_assert_eq!(given(&header, "comment"), Some(value));
    }

    #[test]
    fn all_spellings_of_an_option_agree(value in "[a-z0-9][-=a-z0-9]{0,8}", length in 1..=8usize) {
        let prefix = &"job-name"[..length];
        let starts = ["-J", "-J ", "-HJ", "-J\n# next\n\n#SBATCH ", "-J earlier -J\t"];
        let long = [format!("--{prefix}="), format!("--{prefix} ")];
        for start in starts.into_iter().chain(long.iter().map(String::as_str)) {
            let read = given(&format!("#SBATCH {start}{value} # comment"), "job-name");
            prop_assert_eq!(read.as_ref(), Some(&value));
        }
    }

    #[test]
    fn a_time_that_labq_writes_reads_back(minutes in 1..1_000_000u32) {
        let span = Seconds(f64::from(minutes) * 60.0);
        prop_assert_eq!(values::time(&write_time(span)), Some(span));
    }
}

#[test]
fn the_manual_lists_exactly_the_codes() {
    let manual = include_str!("../../../../docs/scripts.md");
    let tables = manual.split("\n## ").find(|section| section.starts_with("Codes")).unwrap();
    let rows = tables.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next());
    assert_eq!(rows.collect::<BTreeSet<_>>(), codes::all().collect());
}

#[test]
fn every_line_of_the_option_table_reads() {
    let lines = include_str!("options.txt").lines().filter(|line| !line.starts_with('#'));
    assert_eq!(options::ALL.len(), lines.count());
}

#[test]
fn deep_nesting_needs_no_stack() {
    let script = Script::new(format!("#!/bin/sh\n{}", "( $( \"${".repeat(50_000)).into_bytes());
    assert_eq!(script.check(ANYWHERE), []);
}
