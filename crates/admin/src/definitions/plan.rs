//! Reads a definitions file into the amendments that would import it, and a report. Nothing is changed here.

use std::collections::HashMap;

use corelane_core::access::{GUEST, Password, User};
use corelane_core::{Name, Revision, Topology, VhostId};
use corelane_shard::Amendment;
use serde_json::Value;

use super::Mode;
use super::report::{Report, Verdict, WHOLE_FILE};
use crate::fields;
use crate::form::Form;
use crate::resources::users::Secret;
use crate::resources::{permissions, policies, vhosts};

pub(super) type Outcome<T = ()> = Result<T, String>;
type Reader = fn(&mut Plan, &mut Form) -> Outcome;

/// In an order in which each refers only to those before it. The flag marks those that belong to one virtual host.
const SECTIONS: [(&str, bool, Reader); 10] = [
    ("vhosts", false, Plan::vhost),
    ("users", false, Plan::user),
    ("permissions", false, Plan::permission),
    ("topic_permissions", false, Plan::topic_permission),
    ("global_parameters", false, Plan::global_parameter),
    ("parameters", true, Plan::parameter),
    ("policies", true, Plan::policy),
    ("exchanges", true, Plan::exchange),
    ("queues", true, Plan::queue),
    ("bindings", true, Plan::binding),
];

/// What an export says about itself.
const PREAMBLE: [&str; 10] = [
    "rabbit_version",
    "rabbitmq_version",
    "product_name",
    "product_version",
    "rabbitmq_definition_format",
    "original_cluster_name",
    "original_vhost_name",
    "explanation",
    "description",
    "metadata",
];

pub(super) struct Plan {
    /// A copy of the router's, to which the file's virtual hosts and exchanges are added.
    pub topology: Topology,
    /// The file's queues, each with whether it is left out.
    pub queues: HashMap<(VhostId, Name), bool>,
    pub amendments: Vec<Amendment>,
    pub report: Report,
    users: HashMap<String, (Option<Secret>, Vec<String>)>,
    /// Where everything goes, whatever the entries say.
    only_vhost: Option<String>,
    /// Where the export of one virtual host came from. Its entries name none.
    original_vhost: Option<String>,
    /// The label of the entry that is being read.
    entry: String,
}

impl Plan {
    pub fn new(file: &[u8], topology: Topology, only_vhost: Option<&str>) -> Self {
        let (queues, amendments, report, users, original_vhost) = Default::default();
        let (only_vhost, entry) = (only_vhost.map(Into::into), WHOLE_FILE.into());
        let mut plan = Self { topology, queues, amendments, report, users, only_vhost, original_vhost, entry };
        if let Err(reason) = plan.read(file) {
            plan.report.add(Verdict::Refused, WHOLE_FILE, reason);
        }
        plan
    }

    /// Hashes the passwords, which takes a while.
    pub fn into_amendments(self, mode: Mode) -> (Vec<Amendment>, Report) {
        let users = self.users.into_iter().map(|(name, (secret, tags))| {
            let is_kept = mode == Mode::Startup && self.topology.user(&name).is_some_and(|user| !is_stock_guest(user));
            Amendment::PutUser { name, password: secret.filter(|_| !is_kept).map(Secret::into_password), tags }
        });
        (users.chain(self.amendments).collect(), self.report)
    }

    pub fn differs(&mut self, reason: impl Into<String>) {
        self.report.add(Verdict::Differs, &self.entry, reason.into());
    }

    /// The virtual host that an entry belongs to.
    pub fn vhost_of(&self, form: &mut Form) -> Outcome<(String, VhostId)> {
        let named = form.text("vhost")?;
        let name = self.only_vhost.clone().or(named).or(self.original_vhost.clone()).ok_or("'vhost' is missing")?;
        let id = self.topology.find_vhost(name.as_bytes());
        let id = id.ok_or_else(|| format!("there is no virtual host {name:?}; add it to 'vhosts'"))?;
        Ok((name, id))
    }

    fn read(&mut self, file: &[u8]) -> Outcome {
        let mut document = parse(file)?;
        if document.unread().next().is_some() && !SECTIONS.iter().any(|(section, ..)| document.has(section)) {
            return Err("it has no section of a definitions file, such as 'users' or 'queues'".into());
        }
        self.original_vhost = document.text("original_vhost_name")?;
        PREAMBLE.into_iter().for_each(|name| _ = document.take(name));
        let sections = SECTIONS.map(|(section, ..)| document.take(section));
        self.note_limits(&mut document);
        self.note_unread(&document);
        for ((section, is_of_vhost, reader), entries) in SECTIONS.into_iter().zip(sections) {
            self.entry = section.into();
            match entries {
                None => {}
                Some(Value::Array(entries)) if entries.is_empty() => {}
                Some(_) if self.only_vhost.is_some() && !is_of_vhost => {
                    self.differs("left out of an import into one virtual host");
                }
                Some(Value::Array(entries)) => self.read_section(section, reader, entries),
                Some(_) => self.report.add(Verdict::Refused, section, "it must be a list".into()),
            }
        }
        Ok(())
    }

