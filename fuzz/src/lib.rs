//! What several fuzz targets need: a router in memory, clients for it, and the first inputs of a corpus.

pub mod amqp;
pub mod conversation;
pub mod mqtt;
pub mod router;

use std::fs;
use std::path::Path;

/// Puts inputs into a target's corpus. Random bytes seldom get past the first field.
pub fn sow(target: &str, seeds: impl IntoIterator<Item = Vec<u8>>) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&corpus).unwrap();
    for (number, seed) in seeds.into_iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
    }
}

/// Cuts bytes as a network might. Seed 0 leaves them whole.
pub fn pieces(mut bytes: &[u8], seed: u8) -> impl Iterator<Item = &[u8]> {
    let mut rng = fastrand::Rng::with_seed(seed.into());
    std::iter::from_fn(move || {
        let most = [1, 4, 40, bytes.len().max(1)][rng.usize(..4)];
        let len = if seed == 0 { bytes.len() } else { rng.usize(1..=most).min(bytes.len()) };
        bytes.split_off(..len).filter(|piece| !piece.is_empty())
    })
}

pub fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}
