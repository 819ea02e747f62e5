//! `gatherer import`.

use std::path::Path;

use super::{Failure, Terminal};

pub fn import(path: &Path, terminal: &Terminal) -> Result<(), Failure> {
    let name = path.display();
    let bytes = std::fs::read(path)
        .map_err(|cause| Failure::Call(format!("cannot read {name}: {cause}")))?;
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        let encoding = encoding.name();
        let cause = format!("cannot read {name}: it is not {encoding} text; save it as UTF-8");
        return Err(Failure::Call(cause));
    }
    let import = gatherer::import::translate(&text)
        .map_err(|cause| Failure::Call(format!("{name}: {cause}")))?;
    super::print(&import.flow)?;
    for note in &import.notes {
        terminal.say(format_args!("{name}, {note}"));
    }
    if import.is_runnable() {
        return Ok(());
    }
    Err(Failure::running(
        "the flow cannot run until each `<untranslated>` in it is replaced",
    ))
}
