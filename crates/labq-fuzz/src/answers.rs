//! What other programs, users and machines say.

use jiff::Timestamp;
use labq_core::gpu::Gpu;
use labq_core::slurm::ClusterInfo;
use labq_core::slurm::limits::{Policy, Route};
use labq_node::gpu::{self, LeaseTable};
use labq_node::machine::{kerberos, logind};
use labq_node::relay::frame;
use labq_slurm::{limits, output};

use crate::{assert_storable, parts};

/// `squeue`, `sinfo` twice, `sacctmgr` twice and `scontrol`.
pub fn slurm(text: &str) -> bool {
    let [queue, nodes, in_use, associations, qualities, details] = parts(text);
    let jobs = output::read_jobs(queue);
    assert_eq!(output::read_jobs(&format!("A site's banner\n{queue}")), jobs);
    assert_storable(&jobs);
    assert!(output::read_partition_users(queue).is_sorted_by(|a, b| a.cores >= b.cores));
    let mut partitions =
        output::read_partitions(nodes, Some(in_use), &limits::read_set_aside(details));
    let mut rules = limits::read_partition_rules(details);
    for partition in &mut partitions {
        partition.rules = rules.remove(partition.name.as_str()).unwrap_or_default();
    }
    assert_storable(&partitions);
    for partition in &partitions {
        assert!(partition.idle_nodes + partition.down_nodes <= partition.nodes, "{partition:?}");
        assert!(partition.free_gpus <= Some(partition.gpus), "{partition:?}");
    }
    let policy = Policy {
        associations: limits::read_associations(associations),
        qualities: limits::read_qualities(qualities),
        ..Policy::default()
    };
    assert_storable(&policy);
    let info = ClusterInfo { partitions, policy, ..ClusterInfo::default() };
    let cap = info.limits(&Route::default(), 2).cap;
    jobs.live() > 0 && !info.partitions.is_empty() && cap.is_some()
}

/// `nvidia-smi` twice, `logind.conf`, a line of `klist`, and a thread's files in `/proc`.
pub fn machine(text: &str) -> bool {
    let [listed, processes, logind, ledger_ref, status, schedstat, wchan] = parts(text);
    let gpus = gpu::parse(listed, processes);
    assert_storable(&gpus);
    let shown = gpus.iter().flat_map(|gpus| &gpus.gpus).map(|state| &state.gpu.name);
    assert!(shown.chain(gpus.as_ref().err()).all(|text| !text.contains(char::is_control)));

    let policy = |text: &str| logind::Policy::parse(text, "ada", true);
    assert_eq!(policy(&logind.replace('\n', "\r\n")), policy(logind));
    let file = |name: &str| {
        let files = [("status", status), ("schedstat", schedstat), ("wchan", wchan)];
        files.iter().find(|file| file.0 == name).map(|file| file.1.to_owned())
    };
    let (has_thread, expiry) = (has_thread(file), kerberos::expiry(ledger_ref));
    gpus.is_ok() && !policy(logind).warnings().is_empty() && expiry.is_some() && has_thread
}

#[cfg(target_os = "linux")]
fn has_thread(file: impl Fn(&str) -> Option<String>) -> bool {
    labq_node::sys::Thread::read(file, Default::default()).is_some()
}

/// Only Linux has those files.
#[cfg(not(target_os = "linux"))]
fn has_thread(_: impl Fn(&str) -> Option<String>) -> bool {
    true
}

/// Any user of the machine can write these.
pub fn lease_notes(text: &str) -> bool {
    let gpu = Gpu { uuid: "GPU-a".into(), ..Gpu::default() };
    let key = labq_core::short_hash(&gpu.uuid);
    let text = text.replace("CARD", &key).replace("HERE", &key[..8]);
    let notes: Vec<String> = text.lines().map(str::to_owned).collect();
    let board = LeaseTable::parse(&notes, &[gpu], Timestamp::from_second(1000).unwrap());
    let holder = board.holders[0].as_ref();
    assert!(holder.is_some() || !notes.contains(&format!("1/lease/{key}")));
    assert!(holder.is_none() || text.contains(&format!("/lease/{key}")));
    let waiters = board.waiters.iter().map(|waiter| &waiter.person);
    for person in waiters.chain(holder.map(|holder| &holder.person)) {
        assert!(person.len() <= 32 && !person.contains(char::is_control), "{person:?}");
    }
    assert_storable(&board.holders);
    holder.is_some() && !board.waiters.is_empty()
}

/// Between the client and the relay.
pub fn frame(input: &[u8]) -> bool {
    let mut rest = input;
    let Ok((json, bytes)) = frame::read_frame(&mut rest) else { return false };
    let mut written = Vec::new();
    frame::write_frame(&mut written, &json, &bytes).unwrap();
    assert_eq!([&written, rest].concat(), input);
    true
}
