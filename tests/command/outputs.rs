//! Where records go, and what happens when they cannot.

use std::fs::{self, File};

use crate::support::{Finished, Folder, SINGLES, members, numbers, singles};

const TO_FILE: &str = "--state state --output out";

fn routed_to(file: &str) -> String {
    format!("{SINGLES}route.done = 'named'\n[output.named]\nfile = '{file}'\n")
}

#[test]
fn a_named_output_is_beside_the_flow() {
    let folder = Folder::with("");
    fs::create_dir(folder.path("flows")).unwrap();
    folder.write("flows/flow.toml", routed_to("named"));
    let run = folder.call("run flows/flow.toml", "1\noops\n");
    assert_eq!(run.bodies(), r#""oops""#);
    assert_eq!(members(&folder.read("flows/named"), "/body"), "[1]");
}

#[test]
fn a_file_is_only_ever_appended_to() {
    let folder = Folder::with(SINGLES);
    let run = |input, wanted| {
        assert_eq!(folder.run(TO_FILE, input).bodies(), "");
        assert_eq!(members(&folder.read("out"), "/body"), wanted);
    };
    folder.write("out", r#"{"body":0}"#);
    run("1", "0 [1]");
    folder.append("out", r#"{"body":0}"#);
    run("2", "0 [1] 0 [2]");
    folder.write("out", "");
    run("3", "[3]");
    fs::rename(folder.path("out"), folder.path("moved")).unwrap();
    run("4", "[4]");
    assert_eq!(folder.run("--state state", "5").bodies(), "[5]");
    assert_eq!(folder.run("--state state", "").bodies(), "");
    run("6", "[4] [6]");
}

#[test]
fn an_identical_line_from_another_run_hides_no_record() {
    let folder =
        Folder::with("[input]\nid = 'body'\n[[step]]\nname = 's'\ntype = 'filter'\nwhen = 'true'");
    for (flags, input) in [(TO_FILE, "1"), ("--output out", "2"), (TO_FILE, "2")] {
        folder.run(flags, input).expect(0, "");
    }
    assert_eq!(members(&folder.read("out"), "/body"), "1 2 2");
}

#[test]
fn an_output_that_is_also_another_file_of_the_run_is_refused() {
    let folder = Folder::with(&routed_to("named"));
    folder.write("in", "1\n");
    fs::hard_link(folder.path("in"), folder.path("link")).unwrap();
    for flags in [
        "in --output link",
        "--output ./named",
        "named",
        "--output flow.toml",
    ] {
        folder.run(flags, "").expect(2, "is also");
    }
    let file = || {
        File::options()
            .read(true)
            .append(true)
            .open(folder.path("in"))
            .unwrap()
    };
    let to_input = folder.command("run flow.toml in").stdout(file()).output();
    let from_output = folder
        .command("run flow.toml --output in")
        .stdin(file())
        .output();
    for redirected in [to_input, from_output] {
        Finished::from(redirected.unwrap()).expect(2, "is also");
    }
    assert_eq!(folder.read("in"), "1\n");
    folder.write("flow.toml", routed_to("/dev/null"));
    folder.run("/dev/null --output /dev/null", "").expect(0, "");
}

#[test]
fn a_closed_pipe_ends_the_run_while_it_waits_for_input_and_loses_nothing() {
    let folder = Folder::with(SINGLES);
    let mut live = folder.start("--state state");
    live.send("1\n");
    assert_eq!(live.body(), "[1]");
    live.close_stdout();
    // Another test's child holds a copy of the pipe between its fork and its exec.
    let mut probes = 0;
    while live.child.try_wait().unwrap().is_none() {
        let stdin = live.child.stdin.as_mut().unwrap();
        probes += usize::from(std::io::Write::write_all(stdin, b"2\n").is_ok());
        std::thread::sleep(std::time::Duration::from_millis(200));
    }
    live.finish().expect(1, "cannot write to standard output");
    let kept = folder.run("--state state", "").bodies();
    assert!((1..=probes).any(|count| kept == vec!["[2]"; count].join(" ")));
    assert_eq!(folder.run("--state state", "").bodies(), "");
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_ends_the_run_and_the_next_one_writes_everything() {
    let folder = Folder::with(SINGLES);
    folder.write("in", numbers(6000));
    for flags in ["", "--state state"] {
        let run = folder.run(&format!("in --output /dev/full {flags}"), "");
        run.expect(1, "error: cannot write to /dev/full: No space");
        assert_eq!(run.stderr.matches("No space").count(), 1);
    }
    assert_eq!(folder.run("in --state state", "").bodies(), singles(6000));
}

#[cfg(target_os = "linux")]
#[test]
fn records_for_an_output_that_is_gone_are_deleted_only_by_abandon() {
    let folder = Folder::with(&routed_to("/dev/full"));
    folder.run("--state state", "1\n").expect(1, "/dev/full");
    folder.write("flow.toml", SINGLES);
    folder.run("--state state", "").expect(1, "`output.named`");
    let run = folder.run("--state state --abandon output.named", "2\n");
    assert_eq!(run.bodies(), "[2]");
}

#[test]
fn a_slow_reader_holds_the_input_back() {
    use std::io::Write;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    const LINES: usize = 80;
    let folder = Folder::with(
        "[input]\nformat = 'text'\n[[step]]\nname = 's'\ntype = 'filter'\nwhen = 'true'",
    );
    let mut child = folder.command("run flow.toml").spawn().unwrap();
    let (mut stdin, stdout) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let (line, sent) = ("x".repeat(1 << 20) + "\n", &AtomicUsize::new(0));
    std::thread::scope(|scope| {
        scope.spawn(move || {
            for _ in 0..LINES {
                stdin.write_all(line.as_bytes()).unwrap();
                sent.fetch_add(1, SeqCst);
            }
        });
        // Lets the command take all that it will before anything is read from it.
        let mut before = 0;
        while before < 32 || before != sent.load(SeqCst) {
            before = sent.load(SeqCst);
            std::thread::sleep(std::time::Duration::from_millis(300));
        }
        let records = std::io::BufRead::split(std::io::BufReader::new(stdout), b'\n');
        assert_eq!(records.count(), LINES);
        assert!(before <= 40, "{before} MiB were taken");
    });
    assert!(child.wait().unwrap().success());
}
