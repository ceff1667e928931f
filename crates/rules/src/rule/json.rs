//! A JSON payload, parsed into nodes that point back at its text. Copying that text keeps a number's digits.

use simd_json::{Buffers, Tape};

/// How deeply arrays and objects may nest. It bounds every recursion over a payload.
const MOST_DEPTH: usize = 128;

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    Bool,
    Number,
    String,
    Array,
    Object,
}

#[derive(Clone, Copy)]
struct Node {
    kind: Kind,
    start: u32,
    end: u32,
    /// A string's length without its escapes, or the number of nodes inside an array or an object.
    extent: u32,
}

/// The last payload that was parsed, in buffers that the next one uses again.
pub struct Document {
    /// A copy of the payload, in which simd-json resolves each string's escapes where it stands.
    unescaped: Vec<u8>,
    buffers: Buffers,
    tape: Tape<'static>,
    nodes: Vec<Node>,
    open_nodes: Vec<usize>,
}

impl Default for Document {
    fn default() -> Self {
        Self {
            unescaped: Vec::new(),
            buffers: Buffers::with_max_depth(0, MOST_DEPTH),
            tape: Tape(Vec::new()),
            nodes: Vec::new(),
            open_nodes: Vec::new(),
        }
    }
}

impl Document {
    pub fn parse(&mut self, body: &[u8]) {
        let text = without_mark(body);
        self.nodes.clear();
        self.unescaped.clear();
        self.unescaped.extend_from_slice(text);
        let mut tape = std::mem::replace(&mut self.tape, Tape(Vec::new())).reset();
        if simd_json::fill_tape(&mut self.unescaped, &mut self.buffers, &mut tape).is_ok() {
            locate(&tape, self.buffers.structural_indexes(), text, &mut self.nodes, &mut self.open_nodes);
        }
        self.tape = tape.reset();
    }

    /// `body` is what was last parsed. There is no root if it is not JSON.
    pub fn root<'a>(&'a self, body: &'a [u8]) -> Option<Json<'a>> {
        (!self.nodes.is_empty()).then(|| Json { document: self, text: without_mark(body), index: 0 })
    }
}

fn without_mark(body: &[u8]) -> &[u8] {
    body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body)
}

/// The tape has no positions, but its nodes are in the order of the tokens, whose positions are known.
fn locate(tape: &Tape<'_>, tokens: &[u32], text: &[u8], nodes: &mut Vec<Node>, open_nodes: &mut Vec<usize>) {
    for (at, &start) in tokens.iter().enumerate() {
        let kind = match text[start as usize] {
            b',' | b':' => continue,
            b']' | b'}' => {
                if let Some(opened) = open_nodes.pop() {
                    nodes[opened].end = start + 1;
                    nodes[opened].extent = (nodes.len() - opened - 1) as u32;
                }
                continue;
            }
            opening @ (b'[' | b'{') => {
                open_nodes.push(nodes.len());
                if opening == b'[' { Kind::Array } else { Kind::Object }
            }
            b'"' => Kind::String,
            b't' | b'f' => Kind::Bool,
            b'n' => Kind::Null,
            _ => Kind::Number,
        };
        let extent = match tape.0.get(nodes.len()) {
            Some(simd_json::Node::String(string)) => string.len() as u32,
            _ => 0,
        };
        nodes.push(Node { kind, start, end: tokens.get(at + 1).copied().unwrap_or(text.len() as u32), extent });
    }
}

/// One step of a path into a payload.
#[derive(Clone, Debug)]
pub enum Step {
    Key(String),
    Index(usize),
}

/// One value of a payload.
#[derive(Clone, Copy)]
pub struct Json<'a> {
    document: &'a Document,
    text: &'a [u8],
    index: usize,
}

impl<'a> Json<'a> {
    pub fn kind(self) -> Kind {
        self.node().kind
    }

    /// The value as it was written.
    pub fn raw(self) -> &'a [u8] {
        let node = self.node();
        self.text[node.start as usize..node.end as usize].trim_ascii_end()
    }

    /// What a string holds, or any other value as it was written.
    pub fn content(self) -> &'a [u8] {
        let node = self.node();
        match node.kind {
            Kind::String => &self.document.unescaped[node.start as usize + 1..][..node.extent as usize],
            _ => self.raw(),
        }
    }

    /// Any other value than an array has none.
    pub fn elements(self) -> impl Iterator<Item = Self> {
        self.children(Kind::Array)
    }

    /// Any other value than an object has none.
    pub fn members(self) -> impl Iterator<Item = (&'a [u8], Self)> {
        let mut children = self.children(Kind::Object);
        std::iter::from_fn(move || Some((children.next()?.content(), children.next()?)))
    }

    /// Of a key that is repeated the last counts, as it does for most receivers.
    pub fn at(self, path: &[Step]) -> Option<Self> {
        path.iter().try_fold(self, |value, step| match step {
            Step::Key(wanted) => value.members().filter(|(key, _)| *key == wanted.as_bytes()).last().map(|it| it.1),
            Step::Index(index) => value.elements().nth(*index),
        })
    }

    /// Follows a path in which a dot may be part of a key, and a number may be an index.
    pub fn at_dotted(self, path: &str) -> Option<Self> {
        let follow = |value: Self, rest: &str| match rest {
            "" => Some(value),
            _ => value.at_dotted(rest.strip_prefix('.')?),
        };
        if self.kind() == Kind::Array {
            let (index, rest) = path.split_at(path.find('.').unwrap_or(path.len()));
            return follow(self.elements().nth(index.parse().ok()?)?, rest);
        }
        let on_the_path = self.members().filter(|(key, _)| path.as_bytes().starts_with(key));
        on_the_path.filter_map(|(key, value)| follow(value, path.get(key.len()..)?)).last()
    }

    /// Visits what the nested objects hold, with the keys that lead to it joined by dots after `name`.
    /// Arrays and empty objects are leaves.
    pub fn each_leaf<E>(
        self,
        name: &mut Vec<u8>,
        visit: &mut impl FnMut(&[u8], Self) -> Result<(), E>,
    ) -> Result<(), E> {
        let prefix_len = name.len();
        for (key, value) in self.members() {
            name.extend_from_slice(key);
            if value.has_members() {
                name.push(b'.');
                value.each_leaf(name, visit)?;
            } else {
                visit(name, value)?;
            }
            name.truncate(prefix_len);
        }
        Ok(())
    }

    pub fn has_members(self) -> bool {
        self.kind() == Kind::Object && self.node().extent > 0
    }

    fn node(self) -> Node {
        self.document.nodes[self.index]
    }

    /// The index of the node that follows this value and all that is in it.
    fn after(self) -> usize {
        let node = self.node();
        self.index + 1 + if node.kind == Kind::String { 0 } else { node.extent as usize }
    }

    fn children(self, of: Kind) -> impl Iterator<Item = Self> {
        let (mut index, end) = (self.index + 1, if self.kind() == of { self.after() } else { 0 });
        std::iter::from_fn(move || {
            let child = (index < end).then_some(Self { index, ..self })?;
            index = child.after();
            Some(child)
        })
    }
}

/// Appends `text` as a JSON string. False if it is not UTF-8.
pub fn write_string(text: &[u8], out: &mut Vec<u8>) -> bool {
    str::from_utf8(text).is_ok_and(|text| serde_json::to_writer(out, text).is_ok())
}
