//! Asks a target which GPU models it has.

use std::collections::BTreeSet;

use labq_advice::finding::Finding;
use labq_advice::sites;
use labq_advice::torch::GpuModel;
use labq_core::budget::Capacity;
use labq_core::host::HostSettings;
use labq_core::slurm::ClusterInfo;
use labq_node::host_info::HostInfo;
use labq_node::machine;
use labq_ssh::PreflightReport;

use crate::failure::Result;
use crate::project::Project;
use crate::submit::HERE;
use crate::workspace::Workspace;

/// Returns the GPU models of a target, or else of this machine. Errors of hosts become findings.
pub fn gpus_of(place: Option<&str>, findings: &mut Vec<Finding>) -> Result<Vec<GpuModel>> {
    let mut gpus = Vec::new();
    let mut add = |place: &str, found: labq_store::Result<Vec<GpuModel>>| {
        let mut report = PreflightReport::of(place);
        let placed =
            |gpu: GpuModel| GpuModel { name: format!("the {} of {place}", gpu.name), ..gpu };
        gpus.extend(report.attempt("host", found).into_iter().flatten().map(placed));
        findings.append(&mut report.findings);
    };
    let target = match place {
        Some(place) => Project::from_current_dir()?.settings.target(place)?,
        None => None,
    };
    let Some(target) = target else {
        let models = |here: Capacity| {
            here.gpus.iter().map(|gpu| GpuModel::of(gpu, here.driver.as_deref())).collect()
        };
        add(HERE, machine::local_capacity(&HostSettings::default(), true).map(models));
        return Ok(gpus);
    };
    let ssh = Workspace::from_current_dir()?.ssh;
    if let Some((login, config)) = target.login_node() {
        let site = sites::profile(config)?;
        let models = |info: ClusterInfo| {
            let shown = info.partitions.iter().filter(|partition| !partition.is_hidden);
            let kinds = shown.flat_map(|partition| &partition.kinds);
            let kinds = kinds.chain(&site.config.gpus).filter(|kind| !kind.model.is_empty());
            let models: BTreeSet<&String> = kinds.map(|kind| &kind.model).collect();
            models.into_iter().map(|model| GpuModel::named(model, None)).collect()
        };
        add(&target.name, ssh.query_cluster_info(login, &site).map(models));
    } else {
        let hosts: Vec<_> = target.hosts.iter().map(|host| (host, None)).collect();
        let models = |info: HostInfo| {
            info.gpus
                .iter()
                .map(|gpu| GpuModel::of(&gpu.state.gpu, info.driver.as_deref()))
                .collect()
        };
        for (host, info) in target.hosts.iter().zip(ssh.query_host_info(&hosts)) {
            add(host.name(), info.map(models));
        }
    }
    Ok(gpus)
}
