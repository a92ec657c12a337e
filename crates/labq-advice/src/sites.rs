//! The built-in profiles of clusters.

use labq_core::UserError;
use labq_core::config::SiteProfile;
use labq_core::slurm::{ClusterConfig, GpuKind};
use labq_core::text::{printable, suggest};
use labq_core::units::Seconds;

/// Returns the profiles of actual clusters, including retired ones.
fn all() -> Vec<SiteProfile> {
    let mut all = SiteProfile::parse_all(include_str!("sites.toml")).unwrap_or_default();
    all.retain(|profile| profile.login.is_some() || profile.retired.is_some());
    all
}

/// Returns the profile that a target names, with the target's own rules overriding the site's. A
/// target that names no site gets an empty profile.
pub fn profile(own: &ClusterConfig) -> Result<SiteProfile, UserError> {
    let Some(name) = &own.site else {
        return Ok(SiteProfile { config: own.clone(), ..SiteProfile::default() });
    };
    let all = all();
    let Some(mut profile) = all.iter().find(|profile| profile.name == *name).cloned() else {
        let known = suggest(name, all.iter().map(|profile| profile.name.as_str()));
        let message = format!("labq has no profile of a site `{}`", printable(name));
        return Err(UserError::new(
            message,
            format!("a cluster needs none, so drop `site`; or {known}"),
        ));
    };
    if let Some((day, successor)) = &profile.retired {
        let login = all.iter().find(|other| other.name == *successor).and_then(|p| p.login.clone());
        return Err(UserError::new(
            format!("{name} was retired on {day}"),
            format!(
                "use its successor: site = \"{successor}\", slurm = \"{}\"",
                login.unwrap_or_default()
            ),
        ));
    }
    profile.config.max_time =
        time_limit(&profile, own.options.value("account").unwrap_or_default());
    profile.config = own.clone().or(profile.config);
    Ok(profile)
}

/// Returns the site's time limit for `account`, which may be lower than the general one.
pub fn time_limit(profile: &SiteProfile, account: &str) -> Option<Seconds> {
    let account = account.to_uppercase();
    let account_limit = profile.account_limits.iter().find(|(part, _)| account.contains(part));
    account_limit.map(|&(_, limit)| limit).or(profile.config.max_time)
}

/// Returns the names that the `site` key accepts.
pub fn names() -> Vec<String> {
    all().into_iter().map(|profile| profile.name).collect()
}

/// Returns the site whose GPUs are in a partition of this name.
pub fn of_partition(name: &str) -> Option<SiteProfile> {
    let is_in_partition = |kind: &GpuKind| kind.partition.as_deref() == Some(name);
    all().into_iter().find(|profile| profile.config.gpus.iter().any(is_in_partition))
}

/// Returns the name of the site that a login host belongs to, retired or not.
pub fn of_host(host: &str) -> Option<String> {
    let has_host = |profile: &SiteProfile| {
        profile.login.as_deref() == Some(host) || host.split('.').next() == Some(&profile.name)
    };
    all().into_iter().find(has_host).map(|profile| profile.name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn site(name: &str) -> ClusterConfig {
        ClusterConfig { site: Some(name.into()), ..ClusterConfig::default() }
    }

    #[test]
    fn every_profile_reads_and_is_dated() {
        assert_eq!(SiteProfile::parse_all(include_str!("sites.toml")).map(|all| all.len()), Ok(12));
        assert!(all().iter().all(|profile| profile.checked.len() == 7 && !profile.work.is_empty()));
    }

    #[test]
    fn a_target_overrides_its_site() {
        let own = ClusterConfig { max_time: Some(Seconds(60.0)), ..site("tamia") };
        let rules = profile(&own).unwrap().config;
        assert_eq!((rules.max_time, rules.max_jobs), (Some(Seconds(60.0)), Some(1000)));
    }

    #[test]
    fn an_account_can_lower_the_limit() {
        let mut own = site("csd3");
        own.options.set("account", "smith-sl3-gpu");
        assert_eq!(profile(&own).unwrap().config.max_time, Some(Seconds(12.0 * 3600.0)));
    }

    #[test]
    fn a_retired_site_names_its_successor() {
        assert!(profile(&site("cedar")).unwrap_err().help.contains("fir.alliancecan.ca"));
        assert!(profile(&site("narvel")).unwrap_err().help.contains("`narval`"));
    }
}
