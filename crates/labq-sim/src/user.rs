//! The course of a schedule: two terminals in a storm of faults, and then one in the calm.

use labq_core::run::LedgerRef;

use crate::client::Client;
use crate::scenario::{JOBS, Target};
use crate::world::{Kind, LAPTOP, MACHINES, Process};

/// One should do it, and the next find nothing to start.
const MOST_REPEATS: u32 = 2;
const MOST_LOOKS: u32 = 100;
const LOOK_EVERY: u64 = 80;

pub async fn live(p: Process) {
    let terminals = [(); 2].map(|()| p.spawn(Kind::Outsider, LAPTOP, type_commands));
    for terminal in terminals {
        p.join(terminal).await;
    }
    // Runs go on meeting faults with nobody watching.
    p.sleep(1 + p.random(200)).await;
    p.world().is_calm = true;
    p.world().note(|| "FAULTS ARE OFF".into());
    for machine in 0..MACHINES {
        await_machine(&p, machine).await;
    }

    command(&p, "wait", async |p, mut client| {
        wait(&p, &mut client).await;
        check_endings(&p, &mut client).await;
    })
    .await;
    command(&p, "run, until there is nothing to do", async |p, mut client| {
        for _ in 0..MOST_REPEATS {
            if client.run(JOBS.len(), p.scenario().target).await {
                wait(&p, &mut client).await;
            }
        }
        client.fetch().await;
        p.world().check_end();
    })
    .await;
}

async fn await_machine(p: &Process, machine: usize) {
    let left = {
        let world = p.world();
        let computer = &world.computers[machine];
        computer.off_until.max(computer.cut_off_until).saturating_sub(world.now)
    };
    p.sleep(left + 1).await;
}

async fn command<F: Future<Output = ()> + 'static>(
    p: &Process,
    name: &str,
    body: impl FnOnce(Process, Client) -> F,
) {
    await_machine(p, LAPTOP).await;
    let pid = p.spawn(Kind::Client, LAPTOP, |p| body(p.clone(), Client::new(&p)));
    p.world().note(|| format!("$ labq {name} (Client {pid})"));
    p.join(pid).await;
}

async fn type_commands(p: Process) {
    let scenario = p.scenario();
    for turn in 0..2 + p.random(3) {
        p.sleep(1 + p.random(if turn == 0 { 10 } else { 120 })).await;
        match if turn == 0 { 0 } else { p.random(8) } {
            0..4 => {
                let jobs = if p.random(3) == 0 { 1 } else { JOBS.len() };
                let target = if p.random(8) == 0 { Target::Local } else { scenario.target };
                let name = format!("run {} --on {target:?}", JOBS[..jobs].join(" "));
                command(&p, &name, async move |p, mut client| {
                    if client.run(jobs, target).await && target == Target::Assigned {
                        follow_a_while(p, client).await;
                    }
                })
                .await;
            }
            4 | 5 => command(&p, "wait", follow_a_while).await,
            6 if scenario.is_impatient && scenario.target != Target::Local => {
                let host = 1 + p.random(scenario.target.hosts().len() as u64) as usize;
                let name = format!("hosts --gone h{host}");
                command(&p, &name, async move |_, mut client| client.declare_gone(host).await)
                    .await;
            }
            _ => {
                let is_forced = scenario.is_impatient;
                let name = if is_forced { "cancel --force" } else { "cancel" };
                command(&p, name, async move |_, mut client| client.cancel(is_forced).await).await;
            }
        }
    }
}

async fn follow_a_while(p: Process, mut client: Client) {
    for _ in 0..3 {
        if !client.follow().await {
            p.sleep(1 + p.random(LOOK_EVERY)).await;
        }
    }
}

async fn wait(p: &Process, client: &mut Client) {
    for _ in 0..MOST_LOOKS {
        if client.follow().await {
            return;
        }
        p.sleep(LOOK_EVERY).await;
    }
    p.world().truth.accuse(3, "runs that were queued never come to an end".into());
}

async fn check_endings(p: &Process, client: &mut Client) {
    let project_state = client.project_state().await;
    let retries = p.scenario().retries;
    let ticketed = project_state
        .inventory
        .runs()
        .filter_map(|found| Some((found.run.ledger_ref()?, found.run)));
    let endings: Vec<(LedgerRef, _)> =
        ticketed.map(|(ledger_ref, run)| (ledger_ref, run.state())).collect();
    for (ledger_ref, state) in endings {
        p.world().truth.check_ending(ledger_ref, state, retries);
    }
}
