use super::*;

fn shown(reader: &Reader) -> String {
    let curves = reader.curves(&mut Naming::default());
    let curves = curves.iter().map(|(name, curve)| format!("{name}{:?}", curve.points()));
    curves.collect::<Vec<_>>().join(" ").replace(".0", "")
}

#[test]
fn lines_count_once_they_are_whole_however_python_wrote_them() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, mut reader) = (RunFolder::on_disk(folder.path().to_owned()), Reader::default());
    let text = "\u{feff}{\"loss\": 2, \"step\": 1, \"tag\": \"a NaN\", \"ok\": true, \"v\": [1]}\r\n\n\
                oops\n{\"step\": 2, \"loss\": NaN, \"val\": {\"acc\": -Infinity}}\n{\"step\": 3, \"loss\": 15";
    std::fs::write(folder.metrics(), text).unwrap();
    assert!(
        reader.update(&folder, &Sources::default(), Stage::Running)
            && !reader.update(&folder, &Sources::default(), Stage::Running)
    );
    assert_eq!(shown(&reader), "loss[(1, 2), (2, NaN)] val/acc[(2, -inf)]");
    assert!(reader.complaints[0].starts_with("skipping 1 line of"));

    std::fs::write(folder.metrics(), format!("{text}0}}")).unwrap();
    reader.update(&folder, &Sources::default(), Stage::Done);
    assert!(shown(&reader).starts_with("loss[(1, 2), (2, NaN), (3, 150)]"));
}

#[test]
fn patterns_share_a_step_across_lines_and_see_each_state_of_a_bar() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, mut reader) = (RunFolder::on_disk(folder.path().to_owned()), Reader::default());
    let log = "Epoch 5 loss 0.9,\rEpoch 5 loss 5e-1,\nacc: 71%\x1b[0m\nEpoch 6 loss nan\nacc: none";
    std::fs::write(folder.log(), log).unwrap();
    let patterns = [(None, r"Epoch (?<epoch>\d+) loss (?<loss>\S+)"), (Some("acc"), r"acc: (\S+)")];
    let patterns = patterns.map(|(name, text)| Pattern::new(name, text).unwrap()).into();
    reader.update(&folder, &Sources { patterns, ..Sources::default() }, Stage::Done);
    assert_eq!(shown(&reader), "acc[(5, 71)] loss[(5, 0.5), (6, NaN)]");
}

#[test]
fn a_series_has_its_index_for_steps_where_that_can_be() {
    let points = |text: &str| {
        series::read(text.as_bytes(), Extent::Whole).map(|(c, _)| format!("{:?}", c.points()))
    };
    assert_eq!(points(",p\n10,0.5\n20,\n").unwrap(), "[(10.0, 0.5), (20.0, NaN)]");
    assert_eq!(points("a,b,p\n1,1,3\n1,2,1e-05\n").unwrap(), "[(1.0, 3.0), (2.0, 1e-5)]");
    assert_eq!(points(",p\r\n\"x,y\",7\r\n").unwrap(), "[(1.0, 7.0)]");
    assert!(points(",p\n1,cat\n").is_err() && points(";p\n1;0,5\n").is_err());
    assert!(points(",p,\n1,0.5,\n").is_err());
}

#[test]
fn a_number_is_found_in_what_programs_print() {
    let texts = ["12,345", "1,234.5,", "0.5,123", "7,8", "tensor(0.91,", "1e-3)", "none"];
    let numbers = [12_345.0, 1234.5, 0.5, 7.0, 0.91, 0.001].map(Some);
    assert_eq!(
        texts.map(|text| number::in_output(text.as_bytes()))[..],
        [&numbers[..], &[None]].concat()
    );
}

#[test]
fn a_file_that_was_written_anew_is_read_anew_and_a_reused_step_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, mut reader) = (RunFolder::on_disk(folder.path().to_owned()), Reader::default());
    std::fs::write(folder.metrics(), "{\"step\": 1, \"a\": 1}\n").unwrap();
    reader.update(&folder, &Sources::default(), Stage::Running);
    std::fs::write(folder.metrics(), "{\"step\": 2, \"a\": 2}\n{\"step\": 2, \"a\": 3}\n").unwrap();
    reader.update(&folder, &Sources::default(), Stage::Done);
    assert_eq!(shown(&reader), "a[(2, 3)]");
    assert!(reader.complaints[0].contains("`a` has several values"));
}

proptest::proptest! {
    #[test]
    fn a_digest_gives_the_latest_curves_however_they_changed(
        states in proptest::collection::vec(
            proptest::collection::vec((0..3u8, 0..6u8, proptest::num::f64::ANY), 0..12), 1..5)
    ) {
        let folder = tempfile::tempdir().unwrap();
        let folder = RunFolder::on_disk(folder.path().to_owned());
        let (mut writer, mut reader) = (digest::Writer::new(folder.digest()), Reader::default());
        let points = |curves: &Curves| {
            format!("{:?}", curves.iter().map(|(name, it)| (name, it.points())).collect::<Vec<_>>())
        };
        for state in states {
            let mut values = Values::default();
            for (metric, step, value) in state {
                values.record(&metric.to_string(), Some(step.into()), value);
            }
            let origin = |metric| Origin { kind: None, metric, label: Vec::new() };
            let found = values.curves.clone().into_iter().map(|(name, it)| (origin(name), it));
            writer.write(found.collect(), Vec::new()).unwrap();
            reader.update(&folder, &Sources::default(), Stage::Running);
            assert_eq!(points(&reader.curves(&mut Naming::default())), points(&values.curves));
        }
    }
}
