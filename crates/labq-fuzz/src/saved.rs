//! Files that people and programs save.

use std::fs;
use std::path::Path;

use labq_advice::why::{self, AttemptFacts};
use labq_core::config::{ConfigError, ProjectConfig, SiteProfile, UserConfig};
use labq_core::curve::{Curves, Pattern};
use labq_core::job::{Job, Program};
use labq_core::requirements;
use labq_core::rewrite::rewrite;
use labq_core::run::{Event, Exit, ExitKind};
use labq_core::value::{Params, Value};
use labq_store::attempt::RunFolder;
use labq_store::metrics::found::{NamedFiles, Naming};
use labq_store::metrics::{Extent, Reader, Sources, Stage};
use labq_store::{journal, yaml};

use crate::{accepted, assert_storable, parts, text};

/// `labq.toml`, the user's `config.toml` and the profiles of sites.
pub fn config(text: &str) -> bool {
    let check = |error: &ConfigError| {
        assert!(text.get(error.span.clone()).is_some(), "{error:?}");
        accepted::<()>(Err(error.error.clone()));
    };
    UserConfig::parse(text).err().iter().for_each(check);
    SiteProfile::parse_all(text).err().iter().for_each(check);
    let Ok(config) = ProjectConfig::parse(text).inspect_err(check) else { return false };
    for sweep in &config.sweeps {
        assert_storable(&sweep.job);
        for params in accepted(sweep.grid.configurations(1)).into_iter().flatten().take(4) {
            assert_storable(&params);
            assert_survives_yaml(&params);
        }
    }
    true
}

pub fn assert_survives_yaml(params: &Params) {
    let written = yaml::write(params);
    let back = yaml::read(&written).map(|back| back.identity());
    assert_eq!(back, Ok(params.identity()), "{written}");
}

pub fn yaml(text: &str) -> bool {
    assert_survives_yaml(&Params::from_iter([(text, Value::Str(text.to_owned()))]));
    let Ok(params) = yaml::read(text) else { return false };
    assert_survives_yaml(&params);
    assert_storable(&params);
    true
}

/// `requirements.txt`, `pyproject.toml` and `uv.lock`.
pub fn requirements(text: &str) -> bool {
    let [list, project] = parts(text);
    let references = requirements::references(list);
    assert_eq!(requirements::references(&list.replace('\n', "\r\n")), references);
    let locked = accepted(requirements::locked_versions(project));
    accepted(requirements::dependencies(project)).and(locked).is_some() && !references.is_empty()
}

pub fn manifest(content: &[u8]) -> bool {
    // With a letter that has one spelling only, so that it comes back as it was.
    const HERE: &str = "/d/ø";
    const THERE: &str = "/fast/copy-81é";
    let moved = |name: &str, content: &[u8], from: &str, to: &str| {
        accepted(rewrite(name.as_ref(), content, &vec![(from.into(), to.into())]))
    };
    let is_json = |content: &[u8]| serde_json::from_slice::<serde_json::Value>(content).is_ok();
    ["m.json", "m.csv", "m.yaml", "list"].iter().all(|name| {
        let Some((there, changed)) = moved(name, content, HERE, THERE) else { return false };
        assert!(changed > 0 || there == content);
        assert!(is_json(&there) || !is_json(content));
        // `data pull` brings a manifest back.
        if moved(name, content, THERE, HERE).unwrap().1 == 0 {
            assert_eq!(moved(name, &there, THERE, HERE), Some((content.to_vec(), changed)));
        }
        changed > 0
    })
}

pub fn journal(lines: &[u8]) -> bool {
    let events: Vec<Event> = labq_store::events::parse(lines).collect();
    let mut written = Vec::new();
    labq_store::events::write_lines(&mut written, &events).unwrap();
    assert_eq!(labq_store::events::parse(&written).collect::<Vec<_>>(), events);
    let twice = events.iter().flat_map(|event| [event, event]);
    assert_eq!(journal::replay(3, twice), journal::replay(3, &events));
    !events.is_empty()
}

