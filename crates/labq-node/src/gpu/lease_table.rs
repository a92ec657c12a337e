//! The notes by which users say which cards they hold and which they wait for.
//!
//! A note is a name in the kernel's table of abstract sockets. Only one process can take a name,
//! nobody else can remove it, everybody can read it, and it goes when the last process that has it
//! ends. So there are no lease files to go stale, to be deleted or to be swapped for a link.
//! Anybody can put up any note, so what does not parse is passed over.

use std::io;
use std::os::fd::OwnedFd;

use jiff::Timestamp;
use labq_core::gpu::{Gpu, Waiter};
use labq_core::short_hash;
use serde::{Deserialize, Serialize};

use crate::sys;

/// Other releases read these names too, so a change of their form needs a new number. Every
/// release must still take `labq1/lease/CARD`, which is what keeps two from one card.
const PREFIX: &str = "labq1/";
const ANY_VERSION: &str = "labq";
/// A name has at most 107 bytes.
const PERSON_BYTES: usize = 32;
/// A waiter that has not renewed its note for this long is stuck, and keeps no card.
const FRESH_SECONDS: u64 = 15;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LeaseHolder {
    pub person: String,
    pub since: Option<Timestamp>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct LeaseTable {
    /// By the position of the card.
    pub holders: Vec<Option<LeaseHolder>>,
    pub waiters: Vec<Waiter>,
}

fn key(gpu: &Gpu) -> String {
    short_hash(&gpu.uuid)
}

/// Machines in containers can share one table.
fn machine_key(gpus: &[Gpu]) -> String {
    short_hash(gpus.iter().map(|gpu| gpu.uuid.as_str()).min().unwrap_or(""))[..8].to_owned()
}

/// A person's name as notes have it.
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

/// The names that make a card this person's, or `None` if it is somebody else's.
pub fn hold(gpu: &Gpu, person: &str) -> io::Result<Option<Vec<OwnedFd>>> {
    let Some(lease) = sys::take_name(&format!("{PREFIX}lease/{}", key(gpu)))? else {
        return Ok(None);
    };
    let (now, person) = (Timestamp::now().as_second(), short_name(person));
    let note = sys::take_name(&format!("{PREFIX}holder/{}/{now}/{person}", key(gpu)))?;
    Ok(Some([lease].into_iter().chain(note).collect()))
}

pub fn announce(waiter: &Waiter, gpus: &[Gpu]) -> io::Result<Option<OwnedFd>> {
    let mask = waiter
        .gpus
        .iter()
        .filter_map(|&index| 1u64.checked_shl(index))
        .fold(0, |all, bit| all | bit);
    let Waiter { since, count, person, .. } = waiter;
    let (machine, now) = (machine_key(gpus), Timestamp::now().as_second());
    sys::take_name(&format!(
        "{PREFIX}waiter/{machine}/{since:x}/{now:x}/{count:x}/{mask:x}/{person}"
    ))
}

impl LeaseTable {
    pub fn read(gpus: &[Gpu]) -> Self {
        Self::parse(&sys::taken_names(ANY_VERSION), gpus, Timestamp::now())
    }

    /// Each note starts with its version.
    pub fn parse(notes: &[String], gpus: &[Gpu], now: Timestamp) -> Self {
        let of_version = |is_wanted: fn(u32) -> bool| -> Vec<Vec<&str>> {
            let versioned = notes.iter().filter_map(|note| note.split_once('/'));
            let wanted = versioned.filter(|(version, _)| version.parse().is_ok_and(is_wanted));
            wanted.map(|(_, note)| note.split('/').collect()).collect()
        };
        let (notes, later) =
            (of_version(|version| version == 1), of_version(|version| version > 1));
        let holder = |gpu: &Gpu| {
            let key = key(gpu);
            let is_lease = |note: &Vec<&str>| note.starts_with(&["lease", &key]);
            let is_later = later.iter().any(is_lease);
            (is_later || notes.iter().any(is_lease)).then_some(())?;
            let named = notes.iter().find_map(|note| match note[..] {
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
        let waiter = |note: &Vec<&str>| {
            let ["waiter", machine, since, renewed, count, mask, person] = note[..] else {
                return None;
            };
            let number = |hex| u64::from_str_radix(hex, 16).ok();
            let is_fresh =
                number(renewed)?.abs_diff(now.as_second().unsigned_abs()) <= FRESH_SECONDS;
            let mask = number(mask).filter(|_| machine == here && is_fresh)?;
            Some(Waiter {
                person: short_name(person),
                since: number(since)?.try_into().ok()?,
                count: number(count)?.try_into().ok()?,
                gpus: (0..64).filter(|index| mask >> index & 1 == 1).collect(),
            })
        };
        Self {
            holders: gpus.iter().map(holder).collect(),
            waiters: notes.iter().filter_map(waiter).collect(),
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
        let _note = announce(&waiter, &gpus).unwrap().unwrap();

        let board = LeaseTable::read(&gpus);
        assert!(board.holders[0].as_ref().unwrap().person.starts_with("Zoë_with_a_very"));
        assert_eq!(board.waiters, [waiter]);
    }

    #[test]
    fn forged_and_stale_notes_are_harmless() {
        let gpus = [gpu()];
        let (key, machine) = (key(&gpus[0]), machine_key(&gpus));
        let notes = [
            format!("1/lease/{key}"),
            format!("1/holder/{key}/99999999999999999/\x1b[2Jeve"),
            format!("1/waiter/{machine}/1/1/1/ff/stuck"),
            format!("1/waiter/{machine}/ffffffffffffffff/3e8/1/ff/eve"),
            "1/waiter////".to_owned(),
        ];
        let board = LeaseTable::parse(&notes, &gpus, Timestamp::from_second(1000).unwrap());
        let eve = LeaseHolder { person: "__2Jeve".into(), since: None };
        assert_eq!(board, LeaseTable { holders: vec![Some(eve)], waiters: vec![] });
    }
}
