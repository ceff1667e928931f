//! What it costs to parse and to encode one whole message, in each protocol.

use std::hint::black_box;

use corelane_wire::{amqp, mqtt};
use criterion::{Criterion, criterion_group, criterion_main};

const TOPIC: &[u8] = b"enterprise/hamburg/assembly/line-1/press-01/telemetry";
const PAYLOAD: &[u8] = &[b'x'; 64];
const FRAME_MAX: u32 = 131_072;

fn mqtt_publish(criterion: &mut Criterion) {
    let mut properties = Vec::new();
    mqtt::Property::ContentType(b"application/json").write(&mut properties);
    mqtt::Property::MessageExpiryInterval(60).write(&mut properties);
    mqtt::Property::User(b"unit", b"bar").write(&mut properties);

    for (name, version, properties) in [
        ("mqtt-3.1.1", mqtt::Version::V311, &[][..]),
        ("mqtt-5", mqtt::Version::V5, &[]),
        ("mqtt-5-properties", mqtt::Version::V5, &properties),
    ] {
        let head = mqtt::PublishHead {
            version,
            qos: mqtt::QoS::AtLeastOnce,
            retain: false,
            dup: false,
            packet_id: 1,
            topic: TOPIC,
            properties: [properties, &[]],
            payload_len: PAYLOAD.len(),
        };
        let encode = |out: &mut Vec<u8>| {
            black_box(&head).write(out);
            out.extend_from_slice(black_box(PAYLOAD));
        };
        bench_encode(criterion, name, encode);

        let mut packet = Vec::new();
        encode(&mut packet);
        criterion.bench_function(&format!("{name}/parse"), |bencher| {
            bencher.iter(|| {
                let bytes = black_box(&packet[..]);
                let frame = mqtt::frame(bytes).unwrap().unwrap();
                black_box(&mqtt::Publish::parse(version, frame.first_byte, frame.body(bytes).unwrap()).unwrap());
            });
        });
    }
}

fn amqp_message(criterion: &mut Criterion) {
    let mut headers = Vec::new();
    amqp::write_field(&mut headers, "unit", amqp::Value::String(b"bar"));
    amqp::write_field(&mut headers, "attempt", amqp::Value::I32(1));
    let plain = amqp::Properties { delivery_mode: Some(2), ..Default::default() };
    let headers = Some(amqp::Table::parse(&headers).unwrap());
    let with_headers = amqp::Properties { content_type: Some(b"application/json"), headers, ..plain };

    for (name, properties) in [("amqp", plain), ("amqp-headers", with_headers)] {
        let mut raw = Vec::new();
        properties.write(&mut raw);
        let write_content = |out: &mut Vec<u8>| {
            amqp::write_content_header(out, 1, PAYLOAD.len() as u64, black_box(&raw));
            amqp::write_body(out, 1, black_box(PAYLOAD), FRAME_MAX);
        };
        let deliver = amqp::Deliver {
            consumer_tag: b"consumer-1",
            delivery_tag: 1,
            redelivered: false,
            exchange: b"amq.topic",
            routing_key: TOPIC,
        };
        bench_encode(criterion, name, |out| {
            black_box(&deliver).write(out, 1);
            write_content(out);
        });

        let mut frames = amqp_publish_frame();
        write_content(&mut frames);
        criterion.bench_function(&format!("{name}/parse"), |bencher| {
            bencher.iter(|| {
                let mut bytes = black_box(&frames[..]);
                let mut next_payload = || {
                    let frame = amqp::frame(bytes, FRAME_MAX).unwrap().unwrap();
                    bytes = &bytes[frame.total_len..];
                    frame.payload
                };
                black_box(&amqp::Method::parse(next_payload()).unwrap());
                black_box(&amqp::ContentHeader::parse(next_payload()).unwrap());
                black_box(next_payload());
            });
        });
    }
}

fn amqp_publish_frame() -> Vec<u8> {
    use amqp::protocol::basic;
    let routing_key = amqp::short_string(str::from_utf8(TOPIC).unwrap());
    let publish = basic::Publish { exchange: "amq.topic".into(), routing_key, ..Default::default() };
    let mut frame = Vec::new();
    amqp::write_method(&mut frame, 1, &amqp::AMQPClass::Basic(basic::AMQPMethod::Publish(publish)));
    frame
}

fn bench_encode(criterion: &mut Criterion, name: &str, encode: impl Fn(&mut Vec<u8>)) {
    let mut out = Vec::new();
    criterion.bench_function(&format!("{name}/encode"), |bencher| {
        bencher.iter(|| {
            out.clear();
            encode(black_box(&mut out));
        });
    });
}

criterion_group!(benches, mqtt_publish, amqp_message);
criterion_main!(benches);
