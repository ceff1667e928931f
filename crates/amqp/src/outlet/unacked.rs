//! One channel's deliveries that await an acknowledgement, in the order of their tags.

use std::collections::VecDeque;

use corelane_core::{DeliveryId, Millis, QueueId};

const KEPT_PLACES: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub struct Pending {
    pub tag: u64,
    pub queue: QueueId,
    pub id: DeliveryId,
    pub delivered_at: Millis,
    pub timeout_ms: u32,
    /// The memory that a `basic.get` holds. 0 for a delivery to a consumer, which counts against the prefetch instead.
    pub fetched_bytes: u32,
}

impl Pending {
    #[inline]
    pub fn due_at(&self) -> Millis {
        self.delivered_at + Millis::from(self.timeout_ms)
    }
}

/// An item that is removed out of order leaves a gap, so that nothing has to move. The first place is never one.
pub struct Unacked<T> {
    places: VecDeque<(u64, Option<T>)>,
    gaps: usize,
}

impl<T> Default for Unacked<T> {
    fn default() -> Self {
        Self { places: VecDeque::new(), gaps: 0 }
    }
}

impl<T> Unacked<T> {
    /// The tag is higher than any before it.
    #[inline]
    pub fn push(&mut self, tag: u64, item: T) {
        self.places.push_back((tag, Some(item)));
    }

    pub fn count(&self) -> usize {
        self.places.len() - self.gaps
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.places.iter().filter_map(|(_, item)| item.as_ref())
    }

    /// Removes the item with this tag, and with `multiple` all before it. False, and no change, if there is none.
    #[inline]
    pub fn remove(&mut self, tag: u64, multiple: bool, mut take: impl FnMut(T)) -> bool {
        let index = match self.find(tag) {
            Some(index) => index,
            None if multiple && tag == 0 && self.places.is_empty() => return true,
            None if multiple && tag == 0 => self.places.len() - 1,
            None => return false,
        };
        if multiple || index == 0 {
            for _ in 0..=index {
                match self.places.pop_front() {
                    Some((_, Some(item))) => take(item),
                    _ => self.gaps -= 1,
                }
            }
            while self.places.pop_front_if(|(_, item)| item.is_none()).is_some() {
                self.gaps -= 1;
            }
        } else if let Some(item) = self.places[index].1.take() {
            take(item);
            self.gaps += 1;
            if self.gaps > self.places.len() / 2 {
                self.close_gaps();
            }
        }
        true
    }

    #[inline]
    fn find(&self, tag: u64) -> Option<usize> {
        let guess = usize::try_from(tag.checked_sub(self.places.front()?.0)?).ok()?;
        let index = match self.places.get(guess) {
            Some(&(found, _)) if found == tag => guess,
            _ => self.places.binary_search_by_key(&tag, |&(tag, _)| tag).ok()?,
        };
        self.places[index].1.is_some().then_some(index)
    }

    fn close_gaps(&mut self) {
        self.places.retain(|(_, item)| item.is_some());
        self.gaps = 0;
    }

    /// Gives back the memory of a burst that is over.
    pub fn shrink(&mut self) {
        self.places.shrink_to(KEPT_PLACES.max(4 * self.places.len()));
    }

    /// Puts back items that were removed.
    pub fn restore(&mut self, items: impl ExactSizeIterator<Item = (u64, T)>) {
        if items.len() > 0 {
            self.close_gaps();
            self.places.extend(items.map(|(tag, item)| (tag, Some(item))));
            self.places.make_contiguous().sort_by_key(|&(tag, _)| tag);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Unacked;

    fn filled(tags: impl IntoIterator<Item = u64>) -> Unacked<u64> {
        let mut unacked = Unacked::default();
        tags.into_iter().for_each(|tag| unacked.push(tag, tag));
        unacked
    }

    fn remove(unacked: &mut Unacked<u64>, tag: u64, multiple: bool) -> Option<Vec<u64>> {
        let mut taken = Vec::new();
        unacked.remove(tag, multiple, |tag| taken.push(tag)).then_some(taken)
    }

    #[test]
    fn multiple_skips_what_is_settled_and_needs_a_tag_that_is_not() {
        let mut unacked = filled([1, 2, 3, 7, 8, 9]);
        assert_eq!(remove(&mut unacked, 2, false), Some(vec![2]));
        assert_eq!(remove(&mut unacked, 2, true), None);
        assert_eq!(remove(&mut unacked, 5, true), None);
        assert_eq!(remove(&mut unacked, 7, true), Some(vec![1, 3, 7]));
        assert_eq!(remove(&mut unacked, 0, false), None);
        assert_eq!(remove(&mut unacked, 0, true), Some(vec![8, 9]));
        assert_eq!(remove(&mut unacked, 0, true), Some(vec![]));
    }

    #[test]
    fn one_forgotten_delivery_does_not_make_the_list_grow() {
        let mut unacked = filled([1]);
        for tag in 2..10_000 {
            unacked.push(tag, tag);
            assert_eq!(remove(&mut unacked, tag, false), Some(vec![tag]));
            assert!(unacked.places.len() <= 3);
        }
        assert!(unacked.iter().eq([&1]));
    }

    #[test]
    fn restored_deliveries_regain_their_places() {
        let mut unacked = filled(1..=5);
        remove(&mut unacked, 4, false);
        remove(&mut unacked, 1, false);
        unacked.restore([(4, 4), (1, 1)].into_iter());
        assert_eq!(remove(&mut unacked, 4, true), Some(vec![1, 2, 3, 4]));
    }
}
