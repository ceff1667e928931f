//! A broker as the command line names it, before any address is resolved.

use crate::endpoint;
use crate::error::Error;
use crate::workload::{Protocol, Workload};

const OWN_ROUTER: &str = "own";
const MAX_NAME_CHARS: usize = 40;

/// With no address, it is a router of our own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contender {
    /// Only `--broker` gives one.
    pub name: Option<String>,
    pub mqtt: Option<String>,
    pub amqp: Option<String>,
    pub pid: Option<u32>,
}

impl Contender {
    /// Not left to clap, whose errors repeat the value, with any password in it.
    pub fn parse_all(values: &[String]) -> Result<Vec<Self>, Error> {
        let mut all: Vec<Self> = Vec::new();
        for (index, value) in values.iter().enumerate() {
            let unusable = |reason| Error::Contender { position: index + 1, reason };
            let contender = Self::parse(value).map_err(unusable)?;
            if all.iter().any(|earlier| earlier.name == contender.name) {
                return Err(unusable("an earlier one has the same name"));
            }
            all.push(contender);
        }
        Ok(all)
    }

    fn parse(value: &str) -> Result<Self, &'static str> {
        let (name, parts) = value
            .split_once('=')
            .filter(|(name, _)| !name.contains("://"))
            .ok_or("expected NAME=URL[,URL][,pid=N], or NAME=own")?;
        if !(1..=MAX_NAME_CHARS).contains(&name.chars().count()) || name.contains(char::is_control) {
            return Err("its name must be 1 to 40 printable characters");
        }
        let mut contender = Self { name: Some(name.into()), ..Self::default() };
        if parts == OWN_ROUTER {
            return Ok(contender);
        } else if parts.contains('@') {
            return Err("give the login with --username and --password");
        }
        for part in parts.split(',') {
            let is_repeated = match (part.strip_prefix("pid="), endpoint::protocol_of(part)) {
                (Some(pid), _) => contender.pid.replace(pid.parse().map_err(|_| "its pid is not a number")?).is_some(),
                (_, Some(Protocol::Mqtt)) => contender.mqtt.replace(part.into()).is_some(),
                (_, Some(Protocol::Amqp)) => contender.amqp.replace(part.into()).is_some(),
                _ => return Err("each address must be an mqtt, mqtts, ws, wss, amqp or amqps URL, as in mqtt://HOST"),
            };
            if is_repeated {
                return Err("it takes one MQTT URL, one AMQP URL and one pid at most");
            }
        }
        if contender.is_own_router() { Err("it needs a URL") } else { Ok(contender) }
    }

    pub fn is_own_router(&self) -> bool {
        self.mqtt.is_none() && self.amqp.is_none()
    }

    pub fn speaks(&self, protocol: Protocol) -> bool {
        self.is_own_router()
            || match protocol {
                Protocol::Mqtt => self.mqtt.is_some(),
                Protocol::Amqp => self.amqp.is_some(),
            }
    }

    /// Why the workload cannot run here, if it cannot.
    pub fn obstacle(&self, workload: &Workload) -> Option<String> {
        let flag = |unnamed, named| if self.name.is_some() { named } else { unnamed };
        for (protocol, flag) in
            [(Protocol::Mqtt, flag("--mqtt", "--broker")), (Protocol::Amqp, flag("--amqp", "--broker"))]
        {
            if workload.uses(protocol) && !self.speaks(protocol) {
                return Some(format!("it needs the broker's {protocol} address (give it with {flag})"));
            }
        }
        (workload.idle > 0 && !self.is_own_router() && self.pid.is_none()).then(|| {
            format!("it measures the broker's memory (name the process with {})", flag("--broker-pid", "pid="))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Vec<Contender>, Error> {
        Contender::parse_all(&Vec::from_iter(line.split(' ').map(String::from)))
    }

    #[test]
    fn a_scheme_says_which_protocol_an_address_is_for() {
        let [own, other] = &parse("a=own b=amqps://h,pid=7,ws://h:1/ws").unwrap()[..] else { panic!() };
        assert!(own.is_own_router());
        let (mqtt, amqp) = (Some("ws://h:1/ws".into()), Some("amqps://h".into()));
        assert_eq!(*other, Contender { name: Some("b".into()), mqtt, amqp, pid: Some(7) });
    }

    #[test]
    fn an_unusable_broker_says_what_to_change_and_repeats_no_password() {
        for (line, advice) in [
            ("mqtt://me:secret@h,pid=1", "NAME=URL"),
            ("=own", "name"),
            ("a=h:1883", "mqtt://HOST"),
            ("a=mqtt://me:secret@h", "--password"),
            ("a=mqtt://h,ws://h", "at most"),
            ("a=mqtt://h,pid=x", "number"),
            ("a=pid=1", "needs a URL"),
            ("a=own a=mqtt://h", "same name"),
        ] {
            let message = parse(line).unwrap_err().to_string();
            assert!(message.contains(advice) && !message.contains("secret"), "{line}: {message}");
        }
    }
}
