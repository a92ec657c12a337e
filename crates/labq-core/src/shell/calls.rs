//! Lists the plain commands of a script.

use super::syntax::{self, Command, Kind, List, Operator};

/// One plain command.
#[derive(Debug)]
pub struct Call<'a> {
    /// Its words as they are written, with any assignments before the program.
    pub words: Vec<&'a str>,
    /// Whether it lies in a branch of `if` or `case`, or after `||`.
    pub is_conditional: bool,
}

/// Returns the calls in the order of the text, or `None` if the script cannot be parsed.
pub fn calls(script: &str) -> Option<Vec<Call<'_>>> {
    let mut found = Vec::new();
    add_list(&syntax::parse(script)?, false, &mut found);
    Some(found)
}

fn add_list<'a>(list: &List<'a>, is_conditional: bool, found: &mut Vec<Call<'a>>) {
    for chain in list {
        let mut is_fallback = false;
        for pipeline in &chain.pipelines {
            for command in &pipeline.stages {
                add_command(command, is_conditional || is_fallback, found);
            }
            is_fallback |= pipeline.followed_by == Some(Operator::Or);
        }
    }
}

fn add_command<'a>(command: &Command<'a>, is_conditional: bool, found: &mut Vec<Call<'a>>) {
    for substitution in &command.substitutions {
        add_list(&substitution.list, is_conditional, found);
    }
    match &command.kind {
        Kind::Simple(words) => found.push(Call { words: words.clone(), is_conditional }),
        Kind::Subshell(list) => add_list(list, is_conditional, found),
        Kind::Function { body, .. } => add_command(body, is_conditional, found),
        Kind::Compound(compound) => {
            for condition in &compound.conditions {
                add_list(condition, is_conditional, found);
            }
            let has_branches = ["if", "case"].contains(&compound.keyword);
            for body in &compound.bodies {
                add_list(body, is_conditional || has_branches, found);
            }
        }
        Kind::Test | Kind::Arithmetic => {}
    }
}
