//! Streams a snapshot of the data directory to an administrator, as a tar archive.

use std::io::{self, BufWriter, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::SystemTime;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use corelane_io::Snapshot;
use hyper::body::Frame;
use tokio::sync::{Semaphore, mpsc};

use crate::api::Api;
use crate::caller::{Caller, Tag};
use crate::error::{ApiError, ApiResult};

const CHUNK_BYTES: usize = 128 << 10;
const QUEUED_CHUNKS: usize = 4;
const TAR_BLOCK_BYTES: u64 = 512;

/// Each backup holds every file open, and with them the space of those that the store has removed since.
static TURNS: Semaphore = Semaphore::const_new(2);

pub async fn download(caller: Caller, State(api): State<Api>) -> ApiResult<Response> {
    caller.require(Tag::Administrator)?;
    let turn = TURNS.try_acquire().map_err(|_| {
        ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "busy", "Two backups are under way: wait for one to end")
    })?;
    let snapshot = api.blocking(|operator| operator.snapshot().map_err(ApiError::internal)).await?;
    // With its length declared, an archive that was cut short cannot pass for a whole one.
    let bytes = archive_bytes(&snapshot);
    tracing::info!(user = ?caller.name(), bytes, "sending a backup");
    let (chunks, body) = mpsc::channel(QUEUED_CHUNKS);
    let sending = std::thread::Builder::new().name("backup".into()).spawn(move || {
        if let Err(error) = write_archive(snapshot, BufWriter::with_capacity(CHUNK_BYTES, ChunkWriter(chunks))) {
            tracing::warn!("a backup was not completed: {error}");
        }
        drop(turn);
    });
    sending.map_err(ApiError::internal)?;
    let headers = [
        (header::CONTENT_TYPE, "application/x-tar".into()),
        (header::CONTENT_DISPOSITION, "attachment; filename=\"corelane-backup.tar\"".into()),
        (header::CONTENT_LENGTH, bytes.to_string()),
    ];
    Ok((headers, Body::new(ChunkBody(body))).into_response())
}

/// A block before each file, and two at the end.
fn archive_bytes(snapshot: &Snapshot) -> u64 {
    (snapshot.iter().map(|file| 1 + file.len.div_ceil(TAR_BLOCK_BYTES)).sum::<u64>() + 2) * TAR_BLOCK_BYTES
}

fn write_archive(snapshot: Snapshot, out: impl Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(out);
    let mut header = tar::Header::new_gnu();
    header.set_mode(0o600);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs()));
    for file in snapshot {
        header.set_size(file.len);
        archive.append_data(&mut header, &file.name, file.contents.take(file.len))?;
    }
    archive.into_inner()?.flush()
}

struct ChunkWriter(mpsc::Sender<Bytes>);

impl Write for ChunkWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Bytes::copy_from_slice(bytes)).map_err(|_| io::Error::other("its caller has left"))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct ChunkBody(mpsc::Receiver<Bytes>);

impl hyper::body::Body for ChunkBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.0.poll_recv(context).map(|chunk| chunk.map(|bytes| Ok(Frame::data(bytes))))
    }
}
