//! The file by which a state directory names the service that holds it.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::path::Path;

const FILE: &str = "service.url";

/// The file is locked while the service lives. After a crash its port may be another program's,
/// which must get neither an action nor the token.
pub(super) struct Notice {
    _lock: File,
}

impl Notice {
    pub fn post(directory: &Path, url: &str) -> io::Result<Self> {
        let path = directory.join(FILE);
        let write = || {
            let mut file = File::create(&path)?;
            file.lock()?;
            writeln!(file, "{url}").map(|()| file)
        };
        let _lock = write().map_err(|cause| {
            io::Error::new(
                cause.kind(),
                format!("cannot write {}: {cause}", path.display()),
            )
        })?;
        Ok(Self { _lock })
    }

    /// The URL, if its service is alive.
    pub fn read(directory: &Path) -> Option<String> {
        let file = File::open(directory.join(FILE)).ok()?;
        let is_held = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        let line = is_held.then(|| io::read_to_string(file))?.ok()?;
        line.strip_suffix('\n').map(String::from)
    }
}
