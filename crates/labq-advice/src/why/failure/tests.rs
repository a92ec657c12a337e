use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use super::*;
use crate::why::tests::{attempt, job};

fn diagnose(code: i32, log: &str) -> Cause {
    let exit = Exit { code: Some(code), ..Exit::because(ExitKind::Error, "it failed") };
    failure(&attempt(&job(), None), &exit, log)
}

#[test]
fn the_sample_of_each_rule_gets_that_rule() {
    for rule in rules::RULES.iter() {
        let found = first_error(&rule.sample).and_then(|error| error.rule);
        assert!(found.is_some_and(|found| std::ptr::eq(found, rule)), "{}", rule.sample);
    }
}

#[test]
fn a_programs_own_error_counts_before_those_that_follow_from_it() {
    let raised = |rank: u32, error: &str| {
        format!("[rank{rank}]: Traceback (most recent call last):\n[rank{rank}]: {error}\n")
    };
    let own = raised(2, "ValueError: bad batch");
    let lost = raised(3, "RuntimeError: Connection closed by peer");
    let launcher = "torch.distributed.errors.ChildFailedError: \n=====\n";
    let found = |parts: &[&str]| first_error(&parts.concat()).unwrap();
    assert_eq!(found(&[&own, &lost, launcher]).quote, "ValueError: bad batch");
    assert_eq!(found(&[&lost, &own, launcher]).quote, "ValueError: bad batch");
    let handled = "FileNotFoundError: no cache (continuing)\n";
    assert!(found(&[handled, &lost, launcher]).has_lost_peer());
    let killed = "E1231 api.py:874] failed (exitcode: -9) local_rank: 0 (pid: 7)\n";
    assert_eq!(found(&[handled, killed, launcher]).code(), Some("out-of-memory"));
}

#[test]
fn the_last_words_of_a_task_count_wherever_srun_puts_them() {
    let reports = [
        "srun: error: n2: task 1: Exited with exit code 3",
        "srun: launch/slurm: _step_signal: Terminating StepId=3.0",
        "slurmstepd-n1: error: *** STEP 3.0 ON n1 CANCELLED AT 2026-01-31T14:05:09 ***",
        "srun: error: n1: task 0: Terminated",
        "srun: Force Terminated StepId=3.0",
    ];
    for at in 0..=reports.len() {
        let log = [&reports[..at], &["boom"], &reports[at..]].concat().join("\n");
        assert_eq!(first_error(&log).unwrap().quote, "boom", "{log}");
    }
}

#[derive(Deserialize)]
struct Label {
    exit: i32,
    code: String,
    lines: Vec<String>,
}

#[test]
fn the_practice_logs_get_their_codes_and_lines() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/data/failures/practice");
    let read = |name: &str| {
        String::from_utf8_lossy(&std::fs::read(folder.join(name)).unwrap()).into_owned()
    };
    let labels: BTreeMap<String, Label> = toml::from_str(&read("labels.toml")).unwrap();
    let mut misses = Vec::new();
    for (name, Label { exit, code, lines }) in labels {
        let log = read(&format!("{name}.log"));
        let found = diagnose(exit, &log).code;
        // Only the kernel's counter tells who has sent a SIGKILL.
        let code = code.replace("killed", "out-of-memory");
        let quote = error_behind(exit, &log).map(|error| error.quote).or(last_message(&log));
        let has_line = lines.iter().any(|line| quote.as_ref().is_some_and(|it| it.contains(line)));
        if found != code || !(has_line || lines.is_empty()) {
            misses.push(format!("{name}: {found} {quote:?}, not {code} {lines:?}"));
        }
    }
    assert!(misses.is_empty(), "{}", misses.join("\n"));
}

#[test]
fn an_error_counts_however_much_follows_it_unless_the_program_went_on() {
    let error = "OSError: [Errno 24] Too many open files\n";
    let cleaning = "removing a temporary file\n".repeat(5_000);
    assert_eq!(diagnose(1, &format!("{error}{cleaning}")).code, "open-files");
    let training = "epoch 1: loss 0.3\n".repeat(5_000);
    assert_eq!(diagnose(1, &format!("{error}{training}")).code, "failed");
    let of_rank = format!("[rank1]: Traceback (most recent call last):\n[rank1]: {error}");
    assert_eq!(diagnose(1, &format!("{of_rank}{training}")).code, "open-files");
}

