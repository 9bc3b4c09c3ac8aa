//! iceoryx2's side of the benchmark. It plays the roles of roles.h, and reports their samples.
//!
//! usage: iceoryx2_peer ROLE TOPIC poll|yield|sleep BYTES DEPTH SUBSCRIBERS LOSSLESS MS
//! ROLE is ping, echo, flood, count, call, serve, feed, or read or stage and a number.
//! Only a stage heeds BYTES.

mod calls;
mod pipeline;
mod ports;
mod turns;

use std::time::{Duration, Instant, SystemTime};

use iceoryx2::prelude::*;
use ports::{Fallible, Receiver, Sender, Setup, Waiting};
use turns::{Samples, report, take_turns};

// A frame's size in words is part of its type, which spares iceoryx2 the work of slices.
const NV12_WORDS: usize = 1920 * 1080 * 3 / 2 / 8;
const LINE_WORDS: usize = 8;
const UHD_WORDS: usize = 4 * NV12_WORDS;

const WARM_UP: Duration = Duration::from_micros(200);
const TURN: Duration = Duration::from_millis(1);
const MOST_TRIPS: usize = 1 << 14;
const FRAMES_BETWEEN_CLOCKS: usize = 64;
const WARM_UP_FRAMES: u64 = 6;
const FRAMES_IN_TURN: u64 = 6;

struct Ends<const OUT: usize, const IN: usize>(Sender<OUT>, Receiver<IN>);

impl Ends<NV12_WORDS, NV12_WORDS> {
    fn open(node: &Node<ipc::Service>, topic: &str, end: u8, setup: &Setup) -> Fallible<Self> {
        let sender = Sender::open(node, &format!("{topic}/{end}"), setup)?;
        let receiver = Receiver::open(node, &format!("{topic}/{}", 1 - end), setup)?;
        sender.await_subscribers();
        Ok(Self(sender, receiver))
    }

    fn round_trip(&self, value: u64) {
        self.0.send(value);
        assert_eq!(self.1.receive(), value, "the wrong frame came back");
    }
}

fn ping(round_trip: impl Fn(u64)) -> Samples {
    let mut samples = vec![-1.0; MOST_TRIPS];
    let mut value = 1;
    round_trip(value);
    let start = Instant::now();
    while start.elapsed() < WARM_UP {
        value += 1;
        round_trip(value);
    }
    let mut before = Instant::now();
    let end = before + TURN;
    let mut count = 0;
    while before < end && count < MOST_TRIPS {
        value += 1;
        round_trip(value);
        let after = Instant::now();
        samples[count] = (after - before).as_nanos() as f64;
        (before, count) = (after, count + 1);
    }
    round_trip(0);
    samples.truncate(count);
    samples
}

fn echo<const OUT: usize, const IN: usize>(ends: &Ends<OUT, IN>) -> Fallible<()> {
    take_turns(|| {
        loop {
            let value = ends.1.receive();
            ends.0.send(value);
            if value == 0 {
                return Vec::new();
            }
        }
    })
}

fn feed(node: &Node<ipc::Service>, topic: &str, setup: &Setup) -> Fallible<()> {
    let sender = Sender::<UHD_WORDS>::open(node, topic, setup)?;
    let one = Setup { subscribers: 1, ..*setup };
    let results = (0..setup.subscribers)
        .map(|reader| Receiver::<LINE_WORDS>::open(node, &format!("{topic}/read{reader}"), &one))
        .collect::<Fallible<Vec<_>>>()?;
    sender.await_subscribers();
    let feed = |value| {
        sender.send(value);
        assert!(results.iter().all(|result| result.receive() == value), "a wrong result came back");
    };
    take_turns(|| {
        (1..=WARM_UP_FRAMES).for_each(feed);
        let start = Instant::now();
        (0..FRAMES_IN_TURN).rev().for_each(feed);
        vec![FRAMES_IN_TURN as f64 / start.elapsed().as_secs_f64()]
    })
}

fn read(node: &Node<ipc::Service>, topic: &str, role: &str, setup: &Setup) -> Fallible<()> {
    let one = Setup { subscribers: 1, ..*setup };
    let result = Sender::<LINE_WORDS>::open(node, &format!("{topic}/{role}"), &one)?;
    let frames = Receiver::<UHD_WORDS>::open(node, topic, setup)?;
    result.await_subscribers();
    echo(&Ends(result, frames))
}

fn wall_seconds() -> Fallible<f64> {
    Ok(SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64())
}

fn flood(sender: &Sender<LINE_WORDS>, duration: Duration) -> Fallible<Samples> {
    sender.await_subscribers();
    let (began, start) = (wall_seconds()?, Instant::now());
    while start.elapsed() < duration {
        (0..FRAMES_BETWEEN_CLOCKS).for_each(|_| sender.send(1));
    }
    sender.send(0);
    sender.await_departure();
    Ok(vec![began])
}

fn count(receiver: &Receiver<LINE_WORDS>) -> Fallible<Samples> {
    let frames = std::iter::repeat_with(|| receiver.receive()).take_while(|&n| n != 0).count();
    Ok(vec![frames as f64, wall_seconds()?])
}

fn main() -> Fallible<()> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let [role, topic, waiting, bytes, depth, subscribers, lossless, millis] = words.as_slice()
    else {
        return Err("tensorbroker_bench runs this program".into());
    };
    let setup = Setup {
        waiting: match waiting.as_str() {
            "poll" => Waiting::Poll,
            "yield" => Waiting::Yield,
            "sleep" => Waiting::Sleep,
            _ => return Err(format!("there is no way to wait called {waiting:?}").into()),
        },
        depth: depth.parse()?,
        subscribers: subscribers.parse()?,
        lossless: lossless.parse()?,
    };
    let duration = Duration::from_millis(millis.parse()?);

    set_log_level(LogLevel::Error);
    let node = NodeBuilder::new()
        .config(&Config::default())
        .signal_handling_mode(SignalHandlingMode::Disabled)
        .create::<ipc::Service>()?;
    match role.as_str() {
        "ping" => {
            let ends = Ends::open(&node, topic, 0, &setup)?;
            take_turns(|| ping(|value| ends.round_trip(value)))
        }
        "call" => {
            let caller = calls::Caller::open(&node, topic, &setup)?;
            take_turns(|| ping(|value| caller.round_trip(value)))
        }
        "serve" => calls::serve(&node, topic, &setup),
        "echo" => echo(&Ends::open(&node, topic, 1, &setup)?),
        "flood" => report(&flood(&Sender::open(&node, topic, &setup)?, duration)?),
        "count" => {
            // The sender reports only once this has gone.
            let counted = count(&Receiver::open(&node, topic, &setup)?)?;
            report(&counted)
        }
        "feed" => feed(&node, topic, &setup),
        _ if role.starts_with("read") => read(&node, topic, role, &setup),
        _ if role.starts_with("stage") => {
            pipeline::play(&node, topic, role["stage".len()..].parse()?, bytes.parse()?, &setup)
        }
        _ => Err(format!("there is no role called {role:?}").into()),
    }
}
