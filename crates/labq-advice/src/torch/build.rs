//! A build of torch, and whether it works on a GPU.

use labq_core::UserError;
use labq_core::text::printable;
use labq_core::torch::Installed;

use super::arch::CudaArch;
use super::gpu::GpuModel;
use super::tables::{Release, TABLES, cuda_of, variant_of};
use super::version::Version;

/// The chips of Jetson boards. Before CUDA 13.2 they take only code that was made for them.
const JETSONS: [(u32, u32); 5] = [(5, 3), (6, 2), (7, 2), (8, 7), (10, 1)];

/// How well a build works on a GPU, from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Works,
    Unknown,
    MayFail,
    CannotWork,
}

/// Whether a build works on a GPU, and why.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Verdict {
    pub level: Level,
    pub reason: String,
}

fn verdict(level: Level, reason: impl Into<String>) -> Verdict {
    Verdict { level, reason: reason.into() }
}

/// A build of torch: an official wheel, or an installed copy.
#[derive(Debug, Clone, PartialEq)]
pub struct Build {
    /// The version and variant, as in `1.12+cu113`.
    pub name: String,
    pub python: Option<Version>,
    version: Option<Version>,
    code: GpuCode,
    /// Whether NVIDIA's library for running a later CUDA on an older driver is installed.
    has_compat: bool,
}

/// The GPU code that a build contains.
#[derive(Debug, Clone, PartialEq)]
enum GpuCode {
    /// The build has CUDA code. If `targets` is empty, the targets are unknown.
    Cuda { cuda: Version, targets: Vec<CudaArch> },
    /// The verdict is the same on every GPU.
    FixedVerdict(Verdict),
}

impl Build {
    /// Looks up an official wheel by a name such as `1.12+cu113`, `2.4.1` for the one on PyPI, or
    /// `latest`.
    pub fn named(written: &str, python: Option<Version>) -> Result<Self, UserError> {
        let text = written.trim().trim_start_matches("torch").trim_start_matches("==");
        let (number, variant) = text.split_once('+').map_or((text, None), |(n, v)| (n, Some(v)));
        let has_wheel = |release: &Release| python.iter().all(|p| release.has_wheel_for(p));
        let version = match number {
            "latest" => {
                let newest = TABLES.releases.iter().rfind(|release| has_wheel(release));
                newest.or(TABLES.releases.last()).map(|release| release.version.clone())
            }
            _ if number.contains('.') => Version::at_start_of(number),
            _ => None,
        };
        let Some(version) = version else {
            return Err(UserError::new(
                format!("`{}` names no build of torch", printable(written)),
                "write it like 1.12+cu113, or 2.4.1 for the wheel on PyPI, or `latest`",
            ));
        };
        let release = TABLES.releases.iter().find(|r| r.version.series() == version.series());
        let variant = variant.map(printable).or_else(|| Some(variant_of(&release?.pypi_cuda)));
        let code = match release {
            Some(release) if has_wheel(release) => wheel_code(release, variant.as_deref()),
            Some(Release { pythons: (first, last), .. }) => {
                let is_known = |p| TABLES.releases.iter().any(|r| !r.pythons.1.is_under(p));
                let level =
                    if python.iter().all(is_known) { Level::CannotWork } else { Level::Unknown };
                GpuCode::FixedVerdict(verdict(
                    level,
                    format!("its wheels are for Python {first} to {last}"),
                ))
            }
            None => {
                let ends = [TABLES.releases.first(), TABLES.releases.last()];
                let ends: Vec<String> =
                    ends.iter().flatten().map(|r| r.version.to_string()).collect();
                let reason = format!("labq's table goes from {}", ends.join(" to "));
                GpuCode::FixedVerdict(verdict(Level::Unknown, reason))
            }
        };
        let name = variant.map_or(version.to_string(), |variant| format!("{version}+{variant}"));
        Ok(Self { name, python, version: Some(version), code, has_compat: false })
    }

    pub(super) fn wheel(release: &Release, cuda: &Version, targets: &[CudaArch]) -> Self {
        Self {
            name: format!("{}+{}", release.version, variant_of(cuda)),
            python: None,
            version: Some(release.version.clone()),
            code: GpuCode::Cuda { cuda: cuda.clone(), targets: targets.to_vec() },
            has_compat: false,
        }
    }

    /// Describes an installed torch by what it says of itself, since conda's and sites' builds
    /// differ from the table.
    pub fn installed(torch: &Installed) -> Self {
        let code = match (torch.cuda.as_deref().map(Version::at_start_of), torch.is_rocm) {
            (Some(Some(cuda)), _) => {
                let targets =
                    torch.targets.iter().filter_map(|text| CudaArch::parse(text)).collect();
                GpuCode::Cuda { cuda, targets }
            }
            (Some(None), _) => {
                GpuCode::FixedVerdict(verdict(Level::Unknown, "its CUDA has no number"))
            }
            (None, true) => amd_only(),
            (None, false) => cpu_only(),
        };
        Self {
            name: printable(&torch.version),
            python: torch.python.parse().ok(),
            version: Version::at_start_of(&torch.version),
            code,
            has_compat: torch.has_compat,
        }
    }

    pub fn has_cuda(&self) -> bool {
        matches!(self.code, GpuCode::Cuda { .. })
    }

