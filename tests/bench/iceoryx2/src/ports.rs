//! iceoryx2 at its fastest: the single-threaded service, fixed payloads, no history, room for just
//! the ports that are used, and events only for a subscriber that sleeps.

use std::thread;
use std::time::Duration;

use iceoryx2::port::{listener::Listener, notifier::Notifier};
use iceoryx2::port::{publisher::Publisher, subscriber::Subscriber};
use iceoryx2::prelude::*;
use iceoryx2::service::port_factory::{event, publish_subscribe};

use crate::UHD_WORDS;

pub type Fallible<T> = Result<T, Box<dyn std::error::Error>>;

// iceoryx2 0.10 can drain a notification that is half sent, and then send no more: blocking_wait
// hangs. A wait with a time-out measures the same, and recovers.
pub const LOST_WAKE_UP: Duration = Duration::from_millis(10);

pub type Line = [u64; 8];
type Frames<const WORDS: usize> = publish_subscribe::PortFactory<ipc::Service, [u64; WORDS], ()>;
type Events = event::PortFactory<ipc::Service>;

#[derive(Clone, Copy, PartialEq)]
pub enum Waiting {
    Poll,
    Yield,
    Sleep,
}

#[derive(Clone, Copy)]
pub struct Setup {
    pub waiting: Waiting,
    pub depth: usize,
    pub subscribers: usize,
    pub lossless: bool,
}

fn open_services<const WORDS: usize>(
    node: &Node<ipc::Service>,
    topic: &str,
    setup: &Setup,
) -> Fallible<(Frames<WORDS>, Option<Events>)> {
    let name = ServiceName::new(topic)?;
    let frames = node
        .service_builder(&name)
        .publish_subscribe::<[u64; WORDS]>()
        .payload_alignment(Alignment::new(size_of::<Line>()).ok_or("no such alignment")?)
        .max_nodes(setup.subscribers + 1)
        .max_publishers(1)
        .max_subscribers(setup.subscribers)
        .history_size(0)
        .subscriber_max_buffer_size(setup.depth)
        .subscriber_max_borrowed_samples(1)
        .enable_safe_overflow(!setup.lossless)
        .open_or_create()?;
    let events = (setup.waiting == Waiting::Sleep).then(|| open_events(node, &name, setup));
    Ok((frames, events.transpose()?))
}

pub fn open_events(
    node: &Node<ipc::Service>,
    name: &ServiceName,
    setup: &Setup,
) -> Fallible<Events> {
    Ok(node
        .service_builder(name)
        .event()
        .max_nodes(setup.subscribers + 1)
        .max_notifiers(1)
        .max_listeners(setup.subscribers)
        .event_id_max_value(0)
        .open_or_create()?)
}

pub fn read_line(frame: &[u64]) -> u64 {
    let line = &frame[..8];
    assert_eq!(line.iter().fold(0, |all, word| all | (word ^ line[0])), 0, "torn");
    line[0]
}

/// As ReadFrame in topic.h.
fn read_frame(frame: &[u64]) -> u64 {
    if frame.len() != UHD_WORDS {
        return read_line(frame);
    }
    assert!(frame[..UHD_WORDS - 8] == frame[8..], "torn");
    frame[0] & 0xff
}

pub struct Sender<const WORDS: usize> {
    publisher: Publisher<ipc::Service, [u64; WORDS], ()>,
    notifier: Option<Notifier<ipc::Service>>,
    frames: Frames<WORDS>,
    subscribers: usize,
}

impl<const WORDS: usize> Sender<WORDS> {
    pub fn open(node: &Node<ipc::Service>, topic: &str, setup: &Setup) -> Fallible<Self> {
        let (frames, events) = open_services(node, topic, setup)?;
        let publisher = frames
            .publisher_builder()
            .max_loaned_samples(1)
            .backpressure_strategy(BackpressureStrategy::RetryUntilDelivered)
            .create()?;
        let notifier = events.map(|events| events.notifier_builder().create()).transpose()?;
        Ok(Self { publisher, notifier, frames, subscribers: setup.subscribers })
    }

    fn await_count(&self, subscribers: usize) {
        while self.frames.dynamic_config().number_of_subscribers() != subscribers {
            thread::sleep(Duration::from_millis(1));
        }
        // Or the first frame would pay for connecting.
        iceoryx2::port::update_connections::UpdateConnections::update_connections(&self.publisher)
            .expect("iceoryx2 cannot connect");
    }

    pub fn await_subscribers(&self) {
        self.await_count(self.subscribers);
    }

    /// A subscriber that has yet to look would lose its frames with the publisher.
    pub fn await_departure(&self) {
        self.await_count(0);
    }

    pub fn send(&self, value: u64) {
        // SAFETY: a frame starts with a line, and subscribers read no more than is written.
        unsafe {
            self.send_with(|payload| {
                if WORDS == UHD_WORDS {
                    payload.write_bytes(value as u8, 1);
                } else {
                    payload.cast::<Line>().write([value; 8]);
                }
            });
        }
    }

    /// # Safety
    /// `write` must write all that subscribers read.
    pub unsafe fn send_with(&self, write: impl FnOnce(*mut [u64; WORDS])) {
        let mut frame = self.publisher.loan_uninit().expect("iceoryx2 has no sample to loan");
        write(frame.payload_mut().as_mut_ptr());
        // SAFETY: the caller has promised it.
        let frame = unsafe { frame.assume_init() };
        frame.send().expect("iceoryx2 cannot send");
        if let Some(notifier) = &self.notifier {
            notifier.notify().expect("iceoryx2 cannot notify");
        }
    }
}

pub struct Receiver<const WORDS: usize> {
    subscriber: Subscriber<ipc::Service, [u64; WORDS], ()>,
    listener: Option<Listener<ipc::Service>>,
    yields: bool,
}

impl<const WORDS: usize> Receiver<WORDS> {
    pub fn open(node: &Node<ipc::Service>, topic: &str, setup: &Setup) -> Fallible<Self> {
        let (frames, events) = open_services(node, topic, setup)?;
        // The listener is first, since the sender starts once it has counted its subscribers.
        let listener = events.map(|events| events.listener_builder().create()).transpose()?;
        let subscriber = frames.subscriber_builder().create()?;
        Ok(Self { subscriber, listener, yields: setup.waiting == Waiting::Yield })
    }

    pub fn receive(&self) -> u64 {
        self.receive_with(|frame| read_frame(frame))
    }

    pub fn receive_with<T>(&self, read: impl FnOnce(&[u64; WORDS]) -> T) -> T {
        loop {
            if let Some(frame) = self.subscriber.receive().expect("iceoryx2 cannot receive") {
                return read(frame.payload());
            }
            if let Some(listener) = &self.listener {
                listener.timed_wait(|_| {}, LOST_WAKE_UP).expect("iceoryx2 cannot wait");
            } else if self.yields {
                thread::yield_now();
            }
        }
    }
}
