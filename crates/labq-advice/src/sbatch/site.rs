//! Checks a request against the rules of one site.

use labq_core::config::SiteProfile;
use labq_core::slurm::GpuKind;
use labq_core::slurm::options::write_time;
use labq_core::text::{count, first_few, printable};
use labq_core::units::Size;

use super::getopt::Given;
use super::request::{GpuRequest, SbatchRequest};
use super::shell::Command;
use super::{ParsedScript, shown, values};
use crate::finding::Finding;
use crate::sites;

pub fn find(parsed: &ParsedScript<'_>, profile: &SiteProfile) -> Vec<Finding> {
    let mut findings = Vec::new();
    for request in &parsed.requests {
        let site = SiteCheck { profile, name: &profile.name, request };
        let rules = [
            SiteCheck::time,
            SiteCheck::jobs,
            SiteCheck::gpus,
            SiteCheck::cpus,
            SiteCheck::memory,
            SiteCheck::account,
            SiteCheck::partition,
        ];
        findings.extend(rules.iter().filter_map(|rule| rule(&site)));
    }
    findings.extend(modules(parsed, profile));
    findings.extend(internet(parsed, profile));
    findings
}

/// Returns whether the site gives cores along with GPUs. If no site is named, the partition's name
/// may identify it.
pub fn gives_cpus(parsed: &ParsedScript<'_>) -> bool {
    let gives = |profile: &SiteProfile| profile.conventions.gives_cpus;
    let guessed = || sites::of_partition(parsed.request().value("partition")?).filter(gives);
    let is_whole =
        |profile| parsed.request().gpus().is_some_and(|gpus| is_whole_node(profile, gpus));
    match parsed.context.site {
        Some(profile) => gives(profile) || is_whole(profile),
        None => guessed().is_some(),
    }
}

/// Returns whether the job has every GPU of its nodes.
pub fn gives_all_gpus(parsed: &ParsedScript<'_>) -> bool {
    let (Some(profile), Some(gpus)) = (parsed.context.site, parsed.request().gpus()) else {
        return false;
    };
    is_whole_node(profile, gpus)
        || kind_of(profile, gpus).and_then(|kind| kind.per_node) == gpus.count.try_into().ok()
}

/// Returns whether the site gives whole nodes to a job that asks for this many GPUs.
fn is_whole_node(profile: &SiteProfile, gpus: GpuRequest<'_>) -> bool {
    profile.config.whole_nodes.is_some_and(|from| from > 0 && gpus.count >= from.into())
}

/// Returns the site's kind of GPU that the request names, or else its only kind.
fn kind_of<'a>(profile: &'a SiteProfile, gpus: GpuRequest<'_>) -> Option<&'a GpuKind> {
    match (gpus.model, &profile.config.gpus[..]) {
        (Some(model), kinds) => kinds.iter().find(|kind| kind.model == model),
        (None, [only]) => Some(only),
        (None, _) => None,
    }
}

/// The check of one request against one site. Each rule is a method.
struct SiteCheck<'a> {
    profile: &'a SiteProfile,
    name: &'a str,
    request: &'a SbatchRequest,
}

/// Points a finding at an option.
fn at_option(given: &Given, finding: Finding) -> Option<Finding> {
    Some(finding.at(given.span.clone()))
}

