//! A build of torch against the cards and the driver that the user names.

use labq_advice::finding::Finding;
use labq_advice::torch::{self, Build, Gpu, Version};
use labq_core::description::Machine;
use labq_targets::Local;

use super::project;
use super::report::Checked;
use crate::commands::with_help;
use crate::failure::Result;

#[derive(Debug, clap::Args)]
#[group(id = "torch_options")]
#[command(next_help_heading = "torch")]
pub struct Args {
    /// A pip wheel, such as 1.12+cu113, 2.4.1 or latest [default: the project's own torch]
    #[arg(long, value_name = "BUILD", conflicts_with_all = ["on", "job"])]
    torch: Option<String>,
    /// Models or compute capabilities, such as A100,P100 or 8.6 [default: this machine's]
    #[arg(long, value_name = "MODEL", value_delimiter = ',')]
    gpu: Vec<String>,
    /// The version of NVIDIA's driver, such as 470.57
    #[arg(long, value_name = "VERSION", value_parser = driver)]
    driver: Option<Version>,
    /// The version of Python that the wheel is for, such as 3.8
    #[arg(long, value_name = "VERSION", value_parser = with_help::<Version>)]
    python: Option<Version>,
}

/// `nvidia-smi` shows a CUDA version right beside it.
fn driver(text: &str) -> Result<Version, String> {
    let is_drivers = |version: &Version| version.series().0 >= 100;
    text.parse().ok().filter(is_drivers).ok_or_else(|| {
        "write it like 470.57, which `nvidia-smi` shows as Driver Version".to_owned()
    })
}

impl Args {
    /// `None` if none of these options is given.
    pub fn check(&self, project: &project::Args) -> Result<Option<Checked>> {
        let Self { torch, gpu, driver, python } = self;
        if torch.is_none() && gpu.is_empty() && driver.is_none() && python.is_none() {
            return Ok(None);
        }
        let (builds, mut findings) = match torch {
            Some(name) => (vec![Build::named(name, python.clone())?], Vec::new()),
            None => project.torch_builds()?,
        };
        let gpus = self.gpus(project.is_here(), &mut findings);
        let driver = driver.as_ref().or_else(|| gpus.first()?.driver.as_ref());
        for mut build in builds {
            build.python = python.clone().or(build.python);
            findings.extend(torch::check(&build, &gpus, driver));
        }
        Ok(Some(findings.into()))
    }

    /// A driver that is named without a card is another machine's.
    fn gpus(&self, is_here: bool, findings: &mut Vec<Finding>) -> Vec<Gpu> {
        let names = self.gpu.iter().map(|name| name.trim()).filter(|name| !name.is_empty());
        let mut gpus: Vec<Gpu> = names.map(|name| Gpu::named(name, self.driver.clone())).collect();
        if gpus.is_empty() && self.driver.is_none() && is_here {
            match Local::capacity(&Machine::default(), true) {
                Ok(here) => {
                    gpus.extend(here.cards.iter().map(|card| Gpu::of(card, here.driver.as_deref())))
                }
                Err(error) => {
                    findings.push(Finding::error("host", error.to_string(), error.help()))
                }
            }
        }
        gpus.dedup();
        if gpus.is_empty() {
            findings.push(Finding::note(
                "unchecked",
                "no card was checked",
                "name some with --gpu",
            ));
        }
        gpus
    }
}
