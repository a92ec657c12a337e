//! How the user names runs: `train`, `train.3` or `train.3.0`.

use crate::run::RunId;

/// A run id or a prefix of one, which selects a job, a configuration or a single run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Selector {
    pub job: String,
    pub config: Option<u32>,
    pub rep: Option<u32>,
}

impl Selector {
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.splitn(3, '.');
        let job = parts.next()?.to_owned();
        let mut number = || parts.next().map(str::parse).transpose().ok();
        Some(Self { job, config: number()?, rep: number()? })
    }

    /// Returns the lowest id that the selector can match.
    pub fn first(&self) -> RunId {
        RunId {
            job: self.job.clone(),
            config: self.config.unwrap_or(0),
            rep: self.rep.unwrap_or(0),
        }
    }

    pub fn matches(&self, id: &RunId) -> bool {
        self.job == id.job
            && self.config.is_none_or(|config| config == id.config)
            && self.rep.is_none_or(|rep| rep == id.rep)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_of_an_id_selects_it() {
        let id = RunId { job: "train".into(), config: 3, rep: 0 };
        let matches = |text| Selector::parse(text).is_some_and(|selector| selector.matches(&id));
        assert!(matches("train") && matches("train.3") && matches("train.003.0"));
        assert!(!matches("tra") && !matches("train.30") && !matches("train.3.0.1"));
    }
}
