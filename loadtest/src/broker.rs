//! The broker under test: where it listens, who may log in, and how long to wait for it.

use std::borrow::Cow;
use std::time::Duration;

use crate::endpoint::Endpoint;
use crate::interrupt::Interrupt;
use crate::process::Process;

#[derive(Clone)]
pub struct Broker {
    pub mqtt: Endpoint,
    pub amqp: Endpoint,
    /// Where subscribers connect, if that is another broker.
    pub far_end: Option<Endpoint>,
    pub process: Option<Process>,
    pub login: Login,
    pub timeout: Duration,
    pub interrupt: Interrupt,
}

impl Broker {
    pub fn for_subscribers(&self) -> Cow<'_, Self> {
        let at = |far_end: &Endpoint| Cow::Owned(Self { mqtt: far_end.clone(), amqp: far_end.clone(), ..self.clone() });
        self.far_end.as_ref().map_or(Cow::Borrowed(self), at)
    }
}

#[derive(Clone, Default)]
pub struct Login {
    pub username: Option<String>,
    pub password: Option<String>,
    pub vhost: Option<String>,
}

impl Login {
    pub fn username(&self) -> &str {
        self.username.as_deref().unwrap_or("guest")
    }

    pub fn password(&self) -> &str {
        self.password.as_deref().unwrap_or("guest")
    }

    /// `None` is an anonymous login. MQTT has no field for a virtual host, so it goes where RabbitMQ reads it.
    pub fn mqtt_username(&self) -> Option<String> {
        match &self.vhost {
            Some(vhost) => Some(format!("{vhost}:{}", self.username())),
            None => (self.username.is_some() || self.password.is_some()).then(|| self.username().into()),
        }
    }
}
