//! The course of a schedule: two terminals in a storm of faults, and then one in the calm.

use std::path::PathBuf;
use std::time::Duration;

use labq_core::remote::TargetKind;
use labq_core::run::{LedgerRef, State};
use labq_engine::client::{Client, Fetch, Side};
use labq_store::Result;
use labq_store::project_state::ProjectState;

use crate::checker::Promise;
use crate::coverage::Counter;
use crate::ports::{self, agent, scheduler};
use crate::scenario::{JOBS, LAPTOP, MachineId, NAMES, Scenario};
use crate::submit::{revise, submit};
use crate::world::{self, Kind, millis};

/// One should do it, and the next find nothing to start.
const MOST_REPEATS: u32 = 3;
/// In the calm, everything ends well within this time.
const PATIENCE: Duration = Duration::from_secs(600);

fn scenario() -> Scenario {
    world::with(|world| world.scenario)
}

fn random(below: usize) -> usize {
    world::with(|world| world.rng.usize(..below))
}

fn pause(longest: u64) {
    world::sleep(world::with(|world| world.up_to(millis(longest))));
}

fn usual_side() -> Side {
    if scenario().target == TargetKind::Local { Side::Local } else { Side::Remote }
}

/// The first process of every schedule.
pub fn live() {
    ports::reset();
    if scenario().target == TargetKind::Cluster {
        scheduler::start_controller();
    }
    if scenario().has_cron && scenario().target != TargetKind::Cluster {
        scenario().hosts().for_each(agent::start_cron);
    }
    if scenario().is_unattended {
        leave_to_a_power_cut();
    } else {
        weather_a_storm();
    }
    (0..NAMES.len()).for_each(await_machine);
    world::sleep(scenario().lag);

    command("wait", |client| {
        wait_to_the_end(client)?;
        for found in read_state(client)?.inventory.runs() {
            if let Some(run) = found.run.ledger_ref() {
                world::with(|it| it.checker.check_ending(run, found.run.state(), &it.scenario));
            }
        }
        Ok(())
    });
    for _ in 0..MOST_REPEATS {
        command("run", |client| {
            if submit(client, JOBS.len(), usual_side())? > 0 {
                wait_to_the_end(client)
            } else {
                Ok(())
            }
        });
    }
    command("fetch", |client| {
        let (state, _) = client.project_state(Fetch::Late)?;
        world::with(|world| world.check_search(&state.inventory));
        let folders = state.inventory.runs().filter_map(|found| state.folder_of(&found));
        let folders: Vec<PathBuf> = folders.map(|folder| folder.into_path()).collect();
        client.remote.fetch_left_files(&folders).pop().map_or(Ok(()), Err)
    });
    world::with(|world| world.check_end());
}

/// Has two terminals type commands while faults strike.
fn weather_a_storm() {
    world::with(|world| {
        for host in world.scenario.hosts() {
            world.machines[host].cut_off_until = world.scenario.outage;
        }
    });
    for terminal in [(); 2].map(|()| world::spawn(Kind::Outsider, LAPTOP, type_commands)) {
        world::join(terminal);
    }
    // Runs go on meeting faults with nobody watching.
    pause(3000);
    world::with(|world| {
        world.is_calm = true;
        world.note(|| "FAULTS ARE OFF".into());
    });
}

/// Submits all jobs, cuts the power of a host, and checks that the hosts finish by themselves.
fn leave_to_a_power_cut() {
    world::with(|world| world.is_calm = true);
    command("run --detach", |client| submit(client, JOBS.len(), Side::Remote).map(drop));
    pause(2 * scenario().longest_run.as_millis() as u64);
    let host = 1 + random(scenario().hosts().len());
    world::with(|world| {
        world.checker.has_upset = true;
        world.cut_power(host);
    });
    let deadline = ports::ports().deadline(PATIENCE);
    while let Some(run) = world::with(|world| world.checker.unfinished_run()) {
        if deadline.has_passed() {
            let what = format!("{run:?} waits for a command after a power cut");
            world::with(|world| world.checker.accuse(Promise::Progress, what));
        }
        pause(1000);
    }
}

fn await_machine(machine: MachineId) {
    world::sleep(world::with(|world| {
        let machine = &world.machines[machine];
        machine.off_until.max(machine.cut_off_until).saturating_sub(world.now)
    }));
}

