//! Which values each option takes. Where its manual and sbatch disagree, this follows sbatch.

use std::iter::StepBy;
use std::ops::Range;

use labq_core::units::{Seconds, Size};

use super::release::Release;

/// Returns whether sbatch checks this option only after reading all options, so that a later repeat
/// hides a bad value.
pub fn only_last_counts(name: &str) -> bool {
    name.starts_with("gpus")
        || CLUSTER_DEFINED.contains(&name)
        || ["array", "gres", "dependency", "hint", "propagate"].contains(&name)
}

/// The options whose values a cluster defines. labq cannot know the valid names, only what no name
/// looks like.
const CLUSTER_DEFINED: [&str; 7] =
    ["account", "partition", "qos", "reservation", "constraint", "nodelist", "exclude"];

pub const MAIL_TYPES: [&str; 13] = [
    "NONE",
    "BEGIN",
    "END",
    "FAIL",
    "REQUEUE",
    "ALL",
    "INVALID_DEPEND",
    "STAGE_OUT",
    "TIME_LIMIT",
    "TIME_LIMIT_90",
    "TIME_LIMIT_80",
    "TIME_LIMIT_50",
    "ARRAY_TASKS",
];

pub fn is_mail_type(word: &str) -> bool {
    MAIL_TYPES.iter().any(|known| known.eq_ignore_ascii_case(word))
}

/// Returns what sbatch expects instead, if it would refuse the value.
pub fn expected_instead(name: &str, value: &str, release: Release) -> Option<&'static str> {
    let is_after_22_05 = release > Release(22, 5);
    let (is_valid, expected) = match name {
        "cpus-per-task" | "cpus-per-gpu" | "ntasks" | "ntasks-per-node" | "ntasks-per-core"
        | "ntasks-per-socket" | "ntasks-per-gpu" | "cores-per-socket" | "sockets-per-node"
        | "threads-per-core" | "mincpus" | "thread-spec" => {
            (number(value).is_some_and(|number| number > 0), "a whole number above 0")
        }
        "core-spec" => (value.is_empty() || number(value).is_some(), "a whole number"),
        "wait-all-nodes" => (value.is_empty() || matches!(number(value), Some(0 | 1)), "0 or 1"),
        "priority" => (!pattern!(r"^-0*[1-9]").is_match(value), "a number from 0 on, or TOP"),
        "switches" => (pattern!(r"^\+?0*[1-9][0-9]*(@|$)").is_match(value), "2, or 2@10:00"),
        "nodes" => (
            nodes(value).is_some()
                || (is_after_22_05 && pattern!(r"^[0-9]+[-,][-,:0-9]+$").is_match(value)),
            "a count like 2, or a range like 2-4",
        ),
        "time" | "time-min" | "delay-boot" => {
            (time(value).is_some(), "minutes, HOURS:MINUTES:SECONDS or DAYS-HOURS, like 2:30:00")
        }
        "mem" | "mem-per-cpu" | "mem-per-gpu" | "tmp" => {
            (memory(value).is_some(), "a whole number with K, M, G or T, like 1536M or 32G")
        }
        "array" => (array(value).is_some(), "indices like 0-9, 1,3,8 or 0-99:3%4"),
        "signal" => (is_signal(value, release), "a signal and seconds, like B:USR1@120"),
        "mail-type" => (value.split(',').any(is_mail_type), "some of BEGIN, END, FAIL and ALL"),
        "gres" => (value.split(',').all(|item| is_resource(item, release)), "gpu:2 or gpu:a100:2"),
        "gpus" | "gpus-per-node" | "gpus-per-task" | "gpus-per-socket" => (
            value.is_empty() || value.split(',').all(|item| gpus(item).is_some()),
            "a count, or a model and a count, like 2 or a100:2",
        ),
        "dependency" => (is_dependency(value), "afterok:JOBID, afterany:JOBID or singleton"),
        "begin" | "deadline" => {
            (is_date_or_time(value), "now+2hours, 16:00, tomorrow or 2030-01-20T12:00")
        }
        "partition" if value.is_empty() => (false, "the name of a partition"),
        _ if CLUSTER_DEFINED.contains(&name) => (
            !pattern!(r"^[-=]|[$<>\u{2010}-\u{2015}\u{2018}-\u{201f}\u{a0}]").is_match(value),
            "a name that your cluster knows",
        ),
        _ => check_keyword(name, value, release)?,
    };
    (!is_valid).then_some(expected)
}

