//! Finds where a script asks whether a path is there, and what it runs in either case.

use std::ops::Range;

use super::syntax::{self, Chain, Command, Compound, Kind, Operator, Pipeline};

/// The options with which `test` asks whether a path is there.
const ASKING_OPTIONS: [&str; 5] = ["-d", "-e", "-f", "-r", "-s"];
/// The commands that end a script, a function or one round of a loop.
const LEAVING_COMMANDS: [&str; 3] = ["continue", "exit", "return"];
/// How many chains of a branch are looked at, so that the time grows only as the script does.
const LONGEST_BRANCH: usize = 30;
/// The most paths of one condition, and the most commands of one branch, that are kept.
const MOST_PATHS: usize = 8;
const MOST_COMMANDS: usize = 60;

/// A condition on some paths.
#[derive(Debug)]
pub struct PathTest<'a> {
    /// The condition as it is written.
    pub text: &'a str,
    pub paths: Vec<&'a str>,
    /// The plain commands that run only if the paths are there, as they are written.
    pub if_there: Vec<&'a str>,
    pub if_missing: Vec<&'a str>,
}

/// Returns the path tests of a script, or `None` if it cannot be parsed.
pub fn path_tests(script: &str) -> Option<Vec<PathTest<'_>>> {
    let mut finder = Finder { script, found: Vec::new() };
    finder.search_list(&syntax::parse(script)?);
    Some(finder.found)
}

/// The question that one pipeline asks about some paths.
struct Question<'a> {
    span: Range<usize>,
    paths: Vec<&'a str>,
    succeeds_if_there: bool,
}

struct Finder<'a> {
    script: &'a str,
    found: Vec<PathTest<'a>>,
}

impl<'a> Finder<'a> {
    fn search_list(&mut self, list: &[Chain<'a>]) {
        for (position, chain) in list.iter().enumerate() {
            let rest = &list[position + 1..];
            self.search_chain(chain, rest);
            for command in chain.pipelines.iter().flat_map(|it| &it.stages) {
                self.search_command(command, rest);
            }
        }
    }

    /// Looks for a test as in `[ -d x ] || prepare`.
    fn search_chain(&mut self, chain: &Chain<'a>, rest: &[Chain<'a>]) {
        let Some(question) = self.question_in(&chain.pipelines) else { return };
        let run_after = |mut has_succeeded: bool| {
            let mut commands = Vec::new();
            let pairs = chain.pipelines.iter().zip(&chain.pipelines[1..]);
            for (before, next) in pairs.filter(|(_, next)| next.span.start > question.span.end) {
                let runs = has_succeeded == (before.followed_by == Some(Operator::And));
                if runs && !next.stages.iter().any(is_test) {
                    next.stages.iter().for_each(|it| self.add_commands(it, &mut commands));
                    has_succeeded = true;
                }
            }
            commands
        };
        let branches = (run_after(true), run_after(false));
        self.add_test(question, branches, rest);
    }

