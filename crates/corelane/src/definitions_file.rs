//! A definitions file on this machine.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use corelane_admin::definitions::{self, Mode, Report, Verdict};
use corelane_core::Settings;
use corelane_io::Operator;

pub struct DefinitionsFile {
    path: PathBuf,
    bytes: Vec<u8>,
}

impl DefinitionsFile {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self { path: path.into(), bytes: crate::input::read_file(path)? })
    }

    pub fn check(&self, settings: &Settings) -> Report {
        definitions::check(&self.bytes, settings)
    }

    /// Leaves the passwords of users who exist.
    pub fn import(&self, operator: &Operator) -> Result<()> {
        let report =
            definitions::import(operator, &self.bytes, Mode::Startup).map_err(|report| self.refusal(&report))?;
        report.findings.iter().for_each(|finding| tracing::warn!("{}: {finding}", self.path.display()));
        tracing::info!("imported the definitions in {}", self.path.display());
        Ok(())
    }

    fn refusal(&self, report: &Report) -> anyhow::Error {
        let mut refused = report.findings.iter().filter(|finding| finding.verdict == Verdict::Refused);
        let first = refused.next().map(|finding| format!("{}: {}", finding.entry, finding.reason)).unwrap_or_default();
        let others = match refused.count() {
            0 => String::new(),
            count => format!(" (and {count} more, which `corelane check --definitions` lists)"),
        };
        anyhow!("cannot import {}: {first}{others}", self.path.display())
    }
}
