//! Addresses of pages and of the API, in which any name is safe.
//!
//! A page takes names in its query, because a browser would resolve a path segment that is `.` or `..`.

use std::fmt::{self, Display};

use axum::http::Uri;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Clone, Debug)]
pub struct Address {
    path: String,
    query: Vec<(String, String)>,
}

impl Address {
    pub fn page(path: &'static str) -> Self {
        Self { path: path.into(), query: Vec::new() }
    }

    /// The path under `/api` that has these segments.
    pub fn api(segments: &[&str]) -> Self {
        let path = segments.iter().map(|segment| format!("/{}", utf8_percent_encode(segment, RESERVED)));
        Self { path: format!("/api{}", path.collect::<String>()), query: Vec::new() }
    }

    pub fn of_request(uri: &Uri) -> Self {
        let query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        Self { path: uri.path().into(), query: query.into_owned().collect() }
    }

    pub fn queue(vhost: &str, name: &str) -> Self {
        Self::page("/queue").with("vhost", vhost).with("name", name)
    }

    pub fn exchange(vhost: &str, name: &str) -> Self {
        Self::page("/exchange").with("vhost", vhost).with("name", if name.is_empty() { "amq.default" } else { name })
    }

    pub fn connection(name: &str) -> Self {
        Self::page("/connection").with("name", name)
    }

    pub fn session(vhost: &str, client_id: &str) -> Self {
        Self::page("/session").with("vhost", vhost).with("client_id", client_id)
    }

    pub fn route(name: &str) -> Self {
        Self::page("/route").with("name", name)
    }

    pub fn tap(vhost: &str, filter: &str) -> Self {
        Self::page("/tap").with("vhost", vhost).with("filter", filter)
    }

    pub fn explain(vhost: &str, topic: &str) -> Self {
        Self::page("/explain").with("vhost", vhost).with("topic", topic)
    }

    /// The page about what a trouble or a step of an explanation concerns, if there is one.
    pub fn of_subject(kind: &str, vhost: &str, name: &str) -> Option<Self> {
        match kind {
            "queue" => Some(Self::queue(vhost, name)),
            "exchange" => Some(Self::exchange(vhost, name)),
            "session" => Some(Self::session(vhost, name)),
            "connection" => Some(Self::connection(name)),
            "route" => Some(Self::route(name)),
            "link" => Some(Self::page("/routes")),
            "drop_reason" => Some(Self::page("/explain")),
            _ => None,
        }
    }

    pub fn with_any(self, key: &str, value: Option<&str>) -> Self {
        value.into_iter().fold(self, |address, value| address.with(key, value))
    }

    /// Sets a parameter, in place of any of that name.
    pub fn with(self, key: &str, value: impl Display) -> Self {
        self.without(key).and(key, value)
    }

    /// Adds a parameter, beside any of that name.
    pub fn and(mut self, key: &str, value: impl Display) -> Self {
        self.query.push((key.into(), value.to_string()));
        self
    }

    pub fn without(mut self, key: &str) -> Self {
        self.query.retain(|(own, _)| own != key);
        self
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn parameters(&self) -> impl Iterator<Item = (&str, &str)> {
        self.query.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// Every value of a parameter, even an empty one.
    pub fn all(&self, key: &'static str) -> impl Iterator<Item = &str> {
        self.parameters().filter(move |&(own, _)| own == key).map(|(_, value)| value)
    }

    /// A parameter's value, unless it is missing or empty.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.parameters().find(|&(own, value)| own == key && !value.is_empty()).map(|(_, value)| value)
    }
}

impl Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.path)?;
        for (index, (key, value)) in self.parameters().enumerate() {
            let (key, value) = (utf8_percent_encode(key, RESERVED), utf8_percent_encode(value, RESERVED));
            write!(formatter, "{}{key}={value}", if index == 0 { '?' } else { '&' })?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_survives_an_address() {
        for name in ["..", "a/b?c#d&e=f", "100% +", "\"<é>\u{202e}\n"] {
            let uri = Address::queue("/", name).to_string().parse().unwrap();
            assert_eq!(Address::of_request(&uri).get("name"), Some(name));
        }
        assert_eq!(Address::api(&["queues", "/", "a?b"]).to_string(), "/api/queues/%2F/a%3Fb");
    }
}
