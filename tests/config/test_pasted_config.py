from hpctl.config.load import load_config


def test_no_break_spaces_count_as_spaces_except_within_a_value(tmp_path):
    text = "output:~out~ # a note\ndata:~\n~~reports:~my~file.csv\n~~tasks:\n~~-~site\n"
    (tmp_path / "study.yaml").write_text(text.replace("~", "\xa0"), encoding="utf-8")
    config = load_config(tmp_path / "study.yaml")
    assert (str(config.output), config.data.tasks) == ("out", ["site"])
    assert config.data.reports.name == "my\xa0file.csv"


def test_a_path_of_an_unknown_user_is_only_missing(cli, config):
    refused = cli("prepare", config, "--set", "data.reports=~nobody-here/reports.csv")
    assert refused.status == 2 and "~nobody-here" in refused.err
    refused = cli("prepare", config, "--set", "shared=~nobody-here/shared.yaml")
    assert refused.status == 2 and "~nobody-here" in refused.err
    refused = cli("submit", config, "--site", "~nobody-here/site.yaml")
    assert refused.status == 2 and "is no site and no file" in refused.err
