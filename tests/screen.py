"""A real monitor process, and real Chromium to open its page."""

import hmac
import http.client
import json
import re
import shutil
import subprocess
from contextlib import closing, contextmanager
from types import SimpleNamespace

from harness import CLI_COMMAND, TIMEOUT, wait_until
from playwright.sync_api import expect, sync_playwright

CHROMIUM_PATH = shutil.which("chromium")
_OFFLINE_OPTIONS = [
    "--disable-gpu",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_LOG_NOTICES = """() => {
    window.noticeLog = "";
    const logNotices = (records) => records.forEach((r) => r.addedNodes.forEach((n) => (noticeLog += n.textContent)));
    new MutationObserver(logNotices).observe(document.getElementById("notices"), { childList: true });
}"""

expect.set_options(timeout=1000 * TIMEOUT)


@contextmanager
def launch_chromium():
    """Yield a browser that can resolve no host but 127.0.0.1."""
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=_OFFLINE_OPTIONS)) as browser,
    ):
        yield browser


@contextmanager
def expect_notices(page, pattern):
    """After the block, wait until the notices shown since its start match `pattern`. Some last only 4 s."""
    page.evaluate(_LOG_NOTICES)
    yield
    wait_until(lambda: re.search(pattern, page.evaluate("noticeLog")))


class MonitorProcess:
    """`pilotd monitor`, or another `subcommand`, with `options`, and an HTTP client for it."""

    def __init__(self, *options, port=0, subcommand="monitor"):
        command = [*CLI_COMMAND, subcommand, "--port", str(port), *map(str, options)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.url, port, self.token = re.search(
            r"(http://127.0.0.1:(\d+)/\?token=(\S+))", self.process.stdout.readline()
        ).groups()
        self.port = int(port)
        run_id = self.send_request("/").headers["Pilotd-Run"]
        self.base_path = f"/{hmac.new(self.token.encode(), run_id.encode(), 'sha256').hexdigest()}/"

    def send_request(self, path, body=None, **headers):
        """Send a GET, or with a `body` a POST. Return the `status`, `headers` and `text` of the response."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            reply = connection.getresponse()
            return SimpleNamespace(status=reply.status, headers=reply.headers, text=reply.read().decode())

    def post_json(self, route, status=200, **body):
        """Post `body` to `route` and check the `status`. Return the decoded JSON, or else the error text."""
        reply = self.send_request(self.base_path + route, json.dumps(body))
        assert reply.status == status, reply.text
        return json.loads(reply.text) if status == 200 else reply.text

    def close(self):
        self.process.terminate()
        self.process.wait(TIMEOUT)
        self.process.stdout.close()
