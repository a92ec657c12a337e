//! Checks that the parser agrees with the value types in the tables of keys.

use super::*;
use crate::config::{ConfigError, ProjectConfig, UserConfig};
use crate::container::Engine;

/// Returns a valid file up to the value of `key` in `section`.
fn opening(section: &Section, key: &Key) -> String {
    let needs = match (section.id().as_str(), key.name) {
        ("a-job", "command" | "python") => "[jobs.a]",
        ("a-job", "checkpoint" | "signal") => "[jobs.a]\ncommand = 'x'\nresume = true",
        ("a-job", "signal_lead") => "[jobs.a]\ncommand = 'x'\nresume = true\nsignal = 'INT'",
        ("a-job", "batch") => "[jobs.a]\ncommand = 'x {inputs}'\neach = '*'",
        ("a-job", "exclude") => "[jobs.a]\ncommand = 'x {a}'",
        ("a-job", "space") => {
            "[jobs.a]\ncommand = 'x'\nsearch = { metric = 'a', goal = 'min', budget = 1 }"
        }
        ("a-range", _) => {
            "[jobs.a]\ncommand = 'x'\nsearch = { metric = 'a', goal = 'min', budget = 1 }\n[jobs.a.space.a]"
        }
        ("a-search", own) => {
            let needs = ["metric = 'a'", "goal = 'min'", "budget = 1", "stop_early = true"];
            let others: Vec<_> = needs.into_iter().filter(|it| !it.starts_with(own)).collect();
            let job = "[jobs.a]\ncommand = 'x'\nspace.a = [1]\n[jobs.a.search]";
            return format!("{job}\n{}\n{own} = ", others.join("\n"));
        }
        ("a-job", _) => "[data.a]\npath = 'a'\n[jobs.a]\ncommand = 'x {inputs}'",
        ("a-job-on-one-target", _) => "[jobs.a]\ncommand = 'x'\n[jobs.a.on.b]",
        ("the-winners-of-a-job", "job") => {
            "[jobs.a]\ncommand = 'x'\n[jobs.b]\ncommand = 'x'\n[jobs.b.from]"
        }
        ("the-winners-of-a-job", "best") => {
            "[jobs.a]\ncommand = 'x'\n[jobs.b]\ncommand = 'x'\n[jobs.b.from]\njob = 'a'"
        }
        ("the-winners-of-a-job", _) => {
            "[jobs.a]\ncommand = 'x'\n[jobs.b]\ncommand = 'x'\n[jobs.b.from]\njob = 'a'\nbest = 1"
        }
        ("an-environment", _) => "[env]",
        ("an-environment-on-one-target", _) => "[env.on.b]",
        ("a-container", "image" | "dockerfile") => "[env.container]",
        ("a-container", _) => "[env.container]\nimage = 'a'",
        ("a-data-set", "path") => "[data.a]",
        ("a-data-set", _) => "[data.a]\npath = 'a'",
        ("lab-machines", "hosts") | ("a-cluster", "slurm") => "[targets.b]",
        ("lab-machines", _) => "[targets.b]\nhosts = 'a'",
        ("one-lab-machine", _) => "[targets.b]\nhosts = 'a'\n[targets.b.host.a]",
        ("a-cluster", _) => "[targets.b]\nslurm = 'a'",
        ("a-clusters-gpus", _) => "[targets.b]\nslurm = 'a'\n[targets.b.gpus.a]",
        _ => section.header,
    };
    format!("{needs}\n{} = ", key.name)
}

fn parse(section: &Section, text: &str) -> Result<(), ConfigError> {
    if section.title == CONFIG.title {
        UserConfig::parse(text).map(drop)
    } else {
        ProjectConfig::parse(text).map(drop)
    }
}

/// Returns a value of each form that the type allows.
fn samples(value_type: &ValueType) -> Vec<String> {
    let all = |texts: &[&str]| texts.iter().map(|text| text.to_string()).collect();
    let each = |inner, form: fn(String) -> String| samples(inner).into_iter().map(form).collect();
    match value_type {
        ValueType::Text => all(&["'a'"]),
        ValueType::Flag => all(&["true", "false"]),
        ValueType::False => all(&["false"]),
        ValueType::Whole(least) => vec![least.to_string()],
        ValueType::Number => all(&["7"]),
        ValueType::Integer => all(&["-1", "10"]),
        ValueType::Share => all(&["0.01", "0.25"]),
        ValueType::Percent => all(&["1", "'100%'"]),
        ValueType::Size => all(&["'2G'"]),
        ValueType::Time => all(&["'2h'"]),
        ValueType::Range => all(&["'1..3'"]),
        ValueType::Word(words) => words.iter().map(|word| format!("'{word}'")).collect(),
        ValueType::LooseWord(words) => {
            let cases = words.iter().flat_map(|word| [word.to_lowercase(), word.to_uppercase()]);
            cases.map(|word| format!("'{word}'")).collect()
        }
        ValueType::Any => all(&["1", "'a'", "[1]"]),
        ValueType::List(item) => each(item, |item| format!("[{item}]")),
        ValueType::Named(value) => each(value, |value| format!("{{ a = {value} }}")),
        ValueType::Either(types) => types.iter().flat_map(samples).collect(),
        // Each table is tested as a section of its own.
        ValueType::Table(_) | ValueType::Targets => Vec::new(),
    }
}

fn all_keys() -> impl Iterator<Item = (&'static Section, &'static Key)> {
    let sections = PROJECT.with_inner().into_iter().chain([&CONFIG]);
    sections.flat_map(|section| section.keys().map(move |key| (section, key)))
}

#[test]
fn the_parser_takes_every_form_that_a_key_is_said_to_have() {
    for (section, key) in all_keys() {
        for sample in samples(&key.value_type) {
            let sample = match (section.title == JOB.title, key.name) {
                (true, "python") => sample.replace("'a'", "'a:b'"),
                (true, "metrics") => sample.replace("'a'", "'(?<a>b)'").replace("= '(?<a>", "= '("),
                (true, "after" | "from") => {
                    sample.replace("'a'", "'b'") + "\n[jobs.b]\ncommand = 'x'"
                }
                _ if section.title == RANGE.title => sample.replace("[7]", "[7, 8]"),
                (_, "sbatch") => sample.replace("'a'", "'--qos=a'"),
                (_, "webhook") => sample.replace("'a'", "'$A'"),
                _ => sample,
            };
            let text = opening(section, key) + &sample;
            assert_eq!(parse(section, &text), Ok(()), "{text}");
        }
    }
}

#[test]
fn the_parser_reads_every_key_and_holds_numbers_to_their_least() {
    // `gpu_model` is converted to text, so it accepts nearly any value.
    let is_lenient = |key: &Key| key.name == "gpu_model";
    for (section, key) in all_keys().filter(|(_, key)| !is_lenient(key)) {
        let opening = opening(section, key);
        let is_refused = |value: &str| {
            let parsed = parse(section, &format!("{opening}{value}"));
            parsed.is_err_and(|error| Some(error.span.start) > opening.rfind('\n'))
        };
        assert!(["[]", "[[]]", "0.5"].into_iter().any(is_refused), "{opening}");
        if let ValueType::Whole(least) = key.value_type {
            assert!(is_refused(&(i64::from(least) - 1).to_string()), "{opening}");
        }
    }
}

#[test]
fn every_engine_is_listed() {
    let listed = CONTAINER.keys().find(|key| key.name == "engine").unwrap().value_type;
    assert!(
        matches!(listed, ValueType::LooseWord(words) if words == Engine::ALL.map(Engine::program))
    );
}
