//! Tasks, in JSON-RPC 2.0. The `jsonrpc` member of a request may be left out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;

use corelane_rules::{DiscoverySpec, parse_foreign_json};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::session::Line;
use super::{Director, discovery};

const MOST_DISCOVERIES: usize = 4;

const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;
const TASK_FAILED: i32 = -32000;

pub(super) struct Tasks<'a> {
    director: &'a Director,
    line: &'a Arc<Line>,
    discoveries: Vec<JoinHandle<()>>,
}

/// Its members stay text, so that an id goes back as it came.
type Request<'a> = BTreeMap<String, &'a RawValue>;

#[derive(Serialize)]
struct Response<'a> {
    jsonrpc: &'static str,
    id: &'a RawValue,
    #[serde(flatten)]
    outcome: Outcome,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Result(Value),
    Error(Failure),
}

#[derive(Serialize)]
struct Failure {
    code: i32,
    message: String,
}

fn failure(code: i32, message: impl ToString) -> Failure {
    Failure { code, message: message.to_string() }
}

impl<'a> Tasks<'a> {
    pub fn new(director: &'a Director, line: &'a Arc<Line>) -> Self {
        Self { director, line, discoveries: Vec::new() }
    }

    pub fn answer(&mut self, body: &[u8]) {
        let (id, outcome) = match serde_json::from_slice::<Request<'_>>(body) {
            Ok(request) => (request.get("id").copied(), self.run(&request)),
            Err(_) if serde_json::from_slice::<&RawValue>(body).is_ok() => {
                (Some(RawValue::NULL), Err(failure(INVALID_REQUEST, "a task is one object (send one at a time)")))
            }
            Err(_) => (Some(RawValue::NULL), Err(failure(PARSE_ERROR, "the task is not JSON"))),
        };
        if let Err(Failure { message: cause, .. }) = &outcome {
            tracing::warn!(cause, "a task of remote control has failed");
        }
        if let (Some(id), Some((_, responses))) = (id, &self.line.spec.task_topics) {
            let outcome = outcome.map_or_else(Outcome::Error, Outcome::Result);
            self.line.publish(responses, &Response { jsonrpc: "2.0", id, outcome });
        }
    }

    fn run(&mut self, request: &Request<'_>) -> Result<Value, Failure> {
        let member = |key| parse_foreign_json::<Value>(request.get(key).map_or("null", |value| value.get()).as_bytes());
        let Ok(Value::String(method)) = member("method") else {
            return Err(failure(INVALID_REQUEST, "the task has no `method` (give its name as a text)"));
        };
        match method.to_lowercase().as_str() {
            "startdiscovery" => self.start_discovery(member("params").map_err(|cause| failure(INVALID_PARAMS, cause))?),
            "status" => Ok(json!(self.director.status())),
            "reload" => match (self.director.0.reload_file)() {
                Ok(()) => Ok(json!({ "reloaded": true })),
                Err(cause) => Err(failure(TASK_FAILED, cause)),
            },
            _ => Err(failure(METHOD_NOT_FOUND, "unknown method (choose from StartDiscovery, Status, Reload)")),
        }
    }

    fn start_discovery(&mut self, params: Value) -> Result<Value, Failure> {
        let spec = DiscoverySpec::read(params, &self.director.0.state.lock().twin);
        let spec = spec.map_err(|mistake| failure(INVALID_PARAMS, mistake))?;
        self.discoveries.retain(|discovery| !discovery.is_finished());
        if self.discoveries.len() == MOST_DISCOVERIES {
            return Err(failure(TASK_FAILED, format!("{MOST_DISCOVERIES} discoveries are running (wait for one)")));
        }
        let sources: Vec<_> = spec.sides.iter().map(discovery::name_of).collect();
        let result = json!({ "duration_ms": spec.duration.as_millis(), "sources": sources });
        let started = discovery::start(self.director, self.line, spec);
        self.discoveries.push(started.map_err(|cause| failure(TASK_FAILED, cause))?);
        Ok(result)
    }
}
