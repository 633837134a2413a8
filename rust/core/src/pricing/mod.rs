//! What content costs in a prompt.

use crate::formats::{Meter, Price};
use crate::json::Json;
use crate::message::Content;

pub fn content(content: &Content, meter: Meter) -> Price {
    let count = meter.count;
    let (tokens, estimated) = match content {
        Content::Text(text) => (count(text), false),
        Content::Data(data) => (count(&data.render()), false),
        Content::Media(_) => (1600, true),
        Content::Reasoning { text, .. } => (count(text).max(50), true),
        Content::Signature(_) => (50, true),
        Content::Call(call) => (10 + count(call.name) + count(&call.readable()), false),
        Content::Result(result) => {
            let price = contents(&result.content, meter);
            (price.tokens + 10, price.estimated)
        }
        Content::Compaction(summary) => (summary.text.map_or(2000, count), summary.text.is_none()),
        Content::Other(block) => (count(&block.render()), true),
    };
    Price { tokens, estimated }
}

pub fn contents(contents: &[Content], meter: Meter) -> Price {
    contents.iter().map(|item| content(item, meter)).fold(Price::default(), |sum, price| Price {
        tokens: sum.tokens + price.tokens,
        estimated: sum.estimated || price.estimated,
    })
}

pub fn tools(tools: &[Json], meter: Meter) -> usize {
    tools.iter().map(|tool| (meter.count)(&tool.render())).sum()
}
