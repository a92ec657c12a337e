use proptest::prelude::*;

use super::*;

fn grid(options: &[&str]) -> Grid {
    let mut grid = Grid::default();
    for option in options {
        grid.apply(&option.parse().unwrap()).unwrap();
    }
    grid
}

fn shown(grid: &Grid) -> Vec<String> {
    grid.configurations(1).unwrap().map(|params| params.to_string()).collect()
}

#[test]
fn the_first_axis_varies_fastest() {
    assert_eq!(shown(&grid(&["a=1..2", "b=x,y"])), ["a=1 b=x", "a=2 b=x", "a=1 b=y", "a=2 b=y"]);
    assert_eq!(shown(&grid(&[])), [""]);
}

#[test]
fn an_option_picks_among_rows() {
    let row = |a, b| Params::from_iter([("a", Value::Int(a)), ("b", Value::Int(b))]);
    let mut zipped = Grid { axes: vec![Axis::Rows(vec![row(1, 10), row(2, 20)])], ..grid(&[]) };
    assert!(zipped.clone().apply(&"a=2,3".parse().unwrap()).is_err());
    zipped.apply(&"a=2".parse().unwrap()).unwrap();
    assert_eq!(shown(&zipped), ["a=2 b=20"]);
}

#[test]
fn the_limit_counts_replications_and_survives_overflow() {
    assert!(grid(&["a=1..1000", "b=1..1000"]).configurations(1).is_ok());
    assert!(grid(&["a=1..1000", "b=1..1000"]).configurations(2).is_err());
    let all = format!("{}..{}", i64::MIN, i64::MAX);
    let huge = grid(&[&format!("a={all}"), &format!("b={all}"), &format!("c={all}")]);
    assert!(huge.configurations(1).is_err());
}

#[test]
fn bad_options_are_refused() {
    for text in ["lr", "=1", "a b=1", "out=1", "a=1,1.0", "a=9..1"] {
        assert!(text.parse::<ParamOption>().is_err(), "{text}");
    }
}

/// Generates up to four axes of every kind, each with the rows that it stands for.
fn axes() -> impl Strategy<Value = Vec<(Axis, Vec<Params>)>> {
    let axis = |(position, (kind, first, length)): (usize, (u8, i64, i64))| {
        let name = format!("p{position}");
        let numbers = first..first + length;
        let row = |number: i64| {
            let partner = (kind == 2).then(|| (format!("q{position}"), Value::Int(-number)));
            [(name.clone(), Value::Int(number))].into_iter().chain(partner).collect()
        };
        let rows: Vec<Params> = numbers.clone().map(row).collect();
        let axis = match kind {
            0 => Axis::values(&name, numbers.map(Value::Int).collect()).unwrap(),
            1 => Axis::range(&name, &format!("{first}..{}", numbers.end - 1)).unwrap().unwrap(),
            _ => Axis::Rows(rows.clone()),
        };
        (axis, rows)
    };
    prop::collection::vec((0..3u8, -3..3i64, 1..4i64), 1..=4)
        .prop_map(move |all| all.into_iter().enumerate().map(axis).collect())
}

fn over_defaults(axes: impl Iterator<Item = Axis>) -> Grid {
    let defaults = Params::from_iter([("fixed", Value::None), ("p0", Value::None)]);
    Grid { defaults, axes: axes.collect(), ..Grid::default() }
}

fn all(grid: &Grid) -> Vec<Params> {
    grid.configurations(1).unwrap().collect()
}

proptest! {
    #![proptest_config(crate::samples::seeded())]

    #[test]
    fn a_grid_has_each_combination_once_whatever_the_order_of_its_axes(axes in axes()) {
        let grid = over_defaults(axes.iter().map(|(axis, _)| axis.clone()));
        let mut expected = vec![grid.defaults.clone()];
        for (_, rows) in &axes {
            let earlier = std::mem::take(&mut expected);
            for row in rows {
                for mut params in earlier.iter().cloned() {
                    params.overlay(row);
                    expected.push(params);
                }
            }
        }
        prop_assert_eq!(&all(&grid), &expected);
        let identities = |grid| all(grid).iter().map(Params::identity).collect::<HashSet<_>>();
        let reversed = over_defaults(grid.axes.iter().rev().cloned());
        prop_assert_eq!(identities(&grid).len() as u128, grid.size());
        prop_assert_eq!(identities(&grid), identities(&reversed));
    }

    #[test]
    fn an_option_with_one_of_the_values_keeps_just_its_configurations(
        axes in axes(),
        axis: prop::sample::Index,
        row: prop::sample::Index,
    ) {
        let (name, value) = row.get(&axis.get(&axes).1).iter().next().unwrap();
        let mut grid = over_defaults(axes.iter().map(|(axis, _)| axis.clone()));
        let mut expected = all(&grid);
        expected.retain(|params| params.get(name) == Some(value));
        grid.apply(&format!("{name}={value}").parse().unwrap()).unwrap();
        prop_assert_eq!(all(&grid), expected);
    }

    #[test]
    fn text_comes_through_an_option_once_its_commas_are_escaped(
        // A bracket or a first quote that is left open may be closed in a later value.
        texts in prop::collection::btree_set(r"([a1,=. é]([a1,=.:' é)\]]|[(\[][a,]*[)\]]){0,5})?", 1..5),
    ) {
        let typed: Vec<String> = texts.iter().map(|text| text.replace(',', "\\,")).collect();
        let found = all(&grid(&[&format!("x:={}", typed.join(","))]));
        let expected = texts.into_iter().map(|text| Params::from_iter([("x", Value::Str(text))]));
        prop_assert_eq!(found, expected.collect::<Vec<_>>());
    }
}
