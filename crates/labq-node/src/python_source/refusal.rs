//! Says how to turn off an option that is true by default.

use std::path::Path;

use labq_core::UserError;
use labq_core::text::printable;

use super::switches::{TrueDefault, TurnOff};

impl TrueDefault<'_> {
    /// Refuses `false` for the parameter `name`. A file in the project `root` is named from there.
    pub fn refusal(self, name: &str, root: &Path) -> UserError {
        let default = if self.turn_off == TurnOff::Unknown { "computed" } else { "true" };
        let file = printable(&self.file.strip_prefix(root).unwrap_or(self.file).to_string_lossy());
        UserError::new(
            format!("{name}=false passes no option, and in {file} its default is {default}"),
            next_step(name, self.turn_off),
        )
    }
}

fn next_step(name: &str, turn_off: TurnOff) -> String {
    match turn_off {
        TurnOff::Flag(flag) => {
            format!("vary the option that turns it off instead, as in -p {flag}=true,false")
        }
        TurnOff::Word => format!("pass the word itself, with --{name} {{{name}}}"),
        TurnOff::Itself => format!(
            "--{name} turns it off, so true and false would be swapped; name that flag --no-{name} \
             in the program, and vary it with -p no-{name}=true,false"
        ),
        TurnOff::Unknown => format!(
            "if it comes out false, write {name}=None, which means the default; otherwise vary the \
             option that turns it off"
        ),
        TurnOff::Never => format!(
            "no option of the program turns it off; declare --{name} with \
             action=argparse.BooleanOptionalAction, and use -p no-{name}=true,false"
        ),
    }
}
