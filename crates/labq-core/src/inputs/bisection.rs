//! Narrowing a failed batch down to the files that are at fault.
//!
//! A file is blamed only when the command has failed on it alone, and has worked on others. The
//! result always comes from one last try on all good files, so it looks like that of any batch.

use std::collections::BTreeSet;

/// After this many bad files in a row, the machine may be what has broken.
const DOUBT_AFTER: usize = 3;
/// Searches that blame no file. One may follow a passing fault.
const MOST_FRUITLESS: u32 = 2;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct BatchFailure {
    pub cause: String,
    pub lines: Vec<String>,
    /// The file that the log points at, if any.
    pub named: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum BisectionStep {
    /// All that is not known to be bad. What this writes is the result.
    Whole(Vec<String>),
    /// Some of them, or a control.
    Probe(Vec<String>),
    Finished,
    /// It fails on every control too.
    CommandAtFault,
    /// The batch fails, and no file does alone.
    Inconclusive,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Bisection {
    files: Vec<String>,
    controls: Vec<String>,
    pub bad: Vec<(String, BatchFailure)>,
    /// How often the command has been run.
    pub tries: u32,
    /// Files that have been in a try that passed.
    cleared: BTreeSet<String>,
    /// One of them is likely to be bad.
    suspects: Vec<String>,
    named: Option<String>,
    distrusts_log: bool,
    /// Files that have been blamed since the last try that passed.
    in_a_row: usize,
    /// While the command has yet to show that it works: the controls that are left.
    untried: Option<Vec<String>>,
    fruitless: u32,
    is_finished: bool,
}

impl Bisection {
    pub fn new(files: Vec<String>, controls: Vec<String>) -> Self {
        Self { files, controls, ..Self::default() }
    }

    pub fn step(&self) -> BisectionStep {
        if let Some(untried) = &self.untried {
            return untried
                .first()
                .map_or(BisectionStep::CommandAtFault, |c| BisectionStep::Probe(vec![c.clone()]));
        }
        match (&self.named, self.suspects.len()) {
            _ if self.is_finished || self.files.is_empty() => BisectionStep::Finished,
            (_, 0) if self.fruitless > MOST_FRUITLESS => BisectionStep::Inconclusive,
            (_, 0) => BisectionStep::Whole(self.files.clone()),
            (Some(named), _) => BisectionStep::Probe(vec![named.clone()]),
            (None, length) => BisectionStep::Probe(self.suspects[..length.div_ceil(2)].to_vec()),
        }
    }

    /// Takes in how the current [`Self::step`] went.
    pub fn note(&mut self, outcome: Result<(), BatchFailure>) {
        let (tried, is_whole) = match self.step() {
            BisectionStep::Whole(files) => (files, true),
            BisectionStep::Probe(files) => (files, false),
            _ => return,
        };
        self.tries += 1;
        match (outcome, &mut self.untried) {
            (Ok(()), _) => self.pass(tried, is_whole),
            (Err(_), Some(untried)) => untried.retain(|control| !tried.contains(control)),
            (Err(failure), None) => self.fail(tried, is_whole, failure),
        }
    }

    fn pass(&mut self, tried: Vec<String>, is_whole: bool) {
        self.distrusts_log |= self.named.take_if(|named| tried.contains(named)).is_some();
        self.cleared.extend(tried);
        self.suspects.retain(|name| !self.cleared.contains(name));
        (self.in_a_row, self.untried) = (0, None);
        self.is_finished = is_whole;
    }

    fn fail(&mut self, mut tried: Vec<String>, is_whole: bool, failure: BatchFailure) {
        // One failure may be bad luck. Any later one is the file's second.
        if tried.len() == 1 && self.tries == 1 {
            return;
        }
        if let [only] = tried.as_slice() {
            self.files.retain(|name| name != only);
            self.bad.push((only.clone(), failure));
            (self.suspects, self.named, self.fruitless) = (Vec::new(), None, 0);
            self.in_a_row += 1;
        } else {
            tried.retain(|name| !self.cleared.contains(name));
            self.named = failure.named.filter(|name| tried.contains(name) && !self.distrusts_log);
            self.fruitless += u32::from(is_whole);
            self.suspects = if self.fruitless > MOST_FRUITLESS { Vec::new() } else { tried };
        }
        if self.cleared.is_empty() || self.in_a_row >= DOUBT_AFTER || self.files.is_empty() {
            let is_bad = |name: &&String| self.bad.iter().any(|(bad, _)| bad == *name);
            let passed = self.cleared.first().into_iter();
            self.untried =
                Some(passed.chain(&self.controls).filter(|c| !is_bad(c)).cloned().collect());
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Gives the last step, and the files of the last try.
    fn sift(
        size: usize,
        mut run: impl FnMut(&[String]) -> Result<(), BatchFailure>,
    ) -> (Bisection, BisectionStep, Vec<String>) {
        let files = (0..size).map(|number| number.to_string()).collect();
        let (mut sieve, mut last) =
            (Bisection::new(files, vec!["x".into(), "y".into()]), Vec::new());
        loop {
            match sieve.step() {
                BisectionStep::Whole(files) | BisectionStep::Probe(files) => {
                    sieve.note(run(&files));
                    last = files;
                }
                end => return (sieve, end, last),
            }
        }
    }

    fn fails_if(is_so: bool) -> Result<(), BatchFailure> {
        if is_so { Err(BatchFailure::default()) } else { Ok(()) }
    }

    proptest! {
        #[test]
        fn exactly_the_bad_files_are_blamed_whatever_the_log_says(
            is_bad in prop::collection::vec(prop::bool::weighted(0.1), 1..=50),
            pointer in prop::option::of(0..50usize),
        ) {
            let is_bad_name = |name: &String| name.parse().is_ok_and(|at: usize| is_bad[at]);
            let (sieve, end, last) = sift(is_bad.len(), |files| {
                let named = pointer.map(|at| files[at % files.len()].clone());
                fails_if(files.iter().any(is_bad_name)).map_err(|f| BatchFailure { named, ..f })
            });
            let bad = is_bad.iter().filter(|&&is_so| is_so).count();
            prop_assert_eq!(end, BisectionStep::Finished);
            prop_assert_eq!(sieve.bad.len(), bad);
            prop_assert!(sieve.bad.iter().all(|(name, _)| is_bad_name(name)));
            prop_assert!(bad == is_bad.len() || last.len() == is_bad.len() - bad);
            prop_assert!(sieve.tries as usize <= 1 + 10 * bad);
        }
    }

    #[test]
    fn a_file_that_the_log_names_needs_no_search() {
        let named = BatchFailure { named: Some("31".into()), ..BatchFailure::default() };
        let run = |files: &[String]| fails_if(files.contains(&"31".into())).or(Err(named.clone()));
        // The batch, a control, the file, and the rest.
        assert_eq!(sift(50, run).0.tries, 4);
    }

    #[test]
    fn a_broken_command_or_machine_blames_no_file() {
        let (sieve, end, _) = sift(50, |_| fails_if(true));
        assert_eq!((end, sieve.tries), (BisectionStep::CommandAtFault, 3));
        let mut tries = 0..;
        assert_eq!(
            sift(50, |_| fails_if(tries.next() != Some(1))).1,
            BisectionStep::CommandAtFault
        );
    }

    #[test]
    fn a_passing_fault_or_too_large_a_batch_blames_no_file() {
        let mut tries = 0..;
        let (sieve, end, last) = sift(50, |_| fails_if(tries.next() == Some(0)));
        assert_eq!((end, sieve.bad.len(), last.len()), (BisectionStep::Finished, 0, 50));
        let (sieve, end, _) = sift(50, |files| fails_if(files.len() > 10));
        assert_eq!((end, sieve.bad.len()), (BisectionStep::Inconclusive, 0));
    }
}
