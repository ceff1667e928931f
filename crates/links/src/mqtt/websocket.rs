//! WebSocket framing on memory buffers, so that the socket is driven in one way with it and without.

use std::io::{self, Read, Write};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tungstenite::protocol::WebSocketConfig;
use tungstenite::{ClientRequestBuilder, Error, HandshakeError, Message};

use corelane_wire::mqtt::{MAX_PACKET_BYTES, Version};

use crate::dial::Stream;

/// Some servers limit the size of a frame. A packet may span any number of them.
const FRAME_BYTES: usize = 32 << 10;

pub(super) struct WebSocket(tungstenite::WebSocket<Wire>);

#[derive(Default)]
struct Wire {
    received: BytesMut,
    to_send: Vec<u8>,
}

impl WebSocket {
    pub async fn open(stream: &mut Stream, host: &str, path: &str, version: Version) -> io::Result<Self> {
        let uri = format!("ws://{host}/{}", path.strip_prefix('/').unwrap_or(path));
        let request = ClientRequestBuilder::new(uri.parse().map_err(io::Error::other)?).with_sub_protocol("mqtt");
        let request = if version == Version::V31 { request.with_sub_protocol("mqttv3.1") } else { request };
        let most = Some(MAX_PACKET_BYTES);
        let config = WebSocketConfig::default().max_frame_size(most).max_message_size(most);
        let mut step = tungstenite::client::client_with_config(request, Wire::default(), Some(config));
        loop {
            let mut handshake = match step {
                Ok((socket, _)) => return Ok(Self(socket)),
                Err(HandshakeError::Failure(error)) => return Err(io::Error::other(error)),
                Err(HandshakeError::Interrupted(handshake)) => handshake,
            };
            let wire = handshake.get_mut().get_mut();
            stream.write_all(&std::mem::take(&mut wire.to_send)).await?;
            stream.flush().await?;
            if stream.read_buf(&mut wire.received).await? == 0 {
                return Err(io::Error::other("the remote closed the connection"));
            }
            step = handshake.handshake();
        }
    }

    /// Where bytes from the network go, until [`unwrap_into`](Self::unwrap_into).
    pub fn received(&mut self) -> &mut BytesMut {
        &mut self.0.get_mut().received
    }

    /// False once the remote has said that it closes.
    pub fn unwrap_into(&mut self, input: &mut BytesMut) -> io::Result<bool> {
        loop {
            match self.0.read() {
                Ok(Message::Binary(bytes)) => input.extend_from_slice(&bytes),
                Ok(Message::Close(_)) => return Ok(false),
                Ok(_) => {}
                Err(Error::Io(error)) if error.kind() == io::ErrorKind::WouldBlock => return Ok(true),
                Err(error) => return Err(io::Error::other(error)),
            }
        }
    }

    /// Replaces the bytes by their frames, after any answers to the remote's WebSocket pings.
    pub fn wrap(&mut self, bytes: &mut Vec<u8>) -> io::Result<()> {
        for chunk in bytes.chunks(FRAME_BYTES) {
            self.0.write(Message::binary(chunk.to_vec())).map_err(io::Error::other)?;
        }
        self.0.flush().map_err(io::Error::other)?;
        *bytes = std::mem::take(&mut self.0.get_mut().to_send);
        Ok(())
    }
}

impl Read for Wire {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.received.is_empty() {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        (&mut self.received).reader().read(buffer)
    }
}

impl Write for Wire {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Write::write(&mut self.to_send, bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