    fn search_command(&mut self, command: &Command<'a>, rest: &[Chain<'a>]) {
        match &command.kind {
            Kind::Subshell(list) => self.search_list(list),
            Kind::Function { body, .. } => self.search_command(body, &[]),
            Kind::Compound(compound) => {
                if compound.keyword == "if" {
                    self.search_if(compound, rest);
                }
                compound.bodies.iter().for_each(|body| self.search_list(body));
            }
            Kind::Simple(_) | Kind::Test | Kind::Arithmetic => {}
        }
    }

    fn search_if(&mut self, compound: &Compound<'a>, rest: &[Chain<'a>]) {
        for (position, condition) in compound.conditions.iter().enumerate() {
            let last = condition.last();
            let Some(question) = last.and_then(|it| self.question_in(&it.pipelines)) else {
                continue;
            };
            let mut bodies = compound.bodies[position..].iter().map(|it| self.commands_in(it));
            let on_success = bodies.next().unwrap_or_default();
            let on_failure = bodies.take(LONGEST_BRANCH).flatten().collect();
            self.add_test(question, (on_success, on_failure), rest);
        }
    }

    /// If one branch leaves, the `rest` of the list belongs to the other.
    fn add_test(
        &mut self,
        question: Question<'a>,
        (mut on_success, mut on_failure): (Vec<&'a str>, Vec<&'a str>),
        rest: &[Chain<'a>],
    ) {
        if leaves(&on_success) {
            on_failure.extend(self.commands_in(rest));
        } else if leaves(&on_failure) {
            on_success.extend(self.commands_in(rest));
        }
        let Question { span, mut paths, succeeds_if_there } = question;
        paths.truncate(MOST_PATHS);
        on_success.truncate(MOST_COMMANDS);
        on_failure.truncate(MOST_COMMANDS);
        let (if_there, if_missing) =
            if succeeds_if_there { (on_success, on_failure) } else { (on_failure, on_success) };
        self.found.push(PathTest { text: &self.script[span], paths, if_there, if_missing });
    }

    /// Joins the questions of some pipelines. The last one tells what success means.
    fn question_in(&self, pipelines: &[Pipeline<'a>]) -> Option<Question<'a>> {
        pipelines.iter().filter_map(|it| self.question_of(it)).reduce(|mut all, next| {
            all.span.end = next.span.end;
            all.paths.extend(next.paths);
            Question { succeeds_if_there: next.succeeds_if_there, ..all }
        })
    }

    fn question_of(&self, pipeline: &Pipeline<'a>) -> Option<Question<'a>> {
        let command = pipeline.stages.first()?;
        let words = match &command.kind {
            Kind::Simple(words) => words.clone(),
            Kind::Test => self.script[command.span.clone()].split_whitespace().collect(),
            _ => return None,
        };
        let (mut paths, mut is_negated) = (listed_paths(command), false);
        if is_test(command) {
            // `[ -z "$(ls x)" ]` succeeds if nothing is listed.
            paths = command.substitutions.iter().flat_map(|it| listed_by_first(&it.list)).collect();
            is_negated = words.contains(&"-z");
            for three in words.windows(3).filter(|it| ASKING_OPTIONS.contains(&it[1])) {
                paths.push(three[2]);
                is_negated = three[0] == "!";
            }
        }
        let succeeds_if_there = is_negated == pipeline.is_negated;
        let question = Question { span: pipeline.span.clone(), paths, succeeds_if_there };
        Some(question).filter(|it| !it.paths.is_empty())
    }

    fn commands_in(&self, list: &[Chain<'a>]) -> Vec<&'a str> {
        let mut commands = Vec::new();
        for pipeline in list.iter().take(LONGEST_BRANCH).flat_map(|it| &it.pipelines) {
            pipeline.stages.iter().for_each(|it| self.add_commands(it, &mut commands));
        }
        commands
    }

    fn add_commands(&self, command: &Command<'a>, commands: &mut Vec<&'a str>) {
        match &command.kind {
            Kind::Simple(_) if !is_test(command) => {
                commands.push(&self.script[command.span.clone()]);
            }
            Kind::Subshell(list) => commands.extend(self.commands_in(list)),
            Kind::Compound(compound) => {
                commands.extend(compound.bodies.iter().flat_map(|it| self.commands_in(it)));
            }
            _ => {}
        }
    }
}

fn is_test(command: &Command<'_>) -> bool {
    match &command.kind {
        Kind::Simple(words) => matches!(words.first(), Some(&("[" | "test"))),
        kind => matches!(kind, Kind::Test),
    }
}

/// Returns the paths that a command lists, if it is `ls`.
fn listed_paths<'a>(command: &Command<'a>) -> Vec<&'a str> {
    match &command.kind {
        Kind::Simple(words) if words.first() == Some(&"ls") => {
            words[1..].iter().copied().filter(|word| !word.starts_with('-')).collect()
        }
        _ => Vec::new(),
    }
}

fn listed_by_first<'a>(list: &[Chain<'a>]) -> Vec<&'a str> {
    let first = list.first().and_then(|chain| chain.pipelines.first()?.stages.first());
    first.map(listed_paths).unwrap_or_default()
}

fn leaves(commands: &[&str]) -> bool {
    let program = commands.last().and_then(|it| it.split_whitespace().next());
    program.is_some_and(|it| LEAVING_COMMANDS.contains(&it))
}

#[test]
fn each_branch_is_found_however_the_test_is_written() {
    for (script, expected) in [
        ("[ -d x ] || make x", "x: - / make x"),
        ("test ! -f x && make >x; train", "x: - / make >x"),
        ("[ -f x ] && [ -f y ] && use || { a; b; }", "x y: use / a,b"),
        ("[[ -s x ]] && exit 0\nmake", "x: exit 0 / make"),
        ("if [ $s -le 1 ] && ! [ -e x ]; then a; elif b; then c; else d; fi", "x: c,d / a"),
        ("f() { for i in 1; do if [ -f $i ]; then continue; fi; a; done; }", "$i: continue / a"),
        ("if [ -z \"$(ls -A x)\" ]; then a; fi", "x: - / a"),
        ("ls x/*.pt >/dev/null || a", "x/*.pt: - / a"),
    ] {
        let show = |it: &[&str]| if it.is_empty() { "-".to_owned() } else { it.join(",") };
        let [test] = &path_tests(script).unwrap()[..] else { panic!("{script}") };
        let (there, missing) = (show(&test.if_there), show(&test.if_missing));
        assert_eq!(format!("{}: {there} / {missing}", test.paths.join(" ")), expected);
    }
}
