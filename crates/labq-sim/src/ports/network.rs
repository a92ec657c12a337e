//! SSH, on which requests come late, replies are lost and hosts are cut off.

use std::cell::Cell;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use labq_core::UserError;
use labq_core::env::Vars;
use labq_core::host::{Host, HostSettings};
use labq_engine::link::{Channel, ChannelState, Link, Network};
use labq_engine::ports::Scheduler;
use labq_engine::relay::{Relay, RelayHost};
use labq_engine::submitter::Variables;
use labq_engine::wire::{Incoming, Outgoing, Reply};
use labq_store::{Error, Result};

use super::scheduler::FakeScheduler;
use super::{Fake, agent_client, ports};
use crate::coverage::Counter;
use crate::scenario::{MachineId, NAMES};
use crate::world::{self, Kind, World, millis, step};

const RETRY_EVERY: Duration = Duration::from_secs(1);

impl Network for Fake {
    fn channel(&self, host: &Host) -> Box<dyn Channel> {
        let machine = NAMES.iter().position(|name| *name == host.name()).expect("a known host");
        Box::new(FakeChannel { machine, state: ChannelState::Closed, retry_at: Duration::ZERO })
    }

    /// The hosts take turns, in any order.
    fn for_each(&self, mut links: Vec<&mut Link>, work: &(dyn Fn(&mut Link) + Sync)) {
        world::with(|world| world.rng.shuffle(&mut links));
        links.into_iter().for_each(work);
    }
}

#[derive(Debug)]
struct FakeChannel {
    machine: MachineId,
    state: ChannelState,
    retry_at: Duration,
}

impl World {
    fn can_reach(&self, machine: MachineId) -> bool {
        let host = &self.machines[machine];
        self.now >= host.off_until.max(host.cut_off_until)
    }

    fn has_bad_line(&mut self, fault: Counter) -> bool {
        self.strikes(self.scenario.bad_line / 3, fault)
    }
}

impl FakeChannel {
    /// Has a new relay answer a request, and returns the reply if that arrives.
    fn exchange(&self, request: &Outgoing, bytes: &[u8]) -> Option<Reply> {
        let machine = self.machine;
        let delay = world::with(|world| {
            if world.has_bad_line(Counter::Partition) {
                world.machines[machine].cut_off_until = world.now + world.up_to(millis(4000));
            }
            let is_late = world.has_bad_line(Counter::RequestLate);
            world.can_reach(machine).then(|| is_late.then(|| world.up_to(millis(3000))))
        })?;
        let (json, bytes, reply) = (request.json.clone(), bytes.to_vec(), Rc::new(Cell::new(None)));
        let mailbox = Rc::clone(&reply);
        let relay = world::spawn(Kind::Relay, machine, move || {
            world::sleep(delay.unwrap_or_default());
            let mut relay = Relay { ports: ports(), agent: &agent_client(), host: &mut Fake };
            let answer = Incoming::parse(&json).and_then(|request| relay.answer(request, &bytes));
            if let Err(error) = &answer {
                world::with(|world| world.note(|| format!("fails: {error}")));
            }
            mailbox.set(Some(answer.unwrap_or_else(|error| Reply::error(&error))));
        });
        // The client has given up on a late request, which the host carries out all the same.
        if delay.is_some() {
            return None;
        }
        world::join(relay);
        step("reply", Path::new(request.label)).ok()?;
        if world::with(|world| world.has_bad_line(Counter::ReplyLost)) {
            None
        } else {
            reply.take()
        }
    }
}

impl Channel for FakeChannel {
    fn call(&mut self, request: &Outgoing, bytes: &[u8], _: &dyn Fn(&str)) -> Result<Reply> {
        let down = || Error::Unavailable(UserError::new("it does not answer", "wait"));
        if self.state == ChannelState::Down {
            return Err(down());
        }
        step("call", &Path::new(NAMES[self.machine]).join(request.label))?;
        let reply = self.exchange(request, bytes);
        self.state = if reply.is_some() { ChannelState::Open } else { ChannelState::Down };
        self.retry_at = world::with(|world| world.now) + RETRY_EVERY;
        reply.ok_or_else(down)
    }

    fn state(&self) -> ChannelState {
        self.state
    }

    fn connect_early(&mut self) {
        if world::with(|world| world.now >= self.retry_at && world.can_reach(self.machine)) {
            self.state = ChannelState::Open;
        }
    }

    fn yield_if_wanted(&mut self) {}

    fn hang_up(&self) {}

    fn close(&mut self) {
        self.state = ChannelState::Closed;
    }

    fn binary(&mut self) -> Result<String> {
        Ok("labq".into())
    }
}

impl RelayHost for Fake {
    fn variables(&mut self, _: &HostSettings) -> Result<Variables> {
        let has_secret = world::with(|world| world.scenario.has_secret);
        Ok(has_secret.then(|| ("SECRET".into(), "value".into())).into_iter().collect())
    }

    fn scheduler(&mut self, _: Option<&str>, _: &Vars) -> Result<Box<dyn Scheduler>> {
        Ok(Box::new(FakeScheduler::default()))
    }
}
