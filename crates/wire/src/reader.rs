//! A cursor over borrowed bytes, reading the big-endian fields that both protocols are made of.

/// The input ended inside a field. Each protocol turns this into its own error.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Truncated;

#[derive(Debug, Clone)]
pub(crate) struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], Truncated> {
        let (taken, rest) = self.0.split_at_checked(len).ok_or(Truncated)?;
        self.0 = rest;
        Ok(taken)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Truncated> {
        let (taken, rest) = self.0.split_first_chunk().ok_or(Truncated)?;
        self.0 = rest;
        Ok(*taken)
    }

    #[inline]
    pub fn u8(&mut self) -> Result<u8, Truncated> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> Result<u16, Truncated> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32, Truncated> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64, Truncated> {
        self.array().map(u64::from_be_bytes)
    }

    /// Bytes after an 8-bit length: an AMQP short string.
    #[inline]
    pub fn bytes8(&mut self) -> Result<&'a [u8], Truncated> {
        let len = self.u8()?;
        self.take(len.into())
    }

    /// Bytes after a 16-bit length: an MQTT string or binary field.
    #[inline]
    pub fn bytes16(&mut self) -> Result<&'a [u8], Truncated> {
        let len = self.u16()?;
        self.take(len.into())
    }

    /// Bytes after a 32-bit length: an AMQP long string, table or array.
    #[inline]
    pub fn bytes32(&mut self) -> Result<&'a [u8], Truncated> {
        let len = self.u32()?;
        self.take(len as usize)
    }
}
