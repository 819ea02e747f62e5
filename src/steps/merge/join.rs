//! `{ join = "\n" }`: the text of the contents, joined.

use super::list::Contents;
use super::{Options, Setting, Step};
use crate::message::Json;

pub(super) fn read(setting: Setting<'_>, options: Options<'_>) -> Box<dyn Step> {
    let separator = setting.text().unwrap_or_default().to_owned();
    options.step(Contents(move |contents: Vec<Json>| {
        let texts: Vec<_> = contents.iter().map(Json::to_text).collect();
        Json::string(&texts.join(&separator))
    }))
}
