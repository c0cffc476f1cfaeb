from edgekit.progress import ProgressDisplay


def two_stages(**options):
    with ProgressDisplay(**options) as display:
        assert list(display.track("[red]first", "abc", 3)) == ["a", "b", "c"]
        display("second", 1, 2)


def test_a_log_gets_a_line_for_each_stage(capsys):
    two_stages()
    captured = capsys.readouterr()
    assert (captured.out, captured.err) == ("", "[red]first\nsecond\n")


def test_a_terminal_gets_bars(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    two_stages()
    captured = capsys.readouterr()
    assert captured.out == ""
    assert all(text in captured.err for text in ("[red]first", "3/3", "second", "1/2"))


def test_it_can_be_silent(capsys):
    two_stages(shown=False)
    assert capsys.readouterr() == ("", "")
