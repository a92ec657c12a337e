//! Parses a shell script far enough to tell where each command begins and ends.

mod words;

use std::ops::Range;

/// Scripts that nest deeper are not parsed, so that none can overflow the stack.
const MAX_DEPTH: usize = 60;
/// The words that end a list of commands.
const CLOSERS: [&str; 8] = ["then", "elif", "else", "fi", "do", "done", "esac", "}"];
/// The redirections, each before any other that it starts with.
const REDIRECTIONS: [&str; 12] =
    ["<<<", "<<-", "&>>", "<<", ">>", "<&", ">&", "<>", ">|", "&>", "<", ">"];

/// A sequence of chains, such as a whole script or the body of a loop.
pub type List<'a> = Vec<Chain<'a>>;

/// Pipelines that are joined by `&&` and `||`.
pub struct Chain<'a> {
    pub pipelines: Vec<Pipeline<'a>>,
    /// The position of its `&`, if it runs in the background.
    pub ampersand: Option<usize>,
}

/// Commands that are joined by `|`.
pub struct Pipeline<'a> {
    /// Its range in the script, without a leading `!` or `time`.
    pub span: Range<usize>,
    pub stages: Vec<Command<'a>>,
    pub is_negated: bool,
    pub followed_by: Option<Operator>,
}

/// The `&&` or `||` between two pipelines.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    And,
    Or,
}

/// One stage of a pipeline.
pub struct Command<'a> {
    pub span: Range<usize>,
    pub kind: Kind<'a>,
    /// The scripts inside its words: `$(…)`, backticks, `<(…)` and `>(…)`.
    pub substitutions: Vec<Substitution<'a>>,
}

/// A script inside a word.
pub struct Substitution<'a> {
    pub list: List<'a>,
    /// Whether it is `<(…)`, whose reader may stop early.
    pub is_piped: bool,
}

/// The syntactic form of a command.
pub enum Kind<'a> {
    /// The words of a plain command as they are written, without its redirections.
    Simple(Vec<&'a str>),
    /// A test in `[[ … ]]`.
    Test,
    /// An expression in `(( … ))`.
    Arithmetic,
    Subshell(List<'a>),
    Compound(Compound<'a>),
    Function {
        name: &'a str,
        body: Box<Command<'a>>,
    },
}

/// A group in braces, an `if`, a `case` or a loop.
pub struct Compound<'a> {
    pub keyword: &'a str,
    pub conditions: Vec<List<'a>>,
    pub bodies: Vec<List<'a>>,
    /// Where its last keyword ends. Redirections may follow.
    pub end: usize,
}

/// Parses a script. Returns `None` if it is invalid, or uses syntax that is not known here.
pub fn parse(text: &str) -> Option<List<'_>> {
    Parser { text, at: 0, depth: 0, here_documents: Vec::new() }.parse_to_end()
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
    /// The delimiters of the here-documents that begin on the next line.
    here_documents: Vec<String>,
}

impl<'a> Parser<'a> {
    fn parse_to_end(mut self) -> Option<List<'a>> {
        let list = self.list()?;
        self.rest().is_empty().then_some(list)
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn advance(&mut self) -> Option<char> {
        let character = self.rest().chars().next()?;
        self.at += character.len_utf8();
        Some(character)
    }

    /// Advances over `token` if it comes next, and returns whether it did.
    fn take(&mut self, token: &str) -> bool {
        let is_next = self.rest().starts_with(token);
        if is_next {
            self.at += token.len();
        }
        is_next
    }

    fn expect(&mut self, token: &str) -> Option<()> {
        self.take(token).then_some(())
    }

