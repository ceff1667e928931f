use serde_json::json;

use crate::rig::{mqtt, rule, run, text};

#[test]
fn the_short_way_gives_the_same_topic_as_the_whole_rule() {
    let (mut random, mut renamed, mut name) = (fastrand::Rng::with_seed(7), 0, Vec::new());
    let mut pick = |choices: &[&'static str], count: std::ops::Range<usize>| -> Vec<&str> {
        (0..random.usize(count)).map(|_| choices[random.usize(..choices.len())]).collect()
    };
    for _ in 0..300 {
        let template = pick(&["${a}", "${b}", "${c}", "${rest}", "/", "/", "/", "x"], 1..9).concat();
        let rule = rule(json!({ "from": { "topic": "in/+a/+b/+/+c/#rest" }, "to": { "topic": template } }));
        for _ in 0..20 {
            let topic = format!("in/{}", pick(&["", "p", "$q", "long.level-name"], 4..20).join("/"));
            if rule.renaming().unwrap().rename(topic.as_bytes(), &mut name) {
                assert_eq!(run(&rule, &mqtt(&topic, "")), [text(&name)], "{topic} by {template}");
                renamed += 1;
            }
        }
    }
    assert!(renamed > 3000, "{renamed}");
}
