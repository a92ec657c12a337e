//! The keys of a Slurm target, and the site profiles that give their defaults.

use super::fields::{self, Field, Table};
use super::{ConfigError, keys};
use crate::slurm::options::{Choice, SbatchOptions, is_cluster_name};
use crate::slurm::{ClusterConfig, GpuKind};
use crate::units::Seconds;
use crate::value::Value;

/// Reads `account`, `partition` and `sbatch`. The last may be a list or a table.
pub fn options(table: &Table<'_>) -> Result<SbatchOptions, ConfigError> {
    let mut options = SbatchOptions::default();
    let mut add = |field: &Field<'_>| {
        let choice = match field.to_value()? {
            Value::Bool(true) => Choice::Flag,
            Value::Bool(false) => Choice::Dropped,
            Value::List(_) | Value::Dict(_) => {
                let help = "write text or a number; true gives a bare flag, and false drops one";
                return Err(field.error(format!("`{}` takes one value", field.name), help));
            }
            value => Choice::Value(value.to_string()),
        };
        options.add(field.name, choice).map_err(|error| field.wrap_key_error(error))
    };
    for key in ["account", "partition"] {
        if let Some(field) = table.get(key) {
            add(&field)?;
        }
    }
    let Some(sbatch) = table.get("sbatch") else { return Ok(options) };
    if let Ok(named) = sbatch.table() {
        for field in named.fields() {
            add(&field)?;
        }
    } else {
        for item in sbatch.one_or_more() {
            options.add_written(item.string()?).map_err(|error| item.wrap_error(error))?;
        }
    }
    Ok(options)
}

/// Reads the Slurm settings of a target or of a site profile.
pub fn read(table: &Table<'_>) -> Result<ClusterConfig, ConfigError> {
    let whole_nodes = match table.get("whole_nodes").map(|field| field.to_value()).transpose()? {
        Some(Value::Bool(flag)) => Some(flag.into()),
        _ => table.number("whole_nodes", 1)?,
    };
    let gpu_option =
        |field: Field<'_>| match field.string()? {
            option @ ("gres" | "gpus" | "gpus-per-node") => Ok(option.to_owned()),
            _ => Err(field
                .error("this asks for no GPU", "write \"gres\", \"gpus\" or \"gpus-per-node\"")),
        };
    let kinds = table.subtable("gpus")?.into_iter().flat_map(|kinds| kinds.fields());
    Ok(ClusterConfig {
        site: table.string("site")?.map(|site| site.to_lowercase()),
        cluster: table.get("cluster").map(cluster_name).transpose()?,
        options: options(table)?,
        max_time: table.parsed("max_time")?,
        min_time: table.parsed("min_time")?,
        max_jobs: table.number("max_jobs", 1)?,
        max_array: table.number("max_array", 1)?,
        whole_nodes,
        cpus_per_gpu: table.number("cpus_per_gpu", 1)?,
        memory_per_cpu: table.parsed("memory_per_cpu")?,
        gpu_option: table.get("gpu_option").map(gpu_option).transpose()?,
        gpus: kinds.map(|field| gpu_kind(&field)).collect::<Result<_, _>>()?,
        purge: table.string("purge")?,
        internet: table.flag("internet")?,
        poll: table.parsed("poll")?,
        submit_pause: table.parsed("submit_pause")?,
    })
}

fn cluster_name(field: Field<'_>) -> Result<String, ConfigError> {
    let name = field.string()?;
    if !is_cluster_name(name) {
        let help = "name one of those that `sacctmgr show clusters` lists";
        return Err(field.error("this is not the name of one cluster", help));
    }
    Ok(name.to_lowercase())
}

fn gpu_kind(field: &Field<'_>) -> Result<GpuKind, ConfigError> {
    let table = field.table()?;
    table.check_keys(&keys::GPU)?;
    Ok(GpuKind {
        model: field.name.to_owned(),
        per_node: table.number("per_node", 1)?,
        cpus: table.number("cpus", 1)?,
        memory: table.parsed("memory")?,
        gpu_memory: table.parsed("gpu_memory")?,
        partition: table.string("partition")?,
    })
}

