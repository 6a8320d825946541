//! A native message is stored as RocketMQ's are: its key, tag and the like become properties. So each protocol reads
//! the other's whole.

use std::net::SocketAddr;

use flatbuffers::WIPOffset;
use smallvec::SmallVec;

use crate::broker::{Labels, Outgoing};
use crate::model::{Compression, Envelope, Message, Millis, Refusal, properties};
use crate::wire::{self, Builder};

pub fn labels<'a>(message: &wire::Message<'a>) -> Labels<'a> {
    Labels { message_id: message.message_id(), keys: message.key(), tag: message.tag(), order_key: message.order_key() }
        .without_empty()
}

/// Appends the message's properties to `text`, in their stored form.
pub fn write_properties(message: &wire::Message<'_>, text: &mut String) -> Result<(), Refusal> {
    let own = message.properties().into_iter().flatten().map(|property| (property.name(), property.value()));
    labels(message).write_with(own, text)
}

pub fn outgoing<'a>(
    message: &wire::Message<'a>,
    properties: &'a str,
    is_half: bool,
    now: Millis,
    peer: SocketAddr,
) -> Outgoing<'a> {
    let (labels, body) = (labels(message), message.body().map_or(&[][..], |body| body.bytes()));
    let stored = Message { transactional: is_half, ..Message::new(body, properties, labels.tag, now as i64, peer) };
    Outgoing { message: stored, labels, partition: message.partition(), delay: message.delay_ms() }
}

/// Which parts of a message to send.
#[derive(Clone, Copy)]
pub enum View {
    Delivered {
        offset: u64,
        time: Millis,
    },
    /// With its partition too.
    Found {
        offset: u64,
        time: Millis,
    },
    Held,
    HeldWithoutBody,
}

pub fn build(builder: &mut Builder, envelope: &Envelope<'_>, view: View) -> WIPOffset<wire::Message<'static>> {
    let (message, mut args) = (&envelope.message, wire::MessageArgs::default());
    let mut inflated = Vec::new();
    args.body = match view {
        View::HeldWithoutBody => None,
        _ if message.compression != Compression::None && message.inflate(&mut inflated) => {
            Some(builder.create_vector(&inflated))
        }
        _ => {
            args.compression = message.compression.into();
            Some(builder.create_vector(message.body))
        }
    };
    let mut own = SmallVec::<_, 16>::new();
    for (name, value) in properties::pairs(message.properties) {
        let field = match name {
            properties::MESSAGE_ID => &mut args.message_id,
            properties::KEYS => &mut args.key,
            properties::TAG => &mut args.tag,
            properties::ORDER_KEY => &mut args.order_key,
            _ if properties::is_reserved(name) => continue,
            _ => {
                let (name, value) = (Some(builder.create_string(name)), Some(builder.create_string(value)));
                own.push(wire::Property::create(builder, &wire::PropertyArgs { name, value }));
                continue;
            }
        };
        *field = Some(builder.create_string(value));
    }
    args.properties = (!own.is_empty()).then(|| builder.create_vector(&own));
    (args.delay_ms, args.redeliveries) = (envelope.delay, message.redeliveries);
    match view {
        View::Delivered { offset, time } => (args.offset, args.time) = (offset, time),
        View::Found { offset, time } => {
            (args.offset, args.time, args.partition) = (offset, time, Some(envelope.partition))
        }
        _ => (args.topic, args.partition) = (Some(builder.create_string(envelope.topic)), Some(envelope.partition)),
    }
    wire::Message::create(builder, &args)
}

pub type Messages = WIPOffset<flatbuffers::Vector<'static, flatbuffers::ForwardsUOffset<wire::Message<'static>>>>;

pub fn build_all<'a>(builder: &mut Builder, envelopes: impl Iterator<Item = Envelope<'a>>, view: View) -> Messages {
    let messages: SmallVec<_, 4> = envelopes.map(|envelope| build(builder, &envelope, view)).collect();
    builder.create_vector(&messages)
}
