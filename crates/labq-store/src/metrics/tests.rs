use super::*;

fn shown(reader: &Reader) -> String {
    let curves = reader.curves();
    let curves = curves.iter().map(|(name, curve)| format!("{name}{:?}", curve.points()));
    curves.collect::<Vec<_>>().join(" ").replace(".0", "")
}

#[test]
fn lines_count_once_they_are_whole_however_python_wrote_them() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, mut reader) = (RunFolder(folder.path().to_owned()), Reader::default());
    let text = "\u{feff}{\"loss\": 2, \"step\": 1, \"tag\": \"a NaN\", \"ok\": true, \"v\": [1]}\r\n\n\
                oops\n{\"step\": 2, \"loss\": NaN, \"val\": {\"acc\": -Infinity}}\n{\"step\": 3, \"loss\": 15";
    std::fs::write(folder.metrics(), text).unwrap();
    assert!(reader.update(&folder, &[], false) && !reader.update(&folder, &[], false));
    assert_eq!(shown(&reader), "loss[(1, 2), (2, NaN)] val/acc[(2, -inf)]");
    assert!(reader.complaints[0].starts_with("skipping 1 line of"));

    std::fs::write(folder.metrics(), format!("{text}0}}")).unwrap();
    reader.update(&folder, &[], true);
    assert!(shown(&reader).starts_with("loss[(1, 2), (2, NaN), (3, 150)]"));
}

#[test]
fn patterns_share_a_step_across_lines_and_see_each_state_of_a_bar() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, mut reader) = (RunFolder(folder.path().to_owned()), Reader::default());
    let log = "Epoch 5 loss 0.9,\rEpoch 5 loss 5e-1,\nacc: 71%\x1b[0m\nEpoch 6 loss nan\nacc: none";
    std::fs::write(folder.log(), log).unwrap();
    let patterns = [(None, r"Epoch (?<epoch>\d+) loss (?<loss>\S+)"), (Some("acc"), r"acc: (\S+)")];
    reader.update(&folder, &patterns.map(|(name, text)| Pattern::new(name, text).unwrap()), true);
    assert_eq!(shown(&reader), "acc[(5, 71)] loss[(5, 0.5), (6, NaN)]");
}

#[test]
fn a_series_has_its_index_for_steps_where_that_can_be() {
    let points = |text: &str| {
        series::read(text.as_bytes(), Extent::Whole).map(|c| format!("{:?}", c.points()))
    };
    assert_eq!(points(",p\n10,0.5\n20,\n").unwrap(), "[(10.0, 0.5), (20.0, NaN)]");
    assert_eq!(points("a,b,p\n1,1,3\n1,2,1e-05\n").unwrap(), "[(1.0, 3.0), (2.0, 1e-5)]");
    assert_eq!(points(",p\r\n\"x,y\",7\r\n").unwrap(), "[(1.0, 7.0)]");
    assert!(points(",p\n1,cat\n").is_err() && points(";p\n1;0,5\n").is_err());
    assert!(points(",p,\n1,0.5,\n").is_err());
}