    fn read_section(&mut self, section: &'static str, reader: Reader, entries: Vec<Value>) {
        let mut count = 0;
        for (index, entry) in entries.into_iter().enumerate() {
            let names = ["name", "user", "source", "destination"].into_iter().filter_map(|key| entry[key].as_str());
            self.entry = names.fold(format!("{section}[{index}]"), |label, name| format!("{label} {name:?}"));
            let outcome = match entry {
                Value::Object(object) => {
                    let mut form = Form(object);
                    reader(self, &mut form).map(|()| self.note_unread(&form))
                }
                _ => Err("it must be an object".into()),
            };
            match outcome {
                Ok(()) => count += 1,
                Err(reason) => self.report.add(Verdict::Refused, &self.entry, reason),
            }
        }
        self.report.counts.push((section, count));
    }

    fn note_unread(&mut self, form: &Form) {
        form.unread().for_each(|name| self.differs(format!("the field {name:?} is unknown, and is ignored")));
    }

    fn note_limits(&mut self, form: &mut Form) {
        if form.has("limits") && !form.object("limits").is_ok_and(|limits| limits.is_empty()) {
            self.differs("limits on connections, channels and queues are not enforced");
        }
    }

    fn vhost(&mut self, form: &mut Form) -> Outcome {
        let name = name_in(form)?;
        // Known even if its settings are refused, so that one mistake is reported once.
        self.topology.add_vhost(&name);
        if form.0.get("metadata").is_some_and(|metadata| metadata["protected_from_deletion"] == true) {
            self.differs("it is not protected from deletion");
        }
        let spec = vhosts::read(form)?;
        self.note_limits(form);
        self.topology.revise(&Revision::PutVhost(name.clone(), spec.clone()));
        self.amendments.push(Amendment::PutVhost { name, spec });
        Ok(())
    }

    fn user(&mut self, form: &mut Form) -> Outcome {
        let name = name_in(form)?;
        if self.users.insert(name.clone(), Default::default()).is_some() {
            self.differs("it is listed twice, and this entry replaces the earlier");
        }
        let (secret, tags) = (Secret::read(form)?, form.words("tags")?.unwrap_or_default());
        if name == GUEST {
            self.differs("guest can log in only from the router's own machine, whatever loopback_users said");
        }
        self.note_limits(form);
        self.users.insert(name, (secret, tags));
        Ok(())
    }

    fn user_of(&self, form: &mut Form) -> Outcome<String> {
        let name = form.required("user")?;
        if !self.users.contains_key(&name) && self.topology.user(&name).is_none() {
            return Err(format!("there is no user {name:?}; add it to 'users'"));
        }
        Ok(name)
    }

    fn permission(&mut self, form: &mut Form) -> Outcome {
        let ((vhost, _), user) = (self.vhost_of(form)?, self.user_of(form)?);
        self.amendments.push(Amendment::SetPermission { vhost, user, permission: Some(permissions::read(form)?) });
        Ok(())
    }

    fn topic_permission(&mut self, form: &mut Form) -> Outcome {
        let ((vhost, _), user) = (self.vhost_of(form)?, self.user_of(form)?);
        let (exchange, permission) = permissions::read_topics(form)?;
        self.amendments.push(Amendment::SetTopicPermission { vhost, user, exchange, permission: Some(permission) });
        Ok(())
    }

    fn global_parameter(&mut self, form: &mut Form) -> Outcome {
        if !["cluster_name", "cluster_tags", "internal_cluster_id"].contains(&form.required("name")?.as_str()) {
            self.differs("global parameters are left out");
        }
        form.0.clear();
        Ok(())
    }

    fn parameter(&mut self, form: &mut Form) -> Outcome {
        let component = form.required("component")?;
        self.differs(format!("it is left out, because corelane has no {component:?}"));
        form.0.clear();
        Ok(())
    }

    fn policy(&mut self, form: &mut Form) -> Outcome {
        let ((vhost, _), name) = (self.vhost_of(form)?, name_in(form)?);
        let (policy, idle_keys) = policies::read(&vhost, &name, form)?;
        idle_keys.iter().for_each(|key| self.differs(format!("the key {key:?} has no effect")));
        self.amendments.push(Amendment::SetPolicy { vhost, name, policy: Some(policy) });
        Ok(())
    }
}

/// A byte order mark picks the encoding: PowerShell's `>` writes UTF-16.
fn parse(file: &[u8]) -> Outcome<Form> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(file);
    if is_malformed {
        return Err(format!("it is not valid {}; save it as UTF-8", encoding.name()));
    }
    match serde_json::from_str(&text) {
        Ok(Value::Object(document)) => Ok(Form(document)),
        Ok(_) => Err("it must be one JSON object".into()),
        Err(error) => Err(format!("it is not JSON: {error}")),
    }
}

pub(super) fn name_in(form: &mut Form) -> Outcome<String> {
    let name = form.required("name")?;
    fields::check_short("'name'", &name)?;
    if name.is_empty() { Err("'name' is empty".into()) } else { Ok(name) }
}

/// Nobody chose this password, so a file may replace it. One that was set through the API is an argon2 hash.
fn is_stock_guest(user: &User) -> bool {
    &*user.name == GUEST && matches!(user.password, Password::Rabbit(..)) && user.password.verify(GUEST.as_bytes())
}
