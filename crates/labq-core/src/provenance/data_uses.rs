//! Judges from a job's text what one file of its data is to the job.
//!
//! `inside` is always the file's path in its data.

use std::path::Path;

use super::path_uses::Evidence;
use super::{JobText, is_document, is_named_result};

/// How likely a job is to overwrite or delete a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Risk {
    Likely,
    Possible,
}

impl JobText {
    pub fn risk_to(&self, inside: &Path, path: &Path) -> Option<Risk> {
        let (evidence, reused) = (self.alterations().evidence_on(inside, path)?, self.reused());
        // A cache is written only if it is missing, but a program saves over its checkpoint.
        let is_cache = reused.makes(inside, path) && !is_named_result(inside);
        let may_be_forced =
            || self.path_uses().iter().any(|it| it.role.is_made() && has_override(&it.statement));
        match evidence {
            _ if reused.downloads(path) => None,
            _ if is_cache => may_be_forced().then_some(Risk::Possible),
            Evidence::WholePath => Some(Risk::Likely),
            Evidence::Pattern if self.mentioned().finds(path) => Some(Risk::Likely),
            Evidence::Pattern | Evidence::Vague => Some(Risk::Possible),
        }
    }

    /// Whether the job makes a file anew, and has no use for what it held.
    pub fn remakes(&self, path: &Path) -> bool {
        self.alterations().evidence_on("".as_ref(), path) == Some(Evidence::WholePath)
            && self.uses_of(path).only_writes()
            && !self.mentioned().has_pattern_for(path)
    }

    /// Whether a file's content may go into the job's results. Its own tally does not.
    pub fn may_depend_on(&self, inside: &Path, path: &Path) -> bool {
        let mentioned = self.mentioned();
        if mentioned.has_name_of(path) {
            let uses = self.uses_of(path);
            return !uses.appends && (!uses.only_writes() || mentioned.has_pattern_for(path));
        }
        mentioned.has_pattern_for(path)
            || (mentioned.reaches(path) && !is_document(path))
            || self.alterations().evidence_on(inside, path).is_some()
    }
}

/// Whether a condition is such as `args.overwrite or not exists(path)`.
fn has_override(condition: &str) -> bool {
    condition.contains(" or ") || condition.contains(" and not ")
}

#[test]
fn a_file_that_the_job_may_also_read_is_not_remade() {
    let judge = |command: &str, program: &str| {
        let text =
            JobText::reached_from(command.into(), vec!["a.py".into()], |_| Some(program.into()));
        let (inside, path) = ("x.csv".as_ref(), "/p/data/x.csv".as_ref());
        (text.remakes(path), text.may_depend_on(inside, path))
    };
    assert_eq!(judge("make > data/x.csv", ""), (true, false));
    assert_eq!(judge("a", "np.save('data/x.csv', rows)"), (true, false));
    assert_eq!(judge("cat data/x.csv > x.csv", ""), (false, true));
    assert_eq!(judge("a", "p = 'data/x.csv'\nTable(p).save(p)"), (false, true));
    assert_eq!(judge("a", "t = Table(f'data/{split}.csv')\nt.to_csv('data/x.csv')"), (false, true));
}
