//! A request against the rules of one site.

use labq_core::config::SiteProfile;
use labq_core::slurm::GpuKind;
use labq_core::slurm::options::write_time;
use labq_core::text::{count, first_few};
use labq_core::units::Size;

use super::getopt::Given;
use super::request::{GpuRequest, SbatchRequest};
use super::shell::Command;
use super::{Reading, shown, values};
use crate::finding::Finding;
use crate::sites;

pub fn find(reading: &Reading<'_>, profile: &SiteProfile) -> Vec<Finding> {
    let mut findings = Vec::new();
    for request in &reading.requests {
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
    findings.extend(modules(reading, profile));
    findings.extend(internet(reading, profile));
    findings
}

/// Whether GPUs come with their cores. With no site named, a partition's name can tell.
pub fn gives_cpus(reading: &Reading<'_>) -> bool {
    let gives = |profile: &SiteProfile| profile.customs.gives_cpus;
    let guessed = || sites::of_partition(reading.request().value("partition")?).filter(gives);
    let is_whole =
        |profile| reading.request().gpus().is_some_and(|gpus| is_whole_node(profile, gpus));
    match reading.setting.site {
        Some(profile) => gives(profile) || is_whole(profile),
        None => guessed().is_some(),
    }
}

/// Whether the job has every GPU of its nodes.
pub fn gives_all_gpus(reading: &Reading<'_>) -> bool {
    let (Some(profile), Some(gpus)) = (reading.setting.site, reading.request().gpus()) else {
        return false;
    };
    is_whole_node(profile, gpus)
        || kind_of(profile, gpus).and_then(|kind| kind.per_node) == gpus.count.try_into().ok()
}

fn is_whole_node(profile: &SiteProfile, gpus: GpuRequest<'_>) -> bool {
    profile.rules.whole_nodes.is_some_and(|from| from > 0 && gpus.count >= from.into())
}

fn kind_of<'a>(profile: &'a SiteProfile, gpus: GpuRequest<'_>) -> Option<&'a GpuKind> {
    match (gpus.model, &profile.rules.gpus[..]) {
        (Some(model), kinds) => kinds.iter().find(|kind| kind.model == model),
        (None, [only]) => Some(only),
        (None, _) => None,
    }
}

struct SiteCheck<'a> {
    profile: &'a SiteProfile,
    name: &'a str,
    request: &'a SbatchRequest,
}

