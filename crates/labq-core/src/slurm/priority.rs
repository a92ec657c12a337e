//! Ordering a person's waiting Slurm jobs by their `priority`.
//!
//! Users cannot raise a job in Slurm's queue. So the others are made just nice enough to stand
//! behind it. An array's comment carries its priority, which orders the jobs of all projects.

use std::collections::BTreeMap;

use super::listing::JobListing;

const MARK: &str = "+p";

/// Returns the comment of an array with this token and this priority.
pub fn comment(token: &str, priority: i32) -> String {
    if priority == 0 { token.to_owned() } else { format!("{token}{MARK}{priority}") }
}

/// Returns the token and the priority in a comment, if that is one of labq's.
pub fn read_comment(comment: &str) -> Option<(&str, i32)> {
    let (token, priority) = comment.split_once(MARK).unwrap_or((comment, "0"));
    token.starts_with("labq-").then_some((token, priority.parse().ok()?))
}

/// Returns whether jobs of several priorities are waiting.
pub fn is_contested(listing: &JobListing) -> bool {
    let waiting = listing.0.iter().filter(|job| job.is_waiting());
    let mut priorities = waiting.filter_map(|job| Some(read_comment(&job.comment)?.1));
    priorities.next().is_some_and(|first| priorities.any(|other| other != first))
}

/// A job array that waits.
#[derive(Debug, Clone, PartialEq)]
pub struct WaitingArray {
    pub id: String,
    pub partition: String,
    /// The `priority` of its job.
    pub priority: i32,
    /// Slurm's own priority, from which its nice value has been taken off. It is 0 while it is held.
    pub rank: i64,
    pub nice: i64,
}

/// Returns the new nice value of each array that stands ahead of one with a higher priority in the
/// same partition.
pub fn demotions(mut arrays: Vec<WaitingArray>) -> BTreeMap<String, i64> {
    arrays.retain(|array| array.rank > 0);
    arrays.sort_by(|a, b| (&b.partition, b.priority).cmp(&(&a.partition, a.priority)));
    let mut demotions = BTreeMap::new();
    for partition in arrays.chunk_by(|a, b| a.partition == b.partition) {
        // This is the highest rank that an array may have, going by those of higher priority.
        let mut ceiling = i64::MAX;
        for alike in partition.chunk_by(|a, b| a.priority == b.priority) {
            for array in alike.iter().filter(|array| array.rank > ceiling) {
                demotions.insert(array.id.clone(), array.nice + array.rank - ceiling);
            }
            let lowest = alike.iter().map(|array| array.rank).fold(ceiling, i64::min);
            // Slurm gives no job that may start a rank below 1.
            ceiling = (lowest - 1).max(1);
        }
    }
    demotions
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_array_loses_only_as_much_as_puts_it_behind_those_of_higher_priority() {
        let array = |id: &str, partition: &str, priority, rank| WaitingArray {
            id: id.into(),
            partition: partition.into(),
            priority,
            rank,
            nice: 5,
        };
        let arrays = vec![
            array("last", "a", -1, 950),
            array("old", "a", 0, 900),
            array("urgent", "a", 10, 800),
            array("held", "a", 20, 0),
            array("apart", "b", 0, 999),
        ];
        let expected = [("last".to_owned(), 157), ("old".to_owned(), 106)];
        assert_eq!(demotions(arrays), expected.into());
        assert_eq!(read_comment(&comment("labq-x-0-1", -3)), Some(("labq-x-0-1", -3)));
    }
}
