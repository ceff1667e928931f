//! A table indexed by the engine's dense tokens.

use crate::Token;

pub(crate) struct TokenMap<T>(Vec<Option<T>>);

impl<T> Default for TokenMap<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> TokenMap<T> {
    pub fn insert(&mut self, token: Token, value: T) {
        let index = token as usize;
        if index >= self.0.len() {
            self.0.resize_with(index + 1, || None);
        }
        self.0[index] = Some(value);
    }

    pub fn get(&self, token: Token) -> Option<&T> {
        self.0.get(token as usize)?.as_ref()
    }

    pub fn get_mut(&mut self, token: Token) -> Option<&mut T> {
        self.0.get_mut(token as usize)?.as_mut()
    }

    pub fn remove(&mut self, token: Token) -> Option<T> {
        self.0.get_mut(token as usize)?.take()
    }

    /// A bound above every token in the table.
    pub fn token_limit(&self) -> Token {
        self.0.len() as Token
    }
}
