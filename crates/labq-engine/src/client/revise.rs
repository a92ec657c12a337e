//! Giving queued runs other settings.

use labq_core::revision::Revision;
use labq_core::run::EventKind;
use labq_core::submission::Submission;
use labq_store::ports::Commit;
use labq_store::{Result, client_log};

use super::{Client, Fetch, Side};

impl Client {
    /// Adds a revision to the client log of a submission, and tells its machines. It loses if
    /// another revision has taken its number, and must then be made again.
    pub fn revise(
        &self,
        number: u32,
        submission: &Submission,
        revision: Revision,
    ) -> Result<Commit> {
        let (own, first) = (revision.number, revision.runs.first().map_or(0, |runs| runs.start));
        let change = (first, EventKind::Revised(Box::new(revision)));
        let decision = client_log::decision(vec![change], self.ports.now())?;
        loop {
            // A decision that a cache still hides makes the commit below lose.
            let decisions = client_log::since(&self.store, number, 0)?;
            let earlier = decisions.iter().flat_map(|decision| client_log::revisions(decision));
            if earlier.count() as u32 + 1 != own {
                return Ok(Commit::Lost);
            }
            let known = decisions.len() as u32;
            if client_log::commit(&self.store, number, known, &decision)? == Commit::Won {
                break;
            }
            client_log::look_for_next(&self.store, number, known);
        }
        self.poll(Side::of(submission), Fetch::Quick)?;
        Ok(Commit::Won)
    }
}
