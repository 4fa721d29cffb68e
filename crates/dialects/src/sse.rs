//! Cutting a stream of server-sent events into events, each with exactly the bytes that it came in.

use std::borrow::Cow;

use bytes::{Bytes, BytesMut};

#[derive(Default)]
pub struct Events {
    buffer: BytesMut,
    /// Where the line that is being read begins.
    line: usize,
    /// How far it has been searched for its end, so that a long event is searched once.
    searched: usize,
}

impl Events {
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    /// The size of the event that is not complete yet.
    pub fn pending(&self) -> usize {
        self.buffer.len()
    }

    /// The next complete event, with the blank line that ends it.
    pub fn pop(&mut self) -> Option<Bytes> {
        loop {
            let Some(offset) = memchr::memchr2(b'\n', b'\r', &self.buffer[self.searched..]) else {
                self.searched = self.buffer.len();
                return None;
            };
            self.searched += offset;
            let is_blank = self.searched == self.line;
            self.searched += match self.buffer[self.searched..] {
                [b'\r', b'\n', ..] => 2,
                [b'\r'] => return None,
                _ => 1,
            };
            self.line = self.searched;
            if is_blank {
                self.line = 0;
                return Some(self.buffer.split_to(std::mem::take(&mut self.searched)).freeze());
            }
        }
    }

    /// What is left when the stream has ended.
    pub fn rest(self) -> Bytes {
        self.buffer.freeze()
    }
}

/// An event's `data` lines, joined.
pub fn data(event: &[u8]) -> Cow<'_, [u8]> {
    let mut start = 0;
    let mut lines = memchr::memchr2_iter(b'\n', b'\r', event)
        .chain([event.len()])
        .filter_map(|end| event[std::mem::replace(&mut start, end + 1)..end].strip_prefix(b"data:"));
    let first = Cow::Borrowed(lines.next().unwrap_or_default());
    lines.fold(first, |mut joined, line| {
        joined.to_mut().extend([b"\n", line].into_iter().flatten());
        joined
    })
}

/// The event for this data, named after its `type` if it has one.
pub(crate) fn event(data: &serde_json::Value) -> String {
    let name = data["type"].as_str().filter(|name| !name.contains(['\r', '\n']));
    format!("{}data: {data}\n\n", name.map(|name| format!("event: {name}\n")).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_chunking_gives_the_same_events_and_loses_no_byte(
            texts in prop::collection::vec(prop::collection::vec("[a-zé{}: ]{0,12}", 1..3), 0..6),
            newline in prop::sample::select(vec!["\n", "\r\n", "\r"]),
            size in 1..40usize,
        ) {
            let event = |lines: &Vec<String>| {
                let data: String = lines.iter().map(|line| format!("data:{line}{newline}")).collect();
                format!("event: x{newline}{data}{newline}")
            };
            let stream: String = texts.iter().map(event).collect();
            let (mut events, mut found) = (Events::default(), Vec::new());
            for chunk in stream.as_bytes().chunks(size) {
                events.push(chunk);
                found.extend(std::iter::from_fn(|| events.pop()));
            }
            found.extend(Some(events.rest()).filter(|rest| !rest.is_empty()));
            prop_assert_eq!(found.concat(), stream.as_bytes());
            let joined: Vec<_> = texts.iter().map(|lines| lines.join("\n").into_bytes()).collect();
            prop_assert_eq!(found.iter().map(|event| data(event).into_owned()).collect::<Vec<_>>(), joined);
        }
    }
}
