//! A live line on standard error. It draws nothing unless that is a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(workload: &str) -> Self {
        let style = ProgressStyle::with_template("{prefix:.bold} [{bar:24}] {wide_msg}").expect("a valid template");
        let bar = ProgressBar::new(1).with_style(style.progress_chars("=> ")).with_finish(ProgressFinish::AndClear);
        Self(bar.with_prefix(workload.to_owned()))
    }

    pub fn begin(&self, activity: &'static str, steps: u64) {
        self.0.set_length(steps);
        self.show(0, activity.into());
    }

    pub fn step(&self) {
        self.advance_by(1);
    }

    pub fn advance_by(&self, steps: u64) {
        self.0.inc(steps);
    }

    pub fn advance_to(&self, steps_done: u64) {
        self.0.set_position(steps_done);
    }

    pub fn show(&self, steps_done: u64, message: String) {
        self.0.set_position(steps_done);
        self.0.set_message(message);
    }

    pub fn warn(&self, message: &str) {
        self.0.suspend(|| eprintln!("warning: {message}"));
    }
}
