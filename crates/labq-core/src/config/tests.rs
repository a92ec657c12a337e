use proptest::prelude::*;

use super::*;

const FULL: &str = r#"
[env]
vars = { A = "1", B = "2" }

[jobs.train]
command = "python train.py --lr {lr}"
memory = "2g"
time = "1H"
defaults = { epochs = 1_000 }
zip = { width = [8, 16], depth = [1, 2] }
configs = [{ model = "a" }, { model = "b", epochs = 5 }]
grid = { lr = [1e-3], fold = "0..0" }
env.vars = { B = 3 }
"#;

#[test]
fn grids_zips_and_lists_multiply_in_the_order_written() {
    let sweep = &ProjectConfig::parse(FULL).unwrap().sweeps[0];
    let shown: Vec<_> = sweep.grid.configurations(1).unwrap().map(|p| p.to_string()).collect();
    assert_eq!(
        shown,
        [
            "epochs=1000 width=8 depth=1 model=a lr=0.001 fold=0",
            "epochs=1000 width=16 depth=2 model=a lr=0.001 fold=0",
            "epochs=5 width=8 depth=1 model=b lr=0.001 fold=0",
            "epochs=5 width=16 depth=2 model=b lr=0.001 fold=0",
        ]
    );
    assert_eq!(sweep.job.vars, [("A".into(), "1".into()), ("B".into(), "3".into())].into());
}

#[test]
fn each_mistake_points_at_its_cause_and_says_what_to_do() {
    let cases = [
        ("comand = 1", "comand", "did you mean `command`?"),
        ("reps = \"3\"", "\"3\"", "no quotes"),
        ("memory = 32", "32", "\"32G\""),
        ("time = \"24:00\"", "\"24:00\"", "\"2h30m\""),
        ("after = [\"trian\"]", "\"trian\"", "did you mean `train`?"),
        ("after = [\"train\"]", "[\"train\"]", "remove one"),
        ("from = \"trian\"", "\"trian\"", "did you mean `train`?"),
        ("from = \"train\"", "\"train\"", "remove one"),
        ("from = [\"a\", \"b\"]", "[\"a\", \"b\"]", "`after`"),
        ("from = { best = 1 }", "{ best = 1 }", "job = "),
        ("from = { job = \"train\", metric = \"m\" }", "metric", "best = "),
        ("from = \"train\"\nreps = 2", "reps", "set `reps` on train"),
        ("from = \"train\"\neach = \"*\"", "each", "remove one"),
        ("grid = { lr = [1, 2] }\nexclude = [{ lrr = 1 }]", "lrr", "did you mean `lr`?"),
        ("grid = { lr = [1, 2] }\nexclude = [{ lr = 3 }]", "3", "one of its values"),
        ("grid = { lr = [1] }\nexclude = [{ lr = 1.0 }]", "exclude", "shorten"),
        ("exclude = [{}]", "{}", "write it like"),
        ("grid = { lr = 0.1 }", "0.1", "lr = […]"),
        ("grid = { lr = [] }", "[]", "at least one"),
        ("grid = { lr = [1, 1.0] }", "[1, 1.0]", "remove one"),
        ("grid = { out = [1] }", "out", "another name"),
        ("zip = { a = [1], b = [1, 2] }", "[1, 2]", "equally long"),
        ("grid = { a = [1] }\nconfigs = [{ a = 2 }]", "configs", "only one of"),
        ("python = \"a:b\"", "python", "remove one"),
        ("link = [\"../x\"]", "\"../x\"", "[data.NAME]"),
        ("fetch = [\"/x\"]", "\"/x\"", "{out}"),
        ("time = “2h”", "“2h”", "typographic"),
    ];
    for (line, culprit, help) in cases {
        let text = format!("[jobs.train]\ncommand = \"x\"\n{line}\n");
        let error = ProjectConfig::parse(&text).unwrap_err();
        assert_eq!(&text[error.span.clone()], culprit, "{line}");
        assert!(error.error.help.contains(help), "{line}: {error:?}");
    }
}

proptest! {
    #[test]
    fn a_damaged_file_is_read_or_refused_at_a_place_inside_it(
        start in 0..FULL.len(),
        length in 0..8usize,
        inserted in r#"[\[\]{}="'.,\n a0é-]{0,4}"#,
    ) {
        let end = (start + length).min(FULL.len());
        let text = format!("{}{inserted}{}", &FULL[..start], &FULL[end..]);
        if let Err(error) = ProjectConfig::parse(&text) {
            prop_assert!(error.span.end <= text.len());
        }
    }
}
