//! The lease records by which users say which GPUs they hold and which they wait for.
//!
//! A record is a name in the kernel's table of abstract sockets. Only one process can take a name,
//! nobody else can remove it, everybody can read it, and it goes when the last process that has it
//! ends. So there are no lease files to go stale, to be deleted or to be swapped for a link.
//! Anybody can create any record, so what does not parse is ignored.

use std::io;
use std::os::fd::OwnedFd;

use jiff::Timestamp;
use labq_core::gpu::{Gpu, Waiter};
use labq_core::short_hash;
use serde::{Deserialize, Serialize};

use crate::sys;

/// The start of every record's name. Other releases read these names too, so a change of their form
/// needs a new number. Every release must still take `labq1/lease/GPU`, which is what keeps two
/// runs off one GPU.
const PREFIX: &str = "labq1/";
const ANY_VERSION: &str = "labq";
/// The longest name of a person in a record. A socket's name has at most 107 bytes.
const PERSON_BYTES: usize = 32;
/// A waiter that has not renewed its record for this long is stuck, and no GPU is kept for it.
const FRESH_SECONDS: u64 = 15;

/// Who holds a GPU, and since when.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LeaseHolder {
    pub person: String,
    pub since: Option<Timestamp>,
}

/// Who holds this machine's GPUs, and who waits for them.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct LeaseTable {
    /// The holder of each GPU, in the order of the GPUs.
    pub holders: Vec<Option<LeaseHolder>>,
    pub waiters: Vec<Waiter>,
}

fn key(gpu: &Gpu) -> String {
    short_hash(&gpu.uuid)
}

/// Returns a key for this machine, since machines in containers can share one table.
fn machine_key(gpus: &[Gpu]) -> String {
    short_hash(gpus.iter().map(|gpu| gpu.uuid.as_str()).min().unwrap_or(""))[..8].to_owned()
}

/// Returns a person's name as records have it.
pub fn short_name(person: &str) -> String {
    let plain =
        person.chars().map(|c| if c.is_alphanumeric() || "-.@".contains(c) { c } else { '_' });
    let mut bytes = 0;
    plain
        .take_while(|c| {
            bytes += c.len_utf8();
            bytes <= PERSON_BYTES
        })
        .collect()
}

/// Leases a GPU to this person. Returns the handles that keep the lease, or `None` if somebody else
/// has the GPU.
pub fn hold(gpu: &Gpu, person: &str) -> io::Result<Option<Vec<OwnedFd>>> {
    let Some(lease) = sys::bind_abstract_name(&format!("{PREFIX}lease/{}", key(gpu)))? else {
        return Ok(None);
    };
    let now = Timestamp::now().as_second();
    let person = short_name(person);
    let record = sys::bind_abstract_name(&format!("{PREFIX}holder/{}/{now}/{person}", key(gpu)))?;
    Ok(Some([lease].into_iter().chain(record).collect()))
}

/// Creates the record of a waiter, which lasts until the returned handle is closed.
pub fn announce(waiter: &Waiter, gpus: &[Gpu]) -> io::Result<Option<OwnedFd>> {
    let mask = waiter
        .gpus
        .iter()
        .filter_map(|&index| 1u64.checked_shl(index))
        .fold(0, |all, bit| all | bit);
    let Waiter { since, count, person, .. } = waiter;
    let machine = machine_key(gpus);
    let now = Timestamp::now().as_second();
    sys::bind_abstract_name(&format!(
        "{PREFIX}waiter/{machine}/{since:x}/{now:x}/{count:x}/{mask:x}/{person}"
    ))
}

impl LeaseTable {
    /// Reads the current records for these GPUs from the kernel.
    pub fn read(gpus: &[Gpu]) -> Self {
        Self::parse(&sys::taken_names(ANY_VERSION), gpus, Timestamp::now())
    }

