//! Which GPUs suit a job, and whose turn it is.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::UserError;
use crate::text::count;
use crate::units::Size;

/// The factor from a GPU's reported memory to its nominal memory. A GPU that is sold as 16G reports
/// 15,360 MiB.
const NOMINAL_MEMORY: f64 = 1.07;

/// The smallest share of a GPU.
const LEAST_SHARE: f64 = 0.01;
/// The slack for rounding when shares are added up, so that ten of 0.1 fit.
const ROUNDING: f64 = 1e-9;

/// One GPU of a machine.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    /// The GPU's position on the PCI bus. It can change at a boot, and the UUID cannot.
    pub index: u32,
    pub uuid: String,
    pub name: String,
    pub memory: Option<Size>,
    /// The compute capability. labq asks for it only at submission, and old drivers do not tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capability: Option<Capability>,
    /// Whether a GPU before it is lost, so that CUDA may give it another index.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_uuid: bool,
    /// Whether its compute mode lets only one process use it, so that runs cannot share it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_exclusive: bool,
}

/// A compute capability, which is NVIDIA's number for the code that a GPU runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Capability {
    pub major: u32,
    pub minor: u32,
}

impl FromStr for Capability {
    type Err = std::num::ParseIntError;

    /// Parses `8.6` or `sm_86`.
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

/// A value of `gpus`: a whole number of GPUs, or a share of one.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct GpuAmount(pub f64);

impl GpuAmount {
    /// Returns how many GPUs a run sees.
    pub fn count(self) -> u32 {
        self.0.ceil() as u32
    }

    pub fn share(self) -> Option<f64> {
        (self.0.fract() != 0.0).then_some(self.0)
    }

    /// Returns how many such runs fit on one GPU.
    pub fn runs_per_gpu(self) -> u32 {
        self.share().map_or(1, |share| (1.0 / share + ROUNDING) as u32)
    }
}

impl FromStr for GpuAmount {
    type Err = UserError;

    fn from_str(text: &str) -> Result<Self, UserError> {
        let share = text.parse().ok().filter(|share| (LEAST_SHARE..=1.0).contains(share));
        text.parse::<u32>().ok().map(f64::from).or(share).map(Self).ok_or_else(|| {
            UserError::new(
                format!(
                    "`gpus` must be a whole number, or a share of one GPU from {LEAST_SHARE} up"
                ),
                "write 2 for two GPUs, or 0.25 for four runs on each",
            )
        })
    }
}

impl fmt::Display for GpuAmount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Returns whether shares that add up to this fit on one GPU.
pub fn fits_on_one_gpu(shares: f64) -> bool {
    shares <= 1.0 + ROUNDING
}

/// The GPUs that each run of a job asks for.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuNeed {
    pub count: Option<u32>,
    /// The part of its one GPU that a run takes, if it shares that with others of its owner's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share: Option<f64>,
    /// Whether, without a `count`, a run takes one GPU on a machine that has any, as a Ludwig job
    /// does.
    pub where_present: bool,
    /// The acceptable models, of which any will do.
    pub models: Vec<String>,
    pub memory: Option<Size>,
}

impl GpuNeed {
    /// Returns the value of `gpus`, if there is one.
    pub fn amount(&self) -> Option<GpuAmount> {
        self.share.or(self.count.map(f64::from)).map(GpuAmount)
    }

    /// Returns how many runs fit on one GPU.
    pub fn runs_per_gpu(&self) -> u32 {
        self.amount().map_or(1, GpuAmount::runs_per_gpu)
    }

