//! Each configuration in `tests/fixtures/imported` is imported, and its flow passes the tests beside it.

#![cfg(feature = "http")]

use std::fs;
use std::path::Path;

use crate::support::Folder;

#[test]
fn imported_flows_behave_as_their_configurations_do() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/imported");
    let paths = fs::read_dir(fixtures).unwrap().map(|it| it.unwrap().path());
    let paths = Vec::from_iter(paths.filter(|it| it.extension().is_some_and(|end| end == "xml")));
    assert!(!paths.is_empty());
    for path in paths {
        let folder = Folder::with("");
        folder.write("a.xml", fs::read(&path).unwrap());
        let flow = &folder.call("import a.xml", "").expect(0, "").stdout.clone();
        folder.write("flow.toml", flow);
        let tests = fs::read(path.with_extension("test.toml")).unwrap();
        folder.write("flow.test.toml", tests);
        let tested = folder.call("test flow.toml", "");
        let shown = format!("{}\n{}{}", path.display(), tested.stdout, tested.stderr);
        assert!(
            tested.status == Some(0) && tested.stderr.is_empty(),
            "{shown}\n{flow}"
        );
    }
}
