//! A chart laid out as plain shapes, so that SVG and PNG show the same.

use std::sync::LazyLock;

use labq_core::text::printable;
use ttf_parser::Face;

use super::axis::Axis;
use super::{Chart, Line, Mark, PALETTE};

/// The font size in points, which is the unit of all lengths in a scene. A figure is laid out for
/// the size at which it is printed.
pub const FONT_SIZE: f32 = 9.0;
const GAP: f32 = 5.0;
const TICK: f32 = 3.0;
const LEADING: f32 = 12.5;
const SWATCH: f32 = 18.0;
const INK: [u8; 3] = [0x22; 3];
const GRID: [u8; 3] = [0xE4; 3];
const DASHES: [&[f32]; 3] = [&[], &[4.5, 2.0], &[1.2, 1.8]];

pub static FONT: LazyLock<Option<Face<'static>>> =
    LazyLock::new(|| Face::parse(dejavu::sans::regular(), 0).ok());

/// The size of a figure, in inches.
#[derive(Debug, Clone, Copy)]
pub struct Page {
    pub width: f32,
    pub height: f32,
}

/// A position on the page, from its top left corner.
pub type Position = (f32, f32);

/// A shape that both SVG and PNG can draw.
#[derive(Debug)]
pub enum Primitive {
    Stroke {
        points: Vec<Position>,
        colour: [u8; 3],
        width: f32,
        dash: &'static [f32],
    },
    Area {
        points: Vec<Position>,
        colour: [u8; 3],
        opacity: f32,
    },
    /// A text. `anchor` is the share of its length that lies before `at`, which is on its baseline.
    Text {
        text: String,
        at: Position,
        anchor: f32,
        colour: [u8; 3],
        is_vertical: bool,
    },
}

/// The shapes of a chart, in three layers: `under`, `data` and `over`.
#[derive(Debug)]
pub struct Scene {
    pub size: Position,
    /// The corners of the plot, to which `data` is clipped.
    pub frame: (Position, Position),
    pub under: Vec<Primitive>,
    pub data: Vec<Primitive>,
    pub over: Vec<Primitive>,
}

pub fn text_width(text: &str) -> f32 {
    let Some(font) = FONT.as_ref() else { return 0.0 };
    let advance = |c| font.glyph_hor_advance(font.glyph_index(c).unwrap_or_default());
    let units: f32 = text.chars().filter_map(advance).map(f32::from).sum();
    units * FONT_SIZE / f32::from(font.units_per_em())
}

fn text(text: &str, at: Position, anchor: f32) -> Primitive {
    Primitive::Text { text: printable(text), at, anchor, colour: INK, is_vertical: false }
}

fn rule(points: &[Position], colour: [u8; 3]) -> Primitive {
    Primitive::Stroke { points: points.to_vec(), colour, width: 0.6, dash: &[] }
}

/// Returns a stroke in the colour and the dashes of the chart's line at `position`.
fn line_stroke(position: usize, points: Vec<Position>) -> Primitive {
    let dash = DASHES[position / PALETTE.len() % DASHES.len()];
    Primitive::Stroke { points, colour: PALETTE[position % PALETTE.len()], width: 1.4, dash }
}

/// Returns the shapes of a single point.
fn point_shapes(mark: Mark, (across, down): Position, colour: [u8; 3]) -> Vec<Primitive> {
    if mark == Mark::Cross {
        let ends = |slant| vec![(across - 3.0, down - slant), (across + 3.0, down + slant)];
        let stroke =
            |slant| Primitive::Stroke { points: ends(slant), colour, width: 1.4, dash: &[] };
        return [-3.0, 3.0].map(stroke).into();
    }
    let diamond = [(-3.0, 0.0), (0.0, -3.0), (3.0, 0.0), (0.0, 3.0)];
    let points = diamond.map(|(dx, dy)| (across + dx, down + dy)).to_vec();
    vec![Primitive::Area {
        points,
        colour,
        opacity: if mark == Mark::FaintDot { 0.4 } else { 1.0 },
    }]
}

/// Lays out charts in two columns. Returns the size of the whole, and each scene with its corner.
pub fn arrange(charts: &[Chart], page: Page) -> (Position, Vec<(Position, Scene)>) {
    let scenes: Vec<Scene> = charts.iter().map(|chart| Scene::of(chart, page)).collect();
    let largest =
        |(width, height): Position, it: &Scene| (width.max(it.size.0), height.max(it.size.1));
    let (width, height) = scenes.iter().fold((0.0, 0.0), largest);
    let size = (width * scenes.len().min(2) as f32, height * scenes.len().div_ceil(2) as f32);
    let corners = (0..).map(|at| ((at % 2) as f32 * width, (at / 2) as f32 * height));
    (size, corners.zip(scenes).collect())
}

