//! Drawing the dashboard in a terminal.

use labq_core::run::State;
use labq_core::text::{count, thousands};
use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length, Max};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph, Row, Table, Widget, Wrap};

use super::{Dashboard, GpuRow, HostRow, Pane, Run};

/// The window width from which the curves stand beside the runs.
const MIN_WIDE_COLUMNS: u16 = 120;
/// The height that a narrow window needs for the curves. Below it, they are shown only zoomed.
const MIN_TALL_ROWS: u16 = 36;
/// The width of a GPU's utilisation bar.
const GAUGE_WIDTH: usize = 10;
const KEYS: [(&str, &str); 8] = [
    ("q", "quit"),
    ("↑↓", "choose"),
    ("w", "why"),
    ("c", "cancel"),
    ("⏎", "log, curves"),
    ("m", "metric"),
    ("a", "all"),
    ("s", "scale"),
];

fn style_of(state: State) -> Style {
    Style::new().fg(match state {
        State::Done => Color::Green,
        State::Stopped => Color::Blue,
        State::Running => Color::Cyan,
        State::Queued => Color::Reset,
        State::Failed | State::Lost => Color::Red,
        State::Cancelled | State::Blocked | State::Unknown => Color::Yellow,
    })
}

/// Draws a titled rule, and returns the area below it.
fn draw_section(title: &str, area: Rect, buffer: &mut Buffer) -> Rect {
    let block = Block::new().borders(Borders::TOP).border_style(Style::new().dim());
    let block = block.title(Span::styled(format!("{title} "), Style::new().bold().not_dim()));
    let inner = block.inner(area);
    block.render(area, buffer);
    inner
}

impl Dashboard {
    /// Draws the whole dashboard.
    pub fn draw(&mut self, buffer: &mut Buffer) {
        let [header, body, footer] =
            Layout::vertical([Length(1), Fill(1), Length(1)]).areas(buffer.area);
        self.header().render(header, buffer);
        self.footer().render(footer, buffer);
        match (self.zoom, &self.detail.chart) {
            (Some(Pane::Curves), Some(chart)) => {
                return chart.render(draw_section("Curves", body, buffer), buffer);
            }
            (Some(_), _) => return self.draw_lines(body, buffer),
            (None, _) => {}
        }
        let machines =
            machine_lines(&self.machines, usize::from(body.height / 3).saturating_sub(1));
        let is_wide = body.width >= MIN_WIDE_COLUMNS;
        let chart =
            if is_wide || body.height >= MIN_TALL_ROWS { self.detail.chart.clone() } else { None };
        let has_chart = chart.is_some();
        let [top, middle, bottom] = Layout::vertical([
            Length(machines.len() as u16 + 1),
            Fill(if has_chart { 2 } else { 1 }),
            Fill(1),
        ])
        .areas(body);
        Paragraph::new(machines).render(draw_section("Machines", top, buffer), buffer);
        let runs_height =
            self.runs().len().clamp(1, usize::from(middle.height / 3).max(3)) as u16 + 2;
        let [runs, curves] = match (has_chart, is_wide) {
            (false, _) => [middle, Rect::ZERO],
            (true, true) => Layout::horizontal([Fill(1), Fill(1)]).spacing(2).areas(middle),
            (true, false) => Layout::vertical([Length(runs_height), Fill(1)]).areas(middle),
        };
        self.draw_runs(draw_section("Runs", runs, buffer), buffer);
        if let Some(chart) = &chart {
            chart.render(draw_section("Curves", curves, buffer), buffer);
        }
        self.draw_lines(bottom, buffer);
    }

