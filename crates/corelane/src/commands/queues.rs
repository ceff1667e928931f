//! `corelane queue`

use anyhow::{Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::client::{Client, Route};
use super::output::{Output, items, payload, plain, print_line, print_table};
use super::pairs::{parse_pair, typed};
use super::{Action, VhostOption};
use crate::input::read_standard_input;

const PERSISTENT: u8 = 2;

#[derive(clap::Args)]
pub struct Queues {
    #[command(subcommand)]
    command: QueueCommand,
    #[command(flatten)]
    vhost: VhostOption,
}

#[derive(clap::Subcommand)]
enum QueueCommand {
    /// List queues, with those of MQTT sessions
    List,
    /// Declare a durable queue
    Declare {
        name: String,
        /// Let it end with a restart
        #[arg(long)]
        transient: bool,
        /// Delete it when its last consumer leaves
        #[arg(long)]
        auto_delete: bool,
        #[command(flatten)]
        arguments: Arguments,
    },
    /// Bind a queue to an exchange
    Bind {
        name: String,
        /// Such as plant.*.temperature or plant.#
        routing_key: String,
        #[arg(long, value_name = "NAME", default_value = "amq.topic")]
        exchange: String,
        #[command(flatten)]
        arguments: Arguments,
    },
    /// Show a queue's first messages, and put them back
    Get {
        name: String,
        #[arg(long, short = 'n', value_name = "N", default_value = "1")]
        count: u32,
        /// Take them out of the queue
        #[arg(long)]
        remove: bool,
    },
    /// Publish a persistent message to a queue, or with --exchange under a routing key
    Publish {
        #[arg(value_name = "QUEUE_OR_KEY")]
        routing_key: String,
        /// [default: standard input]
        #[arg(allow_negative_numbers = true)]
        payload: Option<String>,
        /// amq.topic reaches MQTT subscribers
        #[arg(long, value_name = "NAME", default_value = "amq.default")]
        exchange: String,
        /// An AMQP property, such as content_type=application/json
        #[arg(long = "property", value_name = "KEY=VALUE", value_parser = parse_pair)]
        properties: Vec<(String, String)>,
        #[arg(long = "header", value_name = "KEY=VALUE", value_parser = parse_pair)]
        headers: Vec<(String, String)>,
    },
    /// Discard a queue's waiting messages
    Purge { name: String },
    /// Delete a queue and its messages
    Delete {
        name: String,
        /// Refuse if it holds messages
        #[arg(long)]
        if_empty: bool,
        /// Refuse if it has consumers
        #[arg(long)]
        if_unused: bool,
    },
}

#[derive(clap::Args)]
struct Arguments {
    /// Such as x-max-length=1000; a value that is valid JSON is read as JSON
    #[arg(long = "argument", value_name = "KEY=VALUE", value_parser = parse_pair)]
    arguments: Vec<(String, String)>,
}

impl Action for Queues {
    fn run(self, client: &Client, output: Output) -> Result<()> {
        let vhost = self.vhost.name();
        let route = |verb: &str, path: &[&str]| {
            Route::new(&[&["queues", vhost], path].concat(), format!("{verb} queue {:?}", path[0]))
        };
        match self.command {
            QueueCommand::List => {
                let route = Route::new(&["queues"], "list queues").within(self.vhost.vhost.as_deref());
                let fields = ["vhost", "name", "durable", "messages_ready", "messages_unacknowledged", "consumers"];
                output.list(&client.get(&route)?, &fields)
            }
            QueueCommand::Declare { name, transient, auto_delete, arguments } => {
                let queue =
                    json!({ "durable": !transient, "auto_delete": auto_delete, "arguments": arguments.table() });
                client.put(&route("declare", &[&name]), &queue)?;
                output.confirm(&format!("declared queue {name:?}"))
            }
            QueueCommand::Bind { name, routing_key, exchange, arguments } => {
                let what = format!("queue {name:?} to exchange {exchange:?}");
                let route = Route::new(&["bindings", vhost, "e", &exchange, "q", &name], format!("bind {what}"));
                client.post(&route, &json!({ "routing_key": routing_key, "arguments": arguments.table() }))?;
                output.confirm(&format!("bound {what} with {routing_key:?}"))
            }
            QueueCommand::Get { name, count, remove } => {
                let mode = if remove { "ack_requeue_false" } else { "ack_requeue_true" };
                let request = json!({ "count": count, "ackmode": mode, "encoding": "auto" });
                output.show(&client.post(&route("read", &[&name, "get"]), &request)?, print_messages)
            }
            QueueCommand::Publish { routing_key, payload, exchange, properties, headers } => {
                let route = Route::new(&["exchanges", vhost, &exchange, "publish"], format!("publish to {exchange:?}"));
                let message = json!({
                    "routing_key": routing_key,
                    "properties": message_properties(properties, headers),
                    "payload": BASE64_STANDARD.encode(payload.map_or_else(read_standard_input, |text| Ok(text.into()))?),
                    "payload_encoding": "base64",
                });
                let answer = client.post(&route, &message)?;
                if answer["routed"] != true {
                    bail!("no queue or subscriber took {routing_key:?} on {exchange:?} (`corelane explain` shows why)");
                }
                output.show(&answer, |_| print_line("published"))
            }
            QueueCommand::Purge { name } => {
                client.delete(&route("purge", &[&name, "contents"]))?;
                output.confirm(&format!("purged queue {name:?}"))
            }
            QueueCommand::Delete { name, if_empty, if_unused } => {
                let route = route("delete", &[&name]).query("if-empty", if_empty.then_some("true"));
                client.delete(&route.query("if-unused", if_unused.then_some("true")))?;
                output.confirm(&format!("deleted queue {name:?}"))
            }
        }
    }
}

impl Arguments {
    fn table(self) -> Map<String, Value> {
        self.arguments.into_iter().map(|(key, text)| (key, typed(text))).collect()
    }
}

fn message_properties(properties: Vec<(String, String)>, headers: Vec<(String, String)>) -> Value {
    let mut all = json!({ "delivery_mode": PERSISTENT });
    for (key, text) in properties {
        let is_number = matches!(&*key, "delivery_mode" | "priority" | "timestamp");
        all[key] = if is_number { typed(text) } else { text.into() };
    }
    for (key, text) in headers {
        all["headers"][key] = typed(text);
    }
    all
}

fn print_messages(messages: &Value) -> Result<()> {
    if items(messages).is_empty() {
        return print_line("the queue has no waiting message");
    }
    let fields = ["exchange", "routing_key", "redelivered", "properties"];
    let row = |message: &Value| fields.iter().map(|field| plain(&message[field])).chain([payload(message)]).collect();
    print_table(&[&fields[..], &["payload"]].concat(), items(messages).iter().map(row))
}
