//! `corelane status`, `explain` and `tap`.

use std::io::{BufRead, BufReader};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytesize::ByteSize;
use serde_json::{Map, Value, json};

use super::client::{Client, Route};
use super::output::{Output, items, payload, plain, print_line, print_table};
use super::pairs::{parse_pair, typed};
use super::{Action, routing};
use crate::input::read_file;

#[derive(clap::Args)]
pub struct Status {}

#[derive(clap::Args)]
pub struct Explain {
    /// An MQTT topic, or with --exchange a routing key
    topic: String,
    /// The payload that routes see: a text, or @FILE [default: empty]
    #[arg(long, value_name = "TEXT|@FILE", allow_hyphen_values = true)]
    payload: Option<String>,
    /// An AMQP header or MQTT User Property; can be repeated
    #[arg(long = "header", value_name = "KEY=VALUE", value_parser = parse_pair)]
    headers: Vec<(String, String)>,
    /// Check this user's permissions too
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Publish over AMQP to this exchange; amq.default is the default one
    #[arg(long, value_name = "NAME")]
    exchange: Option<String>,
    /// The virtual host [default: the one for MQTT]
    #[arg(long, short = 'p', value_name = "NAME")]
    vhost: Option<String>,
    /// The value of {client_id} in topic permissions
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// Over AMQP, 0 is a transient message [default: 1]
    #[arg(long, value_parser = ["0", "1", "2"])]
    qos: Option<String>,
}

#[derive(clap::Args)]
pub struct Tap {
    /// An MQTT topic filter, such as 'plant/#'
    filter: String,
    /// The virtual host [default: the one for MQTT]
    #[arg(long, short = 'p', value_name = "NAME")]
    vhost: Option<String>,
    /// End after this many messages
    #[arg(long, short = 'n', value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
}

impl Action for Status {
    fn run(self, client: &Client, output: Output) -> Result<()> {
        output.show(&client.get(&Route::new(&["corelane", "status"], "read the status"))?, print_status)
    }
}

fn print_status(status: &Value) -> Result<()> {
    let number = |path| status.pointer(path).and_then(Value::as_u64).unwrap_or(0);
    let size = |path| ByteSize(number(path));
    let counts = |field: &str| {
        let each = status[field].as_object().into_iter().flatten().map(|(name, count)| format!("{count} {name}"));
        each.reduce(|all, next| format!("{all}, {next}")).unwrap_or("none".into())
    };
    let disk_limit = status["disk"]["limit_bytes"].as_u64().map(|limit| format!(" of {}", ByteSize(limit)));
    let (waiting, unacknowledged) = (number("/backlog/messages"), number("/backlog/unacknowledged"));
    let (disk_used, disk_free) = (size("/disk/used_bytes"), size("/disk/free_bytes"));
    let rows = [
        ("version", plain(&status["version"])),
        ("uptime", humantime::format_duration(Duration::from_secs(number("/uptime_s"))).to_string()),
        ("shards", format!("{}, on the {} driver", number("/shards"), plain(&status["driver"]))),
        ("connections", counts("connections")),
        ("sessions", format!("{}, with {} subscriptions", number("/sessions"), number("/subscriptions"))),
        ("queues", plain(&status["queues"])),
        ("retained", plain(&status["retained"])),
        ("messages", format!("{} published, {} delivered", number("/published"), number("/delivered"))),
        ("backlog", format!("{waiting} waiting, {unacknowledged} unacknowledged, {}", size("/backlog/bytes"))),
        ("memory", format!("{} of {}", size("/memory/used_bytes"), size("/memory/limit_bytes"))),
        ("disk", format!("{disk_used}{}, {disk_free} free", disk_limit.unwrap_or_default())),
        ("disk space", format!("{}, {} publishers held", plain(&status["disk"]["space"]), number("/held_publishers"))),
        ("drops", counts("drops")),
    ];
    print_table(&[], rows.map(|(name, value)| vec![name.into(), value]))?;
    routing::print_status(status)
}

impl Action for Explain {
    fn run(self, client: &Client, output: Output) -> Result<()> {
        let route = Route::new(&["corelane", "explain"], format!("explain {:?}", self.topic))
            .query("topic", Some(&self.topic))
            .query("user", self.user.as_deref())
            .query("exchange", self.exchange.as_deref())
            .query("vhost", self.vhost.as_deref())
            .query("client_id", self.client_id.as_deref())
            .query("qos", self.qos.as_deref());
        // MQTT has only text.
        let value = if self.exchange.is_some() { typed } else { Value::String };
        let headers: Map<_, _> = self.headers.into_iter().map(|(key, text)| (key, value(text))).collect();
        let payload = BASE64_STANDARD.encode(read_payload(self.payload.unwrap_or_default())?);
        let content = json!({ "payload": payload, "payload_encoding": "base64", "headers": headers });
        output.show(&client.post(&route, &content)?, print_explanation)
    }
}

fn read_payload(given: String) -> Result<Vec<u8>> {
    let Some(path) = given.strip_prefix('@') else { return Ok(given.into()) };
    read_file(path.as_ref()).map_err(|error| anyhow!("{error} (after @, --payload names a file)"))
}

fn print_explanation(explanation: &Value) -> Result<()> {
    for step in items(&explanation["steps"]) {
        let indent = "  ".repeat(step["depth"].as_u64().unwrap_or(0).min(40) as usize);
        print_line(&format!("{indent}{}", plain(&step["text"])))?;
    }
    items(&explanation["routes"]).iter().try_for_each(routing::print_rehearsal)?;
    let list =
        |field: &str| if items(&explanation[field]).is_empty() { "nothing".into() } else { plain(&explanation[field]) };
    print_line("")?;
    print_line(&format!("delivered to: {}", list("delivered_to")))?;
    if !items(&explanation["routes"]).is_empty() {
        let names: Value = items(&explanation["routes"]).iter().map(|route| route["name"].clone()).collect();
        print_line(&format!("routes:       {}", plain(&names)))?;
    }
    print_line(&format!("stopped by:   {}", list("stopped_by")))
}

impl Action for Tap {
    fn run(self, client: &Client, output: Output) -> Result<()> {
        let route = Route::new(&["corelane", "tap"], format!("tap {:?}", self.filter))
            .query("filter", Some(&self.filter))
            .query("vhost", self.vhost.as_deref());
        let lines = BufReader::new(client.stream(&route)?).lines();
        eprintln!("tapping {:?}", self.filter);
        let mut seen = 0;
        for line in lines.map_while(Result::ok).filter(|line| !line.trim().is_empty()) {
            let event: Value = serde_json::from_str(&line)?;
            output.show(&event, print_tapped)?;
            seen += u64::from(event.get("topic").is_some());
            if Some(seen) == self.count {
                return Ok(());
            }
        }
        bail!("the router has ended the tap (it is stopping, or the user has lost the right to read)")
    }
}

fn print_tapped(event: &Value) -> Result<()> {
    match event.get("skipped") {
        Some(count) => print_line(&format!("({count} messages came too fast to show)")),
        None => print_line(&format!("{} {}", plain(&event["topic"]), payload(event))),
    }
}
