//! Declares, binds and deletes queues beside the traffic, each request waiting for the answer to the last.

use std::thread;
use std::time::Instant;

use super::board::Board;
use crate::amqp::Channel;
use crate::error::Fault;
use crate::interrupt::CHECK_INTERVAL;
use crate::report::Churn;
use crate::setup::Setup;

const OPERATIONS_PER_QUEUE: u64 = 3;

pub fn run(setup: &Setup, queues: u32, board: &Board) -> Result<Churn, Fault> {
    let mut channel = Channel::open(setup.broker)?;
    while board.now_ns() < board.measure_from_ns && !board.is_stopped() {
        thread::sleep(CHECK_INTERVAL);
    }
    let indices = || (0..queues).take_while(|_| !board.is_stopped());
    let started = Instant::now();
    for index in indices() {
        let name = setup.names.churned_queue(index);
        channel.declare_exclusive(&name)?;
        channel.bind(&name, &setup.names.idle_filter(index), setup.workload)?;
    }
    indices().try_for_each(|index| channel.delete_queue(&setup.names.churned_queue(index)))?;
    let measured_s = started.elapsed().as_secs_f64();
    channel.close()?;

    let operations = u64::from(queues) * OPERATIONS_PER_QUEUE;
    Ok(Churn { operations, measured_s, operations_per_s: (operations as f64 / measured_s) as u64 })
}
