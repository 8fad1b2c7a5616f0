"""OpenAI's own client, against the server."""

import concurrent.futures
import http.client
import json

import jax
import numpy as np
import openai
import pytest

from jaxrl import UsageError, language, web
from jaxrl.language.episodes import Turn
from jaxrl.language.serving.choices import Choice
from jaxrl.language.serving.completion import Completion
from jaxrl.language.serving.requests import ChatRequest
from jaxrl.language.sql.feedback import Feedback
from jaxrl.language.sql.groups import Groups
from tests.language import tiny
from tests.language.serving.served import Served, served, until
from tests.probes import close

USER = [{"role": "user", "content": "abc"}]
TOOL = {"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with served(tmp_path_factory.mktemp("served") / "buffer.db") as running:
        yield running


def texts(response):
    return [choice.message.content for choice in response.choices]


def test_temperature_0_is_generate_however_many_requests_share_the_batch(server):
    prompts, lengths = ["a", "hello there", "b" * 20, "xyz", "q", "rs"], [20, 9, 17, 3, 20, 12]
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        replies = list(
            pool.map(lambda x, n: server.ask(x, temperature=0, max_tokens=n), prompts, lengths)
        )
    expected = language.generate(tiny.model(), prompts, reply_length=20)
    for reply, whole, length in zip(replies, expected, lengths, strict=True):
        assert whole.startswith(texts(reply)[0])
        assert reply.usage.completion_tokens == length or texts(reply) == [whole]


def test_a_stream_adds_up_to_the_whole_response_of_the_same_seed(server):
    settings = {"n": 2, "seed": 3, "max_completion_tokens": 19, "logprobs": True}
    whole = server.ask(**settings)
    with server.client.chat.completions.stream(
        model="any", messages=USER, stream_options={"include_usage": True}, **settings
    ) as stream:
        chunks = [event.chunk for event in stream if event.type == "chunk"]
    for choice in whole.choices:
        own = [x for chunk in chunks for x in chunk.choices if x.index == choice.index]
        assert "".join(x.delta.content for x in own) == choice.message.content
        assert [x.finish_reason for x in own if x.finish_reason] == [choice.finish_reason]
        assert [x for part in own[1:] for x in part.logprobs.content] == choice.logprobs.content
    assert len(set(texts(whole))) == 2
    assert chunks[-1].usage == whole.usage


def test_log_probabilities_are_the_models_at_the_temperature_asked_for(server):
    (choice,) = server.ask(temperature=0.5, max_tokens=1, logprobs=True, top_logprobs=3).choices
    chat, (drawn,) = tiny.model().agent.chat, choice.logprobs.content
    expected = jax.nn.log_softmax(language.logits(tiny.model(), chat.opening("abc"))[-1] / 0.5)
    close(drawn.logprob, expected[chat.encode(drawn.token)[0]], 1e-4)
    close([x.logprob for x in drawn.top_logprobs], np.sort(expected)[:-4:-1], 1e-4)


def test_a_small_top_p_leaves_the_likeliest_token(server):
    assert texts(server.ask(top_p=1e-6)) == texts(server.ask(temperature=0))


def test_a_stop_string_ends_a_reply_and_is_never_sent(server):
    settings = {"temperature": 0, "max_tokens": 20}
    (whole,) = texts(server.ask(**settings))
    stop = whole[7:10]  # across the end of a segment
    reply = server.ask(stop=["never", stop], **settings)
    assert (texts(reply), reply.choices[0].finish_reason) == ([whole.partition(stop)[0]], "stop")
    chunks = server.ask(stop=stop, stream=True, **settings)
    assert ["".join(x.choices[0].delta.content for x in chunks)] == texts(reply)


def test_text_parts_are_joined_and_the_model_is_listed(server):
    parts = [{"role": "user", "content": [{"type": "text", "text": x} for x in ("a", "bc")]}]
    assert texts(server.ask(parts, temperature=0)) == texts(server.ask(temperature=0))
    assert [x.id for x in server.client.models.list()] == [str(tiny.folder().resolve())]


CALL = '{"name": "add", "arguments": {"a": 1}}'


@pytest.mark.parametrize(
    ("text", "content", "calls"),
    [
        (f"So.\n<tool_call>{CALL}</tool_call><tool_call>{CALL}</tool_call>", "So.", 2),
        (CALL, "", 1),
        (f"<think><tool_call></think><tool_call>{CALL}", "<think><tool_call></think>", 1),
        ("a <tool_call>{oops", "a <tool_call>{oops", 0),
        ('{"name": "other"} ', '{"name": "other"} ', 0),
    ],
)
def test_tool_calls_are_parsed_a_token_at_a_time(text, content, calls):
    chat, deltas = tiny.model().agent.chat, []
    turn = Turn([1], [], [], max_tokens=999)
    completion = Completion(turn, 0, lambda news: deltas.append(choice.delta(news)))
    choice = Choice(0, ChatRequest(messages=USER, tools=[TOOL]), chat, completion, "")
    for token in [*chat.encode(text), tiny.END]:
        completion.extend(chat, [tiny.END], [(token, 0.0, [])])
    assert "".join(x["delta"]["content"] or "" for x in deltas) == content
    made = [x["function"] for x in deltas[-1]["delta"].get("tool_calls", [])]
    assert made == [{"name": "add", "arguments": '{"a": 1}'}] * calls
    assert deltas[-1]["finish_reason"] == ("tool_calls" if calls else "stop")


def test_recorded_turns_have_a_ratio_of_1_whatever_each_asked_for(server, key):
    for run, settings in enumerate([{"temperature": 0.6}, {"top_p": 0.7}, {"temperature": 0}]):
        first = server.ask(max_tokens=3, seed=run, **settings)
        later = [*USER, first.choices[0].message, {"role": "user", "content": "d"}]
        second = server.ask(later, max_tokens=4, temperature=1.3, top_p=0.9, seed=run)
        unrelated = server.ask("e", max_tokens=2, n=2, seed=run)
        ids = [f"{unrelated.id}:1", first.id, second.id]
        assert server.call("/feedback", {"msg_ids": ids, "reward": run, "task_id": 7})[0] == 200
    assert server.call("/commit", {})[1] == {"status": "success", "groups": 1, "episodes": 3}
    (group,) = Groups(server.database).newest(1)
    assert [(x.task, x.reward) for x in group] == [("7", 0), ("7", 1), ("7", 2)]
    recorded = [(x.temperature, x.top_p, x.max_tokens, x.restarts) for x in group[0].turns]
    assert recorded == [(0.6, 1, 3, False), (1.3, 0.9, 4, False), (1, 1, 2, True)]
    buffer = language.buffers.sql(server.database.name)
    learner = language.grpo(tiny.model(), None, buffer=buffer, iterations=1, lora_rank=2)
    assert tiny.gap_to_learner(learner, learner.init(key), [group]) < 1e-4


def test_feedback_that_is_unknown_repeated_or_not_finite_changes_nothing(server):
    known = server.ask(max_tokens=1).id

    def send(ids, reward=1):
        status, answer = server.call("/feedback", {"msg_ids": ids, "reward": reward})
        return status, answer.get("error", {}).get("message", "")

    for (status, message), expected, cause in [
        (send([known, "x' OR 1=1"]), 404, "No response"),
        (send([f"{known}:1"]), 404, "No response"),
        (send([known, known]), 409, "twice"),
        (send([known], float("nan")), 400, "finite"),
        (send([]), 400, "msg_ids"),
        (send([known]), 200, ""),
        (send([known]), 409, "already"),
    ]:
        assert (status, cause in message) == (expected, True)
    assert server.call("/commit", {})[1]["episodes"] == 1


def picture(url):
    return [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]


@pytest.mark.parametrize(
    ("settings", "status", "cause"),
    [
        ({"prompt": []}, 400, "messages"),
        ({"prompt": [{"role": "user"}]}, 400, "role and text"),
        ({"temperature": -1}, 400, "temperature"),
        ({"frequency_penalty": 1}, 400, "frequency_penalty is not supported"),
        ({"response_format": {"type": "json_object"}}, 400, "response_format"),
        ({"tool_choice": "required"}, 400, "tool_choice"),
        ({"prompt": picture("http://127.0.0.1/a.png")}, 400, "fetches and opens nothing"),
        ({"prompt": picture("a.png")}, 400, "fetches and opens nothing"),
        ({"prompt": picture("data:image/png;base64,AA==")}, 400, "no vision tower"),
        ({"prompt": picture("data:,") * 17}, 413, "16 images"),
        ({"prompt": "a" * 2000}, 413, "limit of 2,000 tokens"),
        ({"prompt": "a" * 2**20}, 413, "limit of 2,000 tokens"),
    ],
)
def test_bad_requests_get_openais_errors(server, settings, status, cause):
    with pytest.raises(openai.APIStatusError, match=cause) as refusal:
        server.ask(**settings)
    assert (refusal.value.status_code, refusal.value.type) == (status, "invalid_request_error")


def test_bodies_that_are_no_json_too_deep_or_too_large(server):
    path = "/v1/chat/completions"
    assert [server.call(path, body)[0] for body in (b"{", b"[" * 10**5, b"\xff")] == [400] * 3
    assert server.call("/nothing")[0] == 404
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
    connection.request("POST", path, headers={"Content-Length": web.MOST_BODY_BYTES + 1})
    assert connection.getresponse().status == 413
    connection.close()


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_refuses_and_hanging_up_frees_it(server, stream, monkeypatch):
    monkeypatch.setattr(Completion, "extend", lambda *_: None)  # so that no reply ends
    body, connections = json.dumps({"messages": USER, "n": 128, "stream": stream}), []
    for waiting in (124, 252):
        connections.append(http.client.HTTPConnection(server.url.removeprefix("http://")))
        connections[-1].request("POST", "/v1/chat/completions", body)
        until(lambda waiting=waiting: server.call("/health")[1]["waiting"] == waiting)
    with pytest.raises(openai.RateLimitError):
        server.ask(n=5)
    for connection in connections:
        connection.close()
    until(lambda: {server.call("/health")[1][x] for x in ("running", "waiting")} == {0})


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_that_cannot_be_recorded_is_an_error(server, stream, monkeypatch):
    def fail(*_):
        raise OSError("The disk is full.")

    monkeypatch.setattr(Feedback, "record", fail)
    with pytest.raises(openai.APIError, match="disk is full"):
        list(server.ask(stream=stream))


def test_access(server, tmp_path):
    assert server.call("/health", Origin="https://example.org")[0] == 403
    assert server.call("/health", Host="example.org")[0] == 403
    with pytest.raises(UsageError, match="needs an API key"):
        web.require_key("0.0.0.0", None)
    with served(tmp_path / "buffer.db", api_key="secret") as guarded:
        assert guarded.client.models.list().data
        assert guarded.call("/commit", {})[0] == 401
        with pytest.raises(openai.AuthenticationError):
            Served.at(guarded.url, api_key="secres").ask()
