//! What `labq top` shows, and what its keys do.

mod draw;

use std::collections::BTreeMap;

use labq_core::run::{RunId, State};

use crate::chart::Chart;

/// The state of the `labq top` screen. All text in it is free of control characters.
#[derive(Debug, Default)]
pub struct Dashboard {
    pub project: String,
    pub machines: Vec<HostRow>,
    pub detail: Detail,
    /// A warning, or the answer to the last key.
    pub notification: Option<String>,
    /// The runs, or `None` until they have first been loaded.
    runs: Option<Vec<Run>>,
    focus: Focus,
    zoom: Option<Pane>,
    /// Whether the user has pressed a key. Until then, the selection stays on the first row.
    has_user_input: bool,
    /// The run that `y` would cancel. The selection may move meanwhile.
    run_to_cancel: Option<RunId>,
    first_row: usize,
}

/// A part of the screen that can be zoomed to fill it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Pane {
    Lines,
    Curves,
}

/// A row of the table of runs.
#[derive(Debug, Clone)]
pub struct Run {
    pub id: RunId,
    pub state: State,
    pub time: String,
    pub params: String,
    pub host: String,
    pub note: String,
}

/// A machine, as the dashboard shows it.
#[derive(Debug, Clone, Default)]
pub struct HostRow {
    pub name: String,
    /// A line about the machine's resources, such as its cores, load and memory.
    pub vitals: String,
    pub fault: Option<String>,
    pub gpus: Vec<GpuRow>,
}

/// A GPU, as the dashboard shows it.
#[derive(Debug, Clone)]
pub struct GpuRow {
    pub name: String,
    pub percent_busy: Option<u32>,
    pub memory: String,
    /// Who uses the GPU, or `None` if it is free.
    pub holder: Option<String>,
}

/// What the user wants to see more of.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Focus {
    pub run: Option<RunId>,
    /// The position of the shown metric. It wraps around the job's metrics.
    pub metric: usize,
    /// Whether the curves are those of the whole job, and not only of the run's configuration.
    pub shows_whole_job: bool,
    pub is_log_scale: bool,
    /// Whether the run's explanation takes the log's place.
    pub shows_explanation: bool,
}

/// The chart and the text that are shown for a [`Focus`].
#[derive(Debug, Default)]
pub struct Detail {
    /// The focus for which this detail was loaded.
    pub focus: Focus,
    pub chart: Option<Chart>,
    pub lines: Vec<String>,
}

/// A key that the user pressed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Key {
    Char(char),
    /// Move the selection by this many rows.
    Move(isize),
    Enter,
    Escape,
}

/// Something that the user has asked the caller to do.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum UiRequest {
    Quit,
    Cancel(RunId),
}

impl Dashboard {
    pub fn focus(&self) -> &Focus {
        &self.focus
    }

    /// Replaces the runs. Those that need attention come first.
    pub fn show_runs(&mut self, mut runs: Vec<Run>) {
        runs.sort_by_key(|run| match run.state {
            State::Running => 0,
            State::Failed | State::Lost | State::Unknown => 1,
            State::Queued | State::Blocked => 2,
            State::Done | State::Stopped | State::Cancelled => 3,
        });
        self.runs = Some(runs);
        self.move_selection(if self.has_user_input { 0 } else { isize::MIN });
    }

