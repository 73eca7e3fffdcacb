"""Headless Chromium, driven over its DevTools pipe."""

import base64
import contextlib
import json
import os
import select
import signal
import subprocess
import time
from pathlib import Path

PATIENCE_S = 30
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--hide-scrollbars",
    "--log-level=3",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--remote-debugging-pipe",
]


class Browser:
    def __init__(self, process):
        self.process = process
        self.unread = b""
        self.calls = 0
        self.events = []

    def call(self, method, session=None, **params):
        self.calls += 1
        message = {"id": self.calls, "method": method, "params": params}
        message |= {"sessionId": session} if session else {}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while (message := self._receive()).get("id") != self.calls:
            self.events.append(message)
        assert "error" not in message, (method, message)
        return message["result"]

    def _receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], PATIENCE_S)[0], "Chromium hangs"
            more = os.read(self.process.stdout.fileno(), 1 << 20)
            assert more, "Chromium has exited"
            self.unread += more
        message, _, self.unread = self.unread.partition(b"\0")
        return json.loads(message)


@contextlib.contextmanager
def running(program, profile):
    # Chromium does not start as root with its sandbox.
    flags = [*FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
    # It reads descriptor 3 and writes 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", program, *flags]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        try:
            yield Browser(process)
        finally:
            os.killpg(process.pid, signal.SIGKILL)


class Tab:
    def __init__(self, browser):
        self.browser = browser
        self.target = browser.call("Target.createTarget", url="about:blank")["targetId"]
        attached = browser.call("Target.attachToTarget", targetId=self.target, flatten=True)
        self.session = attached["sessionId"]
        for domain in ["Page", "Runtime", "Log", "Network"]:
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)
        self.resize(1280)

    def close(self):
        self.browser.call("Target.closeTarget", targetId=self.target)

    def call(self, method, **params):
        return self.browser.call(method, self.session, **params)

    def events(self, method):
        own = (it for it in self.browser.events if it.get("sessionId") == self.session)
        return [it["params"] for it in own if it["method"] == method]

    def resize(self, width):
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def open(self, url):
        self.call("Page.navigate", url=url)
        self.until("document.querySelector('[aria-current]') !== null")

    def value(self, script):
        done = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in done, done
        return done["result"].get("value")

    def until(self, check):
        """Waits until a script, or a function, gives something true."""
        deadline = time.monotonic() + PATIENCE_S
        while not (value := check() if callable(check) else self.value(check)):
            assert time.monotonic() < deadline, self.value("document.body.innerText")
            time.sleep(0.02)
        return value

    def each(self, selector, script="it.textContent"):
        """For each element that can be seen."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.value(f"{found}.filter(it => it.checkVisibility()).map(it => {script})")

    def rows(self, selector=""):
        return self.each(f"{selector} tbody tr", "[...it.cells].map(cell => cell.textContent)")

    def point(self, selector, text=None):
        """Moves the mouse to the first such element, or the first with this text."""
        scroll = "it.scrollIntoView({block: 'nearest'})"
        middle = "(box => ({x: box.x + box.width / 2, y: box.y + box.height / 2}))"
        picks = "true" if text is None else f"it.textContent === {json.dumps(text)}"
        script = f"{picks} && ({scroll}, {middle}(it.getBoundingClientRect()))"
        place = self.until(lambda: next(filter(None, self.each(selector, script)), None))
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **place)
        return place

    def click(self, selector, text=None):
        place = self.point(selector, text)
        for kind in ["mousePressed", "mouseReleased"]:
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)

    def type(self, selector, text):
        self.until(lambda: self.each(selector, "(it.focus(), it.select())"))
        self.call("Input.insertText", text=text)

    def choose(self, selector, value):
        change = "it.dispatchEvent(new Event('change', {bubbles: true}))"
        assert self.each(selector, f"(it.value = {json.dumps(value)}, {change})")

    def prefer(self, scheme):
        feature = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[feature])

    def photograph(self, name):
        """Saves a picture in each scheme, if KEELMQ_SCREENSHOTS names a directory."""
        if directory := os.environ.get("KEELMQ_SCREENSHOTS"):
            for scheme in ["dark", "light"]:
                self.prefer(scheme)
                picture = self.call("Page.captureScreenshot", captureBeyondViewport=True)
                Path(directory, f"{name}-{scheme}.png").write_bytes(
                    base64.b64decode(picture["data"])
                )
