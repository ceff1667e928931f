//! Logging in and subscribing, one blocking exchange at a time.

use bytes::BytesMut;
use mqttbytes::{v4, v5};

use super::packet::{
    self, CONNACK, FIRST_FAILURE, MALFORMED, NORMAL_DISCONNECT, PING_REQUEST, PINGRESP, Packet, RETAIN, SUBACK,
    UNSUBACK,
};
use crate::broker::Broker;
use crate::connection::Connection;
use crate::error::Fault;
use crate::workload::MqttVersion;

/// Long enough to outlast any set-up, during which nobody pings. Some brokers refuse zero.
const KEEP_ALIVE_S: u16 = 1200;
/// Lets the broker drop a kept session that we were killed before removing.
const SESSION_EXPIRY_S: u32 = 3600;
const FILTERS_PER_SUBSCRIBE: usize = 100;

pub struct Session {
    pub connection: Connection,
    pub receive_maximum: u16,
    version: MqttVersion,
}

impl Session {
    /// Also discards a kept session of the same id.
    pub fn clean(broker: &Broker, version: MqttVersion, client_id: &str) -> Result<Self, Fault> {
        Self::open(broker, version, client_id, true)
    }

    pub fn kept(broker: &Broker, version: MqttVersion, client_id: &str) -> Result<Self, Fault> {
        Self::open(broker, version, client_id, false)
    }

    pub fn subscribe(&mut self, filters: &[String], qos: u8) -> Result<(), Fault> {
        let level = mqttbytes::qos(qos).map_err(unencodable)?;
        for batch in filters.chunks(FILTERS_PER_SUBSCRIBE) {
            let paths = batch.iter().cloned();
            let mut request = BytesMut::new();
            match self.version {
                MqttVersion::V311 => {
                    let filters = paths.map(|path| v4::SubscribeFilter::new(path, level)).collect();
                    v4::Subscribe { pkid: 1, filters }.write(&mut request)
                }
                MqttVersion::V5 => {
                    let filters = paths.map(|path| v5::SubscribeFilter::new(path, level)).collect();
                    v5::Subscribe { pkid: 1, filters, properties: None }.write(&mut request)
                }
            }
            .map_err(unencodable)?;

            let (answer, body_start) = self.ask(&request, SUBACK)?;
            let codes = answer[body_start..].rchunks_exact(batch.len()).next().ok_or(MALFORMED)?;
            let reason = match codes.iter().find(|&&granted| granted != qos) {
                None => continue,
                Some(&code) if code >= FIRST_FAILURE => packet::reason(code),
                Some(granted) => format!("it grants QoS {granted}, not {qos} (see --qos)"),
            };
            return Err(Fault::Refused { what: "a subscription", reason });
        }
        Ok(())
    }

    pub fn unsubscribe(&mut self, filter: &str) -> Result<(), Fault> {
        let mut request = BytesMut::new();
        match self.version {
            MqttVersion::V311 => v4::Unsubscribe { pkid: 1, ..v4::Unsubscribe::new(filter) }.write(&mut request),
            MqttVersion::V5 => v5::Unsubscribe { pkid: 1, ..v5::Unsubscribe::new(filter) }.write(&mut request),
        }
        .map_err(unencodable)?;
        let (answer, body_start) = self.ask(&request, UNSUBACK)?;
        match answer[body_start..] {
            [_, _, .., code] if code != 0 => {
                Err(Fault::Refused { what: "to unsubscribe", reason: packet::reason(code) })
            }
            _ => Ok(()),
        }
    }

    /// Returns once the broker has read all of the empty messages that do it.
    pub fn clear_retained(&mut self, topics: impl Iterator<Item = String>) -> Result<(), Fault> {
        let no_properties: &[u8] = if self.version == MqttVersion::V5 { &[0] } else { &[] };
        for topic in topics {
            self.connection.out.extend(packet::publish_head(RETAIN, &topic, no_properties.len()));
            self.connection.out.extend(no_properties);
        }
        self.ask(PING_REQUEST, PINGRESP).map(drop)
    }

    pub fn disconnect(mut self) -> Result<(), Fault> {
        self.connection.part(NORMAL_DISCONNECT, &mut [0; 256], |input| Ok(input.len()))
    }

    fn open(broker: &Broker, version: MqttVersion, client_id: &str, clean_session: bool) -> Result<Self, Fault> {
        let (username, password) = (broker.login.mqtt_username(), broker.login.password());
        let mut request = BytesMut::new();
        match version {
            MqttVersion::V311 => {
                let login = username.as_deref().map(|username| v4::Login::new(username, password));
                v4::Connect { keep_alive: KEEP_ALIVE_S, clean_session, login, ..v4::Connect::new(client_id) }
                    .write(&mut request)
            }
            MqttVersion::V5 => {
                let login = username.as_deref().map(|username| v5::Login::new(username, password));
                let properties = Some(connect_properties(clean_session));
                v5::Connect {
                    keep_alive: KEEP_ALIVE_S,
                    clean_session,
                    login,
                    properties,
                    ..v5::Connect::new(client_id)
                }
                .write(&mut request)
            }
        }
        .map_err(unencodable)?;

        let connection = Connection::open(&broker.mqtt, broker)?;
        let mut session = Self { connection, receive_maximum: u16::MAX, version };
        let (answer, body_start) = session.ask(&request, CONNACK)?;
        match answer[body_start..] {
            [_, 0, ..] => {}
            [_, code, ..] => return Err(Fault::Refused { what: "the login", reason: packet::reason(code) }),
            _ => return Err(MALFORMED),
        }
        if version == MqttVersion::V5 {
            let Ok(v5::Packet::ConnAck(connack)) = v5::read(&mut BytesMut::from(&answer[..]), usize::MAX) else {
                return Err(MALFORMED);
            };
            session.receive_maximum = connack.properties.and_then(|given| given.receive_max).unwrap_or(u16::MAX);
        }
        Ok(session)
    }

    /// Returns the whole answer, and where its body starts.
    fn ask(&mut self, request: &[u8], expected: u8) -> Result<(Vec<u8>, usize), Fault> {
        self.connection.send(request)?;
        let answer = self.connection.receive(|input| match Packet::first_of(input)? {
            Some(packet) if packet.first_byte != expected => Err(packet.as_surprise()),
            packet => Ok(packet.map(|packet| packet.total_bytes)),
        })?;
        let body_start = answer.len() - Packet::first_of(&answer)?.ok_or(MALFORMED)?.body.len();
        Ok((answer, body_start))
    }
}

fn connect_properties(clean_session: bool) -> v5::ConnectProperties {
    v5::ConnectProperties {
        session_expiry_interval: (!clean_session).then_some(SESSION_EXPIRY_S),
        receive_maximum: Some(u16::MAX),
        max_packet_size: None,
        topic_alias_max: None,
        request_response_info: None,
        request_problem_info: None,
        user_properties: Vec::new(),
        authentication_method: None,
        authentication_data: None,
    }
}

fn unencodable(error: mqttbytes::Error) -> Fault {
    Fault::Unencodable(format!("{error:?}"))
}
