//! Each recipe's files are saved, and its commands print what the page shows.

#![cfg(feature = "http")]

use regex::Regex;

use crate::support::Folder;

#[test]
fn every_recipe_works_as_shown() {
    let page = include_str!("../../docs/cookbook.md").replace('\r', "");
    let files = Regex::new(r"(?s)\n`([\w.]+)`\n```\w+\n(.*?)```").unwrap();
    let commands = Regex::new(r"    \$ gatherer (.*)\n((?:    .*\n)*)").unwrap();
    let recipes = Vec::from_iter(page.split("\n## ").skip(1));
    assert_eq!(recipes.len(), 6);
    for recipe in recipes {
        let folder = Folder::with("");
        for file in files.captures_iter(recipe) {
            folder.write(&file[1], &file[2]);
        }
        assert!(commands.is_match(recipe), "{recipe}");
        for command in commands.captures_iter(recipe) {
            let finished = folder.call(&command[1], "");
            let shown = Vec::from_iter(command[2].lines().map(|line| &line[4..]));
            let printed = Vec::from_iter(finished.expect(0, "").stdout.lines());
            assert_eq!(printed, shown, "{}", finished.stderr);
            let is_doubted = ["warning", "no message at"].map(|it| finished.stderr.contains(it));
            assert_eq!(is_doubted, [false; 2], "{}", finished.stderr);
        }
    }
}