/// What labq knows about a cluster, as of the month in `checked`.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct SiteProfile {
    pub name: String,
    /// The month in which its sources were checked.
    pub checked: String,
    /// The login host. It is `None` in a profile that only holds what several sites have in common.
    pub login: Option<String>,
    /// The day on which the cluster was retired, and the site that replaced it.
    pub retired: Option<(String, String)>,
    /// Folders that jobs may write to, the best first.
    pub work: Vec<String>,
    /// The web page on which users enroll in the second login factor.
    pub enroll_page: Option<String>,
    /// The web page on which users ask for access.
    pub access_page: Option<String>,
    /// Lower time limits, each for the accounts whose names contain the given text.
    pub account_limits: Vec<(String, Seconds)>,
    pub config: ClusterConfig,
    pub conventions: SiteConventions,
}

/// What a site expects of a batch script that a person writes.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct SiteConventions {
    /// Whether a GPU comes with cores even if the job asks for none.
    pub gives_cpus: bool,
    /// Whether the site chooses the partition itself.
    pub picks_partition: bool,
    /// Whether a request for GPUs should name their model.
    pub wants_gpu_model: bool,
    /// Whether a job on several nodes must take all their GPUs.
    pub spans_whole_nodes: bool,
    /// GPU models that labq does not ask for by itself.
    pub other_gpus: Vec<String>,
    /// The prefixes that account names may have.
    pub account_prefixes: Vec<String>,
    /// The suffix of the accounts for GPU jobs.
    pub gpu_account_suffix: Option<String>,
    /// The base module of the GPU nodes.
    pub gpu_module: Option<String>,
}

impl SiteConventions {
    fn read(table: &Table<'_>, base: Self) -> Result<Self, ConfigError> {
        let flags = ["gives_cpus", "picks_partition", "wants_gpu_model", "spans_whole_nodes"];
        let names = ["other_gpus", "account_starts", "gpu_account_end", "gpu_module"];
        table.check_names(&[flags, names].concat())?;
        Ok(Self {
            gives_cpus: table.flag("gives_cpus")?.unwrap_or(base.gives_cpus),
            picks_partition: table.flag("picks_partition")?.unwrap_or(base.picks_partition),
            wants_gpu_model: table.flag("wants_gpu_model")?.unwrap_or(base.wants_gpu_model),
            spans_whole_nodes: table.flag("spans_whole_nodes")?.unwrap_or(base.spans_whole_nodes),
            other_gpus: table.strings("other_gpus")?.unwrap_or(base.other_gpus),
            account_prefixes: table.strings("account_starts")?.unwrap_or(base.account_prefixes),
            gpu_account_suffix: table.string("gpu_account_end")?.or(base.gpu_account_suffix),
            gpu_module: table.string("gpu_module")?.or(base.gpu_module),
        })
    }
}

impl SiteProfile {
    /// Parses one profile from each table. `like` names an earlier profile whose values it starts
    /// from.
    pub fn parse_all(text: &str) -> Result<Vec<Self>, ConfigError> {
        let document = fields::parse(text)?;
        let mut profiles: Vec<Self> = Vec::new();
        for field in Table::top(&document).fields() {
            let table = field.table()?;
            let own = ["like", "checked", "login", "retired", "successor", "work"];
            let pages = ["enroll_page", "access_page", "account_limits", "customs"];
            let target_keys = keys::SBATCH.iter().chain(keys::CLUSTER_LIMITS).map(|key| key.name);
            table.check_names(
                &own.into_iter().chain(pages).chain(target_keys).collect::<Vec<_>>(),
            )?;
            let like = table.string("like")?;
            let base = profiles.iter().find(|known| Some(&known.name) == like.as_ref());
            let base = base.cloned().unwrap_or_default();
            let mut account_limits = Vec::new();
            if let Some(limits) = table.subtable("account_limits")? {
                for Field { name, .. } in limits.fields() {
                    if let Some(limit) = limits.parsed::<Seconds>(name)? {
                        account_limits.push((name.to_owned(), limit));
                    }
                }
            }
            profiles.push(Self {
                name: field.name.to_owned(),
                checked: table.string("checked")?.unwrap_or(base.checked),
                login: table.string("login")?,
                retired: table.string("retired")?.zip(table.string("successor")?),
                work: table.strings("work")?.unwrap_or(base.work),
                enroll_page: table.string("enroll_page")?.or(base.enroll_page),
                access_page: table.string("access_page")?.or(base.access_page),
                account_limits,
                config: read(&table)?.or(base.config),
                conventions: match table.subtable("customs")? {
                    Some(own) => SiteConventions::read(&own, base.conventions)?,
                    None => base.conventions,
                },
            });
        }
        Ok(profiles)
    }
}
