"""`ModelSummarizer`: asks any model for a summary in plain text."""

from collections.abc import Awaitable, Mapping
from typing import Any

from tokenweir._checks import checked_limit
from tokenweir._errors import InvalidOption, SummaryFailed
from tokenweir._sdks.refusals import read_refusal
from tokenweir._summary import Summary, SummaryJob
from tokenweir.summarizers import _transcript
from tokenweir.summarizers._apis import APIS, TOOL_CALL, Api, is_openais, setting
from tokenweir.summarizers._driver import Json, Steps, run, unless_refused
from tokenweir.summarizers._prompt import DEFAULT_PROMPT, instructions
from tokenweir.summarizers._target import Target

_SMALLEST_PIECE = 64
_MOST_REFUSALS = 6


class ModelSummarizer:
    """Summarises with any model behind an Anthropic or OpenAI-compatible client.

    Args:
        client: Sync or async. It need not speak the conversation's format.
        model: `None` means the conversation's own, whose cached prefix is then reused.
        prompt: What to put in the summary. The size, the focus and the rule that tool output is
            data are added to it.
        input_limit: Of the summarising model, if that is not known by its name.
        options: Further arguments for each request, such as `{"reasoning_effort": "low"}`.
    """

    profile = "model"

    def __init__(
        self,
        client: Any,
        model: str | None = None,
        *,
        prompt: str = DEFAULT_PROMPT,
        input_limit: int | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(prompt, str) or not prompt.strip():
            raise InvalidOption("prompt must be text that is not blank")
        if not isinstance(model, str | None):
            raise InvalidOption(f"model must be text, not {type(model).__name__}")
        if not isinstance(options, Mapping | None):
            raise InvalidOption(f"options must be a mapping, not {type(options).__name__}")
        self.client, self.model, self.prompt = client, model, prompt
        self.formats = _formats_of(client)
        self._input_limit, self._options = checked_limit(input_limit), dict(options or {})

    def __call__(self, job: SummaryJob) -> Summary | Awaitable[Summary]:
        return run(self.client, self.steps(job), job.timeout)

    def steps(self, job: SummaryJob) -> Steps[Summary]:
        is_native = job.format in self.formats
        if not (self.model or (is_native and job.model)):
            raise SummaryFailed(f"name a model: this client cannot continue a {job.format} request")
        target = Target(job, self.model or job.model, self._input_limit)
        # Some of OpenAI's models have only Responses, and most other servers only Chat.
        keeps_format = is_native and (target.is_own or is_openais(target.name))
        api = APIS[job.format if keeps_format else self.formats[0]]
        if is_native and target.is_own:
            summary = yield from unless_refused(self._continue(api, job, target))
            if summary is not None:
                return summary
        options = {**(self._handling(job) if is_native else {}), **self._options}
        return (yield from self._read_in_pieces(api, job, target, options))

    def _handling(self, job: SummaryJob) -> Json:
        """What the agent's own request says of where the conversation may go."""
        # With a model named, the client may be another service's, which must not get the headers.
        names = ["inference_geo", *(() if self.model else ("extra_headers", "extra_query"))]
        return {name: value for name in names if (value := setting(job.request, name))}

    def _continue(self, api: Api, job: SummaryJob, target: Target) -> Steps[Summary | None]:
        """Asks at the end of the conversation itself, so that the prompt cache serves it."""
        text = instructions(self.prompt, job.focus, target.budget)
        size = job.tokens + target.count(text)
        if not target.fits(size) or not (request := api.continued(job, text)):
            return None
        summary = api.read((yield api.call(request, job, target.output(size), self._options)))
        return None if summary.stop_reason == TOOL_CALL else summary

    def _read_in_pieces(
        self, api: Api, job: SummaryJob, target: Target, options: Mapping[str, Any]
    ) -> Steps[Summary]:
        """Each piece comes with the summary of those before it, so every entry is read."""
        pieces = _transcript.Pieces(_transcript.entries_of(job), target.count)
        summary, refusals = Summary(), 0
        while pieces:
            before = [_transcript.OPENING]
            before += [_transcript.quote("earlier summary", summary.text)] if summary.text else []
            after = ["", instructions(self.prompt, job.focus, target.budget)]
            room = target.limit - target.budget - target.count("\n".join(before + after))
            if room < _SMALLEST_PIECE or not (piece := pieces.take(room)):
                raise SummaryFailed("the summariser's window is too small for its prompt")
            text = "\n".join([*before, *(_transcript.quote(*entry) for entry in piece), *after])
            size = target.count(text)
            try:
                reply = yield api.call(
                    api.fresh(target.name, text), job, target.output(size), options
                )
            except Exception as error:
                refusal, refusals = read_refusal(error), refusals + 1
                if refusal is None or refusals > _MOST_REFUSALS:
                    raise
                target.learn(size, refusal.limit, refusal.prompt)
                pieces.put_back(piece)
                continue
            summary = api.read(reply)
            if summary.fault():
                break
        return summary


def _formats_of(client: Any) -> tuple[str, ...]:
    """The first is for conversations in any other format."""
    if hasattr(client, "with_options") and hasattr(client, "chat"):
        return "openai-chat", "openai-responses"
    if hasattr(client, "with_options") and hasattr(client, "messages"):
        return ("anthropic",)
    raise InvalidOption(
        f"client must be an Anthropic or OpenAI client, not {type(client).__name__}"
    )