fn about(given: &Given, finding: Finding) -> Option<Finding> {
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
                "write --time={}; labq can cut a longer run into pieces, with `resume`",
                write_time(limit)
            );
            return about(given, Finding::error("site-time", message, fix));
        }
        let least = profile.rules.min_time.filter(|least| time.0 < least.0)?;
        let message = format!("{name} asks that jobs last {least} or more, except for tests");
        about(given, Finding::warning("site-time", message, "put several short runs in one job"))
    }

    fn jobs(&self) -> Option<Finding> {
        let given = self.request.get("array")?;
        let tasks: usize = values::array(given.text())?.iter().map(ExactSizeIterator::len).sum();
        let most = self.profile.rules.max_jobs.filter(|&most| tasks > most as usize)?;
        let message =
            format!("{} takes {most} of your jobs at a time, and this is {tasks}", self.name);
        let fix = "give each task several items; waiting tasks count too, so % does not help";
        about(given, Finding::error("site-jobs", message, fix))
    }

    fn gpus(&self) -> Option<Finding> {
        let Self { profile, name, request } = self;
        let gpus = request.gpus()?;
        let models = || profile.rules.gpus.iter().map(|kind| kind.model.as_str());
        let per_node = kind_of(profile, gpus).and_then(|kind| kind.per_node).map(u64::from);
        // --gpus alone lets Slurm spread the cards over several nodes.
        let may_spread =
            !request.has("nodes") && ["gpus", "gpus-per-task"].contains(&gpus.given.name);
        let finding = match (gpus.model, per_node) {
            (_, Some(most)) if gpus.count > most && !may_spread => Finding::error(
                "site-gpus",
                format!("a node of {name} has {} of this kind", count(most, "GPU")),
                format!("ask for {most} on each of several nodes"),
            ),
            (_, Some(all))
                if !gpus.count.is_multiple_of(all)
                    && (is_whole_node(profile, gpus)
                        || (profile.customs.spans_whole_nodes && request.node_count() > 1)) =>
            {
                let message = format!("{name} gives this job whole nodes, and wants all GPUs used");
                Finding::error("site-gpus", message, format!("ask for {all} on each node"))
            }
            // A slice of a card has its model within a longer name.
            (Some(model), _)
                if !models()
                    .chain(profile.customs.other_gpus.iter().map(String::as_str))
                    .any(|known| model.contains(known)) =>
            {
                Finding::warning(
                    "site-gpus",
                    format!("as of {}, {name} has no GPU named {}", profile.checked, shown(model)),
                    format!("name one of {}", first_few(models(), 5)),
                )
            }
            (None, _) if profile.customs.wants_gpu_model => Finding::warning(
                "site-gpus",
                format!("with no model named, {name} may refuse the job or give it any card"),
                format!("write --gpus-per-node={}:{}", models().next()?, gpus.count),
            ),
            _ => return None,
        };
        about(gpus.given, finding)
    }

    /// What goes with the GPUs that are asked for.
    fn share<T: Into<u64>>(&self, each: impl Fn(&GpuKind) -> Option<T>) -> Option<u64> {
        let gpus = self.request.gpus().filter(|&gpus| !is_whole_node(self.profile, gpus))?;
        Some(each(kind_of(self.profile, gpus)?)?.into().saturating_mul(gpus.count))
    }

    fn cpus(&self) -> Option<Finding> {
        let given = self.request.get("cpus-per-task").or(self.request.get("cpus-per-gpu"))?;
        let share = self.share(|kind| kind.cpus).filter(|&share| self.request.cpus() > share)?;
        let message =
            format!("on {} these GPUs come with {share} cores; more leave others idle", self.name);
        about(given, Finding::warning("site-cpus", message, format!("ask for {share} on a node")))
    }

    fn memory(&self) -> Option<Finding> {
        let (given, asked) = self.request.memory()?;
        if self.profile.rules.options.mentions("mem") {
            let message = format!("{} ignores requests for memory", self.name);
            return about(given, Finding::warning("site-memory", message, "remove it"));
        }
        // A profile's figure is a little under the true share.
        let share = Size(self.share(|kind| kind.memory.map(|size| size.0))?);
        (asked.0 > share.0.saturating_add(share.0 / 14)).then_some(())?;
        let message =
            format!("on {} these GPUs come with {share}; more leaves others idle", self.name);
        about(given, Finding::warning("site-memory", message, format!("ask for {share} on a node")))
    }

    fn account(&self) -> Option<Finding> {
        let given = self.request.get("account")?;
        let (account, customs) = (given.text().to_lowercase(), &self.profile.customs);
        let (starts, end) = (&customs.account_starts, customs.gpu_account_end.as_deref());
        let message =
            if !starts.is_empty() && !starts.iter().any(|start| account.starts_with(start)) {
                format!("accounts on {} start with {}", self.name, starts.join(" or "))
            } else {
                let end = end.filter(|end| {
                    self.request.gpus().is_some() && !account.ends_with(&end.to_lowercase())
                })?;
                format!("accounts for GPUs on {} end in {end}", self.name)
            };
        about(given, Finding::warning("site-account", message, "`sshare -U` there lists yours"))
    }

    fn partition(&self) -> Option<Finding> {
        let given =
            self.request.get("partition").filter(|_| self.profile.customs.picks_partition)?;
        let message =
            format!("{} picks the partition itself, from the time and resources", self.name);
        about(given, Finding::warning("site-partition", message, "remove it"))
    }
}

fn modules(reading: &Reading<'_>, profile: &SiteProfile) -> Option<Finding> {
    let partition = reading.request().value("partition")?;
    let is_for_gpus = |kind: &GpuKind| kind.partition.as_deref() == Some(partition);
    let base = profile
        .customs
        .gpu_module
        .as_ref()
        .filter(|_| profile.rules.gpus.iter().any(is_for_gpus))?;
    let loads = reading.calls("module").filter(|command| command.argument() == "load");
    let mut names = loads.flat_map(|command| &command.words);
    let other = names.find(|name| name.text.contains("/default-") && name.text != *base)?;
    let message =
        format!("{} is built for other nodes than those of {partition}", shown(&other.text));
    Some(Finding::warning("site-modules", message, format!("load {base}")).at(other.span.clone()))
}

fn internet(reading: &Reading<'_>, profile: &SiteProfile) -> Option<Finding> {
    if profile.rules.internet != Some(false) || reading.mentions("proxy") {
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
    let command = reading.shell.commands.iter().find(downloads)?;
    Some(finding.at(command.first_line(reading.text)))
}
