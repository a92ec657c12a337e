mod machines;
mod poller;

use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use labq_core::text::printable;
use labq_view::dashboard::{Dashboard, Detail, HostRow, Key, Run, UiRequest};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use signal_hook::consts::{SIGHUP, SIGTERM};

use crate::failure::{Outcome, Result, refuse};
use crate::project;
use poller::PollerRequest;

const LOOK_FOR_NEWS_EVERY: Duration = Duration::from_millis(100);
const PAGE: isize = 10;

#[derive(Debug, clap::Args)]
pub struct Args {}

/// From the threads that ask other machines, so that a slow one never holds up a key.
enum Update {
    Runs(Vec<Run>),
    Detail(Detail),
    Machines(Vec<HostRow>),
    Notification(String),
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        if !io::stdout().is_terminal() || !io::stdin().is_terminal() {
            return refuse(
                "`labq top` needs a terminal",
                "`labq status` and `labq hosts` print the same",
            );
        }
        let root = project::find_root()?;
        let mut dashboard = Dashboard::default();
        dashboard.project = printable(&root.file_name().unwrap_or_default().to_string_lossy());
        let ((to_screen, updates), (to_scout, errands)) = (mpsc::channel(), mpsc::channel());
        let from_machines = to_screen.clone();
        std::thread::Builder::new().spawn(move || machines::watch(&from_machines))?;
        std::thread::Builder::new().spawn(move || poller::serve(&errands, &to_screen))?;

        let is_told_to_end = Arc::new(AtomicBool::new(false));
        for signal in [SIGTERM, SIGHUP] {
            signal_hook::flag::register(signal, Arc::clone(&is_told_to_end))?;
        }
        let shown = ratatui::try_init().and_then(|mut terminal| {
            show(&mut terminal, dashboard, &updates, &to_scout, &is_told_to_end)
        });
        ratatui::try_restore()?;
        Ok(shown.map(|()| Outcome::Success)?)
    }
}

fn show(
    terminal: &mut DefaultTerminal,
    mut dashboard: Dashboard,
    updates: &mpsc::Receiver<Update>,
    scout: &mpsc::Sender<PollerRequest>,
    is_told_to_end: &AtomicBool,
) -> io::Result<()> {
    let (mut asked, mut has_changed) = (dashboard.focus().clone(), true);
    while !is_told_to_end.load(Ordering::Relaxed) {
        for update in updates.try_iter() {
            has_changed = true;
            match update {
                Update::Runs(runs) => dashboard.show_runs(runs),
                Update::Detail(detail) => dashboard.detail = detail,
                Update::Machines(machines) => dashboard.machines = machines,
                Update::Notification(text) => dashboard.notification = Some(printable(&text)),
            }
        }
        let tell = |request| {
            scout.send(request).map_err(|_| io::Error::other("the dashboard has lost its source"))
        };
        if asked != *dashboard.focus() {
            asked = dashboard.focus().clone();
            tell(PollerRequest::Look(asked.clone()))?;
        }
        if std::mem::take(&mut has_changed) {
            terminal.draw(|frame| dashboard.draw(frame.buffer_mut()))?;
        }
        if event::poll(LOOK_FOR_NEWS_EVERY)? {
            has_changed = true;
            let Event::Key(pressed) = event::read()? else { continue };
            if pressed.modifiers == KeyModifiers::CONTROL && pressed.code == KeyCode::Char('c') {
                break;
            }
            match key(pressed).and_then(|key| dashboard.press(key)) {
                Some(UiRequest::Quit) => break,
                Some(UiRequest::Cancel(id)) => tell(PollerRequest::Cancel(id))?,
                None => {}
            }
        }
    }
    Ok(())
}

fn key(pressed: KeyEvent) -> Option<Key> {
    Some(match pressed.code {
        KeyCode::Char(character) => Key::Char(character),
        KeyCode::Up => Key::Move(-1),
        KeyCode::Down => Key::Move(1),
        KeyCode::PageUp => Key::Move(-PAGE),
        KeyCode::PageDown => Key::Move(PAGE),
        KeyCode::Home => Key::Move(isize::MIN),
        KeyCode::End => Key::Move(isize::MAX),
        KeyCode::Enter => Key::Enter,
        KeyCode::Esc => Key::Escape,
        _ => return None,
    })
}