/// Runs one labq command. In the calm, it must not fail.
fn command(name: &str, body: impl FnOnce(&Client) -> Result<()> + 'static) {
    await_machine(LAPTOP);
    let pid = world::spawn(Kind::Client, LAPTOP, || {
        let Err(error) = body(&ports::client()) else { return };
        world::with(|world| {
            world.note(|| format!("fails: {error}"));
            if world.is_calm {
                world.checker.accuse(Promise::Progress, format!("a command fails: {error}"));
            }
        });
    });
    world::with(|world| world.note(|| format!("$ labq {name} (Client {pid})")));
    world::join(pid);
}

fn type_commands() {
    let scenario = scenario();
    for turn in 0..2 + random(3) {
        pause(if turn == 0 { 50 } else { 1500 });
        match if turn == 0 { 0 } else { random(10) } {
            0..4 => {
                let jobs = if random(3) == 0 { 1 + random(2) } else { JOBS.len() };
                let side = if random(8) == 0 { Side::Local } else { usual_side() };
                let follows = random(3) == 0;
                command(&format!("run {} on {side:?}", JOBS[..jobs].join(" ")), move |client| {
                    submit(client, jobs, side)?;
                    if follows { follow(client, millis(2500)).map(drop) } else { Ok(()) }
                });
            }
            8 | 9 => command("run --priority", revise),
            4 | 5 => command("wait", |client| follow(client, millis(1500)).map(drop)),
            6 if scenario.is_impatient && scenario.target != TargetKind::Local => {
                let host = NAMES[1 + random(scenario.hosts().len())];
                command(&format!("hosts --gone {host}"), move |it| {
                    it.remote.declare_gone(host).map(drop)
                });
            }
            _ => command("cancel", move |client| cancel(client, scenario.is_impatient)),
        }
    }
}

/// Reads the project's state as `labq status` does, and notes what the user has seen.
fn read_state(client: &Client) -> Result<ProjectState> {
    let (state, _) = client.project_state(Fetch::Quick)?;
    world::with(|world| {
        for found in state.inventory.runs() {
            if found.run.state() == State::Unknown {
                world.coverage.count(Counter::InDoubt);
            }
            if let Some(run) = found.run.ledger_ref() {
                world.checker.note_shown(run, found.run.state());
            }
        }
    });
    Ok(state)
}

/// Follows the unfinished runs for a while, and returns how many submissions may get further.
fn follow(client: &Client, patience: Duration) -> Result<usize> {
    let (state, deadline) = (read_state(client)?, ports::ports().deadline(patience));
    let mut left = 0;
    for side in [Side::Local, Side::Remote] {
        let own = state.submissions.iter().filter(|(_, submission)| Side::of(submission) == side);
        let numbers: Vec<u32> = own.map(|(&number, _)| number).collect();
        while !numbers.is_empty()
            && !client.wait(side, &numbers, millis(1000))?.is_some_and(|it| it.is_final)
        {
            if deadline.has_passed() {
                left += numbers.len();
                break;
            }
            // A user who looks less often makes for a quicker simulation.
            pause(1000);
        }
    }
    Ok(left)
}

fn wait_to_the_end(client: &Client) -> Result<()> {
    if follow(client, PATIENCE)? > 0 {
        world::with(|it| {
            it.checker.accuse(Promise::Progress, "queued runs never come to an end".into())
        });
    }
    Ok(())
}

/// Cancels some of the live runs. With `--force`, those that do not answer or stop are abandoned.
fn cancel(client: &Client, is_forced: bool) -> Result<()> {
    let state = read_state(client)?;
    let (mut reachable, mut silent): (Vec<(Side, LedgerRef)>, Vec<LedgerRef>) = Default::default();
    for found in state.inventory.runs().filter(|found| found.run.state().is_live() && random(3) > 0)
    {
        let (Some(run), Some(submission)) =
            (found.run.ledger_ref(), state.submission_of(found.run))
        else {
            continue;
        };
        world::with(|world| world.checker.cancelled.insert(run));
        if found.run.state() == State::Unknown || (is_forced && found.run.progress.cancel_requested)
        {
            silent.push(run);
        } else {
            reachable.push((Side::of(submission), run));
        }
    }
    for side in [Side::Local, Side::Remote] {
        let runs: Vec<_> =
            reachable.iter().filter(|(of, _)| *of == side).map(|(_, run)| *run).collect();
        if !runs.is_empty() {
            client.cancel(side, &runs)?;
        }
    }
    if is_forced && !silent.is_empty() {
        client.abandon(&silent)?;
        read_state(client)?;
    }
    Ok(())
}
