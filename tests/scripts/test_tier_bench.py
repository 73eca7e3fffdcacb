"""scripts/tier-bench.sh runs to its end, and leaves nothing behind."""


def test_the_reads_are_counted_and_compared_with_a_download(script, work):
    flags = ["--messages", 20_000, "--lookups", 20, "--topic-config", "local.retention.ms=0"]
    table = script("tier-bench.sh", "reads", "--rounds", 1, "--", *flags)
    figures = {line[:24].strip(): float(line[24:].split()[0]) for line in table.splitlines()}
    assert figures["remote MB"] > 20 and figures["hit message reads, p99"] == 1
    assert figures["download MB/s"] > 0 and list(work.iterdir()) == []
