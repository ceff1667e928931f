//! The client of a Kafka link.

use crate::link::Link;

pub(crate) async fn run(link: Link) {
    link.health.report_down(&"the Kafka client is not written yet");
    std::future::pending().await
}
