//! The load generator's counts. Its speeds are not judged here.

use serde_json::Value;

use crate::support::Folder;

fn figures(flags: &str) -> Value {
    let folder = Folder::with("");
    let finished = folder.call(&format!("bench --json {flags}"), "");
    finished.expect(0, "");
    let left = std::fs::read_dir(folder.path("")).unwrap().count();
    assert_eq!(left, 1, "only the flow file, and no store");
    serde_json::from_str(&finished.stdout).unwrap()
}

#[test]
fn every_way_of_sending_completes_the_same_groups() {
    for flags in [
        "",
        "--state . --bincode --keys uuid",
        "--keys hot --senders 3",
        "--senders 4 --batch 7 --shards 3",
        "--in-flight 1",
        "--rate 20000 --payload 0",
    ] {
        let figures = figures(&format!(
            "--messages 1200 --group-size 3 --open-groups 20 {flags}"
        ));
        assert_eq!(figures["releases"], 400, "{flags}");
        assert_eq!(figures["open_groups"], 0, "{flags}");
        assert!(figures["latency_ms"]["max"].as_f64() > Some(0.0), "{flags}");
    }
}

#[test]
fn open_groups_time_out_or_survive_a_restart() {
    let waited = figures("--messages 50 --timeout 50ms --then wait");
    assert_eq!(waited["releases"], 50);
    assert!(waited["timer_lateness_ms"].is_object());

    let restarted = figures("--messages 50 --state . --then restart");
    assert_eq!(restarted["open_groups"], 50);
    assert!(restarted["restart_seconds"].is_number());
}

#[test]
fn people_get_a_line_for_each_figure_and_a_wrong_call_its_cause() {
    let folder = Folder::with("");
    let printed = folder.call("bench --messages 10000", "").stdout;
    assert!(printed.contains("1000 released and checked"), "{printed}");
    folder.call("bench --timeout 0s", "").expect(2, "timeout");
    folder.call("bench --then restart", "").expect(2, "--state");
    (folder.call("bench --state missing", "")).expect(2, "cannot make a store");
}
