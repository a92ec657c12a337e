//! Finds the secrets, users and hosts that a shared report must not show.

use std::collections::BTreeSet;

use labq_node::environment::Environment;
use labq_node::sys;
use labq_store::project_state::{ProjectState, Unrecorded};
use labq_web::KnownPrivate;

use crate::failure::Result;
use crate::project::{self, Project};
use crate::workspace::Workspace;

/// Returns the secrets in this shell, and every user and host that the project has to do with.
/// `parameters` are those that the user wants hidden.
pub fn gather(parameters: Vec<String>) -> Result<KnownPrivate> {
    let workspace = Workspace::from_current_dir()?;
    let project_state = ProjectState::read(&workspace.store, &Unrecorded::new())?;
    let mut private =
        KnownPrivate { secrets: secrets(&project_state), parameters, ..KnownPrivate::default() };
    private.users.extend([sys::user_name(), workspace.person]);
    private.users.extend(["USER", "LOGNAME"].iter().flat_map(std::env::var));

    let mut addresses = BTreeSet::from([sys::host_name()]);
    let settings = Project::from_current_dir().map(|project| project.settings);
    let targets = settings.or_else(|_| project::user_settings()).unwrap_or_default().targets;
    addresses.extend(targets.into_values().flat_map(|it| it.hosts).map(|host| host.address));
    for submission in project_state.submissions.values() {
        private.users.insert(submission.user.clone());
        addresses.insert(submission.owner.host.clone());
        let host_setups = submission.remote.iter().flat_map(|remote| &remote.host_setups);
        addresses.extend(host_setups.map(|host_setup| host_setup.host.address.clone()));
    }
    addresses.extend(
        project_state
            .inventory
            .runs()
            .filter_map(|found| found.run.origin.host.as_deref().map(String::from)),
    );
    for address in &addresses {
        let (user, host) = address.rsplit_once('@').unwrap_or(("", address));
        private.users.insert(user.to_owned());
        let short = host.split('.').next().unwrap_or(host);
        private.hosts.extend([host, short].map(str::to_owned));
    }
    Ok(private)
}

/// Returns this shell's values of the variables that look secret, or were declared so.
fn secrets(project_state: &ProjectState) -> Vec<String> {
    let declared: Vec<String> = project_state
        .submissions
        .values()
        .flat_map(|submission| submission.secret_names())
        .collect();
    let (_, names) = Environment::own().part(&declared);
    names.iter().filter_map(|name| std::env::var(name).ok()).collect()
}
