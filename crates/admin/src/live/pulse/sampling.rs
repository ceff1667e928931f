//! The samples that all viewers share, and their history. None is taken while nobody has looked for a while.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use corelane_core::{DropReason, Millis, VhostId};
use corelane_links::Status;
use corelane_shard::survey::Survey;

use crate::api::Api;
use crate::live::vitals;

pub const INTERVAL: Duration = Duration::from_secs(2);
/// How long the history is, and how long it goes on after the last request.
const MEMORY: Duration = Duration::from_secs(300);
/// A request takes a new sample if the latest is older.
const FRESH: Duration = Duration::from_millis(500);
/// The unit of CPU time in `/proc`.
const TICKS_PER_S: f64 = 100.0;

pub struct Sample {
    taken_at: Instant,
    pub at: Millis,
    /// By shard.
    pub surveys: Vec<Survey>,
    pub routing: Status,
    pub resident_bytes: u64,
    cpu_ticks: Vec<Option<u64>>,
    /// Since the router started.
    published: u64,
    delivered: u64,
    dropped: u64,
    unrouted: u64,
}

/// Messages a second, and those that wait.
#[derive(Clone, Copy, Default)]
pub struct Flow {
    pub incoming: f64,
    pub outgoing: f64,
    pub backlog: u64,
}

/// What happened between two samples.
pub struct Point {
    pub at: Millis,
    pub whole: Flow,
    pub dropped: f64,
    pub unrouted: f64,
    /// Into and out of queues and sessions. Idle virtual hosts are left out.
    pub vhosts: Vec<(VhostId, Flow)>,
    pub shard_loads: Vec<Option<f64>>,
}

#[derive(Clone)]
pub struct Record {
    pub latest: Arc<Sample>,
    pub history: VecDeque<Arc<Point>>,
}

struct Watch {
    record: Record,
    asked_at: Instant,
    /// Where the next point of the history starts.
    baseline: Arc<Sample>,
    /// Each shard's thread in `/proc`.
    threads: Vec<Option<PathBuf>>,
}

#[derive(Clone, Default)]
pub struct Recorder(Arc<Mutex<Option<Watch>>>);

impl Recorder {
    /// It blocks.
    pub fn read(&self, api: &Api) -> Record {
        let mut watch = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let watch = watch.get_or_insert_with(|| {
            tokio::spawn(self.clone().keep_history(api.clone()));
            let threads = api.operator.on_shards(|_| std::fs::canonicalize("/proc/thread-self").ok());
            let baseline = Sample::take(api, &threads);
            let record = Record { latest: baseline.clone(), history: VecDeque::new() };
            Watch { record, asked_at: Instant::now(), baseline, threads }
        });
        if watch.record.latest.taken_at.elapsed() > FRESH {
            watch.record.latest = Sample::take(api, &watch.threads);
        }
        watch.asked_at = Instant::now();
        watch.record.clone()
    }

    async fn keep_history(self, api: Api) {
        loop {
            tokio::time::sleep(INTERVAL).await;
            let recorder = self.clone();
            if !matches!(api.run(move |api| Ok(recorder.add_point(api))).await, Ok(true)) {
                return;
            }
        }
    }

    /// False if the watch has ended instead.
    fn add_point(&self, api: &Api) -> bool {
        let mut watch = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        watch.take_if(|watch| watch.asked_at.elapsed() > MEMORY);
        let Some(Watch { record, baseline, threads, .. }) = &mut *watch else { return false };
        record.latest = Sample::take(api, threads);
        if record.history.len() as u32 * INTERVAL >= MEMORY {
            record.history.pop_front();
        }
        record.history.push_back(Arc::new(Point::between(baseline, &record.latest)));
        *baseline = record.latest.clone();
        true
    }
}

impl Sample {
    fn take(api: &Api, threads: &[Option<PathBuf>]) -> Arc<Self> {
        let node = api.operator.node();
        let drops = |reason| node.total(|stats| stats.drops(reason));
        let losses = DropReason::ALL.into_iter().filter(|&(reason, _)| reason != DropReason::Unrouted);
        Arc::new(Self {
            surveys: api.operator.on_shards(|shard| shard.survey()),
            routing: api.options.director.status(),
            resident_bytes: vitals::resident_bytes(),
            cpu_ticks: threads.iter().map(|thread| cpu_ticks(thread.as_ref()?)).collect(),
            taken_at: Instant::now(),
            at: vitals::now(node),
            published: node.total(|stats| &stats.published),
            delivered: node.total(|stats| &stats.delivered),
            dropped: losses.map(|(reason, _)| drops(reason)).sum(),
            unrouted: drops(DropReason::Unrouted),
        })
    }

    /// What has entered the queues of each, has left them, and waits in them.
    fn vhost_counts(&self) -> BTreeMap<VhostId, [u64; 3]> {
        let mut counts = BTreeMap::new();
        for (&id, vhost) in self.surveys.iter().flat_map(|survey| &survey.vhosts) {
            let [published, delivered, ready] = counts.entry(id).or_insert([0; 3]);
            *published += vhost.traffic.published;
            *delivered += vhost.traffic.delivered;
            *ready += vhost.load.ready;
        }
        counts
    }
}

impl Point {
    fn between(earlier: &Sample, later: &Sample) -> Self {
        let seconds = (later.taken_at - earlier.taken_at).as_secs_f64();
        // A deleted queue takes its counts with it.
        let rate = |from: u64, to: u64| to.saturating_sub(from) as f64 / seconds;
        let before = earlier.vhost_counts();
        let flow = |(id, [published, delivered, backlog]): (VhostId, [u64; 3])| {
            let [was_published, was_delivered, _] = before.get(&id).copied().unwrap_or_default();
            let (incoming, outgoing) = (rate(was_published, published), rate(was_delivered, delivered));
            (incoming + outgoing > 0.0 || backlog > 0).then_some((id, Flow { incoming, outgoing, backlog }))
        };
        let vhosts: Vec<_> = later.vhost_counts().into_iter().filter_map(flow).collect();
        let load = |(&from, &to): (&Option<u64>, &Option<u64>)| Some((rate(from?, to?) / TICKS_PER_S).min(1.0));
        Self {
            at: later.at,
            whole: Flow {
                incoming: rate(earlier.published, later.published),
                outgoing: rate(earlier.delivered, later.delivered),
                backlog: vhosts.iter().map(|(_, flow)| flow.backlog).sum(),
            },
            dropped: rate(earlier.dropped, later.dropped),
            unrouted: rate(earlier.unrouted, later.unrouted),
            vhosts,
            shard_loads: earlier.cpu_ticks.iter().zip(&later.cpu_ticks).map(load).collect(),
        }
    }
}

/// A thread's time in user and in kernel mode: fields 14 and 15 of its `stat`, where its name is field 2.
fn cpu_ticks(thread: &Path) -> Option<u64> {
    let stat = std::fs::read_to_string(thread.join("stat")).ok()?;
    stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2).map(|ticks| ticks.parse::<u64>().ok()).sum()
}
