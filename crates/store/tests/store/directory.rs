//! The real file system.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use corelane_store::{Batch, Directory, Disk, Error, LogId, Options, Recovered, Store};

fn open(path: &Path) -> Result<(Store<Directory>, Recovered), Error> {
    Store::open(Directory::open(path)?, Options::tiny())
}

fn snapshot(path: &Path) -> Vec<(String, Vec<u8>)> {
    let describe = |entry: fs::DirEntry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap());
    let mut files: Vec<_> = fs::read_dir(path).unwrap().map(|entry| describe(entry.unwrap())).collect();
    files.sort();
    files
}

fn refusal(path: &Path) -> Error {
    let before = snapshot(path);
    let error = open(path).err().unwrap();
    assert!(snapshot(path) == before);
    error
}

#[test]
fn a_new_directory_is_private_and_keeps_what_was_committed() {
    let parent = tempfile::tempdir().unwrap();
    let path = parent.path().join("new/data");
    let (mut store, _) = open(&path).unwrap();
    let mut batch = Batch::default();
    batch.put(b"key", b"value");
    for seq in 0..500 {
        batch.append(&[b"head", b"body"], 4);
        batch.place(LogId(1), seq, b"note", true);
    }
    store.commit(&mut [batch]).unwrap();
    store.close().unwrap();

    let (_, recovered) = open(&path).unwrap();
    assert_eq!(recovered.entries[&b"key"[..]], b"value");
    assert_eq!((recovered.logs[0].count, recovered.logs[0].weight, recovered.logs[0].next_seq), (500, 2000, 500));
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn a_snapshot_keeps_its_moment_while_the_store_replaces_its_files() {
    let (original, copy) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (mut store, _) = open(original.path()).unwrap();
    let round = |store: &mut Store<Directory>, seq: u64| {
        let mut batch = Batch::default();
        batch.put(b"last", &seq.to_le_bytes());
        batch.append(&[&[0; 200]], 1);
        batch.place(LogId(1), seq, b"", true);
        if let Some(settled) = seq.checked_sub(100) {
            batch.settle(LogId(1), settled..settled + 1);
        }
        store.commit(&mut [batch]).unwrap();
        store.maintain().unwrap();
    };
    (0..300).for_each(|seq| round(&mut store, seq));
    let held = store.snapshot().unwrap().unwrap();
    (300..900).for_each(|seq| round(&mut store, seq));
    assert!(held.iter().any(|file| !original.path().join(&file.name).exists()));

    for mut file in held {
        std::io::copy(&mut file.contents, &mut fs::File::create(copy.path().join(file.name)).unwrap()).unwrap();
    }
    let (mut restored, recovered) = open(copy.path()).unwrap();
    assert!(restored.take_damage().is_empty());
    assert_eq!(recovered.entries[&b"last"[..]], 299u64.to_le_bytes());
    assert_eq!((recovered.logs[0].count, recovered.logs[0].next_seq), (100, 300));
}

#[test]
fn a_file_is_not_closed_to_make_room_unless_its_writes_can_be_synced() {
    let scratch = tempfile::tempdir().unwrap();
    // It takes any write, and cannot be synced.
    std::os::unix::fs::symlink("/dev/null", scratch.path().join("failing")).unwrap();
    let mut directory = Directory::open(scratch.path()).unwrap();
    directory.write("failing", 0, b"lost").unwrap();

    let mut names = (0..200).map(|number| number.to_string());
    let outcome = names.try_for_each(|name| directory.create(&name).and_then(|()| directory.read(&name, 0, &mut [])));
    assert!(outcome.unwrap_err().to_string().starts_with("cannot sync failing"));
}

#[test]
fn a_directory_in_use_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let _first = open(directory.path()).unwrap();
    assert!(matches!(refusal(directory.path()), Error::Locked { .. }));
}

#[test]
fn a_newer_format_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    drop(open(directory.path()).unwrap());
    fs::write(directory.path().join("format"), "corelane data format 2\n").unwrap();
    assert!(matches!(refusal(directory.path()), Error::NewerFormat { found: 2, .. }));
}

#[test]
fn an_unknown_format_is_refused_and_not_taken_for_damage() {
    let directory = tempfile::tempdir().unwrap();
    drop(open(directory.path()).unwrap());
    for version in ["0", "1.1", "2-beta", "99999999999"] {
        fs::write(directory.path().join("format"), format!("corelane data format {version}\n").repeat(2)).unwrap();
        assert!(matches!(refusal(directory.path()), Error::UnknownFormat { found, .. } if found == version));
    }
}

#[test]
fn a_directory_with_other_files_is_refused() {
    for name in ["notes.txt", "journal", "format"] {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join(name), "someone else's").unwrap();
        assert!(matches!(refusal(directory.path()), Error::ForeignDirectory { .. }));
    }
}

#[test]
fn the_root_of_a_new_file_system_is_accepted() {
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir(directory.path().join("lost+found")).unwrap();
    assert!(open(directory.path()).is_ok());
}
