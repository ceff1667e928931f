//! Reading the files that a person names.

use std::io::Read;
use std::path::Path;

use anyhow::{Result, anyhow};

pub fn read_file(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|cause| anyhow!("cannot read {}: {cause}", path.display()))
}

pub fn read_text(path: &Path) -> Result<String> {
    String::from_utf8(read_file(path)?).map_err(|_| anyhow!("{} is not UTF-8 (save it as UTF-8)", path.display()))
}

pub fn read_standard_input() -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    Ok(bytes)
}
