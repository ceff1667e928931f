//! One io_uring, behind operations that are safe to call.

use std::mem::ManuallyDrop;
use std::os::fd::RawFd;
use std::time::Duration;
use std::{io, process};

use io_uring::types::{Fd, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};

use super::buffers::{self, Buffers};
use crate::Token;
use crate::sends::Outgoing;

/// Both are small because recent kernels count the queues as locked memory. A ring takes 32 KiB.
const SUBMISSION_ENTRIES: u32 = 128;
const COMPLETION_ENTRIES: u32 = 1024;
/// More than a socket takes at once, and within what an entry can describe.
const MAX_SEND_BYTES: usize = 1 << 30;

/// What a completion is about. It travels as the entry's user data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Receive {
        token: Token,
        serial: u32,
    },
    /// With its index in the batch.
    Send(u32),
    Watch(RawFd),
    Cancel,
}

impl Operation {
    pub const SERIAL_LIMIT: u32 = 1 << 30;

    fn pack(self) -> u64 {
        let (kind, serial, subject) = match self {
            Self::Receive { token, serial } => (0, serial, token),
            Self::Send(index) => (1, 0, index),
            Self::Watch(descriptor) => (2, 0, descriptor as u32),
            Self::Cancel => (3, 0, 0),
        };
        kind << 62 | u64::from(serial) << 32 | u64::from(subject)
    }