    /// Returns the next word without taking it. The result is right only if the word has no quotes.
    fn peek_keyword(&self) -> &'a str {
        self.rest().split(ends_word).next().unwrap_or_default()
    }

    fn take_keyword(&mut self, keyword: &str) -> bool {
        self.peek_keyword() == keyword && self.take(keyword)
    }

    /// Passes over blanks and a comment, up to the end of the line.
    fn skip_blanks(&mut self) {
        while self.take(" ") || self.take("\t") || self.take("\\\n") {}
        if self.rest().starts_with('#') {
            self.at += self.rest().find('\n').unwrap_or(self.rest().len());
        }
    }

    /// Passes over blanks, line ends and the here-documents that follow them.
    fn skip_lines(&mut self) {
        self.skip_blanks();
        while self.take("\n") {
            for delimiter in std::mem::take(&mut self.here_documents) {
                for line in self.rest().split_inclusive('\n') {
                    self.at += line.len();
                    if line.trim_start_matches('\t').trim_end_matches('\n') == delimiter {
                        break;
                    }
                }
            }
            self.skip_blanks();
        }
    }

    /// Runs a parsing function one level deeper, or returns `None` at [`MAX_DEPTH`].
    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        if self.depth >= MAX_DEPTH {
            return None;
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    fn list(&mut self) -> Option<List<'a>> {
        let mut list = Vec::new();
        loop {
            self.skip_lines();
            let rest = self.rest();
            if rest.is_empty()
                || rest.starts_with([')', ';'])
                || CLOSERS.contains(&self.peek_keyword())
            {
                return Some(list);
            }
            list.push(self.chain()?);
        }
    }

    fn chain(&mut self) -> Option<Chain<'a>> {
        let mut pipelines = vec![self.pipeline()?];
        while pipelines.last()?.followed_by.is_some() {
            self.skip_lines();
            pipelines.push(self.pipeline()?);
        }
        let ampersand = if self.take("&") { Some(self.at) } else { None };
        if !self.rest().starts_with(";;") && !self.rest().starts_with(";&") {
            self.take(";");
        }
        Some(Chain { pipelines, ampersand })
    }

    fn pipeline(&mut self) -> Option<Pipeline<'a>> {
        let mut is_negated = false;
        loop {
            if self.take_keyword("!") {
                is_negated = true;
            } else if !self.take_keyword("time") && !self.take_keyword("-p") {
                break;
            }
            self.skip_blanks();
        }
        let mut stages = vec![self.nested(Self::command)?];
        while !self.rest().starts_with("||") && (self.take("|&") || self.take("|")) {
            self.skip_lines();
            stages.push(self.nested(Self::command)?);
        }
        let followed_by = if self.take("&&") {
            Some(Operator::And)
        } else if self.take("||") {
            Some(Operator::Or)
        } else {
            None
        };
        let span = stages.first()?.span.start..stages.last()?.span.end;
        Some(Pipeline { span, stages, is_negated, followed_by })
    }

    fn command(&mut self) -> Option<Command<'a>> {
        let start = self.at;
        let mut substitutions = Vec::new();
        if let Some(name) = self.take_function_head() {
            self.skip_lines();
            let body = Box::new(self.nested(Self::command)?);
            let span = start..body.span.end;
            return Some(Command { span, kind: Kind::Function { name, body }, substitutions });
        }
        let mut kind = self.command_kind(&mut substitutions)?;
        let mut end = self.at;
        loop {
            self.skip_blanks();
            if !self.take_redirection(&mut substitutions)? {
                let Kind::Simple(words) = &mut kind else { break };
                match self.word(&mut substitutions)? {
                    "" => break,
                    word => words.push(word),
                }
            }
            end = self.at;
        }
        (end > start).then_some(Command { span: start..end, kind, substitutions })
    }

    /// Takes the head of a function's definition, if one comes next.
    fn take_function_head(&mut self) -> Option<&'a str> {
        let start = self.at;
        let has_keyword = self.take_keyword("function");
        self.skip_blanks();
        let name = self.peek_keyword();
        self.at += name.len();
        self.skip_blanks();
        let has_parentheses = self.take("()") || self.take("( )");
        let is_name = !name.is_empty() && !name.contains(['=', '$', '"', '\'']);
        if is_name && (has_keyword || has_parentheses) {
            return Some(name);
        }
        self.at = start;
        None
    }

    /// Takes all of a compound command but its redirections, and nothing of a simple one.
    fn command_kind(&mut self, substitutions: &mut Vec<Substitution<'a>>) -> Option<Kind<'a>> {
        if self.take("((") {
            self.arithmetic()?;
            return Some(Kind::Arithmetic);
        } else if self.take("(") {
            let list = self.list()?;
            self.expect(")")?;
            return Some(Kind::Subshell(list));
        } else if self.take_keyword("[[") {
            while !self.take_keyword("]]") {
                if self.word(substitutions)?.is_empty() {
                    self.advance()?;
                }
            }
            return Some(Kind::Test);
        }
        match self.peek_keyword() {
            "{" | "if" | "while" | "until" | "for" | "select" | "case" => {
                self.compound(substitutions).map(Kind::Compound)
            }
            "coproc" => None,
            _ => Some(Kind::Simple(Vec::new())),
        }
    }

    fn compound(&mut self, substitutions: &mut Vec<Substitution<'a>>) -> Option<Compound<'a>> {
        let keyword = self.peek_keyword();
        let mut conditions = Vec::new();
        let mut bodies = Vec::new();
        self.at += keyword.len();
        let closer = match keyword {
            "{" => {
                bodies.push(self.list()?);
                "}"
            }
            "if" => {
                while conditions.is_empty() || self.take_keyword("elif") {
                    conditions.push(self.list()?);
                    self.expect("then")?;
                    bodies.push(self.list()?);
                }
                if self.take_keyword("else") {
                    bodies.push(self.list()?);
                }
                "fi"
            }
            "case" => {
                bodies = self.case_branches(substitutions)?;
                "esac"
            }
            _ => {
                if ["while", "until"].contains(&keyword) {
                    conditions.push(self.list()?);
                } else {
                    self.loop_words(substitutions)?;
                }
                self.expect("do")?;
                bodies.push(self.list()?);
                "done"
            }
        };
        self.expect(closer)?;
        Some(Compound { keyword, conditions, bodies, end: self.at })
    }

    /// Takes what stands between `for` and `do`.
    fn loop_words(&mut self, substitutions: &mut Vec<Substitution<'a>>) -> Option<()> {
        self.skip_blanks();
        if self.take("((") {
            self.arithmetic()?;
        } else {
            self.word(substitutions)?;
            self.skip_lines();
        }
        if self.take_keyword("in") {
            self.skip_blanks();
            while !self.word(substitutions)?.is_empty() {
                self.skip_blanks();
            }
        }
        self.skip_blanks();
        self.take(";");
        self.skip_lines();
        Some(())
    }

    /// Takes what stands between `case` and `esac`.
    fn case_branches(
        &mut self,
        substitutions: &mut Vec<Substitution<'a>>,
    ) -> Option<Vec<List<'a>>> {
        self.skip_blanks();
        self.word(substitutions)?;
        self.skip_lines();
        self.expect("in")?;
        self.skip_lines();
        let mut bodies = Vec::new();
        while self.peek_keyword() != "esac" {
            while !self.take(")") {
                if self.word(substitutions)?.is_empty() {
                    self.advance()?;
                }
            }
            bodies.push(self.list()?);
            for terminator in [";;&", ";;", ";&"] {
                if self.take(terminator) {
                    break;
                }
            }
            self.skip_lines();
        }
        Some(bodies)
    }

    /// Takes a redirection, and returns whether there was one. Returns `None` on a syntax error.
    fn take_redirection(&mut self, substitutions: &mut Vec<Substitution<'a>>) -> Option<bool> {
        let rest = self.rest().trim_start_matches(|digit: char| digit.is_ascii_digit());
        let Some(token) = REDIRECTIONS.iter().find(|token| rest.starts_with(**token)) else {
            return Some(false);
        };
        if rest.starts_with("<(") || rest.starts_with(">(") {
            return Some(false);
        }
        self.at = self.text.len() - rest.len() + token.len();
        self.skip_blanks();
        let target = self.word(substitutions)?;
        if ["<<", "<<-"].contains(token) {
            self.here_documents.push(target.replace(['\'', '"', '\\'], ""));
        }
        (!target.is_empty()).then_some(true)
    }
}

fn ends_word(character: char) -> bool {
    " \t\n;&|<>()".contains(character)
}
