//! One filter against one name.

use std::fmt;
use std::iter::FusedIterator;
use std::marker::PhantomData;

use crate::levels::Levels;
use crate::syntax::Kind;
use crate::{FilterError, MAX_FILTER_BYTES, Syntax};

/// A borrowed MQTT filter or AMQP binding key that is known to be legal.
///
/// ```
/// use corelane_matcher::{Filter, FilterError, Mqtt};
///
/// let filter = Filter::<Mqtt>::parse(b"plant/+/temperature")?;
/// assert!(filter.matches(b"plant/oven/temperature"));
/// assert!(!filter.matches(b"plant/temperature"));
///
/// assert_eq!(Filter::<Mqtt>::parse(b"plant/#/temperature"), Err(FilterError::MultiWildcardNotLast));
/// # Ok::<(), FilterError>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Filter<'a, S> {
    bytes: &'a [u8],
    syntax: PhantomData<S>,
}

impl<'a, S: Syntax> Filter<'a, S> {
    /// Checks `bytes` against the rules of the syntax.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, FilterError> {
        if bytes.len() > MAX_FILTER_BYTES {
            return Err(FilterError::TooLong);
        }
        S::check(bytes)?;
        Ok(Self { bytes, syntax: PhantomData })
    }

    /// The filter as it was written.
    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The number of levels, wildcards included.
    pub fn level_count(&self) -> usize {
        self.kinds().count()
    }

    /// Whether any level is a wildcard.
    pub fn has_wildcards(&self) -> bool {
        self.kinds().any(|kind| kind != Kind::Literal)
    }

    /// Whether `topic` matches.
    pub fn matches(&self, topic: &[u8]) -> bool {
        self.capture::<false>(topic).is_some()
    }

    /// Whether a name from the other protocol matches, when it is split at both `/` and `.`.
    ///
    /// The filter is still split at its own separator only, so one that contains the other never matches.
    pub fn matches_bridged(&self, name: &[u8]) -> bool {
        self.capture::<true>(name).is_some()
    }

    /// If `topic` matches, what each wildcard stood for, from left to right.
    ///
    /// A `#` captures its levels with the separators between them, or the empty slice if it took none. Where several
    /// could share the levels out in more than one way, the earlier takes as few as it can.
    ///
    /// ```
    /// use corelane_matcher::{Amqp, Filter};
    ///
    /// let filter = Filter::<Amqp>::parse(b"*.#.alarm")?;
    /// let captures: Vec<_> = filter.captures(b"hamburg.hall-2.oven.alarm").unwrap().collect();
    /// assert_eq!(captures, [&b"hamburg"[..], b"hall-2.oven"]);
    /// # Ok::<(), corelane_matcher::FilterError>(())
    /// ```
    pub fn captures<'n>(&self, topic: &'n [u8]) -> Option<Captures<'a, 'n, S>> {
        self.capture(topic)
    }

    /// As [`captures`](Self::captures), for a name that is split at both `/` and `.`.
    pub fn captures_bridged<'n>(&self, name: &'n [u8]) -> Option<Captures<'a, 'n, S, true>> {
        self.capture(name)
    }

    pub(crate) fn levels(&self) -> Levels<'a, S> {
        Levels::new(self.bytes)
    }

    /// Whether the filter begins with a wildcard that `name` is hidden from.
    pub(crate) fn is_barred_from(&self, name: &[u8]) -> bool {
        S::is_reserved(name) && self.kinds().next() != Some(Kind::Literal)
    }

    fn kinds(&self) -> impl Iterator<Item = Kind> {
        let mut levels = self.levels();
        std::iter::from_fn(move || levels.next_text()).map(Kind::of::<S>)
    }

    fn capture<'n, const BRIDGED: bool>(&self, name: &'n [u8]) -> Option<Captures<'a, 'n, S, BRIDGED>> {
        let captures = Captures { filter: self.levels(), name: Levels::new(name) };
        (!self.is_barred_from(name) && captures.clone().runs_to_the_end()).then_some(captures)
    }
}

impl<S> fmt::Debug for Filter<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Filter(\"{}\")", self.bytes.escape_ascii())
    }
}

impl<S> fmt::Display for Filter<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&String::from_utf8_lossy(self.bytes))
    }
}

/// What each wildcard matched, as slices of the name. See [`Filter::captures`].
#[derive(Clone, Debug)]
pub struct Captures<'f, 'n, S, const BRIDGED: bool = false> {
    filter: Levels<'f, S>,
    name: Levels<'n, S, BRIDGED>,
}

impl<'n, S: Syntax, const BRIDGED: bool> Iterator for Captures<'_, 'n, S, BRIDGED> {
    type Item = &'n [u8];

    fn next(&mut self) -> Option<&'n [u8]> {
        loop {
            match Kind::of::<S>(self.filter.next_text()?) {
                Kind::Literal => self.name.next_text(),
                Kind::Single => return self.name.next_text(),
                Kind::Multi => return self.take_multi(),
            };
        }
    }
}

impl<S: Syntax, const BRIDGED: bool> FusedIterator for Captures<'_, '_, S, BRIDGED> {}

/// How a run of filter levels without a `#` fared.
#[derive(PartialEq, Eq)]
enum Run {
    Mismatched,
    ReachedMulti,
    ReachedBothEnds,
}

impl<'n, S: Syntax, const BRIDGED: bool> Captures<'_, 'n, S, BRIDGED> {
    fn runs_to_the_end(mut self) -> bool {
        loop {
            match self.take_run() {
                Run::ReachedMulti if self.filter.is_finished() => return true,
                Run::ReachedMulti if self.take_multi().is_some() => {}
                run => return run == Run::ReachedBothEnds,
            }
        }
    }

    /// Advances through filter and name together, up to and including the filter's next `#`.
    fn take_run(&mut self) -> Run {
        while let Some(wanted) = self.filter.next_text() {
            match Kind::of::<S>(wanted) {
                Kind::Multi => return Run::ReachedMulti,
                Kind::Single if self.name.next_text().is_some() => {}
                Kind::Literal if self.name.next_text() == Some(wanted) => {}
                _ => return Run::Mismatched,
            }
        }
        if self.name.is_finished() { Run::ReachedBothEnds } else { Run::Mismatched }
    }

    /// Gives a `#` the fewest levels after which the next run fits. Taking more never helps, because a later `#` can
    /// take them instead, so there is no backtracking.
    fn take_multi(&mut self) -> Option<&'n [u8]> {
        let start = self.name;
        while self.clone().take_run() == Run::Mismatched {
            self.name.next_text()?;
        }
        Some(start.text_until(&self.name))
    }
}
