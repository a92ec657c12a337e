//! Shell commands and batch scripts. None of them is ever run here.

use std::path::Path;
use std::sync::LazyLock;

use labq_advice::sbatch::{Script, ScriptContext, import};
use labq_advice::sites;
use labq_core::config::SiteProfile;
use labq_core::provenance::JobText;
use labq_core::slurm::ClusterConfig;
use labq_core::template::{self, Token};
use labq_core::{shell, text};

use crate::{accepted, parts};

pub fn command(command: &str) -> bool {
    const VALUE: &str = "a 'b' \"c\" $(d) `e` \\ *\n";
    let is_known = |name: &str| name == "v";
    let pieces = template::split(command, is_known);
    let places = pieces.iter().filter(|piece| matches!(piece, Token::Placeholder(_))).count();
    assert_eq!(template::fill(command, |_| None), command);
    let words = template::fill_words(command, |name| is_known(name).then(|| vec!["a".into(); 2]));
    assert_eq!(words.len(), places + 1);

    if let Some(words) = shell::plain_words(command, is_known) {
        let is_syntax = |c: char| c.is_whitespace() || "'\"`$\\;&|<>()*?[#~!".contains(c);
        assert!(!words.concat().contains(is_syntax), "{words:?}");
    }
    let compile = |value: &str| {
        accepted(shell::compile(command, |name| is_known(name).then(|| vec![value.to_owned()])))
    };
    let number = compile("7").unwrap();
    assert_eq!(number.variables.len(), places);
    let Some(script) = compile(VALUE) else { return false };
    // So nothing of the value is in it.
    assert_eq!(script.text, number.text);
    assert!(script.variables.iter().all(|(_, value)| value == VALUE));
    true
}

/// Takes a command and a program. They are accepted if they keep a cache at `data/f.npy`.
pub fn job_text(text: &str) -> bool {
    let [command, program] = parts(text);
    let job = JobText::reached_from(command.into(), vec!["a.py".into()], |_| Some(program.into()));
    let (reused, cache) = (job.reused(), Path::new("data/f.npy"));
    job.references().add_command(command);
    job.reads();
    job.alterations().evidence_on(cache, cache);
    assert_eq!(reused.may_make(cache, cache), job.use_that_makes(cache, cache).is_some());
    reused.may_make(cache, cache)
}

pub fn batch_script(bytes: &[u8]) -> bool {
    static SITE: LazyLock<SiteProfile> = LazyLock::new(|| {
        sites::profile(&ClusterConfig { site: Some("narval".into()), ..ClusterConfig::default() })
            .unwrap()
    });
    let setting =
        ScriptContext { site: Some(&SITE), is_folder: &|_| false, ..ScriptContext::default() };
    let script = Script::new(bytes.to_vec());
    for finding in script.check(setting) {
        let edits = finding.edits.iter().map(|edit| &edit.span);
        let is_inside =
            edits.chain(&finding.span).all(|at| script.text().get(at.clone()).is_some());
        assert!(is_inside, "{finding:?}");
        assert!(
            !(finding.message.clone() + &finding.fix).contains(char::is_control),
            "{finding:?}"
        );
    }
    let (fixed, _) = script.fixed(setting);
    let (again, answered) = fixed.fixed(setting);
    assert!(again == fixed && answered.is_empty(), "{}", text::printable(fixed.text()));

    let spellings = ["/home/me/project".to_owned()];
    let place = import::ScriptLocation { script: "job.sh", folder: "", spellings: &spellings };
    let imported = import::job(&script, place, &import::NoFiles, ScriptContext::default(), None);
    accepted(imported).is_some_and(|job| {
        assert!(crate::saved::config(&job.toml), "{}", job.toml);
        true
    })
}
