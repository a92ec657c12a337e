//! Finds out whether a job that is meant to resume starts over in each segment.

use std::sync::LazyLock;

use labq_core::text::printable;
use regex::Regex;

use super::Cause;

/// The counters by which programs report progress. The first that moves counts, since those after it
/// may start anew each time that it does.
const COUNTERS: [&str; 4] = ["fold", "epoch", "step", "iter"];

static COUNT: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(
        r#"(?im)(?:^|[^[:word:]-])(?:global_)?(fold|epoch|step|iter)(?:ation)?"? ?[:=#]? ?\[? ?(\d+)"#,
    )
    .ok()
});

static FRESH_START: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let words = "no checkpoints? (?:was |were )?(?:found|available)|starting (?:from scratch|a new training)";
    Regex::new(&format!("(?i-u){words}")).ok()
});

/// What a program has reported in one segment.
#[derive(Debug, Default)]
pub struct SegmentOutput {
    pub metrics: String,
    pub log: String,
}

/// Returns the verdict on a segment that has done the work of the one before it again.
pub fn restarts(earlier: &SegmentOutput, latest: &SegmentOutput) -> Option<Cause> {
    let pairs = [(&earlier.metrics, &latest.metrics), (&earlier.log, &latest.log)];
    let counted = pairs.iter().find_map(|(earlier, latest)| {
        let mut spans = COUNTERS
            .iter()
            .filter_map(|name| Some((name, span(earlier, name)?, span(latest, name)?)));
        spans.find(|(_, (first, last), (again, _))| first != last || again != first)
    });
    let evidence = match counted {
        Some((name, (first, last), (again, _))) if last > first && again <= first => {
            format!(
                "one segment got from {name} {first} to {last}, and the next began at {again} again"
            )
        }
        Some(_) => return None,
        None => {
            let line =
                latest.log.lines().find(|line| FRESH_START.iter().any(|it| it.is_match(line)))?;
            format!("when it should have resumed, it said: {}", printable(line.trim()))
        }
    };
    let advice = "more `time` will not help: have it load its checkpoint from {out} if there is \
                  one, and save at least once in each segment";
    Some(Cause::new("not-resuming", evidence, advice))
}

/// Returns the first and the last value of a counter in a text.
fn span(text: &str, name: &str) -> Option<(u64, u64)> {
    let counts = COUNT.as_ref()?.captures_iter(text).map(|found| found.extract().1);
    let mut values = counts
        .filter(|[counter, _]| counter.eq_ignore_ascii_case(name))
        .filter_map(|[_, value]| value.parse().ok());
    let first = values.next()?;
    Some((first, values.last().unwrap_or(first)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_restart(earlier: &str, latest: &str) -> bool {
        let [earlier, latest] =
            [earlier, latest].map(|log| SegmentOutput { log: log.into(), ..Default::default() });
        restarts(&earlier, &latest).is_some()
    }

    #[test]
    fn the_outermost_counter_decides() {
        let earlier = "No checkpoint found\nEpoch 1/9 step 0\nEpoch 4/9 step 70";
        assert!(is_restart(earlier, "Epoch 1/9 step 0\nEpoch 4/9 step 60"));
        assert!(!is_restart(earlier, "Epoch 4/9 step 0\nEpoch 8/9 step 60"));
        assert!(is_restart("working", "No checkpoint found, so starting from scratch"));
        assert!(!is_restart("working", "working"));
        assert!(!is_restart("start-epoch=0\nepoch 0\nepoch 3", "start-epoch=0\nepoch 4"));
        assert!(!is_restart("fold 0 epoch 0\nfold 1 epoch 9", "fold 2 epoch 0"));
    }
}
