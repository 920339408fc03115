from types import SimpleNamespace

from octdl import progress


def test_a_log_gets_the_time_left_at_the_recent_pace(monkeypatch):
    clock, lines = [0], []
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(progress, "say", lines.append)
    monkeypatch.setattr(progress._console, "_force_terminal", False)
    with progress.progress_bar() as report:
        for step in range(1, 51):  # a slow start, then 1% every 10 s
            clock[0] = 100 + 10 * step
            report(step / 100, "Fold 0")
    assert lines[-1] == "Fold 0  49%  0:08:30 left"
    assert len(lines) == 25
