//! The size of reasoning that is sent back, until usage reports it.

use super::attachment::Attachment;
use super::when;
use crate::counting::framing::Framing;
use crate::formats::{Count, Meter};
use crate::json::Json;

/// `seal` is a signature or encrypted reasoning, of which only the length counts. From a gateway
/// it is a list of the provider's blocks, which may hold the text too.
pub fn count(text: &str, seal: Json, meter: Meter) -> Count {
    let Meter { count, framing } = meter;
    let in_blocks = (seal.items().iter()).filter_map(|block| {
        ["text", "thinking", "summary"].iter().find_map(|k| block.get(k).text())
    });
    let shown = if text.is_empty() { in_blocks.map(count).sum() } else { count(text) };
    let sealed = sealed_tokens(seal, framing);
    if shown + sealed == 0 {
        return Count::guess(0).framed(when(seal != Json::List(&[]), framing.hidden_reasoning));
    }
    // The text is the better measure, unless the seal shows it to be only a summary.
    let is_summary = sealed > shown + shown / 4;
    Count::guess(if is_summary { sealed } else { shown }).framed(framing.reasoning)
}

fn sealed_tokens(seal: Json, framing: &Framing) -> usize {
    match seal {
        Json::List(blocks) => (blocks.iter())
            .flat_map(|block| [block.get("signature"), block.get("data")])
            .map(|seal| sealed_tokens(seal, framing))
            .sum(),
        Json::Text(_) | Json::Bytes(_) if !is_unbilled(seal, framing) => {
            seal.wire_bytes().saturating_sub(framing.empty_seal) * framing.seal_rate / 1000
        }
        _ => 0,
    }
}

fn is_unbilled(seal: Json, framing: &Framing) -> bool {
    framing.unbilled_seal.is_some_and(|first| {
        Attachment::inline(seal).is_some_and(|(seal, _)| seal.head(1).first() == Some(&first))
    })
}
