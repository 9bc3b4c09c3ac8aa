//! One process of the pipeline that pipeline_section.cc describes. iceoryx2 cannot send a sample
//! that it has received, so a stage copies it.

use std::time::{Duration, Instant, SystemTime};
use std::{mem, thread};

use iceoryx2::prelude::*;

use crate::ports::{Fallible, Receiver, Sender, Setup};
use crate::turns::take_turns;

const LAST_STAGE: usize = 4;
const FRAMES_IN_TURN: usize = 10;
const PERIOD: Duration = Duration::from_millis(20);
const FIRST_PERIOD: Duration = Duration::from_millis(500);

const RGB_1080P_BYTES: usize = 1920 * 1080 * 3;
const RGB_4K_BYTES: usize = 4 * RGB_1080P_BYTES;

fn wall_nanos() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().expect("the date is before 1970").as_nanos() as u64
}

fn check_number(frame: &[u64], number: u8) {
    assert_eq!(frame[frame.len() - 1], u64::from_ne_bytes([number; 8]), "the wrong frame arrived");
}

fn for_each_frame(mut step: impl FnMut(u8) -> Option<f64>) -> Fallible<()> {
    let mut numbers = (0..=u8::MAX).cycle().skip(1);
    take_turns(|| numbers.by_ref().take(FRAMES_IN_TURN).filter_map(&mut step).collect())
}

fn film<const WORDS: usize>(output: &Sender<WORDS>) -> Fallible<()> {
    output.await_subscribers();
    let mut period = FIRST_PERIOD;
    for_each_frame(|number| {
        let next = Instant::now() + mem::replace(&mut period, PERIOD);
        // SAFETY: this writes the whole frame.
        unsafe {
            output.send_with(|frame| {
                frame.write_bytes(number, 1);
                frame.cast::<u64>().write(wall_nanos());
            });
        }
        thread::sleep(next.saturating_duration_since(Instant::now()));
        None
    })
}

fn pass_on<const WORDS: usize>(input: &Receiver<WORDS>, output: &Sender<WORDS>) -> Fallible<()> {
    output.await_subscribers();
    for_each_frame(|number| {
        input.receive_with(|frame| {
            check_number(frame, number);
            // SAFETY: this writes the whole frame.
            unsafe { output.send_with(|copy| copy.copy_from_nonoverlapping(frame, 1)) };
        });
        None
    })
}

fn time_arrivals<const WORDS: usize>(input: &Receiver<WORDS>) -> Fallible<()> {
    for_each_frame(|number| {
        input.receive_with(|frame| {
            check_number(frame, number);
            let sent = frame[0];
            let micros = (wall_nanos() - sent) as f64 / 1000.0;
            assert!(frame[1..WORDS - 1] == frame[2..], "torn");
            Some(micros)
        })
    })
}

fn play_sized<const WORDS: usize>(
    node: &Node<ipc::Service>,
    topic: &str,
    place: usize,
    setup: &Setup,
) -> Fallible<()> {
    let input = || Receiver::<WORDS>::open(node, &format!("{topic}/{}", place - 1), setup);
    let output = || Sender::<WORDS>::open(node, &format!("{topic}/{place}"), setup);
    match place {
        0 => film(&output()?),
        LAST_STAGE => time_arrivals(&input()?),
        _ => pass_on(&input()?, &output()?),
    }
}

pub fn play(
    node: &Node<ipc::Service>,
    topic: &str,
    place: usize,
    bytes: usize,
    setup: &Setup,
) -> Fallible<()> {
    match bytes {
        RGB_1080P_BYTES => play_sized::<{ RGB_1080P_BYTES / 8 }>(node, topic, place, setup),
        RGB_4K_BYTES => play_sized::<{ RGB_4K_BYTES / 8 }>(node, topic, place, setup),
        _ => Err(format!("there is no pipeline for frames of {bytes} bytes").into()),
    }
}
