//! Drops by reason, with the latest examples.

use std::cmp::Reverse;

use axum::Json;
use corelane_core::DropReason;
use corelane_core::report::DropExample;
use serde_json::{Value, json};

use super::scope::{Entered, Scope};
use crate::error::ApiResult;
use crate::fields::text;

const EXAMPLES: usize = 5;

fn render(scope: &Scope) -> Value {
    let mut examples = scope.gather(|shard, scope| {
        let of =
            |(reason, _)| shard.hub().drop_examples(reason).iter().rev().map(move |example| (reason, example.clone()));
        DropReason::ALL.into_iter().flat_map(of).filter(|(_, example)| scope.covers(example.vhost)).collect()
    });
    examples.sort_by_key(|(_, example)| Reverse(example.at));
    let show = |DropExample { at, vhost, topic, destination }: &DropExample| json!({ "at": at, "vhost": scope.vhost_name(*vhost), "topic": text(topic), "destination": text(destination) });
    let reasons = DropReason::ALL.into_iter().filter_map(|(reason, name)| {
        let count = scope.api.operator.node().total(|stats| stats.drops(reason));
        let own = examples.iter().filter(|(of, _)| *of == reason).take(EXAMPLES).map(|(_, example)| show(example));
        (count > 0).then(|| json!({ "reason": name, "count": count, "examples": own.collect::<Value>() }))
    });
    reasons.collect()
}

pub async fn list(Entered(scope): Entered) -> ApiResult<Json<Value>> {
    scope.run(|scope| Ok(Json(render(scope)))).await
}
