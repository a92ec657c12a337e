//! Going on with a lab host's runs after a reboot, when no client is there to start the agent.
//!
//! Only a host itself knows for sure that its attempts are dead. To the others, a host without
//! power looks like one that has lost the drive and goes on running.

use super::Agent;
use super::active_submission::ActiveSubmission;

impl Agent<'_> {
    /// Sees to what a submission from another machine needs on either side of a reboot.
    pub(super) fn prepare_for_reboots(&mut self, active: &ActiveSubmission) {
        let submission = &active.submission;
        let host_setup = active.role.host().and_then(|host| submission.host_setup(host));
        let Some((host_setup, remote)) = host_setup.zip(submission.remote.as_ref()) else { return };
        self.ports.machine.keep_private(host_setup, remote.shared_fs);
        // Without a drive, the host would not learn that its runs were given up while it was off.
        let has_drive = remote.kind().has_drive();
        if has_drive && host_setup.host.settings.cron != Some(false) && !host_setup.host.is_local()
        {
            // If the spool entry is lost all the same, the next client writes it anew.
            if let Err(error) = self.ports.fs().sync(&self.home.spool()) {
                log::warn!("{error}");
            }
            self.start_at_boot(true);
        }
    }

    pub(super) fn start_at_boot(&mut self, is_wanted: bool) {
        if self.starts_at_boot.replace(is_wanted) != Some(is_wanted) {
            self.ports.machine.start_agent_at_boot(is_wanted);
        }
    }
}
