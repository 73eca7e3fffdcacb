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
WIDTHS = {"desktop": 1280, "phone": 390}
KEYS = {
    "Enter": {"windowsVirtualKeyCode": 13, "text": "\r"},
    "Tab": {"windowsVirtualKeyCode": 9},
    "ArrowDown": {"windowsVirtualKeyCode": 40},
}
CLIPBOARD = ["clipboardReadWrite", "clipboardSanitizedWrite"]
# Whatever reaches beyond the window's sides, even within a box that scrolls, or beyond its cell.
CUT_OFF = """[...document.querySelectorAll('nav a, td, pre, input, button, .card')].filter(it => {
  const box = it.getBoundingClientRect();
  const isClipped = it.matches('td') && it.scrollWidth > it.clientWidth;
  return box.left < 0 || box.right > innerWidth || isClipped;
}).map(it => it.outerHTML.slice(0, 200))"""
HOLD = """window.send = fetch; window.held = [];
window.fetch = async (url, options) => {
  const reply = await send(url, options);
  if (!url.pathname.endsWith(ROUTE)) return reply;
  const body = await reply.text();
  await new Promise((resolve) => held.push(resolve));
  return Object.assign(reply, { text: async () => body });
}"""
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
    def __init__(self, browser, width):
        self.browser, self.width = browser, width
        self.target = browser.call("Target.createTarget", url="about:blank")["targetId"]
        attached = browser.call("Target.attachToTarget", targetId=self.target, flatten=True)
        self.session = attached["sessionId"]
        for domain in ["Page", "Runtime", "Log", "Network"]:
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)
        self.resize(width)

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

    def reload(self):
        self.value("window.isOld = true")
        self.call("Page.reload")
        self.until("!window.isOld && document.querySelector('[aria-current]') !== null")

    def value(self, script):
        options = {"returnByValue": True, "awaitPromise": True}
        done = self.call("Runtime.evaluate", expression=script, **options)
        assert "exceptionDetails" not in done, done
        return done["result"].get("value")

    def until(self, check):
        """Waits until a script, or a function, gives something true."""
        deadline = time.monotonic() + PATIENCE_S
        while not (value := check() if callable(check) else self.value(check)):
            assert time.monotonic() < deadline, self.value("document.body.innerText")
            time.sleep(0.02)
        return value

    def until_equal(self, read, expected):
        """Waits until a function, or the texts of a selector's elements, give what is expected."""
        deadline = time.monotonic() + PATIENCE_S
        while (found := read() if callable(read) else self.each(read)) != expected:
            assert time.monotonic() < deadline, f"{found!r} is not {expected!r}"
            time.sleep(0.02)

    def each(self, selector, script="it.textContent"):
        """For each element that can be seen."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.value(f"{found}.filter(it => it.checkVisibility()).map(it => {script})")

    def rows(self, selector=""):
        return self.each(f"{selector} tbody tr", "[...it.cells].map(cell => cell.textContent)")

    def names(self, selector=""):
        return self.each(f"{selector} td:first-child")

    def row(self, name, selector=""):
        """The cells, by their columns' titles, of the row that begins with `name`, if any."""
        cells = "Object.fromEntries([...it.cells].map(it => [it.dataset.title, it.textContent]))"
        script = f"it.cells[0].textContent.startsWith({json.dumps(name)}) && {cells}"
        return next(filter(None, self.each(f"{selector} tbody tr", script)), {})

    def tiles(self, selector=""):
        script = "[it.firstChild.textContent, it.querySelector('b').textContent]"
        return dict(self.each(f"{selector} .tiles > div", script))

    def is_in_view(self, selector):
        (box,) = self.each(selector, "it.getBoundingClientRect().toJSON()")
        return box["top"] >= 0 and box["bottom"] <= self.value("innerHeight") + 1

    def focused(self):
        return self.value("(it => [it.localName, it.textContent])(document.activeElement)")

    def focus(self, selector, text):
        script = f"it.textContent === {json.dumps(text)} && (it.focus(), true)"
        self.until(lambda: any(self.each(selector, script)))

    def press(self, key):
        for kind in ["keyDown", "keyUp"]:
            self.call("Input.dispatchKeyEvent", type=kind, key=key, code=key, **KEYS[key])

    def copy(self, selector):
        """Clicks a Copy button, and gives what the clipboard then has."""
        self.browser.call("Browser.grantPermissions", permissions=CLIPBOARD)
        self.value("(window.board ??= navigator.clipboard).writeText('')")
        self.click(selector)
        return self.until("board.readText()")

    def point(self, selector, text=None):
        """Moves the mouse to the first such element, or the first with this text."""
        scroll = "it.scrollIntoView({block: 'nearest'})"
        middle = "(box => ({x: box.x + box.width / 2, y: box.y + box.height / 2}))"
        picks = "true" if text is None else f"it.textContent === {json.dumps(text)}"
        script = f"{picks} && ({scroll}, {middle}(it.getClientRects()[0]))"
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

    def hold_replies(self, route):
        """The page gets no answer from a route whose path ends so, until `release_replies`."""
        self.value(HOLD.replace("ROUTE", json.dumps(route)))

    def stop_holding(self):
        """Waits until an answer is held, and lets later ones through."""
        self.until("held.length")
        self.value("void (window.fetch = send)")

    def release_replies(self):
        self.value("held.forEach(it => it()); new Promise(resolve => setTimeout(resolve))")

    def prefer(self, scheme):
        feature = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[feature])

    def review(self, name):
        """Checks that nothing is cut off at either width. Saves pictures of both in each scheme, if
        KEELMQ_SCREENSHOTS names a directory."""
        for device, width in WIDTHS.items():
            self.resize(width)
            self.until_equal(lambda: self.value(CUT_OFF), [])
            assert self.value("document.documentElement.scrollWidth <= innerWidth")
            if directory := os.environ.get("KEELMQ_SCREENSHOTS"):
                self._photograph(Path(directory), f"{name}-{device}")
        self.resize(self.width)

    def _photograph(self, directory, name):
        # What sticks to the window's edges is in its place only in a picture of the window.
        is_whole = not self.each("#warning, .pager")
        for scheme in ["dark", "light"]:
            self.prefer(scheme)
            picture = self.call("Page.captureScreenshot", captureBeyondViewport=is_whole)
            (directory / f"{name}-{scheme}.png").write_bytes(base64.b64decode(picture["data"]))
