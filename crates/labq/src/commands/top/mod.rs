//! `labq top`: the loop that draws the dashboard and reads the keys.

mod machines;
mod poller;
mod update;

use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use labq_core::text::printable;
use labq_view::dashboard::{Dashboard, Key, UiRequest};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use signal_hook::consts::{SIGHUP, SIGTERM};

use crate::failure::{Outcome, Result, refuse};
use crate::project;
use poller::PollerRequest;
use update::Update;

const CHECK_UPDATES_EVERY: Duration = Duration::from_millis(100);
const PAGE: isize = 10;

#[derive(Debug, clap::Args)]
pub struct Args {}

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
        let (to_screen, updates) = mpsc::channel();
        let (to_poller, requests) = mpsc::channel();
        let from_machines = to_screen.clone();
        std::thread::Builder::new().spawn(move || machines::watch(&from_machines))?;
        std::thread::Builder::new().spawn(move || poller::serve(&requests, &to_screen))?;

        let is_told_to_end = Arc::new(AtomicBool::new(false));
        for signal in [SIGTERM, SIGHUP] {
            signal_hook::flag::register(signal, Arc::clone(&is_told_to_end))?;
        }
        let shown = ratatui::try_init().and_then(|mut terminal| {
            show(&mut terminal, dashboard, &updates, &to_poller, &is_told_to_end)
        });
        ratatui::try_restore()?;
        shown?;
        Ok(Outcome::Success)
    }
}

fn show(
    terminal: &mut DefaultTerminal,
    mut dashboard: Dashboard,
    updates: &mpsc::Receiver<Update>,
    poller: &mpsc::Sender<PollerRequest>,
    is_told_to_end: &AtomicBool,
) -> io::Result<()> {
    let mut sent_focus = dashboard.focus().clone();
    let mut has_changed = true;
    while !is_told_to_end.load(Ordering::Relaxed) {
        for update in updates.try_iter() {
            has_changed = true;
            match update {
                Update::Runs(runs) => dashboard.show_runs(runs),
                Update::Detail(detail) => dashboard.detail = detail,
                Update::Machines(machines) => dashboard.machines = machines,
                Update::Message(text) => dashboard.notification = Some(printable(&text)),
            }
        }
        let tell = |request| {
            poller.send(request).map_err(|_| io::Error::other("the dashboard has lost its source"))
        };
        if sent_focus != *dashboard.focus() {
            sent_focus = dashboard.focus().clone();
            tell(PollerRequest::Focus(sent_focus.clone()))?;
        }
        if std::mem::take(&mut has_changed) {
            terminal.draw(|frame| dashboard.draw(frame.buffer_mut()))?;
        }
        if event::poll(CHECK_UPDATES_EVERY)? {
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