    fn header(&self) -> Line<'_> {
        let state_counts = self.state_counts().into_iter().map(|(state, runs)| {
            Span::styled(format!("  {} {state}", thousands(runs.into())), style_of(state))
        });
        [self.project.as_str().bold()].into_iter().chain(state_counts).collect()
    }

    fn footer(&self) -> Line<'_> {
        match (&self.run_to_cancel, &self.notification) {
            (Some(id), _) => {
                format!("Cancel {id}? y does, and any other key does not.").yellow().bold().into()
            }
            (None, Some(notification)) => notification.as_str().yellow().into(),
            (None, None) => KEYS
                .iter()
                .flat_map(|&(key, what)| [key.bold(), format!(" {what}  ").dim()])
                .collect(),
        }
    }

    fn draw_runs(&mut self, area: Rect, buffer: &mut Buffer) {
        let Some(selected) = self.position() else {
            let text = if self.runs.is_some() {
                "There are none; `labq run` starts some."
            } else {
                "Looking…"
            };
            return text.dim().render(area, buffer);
        };
        let height = usize::from(area.height.saturating_sub(1)).max(1);
        self.first_row = self.first_row.clamp((selected + 1).saturating_sub(height), selected);
        let shown: Vec<(usize, &Run)> =
            self.runs().iter().enumerate().skip(self.first_row).take(height).collect();
        let cells = |run: &Run| {
            let Run { id, state, time, params, host, note } = run.clone();
            [id.to_string(), state.to_string(), time, params, host, note]
        };
        let header = ["RUN", "STATE", "TIME", "PARAMETERS", "HOST", "NOTE"];
        let width = |column: usize| {
            let widest = shown.iter().map(|(_, run)| Span::raw(&cells(run)[column]).width()).max();
            widest
                .filter(|&width| width > 0)
                .map_or(0, |width| width.max(header[column].len()))
                .min(999) as u16
        };
        let widths = [
            Length(width(0)),
            Length(width(1)),
            Length(width(2)),
            Max(width(3)),
            Length(width(4)),
            Fill(1),
        ];
        let row = |&(position, run): &(usize, &Run)| {
            let mut spans = cells(run).map(Span::raw);
            if position == selected {
                return Row::new(spans).reversed();
            }
            spans[1].style = style_of(run.state);
            Row::new(spans)
        };
        Table::new(shown.iter().map(row), widths)
            .header(Row::new(header).dim())
            .column_spacing(2)
            .render(area, buffer);
    }

    /// Draws the end of the log, or the start of the explanation.
    fn draw_lines(&self, area: Rect, buffer: &mut Buffer) {
        let Some(id) = &self.focus.run else { return };
        let title =
            if self.focus.shows_explanation { format!("Why {id}") } else { format!("Log of {id}") };
        let area = draw_section(&title, area, buffer);
        let asked = &self.detail.focus;
        let lines = &self.detail.lines;
        if (&asked.run, asked.shows_explanation) != (&self.focus.run, self.focus.shows_explanation)
        {
            return;
        }
        let skipped = if asked.shows_explanation {
            0
        } else {
            lines.len().saturating_sub(area.height.into())
        };
        let text = Paragraph::new(lines[skipped..].iter().map(Line::raw).collect::<Vec<_>>());
        let text = if asked.shows_explanation { text.wrap(Wrap { trim: false }) } else { text };
        text.render(area, buffer);
    }
}

/// Describes the machines in at most `max_lines` lines. Each GPU gets a line if there is room, and
/// otherwise a character.
fn machine_lines(machines: &[HostRow], max_lines: usize) -> Vec<Line<'_>> {
    let has_gpu_lines =
        machines.iter().map(|machine| 1 + machine.gpus.len()).sum::<usize>() <= max_lines;
    let width = |names: &mut dyn Iterator<Item = &String>| {
        names.map(|name| name.chars().count()).max().unwrap_or(0)
    };
    let name_width = width(&mut machines.iter().map(|machine| &machine.name));
    let gpu_width =
        width(&mut machines.iter().flat_map(|machine| &machine.gpus).map(|gpu| &gpu.name));
    let mut lines = Vec::new();
    for HostRow { name, vitals, fault, gpus } in machines {
        let mut line = Line::raw(format!("{name:name_width$}  "));
        if !has_gpu_lines && !gpus.is_empty() {
            line.extend(
                gpus.iter().map(|gpu| if gpu.holder.is_some() { "■".cyan() } else { "□".green() }),
            );
            let holders: std::collections::BTreeSet<&str> = gpus
                .iter()
                .filter_map(|gpu| gpu.holder.as_deref()?.split([' ', ',']).next())
                .collect();
            line.push_span(format!(" {}  ", Vec::from_iter(holders).join(", ")));
        }
        if let Some(fault) = fault {
            line.push_span(format!("{fault}  ").red());
        }
        line.push_span(vitals.as_str().dim());
        lines.push(line);
        if has_gpu_lines {
            lines.extend(gpus.iter().map(|gpu| gpu_line(gpu, gpu_width)));
        }
    }
    if lines.len() > max_lines
        && let Some(kept) = max_lines.checked_sub(1)
    {
        let more = count(lines.len() - kept, "more machine");
        lines.splice(kept.., [format!("and {more}; `labq hosts` lists them").dim().into()]);
    }
    lines.truncate(max_lines);
    lines
}

fn gpu_line(GpuRow { name, percent_busy, memory, holder }: &GpuRow, width: usize) -> Line<'_> {
    let filled = (percent_busy.unwrap_or(0) as usize * GAUGE_WIDTH).div_ceil(100).min(GAUGE_WIDTH);
    let percent = percent_busy.map_or("?".to_owned(), |percent| format!("{percent}%"));
    Line::from_iter([
        format!("  {name:width$}  ").into(),
        "━".repeat(filled).cyan(),
        "─".repeat(GAUGE_WIDTH - filled).dim(),
        format!(" {percent:>4}  {memory:>14}  ").into(),
        holder.as_deref().map_or("free".green(), Span::raw),
    ])
}
