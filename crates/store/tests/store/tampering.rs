//! Edits to a store's files. With their checksums repaired, they reach the parsers. The `recovery` fuzz target uses this too.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use corelane_store::{Batch, FakeDisk, LogId, Loss, Options, Store};

const EDIT_BYTES: usize = 5;
const MOST_EDITS: usize = 12;
const LOGS: u64 = 3;
const JOURNAL_START: usize = 16;
const FRAME_HEAD_BYTES: usize = 28;
const BLOCK_HEAD_BYTES: usize = 8;

static STORE_DISK: LazyLock<(FakeDisk, Contents)> = LazyLock::new(|| {
    let disk = used_store();
    let contents = open_and_read(&disk.fork()).1;
    (disk, contents)
});

#[test]
fn nonsense_behind_a_good_checksum_leaves_a_store_that_works() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        let edits: Vec<_> = (0..EDIT_BYTES * rng.usize(1..4)).map(|_| rng.u8(..)).collect();
        assert!(std::panic::catch_unwind(|| check_store(&edits, true)).is_ok(), "edits {edits:?}");
    }
}

#[test]
fn without_a_manifest_a_log_is_counted_even_if_its_directory_leaves_it_out() {
    // Loses the manifests, the journal and one file of logs, and blanks the end of the other.
    let (disk, names) = (&STORE_DISK.0, editable_names(&STORE_DISK.0));
    let place = |start| names.iter().position(|name| name.starts_with(start)).unwrap();
    let (logs, directory_end) = (place("logs"), disk.contents(&names[place("logs")]).len() as u16);
    let losses = [place("manifest"), place("journal"), logs + 1].map(|file| [file as u8, 0, 0, 0, 0]);
    let [high, low] = (directory_end - 20).to_be_bytes();
    check_store(&[losses.as_flattened(), &[logs as u8, 2, high, low, 20]].concat(), true);
}

#[test]
fn a_salvaged_extent_cannot_make_the_manifest_huge() {
    // Loses the manifests, and gives the first extent of a file the highest ordinal, and then one small entry.
    let names = editable_names(&STORE_DISK.0);
    let place = |start| names.iter().position(|name| name.starts_with(start)).unwrap() as u8;
    let disk = damaged(&STORE_DISK.0, &[place("manifest"), 0, 0, 0, 0], false);
    let name = &names[usize::from(place("logs"))];
    let (whole, extent) = (disk.contents(name), [1, 0, 0xFF, 0xFF, 0xFF, 0xFF, 0x0F, 1, 1, 0, 0, 0]);
    let bytes = [&whole[..BLOCK_HEAD_BYTES], &extent, &whole[BLOCK_HEAD_BYTES + extent.len()..]].concat();
    disk.set_contents(name, repaired(name, &whole, bytes));

    open_and_read(&disk);
    assert!(disk.contents("manifest.a").len() < 1000);
}

/// Without its format file a directory may rightly be refused.
fn editable_names(disk: &FakeDisk) -> Vec<String> {
    disk.files().into_iter().map(|(name, _)| name).filter(|name| name != "format" && name != "reserve").collect()
}

/// A copy of the disk with edits. Each is a file, a kind of edit, an offset of two bytes, and a byte to use.
pub fn damaged(whole: &FakeDisk, edits: &[u8], is_repaired: bool) -> FakeDisk {
    let disk = whole.fork();
    let names = editable_names(whole);
    let mut files = BTreeMap::new();
    for &[file, kind, high, low, byte] in edits.as_chunks::<EDIT_BYTES>().0.iter().take(MOST_EDITS) {
        let name = &names[usize::from(file) % names.len()];
        let twin = name.strip_suffix(".a").map(|stem| format!("{stem}.b"));
        for name in [name.clone()].into_iter().chain(twin) {
            let bytes = files.entry(name).or_insert_with_key(|name| Some(whole.contents(name)));
            edit(bytes, kind, u16::from_be_bytes([high, low]).into(), byte);
        }
    }
    for (name, bytes) in files {
        match bytes {
            Some(bytes) if is_repaired => disk.set_contents(&name, repaired(&name, &whole.contents(&name), bytes)),
            Some(bytes) => disk.set_contents(&name, bytes),
            None => disk.lose_file(&name),
        }
    }
    disk
}

fn edit(file: &mut Option<Vec<u8>>, kind: u8, at: usize, byte: u8) {
    let Some(bytes) = file.as_mut().filter(|bytes| !bytes.is_empty()) else { return };
    let at = at % bytes.len();
    let run = &mut bytes[at..];
    match kind % 16 {
        0 => *file = None,
        1 => bytes.truncate(at),
        2 => run.iter_mut().take(byte.into()).for_each(|old| *old = 0),
        // The largest numbers, of fixed width and as a varint.
        3 => run.iter_mut().take(usize::from(byte % 10)).for_each(|old| *old = 0xFF),
        4 => run.iter_mut().zip([0xFF; 9].into_iter().chain([byte % 2])).for_each(|(old, new)| *old = new),
        5..8 => run[0] ^= 1 << (byte % 8),
        _ => run[0] = byte,
    }
}

