//! When the watermark moves without an item, and when it must not.

use super::*;

#[tokio::test]
async fn the_watermark_keeps_pace_with_the_clock_once_the_input_is_quiet() {
    for by_key in [false, true] {
        let rig = Rig::in_memory();
        let window = minutes().quiet(secs(10));
        let window = if by_key {
            window.watermark_by_key()
        } else {
            window
        };
        let (handle, seen) = rig.watch_chain(window.into_chain()).await;
        send(&handle, [reading(1, 3655, 0)]).await;
        rig.pass(9).await;
        assert_eq!(sent(&rig, &seen).await, []);
        rig.pass(1).await;
        assert_eq!(
            sent(&rig, &seen).await,
            [(1, 3600, Reason::Window, vec![0])]
        );
        assert_eq!(
            refusal(&handle, reading(1, 3659, 1)).await,
            Code::WindowClosed
        );

        send(&handle, [reading(1, 3670, 2)]).await;
        assert_eq!(handle.next_deadline().await.unwrap(), Some(at(60)));
        rig.pass(49).await;
        assert_eq!(sent(&rig, &seen).await, []);
        rig.pass(1).await;
        assert_eq!(
            sent(&rig, &seen).await,
            [(1, 3660, Reason::Window, vec![2])]
        );
        assert_eq!(handle.next_deadline().await.unwrap(), None);
    }
}

#[tokio::test]
async fn a_silent_key_closes_while_others_go_on() {
    let rig = Rig::in_memory();
    let window = minutes().quiet(secs(10)).watermark_by_key();
    let (handle, seen) = rig.watch_chain(window.into_chain()).await;
    send(&handle, [reading(1, 55, 0)]).await;
    for number in 1..=10 {
        send(&handle, [reading(2, 55, number)]).await;
        rig.pass(1).await;
    }
    assert_eq!(sent(&rig, &seen).await, [(1, 0, Reason::Window, vec![0])]);
}

#[tokio::test]
async fn an_outage_of_the_source_is_no_silence() {
    for by_key in [false, true] {
        let (rig, source) = (Rig::in_memory(), SourceProgress::new());
        let window = minutes().quiet(secs(10));
        let window = if by_key {
            window.watermark_by_key()
        } else {
            window
        };
        let (handle, seen) = rig.watch_chain(window.into_chain().wait_for(&source)).await;
        source.read_up_to(at(0));
        send(&handle, [reading(1, 55, 0)]).await;
        rig.pass(3600).await;
        source.caught_up();
        rig.pass(9).await;
        send(&handle, [reading(1, 56, 1)]).await;
        rig.pass(10).await;
        assert_eq!(
            sent(&rig, &seen).await,
            [(1, 0, Reason::Window, vec![0, 1])]
        );
    }
}

#[tokio::test]
async fn the_time_between_two_runs_is_no_silence() {
    let mut rig = Rig::lmdb();
    let (handle, _) = rig.watch_chain(minutes().into_chain()).await;
    send(&handle, [reading(1, 55, 0)]).await;
    rig.crash(handle);
    rig.clock.advance(secs(3600));
    let (handle, seen) = rig.watch_chain(minutes().into_chain()).await;
    rig.pass(59).await;
    send(&handle, [reading(1, 56, 1)]).await;
    rig.pass(60).await;
    assert_eq!(
        sent(&rig, &seen).await,
        [(1, 0, Reason::Window, vec![0, 1])]
    );
}

#[tokio::test]
async fn hours_wait_for_their_last_minute_however_slowly_it_fills() {
    for by_key in [false, true] {
        let rig = Rig::in_memory();
        let hours = Window::by("hours", |minute: &Minute| minute.key)
            .time(|minute| minute.body.time())
            .length(secs(3600))
            .content(|minute| minute.body.value.len());
        let (minutes, hours, pace) = match by_key {
            true => (minutes().watermark_by_key(), hours.watermark_by_key(), 10),
            false => (minutes(), hours, 50),
        };
        let (handle, seen) = rig.watch_chain(minutes.into_chain().window(hours)).await;
        for (number, time) in (0..).zip((3530..3600).step_by(10)) {
            send(&handle, [reading(1, time, number)]).await;
            rig.pass(pace).await;
        }
        for _ in 0..20 {
            rig.pass(10).await;
        }
        let hours = rig.bodies(&seen).await;
        assert_eq!(Vec::from_iter(hours.iter().map(|it| &it.value)), [&[1, 6]]);
        assert!(rig.letters(&handle).await.is_empty());
    }
}

#[tokio::test]
async fn under_replay_only_items_and_a_move_of_the_clock_count() {
    for by_key in [false, true] {
        let rig = Rig::in_memory();
        let window = minutes().wait(secs(5));
        let window = if by_key {
            window.watermark_by_key()
        } else {
            window
        };
        let (handle, seen) = rig
            .watch_chain(window.into_chain().replay(|it| Some(it.at)))
            .await;
        send(&handle, [reading(1, 10, 0)]).await;
        rig.pass(3600).await;
        handle.advance_past_deadlines().await.unwrap();
        handle.advance_to(at(64)).await.unwrap();
        assert_eq!(sent(&rig, &seen).await, []);
        handle.advance_to(at(65)).await.unwrap();
        assert_eq!(sent(&rig, &seen).await, [(1, 0, Reason::Window, vec![0])]);
        assert_eq!(
            refusal(&handle, reading(2, 59, 1)).await,
            Code::WindowClosed
        );
    }
}
