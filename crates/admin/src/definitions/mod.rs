//! RabbitMQ's definitions file: checking one, importing one, and writing one.

mod export;
mod plan;
mod report;
mod routing;

use corelane_core::access::{GUEST, Password, User};
use corelane_core::{Revision, Settings, Topology};
use corelane_io::Operator;

pub(crate) use export::export_vhost;
pub use export::{export, users_needing_new_password};
use plan::Plan;
pub use report::{Finding, Report, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// The file's users replace those of the same names.
    Replace,
    /// A user who exists keeps the password, which may have been changed since the file was written.
    Startup,
}

/// What an import into a new router with these settings would refuse, or treat differently from RabbitMQ.
pub fn check(file: &[u8], settings: &Settings) -> Report {
    let mut topology = Topology::new(settings);
    topology.add_vhost("/");
    topology.add_vhost(&settings.mqtt_vhost);
    let name = settings.first_user.as_ref().map_or(GUEST, |(name, _)| name);
    let (tags, permissions, topic_permissions) = Default::default();
    let first = User { name: name.into(), password: Password::None, tags, permissions, topic_permissions };
    topology.revise(&Revision::PutUser(first.into()));
    Plan::new(file, topology, None).report
}

/// What an import into this router would report. Nothing is changed.
pub(crate) fn rehearse(operator: &Operator, file: &[u8], vhost: Option<&str>) -> Report {
    Plan::new(file, operator.topology(Topology::definitions), vhost).report
}

/// Imports all of the file, or none of it if the report has a refusal. It deletes nothing.
pub fn import(operator: &Operator, file: &[u8], mode: Mode) -> Result<Report, Report> {
    import_into(operator, file, mode, None)
}

/// With a `vhost`, everything goes there, and users and virtual hosts are left out.
pub(crate) fn import_into(operator: &Operator, file: &[u8], mode: Mode, vhost: Option<&str>) -> Result<Report, Report> {
    let plan = Plan::new(file, operator.topology(Topology::definitions), vhost);
    if plan.report.is_refused() {
        return Err(plan.report);
    }
    let (amendments, mut report) = plan.into_amendments(mode);
    if let Err(reason) = operator.amend(amendments) {
        report.add(Verdict::Refused, report::WHOLE_FILE, reason);
        return Err(report);
    }
    Ok(report)
}