/// Gives each frame or block of the `whole` file the checksum of what is now in its place.
fn repaired(name: &str, whole: &[u8], mut bytes: Vec<u8>) -> Vec<u8> {
    let is_journal = name == "journal";
    let (mut at, head_bytes, len_at) =
        if is_journal { (JOURNAL_START, FRAME_HEAD_BYTES, 8) } else { (0, BLOCK_HEAD_BYTES, 0) };
    let number: u64 = name.split(['-', '.']).nth(1).and_then(|digits| digits.parse().ok()).unwrap_or(0);
    while let Some(len) = whole.get(at + len_at..).and_then(<[u8]>::first_chunk)
        && let Some(item) = bytes.get_mut(at..at + head_bytes + u32::from_le_bytes(*len) as usize)
    {
        let (head, payload) = item.split_at_mut(head_bytes);
        let (fields, checksum) = head.split_at_mut(head_bytes - 4);
        let (number, offset) = (number.to_le_bytes(), (at as u64).to_le_bytes());
        let covered: [&[u8]; 3] = if is_journal { [&offset, fields, payload] } else { [&number, &offset, payload] };
        checksum.copy_from_slice(&crc32fast::hash(&covered.concat()).to_le_bytes());
        at += item.len();
    }
    bytes
}

#[derive(Debug, Default, PartialEq)]
struct Contents {
    records: BTreeMap<(LogId, u64), Vec<u8>>,
    keys: BTreeMap<Vec<u8>, Vec<u8>>,
}

fn record(seq: u64) -> Vec<u8> {
    seq.to_le_bytes().repeat(if seq % 20 == 7 { 70 } else { 1 })
}

fn commit(store: &mut Store<FakeDisk>, fill: impl FnOnce(&mut Batch)) -> Batch {
    let mut batches = [Batch::default()];
    fill(&mut batches[0]);
    store.commit(&mut batches).unwrap();
    let [batch] = batches;
    batch
}

/// Two files of logs, two runs of keys, and a journal. Each opening makes a checkpoint.
fn used_store() -> FakeDisk {
    let disk = FakeDisk::new(1);
    for seqs in [0..20, 20..40, 40..48] as [Range<u64>; 3] {
        let mut store = Store::open(disk.clone(), Options::tiny()).unwrap().0;
        for seq in seqs {
            commit(&mut store, |batch| {
                batch.append(&[&record(seq)], 1);
                (0..=seq % LOGS).for_each(|log| batch.place(LogId(log), seq, &[log as u8], seq % 9 > 0));
                batch.settle(LogId(seq % 2), seq / 2..seq / 2 + seq % 3);
                match seq % 8 {
                    0 => batch.delete(&[2, seq as u8 / 2]),
                    1 => batch.delete_prefix(&[seq as u8 / 8]),
                    2..5 => batch.put(&[seq as u8 % 8, seq as u8], b"value"),
                    _ => {}
                }
            });
        }
        store.close().unwrap();
    }
    disk
}

fn open_and_read(disk: &FakeDisk) -> (Store<FakeDisk>, Contents) {
    let (mut store, recovered) = Store::open(disk.clone(), Options::tiny()).unwrap();
    // A log that is not listed may start again from any seq.
    for log in (0..LOGS).map(LogId).filter(|log| recovered.logs.iter().all(|state| state.log != *log)) {
        commit(&mut store, |batch| {
            batch.append(&[], 0);
            batch.place(log, 0, &[], false);
            batch.drop_log(log);
        });
    }
    let mut contents = Contents { keys: recovered.entries, ..Contents::default() };
    for state in recovered.logs {
        let batch = commit(&mut store, |batch| batch.read(state.log, 0, usize::MAX, 0));
        let entries: Vec<_> = batch.pages().flat_map(|page| page.entries()).collect();
        assert!(entries.is_sorted_by(|a, b| a.seq < b.seq) && entries.iter().all(|entry| entry.seq < state.next_seq));
        contents.records.extend(entries.iter().map(|entry| ((state.log, entry.seq), entry.record.to_vec())));
    }
    assert!((0..10_000).any(|_| !store.maintain().unwrap()), "maintenance never ends");
    (store, contents)
}

pub fn check_store(edits: &[u8], is_repaired: bool) {
    let disk = &damaged(&STORE_DISK.0, edits, is_repaired);
    let has_whole_journal = disk.files().iter().any(|(name, _)| name == "journal")
        && disk.contents("journal") == STORE_DISK.0.contents("journal");
    let (mut store, mut found) = open_and_read(disk);
    if !is_repaired {
        assert!(found.records.iter().all(|((_, seq), bytes)| *bytes == record(*seq)), "a corrupt record was read");
        assert!(found.keys.values().all(|value| value == b"value"), "a corrupt value was read");
        // Damage to the end of the journal can look like a torn tail.
        let is_reported = store.take_damage().iter().any(|damage| damage.loss != Loss::Nothing);
        assert!(found == STORE_DISK.1 || is_reported || !has_whole_journal, "a loss was not reported");
    }
    // The store works again, and what it has recovered stays.
    let (log, seq) = (LogId(u64::from(u32::MAX) + 77), 5);
    commit(&mut store, |batch| {
        batch.drop_log(log);
        batch.append(&[&record(seq)], 1);
        batch.place(log, seq, &[], true);
    });
    store.close().unwrap();
    let (mut store, again) = open_and_read(disk);
    assert_eq!(again.records.get(&(log, seq)), Some(&record(seq)));
    found.records.insert((log, seq), record(seq));
    assert!(is_repaired || again == found, "a second start found something else");
    again.records.keys().for_each(|&(log, seq)| drop(commit(&mut store, |batch| batch.settle(log, seq..seq + 1))));
}
