//! `gatherer import`.

use std::path::{Path, PathBuf};

use super::failure::Failure;
use super::stdout::print;
use super::terminal::Terminal;

pub fn import(paths: &[PathBuf], terminal: &Terminal) -> Result<(), Failure> {
    let names = Vec::from_iter(paths.iter().map(|path| path.display().to_string()));
    let texts: Result<Vec<_>, _> = paths.iter().map(|path| read(path)).collect();
    let texts = texts?;
    let files = Vec::from_iter(
        names
            .iter()
            .zip(&texts)
            .map(|(name, text)| (&**name, &**text)),
    );
    let import = gatherer::import::translate_files(&files).map_err(|cause| match &names[..] {
        [name] => Failure::Call(format!("{name}: {cause}")),
        _ => Failure::call(cause),
    })?;
    print(&import.flow)?;
    let xml = names.iter().find(|name| !name.ends_with(".properties"));
    for note in &import.notes {
        match xml.filter(|_| note.file.is_none()) {
            Some(name) => terminal.say(format_args!("{name}, {note}")),
            None => terminal.say(note),
        }
    }
    if import.is_runnable() {
        return Ok(());
    }
    Err(Failure::running(
        "the flow cannot run until each `<untranslated>` in it is replaced",
    ))
}

fn read(path: &Path) -> Result<String, Failure> {
    let unreadable = |cause| Failure::Call(format!("cannot read {}: {cause}", path.display()));
    let bytes = std::fs::read(path).map_err(|cause| unreadable(cause.to_string()))?;
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        let encoding = encoding.name();
        return Err(unreadable(format!(
            "it is not {encoding} text; save it as UTF-8"
        )));
    }
    Ok(text.into_owned())
}