    /// Returns how many runs fit on these GPUs if each takes `each`, unless that is none.
    pub fn runs_on<'a>(&self, gpus: impl Iterator<Item = &'a Gpu>, each: u32) -> Option<u32> {
        let places = gpus.map(|gpu| if gpu.is_exclusive { 1 } else { self.runs_per_gpu() });
        places.sum::<u32>().checked_div(each)
    }

    /// Returns how many GPUs a run takes on a machine that has these.
    pub fn count_on(&self, gpus: &[Gpu]) -> u32 {
        self.count.unwrap_or((self.where_present && !gpus.is_empty()).into())
    }

    /// Returns whether a run takes a GPU on a machine that has some.
    pub fn may_take_any(&self) -> bool {
        self.count.map_or(self.where_present, |count| count > 0)
    }

    /// Returns whether the GPU is of an acceptable model, and has enough memory.
    pub fn accepts(&self, gpu: &Gpu) -> bool {
        let has = |needed: Size| {
            gpu.memory.is_some_and(|m| m.0 as f64 * NOMINAL_MEMORY >= needed.0 as f64)
        };
        self.memory.is_none_or(has)
            && (self.models.is_empty() || self.models.iter().any(|m| is_model(&gpu.name, m)))
    }

    /// Describes the need, as in `2 GPUs (a100 or h100, 40G)`.
    pub fn describe(&self, gpus: u32) -> String {
        let model = Some(self.models.join(" or ")).filter(|models| !models.is_empty());
        let details: Vec<String> =
            model.into_iter().chain(self.memory.map(|m| m.to_string())).collect();
        if details.is_empty() {
            count(gpus, "GPU")
        } else {
            format!("{} ({})", count(gpus, "GPU"), details.join(", "))
        }
    }
}

/// Returns whether a GPU's name matches a model. Case, spaces and dashes do not matter, but `a10`
/// does not match `A100`.
pub fn is_model(name: &str, model: &str) -> bool {
    let normalize = |text: &str| text.to_lowercase().replace([' ', '-', '_'], "");
    let words: Vec<String> = name.split([' ', '-', '_']).map(normalize).collect();
    let model = normalize(model);
    (0..words.len()).any(|first| {
        let from_there = (first..words.len()).map(|last| words[first..=last].concat());
        from_there.into_iter().any(|text| {
            text.strip_prefix(&model)
                .is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()))
        })
    })
}

/// Somebody's run that would start if it had its GPUs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Waiter {
    pub person: String,
    /// When the run began to wait, in microseconds by the machine's clock.
    pub since: i64,
    pub count: u32,
    /// The indexes of the GPUs that would do, the least valuable first.
    pub gpus: Vec<u32>,
}

/// Returns the GPUs that `me` may take now, or `None` if it must wait.
///
/// Whoever holds fewer GPUs goes first, and then whoever has waited longer. GPUs are kept for those
/// who are ahead even if they need more than are free, or a run that needs many would never start.
/// `holders` has a person's name for each leased GPU.
pub fn gpus_to_take(
    me: &Waiter,
    others: &[Waiter],
    holders: &[&str],
    free: &[u32],
) -> Option<Vec<u32>> {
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
    for waiter in ahead {
        take(waiter);
    }
    let taken = take(me);
    (taken.len() == me.count as usize).then_some(taken)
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
        assert_eq!(gpus_to_take(&alice, &both, &["alice"], &[1]), None);
        assert_eq!(gpus_to_take(&bob, &both, &["alice"], &[1]), Some(vec![1]));
        assert_eq!(gpus_to_take(&bob, &both, &["carol"], &[1]), None);
        assert_eq!(gpus_to_take(&bob, &both, &[], &[0, 1]), Some(vec![1]));
    }

    #[test]
    fn gpus_are_kept_only_for_those_who_can_use_them() {
        let narrow = waiter("alice", 2, 1, &[0, 1]);
        assert_eq!(gpus_to_take(&narrow, &[waiter("bob", 1, 2, &[0, 1])], &["carol"], &[0]), None);
        assert_eq!(
            gpus_to_take(&narrow, &[waiter("bob", 1, 1, &[1])], &["carol"], &[0]),
            Some(vec![0])
        );
    }
}