    /// Judges whether the build works on `gpu` with `driver`. Without a GPU, only the driver
    /// counts.
    pub fn judge(&self, gpu: Option<&GpuModel>, driver: Option<&Version>) -> Verdict {
        let (cuda, targets) = match &self.code {
            GpuCode::Cuda { cuda, targets } => (cuda, targets),
            GpuCode::FixedVerdict(verdict) => return verdict.clone(),
        };
        let parts = [judge_code(cuda, targets, gpu), self.judge_driver(cuda, driver)];
        let level = parts[0].level.max(parts[1].level);
        let worst = parts.into_iter().filter(|part| part.level == level).map(|part| part.reason);
        verdict(level, worst.collect::<Vec<_>>().join(", and "))
    }

    fn judge_driver(&self, cuda: &Version, driver: Option<&Version>) -> Verdict {
        // From CUDA 11 on, a major version has one minimum driver, which unlisted releases share.
        let mut family = TABLES.drivers.iter().filter(|row| row.cuda.series().0 == cuda.series().0);
        let Some(row) = family.rfind(|row| row.cuda.series() <= cuda.series()) else {
            return verdict(Level::Unknown, format!("labq's table has no driver for CUDA {cuda}"));
        };
        let floor = format!("its CUDA {cuda} needs driver {} or later", row.minimum);
        let Some(driver) = driver else {
            let series = self.version.as_ref().map(Version::series);
            let mut reports = TABLES.reports.iter();
            return match reports.find(|r| Some(r.series.series()) == series && r.cuda == *cuda) {
                Some(report) => verdict(Level::MayFail, &report.text),
                None => verdict(Level::Works, floor),
            };
        };
        match (driver.is_under(&row.minimum), driver.is_under(&row.bundled)) {
            (true, _) if self.has_compat => verdict(
                Level::MayFail,
                format!(
                    "{floor}, not {driver}, unless the compatibility library beside it makes up \
                     for that, as it can on data-centre GPUs"
                ),
            ),
            (true, _) => verdict(Level::CannotWork, format!("{floor}, not {driver}")),
            (false, true) => verdict(
                Level::MayFail,
                format!(
                    "its CUDA {cuda} came with driver {}; on {driver} most programs run, but not \
                     those that compile PTX or need the newer driver's features",
                    row.bundled
                ),
            ),
            (false, false) => {
                verdict(Level::Works, format!("driver {driver} runs its CUDA {cuda}"))
            }
        }
    }
}

fn cpu_only() -> GpuCode {
    GpuCode::FixedVerdict(verdict(Level::CannotWork, "it was built without CUDA"))
}

fn amd_only() -> GpuCode {
    GpuCode::FixedVerdict(verdict(
        Level::Unknown,
        "it was built for AMD's GPUs, which labq does not know",
    ))
}

/// Looks up the GPU code of one variant of a release.
fn wheel_code(release: &Release, variant: Option<&str>) -> GpuCode {
    let cuda = variant.and_then(cuda_of);
    match release.variants.iter().find(|(known, _)| Some(known) == cuda.as_ref()).cloned() {
        Some((cuda, targets)) => GpuCode::Cuda { cuda, targets },
        None if variant == Some("cpu") => cpu_only(),
        None if variant.is_some_and(|variant| variant.starts_with("rocm")) => amd_only(),
        None => {
            let known: Vec<_> = release.variants.iter().map(|(cuda, _)| variant_of(cuda)).collect();
            let reason = format!("labq's table has only {} of that release", known.join(", "));
            GpuCode::FixedVerdict(verdict(Level::Unknown, reason))
        }
    }
}

/// Judges whether any of the compiled `targets` runs on `gpu`.
fn judge_code(cuda: &Version, targets: &[CudaArch], gpu: Option<&GpuModel>) -> Verdict {
    if targets.is_empty() {
        return verdict(Level::Unknown, "it does not say which GPUs it has code for");
    }
    let all = targets.iter().map(CudaArch::to_string).collect::<Vec<_>>().join(" ");
    let Some(gpu) = gpu else { return verdict(Level::Works, format!("it has code for {all}")) };
    let Some(capability) = gpu.capability else {
        let reason = format!("labq does not know that GPU's capability; the build has {all}");
        return verdict(Level::Unknown, reason);
    };
    let usable = targets.iter().filter(|target| target.runs_on(capability));
    let needs_exact_code =
        JETSONS.contains(&(capability.major, capability.minor)) && cuda.series() < (13, 2);
    match usable.max_by_key(|target| (!target.is_ptx, target.capability)) {
        None => verdict(
            Level::CannotWork,
            format!("it has no code for capability {capability}, only {all}"),
        ),
        Some(target) if target.is_ptx => verdict(
            Level::MayFail,
            format!(
                "for capability {capability} it has only {target}, which the driver must compile first, \
                 and libraries such as cuDNN may have nothing"
            ),
        ),
        Some(target) if needs_exact_code && target.capability != capability => verdict(
            Level::MayFail,
            format!("a Jetson needs code for {capability}, and it has {target}"),
        ),
        Some(target) => {
            verdict(Level::Works, format!("its {target} serves capability {capability}"))
        }
    }
}
