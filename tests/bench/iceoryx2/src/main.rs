//! iceoryx2's side of the benchmark. It plays the roles of roles.h, and prints their samples.
//!
//! usage: iceoryx2_peer ROLE TOPIC poll|yield|sleep DEPTH SUBSCRIBERS LOSSLESS MS
//! ROLE is ping, echo, flood, count, call or serve.

mod calls;
mod ports;

use std::time::{Duration, Instant, SystemTime};

use iceoryx2::prelude::*;
use ports::{Fallible, Receiver, Sender, Setup, Waiting};

// A frame's size in words is part of its type, which spares iceoryx2 the work of slices.
const NV12_WORDS: usize = 1920 * 1080 * 3 / 2 / 8;
const LINE_WORDS: usize = 8;

const WARM_UP_TRIPS: u64 = 500;
const MOST_SAMPLES: usize = 1 << 19;
const FRAMES_BETWEEN_CLOCKS: usize = 64;

type Samples = Vec<f64>;

struct Ends(Sender<NV12_WORDS>, Receiver<NV12_WORDS>);

impl Ends {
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

fn ping(round_trip: impl Fn(u64), duration: Duration) -> Samples {
    let start = Instant::now();
    (1..=WARM_UP_TRIPS).take_while(|_| start.elapsed() < duration).for_each(&round_trip);
    let mut samples = vec![-1.0; MOST_SAMPLES];
    let mut before = Instant::now();
    let end = before + duration;
    let mut count = 0;
    while before < end && count < MOST_SAMPLES {
        round_trip(WARM_UP_TRIPS + count as u64 + 1);
        let after = Instant::now();
        samples[count] = (after - before).as_nanos() as f64;
        (before, count) = (after, count + 1);
    }
    round_trip(0);
    samples.truncate(count);
    samples
}

fn echo(ends: &Ends) -> Samples {
    loop {
        let value = ends.1.receive();
        ends.0.send(value);
        if value == 0 {
            ends.0.await_departure();
            return Vec::new();
        }
    }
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
    let [role, topic, waiting, depth, subscribers, lossless, millis] = words.as_slice() else {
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
    let samples = match role.as_str() {
        "ping" => {
            let ends = Ends::open(&node, topic, 0, &setup)?;
            ping(|value| ends.round_trip(value), duration)
        }
        "call" => {
            let caller = calls::Caller::open(&node, topic, &setup)?;
            ping(|value| caller.round_trip(value), duration)
        }
        "serve" => calls::serve(&node, topic, &setup).map(|()| Vec::new())?,
        "echo" => echo(&Ends::open(&node, topic, 1, &setup)?),
        "flood" => flood(&Sender::open(&node, topic, &setup)?, duration)?,
        "count" => count(&Receiver::open(&node, topic, &setup)?)?,
        _ => return Err(format!("there is no role called {role:?}").into()),
    };
    println!("{}", samples.iter().map(f64::to_string).collect::<Vec<_>>().join(" "));
    Ok(())
}