#[test]
fn a_failure_is_named_by_what_ended_it() {
    let trace = "Traceback (most recent call last):\n  File \"a.py\", line 1\n";
    let no_memory = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n";
    let table = [
        (format!("{trace}{no_memory}"), "gpu-out-of-memory"),
        (
            format!("[rank1]: {no_memory}{trace}elastic.errors.ChildFailedError:\n===\n"),
            "gpu-out-of-memory",
        ),
        (
            format!("{no_memory}\nDuring handling of the above exception:\n{trace}KeyError: 1"),
            "gpu-out-of-memory",
        ),
        (format!("{no_memory}trying a smaller batch\n{trace}KeyError: 'loss'"), "failed"),
        (
            "RuntimeError: CUDA error: no kernel image is available for execution on the device\n\
             For debugging consider passing CUDA_LAUNCH_BLOCKING=1\n"
                .into(),
            "gpu-architecture",
        ),
        (
            format!(
                "UserWarning: The NVIDIA driver on your system is too old (found version 11040)\n{trace}RuntimeError: No CUDA GPUs are available"
            ),
            "driver-too-old",
        ),
        ("terminate called after throwing 'std::bad_alloc'".into(), "out-of-memory"),
        (format!("{trace}ModuleNotFoundError: No module named 'cv2'"), "missing-module"),
        (
            "Lmod has detected the following error: The following module(s) are unknown: \"x/1\""
                .into(),
            "missing-module",
        ),
        (
            "ImportError: libGL.so.1: cannot open shared object file: No such file".into(),
            "missing-library",
        ),
        (format!("{trace}KeyError: 1\nrm: cannot remove 'a': No such file or directory"), "failed"),
        ("sh: git: command not found\n1\n2\nthe score is too low".into(), "failed"),
        (
            format!("{trace}ImportError: No module named 'apex'\ntraining\n{trace}Diverged: nan"),
            "failed",
        ),
        (
            format!("{trace}ImportError: No module named 'apex'\n{}", "read sample 1\n".repeat(9)),
            "failed",
        ),
        (format!("0: cat\n{trace}FileNotFoundError: a\nreading\n{trace}KeyError: 1"), "failed"),
        (
            format!(
                "Exception in thread Thread-1:\n{trace}FileNotFoundError: a\nreading\n{trace}KeyError: 1"
            ),
            "failed",
        ),
        ("job.sh: line 1: .venv/bin/activate: No such file or directory".into(), "missing-file"),
        (
            format!("checkpoint dir: a\n{trace}json.decoder.JSONDecodeError: Expecting value"),
            "failed",
        ),
        (format!("{trace}KeyError: 'missing column: license'"), "failed"),
        ("error: sample42.bam: not found".into(), "failed"),
        (format!("{no_memory}1\n2\n3\n4\n5\n6\nloss is NaN"), "failed"),
        (
            "No module named 'flash_attn'\nRuntimeError: CUDA error: device-side assert".into(),
            "device-assert",
        ),
        (
            format!(
                "ModuleNotFoundError: No module named 'a'\nDuring handling of it\n{trace}KeyError: 1"
            ),
            "failed",
        ),
        ("sh: git: command not found\n1\n2\n3\nassertion failed".into(), "failed"),
        ("RuntimeError: CUDA out of memory\nevaluating\naccuracy below threshold".into(), "failed"),
        (format!("{no_memory}val_loss=0.7\ngiving up"), "failed"),
        (format!("{no_memory}saving the last loss\nexiting"), "gpu-out-of-memory"),
        ("ls: cannot access 'a': No such file or directory\nchecked".into(), "failed"),
        ("ls: cannot access 'a': No such file or directory".into(), "missing-file"),
        (format!("{no_memory}Best val loss: 0.43\nraise --grad-acc to 4"), "gpu-out-of-memory"),
        ("ls: cannot access 'a': No such file or directory\ngiving up".into(), "missing-file"),
        ("OSError: [Errno 122] Disk quota exceeded".into(), "quota-exceeded"),
    ];
    for (log, expected) in table {
        assert_eq!(diagnose(1, &log).code, expected, "{log}");
    }
}
