//! The engine's ports, filled with the simulated world.

pub mod agent;
mod file;
mod file_system;
mod machine;
mod network;
mod program;
pub mod scheduler;
mod supervisor;

use labq_engine::HomePaths;
use labq_engine::agent_client::AgentClient;
use labq_engine::client::Client;
use labq_engine::link::SharedLinks;
use labq_engine::ports::Ports;
use labq_store::ports::{Fs, System};

use crate::world;

pub const USER: &str = "user";

/// The ports of whichever process is running.
#[derive(Debug)]
pub struct Fake;

pub fn ports() -> Ports {
    let system = System { fs: Fs(&Fake), clock: &Fake };
    Ports { system, processes: &Fake, machine: &Fake, work_folders: &Fake }
}

fn home() -> HomePaths {
    HomePaths::new("/home".into(), &ports().machine.host_name())
}

fn agent_client() -> AgentClient {
    AgentClient::new(ports(), home(), Box::new(Fake))
}

/// The client of one labq command.
pub fn client() -> Client {
    let store = ports().store_at(&world::with(|world| world.scenario.project()));
    Client::new(ports(), store, USER.into(), agent_client(), SharedLinks::new(Box::new(Fake)))
}

/// Forgets what the last schedule on this thread has left in the ports.
pub fn reset() {
    agent::reset();
    scheduler::reset();
}
