//! Finds the filters that match a name, once each, with no heap and little stack.
//!
//! **Stack.** Wherever the search forks, it calls itself only for a branch with at most half of the filters, and loops
//! on the other. So its depth grows with the logarithm of the number of filters, and not with the number of levels.
//!
//! **Time.** The levels after an inner `#` are tried from each later level of the name, so they may lead to the next
//! `#` many times. Only the earliest arrival goes on, because that `#` can absorb whatever a later one skipped. Each
//! `#` is thus entered once, and each node is reached at most once for each level of the name.

use super::arena::Id;
use super::tree::{Node, ROOT, Tree};
use crate::Syntax;
use crate::levels::Levels;

/// Calls `found` with the id of the values of each filter that matches `name`.
#[inline]
pub(super) fn search<S: Syntax, const BRIDGED: bool>(tree: &Tree, name: &[u8], found: impl FnMut(Id)) {
    let mut levels = Levels::<S, BRIDGED>::new(name);
    let mut start = &tree.nodes[ROOT];
    if S::is_reserved(name) {
        let Some(child) = tree.literal_child(start, levels.take_level()) else { return };
        start = &tree.nodes[child];
    }
    Search { tree, name: levels, slide: None, found }.descend(start, levels.offset());
}

struct Search<'a, S, const BRIDGED: bool, F> {
    tree: &'a Tree,
    name: Levels<'a, S, BRIDGED>,
    /// The innermost `#` above the nodes being visited.
    slide: Option<Slide>,
    found: F,
}

/// A `#` node, and the offset in the name at which it was reached.
#[derive(Clone, Copy)]
struct Arrival {
    multi: Id,
    offset: usize,
}

/// An inner `#` whose children are being tried from one level of the name after another.
struct Slide {
    from: Arrival,
    /// The next `#` below, if it has most of the filters. There can be only one such, and it waits for this slide to end.
    deferred: Option<Arrival>,
}

impl<'a, S: Syntax, const BRIDGED: bool, F: FnMut(Id)> Search<'a, S, BRIDGED, F> {
    /// Visits `node`, which has matched the name up to `offset`, and all below it that match.
    fn descend(&mut self, mut node: &'a Node, offset: usize) {
        let tree = self.tree;
        let mut levels = self.name.at(offset);
        loop {
            if let Some(multi) = node.multi {
                if S::HAS_INNER_MULTI {
                    self.arrive(Arrival { multi, offset: levels.offset() });
                } else {
                    self.report(&tree.nodes[multi]);
                }
            }
            if levels.is_finished() {
                return self.report(node);
            }
            if !node.has_literals() {
                let Some(single) = node.single else { return };
                levels.take_level();
                node = &tree.nodes[single];
                continue;
            }
            node = match (tree.literal_child(node, levels.take_level()), node.single) {
                (None, None) => return,
                (Some(only), None) | (None, Some(only)) => &tree.nodes[only],
                (Some(literal), Some(single)) => {
                    let (literal, single) = (&tree.nodes[literal], &tree.nodes[single]);
                    let (light, heavy) =
                        if literal.weight <= single.weight { (literal, single) } else { (single, literal) };
                    self.descend(light, levels.offset());
                    heavy
                }
            };
        }
    }

    #[inline(always)]
    fn report(&mut self, node: &Node) {
        if let Some(values) = node.values {
            (self.found)(values);
        }
    }

    #[inline(never)]
    fn arrive(&mut self, arrival: Arrival) {
        let nodes = &self.tree.nodes;
        if self.slide.as_ref().is_some_and(|slide| self.has_arrived_earlier(slide.from, arrival)) {
            return;
        }
        let node = &nodes[arrival.multi];
        match &mut self.slide {
            _ if node.is_leaf() => self.report(node),
            Some(slide) if node.weight > nodes[slide.from.multi].weight / 2 => slide.deferred = Some(arrival),
            _ => self.slide_from(arrival),
        }
    }

    fn slide_from(&mut self, arrival: Arrival) {
        let outer = self.slide.take();
        let mut next = Some(arrival);
        while let Some(from) = next {
            self.slide = Some(Slide { from, deferred: None });
            let mut levels = self.name.at(from.offset);
            loop {
                self.descend(&self.tree.nodes[from.multi], levels.offset());
                if levels.next_text().is_none() {
                    break;
                }
            }
            next = self.slide.take().and_then(|slide| slide.deferred);
        }
        self.slide = outer;
    }

    /// Whether the levels between two `#` nodes also fit further left in the name.
    ///
    /// Remembering arrivals would take memory. Looking back stops at the previous fit, so all the looks for one node
    /// add up to a single pass over the name.
    fn has_arrived_earlier(&self, above: Arrival, arrival: Arrival) -> bool {
        let nodes = &self.tree.nodes;
        let mut end = self.name.at(arrival.offset);
        'earlier_end: while end.offset() > above.offset {
            end.step_back();
            let mut levels = end;
            let mut next = nodes[arrival.multi].parent;
            while let Some(id) = next.filter(|&id| id != above.multi) {
                if levels.offset() == above.offset {
                    return false;
                }
                levels.step_back();
                next = nodes[id].parent;
                let is_single = next.is_some_and(|parent| nodes[parent].single == Some(id));
                if !is_single && !self.tree.has_label(id, { levels }.take_level()) {
                    continue 'earlier_end;
                }
            }
            return true;
        }
        false
    }
}
