"""Through `wrap`, a request that would have succeeded still does."""

import asyncio
import json
import logging

import anthropic
import httpx2
import openai
import pytest

from tests.support.chats import LIMIT, Chat, always_calls
from tokenweir import Conversation, InvalidOption, Policy, WindowPool, wrap
from tokenweir.pool import Call
from tokenweir.testing import FakeProvider

FORMATS = ["anthropic", "openai-chat", "openai-responses", "gemini"]
STAINLESS = FORMATS[:3]
every_format = pytest.mark.parametrize("format", FORMATS)
REFUSALS = (anthropic.BadRequestError, openai.BadRequestError)


def broken(*_):
    raise RuntimeError("the user's secret")


def said(events):
    return [(each.reason, each.last_error) for each in events if each.kind == "unmanaged"]


def gateway(format, refuses=lambda body: False):
    """A client of a server that takes anything but what it `refuses`, and the bodies it got."""
    chat, bodies = Chat(format), []
    reply = chat.provider.create(chat.request())

    def handle(request):
        bodies.append(json.loads(request.content))
        if refuses(request.content.decode()):
            return httpx2.Response(400, json={"error": {"message": f"Bad body {len(bodies)}."}})
        return httpx2.Response(200, json=reply)

    http = httpx2.Client(transport=httpx2.MockTransport(handle))
    return chat.provider.client(http_client=http), bodies


def long_chat(format):
    chat, script = Chat(format), FakeProvider(format, always_calls)
    for _ in range(30):
        chat.answer(script.create(chat.request()))
    return chat


@pytest.mark.parametrize("format", STAINLESS)
def test_a_request_that_we_cannot_read_goes_out_as_it_is(format, caplog):
    (client, bodies), chat, events = gateway(format), Chat(format), []
    chat.agent.messages.append({"role": "narrator", "content": "the user's secret"})
    for each in client, wrap(client, on_event=events.append):
        chat.agent.send(each, chat.request())
    assert bodies[0] == bodies[1]
    ((reason, error),) = said(events)
    assert reason == "unreadable" and f"{chat.agent.history_key}[" in error
    (record,) = [each for each in caplog.records if each.levelno == logging.WARNING]
    assert "unmanaged" in record.getMessage() and "secret" not in record.getMessage()


@every_format
@pytest.mark.parametrize("option", ["policy", "tokenizer", "clock"])
def test_a_fault_while_planning_sends_the_request_unchanged(format, option):
    chat, events = Chat(format), []
    client = wrap(chat.provider.client(), on_event=events.append, **{option: broken})
    for each in chat.provider.client(), client:
        chat.agent.send(each, chat.request())
    assert chat.provider.received[0].body == chat.provider.received[1].body
    assert said(events) == [("fault", "RuntimeError")]


def test_an_async_client_falls_back_too():
    chat, events = Chat(), []
    client = wrap(chat.provider.async_client(), policy=broken, on_event=events.append)
    assert asyncio.run(client.messages.create(**chat.request())).content
    assert said(events) == [("fault", "RuntimeError")]


@every_format
def test_a_paid_reply_reaches_the_caller_whatever_recording_does(format, monkeypatch):
    chat, events = Chat(format), []
    monkeypatch.setattr(Call, "recording", broken)
    chat.answer(
        chat.agent.send(wrap(chat.provider.client(), on_event=events.append), chat.request())
    )
    assert said(events) == [("reply_unread", "RuntimeError")] and chat.provider.requests == 1


@every_format
def test_the_provider_judges_a_request_that_we_cannot_fit(format):
    chat, events = Chat(format, input_limit=LIMIT * 4), []
    client = wrap(chat.provider.client(), input_limit=LIMIT, on_event=events.append)
    chat.agent.add_user("word " * LIMIT * 2)
    chat.agent.send(client, chat.request())
    assert said(events) == [("does_not_fit", "ContextOverflow")]

    chat.agent.add_user("word " * LIMIT * 5)
    with pytest.raises(Exception, match="400") as raised:
        chat.agent.send(client, chat.request())
    assert raised.value.__notes__[0].startswith("tokenweir: ")


@pytest.mark.parametrize("format", STAINLESS)
def test_an_edit_that_is_refused_gives_way_to_the_original(format):
    (client, bodies), events = gateway(format, lambda body: "a output 0" not in body), []
    chat, policy = long_chat(format), Policy(compaction=False, working_set=False, min_saving=0)
    client = wrap(client, input_limit=LIMIT, policy=policy, on_event=events.append)
    chat.agent.send(client, chat.request())
    assert len(bodies) == 2 and bodies[1][chat.agent.history_key] == chat.agent.messages
    assert said(events) == [("edit_refused", "BadRequestError 400")]


@pytest.mark.parametrize("format", STAINLESS)
@pytest.mark.parametrize(("limit", "tries"), [(LIMIT, 2), (LIMIT * 100, 1)])
def test_a_request_that_is_bad_in_itself_gets_its_own_error(format, limit, tries):
    (client, bodies), chat, events = gateway(format, lambda _: True), long_chat(format), []
    client = wrap(client, input_limit=limit, policy=Policy.classic(), on_event=events.append)
    with pytest.raises(REFUSALS, match=f"Bad body {tries}"):
        chat.agent.send(client, chat.request())
    assert len(bodies) == tries and not said(events)


@pytest.mark.parametrize("fault", [429, 500, "timeout"])
def test_no_other_error_sends_an_edited_request_again(fault):
    chat = long_chat("anthropic")
    chat.provider.fail(fault)
    with pytest.raises(anthropic.APIError):
        wrap(chat.provider.client(), input_limit=LIMIT).messages.create(**chat.request())
    assert chat.provider.requests == 1


def test_a_bad_conversation_id_is_the_callers_error():
    chat = Chat()
    with Conversation(""), pytest.raises(InvalidOption):
        wrap(chat.provider.client(), pool=WindowPool()).messages.create(**chat.request())
