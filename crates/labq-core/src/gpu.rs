//! Which cards suit a job, and whose turn it is.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::text::count;
use crate::units::Size;

/// A card that is sold as 16G reports 15,360 MiB.
const NOMINAL_MEMORY: f64 = 1.07;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    /// In the order of the PCI bus. It can change at a boot, and the UUID cannot.
    pub index: u32,
    pub uuid: String,
    pub name: String,
    pub memory: Option<Size>,
    /// Asked for only at submission, and old drivers do not tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capability: Option<Capability>,
}

/// NVIDIA's number for the code that a card runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Capability {
    pub major: u32,
    pub minor: u32,
}

impl FromStr for Capability {
    type Err = std::num::ParseIntError;

    /// `8.6` or `sm_86`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some(digits) = text.strip_prefix("sm_") {
            return digits.parse().map(|n: u32| Self { major: n / 10, minor: n % 10 });
        }
        let (major, minor) = text.split_once('.').unwrap_or((text, ""));
        Ok(Self { major: major.parse()?, minor: minor.parse()? })
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuNeed {
    pub count: Option<u32>,
    /// Without a `count`, take one card on a machine that has any, as a Ludwig job does.
    pub where_present: bool,
    /// Any of these will do.
    pub models: Vec<String>,
    pub memory: Option<Size>,
}

impl GpuNeed {
    /// How many cards a run takes on a machine that has these.
    pub fn among(&self, gpus: &[Gpu]) -> u32 {
        self.count.unwrap_or((self.where_present && !gpus.is_empty()).into())
    }

    pub fn may_take_any(&self) -> bool {
        self.count.map_or(self.where_present, |count| count > 0)
    }

    pub fn accepts(&self, gpu: &Gpu) -> bool {
        let has = |needed: Size| {
            gpu.memory.is_some_and(|m| m.0 as f64 * NOMINAL_MEMORY >= needed.0 as f64)
        };
        self.memory.is_none_or(has)
            && (self.models.is_empty() || self.models.iter().any(|m| is_model(&gpu.name, m)))
    }

    /// `2 GPUs (a100 or h100, 40G)`.
    pub fn describe(&self, gpus: u32) -> String {
        let model = Some(self.models.join(" or ")).filter(|models| !models.is_empty());
        let details: Vec<String> =
            model.into_iter().chain(self.memory.map(|m| m.to_string())).collect();
        match details.is_empty() {
            true => count(gpus, "GPU"),
            false => format!("{} ({})", count(gpus, "GPU"), details.join(", ")),
        }
    }
}

/// Case, spaces and dashes do not matter, but `a10` is no `A100`.
pub fn is_model(name: &str, model: &str) -> bool {
    let plain = |text: &str| text.to_lowercase().replace([' ', '-', '_'], "");
    let (words, model): (Vec<String>, _) =
        (name.split([' ', '-']).map(plain).collect(), plain(model));
    (0..words.len()).any(|first| {
        let from_there = (first..words.len()).map(|last| words[first..=last].concat());
        from_there.into_iter().any(|text| {
            text.strip_prefix(&model)
                .is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()))
        })
    })
}

/// Somebody's run that would start if it had its cards.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Waiter {
    pub person: String,
    /// In microseconds, by the machine's clock.
    pub since: i64,
    pub count: u32,
    /// The indexes of the cards that would do, the least valuable first.
    pub gpus: Vec<u32>,
}

/// The cards that `me` may take now. Whoever holds fewer goes first, and then whoever has waited
/// longer. Cards are kept for those who are ahead even if they need more than are free, or a
/// wide run would never start. `holders` has a name for each leased card.
pub fn turn(me: &Waiter, others: &[Waiter], holders: &[&str], free: &[u32]) -> Option<Vec<u32>> {
    let rank = |waiter: &Waiter| {
        let held = holders.iter().filter(|&&holder| holder == waiter.person).count();
        (held, waiter.since, waiter.person.clone())
    };
    let mut ahead: Vec<&Waiter> = others.iter().filter(|other| rank(other) < rank(me)).collect();
    ahead.sort_by_key(|waiter| rank(waiter));
    let mut free = free.to_vec();
    let mut take = |waiter: &Waiter| -> Vec<u32> {
        let usable = waiter.gpus.iter().filter(|gpu| free.contains(gpu));
        let taken: Vec<u32> = usable.take(waiter.count as usize).copied().collect();
        free.retain(|gpu| !taken.contains(gpu));
        taken
    };
    ahead.into_iter().for_each(|waiter| drop(take(waiter)));
    Some(take(me)).filter(|taken| taken.len() == me.count as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waiter(person: &str, since: i64, count: u32, gpus: &[u32]) -> Waiter {
        Waiter { person: person.into(), since, count, gpus: gpus.into() }
    }

    #[test]
    fn models_match_as_people_write_them() {
        let a100 = "NVIDIA A100-SXM4-40GB";
        assert!(is_model(a100, "a100") && is_model(a100, "A100-SXM4"));
        assert!(!is_model(a100, "a10") && !is_model(a100, "100"));
        assert!(is_model("NVIDIA GeForce GTX 1080 Ti", "1080ti") && is_model("Tesla K40c", "k40"));
        assert!(is_model("NVIDIA TITAN V", "titan v") && !is_model("NVIDIA TITAN RTX", "titan v"));
    }

    #[test]
    fn memory_is_what_the_gpu_is_sold_as() {
        let gpu = |mib: u64| Gpu { memory: Some(Size(mib << 20)), ..Gpu::default() };
        let need = GpuNeed { memory: Some(Size(12 << 30)), ..GpuNeed::default() };
        assert!(need.accepts(&gpu(12_066)) && !need.accepts(&gpu(11_178)));
    }

    #[test]
    fn who_holds_fewer_goes_first_and_then_who_came_first() {
        let (alice, bob) = (waiter("alice", 1, 1, &[0, 1]), waiter("bob", 2, 1, &[0, 1]));
        let both = [alice.clone(), bob.clone()];
        assert_eq!(turn(&alice, &both, &["alice"], &[1]), None);
        assert_eq!(turn(&bob, &both, &["alice"], &[1]), Some(vec![1]));
        assert_eq!(turn(&bob, &both, &["carol"], &[1]), None);
        assert_eq!(turn(&bob, &both, &[], &[0, 1]), Some(vec![1]));
    }

    #[test]
    fn gpus_are_kept_only_for_those_who_can_use_them() {
        let narrow = waiter("alice", 2, 1, &[0, 1]);
        assert_eq!(turn(&narrow, &[waiter("bob", 1, 2, &[0, 1])], &["carol"], &[0]), None);
        assert_eq!(turn(&narrow, &[waiter("bob", 1, 1, &[1])], &["carol"], &[0]), Some(vec![0]));
    }
}
