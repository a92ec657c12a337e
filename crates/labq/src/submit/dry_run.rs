//! Shows what a request would start, and starts nothing.

use std::collections::BTreeSet;

use labq_core::code::Code;
use labq_core::config::RemoteTarget;
use labq_core::submission::PlannedRun;
use labq_engine::client::Fetch;
use labq_ssh::PrepareRequest;
use labq_store::project_state::ProjectState;

use super::{SubmitRequest, report};
use crate::failure::Result;
use crate::ui;

impl SubmitRequest<'_> {
    /// Prints what [`Self::submit`] would start, and starts nothing.
    pub fn dry_run(&self, as_json: bool) -> Result<()> {
        let project_state = self.workspace.complete_project_state(Fetch::Quick)?;
        let submit_plan =
            self.make_plan(&project_state, &BTreeSet::new(), &self.current_inputs())?;
        for change in self.check_unfinished(&project_state, &submit_plan, false)? {
            ui::say(change.describe("a real run would set"));
        }
        if !submit_plan.starting().is_empty() {
            self.source.check(&submit_plan.starting())?;
            if self.target.is_none() {
                self.local_capacity(&submit_plan.starting())?;
            }
        }
        let resuming = self.find_resuming(&project_state, &submit_plan)?;
        if !resuming.names().is_empty() {
            resuming.choose_code(&Code::default(), self.wishes, submit_plan.runs().count())?;
            ui::say(format_args!("A real run would resume {}.", resuming.names()));
        }
        let mut preview = None;
        if let Some(target) = &self.target
            && target.cluster.is_some()
            && !submit_plan.starting().is_empty()
        {
            let send = |request: &PrepareRequest<'_>| self.workspace.ssh.preview(request);
            preview = self.with_prepare_request(
                target,
                &project_state,
                &submit_plan,
                &Code::default(),
                send,
            )?;
        }
        report::dry_run(
            &project_state,
            &submit_plan,
            preview.as_ref(),
            as_json,
            &self.how_to_redo(),
        )?;
        report::preparation(&submit_plan, self.target.is_some());
        match (&self.target, preview.map(|preview| preview.unasked)) {
            (Some(target), Some(Some(why))) => ui::warn(format_args!(
                "{} was not asked, so its paths and its own limits are missing here: {why}",
                target.name
            )),
            (Some(RemoteTarget { cluster: None, .. }), _) => {
                ui::say("No host was asked whether they fit; `labq hosts` shows what there is.");
            }
            _ => {}
        }
        Ok(())
    }

    /// Returns the runs that would start, after the checks that planning makes. It goes by the
    /// ledger alone.
    pub fn planned_runs(&self) -> Result<Vec<PlannedRun>> {
        let project_state = ProjectState::read(&self.workspace.store, &Default::default())?;
        let submit_plan =
            self.make_plan(&project_state, &BTreeSet::new(), &self.current_inputs())?;
        Ok(submit_plan.runs().cloned().collect())
    }
}
