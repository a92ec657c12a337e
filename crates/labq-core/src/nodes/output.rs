//! How logs and causes name a run's nodes.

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
}
