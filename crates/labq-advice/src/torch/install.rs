//! Recommends a wheel to install instead.

use std::collections::BTreeSet;

use labq_core::text::first_few;

use super::build::{Build, Level};
use super::gpu::GpuModel;
use super::tables::{Release, TABLES, variant_of};
use super::version::Version;

const INDEX: &str = "https://download.pytorch.org/whl";
const OLD_DRIVER: &str =
    "no official wheel suits with this driver; ask the machine's admin for a later one";

/// An official wheel that could be recommended.
struct Wheel {
    release: &'static Release,
    cuda: &'static Version,
    /// How well the wheel works on the worst of the GPUs.
    level: Level,
}

impl Wheel {
    /// Returns the pip command, which pins both the release and the variant. Otherwise PyPI's newer
    /// wheel would win, or pip would keep the variant that is installed.
    fn command(&self) -> String {
        let (version, variant) = (&self.release.version, variant_of(self.cuda));
        // Before 1.8.1, the wheel on PyPI has no variant in its name.
        if version.series() < (1, 8) && *self.cuda == self.release.pypi_cuda {
            return format!("pip install torch=={version}");
        }
        format!("pip install torch=={version}+{variant} --extra-index-url {INDEX}/{variant}")
    }
}

/// Names the newest wheel that suits every GPU of a known capability.
pub fn advice(gpus: &[&GpuModel], driver: Option<&Version>, python: Option<&Version>) -> String {
    let known: Vec<&GpuModel> =
        gpus.iter().copied().filter(|gpu| gpu.capability.is_some()).collect();
    let all = wheels(&known, driver);
    let has_python = |wheel: &&Wheel| python.is_none_or(|p| wheel.release.has_wheel_for(p));
    let newest = |worst: Level| all.iter().filter(has_python).rfind(|wheel| wheel.level <= worst);
    let suits = match python {
        Some(python) => format!("with Python {python}, the newest build that suits"),
        None => "the newest build that suits".to_owned(),
    };
    match (newest(Level::Works), newest(Level::MayFail), all.last()) {
        (Some(sure), Some(likely), _) if likely.release.version > sure.release.version => format!(
            "{suits}:\n{}\nor newer, with fewer features on this driver:\n{}",
            sure.command(),
            likely.command()
        ),
        (Some(sure), ..) => format!("{suits}:\n{}", sure.command()),
        (None, Some(likely), _) => {
            format!("{suits}, though with fewer features on this driver:\n{}", likely.command())
        }
        (None, None, Some(other)) => {
            let (first, last) = &other.release.pythons;
            format!(
                "no build for this Python suits; with Python {first} to {last}:\n{}",
                other.command()
            )
        }
        (None, None, None) => without_wheel(&known, python),
    }
}

/// Returns the wheels that can work on all of `gpus`, with the most preferred last.
fn wheels(gpus: &[&GpuModel], driver: Option<&Version>) -> Vec<Wheel> {
    let mut wheels = Vec::new();
    for release in &TABLES.releases {
        for (cuda, targets) in &release.variants {
            let build = Build::wheel(release, cuda, targets);
            let levels = gpus.iter().map(|gpu| build.judge(Some(gpu), gpu.driver.as_ref()).level);
            let level = levels.max().unwrap_or_else(|| build.judge(None, driver).level);
            if level < Level::CannotWork {
                wheels.push(Wheel { release, cuda, level });
            }
        }
    }
    // If the GPUs are unknown, the later CUDA is preferred, since it covers more of those in use.
    let is_on_pypi = |wheel: &Wheel| !gpus.is_empty() && *wheel.cuda == wheel.release.pypi_cuda;
    wheels.sort_by_key(|wheel| (&wheel.release.version, is_on_pypi(wheel), wheel.cuda));
    wheels
}

/// Returns the advice for GPUs that no one wheel suits, with wheels for as many of them as have one.
fn without_wheel(gpus: &[&GpuModel], python: Option<&Version>) -> String {
    let (mut others, hopeless): (Vec<&GpuModel>, Vec<&GpuModel>) =
        gpus.iter().partition(|&&gpu| !wheels(&[gpu], None).is_empty());
    let mut lines = Vec::new();
    match hopeless.first() {
        Some(first) => lines.push(why_no_wheel(first)),
        None if others.is_empty() => return OLD_DRIVER.to_owned(),
        None => {}
    }
    // Each group takes all of the remaining GPUs that can share a wheel with its newest.
    others.sort_by_key(|gpu| std::cmp::Reverse(gpu.capability));
    let mut groups: Vec<Vec<&GpuModel>> = Vec::new();
    for gpu in others {
        let fits = |group: &[&GpuModel]| !wheels(&[group, &[gpu]].concat(), None).is_empty();
        match groups.iter_mut().find(|group| fits(group)) {
            Some(group) => group.push(gpu),
            None => groups.push(vec![gpu]),
        }
    }
    if groups.len() > 1 {
        lines.push(
            "no one wheel suits all of these GPUs; give each kind a target and an \
             [env.on.TARGET] of its own"
                .to_owned(),
        );
    }
    for group in groups {
        let names: BTreeSet<&str> = group.iter().map(|gpu| gpu.name.as_str()).collect();
        lines.push(format!("for {}, {}", first_few(names, 4), advice(&group, None, python)));
    }
    lines.join("\n")
}

/// Says why no wheel runs on a GPU, and what to do.
fn why_no_wheel(gpu: &GpuModel) -> String {
    if !wheels(&[&GpuModel { driver: None, ..gpu.clone() }], None).is_empty() {
        return format!("on {}, {OLD_DRIVER}", gpu.name);
    }
    let source = gpu.capability.map(|c| format!(" with TORCH_CUDA_ARCH_LIST={c}"));
    format!(
        "no official wheel runs on {}; use other GPUs, or build torch from source{}",
        gpu.name,
        source.unwrap_or_default()
    )
}
