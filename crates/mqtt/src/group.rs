//! Shared subscriptions. A group is a queue, on any shard, and each member that is connected is a consumer of it.

use corelane_core::{
    ConsumerKey, ConsumerTerms, Cx, Delivery, DeliveryId, Hub, Name, OutletId, OutletKind, QueueId, QueueKind,
    QueueSpec, Stored, Terms, Vhost, VhostId,
};
use slab::Slab;

use crate::session::Session;
use crate::subscriptions::Subscribed;
use crate::{Mqtt, Sessions};

/// Tells the index of a member from the index of a session, among outlets.
pub(crate) const MEMBER_BIT: u32 = 1 << 31;
/// The most that one member takes from the others.
const MEMBER_WINDOW: u16 = 256;

pub(crate) struct Member {
    pub session: u32,
    /// The whole filter, which is the name of the group's queue.
    pub name: Name,
    pub group: QueueId,
    group_store_id: u64,
    pub terms: Terms,
    pub consumer: Option<ConsumerKey>,
}

/// A QoS 2 message for a kept member moves into the member's own queue, where it stays however long that is away.
pub(crate) struct Transfer {
    group: QueueId,
    group_store_id: u64,
    id: DeliveryId,
    session: u32,
    queue: QueueId,
    message: Stored,
}

impl Member {
    /// Whether publishes find its group. One that has just been made anew exists before they do.
    pub fn is_routed_to(&self, vhost: &Vhost) -> bool {
        vhost.queue(&self.name).is_some_and(|entry| entry.id == self.group)
    }
}

impl Transfer {
    pub fn new(member: &Member, queue: QueueId, id: DeliveryId, message: Stored) -> Self {
        Self { group: member.group, group_store_id: member.group_store_id, id, session: member.session, queue, message }
    }
}

/// Counts a member into the group of this name, which is made if there is none but `ended`.
fn enter(vhost: VhostId, name: &Name, is_kept: bool, ended: Option<QueueId>, cx: &mut Cx<'_>) -> (QueueId, u64) {
    let found = cx.topology.vhost(vhost).queue(name).filter(|entry| Some(entry.id) != ended);
    let (group, store_id) = found.map(|entry| (entry.id, entry.store_id)).unwrap_or_else(|| {
        let spec = QueueSpec { kind: QueueKind::Group, durable: true, ..QueueSpec::default() };
        cx.hub.declare_queue(None, vhost, name.clone(), spec)
    });
    cx.hub.join_group(group, is_kept);
    (group, store_id)
}

impl Session {
    /// Its memberships of groups.
    pub(crate) fn members<'a>(&'a self, all: &'a Slab<Member>) -> impl Iterator<Item = &'a Member> {
        self.rare.memberships.iter().map(|&member| &all[member as usize])
    }
}

impl Sessions {
    pub(crate) fn membership(&self, index: u32, name: &[u8]) -> Option<usize> {
        self.all[index as usize].members(&self.members).position(|member| *member.name == *name)
    }

    /// Makes a session a member of a group, or changes its terms.
    pub(crate) fn join(&mut self, index: u32, name: Name, terms: Terms, cx: &mut Cx<'_>) -> Subscribed {
        let place = self.membership(index, &name);
        let session = &mut self.all[index as usize];
        if let Some(member) = place.map(|place| session.rare.memberships[place]) {
            self.members[member as usize].terms = terms;
            return Subscribed { is_new: false, member: Some(member) };
        }
        let (group, group_store_id) = enter(session.vhost, &name, session.is_kept, None, cx);
        let member = Member { session: index, name, group, group_store_id, terms, consumer: None };
        let member = self.members.insert(member) as u32;
        session.rare.memberships.push(member);
        self.attend(member, cx.hub);
        Subscribed { is_new: true, member: Some(member) }
    }

    /// Starts deliveries from all of a session's groups.
    pub(crate) fn attend_groups(&mut self, index: u32, hub: &mut Hub) {
        for place in 0..self.all[index as usize].rare.memberships.len() {
            self.attend(self.all[index as usize].rare.memberships[place], hub);
        }
    }

    fn attend(&mut self, index: u32, hub: &mut Hub) {
        let member = &mut self.members[index as usize];
        member.consumer = self.all[member.session as usize].recipient().map(|recipient| {
            let outlet = OutletId { kind: OutletKind::Mqtt, index: index | MEMBER_BIT };
            let terms =
                ConsumerTerms { prefetch: recipient.window.min(MEMBER_WINDOW).into(), ..ConsumerTerms::default() };
            hub.consume(None, member.group, outlet, terms)
        });
    }

    /// Takes a session out of the group of this name. False if it was no member.
    pub(crate) fn quit(&mut self, index: u32, name: &[u8], hub: &mut Hub) -> bool {
        let Some(place) = self.membership(index, name) else { return false };
        let session = &mut self.all[index as usize];
        let (member, is_kept) = (session.rare.memberships.swap_remove(place), session.is_kept);
        self.leave(member, is_kept, hub);
        true
    }

    pub(crate) fn leave(&mut self, member: u32, is_kept: bool, hub: &mut Hub) {
        let member = self.members.remove(member as usize);
        member.consumer.into_iter().for_each(|consumer| hub.cancel(consumer));
        hub.leave_group(member.group, is_kept);
    }
}

impl Mqtt {
    /// A group has ended under a member: it lost the race for its name, or an operator deleted it. The subscription
    /// still stands, so the member joins its successor.
    pub(crate) fn rejoin(&mut self, outlet: OutletId, consumer: ConsumerKey, cx: &mut Cx<'_>) {
        let index = outlet.index ^ MEMBER_BIT;
        let member = self.sessions.members.get_mut(index as usize);
        let Some(member) = member.filter(|member| member.consumer == Some(consumer)) else { return };
        let session = &self.sessions.all[member.session as usize];
        (member.group, member.group_store_id) =
            enter(session.vhost, &member.name, session.is_kept, Some(member.group), cx);
        self.sessions.attend(index, cx.hub);
    }

    pub(crate) fn complete_transfers(&mut self, cx: &mut Cx<'_>) {
        for transfer in std::mem::take(&mut self.sessions.transfers) {
            let session = self.sessions.all.get_mut(transfer.session as usize);
            if let Some(recipient) = session.and_then(|session| session.recipient()) {
                recipient.transfers = recipient.transfers.saturating_sub(1);
            }
            let message = &transfer.message.message();
            let delivery = Delivery { message, queue: transfer.group, id: transfer.id, earlier_deliveries: 0 };
            cx.hub.transfer(&delivery, transfer.group_store_id, transfer.queue, &mut self.sessions.outlets(cx.other));
        }
    }
}
