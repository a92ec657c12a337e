//! Parses the words of a command, with their quotations and the scripts inside them.

use super::{Parser, Substitution, ends_word};

impl<'a> Parser<'a> {
    /// Takes the next word, which is empty before an operator. Adds its scripts to `substitutions`.
    pub(super) fn word(&mut self, substitutions: &mut Vec<Substitution<'a>>) -> Option<&'a str> {
        let start = self.at;
        while let Some(next) = self.rest().chars().next() {
            let so_far = &self.text[start..self.at];
            if self.take("<(") || self.take(">(") {
                self.substitution(next == '<', substitutions)?;
            } else if so_far.ends_with(['=', '?', '*', '+', '@', '!']) && self.take("(") {
                // The parenthesis opens an array, or an extended pattern.
                self.skip_lines();
                while !self.take(")") {
                    if self.nested(|parser| parser.word(substitutions))?.is_empty() {
                        self.advance()?;
                    }
                    self.skip_lines();
                }
            } else if ends_word(next) {
                break;
            } else {
                self.unquoted_part(substitutions)?;
            }
        }
        Some(&self.text[start..self.at])
    }

    /// Takes one character, or the whole of the quotation or expansion that it begins.
    fn unquoted_part(&mut self, substitutions: &mut Vec<Substitution<'a>>) -> Option<()> {
        if self.take("'") {
            self.at += self.rest().find('\'')? + 1;
        } else if self.take("$'") {
            while !self.take("'") {
                self.take("\\");
                self.advance()?;
            }
        } else if self.take("\"") {
            while !self.take("\"") {
                self.quoted_part(substitutions)?;
            }
        } else {
            self.quoted_part(substitutions)?;
        }
        Some(())
    }

    /// Takes one character, or the whole of the expansion that it begins, inside double quotes.
    fn quoted_part(&mut self, substitutions: &mut Vec<Substitution<'a>>) -> Option<()> {
        if self.take("$((") {
            self.arithmetic()?;
        } else if self.take("$(") {
            self.substitution(false, substitutions)?;
        } else if self.take("${") {
            while !self.take("}") {
                self.nested(|parser| parser.unquoted_part(substitutions))?;
            }
        } else if self.take("`") {
            self.backticks(substitutions)?;
        } else if !self.take("$$") {
            self.take("\\");
            self.advance()?;
        }
        Some(())
    }

    fn substitution(
        &mut self,
        is_piped: bool,
        substitutions: &mut Vec<Substitution<'a>>,
    ) -> Option<()> {
        let outer = std::mem::take(&mut self.here_documents);
        substitutions.push(Substitution { list: self.list()?, is_piped });
        self.here_documents = outer;
        self.expect(")")
    }

    fn backticks(&mut self, substitutions: &mut Vec<Substitution<'a>>) -> Option<()> {
        let start = self.at;
        while !self.rest().starts_with('`') {
            self.take("\\");
            self.advance()?;
        }
        let text = &self.text[..self.at];
        // Backslashes have rules of their own here, so such a script is left as it is.
        if !text[start..].contains('\\') {
            let inner = Parser { text, at: start, depth: self.depth, here_documents: Vec::new() };
            substitutions.push(Substitution { list: inner.parse_to_end()?, is_piped: false });
        }
        self.expect("`")
    }

    /// Takes the rest of `(( … ))`.
    pub(super) fn arithmetic(&mut self) -> Option<()> {
        let mut open = 0_usize;
        while open > 0 || !self.take("))") {
            match self.advance()? {
                '(' => open += 1,
                ')' => open = open.checked_sub(1)?,
                _ => {}
            }
        }
        Some(())
    }
}
