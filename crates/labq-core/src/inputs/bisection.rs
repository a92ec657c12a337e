//! Narrowing a failed batch down to the files that are at fault.
//!
//! A file is blamed only when the command has failed on it alone, and has worked on others. The
//! result always comes from one last try on all good files, so it looks like that of any batch.

use std::collections::BTreeSet;

/// After this many bad files in a row, a control is tried, since the machine may have broken.
const MAX_BAD_IN_A_ROW: usize = 3;
/// How many searches may end without blaming a file. A transient fault can cause one.
const MAX_FRUITLESS_SEARCHES: u32 = 2;

/// How one try of the command failed.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct BatchFailure {
    pub cause: String,
    pub lines: Vec<String>,
    /// The file that the log points at, if any.
    pub named: Option<String>,
}

/// What a bisection wants to try next, or how it has ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum BisectionStep {
    /// Try all files that are not known to be bad. What this try writes is the result.
    Whole(Vec<String>),
    /// Try some of the files, or a control.
    Probe(Vec<String>),
    Finished,
    /// The command fails on every control too.
    CommandAtFault,
    /// The batch fails, and no file does alone.
    Inconclusive,
}

/// The state of the search for the bad files of one batch.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Bisection {
    files: Vec<String>,
    controls: Vec<String>,
    /// The files that have been blamed, each with its failure.
    pub bad: Vec<(String, BatchFailure)>,
    /// How often the command has been run.
    pub tries: u32,
    /// Files that have been in a try that passed.
    passed_files: BTreeSet<String>,
    /// Files of which one is likely to be bad.
    suspects: Vec<String>,
    /// The suspect that the log points at, which is tried first.
    named: Option<String>,
    /// Whether the log has pointed at a file that then passed.
    distrusts_log: bool,
    /// How many files have been blamed since the last try that passed.
    bad_in_a_row: usize,
    /// The controls that are left, while the command has yet to show that it works.
    untried_controls: Option<Vec<String>>,
    fruitless_searches: u32,
    is_finished: bool,
}

impl Bisection {
    pub fn new(files: Vec<String>, controls: Vec<String>) -> Self {
        Self { files, controls, ..Self::default() }
    }

    /// Returns what to try next, or how the search has ended.
    pub fn step(&self) -> BisectionStep {
        if let Some(untried_controls) = &self.untried_controls {
            return match untried_controls.first() {
                Some(control) => BisectionStep::Probe(vec![control.clone()]),
                None => BisectionStep::CommandAtFault,
            };
        }
        match (&self.named, self.suspects.len()) {
            _ if self.is_finished || self.files.is_empty() => BisectionStep::Finished,
            (_, 0) if self.fruitless_searches > MAX_FRUITLESS_SEARCHES => {
                BisectionStep::Inconclusive
            }
            (_, 0) => BisectionStep::Whole(self.files.clone()),
            (Some(named), _) => BisectionStep::Probe(vec![named.clone()]),
            (None, length) => BisectionStep::Probe(self.suspects[..length.div_ceil(2)].to_vec()),
        }
    }

    /// Records the outcome of the current [`Self::step`].
    pub fn record(&mut self, outcome: Result<(), BatchFailure>) {
        let (tried, is_whole) = match self.step() {
            BisectionStep::Whole(files) => (files, true),
            BisectionStep::Probe(files) => (files, false),
            _ => return,
        };
        self.tries += 1;
        match (outcome, &mut self.untried_controls) {
            (Ok(()), _) => self.record_pass(tried, is_whole),
            (Err(_), Some(untried)) => untried.retain(|control| !tried.contains(control)),
            (Err(failure), None) => self.record_failure(tried, is_whole, failure),
        }
    }

    fn record_pass(&mut self, tried: Vec<String>, is_whole: bool) {
        if self.named.as_ref().is_some_and(|named| tried.contains(named)) {
            self.named = None;
            self.distrusts_log = true;
        }
        self.passed_files.extend(tried);
        self.suspects.retain(|name| !self.passed_files.contains(name));
        self.bad_in_a_row = 0;
        self.untried_controls = None;
        self.is_finished = is_whole;
    }

