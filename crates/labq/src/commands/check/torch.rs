//! A build of torch against the cards and the driver that the user names.

use std::collections::BTreeSet;

use labq_advice::finding::Finding;
use labq_advice::sites;
use labq_advice::torch::{self, Build, GpuModel, Version};
use labq_core::budget::Capacity;
use labq_core::host::HostSettings;
use labq_core::slurm::ClusterInfo;
use labq_node::host_info::HostInfo;
use labq_ssh::PreflightReport;

use super::project;
use super::report::Checked;
use crate::commands::with_help;
use crate::failure::Result;
use crate::project::Project;
use crate::submit::HERE;
use crate::workspace::Workspace;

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
        let names = gpu.iter().map(|name| name.trim()).filter(|name| !name.is_empty());
        let mut gpus: Vec<GpuModel> = names.map(|name| GpuModel::named(name, None)).collect();
        // A driver that is named without a target is another machine's.
        if gpus.is_empty() && (driver.is_none() || project.on.is_some()) {
            gpus = gpus_of(project.on.as_deref(), &mut findings)?;
        }
        gpus.iter_mut().filter(|_| driver.is_some()).for_each(|gpu| gpu.driver.clone_from(driver));
        gpus.dedup();
        if gpus.is_empty() {
            findings.push(Finding::note(
                "unchecked",
                "no card was checked",
                "name some with --gpu",
            ));
        }
        for mut build in builds {
            build.python = python.clone().or(build.python);
            findings.extend(torch::check(&build, &gpus, driver.as_ref()));
        }
        Ok(Some(findings.into()))
    }
}

/// Of a target, or else of this machine.
fn gpus_of(place: Option<&str>, findings: &mut Vec<Finding>) -> Result<Vec<GpuModel>> {
    let mut gpus = Vec::new();
    let mut add = |place: &str, found: labq_store::Result<Vec<GpuModel>>| {
        let mut inspection = PreflightReport::of(place);
        let placed =
            |gpu: GpuModel| GpuModel { name: format!("the {} of {place}", gpu.name), ..gpu };
        gpus.extend(inspection.attempt("host", found).into_iter().flatten().map(placed));
        findings.append(&mut inspection.findings);
    };
    let target =
        place.map(|place| -> Result<_> { Ok(Project::around_here()?.settings.target(place)?) });
    let Some(target) = target.transpose()?.flatten() else {
        let models = |here: Capacity| {
            here.gpus.iter().map(|gpu| GpuModel::of(gpu, here.driver.as_deref())).collect()
        };
        add(HERE, labq_node::machine::local_capacity(&HostSettings::default(), true).map(models));
        return Ok(gpus);
    };
    let ssh = Workspace::around_here()?.ssh;
    if let Some((login, rules)) = target.login_node() {
        let site = sites::profile(rules)?;
        let models = |facts: ClusterInfo| {
            let kinds = facts.partitions.iter().flat_map(|partition| &partition.kinds);
            let kinds = kinds.chain(&site.config.gpus).filter(|kind| !kind.model.is_empty());
            let models: BTreeSet<&String> = kinds.map(|kind| &kind.model).collect();
            models.into_iter().map(|model| GpuModel::named(model, None)).collect()
        };
        add(&target.name, ssh.look_at_cluster(login, &site).map(models));
    } else {
        let hosts: Vec<_> = target.hosts.iter().map(|host| (host, None)).collect();
        let models = |seen: HostInfo| {
            seen.gpus
                .iter()
                .map(|gpu| GpuModel::of(&gpu.state.gpu, seen.driver.as_deref()))
                .collect()
        };
        for (host, outlook) in target.hosts.iter().zip(ssh.look(&hosts)) {
            add(host.name(), outlook.map(models));
        }
    }
    Ok(gpus)
}
