//! Single words and options, as people type them.

use std::sync::LazyLock;

use labq_advice::sbatch::Release;
use labq_advice::torch::{self, Build, GpuModel, Version};
use labq_core::gpu::Capability;
use labq_core::grid::{Grid, ParamOption};
use labq_core::inputs::Each;
use labq_core::run::{RunId, config_folder, config_number, run_index, run_name};
use labq_core::select::Selector;
use labq_core::slurm::options::{read_time, write_time};
use labq_core::units::{Seconds, Size};
use labq_core::value::{Params, Value, split_values};
use labq_store::dataset::Pattern;
use labq_view::filter::Condition;
use labq_web::{KnownPrivate, Redactor};

use crate::{accepted, assert_storable};

pub fn units(text: &str) -> bool {
    let (size, span) = (accepted(text.parse::<Size>()), accepted(text.parse::<Seconds>()));
    let in_capitals = text.to_ascii_uppercase();
    assert_eq!((in_capitals.parse().ok(), in_capitals.parse().ok()), (size, span));
    // What is shown is rounded.
    if let Some(size) = size.filter(|size| size.0 >= 1024) {
        let back: Size = size.to_string().parse().unwrap();
        assert!(back.0.abs_diff(size.0) <= size.0 / 20, "{size:?} is shown as {size}");
    }
    if let Some(span) = span.filter(|span| span.0 >= 1.0) {
        let back: Seconds = span.to_string().parse().unwrap();
        assert!((back.0 - span.0).abs() <= span.0 / 20.0, "{span:?} is shown as {span}");
    }
    for span in span.into_iter().chain(read_time(text)) {
        let spare = read_time(&write_time(span)).unwrap().0 - span.0;
        assert!((0.0..=60.0).contains(&spare), "{span:?} is asked for as {}", write_time(span));
    }
    size.is_some() || span.is_some()
}

pub fn param_option(text: &str) -> bool {
    let Some(option) = accepted(text.parse::<ParamOption>()) else { return false };
    assert!(option.warnings().iter().all(|warning| !warning.contains(char::is_control)));
    let mut grid = Grid::default();
    grid.apply(&option).unwrap();
    let Some(configurations) = accepted(grid.configurations(1)) else { return false };
    let (name, list) = text.split_once('=').unwrap();
    let typed = split_values(list);
    for (position, params) in configurations.take(20).enumerate() {
        assert_storable(&params);
        crate::saved::assert_survives_yaml(&params);
        // The command gets each value as it was typed, unless that was a range.
        let usual = params.get(&option.name).unwrap().to_string();
        if name.ends_with(':') || !list.contains("..") {
            assert_eq!(option.spellings.get(&usual).unwrap_or(&usual), &typed[position]);
        }
    }
    true
}

pub fn filter(text: &str) -> bool {
    // What `-p` was given, `-w` finds.
    let list = text.trim();
    let [among, outside] = ["==", "!="].map(|sign| format!("x{sign}{list}").parse::<Condition>());
    let (among, outside) = (among.unwrap(), outside.unwrap());
    let condition = accepted(text.parse::<Condition>());
    for typed in split_values(list) {
        let value = Value::from_typed(&typed);
        let params = Params::from_iter([("x", value)]);
        assert!(among.holds(&params) && !outside.holds(&params), "{typed}");
        condition.iter().for_each(|condition| _ = condition.holds(&params));
    }
    condition.is_some()
}

/// Of runs, folders and input files.
pub fn names(text: &str) -> bool {
    let id = RunId::try_from(text.to_owned()).ok();
    if let Some(id) = &id {
        assert_storable(id);
        assert!(Selector::parse(text).unwrap().matches(id));
    }
    let selector = Selector::parse(text);
    assert!(selector.iter().all(|selector| selector.matches(&selector.first())));
    if let Some(number) = config_number(text).or(run_index(text)) {
        assert_eq!(config_number(&config_folder(number)), Some(number));
        assert_eq!(run_index(&run_name(text, number)), Some(number));
    }
    let each = accepted(Each::parse(text, 1));
    let pattern = each.and_then(|each| accepted(Pattern::new(&each.glob)));
    pattern.iter().for_each(|pattern| _ = pattern.matches(text.as_ref(), false));
    id.is_some() || pattern.is_some()
}

/// A build, a card, a driver, a Python and a release of Slurm, parted by `|`.
pub fn torch(text: &str) -> bool {
    let mut words = text.split('|');
    let [build, gpu, driver, python, slurm] = [(); 5].map(|()| words.next().unwrap_or_default());
    let [driver, python] = [driver, python].map(|word| accepted(word.parse::<Version>()));
    for version in driver.iter().chain(&python) {
        assert_eq!(Version::at_start_of(&format!("{version}a0")).as_ref(), Some(version));
        assert!(!version.is_under(version));
    }
    if let Ok(capability) = gpu.parse::<Capability>() {
        assert_eq!(capability.to_string().parse(), Ok(capability));
    }
    if let Some(release) = accepted(slurm.parse::<Release>()) {
        assert_eq!(release.to_string().parse(), Ok(release));
    }
    let Some(build) = accepted(Build::named(build, python)) else { return false };
    let findings = torch::check(&build, &[GpuModel::named(gpu, driver.clone())], driver.as_ref());
    assert!(!findings.is_empty());
    for finding in findings {
        // The advice has its commands on lines of their own.
        let words = finding.message + &finding.fix.replace('\n', " ");
        assert!(!words.contains(char::is_control), "{words}");
    }
    true
}

pub fn report_screen(text: &str) -> bool {
    const SECRET: &str = "hunter22";
    static SCREEN: LazyLock<Redactor> = LazyLock::new(|| {
        Redactor::new(KnownPrivate { secrets: vec![SECRET.into()], ..KnownPrivate::default() })
            .unwrap()
    });
    let shown = SCREEN.cleaned(text);
    assert!(!shown.contains(SECRET), "{shown}");
    if !text.contains("zoe") {
        let shown = SCREEN.cleaned(&format!("{text} /home/zoe/scans/a.nii"));
        assert!(!shown.contains("zoe"), "{shown}");
    }
    shown != text
}
