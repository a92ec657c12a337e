//! Answering each kind of request.

use std::process::Stdio;

use labq_core::run::ProcessId;
use labq_core::slurm::ClusterInfo;
use labq_engine::ports::Scheduler;
use labq_engine::relay::Relay;
use labq_engine::wire::{Assemble, Incoming, Reply, Request};
use labq_store::attempt::RunFolder;
use labq_store::dataset::{self, Pattern};
use labq_store::{Result, Store, files, old_state, receipts};
use rustix::process::Signal;

use super::login::Login;
use super::requests::*;
use crate::disk_usage::DiskUsageRequest;
use crate::machine::{self, logind};
use crate::provision::{self, ProvisionRequest};
use crate::{data, notifier, os, private_folders, processes};

impl Login {
    /// Answers a request, which came with some bytes. `say` gives the user a line meanwhile.
    pub fn answer(&mut self, request: Incoming, bytes: &[u8], say: &dyn Fn(&str)) -> Result<Reply> {
        match request.name.as_str() {
            HostInfoRequest::NAME => request.reply(|HostInfoRequest { settings, drive }| {
                let disk = drive.as_ref().or(settings.work.as_ref()).map(|it| machine::expand(it));
                let disk = disk.unwrap_or_else(|| self.home.root().to_owned());
                Ok(crate::host_info::gather(&self.home, &settings, disk))
            }),
            PrepareHost::NAME => request.reply(|it| self.prepare(it)),
            MakePrivate::NAME => request.reply(|MakePrivate { host_setup, shared_fs }| {
                Ok(private_folders::make(&host_setup, shared_fs)?)
            }),
            Assemble::NAME => request.reply(|Assemble { local_dir, manifest }| {
                manifest.assemble(&Store::open(&local_dir)?)
            }),
            ProvisionRequest::NAME => request.reply(|it: ProvisionRequest| {
                let (environment, _) = self.activations.environment(&it.settings)?;
                provision::provide(&it, environment, say)
            }),
            ClusterInfoRequest::NAME => request.reply(|it| self.cluster_info(&it)),
            TestSubmit::NAME => request.reply(|TestSubmit { script, arguments }| {
                self.slurm()?.test_submit(&script, &arguments)
            }),
            PartitionUsers::NAME => {
                request.reply(|PartitionUsers(job)| self.slurm()?.partition_users(&job))
            }
            ListHoldings::NAME => request.reply(|ListHoldings(query)| query.answer()),
            AmendReceipts::NAME => request
                .reply(|AmendReceipts { keeper, changes }| Ok(receipts::amend(&keeper, changes)?)),
            Hash::NAME => request.reply(|Hash(paths)| {
                paths.iter().map(|path| Ok(dataset::hash(&path.0)?)).collect()
            }),
            Match::NAME => request.reply(|Match { root, glob }| Pattern::new(&glob)?.find(&root)),
            PrepareDataDirs::NAME => request.reply(|it: PrepareDataDirs| {
                data::drop_stale_links(&it.project, &it.declared, &it.data)?;
                data::furnish(&it.project, &it.datasets, &it.data)?;
                Ok(which::which("rsync").is_ok())
            }),
            DiskUsageRequest::NAME => request.reply(|it: DiskUsageRequest| it.take()),
            Move::NAME => request.reply(|Move(pairs)| {
                pairs.iter().try_for_each(|(from, to)| Ok(files::move_beside(&from.0, &to.0)?))
            }),
            FindState::NAME => request.reply(|FindState(writers)| old_state::find(&writers)),
            MoveState::NAME => {
                request.reply(|MoveState { bin, moves }| old_state::move_all(&bin, &moves))
            }
            Samples::NAME => request.reply(|Samples(folders)| {
                Ok(folders.into_iter().map(|it| RunFolder::on_disk(it).read_usage().ok()).collect())
            }),
            Notify::NAME => request.reply(|Notify { message, settings }| {
                let environment = match message.mail_jobs {
                    Some(_) => self.slurm()?.variables().clone().into(),
                    None => self.activations.environment(&settings)?.0,
                };
                Ok(notifier::deliver(&message, &environment))
            }),
            StartCanary::NAME => request.reply(|StartCanary| start_canary()),
            EndCanary::NAME => request.reply(|EndCanary(canary)| {
                let was_alive = processes::is_alive(&canary);
                processes::signal(&canary, Signal::TERM);
                Ok(was_alive)
            }),
            _ => {
                let agent = os::agent_client(&self.home);
                Relay { ports: os::ports(), agent: &agent, host: self }.answer(request, bytes)
            }
        }
    }

    fn cluster_info(&mut self, request: &ClusterInfoRequest) -> Result<ClusterInfo> {
        let ClusterInfoRequest { account, qos, work, wants_use } = request;
        let mut info =
            self.slurm()?.cluster_info(account.as_deref(), qos.as_deref(), *wants_use)?;
        for written in work {
            info.work = self.activations.expand_if_set(written)?.filter(|path| path.is_dir());
            if info.work.is_some() {
                break;
            }
        }
        Ok(info)
    }
}

fn start_canary() -> Result<ProcessId> {
    let mut command = logind::lasting(std::env::current_exe()?);
    command.args(["relay", "--canary"]).stdin(Stdio::null());
    let canary = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    Ok(processes::identify(canary.id()))
}