    fn unpack(user_data: u64) -> Self {
        let subject = user_data as u32;
        match user_data >> 62 {
            0 => Self::Receive { token: subject, serial: (user_data >> 32) as u32 },
            1 => Self::Send(subject),
            2 => Self::Watch(subject as RawFd),
            _ => Self::Cancel,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Completion {
    pub operation: Operation,
    pub flags: u32,
    result: i32,
}

pub(super) struct Ring {
    ring: IoUring,
    buffers: ManuallyDrop<Buffers>,
    /// Moved out of the kernel's queue after every system call, so that it seldom overflows.
    completions: Vec<Completion>,
    wait_flags: EnterFlags,
}

impl Ring {
    /// The ring starts disabled, so that it can be made on one thread and belong to another.
    pub fn new() -> io::Result<Self> {
        let ring = IoUring::builder()
            .setup_r_disabled()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_submit_all()
            .setup_cqsize(COMPLETION_ENTRIES)
            .build(SUBMISSION_ENTRIES)
            .map_err(explain)?;
        // A disabled ring refuses to be entered. Any other refusal comes from a filter on the system call.
        if let Err(error) = ring.submit()
            && error.raw_os_error() != Some(libc::EBADFD)
        {
            return Err(explain(error));
        }
        let buffers = Buffers::new()?;
        // SAFETY: `drop` frees the buffers only after unregistering them.
        unsafe { buffers.register(&ring.submitter()) }.map_err(explain)?;
        // Otherwise an idle shard shows as a CPU that is stuck waiting for a disk.
        let wait_flags = if ring.params().is_feature_no_iowait() { EnterFlags::NO_IOWAIT } else { EnterFlags::empty() };
        Ok(Self { ring, buffers: ManuallyDrop::new(buffers), completions: Vec::new(), wait_flags })
    }

    /// Makes this thread the only one that may use the ring.
    pub fn enable(&self) -> io::Result<()> {
        self.ring.submitter().register_enable_rings()
    }

    /// Asks for a completion each time the descriptor becomes readable.
    pub fn watch(&mut self, descriptor: RawFd) -> io::Result<()> {
        let entry = opcode::PollAdd::new(Fd(descriptor), libc::POLLIN as u32).multi(true).build();
        // SAFETY: the entry points at no memory.
        unsafe { self.push(entry, Operation::Watch(descriptor)) }
    }

    pub fn receive(&mut self, socket: RawFd, operation: Operation) -> io::Result<()> {
        // SAFETY: the entry writes only to the registered buffers.
        unsafe { self.push(opcode::RecvMulti::new(Fd(socket), buffers::GROUP).build(), operation) }
    }

    pub fn cancel(&mut self, operation: Operation) -> io::Result<()> {
        let entry = opcode::AsyncCancel::new(operation.pack()).build().flags(squeue::Flags::SKIP_SUCCESS);
        // SAFETY: the entry points at no memory.
        unsafe { self.push(entry, Operation::Cancel) }
    }

    /// Tries each contiguous send once, and records how it went. None waits for room, so all are over on return.
    pub fn send_contiguous(&mut self, batch: &mut [Outgoing], socket_of: impl FnMut(Token) -> Option<RawFd>) {
        if let Err(error) = self.try_send_contiguous(batch, socket_of) {
            // Returning or unwinding would free memory that the kernel may be about to send.
            tracing::error!(%error, "io_uring failed with sends under way");
            process::abort();
        }
    }

    fn try_send_contiguous(
        &mut self,
        batch: &mut [Outgoing],
        mut socket_of: impl FnMut(Token) -> Option<RawFd>,
    ) -> io::Result<()> {
        let mut unfinished = 0;
        for (index, outgoing) in batch.iter().enumerate() {
            let (Some(bytes), Some(socket)) = (outgoing.contiguous(), socket_of(outgoing.token)) else { continue };
            let send = opcode::Send::new(Fd(socket), bytes.as_ptr(), bytes.len().min(MAX_SEND_BYTES) as u32);
            let entry = send.flags(libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL).build();
            // SAFETY: the batch stays borrowed until the loop below has seen every send complete.
            unsafe { self.push(entry, Operation::Send(index as u32)) }?;
            unfinished += 1;
        }
        if unfinished > 0 {
            self.submit()?;
        }
        loop {
            self.completions.retain(|completion| {
                let Operation::Send(index) = completion.operation else { return true };
                let outgoing = &mut batch[index as usize];
                let offered_bytes = outgoing.contiguous().map_or(0, |bytes| bytes.len().min(MAX_SEND_BYTES));
                let result = usize::try_from(completion.result);
                outgoing.record(offered_bytes, result.map_err(|_| io::Error::from_raw_os_error(-completion.result)));
                unfinished -= 1;
                false
            });
            if unfinished == 0 {
                return Ok(());
            }
            self.wait(1, None)?;
        }
    }

    /// Submits what is queued, and collects what is ready.
    pub fn poll(&mut self) -> io::Result<()> {
        let queued = self.ring.submission().len() as u32;
        // SAFETY: no argument is passed, and each queued entry was vouched for when it was pushed.
        let result =
            unsafe { self.ring.submitter().enter::<libc::sigset_t>(queued, 0, EnterFlags::GETEVENTS.bits(), None) };
        self.collect(result)
    }

    /// Submits what is queued, and waits for `wanted` new completions.
    pub fn wait(&mut self, wanted: usize, timeout: Option<Duration>) -> io::Result<()> {
        let timeout = timeout.map(Timespec::from);
        let arguments = timeout.as_ref().map_or(SubmitArgs::new(), |timeout| SubmitArgs::new().timespec(timeout));
        let result = self.ring.submitter().submit_with_args_and_flags(wanted, &arguments, self.wait_flags);
        self.collect(result)
    }

    pub fn completions(&self) -> &[Completion] {
        &self.completions
    }

    /// Hands over each completion, with the bytes that it received.
    pub fn drain_completions(&mut self, mut handle: impl FnMut(Completion, &[u8])) {
        for completion in self.completions.drain(..) {
            if completion.result == -libc::ENOBUFS {
                self.buffers.grow();
            }
            match (cqueue::buffer_select(completion.flags), usize::try_from(completion.result)) {
                // SAFETY: every completion that used a buffer passes here, in the kernel's order.
                (Some(id), Ok(length @ 1..)) => unsafe {
                    self.buffers.take(id, length, |input| handle(completion, input));
                },
                _ => handle(completion, &[]),
            }
        }
    }

    /// # Safety
    ///
    /// Whatever the entry points at must stay valid until it completes.
    unsafe fn push(&mut self, entry: squeue::Entry, operation: Operation) -> io::Result<()> {
        let entry = entry.user_data(operation.pack());
        // SAFETY: passed on to the caller.
        while unsafe { self.ring.submission().push(&entry) }.is_err() {
            self.submit()?;
        }
        Ok(())
    }

    fn submit(&mut self) -> io::Result<()> {
        let result = self.ring.submit();
        self.collect(result)
    }

    fn collect(&mut self, entered: io::Result<usize>) -> io::Result<()> {
        let mut entered = entered;
        loop {
            self.completions.extend(self.ring.completion().map(|entry| Completion {
                operation: Operation::unpack(entry.user_data()),
                flags: entry.flags(),
                result: entry.result(),
            }));
            if let Err(error) = entered
                && !matches!(error.raw_os_error(), Some(libc::ETIME | libc::EINTR | libc::EBUSY | libc::EAGAIN))
            {
                return Err(error);
            }
            // An entry left in the queue could outlive its descriptor. Submitting also fetches an overflow.
            let queue = self.ring.submission();
            if queue.is_empty() && !queue.cq_overflow() {
                return Ok(());
            }
            drop(queue);
            entered = self.ring.submit();
        }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // The kernel tears a closed ring down in the background, so closing it is not enough.
        if self.ring.submitter().unregister_buf_ring(buffers::GROUP).is_ok() {
            // SAFETY: the kernel has let go of the buffers, and this is their last use.
            unsafe { ManuallyDrop::drop(&mut self.buffers) };
        }
    }
}

fn explain(error: io::Error) -> io::Error {
    let cause = match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES | libc::ENOSYS) => {
            "io_uring is absent or denied, as in a stock Docker container"
        }
        Some(libc::ENOMEM) => "io_uring needs more locked memory than `ulimit -l` allows",
        Some(libc::EINVAL) => "this kernel's io_uring is older than that of Linux 6.12",
        _ => "io_uring cannot be set up",
    };
    io::Error::new(error.kind(), format!("{cause}: {error}"))
}
