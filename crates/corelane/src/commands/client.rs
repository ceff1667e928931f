//! Requests to the HTTP API, and what its refusals mean for the person and for the exit code.

use std::io::{BufReader, Read};
use std::time::Duration;

use anyhow::{Result, anyhow};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::http::{Method, Request, StatusCode, header};
use ureq::{Agent, Body};

use super::login::{Login, LoginOptions};
use super::tls::TlsOptions;
use super::url::Url;
use crate::failure::{Failure, FailureKind};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A large import is answered only when it is on disk.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(300);
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

#[derive(clap::Args)]
pub struct ClientOptions {
    /// The router's HTTP listener: http[s]://[USER[:PASSWORD]@]HOST:PORT
    #[arg(long, global = true, env = "CORELANE_URL", hide_env_values = true, default_value = "http://127.0.0.1:15672")]
    url: String,
    #[command(flatten)]
    login: LoginOptions,
    #[command(flatten)]
    tls: TlsOptions,
}

/// A path under `/api`, and what is being done there, in words that can follow "cannot".
pub struct Route {
    path: String,
    purpose: String,
}

impl Route {
    pub fn new(segments: &[&str], purpose: impl Into<String>) -> Self {
        Self { path: segments.iter().copied().map(segment).collect(), purpose: purpose.into() }
    }

    /// Narrows it to one virtual host, if one is given.
    pub fn within(mut self, vhost: Option<&str>) -> Self {
        self.path.extend(vhost.map(segment));
        self
    }

    pub fn query(mut self, name: &str, value: Option<&str>) -> Self {
        if let Some(value) = value {
            let separator = if self.path.contains('?') { '&' } else { '?' };
            self.path += &format!("{separator}{name}={}", utf8_percent_encode(value, RESERVED));
        }
        self
    }
}

fn segment(name: &str) -> String {
    format!("/{}", utf8_percent_encode(name, RESERVED))
}

pub struct Client {
    agent: Agent,
    url: String,
    login: Login,
}

impl Client {
    pub fn new(options: ClientOptions) -> Result<Self> {
        let text = "--url is not a URL (give one such as http://127.0.0.1:15672, with any password percent-encoded)";
        let url = Url::parse(&options.url).ok_or_else(|| Failure { kind: FailureKind::Usage, text: text.into() })?;
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_recv_response(Some(ANSWER_TIMEOUT))
            .tls_config(options.tls.config()?)
            .build();
        let login = options.login.resolve(url.credentials.as_deref(), &url.host)?;
        Ok(Self { agent: config.new_agent(), url: url.base, login })
    }

    pub fn get(&self, route: &Route) -> Result<Value> {
        self.call(Method::GET, route, Vec::new())
    }

    /// `None` if the router has no such thing.
    pub fn find(&self, route: &Route) -> Result<Option<Value>> {
        let is_missing = |failure: &Failure| failure.kind == FailureKind::NotFound;
        match self.get(route) {
            Err(error) if error.downcast_ref().is_some_and(is_missing) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    pub fn put(&self, route: &Route, body: &Value) -> Result<Value> {
        self.call(Method::PUT, route, body.to_string().into())
    }

    pub fn post(&self, route: &Route, body: &Value) -> Result<Value> {
        self.call(Method::POST, route, body.to_string().into())
    }

    pub fn delete(&self, route: &Route) -> Result<Value> {
        self.call(Method::DELETE, route, Vec::new())
    }

    pub fn stream(&self, route: &Route) -> Result<impl Read + use<>> {
        Ok(self.send(Method::GET, route, Vec::new())?.into_reader())
    }

    /// An answer without a body is `null`.
    pub fn call(&self, method: Method, route: &Route, body: Vec<u8>) -> Result<Value> {
        let answer = BufReader::new(self.send(method, route, body)?.into_reader());
        let first = serde_json::Deserializer::from_reader(answer).into_iter().next().transpose();
        let advice = "is that corelane's HTTP listener?";
        first
            .map(Option::unwrap_or_default)
            .map_err(|cause| anyhow!("bad answer from {}: {cause} ({advice})", self.url))
    }

    fn send(&self, method: Method, route: &Route, body: Vec<u8>) -> Result<Body> {
        let has_body = matches!(method, Method::PUT | Method::POST);
        let request = Request::builder().method(method).uri(format!("{}/api{}", self.url, route.path));
        let request = request.header(header::AUTHORIZATION, self.login.authorization());
        let response = match has_body {
            true => self.agent.run(request.header(header::CONTENT_TYPE, "application/json").body(body)?),
            false => self.agent.run(request.body(())?),
        };
        let (head, mut body) = response.map_err(|cause| self.unreachable(&cause))?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let answer = body.read_to_vec().ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Err(self.refusal(route, head.status, &answer.unwrap_or_default()).into())
    }

    fn unreachable(&self, cause: &ureq::Error) -> Failure {
        let cause = cause.to_string();
        let advice = match cause.contains("certificate") {
            true => "check --ca-cert, and the host in --url",
            false => "is it running? give its HTTP listener with --url",
        };
        let text = format!("cannot reach the router at {}: {} ({advice})", self.url, cause.trim_start_matches("io: "));
        Failure { kind: FailureKind::Unreachable, text }
    }

    fn refusal(&self, route: &Route, status: StatusCode, answer: &Value) -> Failure {
        let reason = answer["reason"].as_str().map_or_else(|| status.to_string(), str::to_owned);
        let (kind, advice) = match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                (FailureKind::NotAllowed, format!(" (as user {:?}; choose another with --username)", self.login.name))
            }
            StatusCode::NOT_FOUND => (FailureKind::NotFound, " (check the names, and the virtual host)".into()),
            _ => (FailureKind::Other, String::new()),
        };
        Failure { kind, text: format!("cannot {}: {reason}{advice}", route.purpose) }
    }
}
