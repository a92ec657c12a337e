//! How logs and causes name a run's nodes, and what a node's output says about its failure.

/// Parts of the errors with which a program ends because it has lost a peer.
const LOST_PEER: [&str; 9] = [
    "Connection closed",
    "Connection reset",
    "Connection refused",
    "Broken pipe",
    "remote process exited",
    "ncclRemoteError",
    "DistNetworkError",
    "RendezvousConnectionError",
    "collective operation timeout",
];

/// One of a run's nodes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Node {
    pub rank: u32,
    pub name: String,
}

impl Node {
    /// Returns the text that stands before each of the node's lines in the log.
    pub fn label(&self) -> String {
        format!("[node {}: {}] ", self.rank, self.name)
    }

    /// Returns a cause that names this node.
    pub fn blame(&self, cause: &str) -> String {
        format!("on node {} ({}): {cause}", self.rank, self.name)
    }

    /// Returns the node that a cause names, and the rest of the cause.
    pub fn blamed_in(cause: &str) -> Option<(Self, &str)> {
        let (node, rest) = cause.strip_prefix("on node ")?.split_once("): ")?;
        let (rank, name) = node.split_once(" (")?;
        Some((Self { rank: rank.parse().ok()?, name: name.to_owned() }, rest))
    }

    /// Returns the node's own lines of a log, without their labels.
    pub fn lines_in(&self, log: &str) -> String {
        let label = self.label();
        log.split_inclusive(['\n', '\r']).filter_map(|line| line.strip_prefix(&label)).collect()
    }
}

/// Returns a line of a log as its program printed it.
pub fn without_label(line: &[u8]) -> &[u8] {
    let Some(rest) = line.strip_prefix(b"[node ") else { return line };
    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let Some(rest) = rest[digits..].strip_prefix(b": ") else { return line };
    let name = rest.iter().take_while(|byte| !b"] ".contains(byte)).count();
    rest[name..].strip_prefix(b"] ").unwrap_or(line)
}

/// Returns a node's output up to the error that ended it. `torchrun` and torch's other processes
/// print much more after that.
pub fn up_to_error(output: &str) -> &str {
    if !output.contains("ChildFailedError") && !output.contains("[rank") {
        return output;
    }
    let (mut end, mut errors, mut report) = (0, Vec::new(), None);
    // Once a process has joined its peers, torch puts its rank before an error that ends it.
    let has_ranks = output.lines().any(|line| line.starts_with("[rank") && is_exception(line));
    let mut follows_frame = false;
    for line in output.split_inclusive('\n') {
        end += line.len();
        let is_fatal = if has_ranks { line.starts_with("[rank") } else { follows_frame };
        if is_fatal && is_exception(line) && !line.contains("ChildFailedError") {
            errors.push(&output[..end]);
        } else if line.contains("failed (exitcode: -") {
            // A process that was killed by a signal has printed no error.
            report = Some(&output[..end]);
        }
        follows_frame = line.starts_with("  ");
    }
    let own = errors.iter().copied().rfind(|output| !ends_with_lost_peer(output));
    own.or(report).or(errors.last().copied()).unwrap_or(output)
}

/// Returns whether a node's last line only says that another node has gone.
pub fn ends_with_lost_peer(output: &str) -> bool {
    let last = output.trim_end().rsplit(['\n', '\r']).next().unwrap_or_default();
    LOST_PEER.iter().any(|words| last.contains(words))
}

/// Returns whether the line ends a Python traceback, even behind torch's `[rank0]: `.
fn is_exception(line: &str) -> bool {
    let behind_rank = line.strip_prefix("[rank").and_then(|rest| rest.split_once("]: "));
    let line = behind_rank.map_or(line, |(_, rest)| rest);
    let name = line.split(':').next().unwrap_or(line).trim_end();
    !name.contains(' ') && (name.ends_with("Error") || name.ends_with("Exception"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_and_causes_are_read_back() {
        let node = Node { rank: 11, name: "gpu-q-3".into() };
        assert_eq!(Node::blamed_in(&node.blame("a (b): c")), Some((node.clone(), "a (b): c")));
        let log = format!("[node 1: x] no\n{0}10%\r{0}  end\n", node.label());
        assert_eq!(node.lines_in(&log), "10%\r  end\n");
        assert_eq!(without_label(b"[node 1: x] loss [1] 2"), b"loss [1] 2");
        assert_eq!(without_label(b"[node 1: is up] 2"), b"[node 1: is up] 2");
    }

    #[test]
    fn a_programs_own_error_counts_before_those_that_follow_from_it() {
        let own = "[rank2]: ValueError: bad batch\n";
        let lost = "[rank3]: RuntimeError: Connection closed by peer\n";
        let launcher = "torch.distributed.errors.ChildFailedError: \n=====\n";
        assert_eq!(up_to_error(&[own, lost, launcher].concat()), own);
        let handled = "FileNotFoundError: no cache (going on)\n";
        assert!(ends_with_lost_peer(up_to_error(&[handled, lost, launcher].concat())));
        let killed = "E1231 api.py:874] failed (exitcode: -9) local_rank: 0 (pid: 7)\n";
        assert!(up_to_error(&[handled, killed, launcher].concat()).ends_with(killed));
    }
}
