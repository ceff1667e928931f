//! The one thread that changes the routing tables.

use std::io;

use corelane_core::Request;
use corelane_shard::{Amendment, Control, Mail, Sequel};
use corelane_store::{Batch, Snapshot};
use crossbeam_channel::{Receiver, Sender};

use super::disk_thread::DiskJob;
use super::post::{Letter, Shardboxes};
use crate::allocator::release_free_memory;

pub(super) enum ControlJob {
    Requests(Vec<Request>),
    Amend(Vec<Amendment>, Sender<Result<(), String>>),
    Follow(Sequel, Box<dyn Fn() + Send>),
    /// Passed on to the disk thread, which an operator must not keep alive.
    Snapshot(Sender<io::Result<Snapshot>>),
    ReleaseFreeMemory,
    Stop,
}

pub(super) fn run_control(
    mut control: Control,
    jobs: &Receiver<ControlJob>,
    (disk, committed): (&Sender<DiskJob>, &Receiver<Batch>),
    boxes: &Shardboxes,
) {
    let finish = |control: &mut Control, batch: Option<Batch>| {
        let batch = batch.and_then(|batch| disk.send(DiskJob::Commit(None, batch)).ok().and(committed.recv().ok()));
        control.finish_step(batch, |to, notes| boxes.send(to, Letter::Mail(Mail::Control(notes))));
    };
    let mut homes = boxes.ids().cycle();
    let mut tell_changed: Box<dyn Fn() + Send> = Box::new(|| ());
    let (mut is_stopping, mut told_version) = (false, control.topology_version());
    while !is_stopping || control.has_work() {
        let first = if control.has_work() { None } else { Some(jobs.recv().unwrap_or(ControlJob::Stop)) };
        for job in first.into_iter().chain(jobs.try_iter().take(jobs.len())) {
            match job {
                ControlJob::Requests(requests) => control.handle_requests(requests),
                ControlJob::Amend(amendments, reply) => {
                    let mut planned = control.begin_amendments(amendments, |vhost, name, spec| {
                        boxes.call(homes.next()?, move |shard| shard.make_queue(vhost, name, spec)).recv().ok()
                    });
                    finish(&mut control, planned.as_mut().ok().and_then(Option::take));
                    _ = reply.send(planned.map(drop));
                }
                ControlJob::Follow(sequel, changed) => {
                    control.set_sequel(sequel);
                    tell_changed = changed;
                }
                ControlJob::Snapshot(reply) => _ = disk.send(DiskJob::Snapshot(reply)),
                ControlJob::ReleaseFreeMemory => release_free_memory(),
                ControlJob::Stop => is_stopping = true,
            }
        }
        let batch = control.begin_step();
        finish(&mut control, batch);
        let version = control.topology_version();
        if std::mem::replace(&mut told_version, version) != version {
            tell_changed();
        }
    }
    // The management API may be reading the tables for as long as the process lives.
    std::mem::forget(control);
}
