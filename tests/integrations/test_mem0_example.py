"""The mem0 example, against a scripted model behind an OpenAI-compatible server."""

import json
import re
import runpy
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "integrations" / "mem0_conversation.py"
EXTRACTED = {
    "eggs too": ["Is allergic to eggs"],
    "moved to Berlin": ["Lives in Berlin"],
    "live in Paris": ["Lives in Paris", "Is allergic to peanuts"],
}


def scripted_reply(messages):
    """Extract the latest turn's memories; pick one that starts alike; confirm only a move."""
    prompt = messages[-1]["content"]
    if messages[0]["role"] == "system":
        texts = next(texts for words, texts in EXTRACTED.items() if words in prompt)
        return json.dumps({"memory": [{"text": text} for text in texts]})
    *_, new = re.findall(r'"(\w+) .*"', prompt)
    if numbers := {word: n for n, word in re.findall(r'^(\d+)\. "(\w+)', prompt, re.M)}:
        return numbers.get(new, "0")
    return "No" if new == "Lives" else "Yes"


class ScriptedModel(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "messages" in request:
            reply = {"choices": [{"message": {"content": scripted_reply(request["messages"])}}]}
        else:
            indexes = range(len(request["input"]))
            reply = {"data": [{"index": n, "embedding": [1.0] * 1_536} for n in indexes]}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


def test_a_move_replaces_the_city_and_a_second_allergy_replaces_nothing(monkeypatch, capsys):
    with HTTPServer(("127.0.0.1", 0), ScriptedModel) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        for name in "OPENAI_API_BASE", "OPENROUTER_API_KEY":  # mem0 would prefer these
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setattr("sys.argv", [str(EXAMPLE), "scripted"])
        try:
            runpy.run_path(EXAMPLE)
        finally:
            server.shutdown()
    allergies = "Is allergic to eggs; Is allergic to peanuts"
    assert capsys.readouterr().out.splitlines() == [
        f"mem0 alone: {allergies}; Lives in Berlin; Lives in Paris",
        f"still true: {allergies}; Lives in Berlin",
    ]
