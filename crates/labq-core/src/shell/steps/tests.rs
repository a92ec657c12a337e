use std::process::Command;

use super::*;

/// Returns what a script prints, its exit code and the step that it reports.
fn run(shell: &str, script: &str) -> (String, Option<i32>, Option<FailedStep>) {
    let folder = tempfile::tempdir().unwrap();
    let report = folder.path().join(".report");
    let mut command = Command::new(shell);
    command.args(["-c", script]).env(REPORT_VARIABLE, &report).current_dir(&folder);
    let output = command.output().unwrap();
    let step = FailedStep::from_report(&std::fs::read_to_string(report).unwrap_or_default());
    (String::from_utf8(output.stdout).unwrap(), output.status.code(), step)
}

fn checked(script: &str) -> String {
    assert!(syntax::parse(script).is_some(), "{script}");
    check_steps(script, str::to_owned)
}

#[test]
fn a_failed_step_stops_the_script_and_is_named_wherever_it_stands() {
    let crash = "sh -c 'exit 3'";
    for place in [
        "@",
        "@ | cat",
        "echo a | @ | cat | cat",
        "@ | head -1",
        "@ && echo b",
        "@ | cat && echo b",
        "( @; echo b )",
        "{ @; echo b; } > file",
        "{ @; echo b; } | cat",
        ": \"$(@)\"",
        ": `@`",
        "export x=${y:-$(@ | cat)}",
        "for x in $(@); do :; done",
        "for x in 1 2; do @; done",
        "if true; then @; :; fi",
        "case a in b) ;; a) @;; esac",
        "f() { @; :; }; f",
        "@ & wait",
        "false || @",
        "@; echo $?",
        "@; code=$?; echo $code",
        "set +e; false; set -e; @ | cat",
        "cat <<END >/dev/null # it's\n)'\nEND\n@ # ok",
    ] {
        let script = checked(&format!("{}\necho went on", place.replace('@', crash)));
        for shell in ["bash", "dash"] {
            let step = FailedStep { code: 3, text: crash.to_owned() };
            assert_eq!(run(shell, &script), (String::new(), Some(3), Some(step)), "{place}");
        }
    }
}

#[test]
fn failures_that_no_single_step_shows_count_too() {
    for script in [
        "cat <(false); :",
        "while read x; do :; done < nowhere; :",
        "false & a=$!; true & b=$!; wait $a $b; :",
        "false | cat || exit 4",
        "false | cat; code=$?; :; exit $code",
        "python3 -c 'print(1); print(2); 1/0' | head -1",
        "python3 -u -c 'print(1); 1/0' 2>&1 | head -1",
    ] {
        assert_ne!(run("bash", &checked(script)).1, Some(0), "{script}");
    }
}

fn assert_unchanged(shell: &str, script: &str) {
    let (output, code, _) = run(shell, script);
    assert_eq!(code, Some(0), "{shell}: {script}");
    assert_eq!(run(shell, &checked(script)), (output, code, None), "{shell}: {script}");
}

#[test]
fn a_sound_script_does_what_it_did() {
    for script in [
        "yes | head -1; x=$(yes | cat | head -2); echo $x",
        "seq 999999 | head -1 && echo b",
        "if seq 999999 | grep -q 1; then echo found; fi",
        "for i in 1 2; do seq 999999; done | head -1",
        "python3 -c 'for i in range(10**7): print(i)' 2>/dev/null | head -1",
        "python3 -u -c 'while 1: print(1)' 2>&1 | cat | head -1",
        "false || true; false | cat || true; x=$(false) || :; { false; echo a; } || :",
        "[ -f x ] && echo a; grep -q a /dev/null && echo b; ! true; f=false; $f && echo c; :",
        "for i in 1 2; do [ $i = 1 ] && echo a; done > file; cat file",
        "has() { false; [ -f $1 ]; }; ask() { has x; }; if ask; then echo a; else echo b; fi",
        "set +e; false; echo $?",
        "false; if [ $? -ne 0 ]; then echo a; fi; false\ncode=$?\necho b; exit $(($code - 1))",
        "set -eu; IFS=0; set -- a b; for x do echo $x; done",
        "sleep 60 & p=$!; kill $p; wait $p || echo $?",
        "cat <<A; cat <<-'B' | cat\n$(echo a)\nA\n\t'b\n\tB\necho \"`echo c`\" \\\n d # e",
        "echo $(( (1 + 2) * 3 )) \"$(case a in (a) echo ')';; esac)\" a#b ${#x} é",
        "echo a |\n cat &&\n echo b; exec 3>&1; (echo c >&3); exit 0",
    ] {
        assert_unchanged("bash", script);
        assert_unchanged("dash", script);
    }
    for script in [
        "mkdir d && cd $_ && echo ${PWD##*/}\necho $LINENO",
        "i=0; ((i++)); let j=0; a=(1 $(echo 2) # )\n); for ((k=0; k<2; k++)); do echo ${a[k]}; done",
        "[[ a =~ ^(a|b)$ && 1 < 2 ]] && echo $'\\'' |& cat; time -p true | true",
        "set +o pipefail; false | cat",
        "head -1 <(yes); echo a > f; echo $(< f); cat <<< b &> g",
        "function f { echo $1; }; export -f f; bash -c 'f a'",
        "shopt -s extglob\ncase ab in @(a|b)b) echo a;& *) echo b;;& esac",
    ] {
        assert_unchanged("bash", script);
    }
}

#[test]
fn a_trap_tidies_up_after_a_failure() {
    let script = checked("f() { echo a; echo b; }; trap f EXIT; false; echo c");
    assert_eq!(run("bash", &script).0, "a\nb\n");
}

#[test]
fn a_script_that_is_not_understood_gets_the_shells_own_checks() {
    let deep = format!("{}false | cat{}; :", "( ".repeat(100), " )".repeat(100));
    assert_eq!(run("bash", &check_steps(&deep, str::to_owned)).1, Some(1));
    for wrong in ["(", "a |", "if a", "'", "$(", "`", "a;;", "case a in", "[[", "a=(", "<", "f()"] {
        assert!(syntax::parse(wrong).is_none(), "{wrong}");
    }
}
