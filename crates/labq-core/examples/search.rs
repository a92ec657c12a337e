//! Serves a search's rules to `benchmarks/search.py`, with one run at a time.
//!
//! Each line of the input gets one line as its answer:
//!
//! | Line | Answer |
//! |---|---|
//! | `"…"`, a `labq.toml` with one job | `null`. A new search begins |
//! | `null` | The parameters of the next run. The last one has finished, unless it was stopped |
//! | `["0.5", "nan"]`, the run's next values | After how many values it is stopped, or `null` |

use std::error::Error;
use std::io::{self, Write};

use labq_core::config::ProjectConfig;
use labq_core::curve::Curves;
use labq_core::search::{Observation, Outcome, Search};
use serde_json::{Value as Json, json};

/// A search under way.
struct Study {
    search: Search,
    ended: Vec<Observation>,
    current: Option<Observation>,
}

impl Study {
    fn draw(&mut self) -> Json {
        if let Some(mut last) = self.current.take() {
            if last.outcome == Outcome::Running {
                last.outcome = Outcome::Finished;
            }
            self.ended.push(last);
        }
        let position = self.ended.len() as u32;
        let params = self.search.draw(position, &Vec::from_iter(&self.ended), |_| true);
        self.current.insert(Observation::new(position, params)).params.to_plain_json()
    }

    fn report(&mut self, values: &[Json]) -> Result<Json, Box<dyn Error>> {
        let current = self.current.as_mut().ok_or("nothing has been drawn")?;
        let mut curves = Curves::new();
        let curve = curves.entry(self.search.metric.clone()).or_default();
        for value in values {
            curve.record(None, value.as_str().unwrap_or_default().parse()?);
        }
        *current = self.search.observe(current, &curves);
        let stop = self.search.judge(current, &Vec::from_iter(&self.ended));
        Ok(json!(stop.map(|_| current.length)))
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut study = None;
    for line in io::stdin().lines() {
        let answer = match (serde_json::from_str(&line?)?, &mut study) {
            (Json::String(text), _) => {
                let mut config = ProjectConfig::parse(&text).map_err(|it| it.error)?;
                let search = config.sweeps.pop().and_then(|sweep| sweep.job.search);
                study = search.map(|search| Study { search, ended: Vec::new(), current: None });
                Json::Null
            }
            (Json::Null, Some(study)) => study.draw(),
            (Json::Array(values), Some(study)) => study.report(&values)?,
            _ => return Err("the line is not understood".into()),
        };
        writeln!(io::stdout(), "{answer}")?;
    }
    Ok(())
}
