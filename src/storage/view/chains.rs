//! Finds the packs of a chain, by the nodes in their footers. A chain is one section, whose batches are
//! counted from the start of its list.

use std::collections::VecDeque;
use std::ops::Range;

use super::{Cursor, Interrupt, View};
use crate::format::chain::{Chain, FooterPlace, Link, Node, footer_cell};
use crate::format::checkpoint::Totals;
use crate::format::index::{CELL_BYTES, Cell, Entry};
use crate::format::pack::Pack;
use crate::format::section::Section;
use crate::partition::{LogError, Place};

/// A pack, and where it lies in its section.
#[derive(Clone, Copy)]
pub struct Linked {
    section: usize,
    pub pack: Pack,
    pub before: Totals,
}

impl Linked {
    pub fn batches(&self) -> Range<u64> {
        self.before.batches..self.before.batches + self.pack.totals.batches
    }
}

/// The last nodes that a reader has passed. Each lies in a page of its own, so a search that kept none across its
/// interruptions might never find them all in a small cache.
#[derive(Default)]
pub struct PassedNodes(VecDeque<(Link, Node)>);

impl PassedNodes {
    /// More than two searches take in the longest chain.
    const MAX: usize = 64;
}

impl View<'_> {
    /// The node that a link leads to.
    pub fn node(&mut self, link: Link) -> Result<Node, Interrupt> {
        if let Some((_, node)) = self.passed.0.iter().rfind(|it| it.0 == link) {
            return Ok(*node);
        }
        let cell = link.cell(self.id);
        let node = Some(self.node_in(cell)?).filter(|it| it.link() == link).ok_or(damage(cell))?;
        if self.passed.0.len() == PassedNodes::MAX {
            self.passed.0.pop_front();
        }
        self.passed.0.push_back((link, node));
        Ok(node)
    }

    /// The node of an object's last pack, or of the pack before another in that object.
    pub fn node_before(
        &mut self,
        number: u32,
        later: Option<&Node>,
    ) -> Result<Option<Node>, Interrupt> {
        let at = match later {
            Some(node) => node.neighbour_at(),
            None => {
                let head = footer_cell(self.id, number, 0);
                let bytes = FooterPlace::decode_head(head, self.checked(head, u64::MAX)?);
                Some(bytes.ok_or(damage(head))? - CELL_BYTES as u64)
            }
        };
        at.map(|at| self.node_in(footer_cell(self.id, number, at))).transpose()
    }

    /// The first of a chain's packs at whose end `is_before` is false.
    pub fn search_chain(
        &mut self,
        chain: &Chain,
        is_before: impl Fn(Totals) -> bool,
    ) -> Result<Option<Node>, Interrupt> {
        let is_far_enough = |it: &Link| it.end.batches > chain.before.batches && !is_before(it.end);
        let Some(link) = [chain.first, chain.last].into_iter().find(is_far_enough) else {
            return Ok(None);
        };
        let mut node = self.node(link)?;
        loop {
            let Some(earlier) = node.links().rfind(is_far_enough) else { return Ok(Some(node)) };
            node = self.node(earlier)?;
        }
    }

    /// The pack that has a batch, unless that is in the segments.
    pub fn pack_at(&mut self, cursor: Cursor) -> Result<Option<Linked>, Interrupt> {
        match self.kept.packs.get(cursor.section) {
            Some(&Section::Pack(pack)) => {
                Ok(Some(Linked { section: cursor.section, pack, before: Totals::NONE }))
            }
            Some(Section::Chain(chain)) => self.locate(chain, cursor).map(Some),
            None => Ok(None),
        }
    }

    /// The batches of the one pack in which a search from `from` on can end.
    pub(super) fn narrow(
        &mut self,
        chain: &Chain,
        from: Cursor,
        is_before: impl Fn(&Entry) -> bool,
    ) -> Result<Range<u64>, Interrupt> {
        let is_passed = |end: Totals| end.batches <= from.batch || is_before(&Entry::ending(end));
        let end = chain.last.end.batches.max(from.batch);
        let Some(node) = self.search_chain(chain, is_passed)? else { return Ok(end..end) };
        let batches = self.remember(from.section, &node).batches();
        Ok(batches.start.max(from.batch)..batches.end)
    }

    pub(super) fn chained_entry(
        &mut self,
        chain: &Chain,
        cursor: Cursor,
    ) -> Result<Entry, Interrupt> {
        let Linked { pack, before, .. } = self.locate(chain, cursor)?;
        let batch = cursor.batch - before.batches;
        let entry =
            Entry::decode(self.item(Place::File(pack.cell(self.id, batch), u64::MAX), batch)?);
        Ok(Entry {
            total_bytes: before.bytes.saturating_add(entry.total_bytes),
            max_timestamp: before.max_timestamp.max(entry.max_timestamp),
            ..entry
        })
    }

    /// The totals before a cursor that is between two packs. They save a search for the earlier one.
    pub(super) fn totals_at_boundary(
        &mut self,
        chain: &Chain,
        cursor: Cursor,
    ) -> Result<Option<Totals>, Interrupt> {
        if cursor.batch == chain.last.end.batches {
            return Ok(Some(chain.last.end));
        }
        self.locate(chain, cursor).map(|it| Some(it.before).filter(|it| it.batches == cursor.batch))
    }

    fn locate(
        &mut self,
        chain: &Chain,
        Cursor { section, batch }: Cursor,
    ) -> Result<Linked, Interrupt> {
        let is_sought = |it: &Linked| it.section == section && it.batches().contains(&batch);
        if let Some(linked) = self.linked.filter(is_sought) {
            return Ok(linked);
        }
        let node = self.search_chain(chain, |end| end.batches <= batch)?;
        let linked = node.map(|it| self.remember(section, &it)).filter(is_sought);
        linked.ok_or(Interrupt::Refused(LogError::OffsetOutOfRange))
    }

    fn remember(&mut self, section: usize, node: &Node) -> Linked {
        *self.linked.insert(Linked { section, pack: node.pack, before: node.before() })
    }

    fn node_in(&mut self, cell: Cell) -> Result<Node, Interrupt> {
        Node::decode(cell, self.checked(cell, u64::MAX)?).ok_or(damage(cell))
    }
}

fn damage(Cell { file, at }: Cell) -> Interrupt {
    Interrupt::Damaged { file, at }
}
