//! Lists the verbs in `labq --help` under headings by task. Clap itself has one heading for all.

use clap::Command;

/// The headings, each with its verbs.
pub const GROUPS: [(&str, &[&str]); 7] = [
    ("Run", &["run", "check", "scale", "cancel", "replay"]),
    ("Follow", &["status", "wait", "logs", "why", "top", "web", "forward"]),
    ("Results", &["results", "plot", "report", "diff", "accept", "fetch"]),
    ("Machines and data", &["hosts", "login", "shell", "data", "agent"]),
    ("Clean up", &["rm", "restore", "trash", "du", "gc"]),
    ("Set-up", &["init", "import", "notify", "schema", "build-for", "completions"]),
    ("Ludwig", &["ludwig", "ludwig-status"]),
];

/// Returns the top command, with help that lists its verbs by group.
pub fn group_verbs(command: Command) -> Command {
    let header = *command.get_styles().get_header();
    let literal = *command.get_styles().get_literal();
    let names = GROUPS.iter().flat_map(|(_, names)| *names);
    let width = names.map(|name| name.len()).max().unwrap_or(0);

    let mut sections = Vec::new();
    for (heading, names) in GROUPS {
        let mut section = format!("{header}{heading}:{header:#}");
        for name in names {
            let about = command.find_subcommand(name).and_then(Command::get_about);
            let about = about.map(ToString::to_string).unwrap_or_default();
            section += &format!("\n  {literal}{name:width$}{literal:#}  {about}");
        }
        sections.push(section);
    }
    // The list goes in as `before_help`, which clap wraps to the terminal, unlike a template.
    let template = format!(
        "{{about-with-newline}}\n{{usage-heading}} {{usage}}\n\n\
         {{before-help}}{header}Options:{header:#}\n{{options}}{{after-help}}"
    );
    command.before_help(sections.join("\n\n")).help_template(template)
}
