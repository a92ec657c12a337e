//! The part of `labq check` that checks a build of torch against GPUs and a driver.

use labq_advice::finding::Finding;
use labq_advice::torch::{self, Build, GpuModel, Version};

use super::report::Checked;
use crate::check::{ProjectCheck, gpus_of};
use crate::failure::Result;
use crate::value_parsers::with_help;

#[derive(Debug, clap::Args)]
#[group(id = "torch_options")]
#[command(next_help_heading = "torch")]
pub struct Args {
    /// A pip wheel, such as 1.12+cu113, 2.4.1 or latest [default: the project's own torch]
    #[arg(long, value_name = "BUILD", conflicts_with = "job")]
    torch: Option<String>,
    /// Models or compute capabilities, such as A100,P100 or 8.6 [default: the target's]
    #[arg(long, value_name = "MODEL", value_delimiter = ',')]
    gpu: Vec<String>,
    /// The version of NVIDIA's driver, such as 470.57
    #[arg(long, value_name = "VERSION", value_parser = driver)]
    driver: Option<Version>,
    /// The version of Python that the wheel is for, such as 3.8
    #[arg(long, value_name = "VERSION", value_parser = with_help::<Version>)]
    python: Option<Version>,
}

/// Parses a driver's version, and refuses the CUDA version that `nvidia-smi` shows beside it.
fn driver(text: &str) -> Result<Version, String> {
    let is_drivers = |version: &Version| version.series().0 >= 100;
    text.parse().ok().filter(is_drivers).ok_or_else(|| {
        "write it like 470.57, which `nvidia-smi` shows as Driver Version".to_owned()
    })
}

impl Args {
    /// Checks the builds of torch, or returns `None` if none of these options is given.
    pub fn check(&self, project: &ProjectCheck) -> Result<Option<Checked>> {
        let Self { torch, gpu, driver, python } = self;
        if torch.is_none() && gpu.is_empty() && driver.is_none() && python.is_none() {
            return Ok(None);
        }
        let (builds, mut findings) = match torch {
            Some(name) => (vec![Build::named(name, python.clone())?], Vec::new()),
            None => project.torch_builds()?,
        };
        let names = gpu.iter().map(|name| name.trim()).filter(|name| !name.is_empty());
        let mut gpus: Vec<GpuModel> = names.map(|name| GpuModel::named(name, None)).collect();
        // A driver that is named without a target is another machine's.
        if gpus.is_empty() && (driver.is_none() || project.on.is_some()) {
            gpus = gpus_of(project.on.as_deref(), &mut findings)?;
        }
        if driver.is_some() {
            for gpu in &mut gpus {
                gpu.driver.clone_from(driver);
            }
        }
        gpus.dedup();
        if gpus.is_empty() {
            findings.push(Finding::note("unchecked", "no GPU was checked", "name some with --gpu"));
        }
        for mut build in builds {
            build.python = python.clone().or(build.python);
            findings.extend(torch::check(&build, &gpus, driver.as_ref()));
        }
        Ok(Some(findings.into()))
    }
}