impl Scene {
    /// Lays out a chart. The legend goes below, where it hides no data, and makes the page taller.
    pub fn of(chart: &Chart, page: Page) -> Self {
        let (width, height) = (page.width * 72.0, page.height * 72.0);
        let (x, y) = (chart.x_axis(), chart.y_axis());
        let y_ticks = y.ticks((height / 42.0) as usize);
        let widest = y_ticks.iter().map(|(_, label)| text_width(label)).fold(0.0, f32::max);
        let left = GAP + LEADING + GAP + widest + 2.0 * TICK;
        let top = 2.0 * GAP + if chart.title.is_some() { LEADING } else { 0.0 };
        let right = width - 3.0 * GAP;
        let bottom = height - TICK - 2.0 * LEADING - GAP;
        let frame = ((left, top), (right.max(left + 1.0), bottom.max(top + 1.0)));
        let mut scene =
            Self { size: (width, height), frame, under: vec![], data: vec![], over: vec![] };

        for (place, label) in &y_ticks {
            let (_, at) = scene.page_position(0.0, *place);
            scene.under.push(rule(&[(left, at), (right, at)], GRID));
            scene.over.push(rule(&[(left - TICK, at), (left, at)], INK));
            scene.over.push(text(label, (left - 2.0 * TICK, at + 0.35 * FONT_SIZE), 1.0));
        }
        for (place, label) in chart.x_ticks(((right - left) / 55.0) as usize) {
            let (at, _) = scene.page_position(place, 0.0);
            scene.over.push(rule(&[(at, bottom), (at, bottom + TICK)], INK));
            scene.over.push(text(&label, (at, bottom + TICK + LEADING - 2.0), 0.5));
        }
        let middle = (left.midpoint(right), top.midpoint(bottom));
        scene.over.push(rule(&[(left, top), (left, bottom), (right, bottom)], INK));
        scene.over.push(text(&chart.x_label, (middle.0, height - GAP), 0.5));
        if let Some(title) = &chart.title {
            scene.over.push(text(title, (middle.0, GAP + FONT_SIZE), 0.5));
        }
        scene.over.push(Primitive::Text {
            text: printable(&chart.y_label),
            at: (GAP + FONT_SIZE, middle.1),
            anchor: 0.5,
            colour: INK,
            is_vertical: true,
        });

        for (position, line) in chart.lines.iter().enumerate() {
            scene.add_band(chart.slot(position), line, x, y);
        }
        // Faint dots go below all else.
        let mut lines: Vec<_> = chart.lines.iter().enumerate().collect();
        lines.sort_by_key(|(_, line)| line.mark != Mark::FaintDot);
        for (position, line) in lines {
            scene.add_curve(chart.slot(position), line, x, y);
        }
        scene.add_legend(chart);
        scene
    }

    /// Converts positions on the two axes into a position on the page.
    fn page_position(&self, x: f64, y: f64) -> Position {
        let ((left, top), (right, bottom)) = self.frame;
        (left + x as f32 * (right - left), bottom - y as f32 * (bottom - top))
    }

    fn add_band(&mut self, position: usize, line: &Line, x: Axis, y: Axis) {
        for stretch in line.points.split(|point| point.ci95.is_none()).filter(|s| !s.is_empty()) {
            let edges = stretch.iter().filter_map(|point| {
                let (low, high) = point.ci95?;
                Some(
                    [low, high]
                        .map(|value| self.page_position(x.place(point.step), y.place(value))),
                )
            });
            let edges: Vec<[Position; 2]> = edges.collect();
            if let [bar] = edges[..] {
                self.data.push(line_stroke(position, bar.to_vec()));
                continue;
            }
            let points =
                edges.iter().map(|edge| edge[0]).chain(edges.iter().rev().map(|edge| edge[1]));
            let colour = PALETTE[position % PALETTE.len()];
            self.data.push(Primitive::Area { points: points.collect(), colour, opacity: 0.16 });
        }
    }

    fn add_curve(&mut self, position: usize, line: &Line, x: Axis, y: Axis) {
        let colour = PALETTE[position % PALETTE.len()];
        let vertices: Vec<Position> = line
            .points
            .iter()
            .map(|p| self.page_position(x.place(p.step), y.place(p.mean)))
            .collect();
        if line.mark != Mark::Curve || vertices.len() == 1 {
            self.data.extend(vertices.iter().flat_map(|at| point_shapes(line.mark, *at, colour)));
        }
        if line.mark == Mark::Curve {
            self.data.push(line_stroke(position, vertices));
        }
        for (step, value) in line.divergence_marks() {
            let at = self.page_position(x.place(step), y.place(value).clamp(0.0, 1.0));
            self.over.extend(point_shapes(Mark::Cross, at, colour));
        }
    }

    fn add_legend(&mut self, chart: &Chart) {
        let labels: Vec<String> = chart.lines.iter().map(Line::legend).collect();
        let entry_width =
            labels.iter().map(|label| text_width(label)).fold(0.0, f32::max) + SWATCH + 3.0 * GAP;
        let columns = (((self.size.0 - GAP) / entry_width) as usize).clamp(1, labels.len().max(1));
        let rows = labels.len().div_ceil(columns);
        let used = labels.len().div_ceil(rows.max(1)) as f32 * entry_width;
        self.size.0 = self.size.0.max(entry_width + GAP);
        let start = ((self.size.0 - used) / 2.0 + GAP).max(GAP);
        for (position, label) in labels.iter().enumerate() {
            let across = start + (position / rows) as f32 * entry_width;
            let baseline = self.size.1 + (position % rows + 1) as f32 * LEADING;
            let level = baseline - 0.35 * FONT_SIZE;
            let slot = chart.slot(position);
            self.over.extend(match chart.lines[position].mark {
                Mark::Curve => {
                    vec![line_stroke(slot, vec![(across, level), (across + SWATCH, level)])]
                }
                mark => point_shapes(mark, (across + SWATCH / 2.0, level), PALETTE[slot]),
            });
            self.over.push(text(label, (across + SWATCH + GAP, baseline), 0.0));
        }
        self.size.1 += rows as f32 * LEADING + 1.5 * GAP;
    }
}
