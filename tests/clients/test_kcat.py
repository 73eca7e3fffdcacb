"""kcat, which also stands for the older librdkafka that distributions ship."""

import os
import shutil
import subprocess

import pytest

import raw

pytestmark = pytest.mark.skipif(
    not shutil.which("kcat") and not os.environ.get("CI"), reason="kcat is not installed"
)


def kcat(broker, *arguments, stdin=b""):
    # An empty configuration keeps the user's ~/.config/kcat.conf out of it.
    command = ["kcat", "-F", os.devnull, "-q", "-b", broker, *arguments]
    options = {"stdout": subprocess.PIPE, "timeout": raw.PATIENCE_S}
    return subprocess.run(command, input=stdin, check=True, **options).stdout


def test_lines_piped_to_a_new_topic_come_back(broker, topic_name):
    kcat(broker, "-P", "-t", topic_name, stdin=b"hello\nworld\n")
    assert kcat(broker, "-C", "-t", topic_name, "-e") == b"hello\nworld\n"
    assert kcat(broker, "-C", "-t", topic_name, "-e", "-o", "-1") == b"world\n"


@pytest.mark.parametrize("codec", raw.CODECS)
def test_keys_headers_and_the_codec_are_kept(broker, topic, codec):
    lines = [b"key%d:%s" % (n, b"value" * 200) for n in range(50)]
    options = ["-K:", "-H", "origin=kcat", "-X", f"compression.codec={codec}"]
    kcat(broker, "-P", "-t", topic, *options, stdin=b"\n".join(lines))

    assert {batch.codec for batch in raw.stored_batches(broker, topic)} == {codec}
    output = kcat(broker, "-C", "-t", topic, "-e", "-f", r"%h %k:%s\n")
    assert output.splitlines() == [b"origin=kcat " + line for line in lines]


def test_keys_spread_over_a_wide_topic_all_come_back(broker, topic_name):
    raw.create_topic(broker, topic_name, partitions=24)
    lines = [b"%d:value" % n for n in range(2000)]
    kcat(broker, "-P", "-t", topic_name, "-K:", stdin=b"\n".join(lines))

    output = kcat(broker, "-C", "-t", topic_name, "-e", "-f", r"%p %k:%s\n")
    partitions, found = zip(*(line.split() for line in output.splitlines()), strict=True)
    assert len(set(partitions)) == 24
    assert sorted(found) == sorted(lines)
