//! iceoryx2's request-response at its fastest: room for just one request and one response at a
//! time, fixed payloads, and events only for a side that sleeps.

use std::thread;
use std::time::Duration;

use iceoryx2::port::update_connections::UpdateConnections;
use iceoryx2::port::{client::Client, listener::Listener, notifier::Notifier};
use iceoryx2::prelude::*;
use iceoryx2::service::port_factory::request_response;

use crate::NV12_WORDS;
use crate::ports::{Fallible, LOST_WAKE_UP, Line, Setup, Waiting, open_events, read_line};
use crate::turns::take_turns;

type Frame = [u64; NV12_WORDS];
type Calls = request_response::PortFactory<ipc::Service, Frame, (), Frame, ()>;

struct End {
    calls: Calls,
    bells: Option<(Notifier<ipc::Service>, Listener<ipc::Service>)>,
}

impl End {
    fn open(node: &Node<ipc::Service>, topic: &str, end: u8, setup: &Setup) -> Fallible<Self> {
        let line = Alignment::new(size_of::<Line>()).ok_or("no such alignment")?;
        let calls = node
            .service_builder(&ServiceName::new(topic)?)
            .request_response::<Frame, Frame>()
            .request_payload_alignment(line)
            .response_payload_alignment(line)
            .max_nodes(2)
            .max_clients(1)
            .max_servers(1)
            // The server may still have the last request when the next is sent.
            .max_active_requests_per_client(2)
            .max_loaned_requests(1)
            .max_response_buffer_size(1)
            .max_borrowed_responses_per_pending_response(1)
            .open_or_create()?;
        let events = |end: u8| -> Fallible<_> {
            open_events(node, &ServiceName::new(&format!("{topic}/{end}"))?, setup)
        };
        let bells = if setup.waiting == Waiting::Sleep {
            let listener = events(end)?.listener_builder().create()?;
            Some((events(1 - end)?.notifier_builder().create()?, listener))
        } else {
            None
        };
        Ok(Self { calls, bells })
    }

    fn ring(&self) {
        if let Some((notifier, _)) = &self.bells {
            notifier.notify().expect("iceoryx2 cannot notify");
        }
    }

    fn until<T>(&self, poll: impl Fn() -> Option<T>) -> T {
        loop {
            if let Some(found) = poll() {
                return found;
            }
            if let Some((_, listener)) = &self.bells {
                listener.timed_wait(|_| {}, LOST_WAKE_UP).expect("iceoryx2 cannot wait");
            }
        }
    }
}

pub struct Caller {
    client: Client<ipc::Service, Frame, (), Frame, ()>,
    end: End,
}

impl Caller {
    pub fn open(node: &Node<ipc::Service>, topic: &str, setup: &Setup) -> Fallible<Self> {
        let end = End::open(node, topic, 0, setup)?;
        while end.calls.dynamic_config().number_of_servers() == 0 {
            thread::sleep(Duration::from_millis(1));
        }
        let client = end.calls.client_builder().create()?;
        client.update_connections()?;
        Ok(Self { client, end })
    }

    pub fn round_trip(&self, value: u64) {
        let mut request = self.client.loan_uninit().expect("iceoryx2 has no request to loan");
        // SAFETY: a frame starts with a line, and the server reads no more than that.
        let request = unsafe {
            request.payload_mut().as_mut_ptr().cast::<Line>().write([value; 8]);
            request.assume_init()
        };
        let pending = request.send().expect("iceoryx2 cannot send");
        self.end.ring();
        let response = self.end.until(|| pending.receive().expect("iceoryx2 cannot receive"));
        assert_eq!(read_line(response.payload()), value, "the wrong reply came back");
    }
}

/// In each turn, answers each value with itself, up to and including a 0.
pub fn serve(node: &Node<ipc::Service>, topic: &str, setup: &Setup) -> Fallible<()> {
    let end = End::open(node, topic, 1, setup)?;
    let server = end.calls.server_builder().max_loaned_responses_per_request(1).create()?;
    let answer = || {
        let request = end.until(|| server.receive().expect("iceoryx2 cannot receive"));
        let value = read_line(request.payload());
        let mut response = request.loan_uninit().expect("iceoryx2 has no response to loan");
        // SAFETY: as for a request.
        let response = unsafe {
            response.payload_mut().as_mut_ptr().cast::<Line>().write([value; 8]);
            response.assume_init()
        };
        response.send().expect("iceoryx2 cannot send");
        end.ring();
        value
    };
    take_turns(|| {
        while answer() != 0 {}
        Vec::new()
    })
}