/// For an option that takes keywords, returns whether the value is valid and what is expected.
fn check_keyword(name: &str, value: &str, release: Release) -> Option<(bool, &'static str)> {
    let is_after_22_05 = release > Release(22, 5);
    let (pattern, expected) = match name {
        "exclusive" if release >= Release(24, 5) && value.eq_ignore_ascii_case("topo") => {
            return None;
        }
        "exclusive" => (pattern!(r"(?i)^(|user|mcs|exclusive|oversubscribe)$"), "user or mcs"),
        "open-mode" => (pattern!(r"(?i)^[at]"), "append or truncate"),
        "kill-on-invalid-dep" => (pattern!(r"(?i)^(yes|no)$"), "yes or no"),
        "no-kill" => (pattern!(r"(?i)^(|set|off|no)$"), "off, or no value"),
        "get-user-env" => (pattern!(r"(?i)^[0-9]*([sl].*)?$"), "seconds, then S or L"),
        "hint" => (
            pattern!(r"(?i)^(((compute|memory)_bound|(no)?multithread)(,|$))+$"),
            "compute_bound, memory_bound, multithread or nomultithread",
        ),
        "gres-flags" if is_after_22_05 => (pattern!(r"(?i)binding|sharing"), "enforce-binding"),
        "gres-flags" => {
            (pattern!(r"(?i)^(enforce|disable)-binding$"), "enforce-binding or disable-binding")
        }
        "distribution" => (
            pattern!(
                r"(?ix)^( plane=0*[1-9][0-9]* | (no)?pack
                | ( block | cyclic | arbitrary | \* | :(block|f?cyclic|\*) )
                  ( :(block|f?cyclic|\*)? ){0,2} )( ,(no)?pack )?$"
            ),
            "block, cyclic, block:cyclic or plane=SIZE",
        ),
        "profile" => (pattern!(r"(?i)all|none|energy|task|lustre|network"), "all, none or task"),
        "propagate" => (
            pattern!(
                r"(?x)^( | ALL | NONE | ( (RLIMIT_)?
                (AS|CORE|CPU|DATA|FSIZE|MEMLOCK|NOFILE|NPROC|RSS|STACK) (,|$) )+ )$"
            ),
            "ALL, NONE, or limits like STACK,MEMLOCK",
        ),
        "mem-bind" => (
            pattern!(
                r"(?ix)^( ( q(uiet)? | v(erbose)? | no(ne)? | (no)?sort | p(refer)? | rank | local
                | (map|mask)_?mem[:=][0-9][0-9a-fx*,]* ) (,|$) )+$"
            ),
            "local, none or map_mem:LIST",
        ),
        // sbatch tells `closest` and `none` by their first letters.
        "gpu-bind" => (
            pattern!(r"(?i)^(verbose,)?([cn].*|(single|per_task|map_gpu|mask_gpu):[0-9].*)$"),
            "closest, none, single:COUNT or map_gpu:LIST",
        ),
        "gpu-freq" => (
            pattern!(r"^(((memory=)?(low|medium|high|highm1|[0-9]+)|verbose)(,|$))+$"),
            "low, medium, high or megahertz",
        ),
        "cpu-freq" => (
            pattern!(r"(?i)^([0-9]|lo|med|hi|co|onde|perf|pow|user|sche)"),
            "low, medium, high, kilohertz or a governor",
        ),
        "acctg-freq" => (
            pattern!(r"(?i)^(((task|energy|network|filesystem)=)?[0-9][^,]*(,|$))*$"),
            "seconds, like task=30",
        ),
        "extra-node-info" => {
            (pattern!(r"^([0-9*][-0-9*:kKmM]*)?$"), "SOCKETS:CORES:THREADS, like 2:8:1")
        }
        _ => return None,
    };
    Some((pattern.is_match(value), expected))
}

/// Parses a number as `strtol` does, with nothing left over.
pub fn number(text: &str) -> Option<u64> {
    text.trim_start().parse().ok()
}

/// Parses the value of `--nodes` as the least and the most nodes.
pub fn nodes(text: &str) -> Option<(u64, u64)> {
    let count = |text: &str| match text.strip_suffix(['k', 'K']) {
        Some(thousands) => number(thousands)?.checked_mul(1024),
        None => number(text),
    };
    let (least, most) = text.split_once('-').unwrap_or((text, text));
    let least = if text.starts_with('-') { 1 } else { count(least)? };
    let most = count(most)?;
    (least <= most || most == 0).then_some((least, most.max(least)))
}

/// Parses a time limit, rounded up to minutes. Having no limit gives an infinite time.
pub fn time(text: &str) -> Option<Seconds> {
    if pattern!(r"(?i)^(-1|infinite|unlimited)$").is_match(text) {
        return Some(Seconds(f64::INFINITY));
    }
    if !pattern!(r"^[0-9]+(-|(-[0-9]+)?(:[0-9]+){0,2})$").is_match(text) {
        return None;
    }
    let units: &[f64] = match (text.contains('-'), text.matches(':').count()) {
        (true, _) => &[86_400.0, 3600.0, 60.0, 1.0],
        (false, 2) => &[3600.0, 60.0, 1.0],
        (false, _) => &[60.0, 1.0],
    };
    let fields = text.split(['-', ':']).map(|field| field.parse().unwrap_or(0.0));
    let seconds: f64 = fields.zip(units).map(|(field, unit)| field * unit).sum();
    Some(Seconds(if seconds > 0.0 { (seconds / 60.0).ceil() * 60.0 } else { f64::INFINITY }))
}

