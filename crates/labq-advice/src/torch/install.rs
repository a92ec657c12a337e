//! Which wheel to install instead.

use super::build::{Build, Level};
use super::gpu::GpuModel;
use super::tables::{Release, TABLES, variant_of};
use super::version::Version;

const INDEX: &str = "https://download.pytorch.org/whl";

struct Wheel {
    release: &'static Release,
    cuda: &'static Version,
    /// On the worst of the cards.
    level: Level,
}

impl Wheel {
    /// Both the release and the variant are pinned. Otherwise PyPI's newer wheel would win, or pip
    /// would be content with the variant that is there.
    fn command(&self) -> String {
        let (version, variant) = (&self.release.version, variant_of(self.cuda));
        // Before 1.8.1 the usual wheel has no variant in its name.
        if version.series() < (1, 8) && *self.cuda == self.release.usual {
            return format!("pip install torch=={version}");
        }
        format!("pip install torch=={version}+{variant} --extra-index-url {INDEX}/{variant}")
    }
}

/// Names the newest wheel that suits every card of a known capability.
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
        (None, None, None) => without_wheel(&known),
    }
}

/// Those that can work, the most wanted last.
fn wheels(gpus: &[&GpuModel], driver: Option<&Version>) -> Vec<Wheel> {
    let mut wheels = Vec::new();
    for release in &TABLES.releases {
        for (cuda, targets) in &release.variants {
            let build = Build::wheel(release, cuda, targets);
            let levels = gpus.iter().map(|gpu| build.judge(Some(gpu), gpu.driver.as_ref()).level);
            let level = levels.max().unwrap_or_else(|| build.judge(None, driver).level);
            wheels.extend((level < Level::CannotWork).then_some(Wheel { release, cuda, level }));
        }
    }
    // Where the cards are unknown, the later CUDA covers more of those in use.
    let is_usual = |wheel: &Wheel| !gpus.is_empty() && *wheel.cuda == wheel.release.usual;
    wheels.sort_by_key(|wheel| (&wheel.release.version, is_usual(wheel), wheel.cuda));
    wheels
}

fn without_wheel(gpus: &[&GpuModel]) -> String {
    let fits_a_later_driver = |gpus: &[&GpuModel]| {
        let freed: Vec<GpuModel> =
            gpus.iter().map(|&gpu| GpuModel { driver: None, ..gpu.clone() }).collect();
        !wheels(&freed.iter().collect::<Vec<_>>(), None).is_empty()
    };
    match gpus.iter().find(|gpu| !fits_a_later_driver(&[gpu])) {
        Some(gpu) => {
            let source = gpu.capability.map(|c| format!(" with TORCH_CUDA_ARCH_LIST={c}"));
            format!(
                "no official wheel runs on {}; use other cards, or build torch from source{}",
                gpu.name,
                source.unwrap_or_default()
            )
        }
        None if fits_a_later_driver(gpus) => {
            "no official wheel suits with this driver; ask the machine's admin for a later one"
                .into()
        }
        None => "no one wheel suits all of these cards; give each kind a target and an \
                 [env.on.TARGET] of its own"
            .to_owned(),
    }
}
