//! What the policy is told about the view.

use super::Session;
use crate::edits::{Hash, LastRequest};
use crate::fingerprints::{EndHashes, end_hashes};
use crate::ledger::{Bulk, Kind, Traits};
use crate::message::Role;
use crate::source::Source;

/// The request as it would be sent now. Counts are local: no usage has corrected them.
#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Status {
    pub tokens: u64,
    /// The part of `tokens` that is messages.
    pub message_tokens: u64,
    /// What `tokens` would be without our decisions.
    pub unedited_tokens: u64,
    pub bytes: u64,
    pub results: usize,
    /// It holds something that a cap on bulk may concern.
    pub has_bulk: bool,
    pub estimated: bool,
    pub guesses: u32,
    pub max_output: Option<u64>,
    /// The lifetime of the caller's last breakpoint, wherever it is.
    pub cache_seconds: Option<u32>,
    /// The lifetime of the caller's own breakpoint on the history.
    pub callers_cache_seconds: Option<u32>,
    /// The most seconds that those on the system prompt and tools leave a later one; 0 for no slot.
    pub longest_breakpoint: u32,
    pub has_tools: bool,
    pub has_edits: bool,
    pub has_reply: bool,
    /// Its last message is the user's words, and no result.
    pub begins_turn: bool,
    pub caches_by_default: bool,
    pub history_on_server: bool,
    /// Against the request sent last: it is the same; it lost or changed messages; its system
    /// prompt or tools changed; it begins with another message.
    pub is_repeat: bool,
    pub history_changed: bool,
    pub preamble_changed: bool,
    pub root_changed: bool,
    /// The change may lie in one block of several, which a provider can leave out of its cache.
    pub may_skip_change: bool,
    /// Our edits changed the history since then, or were undone.
    pub edited: bool,
    pub drops_stale_thinking: bool,
    /// The history positions of new results that answer a call a second time.
    pub duplicates: Vec<usize>,
    pub end_hashes: EndHashes,
    pub is_summarised: bool,
    /// The summary was dropped only because it was made from more than this request holds.
    pub summary_source_missing: bool,
    /// Stored stubs have just taken a new wording.
    pub is_reworded: bool,
    /// About how much memory the session keeps alive, the caller's messages included.
    pub kept_bytes: usize,
}

impl<S: Source> Session<S> {
    pub fn status(&self) -> Status {
        let (ledger, preamble, now) = (self.ledger(), &self.preamble, self.last_request());
        let sent = self.sent.unwrap_or(now);
        let wordings = [Some(now.preamble.0), preamble.breakpoints.unmarked_wording];
        let preamble_changed =
            !wordings.contains(&Some(sent.preamble.0)) || sent.tools.or(now.tools) != now.tools;
        let last_marked = self.marked(false).next_back().map(|at| &ledger.rows()[at]);
        let outside_seconds = if self.is_ours_outside() {
            preamble.breakpoints.trailing
        } else {
            preamble.cache_seconds
        };
        let last_reply = ledger.rows().get(ledger.last_reply());
        Status {
            tokens: ledger.tokens(preamble),
            message_tokens: ledger.tokens_in(0..ledger.len(), preamble),
            unedited_tokens: self.history.ledger.tokens(preamble),
            bytes: ledger.bytes() + preamble.bytes,
            results: ledger.slots(Kind::Result).len(),
            has_bulk: ledger.bulk() != Bulk::default(),
            estimated: preamble.estimated || ledger.is_estimate(),
            guesses: ledger.guesses(),
            max_output: preamble.max_output,
            cache_seconds: last_marked.map(|row| row.cache_seconds).or(outside_seconds),
            callers_cache_seconds: self.callers_cache_seconds(),
            longest_breakpoint: self.longest_breakpoint(),
            has_tools: preamble.tool_tokens > 0,
            has_edits: !self.decisions.is_empty(),
            has_reply: last_reply.is_some_and(|row| row.role == Role::Assistant),
            begins_turn: ledger.turn_start() + 1 == ledger.len(),
            caches_by_default: preamble.caches_by_default,
            history_on_server: preamble.history_on_server,
            is_repeat: self.sent.is_some() && sent.identity == now.identity && !preamble_changed,
            history_changed: self.sent.is_some() && !self.extends_sent(),
            preamble_changed,
            may_skip_change: preamble.breakpoints.system_blocks > 1 && sent.tools == now.tools,
            root_changed: sent.root != now.root,
            edited: self.edited_from.is_some(),
            drops_stale_thinking: self.decisions.drops_stale_thinking,
            duplicates: self.new_duplicates(),
            end_hashes: end_hashes(&self.history.ledger, ledger),
            is_summarised: self.decisions.summary.is_some(),
            summary_source_missing: self.summary_source_missing,
            is_reworded: self.is_reworded,
            kept_bytes: self.history.source.kept_bytes()
                + self.history.archive.bytes
                + self.history.ledger.heap_bytes()
                + self.view.heap_bytes(self.decisions.edits().len()),
        }
    }

    pub(super) fn extends_sent(&self) -> bool {
        let ledger = self.ledger();
        self.sent.is_some_and(|sent| {
            sent.messages <= ledger.len() && ledger.identity(0..sent.messages) == sent.identity.0
        })
    }

    /// The view, as the next request will be compared with it.
    pub(super) fn last_request(&self) -> LastRequest {
        let ledger = self.ledger();
        let last_cleared = self.last_cleared_by_server(ledger.len());
        LastRequest {
            messages: ledger.len(),
            identity: Hash(ledger.identity(0..ledger.len())),
            root: Hash(ledger.rows().get(ledger.head()).map_or(0, |row| row.identity)),
            preamble: Hash(self.preamble.wording),
            tools: Some(Hash(self.preamble.tools)),
            last_cleared: last_cleared.map(|(_, slot)| Hash(slot.reference.into())),
        }
    }

    fn new_duplicates(&self) -> Vec<usize> {
        let ledger = self.ledger();
        let start = self.sent.map_or(0, |sent| sent.messages).min(ledger.len());
        let results = ledger.slots_in(Kind::Result, start..ledger.len()).iter();
        let duplicates = results.filter(|slot| slot.traits.contains(Traits::DUPLICATE));
        duplicates.filter_map(|slot| self.view.origin(slot.message as usize)).collect()
    }
}
