//! `corelane backup`: receives the router's archive. The copy gets its name only once it is whole and on disk.

use std::fs::{self, File, Permissions};
use std::io::{self, IsTerminal, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use bytesize::ByteSize;
use serde_json::json;

use super::Action;
use super::client::{Client, Route};
use super::output::{Output, print_line};

const UNFINISHED: &str = ".corelane-backup-";

#[derive(clap::Args)]
pub struct Backup {
    /// A new directory, which can be served as it is; a new FILE.tar; or - for an archive on standard output
    #[arg(value_name = "DIR|FILE")]
    target: PathBuf,
}

impl Action for Backup {
    fn run(self, client: &Client, output: Output) -> Result<()> {
        let (target, shown) = (&*self.target, self.target.display());
        let fetch = || client.stream(&Route::new(&["corelane", "backup"], "take a backup"));
        let failed = |cause: io::Error| anyhow!("the backup to {shown} is not complete: {cause} (take it again)");
        if target == "-" {
            if io::stdout().is_terminal() {
                bail!("a backup is not text (send standard output to a file or a pipe)");
            }
            return io::copy(&mut fetch()?, &mut io::stdout().lock()).map(drop).map_err(failed);
        }
        let is_archive = target.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("tar"));
        let is_empty_directory = fs::read_dir(target).is_ok_and(|mut entries| entries.next().is_none());
        if target.exists() && (is_archive || !is_empty_directory) {
            bail!("{shown} already exists (choose a new name: a backup replaces nothing)");
        }
        let absolute = std::path::absolute(target)?;
        let parent = absolute.parent().unwrap_or(&absolute);
        fs::create_dir_all(parent).map_err(|cause| anyhow!("cannot create {}: {cause}", parent.display()))?;
        let save = if is_archive { save_archive } else { save_directory };
        let bytes = save(&mut fetch()?, parent, &absolute).map_err(failed)?;
        File::open(parent).and_then(|parent| parent.sync_all()).map_err(failed)?;
        let summary = json!({ "path": shown.to_string(), "bytes": bytes });
        output.show(&summary, |_| print_line(&format!("copied {} to {shown}", ByteSize(bytes))))
    }
}

fn save_archive(archive: &mut dyn Read, parent: &Path, target: &Path) -> io::Result<u64> {
    let mut file = tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(parent)?;
    let bytes = io::copy(archive, &mut file)?;
    file.as_file().sync_all()?;
    file.persist_noclobber(target)?;
    Ok(bytes)
}

fn save_directory(archive: &mut dyn Read, parent: &Path, target: &Path) -> io::Result<u64> {
    let private = Permissions::from_mode(0o700);
    let directory = tempfile::Builder::new().prefix(UNFINISHED).permissions(private).tempdir_in(parent)?;
    let mut bytes = 0;
    for entry in tar::Archive::new(&mut *archive).entries()? {
        let mut entry = entry?;
        // Only the last part of a name is used, so no answer can write outside the directory.
        let name = entry.path()?.file_name().ok_or(io::ErrorKind::InvalidData)?.to_owned();
        let mut file = File::create_new(directory.path().join(name))?;
        file.set_permissions(Permissions::from_mode(0o600))?;
        bytes += io::copy(&mut entry, &mut file)?;
        file.sync_all()?;
    }
    // A broken connection shows only when the answer is read to its end.
    io::copy(archive, &mut io::sink())?;
    File::open(directory.path())?.sync_all()?;
    fs::rename(directory.path(), target)?;
    _ = directory.keep();
    Ok(bytes)
}
