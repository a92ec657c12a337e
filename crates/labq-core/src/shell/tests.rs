use proptest::prelude::*;

use super::*;
use crate::text::single_quoted;

fn output(shell: &str, command: &str, value: &str) -> String {
    let script = compile(command, |name| (name == "v").then(|| vec![value.to_owned()])).unwrap();
    let mut process = std::process::Command::new(shell);
    let output = process.arg("-c").arg(&script.text).envs(script.variables).output().unwrap();
    assert!(output.status.success(), "{}: {output:?}", script.text);
    String::from_utf8(output.stdout).unwrap()
}

/// Shell words that each expand to `<{v}>`.
const WORDS: [&str; 8] = [
    r"\<{v}\>",
    "'<{v}>'",
    "'<'{v}'>'",
    r#""<{v}>""#,
    r#""$(sh -c ':')<{v}>""#,
    r#""`:`<{v}>""#,
    r#""${unset:-<{v}>}""#,
    r#"${unset:-"<{v}>"}"#,
];

/// Returns commands that wrap `command` in various ways, and each print what it prints.
fn around(command: &str) -> Vec<String> {
    let escaped = |signs: &str| -> String {
        command
            .chars()
            .flat_map(|c| signs.contains(c).then_some('\\').into_iter().chain([c]))
            .collect()
    };
    let end = format!("END{}", command.len());
    let in_double = escaped("\\\"$`");
    let mut all = vec![
        format!("printf %s \"$( {command})\""),
        format!("x=$( {command}); printf %s \"$x\""),
        format!("( {command}) | cat"),
        format!("f() {{ {command}; }}; f"),
        format!("case a in b) ;; a) {command};; esac"),
        format!("# it's {{v}}\n{command}"),
        format!("cat <<-{end} >/dev/null\nit's {{v}}\n\t{end}\n{command}"),
        format!("printf %s \"$(cat <<{end}\n$( {command})\n{end}\n)\""),
        format!("sh -c {}", single_quoted(command)),
        format!("bash -e -c \"{in_double}\""),
        format!("dash -c \"cd $(echo .); {in_double}\""),
    ];
    // Backticks have rules of their own for backslashes.
    if !command.contains(['\\', '`']) {
        all.push(format!("x=`{command}`; printf %s \"$x\""));
    }
    all
}

fn assert_arrives(command: &str, value: &str) {
    for shell in ["dash", "bash"] {
        assert_eq!(output(shell, command, value), format!("<{value}>"), "{shell}: {command}");
    }
}

fn commands() -> impl Strategy<Value = String> {
    let ways = prop::collection::vec(any::<prop::sample::Index>(), 0..4);
    (prop::sample::select(&WORDS[..]), ways).prop_map(|(word, ways)| {
        let wrap = |command: String, way: &prop::sample::Index| way.get(&around(&command)).clone();
        ways.iter().fold(format!("printf %s {word}"), wrap)
    })
}

proptest! {
    #![proptest_config(crate::samples::seeded())]

    #[test]
    fn real_shells_get_a_value_byte_for_byte_however_deep_it_stands(
        command in commands(),
        value in r#"(\$\(exit 1\)|\{v\}|[ -~]|[ \n\r\t\x01\x7Fé'"`$\\*]){0,16}"#,
    ) {
        // Bash may evaluate a subscript, and so such a value is refused.
        prop_assume!(!could_be_evaluated(&value, &command));
        assert_arrives(&command, &value);
    }

    #[test]
    fn a_quoted_word_is_that_word_to_real_shells(value in r#"([^\x00]|['\\\n$]){0,16}"#) {
        for shell in ["dash", "bash"] {
            let script = format!("printf '<%s>' {}", single_quoted(&value));
            let output = std::process::Command::new(shell).args(["-c", &script]).output().unwrap();
            prop_assert_eq!(output.stdout, format!("<{value}>").into_bytes());
        }
    }
}

#[test]
fn what_comes_before_a_placeholder_does_not_hide_how_it_is_quoted() {
    for command in [
        r#"sh -c "cd $(pwd) && printf %s '<{v}>'""#,
        r#"printf %s "$(sh -c ':')<{v}>""#,
        r#"x=`sh -c 'printf %s "<{v}>"'`; printf %s "$x""#,
        r#"printf %s "$(case a in a) printf %s '<{v}>';; esac)""#,
        "# {v}\nsh -c 'printf %s \"<{v}>\"'",
        "printf %s \"$(cat <<END\n<{v}>\nEND\n)\"",
        "printf %s \"$(cat <<END\n$(printf %s \\<{v}\\>)\nEND\n)\"",
    ] {
        assert_arrives(command, "a  'b' \"; exit 1; *");
    }
    assert_eq!(output("dash", "cat <<END\n\\{v} \\$({v})\nEND", "a"), "\\a $(a)\n");
}

#[test]
fn a_value_never_joins_the_syntax_next_to_it() {
    assert_eq!(output("bash", "echo {v}>&1", "2"), "2\n");
    assert_eq!(output("bash", "x=a; echo $x{v} $'\\t{v}' \\{v}", "b c"), "ab c \tb c \\b c\n");
}

#[test]
fn places_that_cannot_quote_take_only_harmless_values() {
    assert_eq!(output("bash", "echo $(( ({v} + 1) * 2 )) {v}", "3"), "8 3\n");
    assert_eq!(output("sh", "cat <<'END'\n{v} $x\nEND", "0.1"), "0.1 $x\n");
    for command in ["echo $(({v}))", "cat <<'END'\n{v}\nEND"] {
        assert!(compile(command, |_| Some(vec!["a[$(id)]".into()])).is_err(), "{command}");
    }
}

#[test]
fn only_plain_commands_skip_the_shell() {
    let words = |command| plain_words(command, |name| name == "lr");
    assert_eq!(words("python  a.py --lr={lr}"), Some(vec!["python", "a.py", "--lr={lr}"]));
    for command in ["exit 1", "A=/b ./c", "./a > b", "./a *", "./a {x,y}", "./a\n./b", "./a ~"] {
        assert_eq!(words(command), None, "{command}");
    }
}