    /// Builds the table from records, each of which starts with its version.
    pub fn parse(records: &[String], gpus: &[Gpu], now: Timestamp) -> Self {
        let of_version = |is_wanted: fn(u32) -> bool| -> Vec<Vec<&str>> {
            let versioned = records.iter().filter_map(|record| record.split_once('/'));
            let wanted = versioned.filter(|(version, _)| version.parse().is_ok_and(is_wanted));
            wanted.map(|(_, record)| record.split('/').collect()).collect()
        };
        let current = of_version(|version| version == 1);
        let later = of_version(|version| version > 1);
        let holder = |gpu: &Gpu| {
            let key = key(gpu);
            let is_lease = |record: &Vec<&str>| record.starts_with(&["lease", &key]);
            let is_later = later.iter().any(is_lease);
            if !is_later && !current.iter().any(is_lease) {
                return None;
            }
            let named = current.iter().find_map(|record| match record[..] {
                ["holder", gpu, since, person] if gpu == key => Some(LeaseHolder {
                    person: short_name(person),
                    since: since
                        .parse()
                        .ok()
                        .and_then(|second| Timestamp::from_second(second).ok()),
                }),
                _ => None,
            });
            let unnamed = if is_later { "a newer labq" } else { "somebody" };
            Some(named.unwrap_or_else(|| LeaseHolder { person: unnamed.to_owned(), since: None }))
        };
        let here = machine_key(gpus);
        let waiter = |record: &Vec<&str>| {
            let ["waiter", machine, since, renewed, count, mask, person] = record[..] else {
                return None;
            };
            let number = |hex| u64::from_str_radix(hex, 16).ok();
            let is_fresh =
                number(renewed)?.abs_diff(now.as_second().unsigned_abs()) <= FRESH_SECONDS;
            if machine != here || !is_fresh {
                return None;
            }
            let mask = number(mask)?;
            Some(Waiter {
                person: short_name(person),
                since: number(since)?.try_into().ok()?,
                count: number(count)?.try_into().ok()?,
                gpus: (0..64).filter(|index| mask >> index & 1 == 1).collect(),
            })
        };
        Self {
            holders: gpus.iter().map(holder).collect(),
            waiters: current.iter().filter_map(waiter).collect(),
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    fn gpu() -> Gpu {
        let uuid = format!("GPU-{}", labq_store::files::unique_token());
        Gpu { index: 63, uuid, ..Gpu::default() }
    }

    #[test]
    fn a_gpu_has_one_holder_and_the_longest_note_fits() {
        let (gpus, person) = ([gpu()], "Zoë/with a\nvery long name ".repeat(3));
        let _held = hold(&gpus[0], &person).unwrap().unwrap();
        assert!(hold(&gpus[0], "bob").unwrap().is_none());
        let waiter = Waiter {
            person: short_name(&person),
            since: Timestamp::now().as_microsecond(),
            count: 64,
            gpus: vec![63],
        };
        let _record = announce(&waiter, &gpus).unwrap().unwrap();

        let table = LeaseTable::read(&gpus);
        assert!(table.holders[0].as_ref().unwrap().person.starts_with("Zoë_with_a_very"));
        assert_eq!(table.waiters, [waiter]);
    }

    #[test]
    fn forged_and_stale_notes_are_harmless() {
        let gpus = [gpu()];
        let (key, machine) = (key(&gpus[0]), machine_key(&gpus));
        let records = [
            format!("1/lease/{key}"),
            format!("1/holder/{key}/99999999999999999/\x1b[2Jeve"),
            format!("1/waiter/{machine}/1/1/1/ff/stuck"),
            format!("1/waiter/{machine}/ffffffffffffffff/3e8/1/ff/eve"),
            "1/waiter////".to_owned(),
        ];
        let table = LeaseTable::parse(&records, &gpus, Timestamp::from_second(1000).unwrap());
        let eve = LeaseHolder { person: "__2Jeve".into(), since: None };
        assert_eq!(table, LeaseTable { holders: vec![Some(eve)], waiters: vec![] });
    }
}
