"""A recording server for a tiny model, on loopback."""

import contextlib
import json
import time
import urllib.error
import urllib.request
from typing import NamedTuple

import openai

from jaxrl import web
from jaxrl.language.serving.requests import Lengths
from jaxrl.language.serving.server import recording_server
from jaxrl.language.sql.schema import Database
from tests.language import tiny

_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Served(NamedTuple):
    url: str
    client: openai.OpenAI
    database: Database | None = None

    @staticmethod
    def at(url, database=None, api_key=None):
        settings = {"max_retries": 0, "http_client": openai.DefaultHttpxClient(trust_env=False)}
        return Served(
            url, openai.OpenAI(base_url=f"{url}/v1", api_key=api_key or "-", **settings), database
        )

    def ask(self, prompt="abc", **settings):
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        return self.client.chat.completions.create(model="any", messages=messages, **settings)

    def call(self, path, body=None, **headers):
        """The status and the JSON answer. Without a body, it is a GET."""
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        try:
            with _opener.open(urllib.request.Request(self.url + path, data, headers)) as answer:
                return answer.status, json.load(answer)
        except urllib.error.HTTPError as error:
            with error:
                return error.code, json.load(error)


@contextlib.contextmanager
def served(buffer, policy=None, api_key=None, slots=4, context=2000):
    policy = policy or tiny.model()
    database = Database(str(buffer), policy.agent)
    with (
        recording_server(policy, database, Lengths(context, 12), slots, api_key) as app,
        web.serving(app) as url,
    ):
        yield Served.at(url, database, api_key)


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result