    /// Handles a key, and returns what the caller must do about it.
    pub fn press(&mut self, key: Key) -> Option<UiRequest> {
        self.notification = None;
        self.has_user_input = true;
        if let Some(id) = self.run_to_cancel.take() {
            return (key == Key::Char('y')).then_some(UiRequest::Cancel(id));
        }
        match key {
            Key::Char('q') => return Some(UiRequest::Quit),
            Key::Move(rows) => self.move_selection(rows),
            Key::Char('j') => self.move_selection(1),
            Key::Char('k') => self.move_selection(-1),
            Key::Char('m') => self.focus.metric = self.focus.metric.wrapping_add(1),
            Key::Char('a') => self.focus.shows_whole_job ^= true,
            Key::Char('s') => self.focus.is_log_scale ^= true,
            Key::Char('w') => self.focus.shows_explanation ^= true,
            Key::Enter => {
                self.zoom = match self.zoom {
                    None => Some(Pane::Lines),
                    Some(Pane::Lines) if self.detail.chart.is_some() => Some(Pane::Curves),
                    Some(_) => None,
                }
            }
            Key::Escape => {
                self.zoom = None;
                self.focus.shows_explanation = false;
            }
            Key::Char('c') => match self.position().map(|at| &self.runs()[at]) {
                Some(run) if run.state.is_live() => self.run_to_cancel = Some(run.id.clone()),
                Some(run) => {
                    self.notification = Some(format!("{} is {} already", run.id, run.state))
                }
                None => {}
            },
            Key::Char(_) => {}
        }
        None
    }

    fn runs(&self) -> &[Run] {
        self.runs.as_deref().unwrap_or_default()
    }

    /// Returns the row of the selected run.
    fn position(&self) -> Option<usize> {
        self.runs().iter().position(|run| Some(&run.id) == self.focus.run.as_ref())
    }

    fn move_selection(&mut self, rows: isize) {
        let wanted = self.position().unwrap_or(0).saturating_add_signed(rows);
        let run = self.runs().get(wanted).or(self.runs().last());
        self.focus.run = run.map(|run| run.id.clone());
    }

    fn state_counts(&self) -> BTreeMap<State, u32> {
        let mut counts = BTreeMap::new();
        for run in self.runs() {
            *counts.entry(run.state).or_default() += 1;
        }
        counts
    }
}

#[cfg(test)]
mod tests {
    use ratatui::buffer::Buffer;
    use ratatui::layout::Rect;

    use super::*;

    fn runs(states: &[State]) -> Vec<Run> {
        let run = |(rep, &state)| Run {
            id: RunId { job: "a".into(), config: 1, rep },
            state,
            time: "1s".into(),
            params: "lr=宽".into(),
            host: "lab1".into(),
            note: String::new(),
        };
        (0..).zip(states).map(run).collect()
    }

    #[test]
    fn the_run_that_was_asked_about_is_cancelled_however_the_rows_move() {
        let mut dashboard = Dashboard::default();
        dashboard.show_runs(runs(&[State::Running, State::Running]));
        assert_eq!([Key::Move(9), Key::Char('c')].map(|key| dashboard.press(key)), [None, None]);
        dashboard.show_runs(runs(&[State::Done, State::Running, State::Running]));
        let id = RunId { job: "a".into(), config: 1, rep: 1 };
        assert_eq!(dashboard.press(Key::Char('y')), Some(UiRequest::Cancel(id)));
        assert_eq!(dashboard.press(Key::Char('y')), None);
    }

    #[test]
    fn it_fits_any_window() {
        let mut dashboard = Dashboard::default();
        dashboard.show_runs(runs(&[State::Running; 50]));
        let gpu = GpuRow {
            name: "0 A100".into(),
            percent_busy: Some(900),
            memory: "1G".into(),
            holder: None,
        };
        dashboard.machines = vec![HostRow { gpus: vec![gpu; 8], ..HostRow::default() }; 9];
        let focus = dashboard.focus.clone();
        let chart = Some(Chart::default());
        dashboard.detail = Detail { focus, chart, lines: vec!["x".repeat(999); 99] };
        for (width, height) in
            [0, 1, 3, 9, 30, 80, 200].iter().flat_map(|&w| [0, 1, 5, 12, 24, 70].map(|h| (w, h)))
        {
            let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
            dashboard.draw(&mut buffer);
            let text: String = buffer.content.iter().map(|cell| cell.symbol()).collect();
            assert!(width < 80 || height < 12 || text.contains("a.1.0"), "{width}x{height}");
        }
    }
}
