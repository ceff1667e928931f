//! Guesses which name a person meant to write.

/// Below this likeness a suggestion would mislead.
const LEAST_LIKENESS: f64 = 0.8;
/// Of two names that are one slip apart, however short they are.
const ONE_SLIP_LIKENESS: f64 = 0.85;
/// The time to compare grows with the square of the length.
const MOST_COMPARED_CHARS: usize = 256;

/// The question to ask, if `given` is like one of the `known` names.
pub(crate) fn did_you_mean<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let given: String = given.to_lowercase().chars().take(MOST_COMPARED_CHARS).collect();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        let floor = if strsim::osa_distance(&given, &name) == 1 { ONE_SLIP_LIKENESS } else { 0.0 };
        strsim::jaro_winkler(&given, &name).max(floor)
    };
    let (likeness, nearest) =
        known.into_iter().map(|name| (likeness(name), name)).max_by(|a, b| a.0.total_cmp(&b.0))?;
    (likeness >= LEAST_LIKENESS).then(|| format!("did you mean `{nearest}`?"))
}
