//! Who a client is, whose session it may have, and what happens when an operator changes its rights.

use std::task::Poll;

use bstr::ByteSlice;
use corelane_core::access::{Denial, Grant, Login, Right};
use corelane_core::{Cx, Name, Protocol, Token, VhostId, session_queue_name};
use corelane_wire::mqtt::{Connect, QoS, ReasonCode};

use crate::session::Session;
use crate::{Mqtt, inbound};

/// The code for the client, and the cause for the log.
pub(crate) type Refusal = (ReasonCode, String);

/// The virtual host and the user in a login, which may be `vhost:user`.
pub(crate) fn split_login<'a>(connect: &Connect<'a>, cx: &Cx<'_>) -> (Option<VhostId>, Option<&'a str>) {
    let default = cx.hub.local.node.settings.mqtt_vhost.as_str();
    let split = connect.username.and_then(|name| name.rsplit_once(':'));
    let vhost = cx.topology.find_vhost(split.map_or(default, |(vhost, _)| vhost).as_bytes());
    (vhost, split.map(|(_, user)| user).or(connect.username))
}

impl Mqtt {
    /// Checks the login, the will, and that the client id is not another user's.
    pub(crate) fn admit(
        &self,
        token: Token,
        connect: &Connect<'_>,
        client_id: &Name,
        cx: &mut Cx<'_>,
    ) -> Poll<Result<(VhostId, Grant), Refusal>> {
        if connect.authentication_method.is_some() {
            return Poll::Ready(Err((
                ReasonCode::BadAuthenticationMethod,
                "it asks for an authentication method".into(),
            )));
        }
        let (vhost, name) = split_login(connect, cx);
        let login = match (name, connect.password) {
            (None, None) => Login::Anonymous,
            (name, password) => {
                Login::Password { user: name.unwrap_or_default().as_bytes(), password: password.unwrap_or_default() }
            }
        };
        cx.hub.local.log_in(token, login, cx.topology).map(|user| {
            let user = user.map_err(|denial| {
                let is_wrong = denial == Denial::BadCredentials;
                (
                    if is_wrong { ReasonCode::BadUserNameOrPassword } else { ReasonCode::NotAuthorized },
                    denial.to_string(),
                )
            })?;
            let (name, forbid) = (user.name.clone(), |cause: String| (ReasonCode::NotAuthorized, cause));
            let vhost = vhost.ok_or_else(|| forbid("its virtual host does not exist".into()))?;
            let vhost_name = &cx.topology.vhost(vhost).name;
            let mut grant = Grant::new(user, vhost, Some(client_id), cx.topology).ok_or_else(|| {
                forbid(format!("user {name:?} has no permissions on vhost {vhost_name:?} (see `corelane permission`)"))
            })?;
            let session = self.find_session(vhost, client_id).map(|index| &self.sessions.all[index as usize]);
            if let Some(Session { owner, .. }) = session.filter(|session| session.owner != name) {
                let id = client_id.to_str_lossy();
                // An operator will paste this into a shell, and the id is a stranger's text.
                let words = ["corelane", "session", "delete", "--vhost", vhost_name, "--", &id];
                let command = shlex::try_join(words).unwrap_or_default();
                return Err(forbid(format!("client id {id:?} belongs to user {owner:?} (to free it, run: {command})")));
            }
            let may_read = || (0..=1).any(|qos| grant.allows(Right::Read, &session_queue_name(client_id, qos)));
            if !connect.clean_start && session.is_some_and(|session| cx.hub.has_backlog(session.queue)) && !may_read() {
                return Err(forbid(format!(
                    "user {name:?} may no longer read its session's queue, so it must start clean"
                )));
            }
            if let Some(will) = &connect.will {
                let settings = &cx.hub.local.node.settings;
                let refusal = |reason| (reason, format!("user {name:?} may not leave that will"));
                inbound::check_limits(will.topic, will.payload, settings).map_err(refusal)?;
                let checked = grant.check_publish(settings.mqtt_exchange.as_bytes(), will.topic, Protocol::Mqtt);
                checked.map_err(|_| refusal(ReasonCode::NotAuthorized))?;
            }
            Ok((vhost, grant))
        })
    }

    /// Disconnects the clients that may no longer connect, and takes away what sessions may no longer subscribe to.
    pub(crate) fn review_rights(&mut self, cx: &mut Cx<'_>) {
        let indexes: Vec<u32> = self.sessions.all.iter().map(|(index, _)| index as u32).collect();
        for index in indexes {
            let session = &mut self.sessions.all[index as usize];
            let token = session.recipient().map(|recipient| recipient.token);
            let user = cx.topology.user(&session.owner).filter(|_| !cx.topology.is_deleted(session.vhost));
            if user.is_some_and(|user| session.reviewed_for.as_ptr() == std::sync::Arc::as_ptr(user)) {
                continue;
            }
            // With no permissions at all the session is out of reach, and whole if they come back.
            let grant = session.grant(cx);
            let forbidden: Vec<Name> = grant.as_ref().map_or(Vec::new(), |grant| {
                session.reviewed_for = std::sync::Arc::downgrade(&grant.user);
                let own = session.subscriptions.iter().map(|(filter, terms)| (filter, terms.max_qos));
                let members = session.members(&self.sessions.members);
                let all = own.chain(members.map(|member| (&member.name, member.terms.max_qos)));
                all.filter(|(filter, qos)| !session.may_subscribe(grant, filter, *qos, cx))
                    .map(|(filter, _)| filter.clone())
                    .collect()
            });
            forbidden.iter().for_each(|filter| _ = self.unsubscribe(index, filter, cx));
            match (token, grant.filter(|_| forbidden.is_empty())) {
                (Some(token), Some(grant)) => {
                    self.client(token).into_iter().zip([grant]).for_each(|(client, grant)| client.grant = grant)
                }
                (Some(token), None) => self.expel(token, ReasonCode::NotAuthorized.into(), cx),
                (None, _) => {}
            }
        }
    }
}

impl Session {
    /// What its owner may do now.
    pub fn grant(&self, cx: &Cx<'_>) -> Option<Grant> {
        Grant::new(cx.topology.user(&self.owner)?.clone(), self.vhost, Some(&self.client_id), cx.topology)
    }

    pub fn may_subscribe(&self, grant: &Grant, filter: &[u8], qos: QoS, cx: &Cx<'_>) -> bool {
        grant.may_subscribe(&self.client_id, filter, qos as u8, cx.hub.local.node.settings.mqtt_exchange.as_bytes())
    }
}
