//! Turns filters into a set in which no two overlap, because a broker may send a message once for each that matches.

use std::collections::BTreeMap;

use corelane_core::split_shared;
use corelane_wire::mqtt::QoS;

/// Overlapping filters become the narrowest one that covers them, at their highest QoS, unless that is refused.
pub(super) fn cover<'a>(
    filters: impl Iterator<Item = (&'a str, QoS)>,
    is_refused: impl Fn(&str) -> bool,
) -> BTreeMap<String, QoS> {
    let mut set = BTreeMap::<String, QoS>::new();
    for (filter, mut qos) in filters.filter(|(filter, _)| !is_refused(filter)) {
        let mut filter = filter.to_owned();
        while let Some((other, both)) = set
            .keys()
            .find_map(|other| merge(&filter, other).filter(|both| !is_refused(both)).map(|both| (other.clone(), both)))
        {
            qos = qos.max(set.remove(&other).unwrap_or_default());
            filter = both;
        }
        set.insert(filter, qos);
    }
    set
}

pub(super) fn covers(wide: &str, narrow: &str) -> bool {
    merge(wide, narrow).is_some_and(|both| both == wide)
}

/// The `$share/group/` of a filter, if it has that, and the part that is matched.
pub(super) fn split_group(filter: &str) -> (&str, &str) {
    filter.split_at(split_shared(filter.as_bytes()).map_or(0, |(_, matched)| filter.len() - matched.len()))
}

/// The narrowest filter that covers both, if some topic matches both.
fn merge(one: &str, other: &str) -> Option<String> {
    let ((group, one), (other_group, other)) = (split_group(one), split_group(other));
    if group != other_group || one.starts_with('$') != other.starts_with('$') {
        return None;
    }
    let (mut ones, mut others, mut levels) = (one.split('/'), other.split('/'), Vec::new());
    loop {
        match (ones.next(), others.next()) {
            (Some("#"), _) | (_, Some("#")) => break levels.push("#"),
            (None, None) => break,
            (Some("+"), Some(_)) | (Some(_), Some("+")) => levels.push("+"),
            (Some(level), Some(same)) if level == same => levels.push(level),
            _ => return None,
        }
    }
    Some(format!("{group}{}", levels.join("/")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cover_of(filters: &[&str], refused: &str) -> Vec<String> {
        let filters = filters.iter().map(|&filter| (filter, QoS::AtLeastOnce));
        cover(filters, |filter| filter == refused).into_keys().collect()
    }

    #[test]
    fn only_filters_that_overlap_are_merged() {
        assert_eq!(cover_of(&["a/b", "a", "a/#", "b/+", "b/+/c"], ""), ["a/#", "b/+", "b/+/c"]);
        assert_eq!(cover_of(&["a/x/y", "a/+/c", "a/b/+"], ""), ["a/+/+"]);
        assert_eq!(cover_of(&["#", "$SYS/a", "$share/g/a", "$share/g/+"], ""), ["#", "$SYS/a", "$share/g/+"]);
    }

    #[test]
    fn a_refused_filter_takes_no_other_with_it() {
        assert_eq!(cover_of(&["a/+/c", "a/b/+"], "a/+/+"), ["a/+/c", "a/b/+"]);
        assert_eq!(cover_of(&["#", "a/b"], "#"), ["a/b"]);
    }

    #[test]
    fn a_merged_filter_has_the_highest_qos() {
        let set = cover([("a/b", QoS::ExactlyOnce), ("a/#", QoS::AtMostOnce)].into_iter(), |_| false);
        assert_eq!(set, [("a/#".to_owned(), QoS::ExactlyOnce)].into());
    }
}
