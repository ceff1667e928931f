//! Requests to the HTTP API, and what its refusals mean for the person and for the exit code.

use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs};

use anyhow::{Result, anyhow, bail};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::http::{Method, Request, StatusCode, Uri, header};
use ureq::tls::{ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::login::{Login, LoginOptions};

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
    /// The CA that issued the router's certificate, in PEM [default: the public ones]
    #[arg(long, global = true, env = "CORELANE_CA_CERT", value_name = "FILE")]
    ca_cert: Option<PathBuf>,
    /// A client certificate, in PEM, for a listener that requires one
    #[arg(long, global = true, env = "CORELANE_CLIENT_CERT", value_name = "FILE")]
    client_cert: Option<PathBuf>,
    /// Its private key [default: in the same file]
    #[arg(long, global = true, env = "CORELANE_CLIENT_KEY", value_name = "FILE")]
    client_key: Option<PathBuf>,
}

/// An error that a script can tell from others by the exit code.
#[derive(Debug)]
pub struct Failure {
    kind: FailureKind,
    text: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum FailureKind {
    Refused = 1,
    Usage = 2,
    Unreachable = 3,
    NotAllowed = 4,
    NotFound = 5,
}

impl Failure {
    pub fn exit_code(&self) -> u8 {
        self.kind as u8
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Failure {}

/// A path under `/api`, and what is being done there, in words that can follow "cannot".
pub struct Route {
    path: String,
    purpose: String,
}

impl Route {
    pub fn new(segments: &[&str], purpose: impl Into<String>) -> Self {
        let path = segments.iter().map(|segment| format!("/{}", utf8_percent_encode(segment, RESERVED))).collect();
        Self { path, purpose: purpose.into() }
    }

    pub fn query(mut self, name: &str, value: Option<&str>) -> Self {
        if let Some(value) = value {
            let separator = if self.path.contains('?') { '&' } else { '?' };
            self.path += &format!("{separator}{name}={}", utf8_percent_encode(value, RESERVED));
        }
        self
    }
}

pub struct Client {
    agent: Agent,
    /// Without credentials, so that it can be shown.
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
            .tls_config(options.tls()?)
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
            _ => (FailureKind::Refused, String::new()),
        };
        Failure { kind, text: format!("cannot {}: {reason}{advice}", route.purpose) }
    }
}

impl ClientOptions {
    fn tls(&self) -> Result<TlsConfig> {
        #[expect(deprecated, reason = "ring has no post-quantum key exchange, but it builds quickly anywhere")]
        let provider = rustls::crypto::ring::default_provider();
        let mut tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider.into());
        if let Some(path) = &self.ca_cert {
            tls = tls.root_certs(RootCerts::new_with_certs(&read_certificates(path)?));
        }
        if let Some(path) = &self.client_cert {
            let key_path = self.client_key.as_ref().unwrap_or(path);
            let key = PrivateKey::from_pem(&read(key_path)?).map_err(|_| {
                anyhow!("{} holds no private key in PEM (give one with --client-key)", key_path.display())
            })?;
            tls = tls.client_cert(Some(ClientCert::new_with_certs(&read_certificates(path)?, key)));
        }
        Ok(tls.build())
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(|cause| anyhow!("cannot read {}: {cause}", path.display()))
}

fn read_certificates(path: &Path) -> Result<Vec<ureq::tls::Certificate<'static>>> {
    let certificate = |item| if let Ok(PemItem::Certificate(certificate)) = item { Some(certificate) } else { None };
    let certificates: Vec<_> = ureq::tls::parse_pem(&read(path)?).filter_map(certificate).collect();
    if certificates.is_empty() {
        bail!("{} holds no certificate (it must be PEM, starting -----BEGIN CERTIFICATE-----)", path.display());
    }
    Ok(certificates)
}

struct Url {
    base: String,
    host: String,
    credentials: Option<String>,
}

impl Url {
    fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let uri: Uri = if text.contains("://") { text.parse() } else { format!("http://{text}").parse() }.ok()?;
        let scheme = uri.scheme_str().filter(|scheme| matches!(*scheme, "http" | "https"))?;
        let authority = uri.authority()?.as_str();
        let (credentials, address) = authority.rsplit_once('@').unzip();
        // An `@` further on belongs to a password with a slash in it, which must not be taken for a host.
        let prefix = uri.path_and_query().map_or("", |rest| rest.as_str()).trim_end_matches('/');
        (!prefix.contains(['@', '?']) && !text.contains('#')).then_some(Self {
            base: format!("{scheme}://{}{}", address.unwrap_or(authority), prefix.trim_end_matches("/api")),
            host: uri.host()?.into(),
            credentials: credentials.map(Into::into),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_url_that_is_shown_has_no_password() {
        for text in ["http://ann:p%40ss@plant:15672/api/", "ann:p%40ss@plant:15672"] {
            let url = Url::parse(text).unwrap();
            assert_eq!((&*url.base, url.credentials.as_deref()), ("http://plant:15672", Some("ann:p%40ss")));
        }
        assert!(
            ["amqp://plant", "http://ann:12/34@plant", "http://ann:1#2@plant"]
                .map(Url::parse)
                .iter()
                .all(Option::is_none)
        );
    }
}
