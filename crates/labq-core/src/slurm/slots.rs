//! Keeping a job within its limit of runs at once, when it has workers in several tiers.
//!
//! Slurm's throttle holds only within one job array. So the new workers that would exceed the limit
//! go into an array that waits for those of the other tiers. That needs nobody to look later.

use super::scaling::GroupState;

/// A job array that is to be submitted.
#[derive(Debug, Clone, PartialEq)]
pub struct ArrayOrder {
    pub workers: u32,
    /// How many of its workers may run at once.
    pub at_once: Option<u32>,
    /// The arrays that must end first.
    pub after: Vec<String>,
}

impl GroupState<'_> {
    /// Returns how many runs the group's workers may have at once.
    fn slots_taken(&self) -> u32 {
        let workers = self.workers().count() as u32;
        let at_once = workers.min(self.group.at_once.unwrap_or(u32::MAX));
        at_once.saturating_mul(self.spec.runs_in_parallel)
    }

    /// Divides the group's next array into the part that has room now, and the part that waits.
    /// `others` are the submission's other groups.
    pub fn fit_into_slots(
        &self,
        mut order: ArrayOrder,
        others: impl Iterator<Item = Self>,
    ) -> Vec<ArrayOrder> {
        let Some(slots) = self.spec.slots else { return vec![order] };
        let (mut free, mut other_tiers) = (slots, Vec::new());
        for other in others.filter(|other| other.group.job == self.group.job) {
            free = free.saturating_sub(other.slots_taken());
            if other.tier != self.tier {
                other_tiers.extend(other.live_array_ids());
            }
        }
        let free = free / self.spec.runs_in_parallel.max(1);
        let wanted = order.workers.min(order.at_once.unwrap_or(u32::MAX));
        if other_tiers.is_empty() || free >= wanted {
            return vec![order];
        }
        let mut orders = Vec::new();
        if free > 0 {
            let workers = order.workers.saturating_mul(free).div_ceil(wanted);
            orders.push(ArrayOrder { workers, at_once: Some(free), after: order.after.clone() });
            (order.workers, order.at_once) = (order.workers - workers, Some(wanted - free));
        }
        order.after.extend(other_tiers);
        orders.push(order);
        orders
    }
}
