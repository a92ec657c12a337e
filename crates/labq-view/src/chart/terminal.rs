//! A chart in characters: for the dashboard as a widget, and for `labq plot` as text.

use labq_core::text::printable;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};
use ratatui::symbols::Marker;
use ratatui::text::Span;
use ratatui::widgets::Widget;
use ratatui::widgets::canvas::{self, Canvas, Context};

use super::axis::Axis;
use super::{Chart, Line, Mark};

/// The terminal's own colours, which suit its background, in the palette's order.
const COLOURS: [u8; 7] = [4, 1, 2, 5, 3, 6, 8];

fn colour(position: usize) -> Color {
    Color::Indexed(COLOURS[position % COLOURS.len()])
}

/// Returns the character for each point, unless the points are joined.
fn symbol(mark: Mark) -> Option<&'static str> {
    match mark {
        Mark::Curve => None,
        Mark::Dot => Some("●"),
        Mark::FaintDot => Some("·"),
        Mark::Cross => Some("×"),
    }
}

impl Chart {
    /// Draws the chart as text, with colours as escape sequences. The legend's rows are added to
    /// `height`.
    pub fn text(&self, width: u16, height: u16) -> String {
        let area =
            Rect::new(0, 0, width, height.saturating_add(self.legend_rows(width).len() as u16));
        let mut buffer = Buffer::empty(area);
        self.draw(area, &mut buffer, u16::MAX);
        let row = |cells: &[ratatui::buffer::Cell]| {
            let mut text = String::new();
            let mut hidden: usize = 0;
            for same in cells.chunk_by(|a, b| a.fg == b.fg) {
                let style = match same[0].fg {
                    Color::Indexed(index) => anstyle::Ansi256Color(index).on_default(),
                    _ => anstyle::Style::new(),
                };
                // A wide character covers the cell behind it.
                let mut shown = String::new();
                for cell in same {
                    if hidden == 0 {
                        shown.push_str(cell.symbol());
                        hidden = Span::raw(cell.symbol()).width();
                    }
                    hidden = hidden.saturating_sub(1);
                }
                text += &format!("{style}{shown}{style:#}");
            }
            text.trim_end().to_owned()
        };
        buffer.content.chunks(width.max(1).into()).map(row).collect::<Vec<_>>().join("\n")
    }

    /// Returns the positions of the lines in each row of the legend.
    fn legend_rows(&self, width: u16) -> Vec<Vec<usize>> {
        let columns = (usize::from(width) / self.legend_width()).max(1);
        (0..self.lines.len()).collect::<Vec<_>>().chunks(columns).map(<[_]>::to_vec).collect()
    }

    fn legend_width(&self) -> usize {
        self.lines.iter().map(|line| Span::raw(line.legend()).width()).max().unwrap_or(0) + 5
    }

    fn draw(&self, area: Rect, buffer: &mut Buffer, max_legend_rows: u16) {
        let mut legend = self.legend_rows(area.width);
        legend.truncate(max_legend_rows.into());
        let (x, y) = (self.x_axis(), self.y_axis());
        let rows = area.height.saturating_sub(3 + legend.len() as u16);
        let y_ticks = y.ticks(usize::from(rows / 3).max(2));
        let margin = y_ticks.iter().map(|(_, label)| label.len() as u16).max().unwrap_or(0) + 2;
        let plot =
            Rect::new(area.x + margin, area.y + 1, area.width.saturating_sub(margin + 1), rows);
        let mut put = |column: u16, row: u16, text: &str, style: Style| {
            if area.contains((column, row).into()) {
                buffer.set_stringn(column, row, text, (area.right() - column).into(), style);
            }
        };

        let plain = Style::new();
        let title =
            self.title.clone().unwrap_or_else(|| format!("{} by {}", self.y_label, self.x_label));
        put(area.x, area.y, &printable(&title), plain);
        let cell =
            |place: f64, cells: u16| (place * f64::from(cells.saturating_sub(1))).round() as u16;
        for row in plot.y..plot.bottom() {
            put(plot.x - 1, row, "│", plain);
        }
        if rows > 0 {
            for (place, label) in &y_ticks {
                let row = plot.bottom() - 1 - cell(*place, rows);
                put(area.x, row, &format!("{label:>0$} ┤", usize::from(margin - 2)), plain);
            }
        }
        put(plot.x - 1, plot.bottom(), &format!("└{}", "─".repeat(plot.width.into())), plain);
        for (place, label) in self.x_ticks(usize::from(plot.width / 14).max(2)) {
            let column = plot.x + cell(place, plot.width);
            let length = label.len() as u16;
            put(column, plot.bottom(), "┬", plain);
            let start = column.saturating_sub(length / 2).min(area.right().saturating_sub(length));
            put(start, plot.bottom() + 1, &label, plain);
        }
        for (row, positions) in (plot.bottom() + 2..).zip(&legend) {
            for (column, &position) in positions.iter().enumerate() {
                let start = area.x + (column * self.legend_width()) as u16;
                let sample = symbol(self.lines[position].mark).unwrap_or("━━");
                put(start, row, sample, Style::new().fg(colour(self.slot(position))));
                put(start + 3, row, &self.lines[position].legend(), plain);
            }
        }

        let paint = |context: &mut Context<'_>| {
            for (position, line) in self.lines.iter().enumerate().rev() {
                draw_dotted_band(context, line, colour(self.slot(position)), x, y, plot.width);
            }
            context.layer();
            for (position, line) in self.lines.iter().enumerate().rev() {
                draw_curve(context, line, colour(self.slot(position)), x, y);
            }
        };
        let canvas =
            Canvas::default().marker(Marker::Braille).x_bounds([0.0, 1.0]).y_bounds([0.0, 1.0]);
        canvas.paint(paint).render(plot.intersection(area), buffer);
    }
}

impl Widget for &Chart {
    fn render(self, area: Rect, buffer: &mut Buffer) {
        self.draw(area, buffer, area.height / 4);
    }
}

/// Draws a line's interval. It draws only the edges, and sparsely, since a cell has a single
/// colour.
fn draw_dotted_band(
    context: &mut Context<'_>,
    line: &Line,
    color: Color,
    x: Axis,
    y: Axis,
    width: u16,
) {
    let points =
        line.points.iter().step_by((2 * line.points.len() / usize::from(width.max(1))).max(1));
    let edges = points.filter_map(|point| Some((point.step, point.ci95?)));
    let dots = edges
        .flat_map(|(step, (low, high))| [low, high].map(|edge| (x.place(step), y.place(edge))));
    context.draw(&canvas::Points { coords: &dots.collect::<Vec<_>>(), color });
}

fn draw_curve(context: &mut Context<'_>, line: &Line, color: Color, x: Axis, y: Axis) {
    let vertices: Vec<(f64, f64)> =
        line.points.iter().map(|p| (x.place(p.step), y.place(p.mean))).collect();
    if let Some(symbol) = symbol(line.mark) {
        for (across, up) in vertices {
            context.print(across, up, Span::styled(symbol, color));
        }
        return;
    }
    context.draw(&canvas::Points { coords: &vertices, color });
    for pair in vertices.windows(2) {
        context.draw(&canvas::Line::new(pair[0].0, pair[0].1, pair[1].0, pair[1].1, color));
    }
    for (step, value) in line.divergence_marks() {
        context.print(x.place(step), y.place(value).clamp(0.0, 1.0), Span::styled("×", color));
    }
}
