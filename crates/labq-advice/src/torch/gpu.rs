//! What torch needs to know about a GPU.

use labq_core::gpu::{Capability, Gpu, is_model};
use labq_core::text::printable;

use super::tables::TABLES;
use super::version::Version;

/// A GPU model, with its compute capability and driver if they are known.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GpuModel {
    pub name: String,
    pub capability: Option<Capability>,
    pub driver: Option<Version>,
}

impl GpuModel {
    /// Looks up a model as people and Slurm write it, or a capability such as `8.6` or `sm_86`.
    pub fn named(name: &str, driver: Option<Version>) -> Self {
        let capability = name.parse().ok().or_else(|| capability_of_model(name));
        Self { name: printable(name), capability, driver }
    }

    /// Describes a detected GPU. Drivers before 510 do not report the capability, so it is then
    /// looked up by name.
    pub fn of(gpu: &Gpu, driver: Option<&str>) -> Self {
        let named = Self::named(&gpu.name, driver.and_then(|driver| driver.parse().ok()));
        Self { capability: gpu.capability.or(named.capability), ..named }
    }
}

fn capability_of_model(name: &str) -> Option<Capability> {
    let spaced = ["nvidia", "geforce", "tesla", "quadro", "gtx", "rtx"]
        .iter()
        .fold(name.to_lowercase().replace(['_', '(', ')'], " "), |name, brand| {
            name.replace(brand, &format!("{brand} "))
        });
    let mut rows = TABLES.gpus.iter();
    Some(rows.find(|(_, models)| models.iter().any(|model| is_model(&spaced, model)))?.0)
}
