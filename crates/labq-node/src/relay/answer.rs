//! Answering each kind of request.

use std::process::Stdio;

use labq_core::run::ProcessId;
use labq_core::slurm::ClusterInfo;
use labq_engine::ports::Scheduler;
use labq_engine::relay::Relay;
use labq_engine::wire::{Assemble, Incoming, Reply, Request};
use labq_slurm::variables;
use labq_store::attempt::RunFolder;
use labq_store::dataset::{self, Pattern};
use labq_store::{Result, Store, files, old_state, receipts};
use rustix::process::Signal;

use super::login::Login;
use super::requests::*;
use crate::cache_search::CacheSearch;
use crate::disk_usage::DiskUsageRequest;
use crate::machine::{self, logind};
use crate::provision::{self, ProvisionRequest};
use crate::{data, host_info, notifier, os, private_folders, processes};

impl Login {
    /// Answers a request, which came with some bytes. `say` gives the user a line of progress
    /// meanwhile.
    pub fn answer(&mut self, request: Incoming, bytes: &[u8], say: &dyn Fn(&str)) -> Result<Reply> {
        match request.name.as_str() {
            HostInfoRequest::NAME => request.reply(|HostInfoRequest { settings, drive }| {
                let disk =
                    drive.as_ref().or(settings.work.as_ref()).map(|path| machine::expand(path));
                let disk = disk.unwrap_or_else(|| self.home.root().to_owned());
                Ok(host_info::gather(&self.home, &settings, disk))
            }),
            PrepareHost::NAME => request.reply(|body| self.prepare(body)),
            MakePrivate::NAME => request.reply(|MakePrivate { host_setup, shared_fs }| {
                Ok(private_folders::make(&host_setup, shared_fs)?)
            }),
            Assemble::NAME => request.reply(|Assemble { local_dir, manifest }| {
                manifest.assemble(&Store::open(&local_dir)?)
            }),
            ProvisionRequest::NAME => request.reply(|body: ProvisionRequest| {
                let (environment, _) = self.activations.environment(&body.settings)?;
                provision::provision(&body, environment, say)
            }),
            ClusterInfoRequest::NAME => request.reply(|body| self.cluster_info(&body)),
            TestSubmit::NAME => request.reply(|TestSubmit { script, arguments, cluster }| {
                self.slurm()?.on_cluster(cluster.as_deref()).test_submit(&script, &arguments)
            }),
            FindRoute::NAME => {
                request.reply(|FindRoute(TestSubmit { script, arguments, cluster })| {
                    let slurm = self.slurm()?.on_cluster(cluster.as_deref());
                    Ok(slurm.trial_submit(&script, &arguments)?.ok().flatten().map(|job| job.route))
                })
            }
            PartitionUsers::NAME => request.reply(|PartitionUsers(job)| {
                let (id, cluster) = job.split_once(';').unzip();
                self.slurm()?.on_cluster(cluster).partition_users(id.unwrap_or(&job))
            }),
            ListHoldings::NAME => request.reply(|ListHoldings(query)| query.answer()),
            AmendReceipts::NAME => request
                .reply(|AmendReceipts { keeper, changes }| Ok(receipts::amend(&keeper, changes)?)),
            Hash::NAME => request.reply(|Hash(paths)| {
                paths.iter().map(|path| Ok(dataset::hash(&path.0)?)).collect()
            }),
            Match::NAME => request.reply(|Match { root, glob }| Pattern::new(&glob)?.find(&root)),
            PrepareDataDirs::NAME => request.reply(|body: PrepareDataDirs| {
                data::drop_stale_links(&body.project, &body.declared, &body.data)?;
                data::prepare_folders(&body.project, &body.datasets, &body.data)?;
                Ok(which::which("rsync").is_ok())
            }),
            DiskUsageRequest::NAME => request.reply(|body: DiskUsageRequest| body.take()),
            Move::NAME => request.reply(|Move(pairs)| {
                for (from, to) in &pairs {
                    files::move_beside(&from.0, &to.0)?;
                }
                Ok(())
            }),
            FindState::NAME => request.reply(|FindState(writers)| old_state::find(&writers)),
            CacheSearch::NAME => request.reply(|search: CacheSearch| Ok(search.run())),
            MoveState::NAME => {
                request.reply(|MoveState { bin, moves }| old_state::move_all(&bin, &moves))
            }
            Samples::NAME => request.reply(|Samples(folders)| {
                Ok(folders
                    .into_iter()
                    .map(|path| RunFolder::on_disk(path).read_usage().ok())
                    .collect())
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
        let ClusterInfoRequest { cluster, login, work, wants_use } = request;
        let user_variables = self.user_variables(login.as_ref());
        let cluster = cluster.clone().or_else(|| variables::default_cluster(&user_variables));
        let mut info = self.slurm()?.on_cluster(cluster.as_deref()).cluster_info(*wants_use)?;
        info.default_options = variables::default_options(&user_variables);
        for written in work {
            info.work = self.activations.expand_if_set(written)?.filter(|path| path.is_dir());
            if info.work.is_some() {
                break;
            }
        }
        Ok(info)
    }
}

/// Starts a process as the agent would be started, to test whether it outlives the login.
fn start_canary() -> Result<ProcessId> {
    let mut command = logind::command_outliving_logout(std::env::current_exe()?);
    command.args(["relay", "--canary"]).stdin(Stdio::null());
    let canary = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    Ok(processes::identify(canary.id()))
}
