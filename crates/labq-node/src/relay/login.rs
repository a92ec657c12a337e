//! What a login gives on this host: the variables of runs, and Slurm.

use labq_core::env::Vars;
use labq_core::host::{Host, HostSettings};
use labq_engine::ports::Scheduler;
use labq_engine::relay::RelayHost;
use labq_engine::submitter::Variables;
use labq_slurm::Slurm;
use labq_store::Result;

use crate::activation::{self, Activations};
use crate::environment::Environment;
use crate::home::Home;

/// One login to this host, which lasts as long as its relay.
pub struct Login {
    pub home: Home,
    pub activations: Activations,
}

impl Login {
    pub fn new() -> Result<Self> {
        Ok(Self { home: Home::locate()?, activations: Activations::default() })
    }

    /// Returns a handle on Slurm's commands, which may be on the `PATH` only in a login shell.
    pub fn slurm(&mut self) -> Result<Slurm> {
        let own = self.activations.environment(&HostSettings::default())?.0;
        let has_slurm = activation::find(&own, "sbatch").is_some();
        Ok(crate::slurm::with(if has_slurm { own } else { self.activations.of_login()? }))
    }

    /// Returns the variables with which the user would call `sbatch` by hand.
    pub fn user_variables(&mut self, host: Option<&Host>) -> Variables {
        let own = Environment::own();
        let activate = host.and_then(|host| host.settings.activate.clone());
        let found = if own.has("SLURM_JOB_ID") {
            // What this process has inherited may have been meant for the job that it is in.
            let is_inherited = |name: &str| name.starts_with("SBATCH_") || name == "SLURM_CLUSTERS";
            let rest =
                own.clone().into_iter().filter(|(name, _)| !is_inherited(&name.to_string_lossy()));
            activation::of_login_shell(activate.as_deref(), &rest.collect())
        } else if activate.is_some() {
            let settings = HostSettings { activate, ..HostSettings::default() };
            self.activations.environment(&settings).map(|(environment, _)| environment)
        } else if host.is_some_and(Host::is_local) {
            Ok(own.clone())
        } else {
            self.activations.of_login()
        };
        // A start-up file that fails is reported where a run needs it.
        found.unwrap_or(own).into()
    }
}

impl RelayHost for Login {
    fn variables(&mut self, settings: &HostSettings) -> Result<Variables> {
        Ok(self.activations.environment(settings)?.0.into())
    }

    fn scheduler(&mut self, cluster: Option<&str>, secrets: &Vars) -> Result<Box<dyn Scheduler>> {
        Ok(Box::new(self.slurm()?.on_cluster(cluster).with_secrets(secrets)))
    }
}

/// Returns the variables that runs get on this host under these settings.
pub fn environment(settings: &HostSettings) -> Result<Environment> {
    Ok(Activations::default().environment(settings)?.0)
}

/// Returns a handle on Slurm's commands, with the variables that runs get under these settings.
pub fn slurm(settings: &HostSettings) -> Result<Slurm> {
    let environment = environment(settings)?;
    if activation::find(&environment, "salloc").is_some() || settings.activate.is_some() {
        return Ok(crate::slurm::with(environment));
    }
    slurm(&HostSettings { activate: Some(":".to_owned()), ..settings.clone() })
}
