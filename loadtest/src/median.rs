//! Makes one report of several runs. Figures are medians. Counts and findings add up, so no bad run is hidden.

use crate::report::{
    BacklogReport, Checks, Churn, Generator, IdleReport, Latency, RepeatReport, Report, StepReport, TrafficReport,
};

/// The runs are all of one workload.
pub fn of_reports(runs: &[Report]) -> Option<Report> {
    let (mut traffic, mut idle, mut backlog, mut repeat) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for run in runs {
        match run {
            Report::Traffic(run) => traffic.push(run),
            Report::Idle(run) => idle.push(run),
            Report::Backlog(run) => backlog.push(run),
            Report::Repeat(run) => repeat.push(run),
        }
    }
    Some(match runs.first()? {
        Report::Traffic(_) => Report::Traffic(Runs(traffic).traffic()),
        Report::Idle(_) => Report::Idle(Runs(idle).idle()),
        Report::Backlog(_) => Report::Backlog(Runs(backlog).backlog()),
        Report::Repeat(_) => Report::Repeat(Runs(repeat).repeat()),
    })
}

/// Never empty.
struct Runs<'a, T>(Vec<&'a T>);

impl<'a, T> Runs<'a, T> {
    /// Of the runs that have the figure.
    fn optional(&self, figure: impl Fn(&T) -> Option<f64>) -> Option<f64> {
        let mut values: Vec<_> = self.0.iter().filter_map(|run| figure(run)).collect();
        values.sort_by(f64::total_cmp);
        let upper = *values.get(values.len() / 2)?;
        Some(upper.midpoint(values[(values.len() - 1) / 2]))
    }

    fn real(&self, figure: impl Fn(&T) -> f64) -> f64 {
        self.optional(|run| Some(figure(run))).unwrap_or_default()
    }

    fn optional_whole(&self, figure: impl Fn(&T) -> Option<u64>) -> Option<u64> {
        self.optional(|run| figure(run).map(|value| value as f64)).map(|value| value as u64)
    }

    fn whole(&self, figure: impl Fn(&T) -> u64) -> u64 {
        self.real(|run| figure(run) as f64) as u64
    }

    fn sum(&self, count: impl Fn(&T) -> u64) -> u64 {
        self.0.iter().map(|run| count(run)).sum()
    }

    fn part<P>(&self, part: impl Fn(&'a T) -> &'a P) -> Runs<'a, P> {
        Runs(self.0.iter().map(|run| part(run)).collect())
    }

    fn optional_part<P>(&self, part: impl Fn(&'a T) -> &'a Option<P>) -> Option<Runs<'a, P>> {
        Some(Runs(self.0.iter().flat_map(|run| part(run)).collect())).filter(|parts| !parts.0.is_empty())
    }
}

impl Runs<'_, TrafficReport> {
    fn traffic(self) -> TrafficReport {
        TrafficReport {
            workload: self.0[0].workload.clone(),
            measured_s: self.real(|run| run.measured_s),
            published: self.sum(|run| run.published),
            delivered: self.sum(|run| run.delivered),
            deliveries_per_s: self.whole(|run| run.deliveries_per_s),
            payload_bytes_per_s: self.whole(|run| run.payload_bytes_per_s),
            deliveries_per_broker_cpu_s: self.optional_whole(|run| run.deliveries_per_broker_cpu_s),
            broker_cpus: self.optional(|run| run.broker_cpus),
            broker_memory_bytes: self.optional_whole(|run| run.broker_memory_bytes),
            latency_us: self.optional_part(|run| &run.latency_us).map(Runs::latency),
            checks: self.part(|run| &run.checks).checks(),
            generator: self.part(|run| &run.generator).generator(),
            churn: self.optional_part(|run| &run.churn).map(|churns| Churn {
                operations: churns.sum(|run| run.operations),
                measured_s: churns.real(|run| run.measured_s),
                operations_per_s: churns.whole(|run| run.operations_per_s),
            }),
        }
    }
}

impl Runs<'_, IdleReport> {
    fn idle(self) -> IdleReport {
        IdleReport {
            workload: self.0[0].workload.clone(),
            bytes_per_connection: self.whole(|run| run.bytes_per_connection),
            connects_per_s: self.whole(|run| run.connects_per_s),
            broker_memory_before_bytes: self.whole(|run| run.broker_memory_before_bytes),
            broker_memory_bytes: self.whole(|run| run.broker_memory_bytes),
        }
    }
}

impl Runs<'_, BacklogReport> {
    fn backlog(self) -> BacklogReport {
        BacklogReport {
            workload: self.0[0].workload.clone(),
            fill: self.optional_part(|run| &run.fill).map(Runs::step),
            drain: self.optional_part(|run| &run.drain).map(Runs::step),
            checks: self.part(|run| &run.checks).checks(),
        }
    }
}

impl Runs<'_, StepReport> {
    fn step(self) -> StepReport {
        StepReport {
            messages: self.whole(|run| run.messages),
            measured_s: self.real(|run| run.measured_s),
            messages_per_s: self.whole(|run| run.messages_per_s),
            messages_per_broker_cpu_s: self.optional_whole(|run| run.messages_per_broker_cpu_s),
            broker_peak_memory_bytes: self.optional_whole(|run| run.broker_peak_memory_bytes),
        }
    }
}

impl Runs<'_, RepeatReport> {
    fn repeat(self) -> RepeatReport {
        RepeatReport {
            workload: self.0[0].workload.clone(),
            measured_s: self.real(|run| run.measured_s),
            operations: self.sum(|run| run.operations),
            operations_per_s: self.whole(|run| run.operations_per_s),
            operations_per_broker_cpu_s: self.optional_whole(|run| run.operations_per_broker_cpu_s),
            broker_cpus: self.optional(|run| run.broker_cpus),
            broker_memory_bytes: self.optional_whole(|run| run.broker_memory_bytes),
            latency_us: self.optional_part(|run| &run.latency_us).map(Runs::latency),
        }
    }
}

impl Runs<'_, Latency> {
    fn latency(self) -> Latency {
        Latency {
            p50: self.real(|run| run.p50),
            p90: self.real(|run| run.p90),
            p99: self.real(|run| run.p99),
            p999: self.real(|run| run.p999),
            max: self.real(|run| run.max),
            curve: (0..self.0[0].curve.len()).map(|point| self.real(|run| run.curve[point])).collect(),
        }
    }
}

impl Runs<'_, Checks> {
    fn checks(self) -> Checks {
        Checks {
            lost: self.sum(|run| run.lost),
            duplicated: self.sum(|run| run.duplicated),
            out_of_order: self.sum(|run| run.out_of_order),
            stray: self.sum(|run| run.stray),
            unacknowledged: self.sum(|run| run.unacknowledged),
            stalled: self.0.iter().any(|run| run.stalled),
        }
    }
}

impl Runs<'_, Generator> {
    fn generator(self) -> Generator {
        Generator::new(self.0[0].threads, self.optional(|run| run.busy_share), self.optional(|run| run.late_share))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_median_ignores_an_outlier_and_splits_an_even_count() {
        let median = |values: &[u64]| Runs(values.iter().collect()).whole(|value| *value);
        assert_eq!([median(&[7]), median(&[900, 1, 5]), median(&[900, 10, 1, 20])], [7, 5, 15]);
    }

    #[test]
    fn one_bad_run_of_three_shows_in_the_checks() {
        let (good, bad) = (Checks::default(), Checks { lost: 2, stalled: true, ..Checks::default() });
        assert_eq!(Runs(vec![&good, &bad, &good]).checks(), bad);
    }
}
