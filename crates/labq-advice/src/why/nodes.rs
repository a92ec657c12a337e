//! Judges an attempt by the samples of all of its nodes.

use labq_core::text::first_few;

use super::{AttemptFacts, Cause};

/// The codes of the causes that advise asking for less. Each node gets the same, so such advice must
/// suit the node that needs most.
const UNUSED: [&str; 2] = ["cores-unused", "memory-unused"];

/// Returns the causes of an attempt whose nodes have these facts, in the order of their ranks. A
/// cause that only some nodes have names those.
pub fn causes(nodes: &[AttemptFacts<'_>]) -> Vec<Cause> {
    let by_node: Vec<Vec<Cause>> = nodes.iter().map(AttemptFacts::causes).collect();
    let mut all: Vec<Cause> = Vec::new();
    for cause in by_node.iter().flatten() {
        if all.iter().any(|known| known.code == cause.code) {
            continue;
        }
        let of_node = |rank: usize| by_node[rank].iter().find(|it| it.code == cause.code);
        let ranks: Vec<usize> = (0..nodes.len()).filter(|&rank| of_node(rank).is_some()).collect();
        match (ranks.len() == nodes.len(), UNUSED.contains(&cause.code)) {
            (true, true) => {
                let neediest = ranks.into_iter().max_by_key(|&rank| need(&nodes[rank], cause.code));
                all.extend(neediest.and_then(of_node).cloned());
            }
            (true, false) => all.push(cause.clone()),
            (false, true) => {}
            (false, false) => {
                let evidence = format!("on {}, {}", named(&ranks), cause.evidence);
                all.push(Cause { evidence, ..cause.clone() });
            }
        }
    }
    all
}

/// Names nodes by their ranks, as in `node 1` or `nodes 0, 2`.
pub fn named(ranks: &[usize]) -> String {
    format!("{} {}", if ranks.len() == 1 { "node" } else { "nodes" }, first_few(ranks, 5))
}

/// Returns the most that a node has needed of what this cause is about.
fn need(node: &AttemptFacts<'_>, code: &str) -> u64 {
    let history = node.usage.iter().flat_map(|usage| &usage.history);
    let is_memory = code == "memory-unused";
    let needs =
        history.map(|it| if is_memory { it.memory.0 } else { it.cores_wanted().round() as u64 });
    needs.max().unwrap_or(0)
}