fn with_folder<T>(work: impl FnOnce(&RunFolder) -> T) -> T {
    let folder = tempfile::tempdir().unwrap();
    work(&RunFolder::on_disk(folder.path().to_owned()))
}

fn sources(patterns: &[Pattern]) -> Sources {
    Sources { patterns: patterns.to_vec(), ..Sources::default() }
}

fn read_at_end(mut reader: Reader, folder: &RunFolder, patterns: &[Pattern]) -> Curves {
    reader.update(folder, &sources(patterns), Stage::Done);
    checked_curves(&reader)
}

fn checked_curves(reader: &Reader) -> Curves {
    let curves = reader.curves(&mut Naming::default());
    for curve in curves.values() {
        assert!(curve.points().iter().all(|(step, _)| step.is_finite()), "{curve:?}");
        assert!(curve.points().is_sorted_by(|a, b| a.0 < b.0), "{curve:?}");
    }
    curves
}

/// A file that is read as it grows gives what it gives when it is read once.
fn follow(folder: &RunFolder, file: &Path, content: &[u8], patterns: &[Pattern]) -> bool {
    let mut follower = Reader::default();
    for length in [content.len() / 2, content.len()] {
        fs::write(file, &content[..length]).unwrap();
        follower.update(folder, &sources(patterns), Stage::Running);
    }
    let [followed, whole] =
        [follower, Reader::default()].map(|reader| read_at_end(reader, folder, patterns));
    assert_eq!(format!("{followed:?}"), format!("{whole:?}"));
    !whole.is_empty()
}

pub fn metrics(content: &[u8]) -> bool {
    with_folder(|folder| follow(folder, &folder.metrics(), content, &[]))
}

/// The same bytes as an event file, a trainer's state, and a file that `metric_files` names.
pub fn metric_files(content: &[u8]) -> bool {
    with_folder(|folder| {
        fs::create_dir(folder.saves()).unwrap();
        for name in ["events.out.tfevents.1", "trainer_state.json", "named"] {
            fs::write(folder.saves().join(name), content).unwrap();
        }
        let files = NamedFiles::new(&["named".to_owned()]).unwrap();
        let mut reader = Reader::default();
        reader.update(folder, &Sources { files, ..Sources::default() }, Stage::Done);
        !checked_curves(&reader).is_empty()
    })
}

pub fn series(content: &[u8]) -> bool {
    let [whole, last] = with_folder(|folder| {
        fs::write(folder.path().join("loss.csv"), content).unwrap();
        [Extent::Whole, Extent::Last].map(|extent| {
            read_at_end(Reader::new(extent, None), folder, &[])
                .get("loss")
                .and_then(|curve| curve.last())
        })
    });
    assert_eq!(format!("{whole:?}"), format!("{last:?}"));
    whole.is_some()
}

/// The patterns of metrics, the signs of failures, and the words of a refused login.
pub fn log(content: &[u8]) -> bool {
    thread_local! {
        static PATTERNS: [Pattern; 2] = [r"Epoch (?<epoch>\S+)(?: loss (?<loss>\S+))?", "acc:(?<acc>.*)"]
            .map(|pattern| Pattern::new(None, pattern).unwrap());
    }
    let job = Job::new("train", Program::Shell("train".into()));
    let case = AttemptFacts {
        job: &job,
        usage: None,
        gpus: &[],
        is_running: false,
        is_on_cluster: false,
        took: None,
    };
    let exit = Exit { code: Some(1), ..Exit::because(ExitKind::Error, "it exited with 1") };
    let cause = why::failure(&case, &exit, &text(content));
    assert!(!cause.evidence.is_empty() && !cause.advice.is_empty(), "{cause:?}");
    assert!(!(cause.evidence.clone() + &cause.advice).contains(char::is_control), "{cause:?}");
    labq_advice::login::explain(&text(content), &SiteProfile::default());
    PATTERNS.with(|patterns| with_folder(|folder| follow(folder, &folder.log(), content, patterns)))
}
