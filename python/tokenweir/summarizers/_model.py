"""`ModelSummarizer`: asks any model for a summary in plain text."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from tokenweir._checks import checked_limit, require
from tokenweir._engine.flow import Flow
from tokenweir._errors import InvalidOption, SummaryFailed
from tokenweir._refusals import is_output_too_large, read_refusal
from tokenweir._sdks.arguments import setting
from tokenweir._sdks.base import TOOL_CALL, Json, sdk_of
from tokenweir._summary import Summary, SummaryJob
from tokenweir.summarizers import _transcript
from tokenweir.summarizers._asking import Asker, prefixes, unless_refused
from tokenweir.summarizers._prompt import DEFAULT_PROMPT, instructions
from tokenweir.summarizers._target import Target

_SMALLEST_PIECE = 64
_MOST_REFUSALS = 6


class ModelSummarizer:
    """Summarises with any model behind a client that `wrap` would take.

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
        require(isinstance(model, str | None), "model", "text", model)
        require(isinstance(options, Mapping | None), "options", "a mapping", options)
        self.client, self.model, self.prompt = client, model, prompt
        self.sdk = sdk_of(client)
        self._input_limit, self._options = checked_limit(input_limit), dict(options or {})

    def __call__(self, job: SummaryJob) -> Summary | Awaitable[Summary]:
        asker = Asker(self.sdk, job.timeout)
        return asker.run(self.steps(job, asker))

    def steps(self, job: SummaryJob, asker: Asker) -> Flow[Summary]:
        is_native = job.format in self.sdk.apis
        if not (self.model or (is_native and job.model)):
            raise SummaryFailed(f"name a model: this client cannot continue a {job.format} request")
        target = Target(job, self.model or job.model, self._input_limit)
        api = self.sdk.api_for(job.format, target.name, target.is_own)

        def write(request: Json, size: int, options: Mapping[str, Any]) -> Flow[Summary]:
            while True:
                arguments = api.with_options(
                    api.limited(request, job, target.output(size)), options
                )
                try:
                    return api.read((yield from asker.ask(api.method, arguments)))
                except Exception as error:
                    if not (is_output_too_large(error) and target.drop_headroom()):
                        raise

        # Asked at the end of the conversation itself, the prompt cache can serve it.
        text = instructions(self.prompt, job.focus, target.budget)
        can_continue = is_native and target.is_own and not job.is_isolated
        for prefix, tokens in prefixes(job) if can_continue else ():
            size = tokens + target.count(text)
            if target.fits(size) and (request := api.continued(job, prefix, text)):
                request = api.for_another_service(request) if self.model else request
                summary = yield from unless_refused(write(request, size, self._options))
                if summary is not None and summary.stop_reason != TOOL_CALL:
                    return summary
                break
        options = {**(self._handling(job) if is_native else {}), **self._options}
        return (
            yield from self._read_in_pieces(
                job, target, lambda text, size: write(api.fresh(target.name, text), size, options)
            )
        )

    def _handling(self, job: SummaryJob) -> Json:
        """What the agent's own request says of where the conversation may go."""
        # With a model named, the client may be another service's, which must not get the headers.
        names = ["inference_geo", *(() if self.model else ("extra_headers", "extra_query"))]
        return {name: value for name in names if (value := setting(job.request, name))}

    def _read_in_pieces(
        self, job: SummaryJob, target: Target, write: Callable[[str, int], Flow[Summary]]
    ) -> Flow[Summary]:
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
                summary = yield from write(text, size)
            except Exception as error:
                refusal, refusals = read_refusal(error), refusals + 1
                if refusal is None or refusals > _MOST_REFUSALS:
                    raise
                target.learn(
                    size, refusal.limit if refusal.unit == "tokens" else None, refusal.prompt
                )
                pieces.put_back(piece)
                continue
            if summary.fault():
                break
        return summary
