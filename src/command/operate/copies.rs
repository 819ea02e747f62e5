//! `gatherer backup` and `gatherer compact`.

use std::path::Path;

use gatherer::store::LmdbStore;
use indicatif::HumanBytes;
use serde_json::json;

use crate::command::failure::Failure;
use crate::command::stdout::print;

pub fn back_up(state: &Path, to: &Path, json: bool) -> Result<(), Failure> {
    LmdbStore::back_up_directory(state, to).map_err(Failure::running)?;
    print(&match json {
        true => format!("{}\n", json!({ "backup": to.to_string_lossy() })),
        false => format!("backed up to {}\n", to.display()),
    })
}

pub fn compact(state: &Path, json: bool) -> Result<(), Failure> {
    let (before, after) = LmdbStore::shrink(state).map_err(Failure::running)?;
    print(&match json {
        true => format!("{}\n", json!({ "bytes_before": before, "bytes": after })),
        false => format!(
            "compacted from {} to {}\n",
            HumanBytes(before),
            HumanBytes(after)
        ),
    })
}