/// Parses a size. A number without a unit is in megabytes.
pub fn memory(text: &str) -> Option<Size> {
    let [amount, unit] = pattern!(r"(?i)^ *\+?([0-9]+)((?:[KMGT]B?)?)$").groups(text)?;
    let shift = match unit.to_ascii_uppercase().trim_end_matches('B') {
        "K" => 10,
        "G" => 30,
        "T" => 40,
        _ => 20,
    };
    Some(Size(number(amount)?.saturating_mul(1 << shift)))
}

/// The highest array index that any cluster's `MaxArraySize` allows.
pub const HIGHEST_INDEX: u64 = 4_000_000;

/// Parses the indices of `--array`, ignoring the `%` that limits how many run at once.
pub fn array(text: &str) -> Option<Vec<StepBy<Range<u32>>>> {
    let range = |item: &str| {
        let item = item.strip_prefix('[').unwrap_or(item);
        let item = item.strip_suffix(']').unwrap_or(item);
        let (first, rest) = item.split_once('-').unwrap_or((item, item));
        let (last, step) = rest.split_once(':').unwrap_or((rest, "1"));
        let (first, last, step) = (number(first)?, number(last)?, number(step)?);
        (first <= last && last <= HIGHEST_INDEX && (1..=HIGHEST_INDEX).contains(&step))
            .then(|| (first as u32..last as u32 + 1).step_by(step as usize))
    };
    let indices = text.split('%').next().unwrap_or_default();
    indices.split(',').filter(|item| !item.is_empty()).map(range).collect()
}

fn is_signal(text: &str, release: Release) -> bool {
    let is_after_22_05 = release > Release(22, 5);
    let parts = pattern!(r"(?i)^(?:(?:B|R|BR|RB)?:)?(\w+) *((?:@\+?[0-9]*)?)$").groups(text);
    let Some([signal, lead]) = parts else { return false };
    let named = pattern!(
        r"(?ix)^(SIG)?( HUP | INT | QUIT | ABRT | KILL | ALRM | TERM | USR1 | USR2 | URG | CONT
        | STOP | TSTP | TTIN | TTOU | XCPU )$"
    );
    let rare = pattern!(r"(?i)^(SIG)?(CHLD|PIPE|WINCH|SEGV|IO|PWR|PROF|VTALRM|XFSZ)$");
    // sbatch keeps the low 16 bits of a number.
    let is_known = number(signal).is_some_and(|number| number as u16 != 0)
        || named.is_match(signal)
        || (is_after_22_05 && rare.is_match(signal));
    is_known && (lead.len() < 2 || number(&lead[1..]).is_some_and(|lead| lead <= 65_535))
}

/// Parses `2`, `a100` or `a100:2` as a model and a count. Models such as `2080ti` start with a
/// digit.
pub fn gpus(text: &str) -> Option<(Option<&str>, u64)> {
    let is_model = |model: &str| pattern!(r"^\w[-\w.+]*$").is_match(model);
    match text.split_once(':') {
        Some((model, count)) if is_model(model) => Some((Some(model), number(count)?)),
        Some(_) => None,
        None if text.parse::<f64>().is_ok() => Some((None, number(text)?)),
        None => is_model(text).then_some((Some(text), 1)),
    }
}

/// Returns what an item of `--gres` says of GPUs, if it is about them.
pub fn gpu_part(item: &str) -> Option<&str> {
    let item = ["gres:", "gres/"].iter().find_map(|mark| item.strip_prefix(mark)).unwrap_or(item);
    if item == "gpu" { Some("1") } else { item.strip_prefix("gpu:") }
}

fn is_resource(item: &str, release: Release) -> bool {
    let is_after_22_05 = release > Release(22, 5);
    match gpu_part(item) {
        _ if item.starts_with("gres/") && !is_after_22_05 => false,
        Some(part) => gpus(part).is_some(),
        None => {
            pattern!(r"^[A-Za-z][-\w./]*(:[-\w.+]+)*$").is_match(item)
                && !pattern!(r"(?i)^gpus?(:|$)").is_match(item)
        }
    }
}

fn is_dependency(text: &str) -> bool {
    let one = pattern!(
        r"(?ix)^( singleton | [0-9]+(_[0-9]+)?
        | (after(any|ok|notok|corr|burstbuffer)?|expand)
          (:0*[1-9][0-9]*(_([0-9]+|\*))?(\+[0-9]+)?)+ )$"
    );
    text.is_empty() || text.split([',', '?']).all(|part| one.is_match(part))
}

fn is_date_or_time(text: &str) -> bool {
    pattern!(
        r"(?ix)^( now ( \s*[-+][0-9]+ \s*((second|minute|hour|day|week)s?)? )?
        | ( [-T\s]* ( today | tomorrow | midnight | noon | elevenses | fika | teatime
          | [0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])
          | (0?[1-9]|1[0-2])[/.](0?[1-9]|[12][0-9]|3[01])([/.][0-9]{2})?
          | (0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])([0-9]{2})?
          | (0?[0-9]|1[0-2])(:[0-5][0-9]){1,2}\s*[ap]m
          | ([01]?[0-9]|2[0-3])(:[0-5][0-9]){1,2} ) ){1,2} )\s*$"
    )
    .is_match(text)
}