impl SiteCheck<'_> {
    fn time(&self) -> Option<Finding> {
        let Self { profile, name, request } = self;
        let (given, time) = request.get("time").zip(request.time())?;
        // Partitions for long jobs have limits of their own, by arrangement.
        let is_arranged = request.value("partition").is_some_and(|name| name.ends_with("-long"));
        let limit = sites::time_limit(profile, request.value("account").unwrap_or_default());
        if let Some(limit) = limit.filter(|limit| time.0 > limit.0 && !is_arranged) {
            let message = format!("{name} lets this job last {limit} at most");
            let fix = format!(
                "write --time={}; labq can cut a longer run into segments, with `resume`",
                write_time(limit)
            );
            return at_option(given, Finding::error("site-time", message, fix));
        }
        let least = profile.config.min_time.filter(|least| time.0 < least.0)?;
        let message = format!("{name} asks that jobs last {least} or more, except for tests");
        at_option(
            given,
            Finding::warning("site-time", message, "put several short runs in one job"),
        )
    }

    fn jobs(&self) -> Option<Finding> {
        let given = self.request.get("array")?;
        let tasks: usize = values::array(given.text())?.iter().map(ExactSizeIterator::len).sum();
        let most = self.profile.config.max_jobs.filter(|&most| tasks > most as usize)?;
        let message =
            format!("{} takes {most} of your jobs at a time, and this is {tasks}", self.name);
        let fix = "give each task several items; waiting tasks count too, so % does not help";
        at_option(given, Finding::error("site-jobs", message, fix))
    }

    fn gpus(&self) -> Option<Finding> {
        let Self { profile, name, request } = self;
        let gpus = request.gpus()?;
        let models = || profile.config.gpus.iter().map(|kind| kind.model.as_str());
        let wants_all = is_whole_node(profile, gpus)
            || (profile.conventions.spans_whole_nodes && request.node_count() > 1);
        // With no model named, the request is held to the kind that suits it best.
        let kind = match gpus.model {
            Some(_) => kind_of(profile, gpus),
            None => profile.config.gpus.iter().min_by_key(|kind| {
                let all = kind.per_node.map_or(gpus.count, u64::from);
                (gpus.count.saturating_sub(all), wants_all && gpus.count != all)
            }),
        };
        let per_node = kind.and_then(|kind| kind.per_node).map(u64::from);
        let written = |count: u64| match kind.filter(|_| profile.conventions.wants_gpu_model) {
            Some(kind) => format!("--gpus-per-node={}:{count}", kind.model),
            None => count.to_string(),
        };
        // Without --nodes, Slurm may spread the GPUs over several nodes.
        let may_spread =
            !request.has("nodes") && ["gpus", "gpus-per-task"].contains(&gpus.given.name);
        let finding = match (gpus.model, per_node) {
            (_, Some(most)) if gpus.count > most && !may_spread => Finding::error(
                "site-gpus",
                format!("a node of {name} has {} of this kind", count(most, "GPU")),
                format!("ask for {} on each of several nodes", written(most)),
            ),
            (_, Some(all)) if wants_all && !gpus.count.is_multiple_of(all) => {
                let message = format!("{name} gives this job whole nodes, and wants all GPUs used");
                Finding::error(
                    "site-gpus",
                    message,
                    format!("ask for {} on each node", written(all)),
                )
            }
            // The name of a slice of a GPU contains the name of its model.
            (Some(model), _)
                if !models()
                    .chain(profile.conventions.other_gpus.iter().map(String::as_str))
                    .any(|known| model.contains(known)) =>
            {
                Finding::warning(
                    "site-gpus",
                    format!("as of {}, {name} has no GPU named {}", profile.checked, shown(model)),
                    format!("name one of {}", first_few(models(), 5)),
                )
            }
            (None, _) if profile.conventions.wants_gpu_model => Finding::warning(
                "site-gpus",
                format!("with no model named, {name} may refuse the job or give it any GPU"),
                format!("write {}", written(gpus.count.min(per_node.unwrap_or(u64::MAX)))),
            ),
            _ => return None,
        };
        at_option(gpus.given, finding)
    }

    /// Returns the cores or memory that come with the requested GPUs, given the amount for each.
    fn share<T: Into<u64>>(&self, each: impl Fn(&GpuKind) -> Option<T>) -> Option<u64> {
        let gpus = self.request.gpus().filter(|&gpus| !is_whole_node(self.profile, gpus))?;
        Some(each(kind_of(self.profile, gpus)?)?.into().saturating_mul(gpus.count))
    }

    fn cpus(&self) -> Option<Finding> {
        let given = self.request.get("cpus-per-task").or(self.request.get("cpus-per-gpu"))?;
        let share = self.share(|kind| kind.cpus).filter(|&share| self.request.cpus() > share)?;
        let message =
            format!("on {} these GPUs come with {share} cores; more leave others idle", self.name);
        at_option(
            given,
            Finding::warning("site-cpus", message, format!("ask for {share} on a node")),
        )
    }

    fn memory(&self) -> Option<Finding> {
        let (given, asked) = self.request.memory()?;
        if self.profile.config.options.mentions("mem") {
            let message = format!("{} ignores requests for memory", self.name);
            return at_option(given, Finding::warning("site-memory", message, "remove it"));
        }
        // A profile's figure is a little under the true share.
        let share = Size(self.share(|kind| kind.memory.map(|size| size.0))?);
        if asked.0 <= share.0.saturating_add(share.0 / 14) {
            return None;
        }
        let message =
            format!("on {} these GPUs come with {share}; more leaves others idle", self.name);
        at_option(
            given,
            Finding::warning("site-memory", message, format!("ask for {share} on a node")),
        )
    }

    fn account(&self) -> Option<Finding> {
        let given = self.request.get("account")?;
        let account = given.text().to_lowercase();
        let starts = &self.profile.conventions.account_prefixes;
        let end = self.profile.conventions.gpu_account_suffix.as_deref();
        let message =
            if !starts.is_empty() && !starts.iter().any(|start| account.starts_with(start)) {
                format!("accounts on {} start with {}", self.name, starts.join(" or "))
            } else {
                let end = end.filter(|end| {
                    self.request.gpus().is_some() && !account.ends_with(&end.to_lowercase())
                })?;
                format!("accounts for GPUs on {} end in {end}", self.name)
            };
        at_option(given, Finding::warning("site-account", message, "`sshare -U` there lists yours"))
    }

    fn partition(&self) -> Option<Finding> {
        if !self.profile.conventions.picks_partition {
            return None;
        }
        let given = self.request.get("partition")?;
        let message =
            format!("{} picks the partition itself, from the time and resources", self.name);
        at_option(given, Finding::warning("site-partition", message, "remove it"))
    }
}

