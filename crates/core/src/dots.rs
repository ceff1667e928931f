//! The topic of an AMQP message for a filter with a dot in it.
//!
//! Every dot of a routing key becomes a slash, but a topic must match the filter that it came through
//! [MQTT-3.3.2-3]. So the dots that the filter has are put back: `fw.1.2.up` is `fw/1.2/up` to `fw/1.2/+`.

/// `None` if the filter does not match the topic even then.
#[cold]
pub fn restore<'a>(filter: &[u8], topic: &[u8], buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    buffer.clear();
    buffer.extend_from_slice(topic);
    let mut at = 0;
    for (index, &wanted) in filter.iter().enumerate() {
        match (wanted, topic.get(at)) {
            (b'#', _) => return Some(buffer),
            (b'/', None) if filter[index..] == *b"/#" => return Some(buffer),
            (b'+', _) => at += topic[at..].iter().take_while(|&&byte| byte != b'/').count(),
            (_, Some(&byte)) if byte == wanted || (wanted, byte) == (b'.', b'/') => {
                buffer[at] = wanted;
                at += 1;
            }
            _ => return None,
        }
    }
    (at == topic.len()).then_some(buffer)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_dots_of_a_matching_filter_come_back() {
        for (filter, topic, expected) in [
            ("spBv1.0/#", "spBv1/0/a/1/2", Some("spBv1.0/a/1/2")),
            ("a.b/#", "a/b", Some("a.b")),
            ("+/1.2/+", "fw/1/2/", Some("fw/1.2/")),
            ("./+", "//x", Some("./x")),
            ("a.b", "a/b/c", None),
            ("a.b/+", "a/b", None),
            ("a.b/#", "a/bc", None),
        ] {
            let mut buffer = Vec::new();
            assert_eq!(super::restore(filter.as_bytes(), topic.as_bytes(), &mut buffer), expected.map(str::as_bytes));
        }
    }
}
