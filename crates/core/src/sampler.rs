//! Chooses the messages that an observer gets to see, so that a flood costs it no more than a trickle.

use crate::ids::Millis;

/// The rate that is kept up, on each shard.
const LOOKS_PER_MS: u64 = 20;
/// A burst of this many is seen whole.
const BURST_LOOKS: u64 = 128 << 10;
/// Each further this many halve the share that is seen.
const HALVING_LOOKS: u64 = 1024;
const MOST_HALVINGS: u64 = 16;

#[derive(Default)]
pub(crate) struct Sampler {
    /// The looks that time has not paid for yet.
    debt: u64,
    paid_at: Millis,
    random: u64,
}

impl Sampler {
    /// How many messages this one stands for, if it is to be looked at.
    #[inline]
    pub fn choose(&mut self, now: Millis) -> Option<u64> {
        self.debt = self.debt.saturating_sub(now.saturating_sub(self.paid_at) * LOOKS_PER_MS);
        self.paid_at = now;
        let weight = 1 << (self.debt.saturating_sub(BURST_LOOKS) / HALVING_LOOKS).min(MOST_HALVINGS);
        // Every n-th would never see some of the topics that a publisher goes through in turn.
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let is_chosen = (self.random >> 40) & (weight - 1) == 0;
        self.debt += u64::from(is_chosen);
        is_chosen.then_some(weight)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_thinned_without_bias_and_the_calm_after_it_is_seen_whole() {
        let (mut sampler, mut looks, mut estimates) = (Sampler::default(), 0, [0; 4]);
        for number in 0..4_000_000 {
            if let Some(weight) = sampler.choose(number / 1000) {
                looks += 1;
                estimates[number as usize % 4] += weight;
            }
        }
        assert!(looks < BURST_LOOKS + 4000 * LOOKS_PER_MS + MOST_HALVINGS * HALVING_LOOKS);
        assert!(estimates.iter().all(|estimate| estimate.abs_diff(1_000_000) < 50_000), "{estimates:?}");
        assert!((0..1000).all(|_| sampler.choose(5000) == Some(1)));
    }
}
