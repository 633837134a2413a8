//! Keeps the roles in an order that the history had, where a summary has taken turns out.

use super::{Holds, Ledger, Row};
use crate::message::Role;

impl Row {
    /// Chat templates pass over instructions and settings when they check the order of turns.
    fn is_turn(&self) -> bool {
        self.role != Role::System && !self.holds.contains(Holds::STANDING)
    }
}

impl Ledger {
    /// Whose turn is missing between these rows and the message at `at` in `history`.
    pub fn missing_turn(&self, history: &Self, at: usize) -> Option<Role> {
        let last_turn = |rows: &[Row]| rows.iter().rfind(|row| row.is_turn()).map(|row| row.role);
        let (next, before) = (&history.rows[at], &history.rows[..at]);
        let (now, then) = (last_turn(&self.rows)?, last_turn(before));
        let follows_system = |rows: &[Row]| rows.last().is_some_and(|row| row.role == Role::System);
        if next.role == Role::User && !next.holds.contains(Holds::RESULT) {
            let followed_reply = then.is_none_or(|role| role == Role::Assistant);
            let would_repeat = now == Role::User && then != Some(Role::User);
            // Anthropic wants a reply behind each system message.
            let parts_system = follows_system(&self.rows) && !follows_system(before);
            let is_missing = followed_reply || would_repeat || parts_system;
            (is_missing && now != Role::Assistant).then_some(Role::Assistant)
        } else {
            let followed_user = then.is_some_and(|role| role != Role::Assistant);
            let may_open = matches!(next.role, Role::Assistant | Role::System);
            (may_open && followed_user && now == Role::Assistant).then_some(Role::User)
        }
    }
}
