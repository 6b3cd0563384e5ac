from hpctl.config.load import load_config


def test_no_break_spaces_count_as_spaces_except_within_a_value(tmp_path):
    text = "output:~out~ # a note\ndata:~\n~~reports:~my~file.csv\n~~tasks:\n~~-~site\n"
    (tmp_path / "study.yaml").write_text(text.replace("~", "\xa0"), encoding="utf-8")
    config = load_config(tmp_path / "study.yaml")
    assert (str(config.output), config.data.tasks) == ("out", ["site"])
    assert config.data.reports.name == "my\xa0file.csv"