    fn record_failure(&mut self, mut tried: Vec<String>, is_whole: bool, failure: BatchFailure) {
        // A first failure may be bad luck. In any later try, the file has already failed once.
        if tried.len() == 1 && self.tries == 1 {
            return;
        }
        if let [only] = tried.as_slice() {
            self.files.retain(|name| name != only);
            self.bad.push((only.clone(), failure));
            self.suspects = Vec::new();
            self.named = None;
            self.fruitless_searches = 0;
            self.bad_in_a_row += 1;
        } else {
            tried.retain(|name| !self.passed_files.contains(name));
            self.named = failure.named.filter(|name| tried.contains(name) && !self.distrusts_log);
            if is_whole {
                self.fruitless_searches += 1;
            }
            self.suspects =
                if self.fruitless_searches > MAX_FRUITLESS_SEARCHES { Vec::new() } else { tried };
        }
        if self.passed_files.is_empty()
            || self.bad_in_a_row >= MAX_BAD_IN_A_ROW
            || self.files.is_empty()
        {
            let is_bad = |name: &&String| self.bad.iter().any(|(bad, _)| bad == *name);
            let passed = self.passed_files.first().into_iter();
            self.untried_controls =
                Some(passed.chain(&self.controls).filter(|c| !is_bad(c)).cloned().collect());
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Runs a bisection to its end. Returns it with its last step and the files of its last try.
    fn bisect(
        size: usize,
        mut run: impl FnMut(&[String]) -> Result<(), BatchFailure>,
    ) -> (Bisection, BisectionStep, Vec<String>) {
        let files = (0..size).map(|number| number.to_string()).collect();
        let mut bisection = Bisection::new(files, vec!["x".into(), "y".into()]);
        let mut last = Vec::new();
        loop {
            match bisection.step() {
                BisectionStep::Whole(files) | BisectionStep::Probe(files) => {
                    bisection.record(run(&files));
                    last = files;
                }
                end => return (bisection, end, last),
            }
        }
    }

    fn fails_if(condition: bool) -> Result<(), BatchFailure> {
        if condition { Err(BatchFailure::default()) } else { Ok(()) }
    }

    proptest! {
        #[test]
        fn exactly_the_bad_files_are_blamed_whatever_the_log_says(
            is_bad in prop::collection::vec(prop::bool::weighted(0.1), 1..=50),
            pointer in prop::option::of(0..50usize),
        ) {
            let is_bad_name = |name: &String| name.parse().is_ok_and(|at: usize| is_bad[at]);
            let (bisection, end, last) = bisect(is_bad.len(), |files| {
                let named = pointer.map(|at| files[at % files.len()].clone());
                fails_if(files.iter().any(is_bad_name)).map_err(|f| BatchFailure { named, ..f })
            });
            let bad = is_bad.iter().filter(|&&flag| flag).count();
            prop_assert_eq!(end, BisectionStep::Finished);
            prop_assert_eq!(bisection.bad.len(), bad);
            prop_assert!(bisection.bad.iter().all(|(name, _)| is_bad_name(name)));
            prop_assert!(bad == is_bad.len() || last.len() == is_bad.len() - bad);
            prop_assert!(bisection.tries as usize <= 1 + 10 * bad);
        }
    }

    #[test]
    fn a_file_that_the_log_names_needs_no_search() {
        let named = BatchFailure { named: Some("31".into()), ..BatchFailure::default() };
        let run = |files: &[String]| fails_if(files.contains(&"31".into())).or(Err(named.clone()));
        // The four tries are the batch, a control, the named file, and the rest.
        assert_eq!(bisect(50, run).0.tries, 4);
    }

    #[test]
    fn a_broken_command_or_machine_blames_no_file() {
        let (bisection, end, _) = bisect(50, |_| fails_if(true));
        assert_eq!((end, bisection.tries), (BisectionStep::CommandAtFault, 3));
        let mut tries = 0..;
        assert_eq!(
            bisect(50, |_| fails_if(tries.next() != Some(1))).1,
            BisectionStep::CommandAtFault
        );
    }

    #[test]
    fn a_passing_fault_or_too_large_a_batch_blames_no_file() {
        let mut tries = 0..;
        let (bisection, end, last) = bisect(50, |_| fails_if(tries.next() == Some(0)));
        assert_eq!((end, bisection.bad.len(), last.len()), (BisectionStep::Finished, 0, 50));
        let (bisection, end, _) = bisect(50, |files| fails_if(files.len() > 10));
        assert_eq!((end, bisection.bad.len()), (BisectionStep::Inconclusive, 0));
    }
}
