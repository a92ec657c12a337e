//! Reads `tables.toml`. A row that does not parse is dropped, and a test counts the rows.

use std::sync::LazyLock;

use labq_core::gpu::Capability;
use toml::de::DeTable;

use super::arch::CudaArch;
use super::version::Version;

pub static TABLES: LazyLock<Tables> = LazyLock::new(|| Tables {
    releases: rows("releases", parse_release),
    drivers: rows("drivers", |cells| match cells {
        [cuda, minimum, bundled] => Some(CudaDrivers {
            cuda: cuda.parse().ok()?,
            minimum: minimum.parse().ok()?,
            bundled: bundled.parse().ok()?,
        }),
        _ => None,
    }),
    reports: rows("reports", |cells| match cells {
        [series, variant, text] => Some(KnownProblem {
            series: series.parse().ok()?,
            cuda: cuda_of(variant)?,
            text: text.to_string(),
        }),
        _ => None,
    }),
    gpus: rows("cards", |cells| match cells {
        [capability, models] => {
            Some((capability.parse().ok()?, models.split(", ").map(str::to_owned).collect()))
        }
        _ => None,
    }),
});

/// The contents of `tables.toml`.
pub struct Tables {
    pub releases: Vec<Release>,
    pub drivers: Vec<CudaDrivers>,
    pub reports: Vec<KnownProblem>,
    /// Each compute capability, with the GPU models that have it.
    pub gpus: Vec<(Capability, Vec<String>)>,
}

/// A release of torch and its official wheels.
#[derive(Debug)]
pub struct Release {
    pub version: Version,
    /// The first and the last Python that it has wheels for.
    pub pythons: (Version, Version),
    /// The CUDA version of the wheel on PyPI.
    pub pypi_cuda: Version,
    /// The CUDA version and compiled targets of each wheel.
    pub variants: Vec<(Version, Vec<CudaArch>)>,
}

/// The drivers that go with one CUDA version.
pub struct CudaDrivers {
    pub cuda: Version,
    /// The oldest driver that runs this CUDA.
    pub minimum: Version,
    /// The driver that this CUDA came with.
    pub bundled: Version,
}

/// A reported problem with one torch series and CUDA version.
pub struct KnownProblem {
    pub series: Version,
    pub cuda: Version,
    pub text: String,
}

impl Release {
    pub fn has_wheel_for(&self, python: &Version) -> bool {
        (self.pythons.0.series()..=self.pythons.1.series()).contains(&python.series())
    }
}

/// Returns the CUDA version of a variant, such as 11.3 for `cu113`.
pub fn cuda_of(variant: &str) -> Option<Version> {
    let number: u32 = variant.strip_prefix("cu")?.parse().ok()?;
    format!("{}.{}", number / 10, number % 10).parse().ok()
}

/// Returns the variant for a CUDA version, such as `cu113` for 11.3.
pub fn variant_of(cuda: &Version) -> String {
    let (major, minor) = cuda.series();
    format!("cu{major}{minor}")
}

/// Returns the strings in the array named `key`.
fn lines(key: &str) -> Vec<String> {
    let Ok(document) = DeTable::parse(include_str!("tables.toml")) else { return Vec::new() };
    let list = document.get_ref().iter().find(|(name, _)| name.get_ref() == key);
    let items = list.and_then(|(_, list)| list.get_ref().as_array());
    let texts = items.into_iter().flat_map(|items| items.iter());
    texts.filter_map(|item| Some(item.get_ref().as_str()?.to_owned())).collect()
}

/// Splits each line of the array named `key` at `|`, and parses its cells with `read`.
fn rows<T>(key: &str, read: impl Fn(&[&str]) -> Option<T>) -> Vec<T> {
    let row = |line: &String| read(&line.split('|').map(str::trim).collect::<Vec<_>>());
    lines(key).iter().filter_map(row).collect()
}

fn parse_release(cells: &[&str]) -> Option<Release> {
    let [version, pythons, pypi_cuda, groups @ ..] = cells else { return None };
    let (first, last) = pythons.split_once(' ')?;
    let mut variants = Vec::new();
    for group in groups {
        let (names, targets) = group.split_once(": ")?;
        let targets: Vec<CudaArch> =
            targets.split(' ').map(CudaArch::parse).collect::<Option<_>>()?;
        for name in names.split(' ') {
            variants.push((cuda_of(name)?, targets.clone()));
        }
    }
    Some(Release {
        version: version.parse().ok()?,
        pythons: (first.parse().ok()?, last.parse().ok()?),
        pypi_cuda: cuda_of(pypi_cuda)?,
        variants,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_reads_and_is_in_order() {
        let Tables { releases, drivers, reports, gpus } = &*TABLES;
        let read = [releases.len(), drivers.len(), reports.len(), gpus.len()];
        assert_eq!(read, ["releases", "drivers", "reports", "cards"].map(|key| lines(key).len()));
        assert!(!read.contains(&0));
        assert!(releases.is_sorted_by_key(|release| &release.version));
        assert!(releases.iter().all(|r| r.variants.iter().any(|(cuda, _)| *cuda == r.pypi_cuda)));
        assert!(drivers.is_sorted_by_key(|row| &row.cuda));
        assert!(drivers.iter().all(|row| row.minimum <= row.bundled));
    }
}