/// Reports a base module that is built for other nodes than those of the job's partition.
fn modules(parsed: &ParsedScript<'_>, profile: &SiteProfile) -> Option<Finding> {
    let partition = parsed.request().value("partition").filter(|names| !names.contains(','))?;
    let base = profile.conventions.gpu_module.as_ref()?;
    let mut gpu_partitions = profile.config.gpus.iter().filter_map(|it| it.partition.as_deref());
    let has_gpus = gpu_partitions.any(|name| name == partition.trim_end_matches("-long"));
    let loads = parsed.shell.commands.iter().filter(|command| {
        command.is_module() && !command.is_nested && !["unload", "rm"].contains(&command.argument())
    });
    let mut names = loads.flat_map(|command| &command.words);
    let other =
        names.find(|name| name.text.contains("/default-") && (name.text == *base) != has_gpus)?;
    let message = format!(
        "{} is built for other nodes than those of {}",
        shown(&other.text),
        printable(partition)
    );
    let fix = if has_gpus {
        format!("load {base}")
    } else {
        "load that partition's own base module, or change the partition".to_owned()
    };
    Some(Finding::warning("site-modules", message, fix).at(other.span.clone()))
}

/// Reports a command that needs the internet, at a site whose jobs cannot reach it.
fn internet(parsed: &ParsedScript<'_>, profile: &SiteProfile) -> Option<Finding> {
    if profile.config.internet != Some(false) || parsed.mentions("proxy") {
        return None;
    }
    let downloads = |command: &&Command| {
        let is_remote = command.arguments().any(|word| word.starts_with("https://"));
        (is_remote && (["wget", "curl", "git"].contains(&command.program()) || command.installs()))
            || (command.is_conda() && command.installs())
            || (command.program() == "wandb"
                && ["login", "agent", "online"].contains(&command.argument()))
    };
    let message = format!("jobs on {} cannot reach the internet", profile.name);
    let finding = Finding::warning("site-internet", message, "do this on the login node");
    let command = parsed.shell.commands.iter().find(downloads)?;
    Some(finding.at(command.first_line(parsed.text)))
}
