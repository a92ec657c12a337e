"""Each chat's webhook gets the body that it wants. A server on loopback stands in for the chats."""

import http.server
import json
import threading

import pytest
from harness import until
from test_notices import configure


def discord(body):
    assert 0 < len(body["content"].encode("utf-16-le")) // 2 <= 2000
    assert body["allowed_mentions"] == {"parse": []} and body["content"].count("```") == 2
    return body["content"]


def teams(body):
    (attachment,) = body["attachments"]
    assert body["type"] == "message" and attachment["content"]["type"] == "AdaptiveCard"
    assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
    blocks = attachment["content"]["body"]
    return "\n".join(run["text"] for block in blocks for run in block["inlines"])


def google_chat(body):
    assert list(body) == ["text"] and "<users/all>" not in body["text"]
    return body["text"]


def slack(body):
    assert body["mrkdwn"] is False
    return body["text"]


WORKFLOW = "workflows/0a1b/triggers/manual/paths/invoke?api-version=1&sig=hush"
CHATS = {
    "/api/webhooks/123/hush": discord,
    "/api/v10/webhooks/123/hush?thread_id=4": discord,
    "/api/webhooks/123/hush/slack": slack,
    f"/{WORKFLOW}": teams,
    f"/powerautomate/automations/direct/{WORKFLOW}": teams,
    "/webhookb2/a@b/IncomingWebhook/c/d": teams,
    "/v1/spaces/AAA/messages?key=k&token=hush": google_chat,
    "/services/T0/B0/hush": slack,
}


class Chat(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response({discord: 204, teams: 202}.get(CHATS[self.path], 200))
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.mark.parametrize("path", CHATS, ids=range(len(CHATS)))
def test_a_chat_gets_a_message_that_it_posts(lab, path):
    """S20."""
    with http.server.HTTPServer(("127.0.0.1", 0), Chat) as server:
        server.bodies = []
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        configure(lab, f"webhook = 'http://127.0.0.1:{server.server_port}{path}'", "on = ['end']")
        odd = "``` @everyone <users/all> " + "\N{FIRE}" * 400
        lab.labq("run", "--name", "a", "-p", f"x={odd}", "-r", "3", "--", "echo {x}; false", code=1)
        (body,) = until(lambda: server.bodies)
        server.shutdown()
    text = CHATS[path](body)
    assert "project: a on local ended" in text and "3 failed" in text
